//! A response's head, as a client reads it. Old servers cannot be told to mend their ways, so it
//! may be looser than a request's, so long as its end is certain.

use super::body::FramingFields;
use super::{FieldSpace, Framing, HeadDecoder};
use crate::http::{Method, Refusal, list};
use httparse::Header;

pub struct ReceivedHead<'a> {
    pub length: usize,
    pub status: u16,
    pub fields: &'a [Header<'a>],
    pub framing: Framing,
    #[cfg_attr(not(feature = "client"), allow(dead_code, reason = "tests keep no connections"))]
    pub keep_alive: bool,
}

impl HeadDecoder {
    /// As [`decode`](Self::decode), for the answer to a `method` request.
    pub fn decode_response<'s, 'b: 's>(
        &mut self,
        input: &'b [u8],
        space: &'s mut FieldSpace<'b>,
        size_limit: usize,
        method: Method,
    ) -> Result<Option<ReceivedHead<'s>>, Refusal> {
        let (mut parsed, mut config) =
            (httparse::Response::new(&mut []), httparse::ParserConfig::default());
        config
            .allow_multiple_spaces_in_response_status_delimiters(true)
            .allow_spaces_after_header_name_in_responses(true)
            .allow_obsolete_multiline_headers_in_responses(true);
        let length = self.search(input, size_limit, |input| {
            config.parse_response_with_uninit_headers(&mut parsed, input, space).map_err(|error| {
                match error {
                    httparse::Error::Version => Refusal::Malformed("the answer is not HTTP/1"),
                    error => super::head::refusal(error),
                }
            })
        });
        match length {
            Err(Refusal::TargetTooLong) => Err(Refusal::HeadTooLarge),
            length => length?.map(|length| judge(parsed, length, method)).transpose(),
        }
    }
}

fn judge<'s>(
    parsed: httparse::Response<'s, '_>,
    length: usize,
    method: Method,
) -> Result<ReceivedHead<'s>, Refusal> {
    let (status, is_1_0) =
        (parsed.code.expect("a whole head has a status"), parsed.version == Some(0));
    let (mut stated, mut close, mut keep) = (FramingFields::default(), false, false);
    for Header { name, value } in &*parsed.headers {
        if name.eq_ignore_ascii_case("content-length") {
            stated.content_length(value)?;
        } else if name.eq_ignore_ascii_case("transfer-encoding") {
            if !value.eq_ignore_ascii_case(b"identity") {
                stated.transfer_encoding(value)?;
            }
        } else if name.eq_ignore_ascii_case("connection") {
            close |= list(value).any(|option| option.eq_ignore_ascii_case(b"close"));
            keep |= list(value).any(|option| option.eq_ignore_ascii_case(b"keep-alive"));
        }
    }
    // The coding wins over a length, and the connection is trusted no further (RFC 9112 6.3).
    close |= stated.drop_overridden_length();
    let stated = stated.judge(is_1_0);
    // A body that must not be there may follow all the same.
    close |= status == 204 && !matches!(stated, Ok(None | Some(Framing::Length(0))));
    let framing = if method == Method::Head || matches!(status, ..200 | 204 | 304) {
        Framing::Length(0)
    } else {
        stated?.unwrap_or(Framing::UntilClose)
    };
    let keep_alive = !close && (keep || !is_1_0) && framing != Framing::UntilClose;
    Ok(ReceivedHead { length, status, fields: parsed.headers, framing, keep_alive })
}
