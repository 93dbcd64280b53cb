//! Where a body ends.

use crate::http::{Refusal, is_field_byte, list};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Framing {
    Length(u64),
    Chunked,
    /// Only for a response: the body runs to the end of the connection.
    UntilClose,
}

/// Gathers the fields that frame a message, and refuses whatever two readers could take differently.
#[derive(Default)]
pub(super) struct FramingFields {
    length: Option<u64>,
    has_codings: bool,
    chunked: bool,
    other_coding: bool,
}

impl FramingFields {
    pub fn content_length(&mut self, value: &[u8]) -> Result<(), Refusal> {
        let digit = |sum: u64, byte: &u8| {
            sum.checked_mul(10)?.checked_add(char::from(*byte).to_digit(10)?.into())
        };
        let length = value.iter().try_fold(0, digit).filter(|_| !value.is_empty());
        let length = length.ok_or(Refusal::Malformed("Content-Length is not a number"))?;
        match self.length.replace(length) {
            Some(earlier) if earlier != length => {
                Err(Refusal::Malformed("Content-Length values differ"))
            }
            _ => Ok(()),
        }
    }

    pub fn transfer_encoding(&mut self, value: &[u8]) -> Result<(), Refusal> {
        self.has_codings = true;
        for coding in list(value) {
            if self.chunked {
                return Err(Refusal::Malformed("chunked must be the last transfer coding"));
            }
            self.chunked = coding.eq_ignore_ascii_case(b"chunked");
            self.other_coding |= !self.chunked;
        }
        Ok(())
    }

    /// Forgets a length that came with a coding, and returns whether there was one.
    pub fn drop_overridden_length(&mut self) -> bool {
        self.length.take_if(|_| self.has_codings).is_some()
    }

    #[inline]
    pub fn judge(self, is_1_0: bool) -> Result<Option<Framing>, Refusal> {
        if !self.has_codings {
            Ok(self.length.map(Framing::Length))
        } else if self.length.is_some() {
            Err(Refusal::Malformed("Content-Length and Transfer-Encoding cannot come together"))
        } else if is_1_0 {
            Err(Refusal::Malformed("HTTP/1.0 has no Transfer-Encoding"))
        } else if !self.chunked {
            Err(Refusal::Malformed("chunked must be the last transfer coding"))
        } else if self.other_coding {
            Err(Refusal::Unsupported(501, "chunked is the only transfer coding supported"))
        } else {
            Ok(Some(Framing::Chunked))
        }
    }
}

/// Framing bytes allowed beyond those that the chunks' data pays for.
const OVERHEAD: u64 = 16 << 10;
/// What each chunk adds to that allowance, besides its size.
const OVERHEAD_PER_CHUNK: u64 = 16;

const TRAILERS_SIZE: usize = 16 << 10;

/// Takes the framing off a body that comes in any pieces.
///
/// The chunked grammar is read strictly, since leniency is where a proxy and a server come to
/// disagree. httparse's `parse_chunk_size` accepts an empty size and a bare LF, so it is not used.
pub struct BodyDecoder {
    state: State,
    limit: u64,
    received: u64,
    allowance: u64,
    /// Their lines, each ending with LF.
    trailers: Vec<u8>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Data { left: u64, chunked: bool },
    DataCr,
    DataLf,
    SizeStart,
    Size(u64),
    AfterSize(u64),
    Extension(u64),
    SizeLf(u64),
    TrailerStart,
    Trailer,
    TrailerLf,
    EndLf,
    Done,
}

impl BodyDecoder {
    pub fn new(framing: Framing, limit: u64) -> Self {
        let state = match framing {
            Framing::Length(0) => State::Done,

            Framing::Length(left) => State::Data { left, chunked: false },
            Framing::UntilClose => State::Data { left: u64::MAX, chunked: false },
            Framing::Chunked => State::SizeStart,
        };
        Self { state, limit, received: 0, allowance: OVERHEAD, trailers: Vec::new() }
    }

    pub fn is_done(&self) -> bool {
        self.state == State::Done
    }

    /// The names and values of the trailers that have come.
    pub fn trailers(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        self.trailers.split(|&byte| byte == b'\n').filter_map(|line| {
            let colon = line.iter().position(|&byte| byte == b':')?;
            Some((&line[..colon], line[colon + 1..].trim_ascii()))
        })
    }

