//! Decompressing. A kilobyte can become a megabyte, so it is the output that is limited.

use super::{Conversion, PIECE};
use crate::http::Refusal;
use crate::stream::Reader;
use crate::{Error, Promise, Result};
use bytes::{Buf, Bytes};
use flate2::{bufread, write};
use rondel_reactor::plumbing::offload_compression;
use std::io::{self, Read, Write};

/// A body up to this size, before and after, is decompressed on the loop.
const ON_LOOP: u64 = 64 << 10;

/// The content of a whole body. It fails with 400 if that is not gzip, and with 413 past `limit`.
pub(crate) fn decompress(body: Bytes, limit: u64) -> Promise<Bytes> {
    if body.len() as u64 <= ON_LOOP {
        match inflate(&body, limit.min(ON_LOOP)) {
            // The pool starts afresh, so that a body that waits there holds only what was sent.
            Err(error) if error.status() == Some(413) && limit > ON_LOOP => {}
            outcome => return Promise::ready(outcome),
        }
    }
    offload_compression(move || inflate(&body, limit))
}

fn inflate(mut body: &[u8], limit: u64) -> Result<Bytes> {
    let mut content = Vec::new();
    loop {
        let room = limit.saturating_add(1) - content.len() as u64;
        let mut member = bufread::GzDecoder::new(&mut body).take(room);
        member.read_to_end(&mut content).map_err(not_gzip)?;
        if content.len() as u64 > limit || is_padding(body) {
            break;
        }
    }
    if content.len() as u64 > limit {
        return Err(too_large(limit));
    }
    Ok(content.into())
}

/// As [`decompress`], for a stream. One with no bytes at all stays empty. If it is not gzip, it
/// fails with `status`, which says whose fault that is.
pub(crate) fn decompress_stream(body: Reader, limit: u64, status: u16) -> Reader {
    let not_gzip = move |error| not_gzip(error).into_status(status);
    Conversion::start(body, async move |conversion| {
        let Some(mut input) = conversion.read().await? else { return Ok(()) };
        let mut decoder = write::GzDecoder::new(Vec::new());
        let mut total = 0;
        loop {
            let step = move || inflate_piece(&mut decoder, &mut input).map(|()| (decoder, input));
            (decoder, input) = offload_compression(move || step().map_err(not_gzip)).await?;
            let content = std::mem::take(decoder.get_mut());
            total += content.len() as u64;
            if total > limit {
                return Err(too_large(limit));
            }
            conversion.write(content).await?;
            if input.is_empty() {
                let Some(next) = conversion.read().await? else { break };
                input = next;
            }
        }
        decoder.try_finish().map_err(not_gzip)
    })
}

/// Takes bytes from the front of `input` until they have given a piece of output.
fn inflate_piece(decoder: &mut write::GzDecoder<Vec<u8>>, input: &mut Bytes) -> io::Result<()> {
    while !input.is_empty() && decoder.get_ref().len() < PIECE {
        match decoder.write(input)? {
            0 if is_padding(input) => input.clear(),
            // One member has ended, and another follows.
            0 => {
                decoder.try_finish()?;
                *decoder = write::GzDecoder::new(std::mem::take(decoder.get_mut()));
            }
            taken => input.advance(taken),
        }
    }
    decoder.flush()
}

/// A script may print a line end after its gzip, and a tape format pads with zeros.
fn is_padding(rest: &[u8]) -> bool {
    rest.iter().all(|&byte| byte == 0 || byte.is_ascii_whitespace())
}

fn not_gzip(error: io::Error) -> Error {
    Error::with_status(400, format!("the body is not valid gzip: {error}"))
}

fn too_large(limit: u64) -> Error {
    Error::with_status(413, Refusal::BodyTooLarge(limit)).context("once decompressed")
}
