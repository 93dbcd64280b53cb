//! Telling a form's files from its text fields.

use super::parser::{Parser, PartHead, Piece};
use crate::input::media_type::{self, Mime};
use crate::input::text::{decode, encoding_of};
use crate::{Error, ErrorKind, Result};
use bytes::Bytes;
use rondel_reactor::plumbing::memory::{self, Charge, Level};
use std::collections::VecDeque;

const LITTLE_TEXT: usize = 16 << 10;

/// Gathers a form's text fields, and passes on the [`Piece`]s of its files.
pub(super) struct Parts {
    pub parser: Parser,
    pub fields: Vec<(String, String)>,
    text_limit: usize,
    text_size: usize,
    /// For the text that it holds.
    charge: Charge,
    current: Current,
    /// The pieces of a part that turned out to be a file only after it had begun.
    late: VecDeque<Piece>,
}

enum Current {
    None,
    Text(PartHead, Vec<u8>),
    /// It has an empty file name, as an input that was left blank does. It is a file if it has data.
    Blank(PartHead),
    File,
}

impl Parts {
    pub fn new(media_type: &Mime, text_limit: usize) -> Result<Self> {
        Ok(Self {
            parser: Parser::new(media_type)?,
            fields: Vec::new(),
            text_limit,
            text_size: 0,
            charge: Charge::default(),
            current: Current::None,
            late: VecDeque::new(),
        })
    }

    pub fn next(&mut self) -> Result<Piece> {
        loop {
            if let Some(piece) = self.late.pop_front() {
                return Ok(piece);
            }
            let piece = self.parser.next()?;
            if matches!(piece, Piece::Hungry | Piece::Done) {
                return Ok(piece);
            }
            match (std::mem::replace(&mut self.current, Current::None), piece) {
                (_, Piece::Begin(head)) => match head.file_name.as_deref() {
                    Some("") => self.current = Current::Blank(head),
                    None if head.may_be_text() => self.current = Current::Text(head, Vec::new()),
                    _ => {
                        self.current = Current::File;
                        return Ok(Piece::Begin(head));
                    }
                },
                (Current::File, piece) => {
                    if matches!(piece, Piece::Data(_)) {
                        self.current = Current::File;
                    }
                    return Ok(piece);
                }
                (Current::Blank(head), Piece::Data(data)) => self.begin_file_late(head, data),
                (Current::Text(head, value), Piece::Data(data)) => {
                    self.gather(head, value, &data)?
                }
                (Current::Text(head, value), _) => self.end_text(head, value)?,
                (Current::Blank(_) | Current::None, _) => {}
            }
        }
    }

    fn gather(&mut self, head: PartHead, mut value: Vec<u8>, data: &[u8]) -> Result<()> {
        let before = value.capacity();
        value.extend_from_slice(data);
        self.charge_more(value.capacity() - before)?;
        if self.text_size + head.name.len() + value.len() <= self.text_limit {
            self.current = Current::Text(head, value);
        } else if head.content_type.is_none() && is_binary(&value) {
            self.begin_file_late(head, value.into());
        } else {
            return Err(self.too_much_text());
        }
        Ok(())
    }

    fn end_text(&mut self, head: PartHead, value: Vec<u8>) -> Result<()> {
        let media_type = head.content_type.as_deref().and_then(media_type::parse);
        let what = format!("the field {:?}", head.name);
        match decode(encoding_of(media_type.as_ref())?, &value, &what) {
            Ok(text) => {
                self.text_size += head.name.len() + value.len();
                if self.text_size > self.text_limit {
                    return Err(self.too_much_text());
                }
                self.charge.set(self.charge.get() - value.capacity());
                // Decoding makes room for the worst case, so this is a copy of the exact size.
                self.charge_more(head.name.len() + text.len())?;
                self.fields.push((head.name, String::from(&*text)));
            }
            Err(_) if head.content_type.is_none() && is_binary(&value) => {
                self.late.extend([Piece::Begin(head), Piece::Data(value.into()), Piece::End]);
            }
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// The text is out of the evictor's reach, so a form that has much gives up by itself.
    fn charge_more(&mut self, bytes: usize) -> Result<()> {
        self.charge.set(self.charge.get() + bytes);
        if self.charge.get() > LITTLE_TEXT && memory::level() > Level::Normal {
            return Err(Error::of_kind(ErrorKind::Busy, "out of memory"));
        }
        Ok(())
    }

    fn begin_file_late(&mut self, head: PartHead, data: Bytes) {
        self.current = Current::File;
        self.late.extend([Piece::Begin(head), Piece::Data(data)]);
    }

    fn too_much_text(&self) -> Error {
        Error::with_status(413, format!("the form has over {} bytes of text", self.text_limit))
    }
}

impl PartHead {
    /// Whether its type, if it has one, is one that a field's value may have.
    fn may_be_text(&self) -> bool {
        self.content_type.as_deref().and_then(media_type::parse).is_none_or(|media| {
            let format = media_type::format(&media);
            media.type_ == "text"
                || (media.type_ == "application"
                    && ["json", "xml", "x-www-form-urlencoded"].contains(&format))
        })
    }
}

/// Whether it has control characters that no text has, in any of the usual charsets.
fn is_binary(bytes: &[u8]) -> bool {
    bytes.iter().any(|byte| matches!(byte, 0..=8 | 0x0b | 0x0e..=0x1a | 0x1c..=0x1f))
}
