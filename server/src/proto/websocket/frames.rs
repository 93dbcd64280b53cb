//! Frames to messages and back. tungstenite reads and writes the headers.
//!
//! Its own reader is not used, since that reserves the length that a frame declares.

use super::message::{Close, Message, Payload};
use crate::message::BodyBuffer;
use std::io::Cursor;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};

const CONTROL_LIMIT: usize = 125;

#[derive(Debug, PartialEq)]
pub(crate) enum Received {
    Message(Message),
    Ping(Vec<u8>),
    Close(Close),
    /// A pong, or part of a message.
    Other,
}

#[derive(Default)]
pub(super) struct Decoder {
    /// An idle socket has none, and so holds no memory.
    unfinished: Option<Box<Unfinished>>,
}

/// A message that is arriving.
struct Unfinished {
    is_text: bool,
    contents: BodyBuffer,
    /// How much of the text is known to be valid.
    checked: usize,
    /// `None` between fragments.
    frame: Option<Frame>,
}

/// What is left of a data frame.
struct Frame {
    left: usize,
    /// It is rotated so that it starts at the next byte.
    mask: [u8; 4],
    is_final: bool,
}

impl Decoder {
    /// Takes a frame, or part of one, from the front of `input`. `None` asks for more input, after
    /// what is left. An error is how to close.
    pub fn next(&mut self, input: &mut &[u8], limit: usize) -> Result<Option<Received>, Close> {
        if let Some(message) = self.unfinished.take_if(|message| message.frame.is_some()) {
            return self.go_on(*message, input).map(Some);
        }
        let mut cursor = Cursor::new(*input);
        let parsed = FrameHeader::parse(&mut cursor).map_err(|error| match error {
            tungstenite::Error::Protocol(error) => violation(error.to_string()),
            error => violation(error.to_string()),
        });
        let Some((header, length)) = parsed? else { return Ok(None) };
        let payload = &input[cursor.position() as usize..];
        let Some(mask) = header.mask else {
            return Err(violation("a client must mask its frames"));
        };
        if header.rsv1 || header.rsv2 || header.rsv3 {
            return Err(violation("no extension was agreed, so the reserved bits must be 0"));
        }
        match header.opcode {
            OpCode::Control(_) if !header.is_final || length > CONTROL_LIMIT as u64 => {
                Err(violation("a control frame is fragmented or too long"))
            }
            OpCode::Control(kind) => {
                let Some((payload, rest)) = payload.split_at_checked(length as usize) else {
                    return Ok(None);
                };
                *input = rest;
                let mut payload = payload.to_vec();
                unmask(&mut payload, mask);
                control(kind, payload).map(Some)
            }
            OpCode::Data(kind) => {
                let mut message = self.message_for(kind)?;
                if length > (limit - message.contents.as_slice().len()) as u64 {
                    return Err(Close::new(1009, "the message is too large"));
                }
                *input = payload;
                message.frame =
                    Some(Frame { left: length as usize, mask, is_final: header.is_final });
                self.go_on(message, input).map(Some)
            }
        }
    }

    fn message_for(&mut self, kind: Data) -> Result<Unfinished, Close> {
        match (kind, self.unfinished.take()) {
            (Data::Continue, Some(message)) => Ok(*message),
            (Data::Text | Data::Binary, None) => Ok(Unfinished {
                is_text: kind == Data::Text,
                contents: BodyBuffer::default(),
                checked: 0,
                frame: None,
            }),
            (Data::Continue, None) => Err(violation("there is no message to continue")),
            _ => Err(violation("the message before this one is not complete")),
        }
    }

