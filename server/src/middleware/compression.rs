use crate::pool::offload_transfer;
use crate::stream::{Reader, Writer, pipe};
use crate::{Next, Reply, Request, Response, Result, health, spawn};
use flate2::{Compress, Compression, Crc, FlushCompress};
use mediatype::{MediaType, names};
use std::cell::RefCell;
use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

/// A gzip header with no name or time.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// A piece of a stream under this size would not shrink, and is stored as it is.
const TINY: usize = 128;
/// Under this size, a body fits in one packet as it is.
const WORTHWHILE: usize = 1024;
/// A piece up to this size takes less time to compress than to send to the pool and back.
const ON_LOOP: usize = 16 << 10;
/// Once the loop is this busy, all compression goes to the pool.
const LAG_LIMIT: Duration = Duration::from_millis(20);
/// No one job holds a pool thread for long.
const PIECE: usize = 256 << 10;
/// Most of level 6's saving, in about half its time.
const LEVEL: Compression = Compression::new(3);

thread_local! {
    /// A compressor is a third of a megabyte, which costs more to allocate than a small body does
    /// to compress.
    static COMPRESSOR: RefCell<Compress> = RefCell::new(Compress::new(LEVEL, false));
}

/// Compresses text, JSON, XML and the like with gzip, for clients that accept it.
///
/// Large bodies are compressed on the pool. Each piece of a stream can be decoded as it arrives.
/// Bodies under 1 KiB, ranges, and answers with `Content-Encoding` or `no-transform` are left alone.
pub fn compression() -> impl Fn(&Request, Response, Next) {
    |req, res, next| {
        let accepted = req.accepts_encoding("gzip");
        let has_weak_tag = req.header("if-none-match").is_some_and(|tags| tags.contains("W/"));
        res.on_send(move |reply| {
            let revalidated = reply.status() == 304 && has_weak_tag;
            if !revalidated && !is_compressible(reply) {
                return Ok(());
            }
            reply.vary("accept-encoding");
            if !accepted {
                return Ok(());
            }
            // The bytes differ from the plain ones, so the tag can no longer be strong.
            if let Some(tag) = reply.header("etag").filter(|tag| tag.starts_with('"')) {
                reply.set_header("etag", &format!("W/{tag}"))?;
            }
            if revalidated { Ok(()) } else { compress(reply) }
        });
        next.run(req, res);
    }
}

fn is_compressible(reply: &Reply) -> bool {
    let is_text = |media: MediaType| {
        let textual = [names::JSON, names::XML, names::JAVASCRIPT, names::WASM];
        media.ty == names::TEXT
            || textual.contains(&media.suffix.unwrap_or(media.subty))
            || media.subty == "x-ndjson"
    };
    reply.body().is_none_or(|body| body.len() >= WORTHWHILE)
        && !matches!(reply.status(), 204..=206 | 304)
        && reply.header("content-encoding").is_none()
        && !reply.has_token("cache-control", "no-transform")
        && reply
            .header("content-type")
            .and_then(|text| MediaType::parse(text).ok())
            .is_some_and(is_text)
}

fn compress(reply: &mut Reply) -> Result<()> {
    reply.remove_header("accept-ranges");
    if let Some(body) = reply.body().filter(|body| fits_on_loop(body)) {
        let (blocks, crc) = deflate(body)?;
        reply.set_body([&HEADER[..], &blocks, &trailer(&crc)].concat());
    } else {
        let (plain, (output, compressed)) = (reply.take_body(), pipe());
        spawn(async move { output.finish(compress_stream(plain, &output).await) });
        reply.set_body(compressed);
    }
    reply.set_header("content-encoding", "gzip")
}

fn fits_on_loop(piece: &[u8]) -> bool {
    piece.len() <= ON_LOOP && health::lag() < LAG_LIMIT
}

/// Deflate blocks that end on a byte and refer to nothing before them. Any run of these is a valid
/// stream, so a connection needs no compressor of its own.
fn deflate(mut input: &[u8]) -> Result<(Vec<u8>, Crc)> {
    let (mut output, mut crc) = (Vec::new(), Crc::new());
    crc.update(input);
    if input.len() < TINY {
        let length = input.len() as u16;
        return Ok((
            [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), input].concat(),
            crc,
        ));
    }
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.reset();
        // Room left over shows that everything has been flushed.
        while output.len() == output.capacity() || !input.is_empty() {
            output.reserve(input.len() / 2 + 64);
            let before = compressor.total_in();
            compressor.compress_vec(input, &mut output, FlushCompress::Sync)?;
            input = &input[(compressor.total_in() - before) as usize..];
        }
        Ok((output, crc))
    })
}

/// An empty last block, then the checksum and length (RFC 1952 2.3).
fn trailer(crc: &Crc) -> Vec<u8> {
    [&[3, 0][..], &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat()
}

async fn compress_stream(mut plain: Reader, output: &Writer) -> Result<()> {
    // The client may leave while the source is quiet.
    let waker = poll_fn(|cx| Poll::Ready(cx.waker().clone())).await;
    output.on_close(|| waker.wake());
    let (mut header, mut whole) = (&HEADER[..], Crc::new());
    loop {
        let next = poll_fn(|cx| {
            if output.is_closed() { Poll::Ready(Ok(None)) } else { pin!(plain.next()).poll(cx) }
        });
        let Some(mut rest) = next.await? else { break };
        if rest.len() < ON_LOOP {
            // Pieces that are already waiting compress better together.
            let pieces = Vec::from_iter([rest].into_iter().chain(plain.take_ready(PIECE)));
            rest = pieces.concat().into();
        }
        while !rest.is_empty() {
            let piece = rest.split_to(rest.len().min(PIECE));
            let (blocks, crc) = match piece.len() < TINY || fits_on_loop(&piece) {
                true => deflate(&piece)?,
                false => offload_transfer(move || deflate(&piece)).await?,
            };
            whole.combine(&crc);
            if !output.write([std::mem::take(&mut header), &blocks].concat()) {
                output.ready().await?;
            }
        }
    }
    output.write([header, &trailer(&whole)].concat());
    Ok(())
}
