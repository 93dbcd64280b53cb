//! A form's text fields.

use super::fields::{Field, from_form};
use super::text::{encoding_of, undecodable};
use super::url::{pairs, unescape};
use crate::{Request, Result};
use encoding_rs::Encoding;
use serde::de::DeserializeOwned;
use std::borrow::Cow;

impl Request<'_> {
    /// A form's text fields as a struct or a map, whether it is URL-encoded or multipart. Files are
    /// left out: for those, see `multipart`.
    ///
    /// A name that is repeated, or written as `name[]`, fills a `Vec`, which needs `#[serde(default)]`
    /// if it may be absent. An empty value is `None` for any `Option` but one of text. A `bool` is
    /// `true`, `on`, `yes` or `1`, or their opposites, in any case; if it is repeated, the last counts.
    ///
    /// # Errors
    /// 415 for another type; 400 if the body is malformed; 422, with the field, if it is not a `T`.
    #[track_caller]
    pub fn form<T: DeserializeOwned>(&self) -> Result<T> {
        match self.media_type() {
            Some(media) if media.matches("application", "x-www-form-urlencoded") => {
                from_form(self.url_encoded_fields(encoding_of(Some(&media))?)?)
            }
            #[cfg(feature = "multipart")]
            Some(media) if media.matches("multipart", "form-data") => {
                self.plain_body()?;
                let fields = super::multipart::text_fields(&media, self.bytes())?;
                from_form(
                    fields
                        .into_iter()
                        .map(|(name, text)| (name.into(), Some(text.into())))
                        .collect(),
                )
            }
            _ => Err(self.wrong_type("application/x-www-form-urlencoded or multipart/form-data")),
        }
    }

    /// Escapes stand for bytes in the form's charset, so each name and value is unescaped first, and
    /// decoded then.
    #[track_caller]
    fn url_encoded_fields(&self, declared: &'static Encoding) -> Result<Vec<Field<'_>>> {
        let mut body = self.plain_body()?;
        // That is UTF-8 for a form in UTF-16, whose `&` and `=` can be found only once it is decoded.
        let encoding = declared.output_encoding();
        if encoding != declared {
            body = self.decoded(declared)?.as_bytes();
        } else if Encoding::for_bom(body).is_some() {
            return fields_of(self.decoded(declared)?.as_bytes(), encoding_rs::UTF_8);
        }
        fields_of(body, encoding)
    }
}

#[track_caller]
fn fields_of<'a>(body: &'a [u8], encoding: &'static Encoding) -> Result<Vec<Field<'a>>> {
    // A form has no bare line ends, but a file that holds one ends with them.
    let (content, ending) = body.split_at(body.trim_ascii_end().len());
    let has_line_end = ending.iter().any(|byte| b"\r\n".contains(byte));
    let decode = |escaped: &'a [u8]| match unescape(escaped) {
        Cow::Borrowed(bytes) => encoding.decode_without_bom_handling_and_without_replacement(bytes),
        Cow::Owned(bytes) => {
            let text = encoding.decode_without_bom_handling_and_without_replacement(&bytes)?;
            Some(text.into_owned().into())
        }
    };
    let mut fields = Vec::new();
    for (name, value) in pairs(if has_line_end { content } else { body }) {
        let (Some(name), Some(value)) = (decode(name), decode(value)) else {
            return Err(undecodable("the form", encoding));
        };
        fields.push((name, Some(value)));
    }
    Ok(fields)
}