    /// Takes what `input` has of the frame that `message` is in.
    fn go_on(&mut self, mut message: Unfinished, input: &mut &[u8]) -> Result<Received, Close> {
        let mut frame = message.frame.take().expect("the message is within a frame");
        let (piece, rest) = input.split_at(frame.left.min(input.len()));
        *input = rest;
        message.contents.reserve(piece.len(), frame.is_final.then_some(frame.left as u64));
        message.contents.fill(|contents| {
            let start = contents.len();
            contents.extend_from_slice(piece);
            unmask(&mut contents[start..], frame.mask);
        });
        frame.mask.rotate_left(piece.len() % 4);
        frame.left -= piece.len();
        if frame.left > 0 {
            message.frame = Some(frame);
        } else if frame.is_final {
            return message.finish().map(Received::Message);
        } else {
            message.check_text()?;
        }
        self.unfinished = Some(Box::new(message));
        Ok(Received::Other)
    }

    pub fn memory(&self) -> usize {
        self.unfinished.as_ref().map_or(0, |message| message.contents.memory())
    }
}

impl Unfinished {
    /// Bad text is refused with the fragment that has it. That may end within a character.
    fn check_text(&mut self) -> Result<(), Close> {
        if self.is_text {
            self.checked += match str::from_utf8(&self.contents.as_slice()[self.checked..]) {
                Ok(text) => text.len(),
                Err(error) if error.error_len().is_none() => error.valid_up_to(),
                Err(_) => return Err(not_utf8()),
            };
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Message, Close> {
        let contents = self.contents.take();
        if !self.is_text {
            return Ok(contents.into());
        }
        Ok(Message(Payload::Text(contents.try_into().map_err(|_| not_utf8())?)))
    }
}

fn control(kind: Control, payload: Vec<u8>) -> Result<Received, Close> {
    match (kind, &payload[..]) {
        (Control::Ping, _) => Ok(Received::Ping(payload)),
        (Control::Close, [_]) => Err(violation("a close code has two bytes")),
        (Control::Close, [_, _, reason @ ..]) if str::from_utf8(reason).is_err() => Err(not_utf8()),
        (Control::Close, _) => Ok(Received::Close(Close::of(&payload))),
        _ => Ok(Received::Other),
    }
}

fn unmask(bytes: &mut [u8], mask: [u8; 4]) {
    let (words, rest) = bytes.as_chunks_mut();
    for word in words {
        *word = (u32::from_ne_bytes(*word) ^ u32::from_ne_bytes(mask)).to_ne_bytes();
    }
    for (byte, mask) in rest.iter_mut().zip(mask) {
        *byte ^= mask;
    }
}

fn violation(why: impl Into<String>) -> Close {
    Close::new(1002, why)
}

fn not_utf8() -> Close {
    Close::new(1007, "text must be valid UTF-8")
}

fn encode_header(opcode: OpCode, length: usize, out: &mut Vec<u8>) {
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    header.format(length as u64, out).expect("a Vec takes any write");
}

/// Writes what comes ahead of a message's contents.
pub(crate) fn encode_start(message: &Message, out: &mut Vec<u8>) {
    let kind = if message.is_text() { Data::Text } else { Data::Binary };
    encode_header(OpCode::Data(kind), message.bytes().len(), out);
}

fn encode_control(kind: Control, payload: &[u8], out: &mut Vec<u8>) {
    encode_header(OpCode::Control(kind), payload.len(), out);
    out.extend_from_slice(payload);
}

/// The reason is cut to fit.
pub(crate) fn encode_close(Close { code, reason }: &Close, out: &mut Vec<u8>) {
    let reason = &reason[..reason.floor_char_boundary(CONTROL_LIMIT - 2)];
    let payload = [&code.to_be_bytes(), reason.as_bytes()].concat();
    encode_control(Control::Close, if *code == Close::NO_CODE { &[] } else { &payload }, out);
}

pub(crate) fn encode_ping(out: &mut Vec<u8>) {
    encode_control(Control::Ping, &[], out);
}

pub(crate) fn encode_pong(payload: &[u8], out: &mut Vec<u8>) {
    encode_control(Control::Pong, payload, out);
}
