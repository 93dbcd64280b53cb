//! Heads, and chunk framing.

use super::Framing;
use crate::http::reason;
use std::io::Write;
use std::time::SystemTime;

pub const CONTINUE: &[u8] = b"HTTP/1.1 100 Continue\r\n\r\n";

const OK: &str = "HTTP/1.1 200 OK\r\n";

/// The `Date` field, formatted, behind the usual status line so that both take one copy.
pub struct DateLine([u8; OK.len() + 37]);

impl DateLine {
    pub fn new(now: SystemTime) -> Self {
        let mut line = [0; _];
        let date = httpdate::HttpDate::from(now.max(SystemTime::UNIX_EPOCH));
        write!(&mut line[..], "{OK}date: {date}\r\n").expect("an HTTP date has a fixed length");
        Self(line)
    }
}

/// What the `Connection` field has to say.
#[derive(Clone, Copy, PartialEq)]
pub enum Persistence {
    Implied,
    KeepAlive,
    Close,
}

pub struct ResponseHead<'a> {
    pub status: u16,
    /// Whole lines, each ending with CRLF.
    pub fields: [&'a [u8]; 2],
    pub date: &'a DateLine,
    /// `None` for a status that has no body.
    pub framing: Option<Framing>,
    pub persistence: Persistence,
}

impl ResponseHead<'_> {
    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self.status {
            200 => out.extend_from_slice(&self.date.0),
            status => encode_start(status, self.date, out),
        }
        for lines in self.fields.into_iter().filter(|lines| !lines.is_empty()) {
            out.extend_from_slice(lines);
        }
        match self.persistence {
            Persistence::Implied => {}
            Persistence::KeepAlive => out.extend_from_slice(b"connection: keep-alive\r\n"),
            Persistence::Close => out.extend_from_slice(b"connection: close\r\n"),
        }
        encode_framing(self.framing, out);
    }
}

fn encode_start(status: u16, date: &DateLine, out: &mut Vec<u8>) {
    for piece in ["HTTP/1.1 ", itoa::Buffer::new().format(status), " ", reason(status), "\r\n"] {
        out.extend_from_slice(piece.as_bytes());
    }
    out.extend_from_slice(&date.0[OK.len()..]);
}

#[cfg(feature = "client")]
pub struct OutgoingHead<'a> {
    pub method: &'a str,
    /// In pieces.
    pub target: &'a [&'a str],
    /// `None` if the fields have it.
    pub host: Option<&'a str>,
    /// Whole lines, each ending with CRLF.
    pub fields: &'a [&'a [u8]],
    pub framing: Option<Framing>,
}

#[cfg(feature = "client")]
impl OutgoingHead<'_> {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let host = self.host.map_or([""; 3], |host| ["host: ", host, "\r\n"]);
        for piece in
            [&[self.method, " "], self.target, &[" HTTP/1.1\r\n"], &host].into_iter().flatten()
        {
            out.extend_from_slice(piece.as_bytes());
        }
        self.fields.iter().for_each(|lines| out.extend_from_slice(lines));
        encode_framing(self.framing, out);
    }
}

/// Writes the field that frames the body, and ends the head.
#[inline(always)]
fn encode_framing(framing: Option<Framing>, out: &mut Vec<u8>) {
    match framing {
        Some(Framing::Length(length)) => {
            out.extend_from_slice(b"content-length: ");
            out.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
            out.extend_from_slice(b"\r\n\r\n");
        }
        Some(Framing::Chunked) => out.extend_from_slice(b"transfer-encoding: chunked\r\n\r\n"),
        Some(Framing::UntilClose) | None => out.extend_from_slice(b"\r\n"),
    }
}

pub fn encode_chunk_size(size: usize, out: &mut Vec<u8>) {
    // `write!` would be a tenth of the cost of a broadcast, which does this for each subscriber.
    let last_digit = size.max(1).ilog2() / 4;
    for digit in (0..=last_digit).rev() {
        out.push(b"0123456789abcdef"[(size >> (4 * digit)) & 0xf]);
    }
    out.extend_from_slice(b"\r\n");
}

/// `trailers` are whole lines, each ending with CRLF.
pub fn encode_last_chunk(trailers: &[u8], out: &mut Vec<u8>) {
    out.extend_from_slice(b"0\r\n");
    out.extend_from_slice(trailers);
    out.extend_from_slice(b"\r\n");
}
