//! A response between being given and being written.

use super::Headers;
use super::body::{Body, Content, Media, SMALL, Source, clear_for_reuse};
use crate::http::list;
use crate::stream::Reader;
use crate::{Error, Result};
use bytes::Bytes;

/// An answer that has been given and not yet written, as
/// [`Response::on_send`](crate::Response::on_send) sees it.
pub struct Reply {
    pub(super) status: u16,
    headers: Headers,
    media: Media,
    has_own_type: bool,
    pub(super) content: Content,
    pub(super) buffer: Vec<u8>,
    /// What a `Content-Length` header promised for a stream.
    pub(crate) stated_length: Option<u64>,
    /// A `Connection` header asked to close.
    pub(crate) closes: bool,
    /// The size of a whole body that was taken as a stream, and so is still in memory.
    pub(crate) taken_bytes: usize,
}

opaque_debug!(Reply);

impl Default for Reply {
    fn default() -> Self {
        Self {
            status: 200,
            headers: Headers::default(),
            media: Media::None,
            has_own_type: false,
            content: Content::Buffered,
            buffer: Vec::new(),
            stated_length: None,
            closes: false,
            taken_bytes: 0,
        }
    }
}

impl Reply {
    /// The status code.
    #[inline]
    pub fn status(&self) -> u16 {
        self.status
    }

    /// Sets the status code, which must be from 200 to 599.
    #[track_caller]
    pub fn set_status(&mut self, status: u16) -> Result<()> {
        if !(200..600).contains(&status) {
            return Err(Error::new(format!("an answer's status is from 200 to 599, not {status}")));
        }
        self.status = status;
        Ok(())
    }

