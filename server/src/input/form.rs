use super::text::{decode, encoding_of};
use crate::{Request, Result};
use encoding_rs::{Encoding, UTF_8};
use mediatype::names;
use serde::de::{Deserialize, DeserializeOwned};
use serde_html_form::Deserializer;

impl Request<'_> {
    /// A form's text fields as a struct or a map, whether it is URL-encoded or multipart. Files are
    /// left out: for those, see `multipart`.
    ///
    /// A name that is repeated fills a `Vec`, which needs `#[serde(default)]` if it may be absent.
    ///
    /// # Errors
    /// 415 for another type; 400 if the body is malformed; 422, with the field, if it is not a `T`.
    #[track_caller]
    pub fn form<T: DeserializeOwned>(&self) -> Result<T> {
        match self.media_type() {
            Some(media)
                if media.ty == names::APPLICATION
                    && media.subty == names::x_::WWW_FORM_URLENCODED =>
            {
                let encoding = encoding_of(Some(&media))?;
                // A form has no bare line ends, but a file that holds one ends with them.
                let text = self.decoded(encoding)?;
                let (content, ending) = text.split_at(text.trim_ascii_end().len());
                let text = if ending.contains(['\r', '\n']) { content } else { text };
                match with_utf8_escapes(text, encoding.output_encoding())? {
                    Some(text) => from_fields(&text),
                    None => from_fields(text),
                }
            }
            #[cfg(feature = "multipart")]
            Some(media) if super::multipart::is_form_data(&media) => from_fields(
                &super::multipart::text_fields(&media, self.plain_body().map(|_| self.bytes())?)?,
            ),
            _ => Err(self.wrong_type("application/x-www-form-urlencoded or multipart/form-data")),
        }
    }
}

/// Checks that the escapes are in the form's charset, and rewrites them if that is not UTF-8.
#[track_caller]
fn with_utf8_escapes(text: &str, encoding: &'static Encoding) -> Result<Option<String>> {
    let unescape = |text: &str| {
        let (bytes, ..) = encoding.encode(text);
        Vec::from_iter(percent_encoding::percent_decode(&bytes))
    };
    if encoding == UTF_8 {
        return decode(encoding, &unescape(text), "the form").map(|_| None);
    }
    let mut form = form_urlencoded::Serializer::new(String::new());
    for pair in text.replace('+', " ").split('&').filter(|pair| !pair.is_empty()) {
        let (name, value) = pair.split_once('=').unwrap_or((pair, ""));
        let (name, value) = (unescape(name), unescape(value));
        form.append_pair(
            &decode(encoding, &name, "the form")?,
            &decode(encoding, &value, "the form")?,
        );
    }
    Ok(Some(form.finish()))
}

#[track_caller]
pub(super) fn from_fields<T: DeserializeOwned>(encoded: &str) -> Result<T> {
    from_encoded(encoded, 422, "the form does not fit")
}

#[track_caller]
pub(super) fn from_encoded<'s, T: Deserialize<'s>>(
    encoded: &'s str,
    status: u16,
    what: &str,
) -> Result<T> {
    let deserializer = || Deserializer::from_bytes(encoded.as_bytes());
    // Following the path to a field costs time, so it is done only on a second pass.
    match T::deserialize(deserializer())
        .or_else(|_| serde_path_to_error::deserialize(deserializer()))
    {
        Ok(value) => Ok(value),
        Err(error) => Err(super::unfit(status, what, &error)),
    }
}
