//! A multipart body's framing (RFC 2046 5.1.1): chunks in; the heads and data of its parts out.
//! Data is passed on as slices of the chunks, with no copy.

use super::disposition::Disposition;
use crate::input::media_type::Mime;
use crate::{Error, Result};
use bytes::{Buf, Bytes};
use memchr::memmem::{self, Finder};

const PART_LIMIT: usize = 1000;
/// The most that is held of a preamble or of a part's headers, while their end has not come.
const HEAD_LIMIT: usize = 16 << 10;
const FIELD_LIMIT: usize = 32;
const ADVICE: &str = "its lines must end with CRLF, and it must end with the boundary and `--`";

pub(super) enum Piece {
    /// Call `feed`.
    Hungry,
    Begin(PartHead),
    Data(Bytes),
    End,
    Done,
}

pub(super) struct PartHead {
    pub name: String,
    pub file_name: Option<String>,
    pub content_type: Option<String>,
}

pub(super) struct Parser {
    /// Finds CRLF, `--` and the boundary.
    delimiter: Finder<'static>,
    state: State,
    input: Bytes,
    has_input_ended: bool,
    parts: usize,
}

#[derive(Clone, Copy)]
enum State {
    Preamble,
    AfterBoundary,
    Data,
    Done,
}

impl Parser {
    pub fn new(media_type: &Mime) -> Result<Self> {
        let Some(boundary) = media_type.get_parameter("boundary").filter(|it| !it.is_empty())
        else {
            return Err(Error::with_status(400, "Content-Type has no multipart boundary"));
        };
        Ok(Self {
            delimiter: Finder::new(&["\r\n--", boundary].concat()).into_owned(),
            state: State::Preamble,
            input: Bytes::new(),
            has_input_ended: false,
            parts: 0,
        })
    }

    /// Gives the parser the next chunk, or the end.
    pub fn feed(&mut self, chunk: Option<Bytes>) {
        match chunk {
            None => self.has_input_ended = true,
            Some(chunk) if self.input.is_empty() => self.input = chunk,
            Some(chunk) => self.input = [&*self.input, &chunk].concat().into(),
        }
    }

    pub fn next(&mut self) -> Result<Piece> {
        let piece = match self.state {
            State::Preamble => self.after_preamble()?,
            State::AfterBoundary => self.after_boundary()?,
            State::Data => self.data(),
            State::Done => Piece::Done,
        };
        match piece {
            Piece::Hungry if self.has_input_ended => {
                Err(malformed(&format!("it is cut short: {ADVICE}")))
            }
            Piece::Hungry if self.input.len() > HEAD_LIMIT => Err(malformed(&format!(
                "no boundary or data came within {HEAD_LIMIT} bytes: {ADVICE}"
            ))),
            piece => Ok(piece),
        }
    }

    fn after_preamble(&mut self) -> Result<Piece> {
        let first = &self.delimiter.needle()[2..];
        let start =
            if self.input.starts_with(first) { Some(0) } else { memmem::find(&self.input, first) };
        let Some(start) = start else { return Ok(Piece::Hungry) };
        self.input.advance(start + first.len());
        self.state = State::AfterBoundary;
        self.after_boundary()
    }

    fn after_boundary(&mut self) -> Result<Piece> {
        let padding = self.input.iter().take_while(|byte| b" \t".contains(byte)).count();
        let head = match &self.input[padding..] {
            [b'-', b'-', ..] => {
                self.state = State::Done;
                return Ok(Piece::Done);
            }
            [b'\r', b'\n', head @ ..] => head,
            [] | [b'-' | b'\r'] => return Ok(Piece::Hungry),
            _ => return Err(malformed(&format!("a boundary does not end its line: {ADVICE}"))),
        };
        let mut fields = [httparse::EMPTY_HEADER; FIELD_LIMIT];
        let parsed = httparse::parse_headers(head, &mut fields);
        let parsed = parsed.map_err(|error| malformed(&format!("a part's headers: {error}")))?;
        let httparse::Status::Complete((length, fields)) = parsed else { return Ok(Piece::Hungry) };
        self.parts += 1;
        if self.parts > PART_LIMIT {
            return Err(Error::with_status(
                413,
                format!("the form has more than {PART_LIMIT} parts"),
            ));
        }
        let part = PartHead::of(fields)?;
        self.input.advance(padding + 2 + length);
        self.state = State::Data;
        Ok(Piece::Begin(part))
    }

