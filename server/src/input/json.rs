//! A body as JSON.

use super::media_type::{self, Mime};
use super::text::encoding_of;
use crate::{Error, Request, Result};
use serde::Deserialize;

impl Request<'_> {
    /// The body as JSON. Fields may borrow from it; make them `Cow<str>` with `#[serde(borrow)]`,
    /// since a string with an escape cannot be a `&str`.
    ///
    /// # Errors
    /// 415 unless the type is `application/json` or `…+json`, which a form on another site cannot
    /// send; 400 if the body is not JSON; 422, with the field, if it is not a `T`.
    #[track_caller]
    pub fn json<'s, T: Deserialize<'s>>(&'s self) -> Result<T> {
        // Nearly every client writes it just so, and parsing a media type allocates.
        if self.header("content-type") == Some("application/json") {
            return from_json(self.decoded(encoding_rs::UTF_8)?);
        }
        let is_json =
            |media: &Mime| media.type_ == "application" && media_type::format(media) == "json";
        let Some(media_type) = self.media_type().filter(is_json) else {
            return Err(self.wrong_type("application/json"));
        };
        from_json(self.decoded(encoding_of(Some(&media_type))?)?)
    }
}

#[track_caller]
pub(crate) fn from_json<'s, T: Deserialize<'s>>(text: &'s str) -> Result<T> {
    match serde_json::from_str(text) {
        Ok(value) => Ok(value),
        Err(error) => Err(explain::<T>(text, &error)),
    }
}

/// Following the path to a field costs time, so it is done only on a second pass.
#[cold]
#[track_caller]
fn explain<'s, T: Deserialize<'s>>(text: &'s str, error: &serde_json::Error) -> Error {
    let (status, what) = if error.is_data() {
        (422, "the JSON does not fit")
    } else {
        (400, "the body is not valid JSON")
    };
    let mut deserializer = serde_json::Deserializer::from_str(text);
    let Err(traced) = serde_path_to_error::deserialize::<_, T>(&mut deserializer) else {
        return Error::with_status(status, format!("{what}: {error}"));
    };
    let field = match traced.path().to_string().trim_end_matches(['.', '?']) {
        "" => String::new(),
        path => format!("{path}: "),
    };
    Error::with_status(status, format!("{what}: {field}{}", traced.inner()))
}
