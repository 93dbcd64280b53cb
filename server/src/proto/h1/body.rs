//! Bodies between their buffers and their framing, for the server and the client alike.

use super::codec::{BodyDecoder, Framing, encode_chunk_size, encode_last_chunk};
use crate::http::Refusal;
use crate::message::{BodyBuffer, BodyStream, Headers, Piece};
use crate::{Error, Result};
use bytes::Bytes;
use rondel_reactor::plumbing::WriteQueue;

/// Moves the body's data from the front of `input` to `buffer`. A body that `is_streamed` is passed
/// on after each read, and so needs no room for the rest.
pub(crate) fn decode_body(
    decoder: &mut BodyDecoder,
    input: &mut &[u8],
    buffer: &mut BodyBuffer,
    is_streamed: bool,
) -> Result<(), Refusal> {
    let declared = decoder.declared_rest();
    let arriving = declared.map_or(input.len(), |rest| rest.min(input.len() as u64) as usize);
    buffer.reserve(arriving, if is_streamed { None } else { declared });
    buffer.fill(|bytes| decoder.decode(input, bytes))
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pumped {
    /// The stream has nothing now, or the output is full.
    Unfinished,
    Finished,
}

/// Frames a body that is sent piece by piece.
pub(crate) struct BodyEncoder {
    pub stream: BodyStream,
    /// A length counts down.
    pub framing: Framing,
    /// How much data it has framed.
    pub count: u64,
}

impl BodyEncoder {
    pub fn new(stream: BodyStream, framing: Framing) -> Self {
        Self { stream, framing, count: 0 }
    }

    /// Moves pieces to `output` for as long as that holds less than `limit`.
    pub fn pump(&mut self, output: &mut WriteQueue, limit: usize) -> Result<Pumped> {
        while output.len() < limit {
            match self.stream.poll() {
                Piece::Data(data) => self.write_data(data, output)?,
                Piece::End(trailers) => {
                    self.write_end(&trailers, output)?;
                    return Ok(Pumped::Finished);
                }
                Piece::Failed(error) => return Err(error),
                Piece::Pending => break,
            }
        }
        Ok(Pumped::Unfinished)
    }

    fn write_data(&mut self, data: Bytes, output: &mut WriteQueue) -> Result<()> {
        let length = data.len() as u64;
        match &mut self.framing {
            Framing::Chunked => {
                encode_chunk_size(data.len(), output.tail());
                output.push(data);
                output.tail().extend_from_slice(b"\r\n");
            }
            Framing::Length(left) if *left < length => return Err(wrong_length("longer")),
            Framing::Length(left) => {
                *left -= length;
                output.push(data);
            }
            Framing::UntilClose => output.push(data),
        }
        self.count += length;
        Ok(())
    }

    fn write_end(&self, trailers: &Headers, output: &mut WriteQueue) -> Result<()> {
        match self.framing {
            Framing::Chunked => encode_last_chunk(trailers.as_bytes(), output.tail()),
            Framing::Length(1..) => return Err(wrong_length("shorter")),
            Framing::Length(0) | Framing::UntilClose => {}
        }
        Ok(())
    }
}

fn wrong_length(how: &str) -> Error {
    Error::new(format!("the stream is {how} than its Content-Length"))
}