    /// The first value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        if !self.has_own_type && name.eq_ignore_ascii_case("content-type") {
            return self.media.value();
        }
        self.headers.get(name)
    }

    /// Sets a header, replacing earlier values. It fails on an invalid name or a control character.
    #[track_caller]
    pub fn set_header(&mut self, name: &str, value: &str) -> Result<()> {
        self.remove_header(name);
        self.append_header(name, value)
    }

    /// Adds a header, keeping earlier values.
    #[track_caller]
    pub fn append_header(&mut self, name: &str, value: &str) -> Result<()> {
        Headers::check(name, value)?;
        self.append_parsed(name, value.as_bytes())
    }

    /// Adds a header that is known to be valid.
    #[track_caller]
    pub(crate) fn append_parsed(&mut self, name: &str, value: &[u8]) -> Result<()> {
        let is = |known: &str| name.eq_ignore_ascii_case(known);
        // The fields that frame a message are the connection's to write.
        if is("content-length") {
            self.stated_length = Some(Headers::length(&String::from_utf8_lossy(value))?);
        } else if is("connection") {
            let has = |known: &[u8]| list(value).any(|option| option.eq_ignore_ascii_case(known));
            self.closes |= has(b"close");
            if has(b"upgrade") {
                self.headers.push(name, b"upgrade");
            }
        } else if !is("transfer-encoding") && !is("date") {
            self.has_own_type |= is("content-type");
            self.headers.push(name, value);
        }
        Ok(())
    }

    /// Removes every value of a header.
    pub fn remove_header(&mut self, name: &str) {
        if name.eq_ignore_ascii_case("content-type") {
            self.has_own_type = false;
            self.media = Media::None;
        } else if name.eq_ignore_ascii_case("content-length") {
            self.stated_length = None;
        }
        self.headers.remove(name);
    }

    /// Adds those of these headers that have not been set.
    #[cfg(feature = "files")]
    pub(crate) fn add_missing_headers<'a>(
        &mut self,
        headers: impl Iterator<Item = (&'a str, &'a str)>,
    ) -> Result<()> {
        let has_any = !self.headers.as_bytes().is_empty();
        for (name, value) in headers {
            if !has_any || self.headers.get(name).is_none() {
                self.append_header(name, value)?;
            }
        }
        Ok(())
    }

    /// Adds a request header's name to `Vary`, unless it is there.
    pub(crate) fn vary(&mut self, name: &'static str) {
        if !self.has_token("vary", name) {
            self.headers.push("vary", name.as_bytes());
        }
    }

    pub(crate) fn has_token(&self, header: &str, token: &str) -> bool {
        self.headers
            .get_all(header)
            .flat_map(list)
            .any(|t| t.eq_ignore_ascii_case(token.as_bytes()))
    }

    /// The body; `None` if it is a stream or a large file.
    #[inline]
    pub fn body(&self) -> Option<&[u8]> {
        match &self.content {
            Content::Buffered => Some(&self.buffer),
            Content::Shared(bytes) => Some(bytes),
            Content::Stream(_) | Content::File(_) => None,
        }
    }

    /// Takes the body as a stream, whatever it is, and leaves an empty one.
    pub fn take_body(&mut self) -> Reader {
        self.stated_length = None;
        self.taken_bytes += self.owned_bytes();
        match std::mem::take(&mut self.content) {
            Content::Buffered => Bytes::from(std::mem::take(&mut self.buffer)).into(),
            Content::Shared(bytes) => bytes.into(),
            Content::Stream(stream) => stream,
            Content::File(file) => file.stream(),
        }
    }

    /// Replaces the body. The type stays, if there is one.
    pub fn set_body<'a>(&mut self, body: impl Into<Body<'a>>) {
        self.stated_length = None;
        self.fill(body.into());
    }

    #[inline(always)]
    pub(super) fn fill(&mut self, body: Body<'_>) {
        self.default_to(body.media);
        self.buffer.clear();
        self.drop_content();
        match body.source {
            Source::Borrowed(bytes) => self.buffer.extend_from_slice(bytes),
            Source::Owned(bytes) => self.buffer = bytes,
            Source::Shared(bytes) => self.content = Content::Shared(bytes),
            Source::Stream(stream) => self.content = Content::Stream(stream),
            Source::File(file) => {
                self.stated_length =
                    Some(file.part.range.end.saturating_sub(file.part.range.start));
                self.content = Content::File(file);
            }
        }
    }

    /// Spares the usual case a call of the destructor.
    #[inline(always)]
    fn drop_content(&mut self) {
        if !matches!(self.content, Content::Buffered) {
            self.content = Content::Buffered;
        }
    }

    #[inline]
    pub(super) fn default_to(&mut self, media: Media) {
        if self.media == Media::None {
            self.media = media;
        }
    }

    /// The header lines to send.
    #[inline]
    pub(crate) fn fields(&self, has_body: bool) -> [&[u8]; 2] {
        let media = if self.has_own_type || !has_body { Media::None } else { self.media };
        [media.line().as_bytes(), self.headers.as_bytes()]
    }

    /// The body, if it is small enough to be copied to the output.
    #[inline]
    pub(crate) fn small_body(&self) -> Option<&[u8]> {
        (matches!(self.content, Content::Buffered) && self.buffer.len() <= SMALL)
            .then_some(&self.buffer)
    }

    pub(crate) fn take_content(&mut self) -> Content {
        match std::mem::take(&mut self.content) {
            Content::Buffered => Content::Shared(std::mem::take(&mut self.buffer).into()),
            other => other,
        }
    }

    pub(crate) fn backlog(&self) -> usize {
        match &self.content {
            Content::Stream(stream) => stream.buffered(),
            _ => 0,
        }
    }

    /// The memory that only this reply holds.
    pub(crate) fn owned_bytes(&self) -> usize {
        match &self.content {
            Content::Shared(bytes) if bytes.is_unique() => bytes.len(),
            _ => self.buffer.len(),
        }
    }

    /// Removes all that described the answer that an error replaces. Other headers, such as
    /// middleware's, stay.
    pub(super) fn reset_for_error(&mut self, status: u16) {
        const DESCRIBING: [&str; 13] = [
            "accept-ranges",
            "cache-control",
            "content-disposition",
            "content-encoding",
            "content-language",
            "content-location",
            "content-type",
            "etag",
            "expires",
            "last-modified",
            "location",
            "sec-websocket-accept",
            "sec-websocket-protocol",
        ];
        DESCRIBING.into_iter().for_each(|name| self.remove_header(name));
        if status != 416 {
            self.remove_header("content-range");
        }
        self.set_body(());
        self.status = status;
    }

    #[inline(always)]
    pub(super) fn reset(&mut self) {
        self.headers.clear();
        clear_for_reuse(&mut self.buffer);
        self.drop_content();
        self.status = 200;
        self.media = Media::None;
        self.has_own_type = false;
        self.stated_length = None;
        self.closes = false;
        self.taken_bytes = 0;
    }
}
