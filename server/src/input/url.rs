use crate::{Error, Request, Result};
use percent_encoding::percent_decode_str;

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

    /// The query as a struct or a map. A key that is repeated fills a `Vec`.
    ///
    /// # Errors
    /// 400, with the field and the cause.
    #[cfg(feature = "forms")]
    #[track_caller]
    pub fn query<'s, T: serde::Deserialize<'s>>(&'s self) -> Result<T> {
        super::form::from_encoded(self.query_string().unwrap_or_default(), 400, "bad query")
    }

    /// The first value of one key of the query, decoded.
    pub fn query_value(&self, key: &str) -> Option<Cow<'_, str>> {
        let mut pairs = form_urlencoded::parse(self.query_string()?.as_bytes());
        pairs.find(|(name, _)| name == key).map(|(_, value)| value)
    }
}
