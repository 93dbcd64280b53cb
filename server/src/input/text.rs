//! A body as text, in whichever charset it came.

use super::coding::Coding;
use super::media_type::{self, Mime};
use crate::{Error, Request, Result};
use encoding_rs::{Encoding, UTF_8};
use std::borrow::Cow;

impl Request<'_> {
    /// The body as text, decoded by its byte-order mark, or else its `charset`, or else as UTF-8.
    ///
    /// # Errors
    /// 400 if it is not in that encoding; 415 for an unknown charset.
    #[track_caller]
    pub fn text(&self) -> Result<&str> {
        self.decoded(encoding_of(self.media_type().as_ref())?)
    }

    pub(super) fn media_type(&self) -> Option<Mime> {
        media_type::parse(self.header("content-type")?)
    }

    #[cfg(any(feature = "forms", feature = "json"))]
    #[track_caller]
    pub(super) fn wrong_type(&self, expected: &str) -> Error {
        let sent = self.header("content-type").map_or("missing".into(), |sent| format!("{sent:?}"));
        Error::with_status(415, format!("Content-Type must be {expected}, and is {sent}"))
    }

    /// The body, if it is all here and is not compressed.
    #[track_caller]
    pub(super) fn plain_body(&self) -> Result<&[u8]> {
        self.check_body_has_come()?;
        if self.route_info().streams_body {
            return Err(Error::new("this route streams its body: read it with `req.stream()`"));
        }
        if !self.body().is_empty() {
            self.check_not_compressed()?;
        }
        Ok(self.body())
    }

    /// A body is still compressed here if its route takes it raw, or if it could not be decompressed.
    pub(super) fn check_not_compressed(&self) -> Result<()> {
        match Coding::of(self.header_values("content-encoding")) {
            Coding::Identity => Ok(()),
            _ => Err(self.unsupported_coding()),
        }
    }

    #[track_caller]
    pub(super) fn decoded(&self, encoding: &'static Encoding) -> Result<&str> {
        Ok(match decode(encoding, self.plain_body()?, "the body")? {
            Cow::Borrowed(text) => text,
            Cow::Owned(text) => self.transcoded.get_or_init(|| text.into()),
        })
    }
}

/// The text of a body with this `Content-Type`.
#[cfg(feature = "client")]
#[track_caller]
pub(crate) fn text_of<'a>(body: &'a [u8], content_type: Option<&str>) -> Result<Cow<'a, str>> {
    decode(encoding_of(content_type.and_then(media_type::parse).as_ref())?, body, "the body")
}

#[track_caller]
pub(super) fn encoding_of(media_type: Option<&Mime>) -> Result<&'static Encoding> {
    let label = media_type.and_then(|media| media.get_parameter("charset")).unwrap_or_default();
    if label.is_empty() {
        return Ok(UTF_8);
    }
    match Encoding::for_label_no_replacement(label.trim_matches('\'').as_bytes()) {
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
        (_, encoding, true) => Err(undecodable(what, encoding)),
    }
}

#[track_caller]
pub(super) fn undecodable(what: &str, encoding: &'static Encoding) -> Error {
    let advice = "send UTF-8, or name the charset in Content-Type";
    Error::with_status(400, format!("{what} is not valid {}: {advice}", encoding.name()))
}
