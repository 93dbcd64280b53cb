//! Compressing. Each piece becomes deflate blocks that end on a byte and refer to nothing before
//! them. Any run of such blocks is a valid stream, so a connection needs no compressor of its own.

use super::{Conversion, PIECE};
use crate::stream::Reader;
use crate::{Result, health};
use flate2::{Compress, Compression, Crc, FlushCompress};
use rondel_reactor::plumbing::{compression_backlog, offload_compression};
use std::cell::RefCell;
use std::time::Duration;

/// A gzip header with no name or time.
const HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 0xff];
/// A piece of a stream under this size would not shrink, and is stored as it is.
const TINY: usize = 128;
/// A piece up to this size takes less time to compress than to send to the pool and back.
const ON_LOOP: usize = 16 << 10;
/// Once the loop is this busy, all compression goes to the pool.
const LAG_LIMIT: Duration = Duration::from_millis(20);
/// With this many pieces waiting, about 50 ms of work, a new body is better sent as it is.
const BACKLOG: usize = 32;
/// With this many, even a stream that has begun as gzip has its pieces stored, not compressed.
const BACKLOG_LIMIT: usize = 2 * BACKLOG;
/// Most of level 6's saving, in about half its time.
const LEVEL: Compression = Compression::new(3);

thread_local! {
    /// A compressor is a third of a megabyte, which costs more to allocate than a small body does
    /// to compress.
    static COMPRESSOR: RefCell<Compress> = RefCell::new(Compress::new(LEVEL, false));
}

pub(crate) fn fits_on_loop(piece: &[u8]) -> bool {
    piece.len() <= ON_LOOP && health::lag() < LAG_LIMIT
}

/// Whether the pool is too far behind to take another body.
pub(crate) fn is_backlogged() -> bool {
    compression_backlog() >= BACKLOG
}

/// Compresses a whole body on this thread.
pub(crate) fn compress(body: &[u8]) -> Result<Vec<u8>> {
    let (blocks, crc) = deflate(body)?;
    Ok([&HEADER[..], &blocks, &trailer(&crc)].concat())
}

/// Compresses a stream so that each piece can be decoded as it arrives.
pub(crate) fn compress_stream(plain: Reader) -> Reader {
    Conversion::start(plain, async |conversion| {
        let (mut header, mut whole) = (&HEADER[..], Crc::new());
        while let Some(mut rest) = conversion.read().await? {
            if rest.len() < ON_LOOP {
                // Pieces that are already waiting compress better together.
                let waiting = conversion.input.take_ready(PIECE);
                rest = Vec::from_iter([rest].into_iter().chain(waiting)).concat().into();
            }
            while !rest.is_empty() {
                let piece = rest.split_to(rest.len().min(PIECE));
                let (blocks, crc) = if piece.len() < TINY {
                    store(&piece)
                } else if fits_on_loop(&piece) {
                    deflate(&piece)?
                } else if compression_backlog() < BACKLOG_LIMIT {
                    offload_compression(move || deflate(&piece)).await?
                } else {
                    store(&piece)
                };
                whole.combine(&crc);
                conversion.write([std::mem::take(&mut header), &blocks].concat()).await?;
            }
        }
        conversion.output.write([header, &trailer(&whole)].concat());
        Ok(())
    })
}

fn deflate(mut input: &[u8]) -> Result<(Vec<u8>, Crc)> {
    let (mut output, crc) = (Vec::new(), checksum(input));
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

/// Blocks that hold `input` as it is (RFC 1951 3.2.4).
fn store(input: &[u8]) -> (Vec<u8>, Crc) {
    let mut output = Vec::with_capacity(input.len() + 32);
    for block in input.chunks(u16::MAX.into()) {
        let length = block.len() as u16;
        output.push(0);
        output.extend(length.to_le_bytes());
        output.extend((!length).to_le_bytes());
        output.extend_from_slice(block);
    }
    (output, checksum(input))
}

fn checksum(input: &[u8]) -> Crc {
    let mut crc = Crc::new();
    crc.update(input);
    crc
}

/// An empty last block, then the checksum and length (RFC 1952 2.3).
fn trailer(crc: &Crc) -> Vec<u8> {
    [&[3, 0][..], &crc.sum().to_le_bytes(), &crc.amount().to_le_bytes()].concat()
}
