//! Bodies between a socket and the codec, for the server and the client alike.

use crate::codec::{BodyDecoder, Framing, LAST_CHUNK, encode_chunk_size};
use crate::{Error, Result};
use bytes::Bytes;
use rondel_reactor::plumbing::{Socket, WriteQueue};
use std::io;

/// Less than this is better read along with whatever follows it.
const WORTH_A_READ: usize = 32 << 10;
const PIECE: usize = 256 << 10;

/// A length counts down.
pub(crate) fn write_chunk(
    output: &mut WriteQueue,
    framing: &mut Framing,
    chunk: Bytes,
) -> Result<()> {
    match framing {
        Framing::Chunked => encode_chunk_size(chunk.len(), output.tail()),
        Framing::Length(left) => {
            *left = left.checked_sub(chunk.len() as u64).ok_or_else(|| wrong_length("longer"))?
        }
        Framing::UntilClose => {}
    }
    output.push(chunk);
    if *framing == Framing::Chunked {
        output.tail().extend_from_slice(b"\r\n");
    }
    Ok(())
}

pub(crate) fn write_end(output: &mut WriteQueue, framing: Framing) -> Result<()> {
    match framing {
        Framing::Chunked => output.tail().extend_from_slice(LAST_CHUNK),
        Framing::Length(1..) => return Err(wrong_length("shorter")),
        Framing::Length(0) | Framing::UntilClose => {}
    }
    Ok(())
}

fn wrong_length(how: &str) -> Error {
    Error::new(format!("the stream is {how} than its Content-Length"))
}

/// Reads a body's data from the socket into `body`, with no copy, if much of it is next on the wire.
/// A body that `is_streamed` is passed on after each read, and so needs room for only one.
pub(crate) fn read_data_directly(
    socket: &mut Socket,
    decoder: &mut BodyDecoder,
    body: &mut Vec<u8>,
    is_streamed: bool,
) -> Option<io::Result<Option<usize>>> {
    let ahead =
        usize::try_from(decoder.data_ahead()).ok().filter(|&ahead| ahead >= WORTH_A_READ)?;
    keep_freed_memory();
    if !socket.is_plain() || !socket.is_readable() {
        return None;
    } else if body.len() == body.capacity() {
        body.reserve_exact(ahead.min(if is_streamed { PIECE } else { body.len().max(PIECE) }));
    }
    if body.capacity() - body.len() > ahead {
        return None;
    }
    let count = socket.read_onto(body);
    if let Ok(Some(count)) = count {
        decoder.pass_over(count);
    }
    if is_streamed && body.len() < body.capacity() / 2 {
        body.shrink_to_fit();
    }
    Some(count)
}

/// glibc gives freed memory back as soon as there is twice the largest block that it has freed, and
/// large bodies then spend a tenth of their time on page faults. This makes that limit 16 MiB. It
/// waits for the first such body, since a table that grows then leaves its old copies resident.
fn keep_freed_memory() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    if cfg!(target_env = "gnu") {
        ONCE.call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20))));
    }
}