    fn data(&mut self) -> Piece {
        let delimiter = self.delimiter.needle();
        if self.input.starts_with(delimiter) {
            self.input.advance(delimiter.len());
            self.state = State::AfterBoundary;
            return Piece::End;
        }
        let length = self.delimiter.find(&self.input).unwrap_or_else(|| {
            // The input may end with the start of a delimiter, whose only CR is its first byte.
            let tail = self.input.len().saturating_sub(delimiter.len());
            let start = memchr::memrchr(b'\r', &self.input[tail..]).map(|index| tail + index);
            let start = start.filter(|&start| delimiter.starts_with(&self.input[start..]));
            start.unwrap_or(self.input.len())
        });
        match length {
            0 => Piece::Hungry,
            length => Piece::Data(self.input.split_to(length)),
        }
    }
}

impl PartHead {
    fn of(fields: &[httparse::Header]) -> Result<Self> {
        let header = |name: &str| {
            fields
                .iter()
                .find(|field| field.name.eq_ignore_ascii_case(name))
                .map(|field| field.value)
        };
        let disposition = Disposition::parse(header("content-disposition").unwrap_or_default());
        let Some(name) = disposition.name else {
            return Err(Error::with_status(400, "a part of the form has no name"));
        };
        // Forms have no use for these codings (RFC 7578 4.7), but one must not pass for the contents.
        let coding = header("content-transfer-encoding").unwrap_or_default().to_ascii_lowercase();
        if !matches!(&*coding, b"" | b"7bit" | b"8bit" | b"binary") {
            let coding = String::from_utf8_lossy(&coding);
            let why = format!("the part {name:?} has Content-Transfer-Encoding {coding:?}");
            return Err(Error::with_status(400, format!("{why}: send it as it is")));
        }
        let content_type =
            header("content-type").map(|value| String::from_utf8_lossy(value).into());
        Ok(Self { name, file_name: disposition.file_name, content_type })
    }
}

fn malformed(why: &str) -> Error {
    Error::with_status(400, format!("the multipart form is malformed: {why}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(body: &[u8], chunk_size: usize) -> Result<Vec<(String, Vec<u8>)>> {
        let mut parser = Parser::new(&"multipart/form-data; boundary=edge".parse()?)?;
        let (mut chunks, mut parts) = (body.chunks(chunk_size), Vec::new());
        loop {
            match parser.next()? {
                Piece::Hungry => parser.feed(chunks.next().map(Bytes::copy_from_slice)),
                Piece::Begin(head) => parts.push((head.name, Vec::new())),
                Piece::Data(data) => parts.last_mut().unwrap().1.extend(data),
                Piece::End => {}
                Piece::Done => return Ok(parts),
            }
        }
    }

    #[test]
    fn the_parts_are_the_same_however_the_body_is_split_and_a_cut_one_fails() {
        let values = ["", "\r", "\r\n", "a\r\n--edg\r\r\n-", "--edge", "\n--edge\r\n"];
        let mut body = String::from("preamble\r\n");
        for value in values {
            body +=
                &format!("--edge \t\r\nContent-Disposition: form-data; name=a\r\n\r\n{value}\r\n");
        }
        body += "--edge--";
        let expected = values.map(|value| (String::from("a"), Vec::from(value)));
        for size in 1..=body.len() {
            assert_eq!(parts(body.as_bytes(), size).unwrap(), expected, "{size}");
            assert!(parts(&body.as_bytes()[..size - 1], 7).is_err(), "{size}");
        }
    }
}