    /// The memory that it holds.
    pub fn memory(&self) -> usize {
        self.trailers.capacity()
    }

    /// How much of the body is still to come, if its length was declared.
    pub fn declared_rest(&self) -> Option<u64> {
        match self.state {
            State::Data { left, chunked: false } => Some(left),
            State::Done => Some(0),
            _ => None,
        }
    }

    /// How many of the next bytes are data, with no framing among them.
    pub fn data_ahead(&self) -> u64 {
        if let State::Data { left, .. } = self.state { left } else { 0 }
    }

    /// Notes that the caller has taken this much of the [data ahead](Self::data_ahead).
    #[inline]
    pub fn pass_over(&mut self, count: usize) {
        if let State::Data { left, chunked } = self.state {
            self.state = match left - count as u64 {
                0 if chunked => State::DataCr,
                0 => State::Done,
                left => State::Data { left, chunked },
            };
        }
    }

    /// Moves the body's data from the front of `input` to `output`, stopping at the body's end.
    pub fn decode(&mut self, input: &mut &[u8], output: &mut Vec<u8>) -> Result<(), Refusal> {
        while let [byte, rest @ ..] = *input {
            match self.state {
                State::Done => break,
                State::Data { left, .. } => {
                    let (data, rest) = input.split_at(left.min(input.len() as u64) as usize);
                    output.extend_from_slice(data);
                    *input = rest;
                    self.pass_over(data.len());
                }
                _ => {
                    self.state = self.after(*byte)?;
                    *input = rest;
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn after(&mut self, byte: u8) -> Result<State, Refusal> {
        use State::*;
        let too_long = Refusal::Malformed("chunk extensions or trailers are too long");
        self.allowance = self.allowance.checked_sub(1).ok_or(too_long)?;
        let digit = char::from(byte).to_digit(16).map(u64::from);
        Ok(match (self.state, byte, digit) {
            (SizeStart, _, Some(digit)) => Size(digit),
            (Size(size), _, Some(digit)) => {
                Size(size.checked_mul(16).ok_or(Refusal::BodyTooLarge(self.limit))? + digit)
            }
            (Size(size) | AfterSize(size), b' ' | b'\t', _) => AfterSize(size),
            (Size(size) | AfterSize(size), b';', _) => Extension(size),
            (Size(size) | AfterSize(size) | Extension(size), b'\r', _) => SizeLf(size),
            (Extension(size), ..) if is_field_byte(byte) => Extension(size),
            (SizeLf(0), b'\n', _) => TrailerStart,
            (SizeLf(size), b'\n', _) => self.begin_chunk(size)?,
            (DataCr, b'\r', _) => DataLf,
            (DataLf, b'\n', _) => SizeStart,
            (TrailerStart, b'\r', _) => EndLf,
            (Trailer, b'\r', _) => TrailerLf,
            (TrailerStart | Trailer, ..) if is_field_byte(byte) => {
                self.keep_of_trailers(byte)?;
                Trailer
            }
            (TrailerLf, b'\n', _) => {
                self.keep_of_trailers(byte)?;
                TrailerStart
            }
            (EndLf, b'\n', _) => Done,
            (SizeStart | Size(_) | AfterSize(_), ..) if byte != b'\n' => {
                return Err(Refusal::Malformed("a chunk's size is not hexadecimal"));
            }
            _ => return Err(Refusal::Malformed("a chunk or its line does not end with CRLF")),
        })
    }

    fn keep_of_trailers(&mut self, byte: u8) -> Result<(), Refusal> {
        if self.trailers.len() >= TRAILERS_SIZE {
            return Err(Refusal::Malformed("the trailers are too long"));
        }
        self.trailers.push(byte);
        Ok(())
    }

    fn begin_chunk(&mut self, size: u64) -> Result<State, Refusal> {
        let received = self.received.checked_add(size).filter(|&total| total <= self.limit);
        self.received = received.ok_or(Refusal::BodyTooLarge(self.limit))?;
        self.allowance = self.allowance.saturating_add(size).saturating_add(OVERHEAD_PER_CHUNK);
        Ok(State::Data { left: size, chunked: true })
    }
}
