//! A request's head. httparse splits it; what it means is judged here.

use super::body::{Framing, FramingFields};
use crate::http::{BodyLength, Method, Refusal, RequestHead, Target, Version, is_host, list};
use httparse::{Header, Status};
use std::mem::MaybeUninit;

/// Room for a head's fields, which need not be initialised.
pub type FieldSpace<'b> = [MaybeUninit<Header<'b>>];

/// Lends room for `count` fields, from the stack unless that is more than the default limit.
#[inline]
pub fn with_field_space<'b, R>(count: usize, parse: impl FnOnce(&mut FieldSpace<'b>) -> R) -> R {
    let (mut stack, mut heap) = ([const { MaybeUninit::uninit() }; 128], None);
    parse(stack.get_mut(..count).unwrap_or_else(|| heap.insert(Box::new_uninit_slice(count))))
}

#[derive(Clone, Copy)]
pub struct Head<'a> {
    pub request: RequestHead<'a>,
    pub length: usize,
    pub keep_alive: bool,
}

impl Head<'_> {
    pub fn framing(&self) -> Framing {
        match self.request.body {
            BodyLength::Known(length) => Framing::Length(length),
            BodyLength::Unknown => Framing::Chunked,
        }
    }
}

/// Finds heads in input that may come in any pieces, in time proportional to their length.
#[derive(Default)]
pub struct HeadDecoder {
    /// How much of an unfinished head is known to hold no end.
    searched: usize,
    /// The length of the empty lines before the head, which count toward its size.
    skipped: usize,
}

impl HeadDecoder {
    /// Whether part of a head has come. One stray line end after a body does not count.
    pub fn has_begun(&self) -> bool {
        self.searched > 0 || self.skipped > 2
    }

    /// Takes empty lines off the front of `input` (RFC 9112 2.2).
    #[inline]
    pub fn skip_empty_lines(&mut self, input: &mut &[u8]) {
        while let [b'\n', rest @ ..] | [b'\r', b'\n', rest @ ..] = *input {
            self.skipped += input.len() - rest.len();
            self.searched = 0;
            *input = rest;
        }
    }

    /// The head at the front of `input`, if it is all there. If not, call again with more after it.
    #[inline(always)]
    pub fn decode<'s, 'b: 's>(
        &mut self,
        input: &'b [u8],
        space: &'s mut FieldSpace<'b>,
        size_limit: usize,
    ) -> Result<Option<Head<'s>>, Refusal> {
        let mut parsed = httparse::Request::new(&mut []);
        let length = self.search(input, size_limit, |input| {
            parsed.parse_with_uninit_headers(input, space).map_err(refusal)
        });
        let Some(length) = length? else { return Ok(None) };
        judge(parsed, length).map(Some)
    }

    /// The length of the head at the front of `input`, if it is all there.
    #[inline(always)]
    pub(super) fn search<'b>(
        &mut self,
        input: &'b [u8],
        size_limit: usize,
        parse: impl FnOnce(&'b [u8]) -> Result<Status<usize>, Refusal>,
    ) -> Result<Option<usize>, Refusal> {
        let room = size_limit.saturating_sub(self.skipped);
        let input = &input[..input.len().min(room)];
        // httparse starts from the beginning each time, so it gets a second try only at the end.
        let may_have_ended =
            self.searched == 0 || has_empty_line(&input[self.searched.saturating_sub(2)..]);
        if may_have_ended && let Status::Complete(length) = parse(input)? {
            *self = Self::default();
            return Ok(Some(length));
        }
        if input.len() == room {
            let in_target = !input.is_empty() && !input.contains(&b'\n');
            return Err(if in_target { Refusal::TargetTooLong } else { Refusal::HeadTooLarge });
        }
        self.searched = input.len();
        Ok(None)
    }
}

