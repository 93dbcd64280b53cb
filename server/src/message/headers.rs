//! Header fields that are kept, in one buffer.

use crate::http::{is_field_byte, is_token};
use crate::{Error, Result};
use std::cell::OnceCell;

/// Header fields as `name: value` lines, so that one buffer holds them all and can be reused.
#[derive(Clone, Default)]
pub(crate) struct Headers(Vec<u8>);

impl Headers {
    /// Refuses what could end a field or begin another.
    #[track_caller]
    pub fn check(name: &str, value: &str) -> Result<()> {
        if !is_token(name) {
            Err(Error::new(format!("{name:?} cannot be a header's name")))
        } else if !value.bytes().all(is_field_byte) {
            Err(Error::new(format!("the value for the header {name} has a control character")))
        } else {
            Ok(())
        }
    }

    /// The value of a `Content-Length`.
    #[track_caller]
    pub fn length(value: &str) -> Result<u64> {
        match value.parse() {
            Ok(length) => Ok(length),
            Err(_) => Err(Error::new(format!("Content-Length is a number, not {value:?}"))),
        }
    }

    /// Adds a field that has been checked or parsed.
    pub fn push(&mut self, name: &str, value: &[u8]) {
        self.0.reserve(name.len() + value.len() + 4);
        self.0.extend(name.bytes().map(|byte| byte.to_ascii_lowercase()));
        self.0.extend_from_slice(b": ");
        self.0.extend_from_slice(value);
        self.0.extend_from_slice(b"\r\n");
    }

    fn lines(&self) -> impl Iterator<Item = &[u8]> {
        let mut start = 0;
        memchr::memchr_iter(b'\n', &self.0)
            .map(move |end| &self.0[std::mem::replace(&mut start, end + 1)..=end])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.lines().filter_map(|line| {
            let (name, rest) = line.split_at(memchr::memchr(b':', line)?);
            Some((str::from_utf8(name).ok()?, &rest[2..rest.len() - 2]))
        })
    }

    pub fn get_all(&self, name: &str) -> impl Iterator<Item = &[u8]> {
        self.lines().filter_map(move |line| value_of(line, name))
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        let value = self.lines().find_map(|line| value_of(line, name))?;
        str::from_utf8(value).ok()
    }

    pub fn remove(&mut self, name: &str) {
        let mut start = 0;
        while let Some(length) = memchr::memchr(b'\n', &self.0[start..]) {
            let line = start..start + length + 1;
            match value_of(&self.0[line.clone()], name) {
                Some(_) => drop(self.0.drain(line)),
                None => start = line.end,
            }
        }
    }

    /// An answer's fields, each on one line (RFC 9112 5.2).
    #[cfg(feature = "client")]
    pub fn unfolded(fields: &[httparse::Header]) -> Self {
        let mut headers = Self(Vec::with_capacity(512));
        for &httparse::Header { name, value } in fields {
            if value.contains(&b'\n') {
                let lines = value.split(|&byte| byte == b'\n').map(<[u8]>::trim_ascii);
                headers.push(name, &Vec::from_iter(lines).join(&b' '));
            } else {
                headers.push(name, value);
            }
        }
        headers
    }

    #[cfg(feature = "client")]
    pub fn retain(&mut self, keep: impl Fn(&str) -> bool) {
        let all = std::mem::take(self);
        all.iter().filter(|(name, _)| keep(name)).for_each(|(name, value)| self.push(name, value));
    }

    #[inline]
    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    #[inline]
    pub fn clear(&mut self) {
        super::body::clear_for_reuse(&mut self.0);
    }
}

/// The text of those of a message's values that are not UTF-8, which is made when first needed.
/// Old software sends Latin-1, and a field must not seem to be absent because of that.
#[derive(Default)]
pub(crate) struct Latin1Values(OnceCell<Box<[String]>>);

impl Latin1Values {
    /// The text of `value`, which is the value of one of `fields`.
    #[inline]
    pub fn text_of<'a, I: Iterator<Item = (&'a str, &'a [u8])>>(
        &'a self,
        value: &'a [u8],
        fields: impl FnOnce() -> I,
    ) -> Option<&'a str> {
        if let Ok(text) = str::from_utf8(value) {
            return Some(text);
        }
        let texts = self.0.get_or_init(|| {
            let values = fields().map(|(_, value)| value);
            values.filter(|value| !value.is_ascii()).map(latin1).collect()
        });
        let wanted = latin1(value);
        texts.iter().map(String::as_str).find(|text| *text == wanted)
    }
}

pub(crate) fn latin1(bytes: &[u8]) -> String {
    bytes.iter().copied().map(char::from).collect()
}

fn value_of<'a>(line: &'a [u8], name: &str) -> Option<&'a [u8]> {
    let (start, rest) = line.split_at_checked(name.len())?;
    let value = rest.strip_prefix(b": ")?.strip_suffix(b"\r\n")?;
    start.eq_ignore_ascii_case(name.as_bytes()).then_some(value)
}

impl<'a> FromIterator<&'a httparse::Header<'a>> for Headers {
    fn from_iter<I: IntoIterator<Item = &'a httparse::Header<'a>>>(fields: I) -> Self {
        let mut headers = Self(Vec::with_capacity(512));
        fields.into_iter().for_each(|field| headers.push(field.name, field.value));
        headers
    }
}
