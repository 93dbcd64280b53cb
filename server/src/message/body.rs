//! What can be sent as a body.

use crate::fs::FileRange;
use crate::stream::Reader;
use bytes::Bytes;
use rondel_reactor::plumbing::CheckedRange;
use std::borrow::Cow;

/// A body up to this size is copied into a reusable buffer, and a buffer up to it is kept.
pub(super) const SMALL: usize = 16 << 10;

#[inline]
pub(super) fn clear_for_reuse(buffer: &mut Vec<u8>) {
    buffer.clear();
    if buffer.capacity() > SMALL {
        *buffer = Vec::new();
    }
}

/// What [`Response::send`](crate::Response::send) takes: text, bytes, a stream's
/// [`Reader`], a [`FileRange`], or `()`.
///
/// Text is `text/plain` and the rest `application/octet-stream`, unless a `Content-Type` is set.
/// What is borrowed is copied, so send a large constant as [`Bytes::from_static`].
pub struct Body<'a> {
    pub(super) source: Source<'a>,
    pub(super) media: Media,
}

opaque_debug!(Body<'a>);

pub(super) enum Source<'a> {
    Borrowed(&'a [u8]),
    Owned(Vec<u8>),
    Shared(Bytes),
    Stream(Reader),
    File(Box<CheckedRange>),
}

/// An answer's body, as its connection takes it.
#[derive(Default)]
pub(crate) enum Content {
    /// It is in the reply's buffer.
    #[default]
    Buffered,
    Shared(Bytes),
    Stream(Reader),
    File(Box<CheckedRange>),
}

/// The type that a body has unless a header says otherwise.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Media {
    #[default]
    None,
    Text,
    Html,
    #[cfg(feature = "json")]
    Json,
    Binary,
}

impl Media {
    #[inline]
    pub fn line(self) -> &'static str {
        match self {
            Self::None => "",
            Self::Text => "content-type: text/plain; charset=utf-8\r\n",
            Self::Html => "content-type: text/html; charset=utf-8\r\n",
            #[cfg(feature = "json")]
            Self::Json => "content-type: application/json\r\n",
            Self::Binary => "content-type: application/octet-stream\r\n",
        }
    }

    pub fn value(self) -> Option<&'static str> {
        self.line().split_once(": ").map(|(_, value)| value.trim_end())
    }
}

#[cfg(feature = "json")]
impl Body<'_> {
    #[inline]
    pub(crate) fn json(text: Vec<u8>) -> Self {
        Self { media: Media::Json, ..text.into() }
    }
}

#[cfg(feature = "client")]
impl Body<'_> {
    pub(crate) fn untyped(stream: Reader) -> Self {
        Self { media: Media::None, ..stream.into() }
    }

    pub(crate) fn media_type(&self) -> Option<&'static str> {
        self.media.value()
    }

    pub(crate) fn file_length(&self) -> Option<u64> {
        let Source::File(file) = &self.source else { return None };
        Some(file.part.range.end.saturating_sub(file.part.range.start))
    }

    /// The bytes if they are all here, or else their stream.
    pub(crate) fn whole(self) -> Result<Bytes, Reader> {
        match self.source {
            Source::Borrowed(bytes) => Ok(Bytes::copy_from_slice(bytes)),
            Source::Owned(bytes) => Ok(bytes.into()),
            Source::Shared(bytes) => Ok(bytes),
            Source::Stream(stream) => Err(stream),
            Source::File(file) => Err(file.stream()),
        }
    }
}

macro_rules! body_from {
    ($($from:ty => $media:ident, |$value:pat_param| $source:expr;)*) => {$(
        impl<'a> From<$from> for Body<'a> {
            #[inline]
            fn from($value: $from) -> Self {
                Self { source: $source, media: Media::$media }
            }
        }
    )*};
}

body_from! {
    () => None, |()| Source::Borrowed(&[]);
    &'a str => Text, |text| Source::Borrowed(text.as_bytes());
    &'a String => Text, |text| Source::Borrowed(text.as_bytes());
    String => Text, |text| Source::Owned(text.into());
    Cow<'a, str> => Text, |text| match text {
        Cow::Borrowed(text) => Source::Borrowed(text.as_bytes()),
        Cow::Owned(text) => Source::Owned(text.into()),
    };
    &'a [u8] => Binary, |bytes| Source::Borrowed(bytes);
    Vec<u8> => Binary, |bytes| Source::Owned(bytes);
    Bytes => Binary, |bytes| Source::Shared(bytes);
    Reader => Binary, |stream| Source::Stream(stream);
    FileRange => Binary, |part| Source::File(Box::new(part.into()));
    CheckedRange => Binary, |file| Source::File(file.into());
}

impl<'a, const N: usize> From<&'a [u8; N]> for Body<'a> {
    fn from(bytes: &'a [u8; N]) -> Self {
        Self::from(&bytes[..])
    }
}