#[cold]
fn has_empty_line(input: &[u8]) -> bool {
    memchr::memchr_iter(b'\n', input)
        .any(|end| matches!(input[end + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

#[cold]
pub(super) fn refusal(error: httparse::Error) -> Refusal {
    use httparse::Error;
    match error {
        Error::TooManyHeaders => Refusal::TooManyFields,
        Error::Version => {
            Refusal::Malformed("the request line does not end with HTTP/1.0 or HTTP/1.1")
        }
        Error::HeaderName => Refusal::Malformed("a header field's name is not valid"),
        Error::HeaderValue => Refusal::Malformed("a header field's value has a control character"),
        Error::NewLine => Refusal::Malformed("a line does not end with CRLF"),
        Error::Token | Error::Status => Refusal::Malformed("the first line is not valid HTTP"),
    }
}

/// Whether a token is `known`, which is in lower case.
#[inline(always)]
fn is<const N: usize>(token: &str, known: &[u8; N]) -> bool {
    token
        .as_bytes()
        .as_array()
        .is_some_and(|token: &[u8; N]| token.map(|byte| byte | 0x20) == *known)
}

#[inline(always)]
fn judge<'s, 'b: 's>(
    parsed: httparse::Request<'s, 'b>,
    length: usize,
) -> Result<Head<'s>, Refusal> {
    let (Some(method_name), Some(target_text)) = (parsed.method, parsed.path) else {
        unreachable!("a complete head has a request line");
    };
    let (method, is_1_0) = (Method::of(method_name), parsed.version == Some(0));
    if method == Method::Other && method_name == "CONNECT" {
        return Err(Refusal::Unsupported(501, "CONNECT is not supported"));
    }
    let fields: &[Header<'_>] = parsed.headers;
    let mut framing = FramingFields::default();
    let (mut hosts, mut close, mut keep) = (0, false, false);
    let (mut expects_continue, mut is_conditional, mut upgrade) = (false, false, false);
    let mut qualifies_body = false;
    for &Header { name, value } in fields {
        // Most fields are passed over on their first letter.
        match name.as_bytes().first().map(|letter| letter | 0x20) {
            Some(b'h') if is(name, b"host") => hosts += if is_host(value) { 1 } else { 2 },
            Some(b'c') if is(name, b"content-length") => framing.content_length(value)?,
            Some(b't') if is(name, b"transfer-encoding") => framing.transfer_encoding(value)?,
            Some(b'c') if is(name, b"connection") => {
                if value.eq_ignore_ascii_case(b"keep-alive") {
                    keep = true;
                } else {
                    for option in list(value) {
                        close |= option.eq_ignore_ascii_case(b"close");
                        keep |= option.eq_ignore_ascii_case(b"keep-alive");
                        upgrade |= option.eq_ignore_ascii_case(b"upgrade");
                    }
                }
            }
            Some(b'c') => {
                qualifies_body |= is(name, b"content-encoding") || is(name, b"content-range")
            }
            Some(b'e') if is(name, b"expect") && !is_1_0 && !value.is_empty() => {
                if !value.eq_ignore_ascii_case(b"100-continue") {
                    return Err(Refusal::Unsupported(417, "only 100-continue can be expected"));
                }
                expects_continue = true;
            }
            Some(b'i') => is_conditional |= matches!(name.as_bytes(), [_, b'f' | b'F', b'-', ..]),
            Some(b'r') => is_conditional |= is(name, b"range"),
            _ => {}
        }
    }
    if hosts > 1 || (hosts == 0 && !is_1_0) {
        return Err(Refusal::Malformed("a request needs exactly one valid Host field"));
    }
    let body = match framing.judge(is_1_0)? {
        None => BodyLength::Known(0),
        Some(Framing::Length(length)) => BodyLength::Known(length),
        Some(_) => BodyLength::Unknown,
    };
    let may_upgrade =
        upgrade && method == Method::Get && !is_1_0 && !close && body == BodyLength::Known(0);
    let request = RequestHead {
        method,
        method_name,
        target_text,
        target: Target::parse(target_text, method)?,
        version: if is_1_0 { Version::Http10 } else { Version::Http11 },
        fields,
        body,
        expects_continue,
        qualifies_body,
        is_conditional,
        may_upgrade,
    };
    Ok(Head { request, length, keep_alive: !close && (keep || !is_1_0) })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Parsing from the start at each byte would visit half a million million of them.
    #[test]
    fn a_head_of_a_megabyte_can_arrive_byte_by_byte() {
        let field = format!("X: {}\r\n", "a".repeat(10_000));
        let request = format!("GET / HTTP/1.1\r\nHost: a\r\n{}\r\n", field.repeat(100));
        let mut decoder = HeadDecoder::default();
        let complete_at = (1..=request.len()).find(|&length| {
            let input = &request.as_bytes()[..length];
            with_field_space(128, |space| decoder.decode(input, space, 2 << 20).unwrap().is_some())
        });
        assert_eq!(complete_at, Some(request.len()));
    }
}
