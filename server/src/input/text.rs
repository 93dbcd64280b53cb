use crate::{Error, Request, Result};
use encoding_rs::{Encoding, UTF_8};
use mediatype::{MediaType, names};
use std::borrow::Cow;

impl Request<'_> {
    /// The body as text, decoded by its byte-order mark, or else its `charset`, or else as UTF-8.
    ///
    /// # Errors
    /// 400 if it is not in that encoding; 415 for an unknown charset or a compressed body.
    #[track_caller]
    pub fn text(&self) -> Result<&str> {
        self.decoded(encoding_of(self.media_type().as_ref())?)
    }

    pub(super) fn media_type(&self) -> Option<MediaType<'_>> {
        MediaType::parse(self.header("content-type")?).ok()
    }

    #[cfg(any(feature = "forms", feature = "json"))]
    #[track_caller]
    pub(super) fn wrong_type(&self, expected: &str) -> Error {
        let sent = self.header("content-type").map_or("missing".into(), |sent| format!("{sent:?}"));
        Error::with_status(415, format!("Content-Type must be {expected}, and is {sent}"))
    }

    /// The body, if it is all here and is as the client wrote it.
    #[track_caller]
    pub(super) fn plain_body(&self) -> Result<&[u8]> {
        if self.route_info().streams_body {
            return Err(Error::new("this route streams its body: read it with `req.stream()`"));
        }
        self.check_not_compressed().map(|()| self.body())
    }

    #[track_caller]
    pub(super) fn check_not_compressed(&self) -> Result<()> {
        check_coding(self.header("content-encoding"))
    }

    #[track_caller]
    pub(super) fn decoded(&self, encoding: &'static Encoding) -> Result<&str> {
        Ok(match decode(encoding, self.plain_body()?, "the body")? {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.transcoded.get_or_init(|| text.into()),
        })
    }
}

#[track_caller]
fn check_coding(coding: Option<&str>) -> Result<()> {
    match coding {
        Some(coding) if !coding.is_empty() && !coding.eq_ignore_ascii_case("identity") => {
            let advice =
                format!("Content-Encoding {coding:?} is not supported: send the body as it is");
            Err(Error::with_status(415, advice))
        }
        _ => Ok(()),
    }
}

/// The text of a body with this `Content-Type` and `Content-Encoding`.
#[cfg(feature = "client")]
#[track_caller]
pub(crate) fn text_of<'a>(
    body: &'a [u8],
    media_type: Option<&str>,
    coding: Option<&str>,
) -> Result<Cow<'a, str>> {
    check_coding(coding)?;
    decode(
        encoding_of(media_type.and_then(|text| MediaType::parse(text).ok()).as_ref())?,
        body,
        "the body",
    )
}

#[track_caller]
pub(super) fn encoding_of(media_type: Option<&MediaType>) -> Result<&'static Encoding> {
    let charset =
        media_type.and_then(|media| mediatype::ReadParams::get_param(media, names::CHARSET));
    let Some(charset) = charset else { return Ok(UTF_8) };
    let label = charset.unquoted_str();
    match Encoding::for_label_no_replacement(label.as_bytes()) {
        Some(encoding) => Ok(encoding),
        None => Err(Error::with_status(415, format!("the charset {label:?} is not supported"))),
    }
}

#[track_caller]
pub(super) fn decode<'a>(
    encoding: &'static Encoding,
    bytes: &'a [u8],
    what: &str,
) -> Result<Cow<'a, str>> {
    match encoding.decode(bytes) {
        (text, _, false) => Ok(text),
        (_, encoding, true) => {
            let advice = "send UTF-8, or name the charset in Content-Type";
            Err(Error::with_status(
                400,
                format!("{what} is not valid {}: {advice}", encoding.name()),
            ))
        }
    }
}
