//! Path parameters and the query.

use crate::{Error, Request, Result};
use percent_encoding::{percent_decode, percent_decode_str};
use std::borrow::Cow;
use std::fmt::Display;
use std::str::FromStr;

impl Request<'_> {
    /// A parameter of the route's pattern, percent-decoded and parsed.
    ///
    /// # Errors
    /// 400 if it does not parse; 500 if the pattern has no such parameter.
    #[track_caller]
    pub fn param<T: FromStr<Err: Display>>(&self, name: &str) -> Result<T> {
        let text = self.param_str(name)?;
        match text.parse() {
            Ok(value) => Ok(value),
            Err(why) => Err(Error::with_status(400, format!("bad path parameter: {name}: {why}"))),
        }
    }

    /// A parameter as text, borrowed unless it had to be decoded. Decoding can give `/` or `..`, so
    /// do not join it to a path unchecked.
    #[track_caller]
    pub fn param_str(&self, name: &str) -> Result<Cow<'_, str>> {
        let Some(index) = self.route_info().param_names.iter().position(|known| **known == *name)
        else {
            let pattern = &self.route_info().pattern;
            return Err(Error::new(format!("the route {pattern:?} has no parameter {{{name}}}")));
        };
        // A wildcard that matched nothing has no place in the path.
        let (start, end) = self.params().get(index).copied().unwrap_or_default();
        let sent = &self.path()[start as usize..end as usize];
        if !sent.bytes().any(|byte| byte == b'%') {
            return Ok(sent.into());
        }
        match percent_decode_str(sent).decode_utf8() {
            Ok(text) => Ok(text),
            Err(_) => {
                Err(Error::with_status(400, format!("bad path parameter: {name}: not UTF-8")))
            }
        }
    }

    /// The query as a struct or a map. Its values are read as those of a [form](Self::form) are.
    ///
    /// # Errors
    /// 400, with the field and the cause.
    #[cfg(feature = "forms")]
    #[track_caller]
    pub fn query<'s, T: serde::Deserialize<'s>>(&'s self) -> Result<T> {
        let fields = pairs(self.query_string().unwrap_or_default().as_bytes());
        let fields = fields.map(|(name, value)| (text_or_as_sent(name), text(value)));
        super::fields::from_query(fields.collect())
    }

    /// The first value of one key of the query, decoded. One whose escapes are not UTF-8 is given as
    /// it was sent.
    pub fn query_value(&self, key: &str) -> Option<Cow<'_, str>> {
        let mut pairs = pairs(self.query_string()?.as_bytes());
        let (_, value) = pairs.find(|(name, _)| unescape(name) == key.as_bytes())?;
        Some(text_or_as_sent(value))
    }
}

/// The names and values of a query or a URL-encoded form, still escaped.
pub(super) fn pairs(encoded: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    encoded.split(|&byte| byte == b'&').filter(|pair| !pair.is_empty()).map(|pair| {
        match pair.iter().position(|&byte| byte == b'=') {
            Some(equals) => (&pair[..equals], &pair[equals + 1..]),
            None => (pair, &[][..]),
        }
    })
}

pub(super) fn unescape(escaped: &[u8]) -> Cow<'_, [u8]> {
    if !escaped.iter().any(|byte| matches!(byte, b'+' | b'%')) {
        return escaped.into();
    }
    let mut bytes = escaped.to_vec();
    let mut has_escapes = false;
    for byte in &mut bytes {
        has_escapes |= *byte == b'%';
        if *byte == b'+' {
            *byte = b' ';
        }
    }
    if has_escapes && let Cow::Owned(decoded) = percent_decode(&bytes).into() {
        return decoded.into();
    }
    bytes.into()
}

fn text(escaped: &[u8]) -> Option<Cow<'_, str>> {
    match unescape(escaped) {
        Cow::Borrowed(bytes) => str::from_utf8(bytes).ok().map(Cow::from),
        Cow::Owned(bytes) => String::from_utf8(bytes).ok().map(Cow::from),
    }
}

fn text_or_as_sent(escaped: &[u8]) -> Cow<'_, str> {
    text(escaped).unwrap_or_else(|| String::from_utf8_lossy(escaped))
}
