//! Frames to messages and back, by tungstenite. Nothing here has a socket or a clock.

use super::message::{Close, Message, Payload};
use bytes::Bytes;
use std::cell::RefCell;
use std::io::{self, Cursor, Read, Write};
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};
use tungstenite::protocol::{Role, WebSocketConfig, WebSocketContext};

/// The least and the most that tungstenite reads at once. It zeroes that much each time.
const STEPS: [usize; 2] = [256, 16 << 10];
const CONTROL_LIMIT: usize = 125;

/// What a loop keeps of the buffers of large frames. Taking such a buffer from the system anew
/// costs more than filling it.
const SPARE_LIMIT: usize = 8 << 20;
const SPARE_COUNT: usize = 8;

thread_local! {
    static SPARE: RefCell<Vec<Context>> = const { RefCell::new(Vec::new()) };
}

/// tungstenite's state, with the size to which its buffer has grown.
type Context = (Box<WebSocketContext>, usize);

pub(super) enum Received {
    Message(Message),
    Ping(Bytes),
    Close(Close),
    /// A pong, or part of a message.
    Other,
}

/// tungstenite's context keeps its buffer for ever, so a socket borrows one only while a message is
/// arriving. Giving it a frame at a time is what shows when that is.
#[derive(Default)]
pub(super) struct Decoder {
    context: Option<Context>,
    frame_left: u64,
    is_data_frame: bool,
    is_amid_fragments: bool,
    /// How much of the message has come.
    held: usize,
}

impl Decoder {
    /// Takes a frame, or part of one, from the front of `input`. `None` asks for more input, after
    /// what is left. An error is how to close.
    pub fn next(&mut self, input: &mut &[u8], limit: usize) -> Result<Option<Received>, Close> {
        let mut header_length = 0;
        let mut mask = [0; 4];
        if self.frame_left == 0 {
            let mut cursor = Cursor::new(*input);
            let Some((header, length)) = FrameHeader::parse(&mut cursor).map_err(refusal)? else {
                return Ok(None);
            };
            // A close frame is read whole, since its code is taken from the frame itself.
            if header.opcode == OpCode::Control(Control::Close) {
                if length > CONTROL_LIMIT as u64 {
                    return Err(Close::new(1002, "a close frame is too long"));
                } else if (input.len() as u64) < cursor.position() + length {
                    return Ok(None);
                }
                mask = header.mask.unwrap_or_default();
            }
            (header_length, self.frame_left) =
                (cursor.position() as usize, length.saturating_add(cursor.position()));
            self.is_data_frame = matches!(header.opcode, OpCode::Data(_));
            if self.is_data_frame {
                self.is_amid_fragments = !header.is_final;
            }
        } else if input.is_empty() {
            return Ok(None);
        }
        let (context, size) =
            self.context.get_or_insert_with(|| borrow_context(self.frame_left as usize, limit));
        *size = (*size).max(self.frame_left as usize);
        let (piece, rest) = input.split_at(self.frame_left.min(input.len() as u64) as usize);
        (*input, self.frame_left) = (rest, self.frame_left - piece.len() as u64);
        self.held += if self.is_data_frame { piece.len() - header_length } else { 0 };

        let received = match context.read(&mut Feed(piece)) {
            Ok(tungstenite::Message::Text(text)) => Received::Message(Message(Payload::Text(text))),
            Ok(tungstenite::Message::Binary(bytes)) => Received::Message(bytes.into()),
            Ok(tungstenite::Message::Ping(payload)) => Received::Ping(payload),
            Ok(tungstenite::Message::Close(_)) => {
                let payload = piece[header_length..].iter().zip(mask.iter().cycle());
                let payload = Vec::from_iter(payload.map(|(byte, mask)| byte ^ mask));
                return Ok(Some(Received::Close(Close::of(&payload))));
            }
            Ok(_) | Err(tungstenite::Error::Io(_)) => Received::Other,
            Err(error) => return Err(refusal(error)),
        };
        if self.frame_left == 0 && !self.is_amid_fragments {
            self.context.take().into_iter().for_each(return_context);
            self.held = 0;
        }
        Ok(Some(received))
    }

    pub fn buffered_bytes(&self) -> usize {
        self.held
    }
}

/// A message keeps alive the buffer that it is cut from, so that must not be much larger.
fn borrow_context(frame_length: usize, limit: usize) -> Context {
    let wanted = frame_length.max(STEPS[0]);
    let spare = SPARE.with_borrow_mut(|spare| {
        let fits = |(_, size): &Context| (wanted / 2..=wanted.saturating_mul(2)).contains(size);
        spare.iter().position(fits).map(|index| spare.remove(index))
    });
    let (mut context, size) = spare.unwrap_or_else(|| {
        let step = wanted.min(STEPS[1]);
        let config = WebSocketConfig::default().read_buffer_size(step);
        (Box::new(WebSocketContext::new(Role::Server, Some(config))), step)
    });
    context.set_config(|config| {
        config.max_message_size = Some(limit);
        config.max_frame_size = Some(limit.max(CONTROL_LIMIT));
    });
    (context, size)
}

fn return_context(context: Context) {
    SPARE.with_borrow_mut(|spare| {
        spare.push(context);
        while spare.len() > SPARE_COUNT
            || spare.iter().map(|(_, size)| size).sum::<usize>() > SPARE_LIMIT
        {
            spare.remove(0);
        }
    });
}

fn refusal(error: tungstenite::Error) -> Close {
    match error {
        tungstenite::Error::Utf8(_) => Close::new(1007, "text must be valid UTF-8"),
        tungstenite::Error::Capacity(_) => Close::new(1009, "the message is too large"),
        tungstenite::Error::Protocol(error) => Close::new(1002, error.to_string()),
        error => Close::new(1002, error.to_string()),
    }
}

/// Input that has come. What the context writes is dropped, since it may next serve another socket.
struct Feed<'a>(&'a [u8]);

impl Read for Feed<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() { Err(io::ErrorKind::WouldBlock.into()) } else { self.0.read(buffer) }
    }
}

impl Write for Feed<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

fn encode_header(opcode: OpCode, length: usize, out: &mut Vec<u8>) {
    let header = FrameHeader { opcode, ..FrameHeader::default() };
    header.format(length as u64, out).expect("a Vec takes any write");
}

/// Writes what comes ahead of a message's contents.
pub(super) fn encode_start(message: &Message, out: &mut Vec<u8>) {
    let kind = if message.is_text() { Data::Text } else { Data::Binary };
    encode_header(OpCode::Data(kind), message.bytes().len(), out);
}

pub(super) fn encode_control(kind: Control, payload: &[u8], out: &mut Vec<u8>) {
    encode_header(OpCode::Control(kind), payload.len(), out);
    out.extend_from_slice(payload);
}

/// The reason is cut to fit.
pub(super) fn encode_close(Close { code, reason }: &Close, out: &mut Vec<u8>) {
    let reason = &reason[..reason.floor_char_boundary(CONTROL_LIMIT - 2)];
    let payload = [&code.to_be_bytes(), reason.as_bytes()].concat();
    encode_control(Control::Close, if *code == Close::NO_CODE { &[] } else { &payload }, out);
}
