//! A response's head, as a client reads it.

use super::body::FramingFields;
use super::{FieldSpace, Framing, Method, Refusal};
use httparse::{Header, Status};

pub struct ReceivedHead<'a> {
    pub length: usize,
    pub status: u16,
    pub fields: &'a [Header<'a>],
    pub framing: Framing,
}

/// The head at the front of `input`, if it is all there, of the answer to a `method` request.
pub fn decode_response<'s, 'b: 's>(
    input: &'b [u8],
    space: &'s mut FieldSpace<'b>,
    method: Method,
) -> Result<Option<ReceivedHead<'s>>, Refusal> {
    let mut parsed = httparse::Response::new(&mut []);
    let config = httparse::ParserConfig::default();
    let progress = config.parse_response_with_uninit_headers(&mut parsed, input, space);
    let (Status::Complete(length), Some(status)) =
        (progress.map_err(super::head::refusal)?, parsed.code)
    else {
        return Ok(None);
    };
    let mut stated = FramingFields::default();
    for Header { name, value } in &*parsed.headers {
        if name.eq_ignore_ascii_case("content-length") {
            stated.content_length(value)?;
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            stated.transfer_encoding(value)?;
        }
    }
    let framing = match method == Method::Head || matches!(status, ..200 | 204 | 304) {
        true => Framing::Length(0),
        false => stated.judge(parsed.version == Some(0))?.unwrap_or(Framing::UntilClose),
    };
    Ok(Some(ReceivedHead { length, status, fields: parsed.headers, framing }))
}
