use crate::message::Headers;
use crate::{Error, Result, input};
use bytes::Bytes;
use serde::Deserialize;
use std::borrow::Cow;
use std::fmt;
use url::{Position, Url};

/// An upstream's answer, with a body that is whole or a [`Reader`](crate::stream::Reader).
pub struct Answer<B = Bytes> {
    pub(super) status: u16,
    pub(super) headers: Headers,
    pub(super) url: Url,
    pub(super) body: B,
}

impl<B> Answer<B> {
    /// The status code.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The first value of a header, whose name may be in any case.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    /// Every header's name, in lower case, and value.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers.iter()
    }

    /// The URL that answered, after any redirects.
    pub fn url(&self) -> &str {
        self.url.as_str()
    }

    /// The body.
    pub fn body(&self) -> &B {
        &self.body
    }

    /// The body, to keep or to read.
    pub fn into_body(self) -> B {
        self.body
    }

    /// The answer if its status is 2xx, and otherwise an error.
    #[track_caller]
    pub fn require_success(self) -> Result<Self> {
        match self.status {
            200..300 => Ok(self),
            status => Err(self.fault(Error::new(format!("the status is {status}")))),
        }
    }

    pub(super) fn with_body<C>(self, body: C) -> Answer<C> {
        Answer { status: self.status, headers: self.headers, url: self.url, body }
    }

    fn fault(&self, error: Error) -> Error {
        error.context(format_args!("bad answer from {}", for_logs(&self.url))).into_status(502)
    }
}

impl Answer {
    /// The body as text, decoded by its byte-order mark, or else its `charset`, or else as UTF-8.
    #[track_caller]
    pub fn text(&self) -> Result<Cow<'_, str>> {
        let text = input::text_of(
            &self.body,
            self.header("content-type"),
            self.header("content-encoding"),
        );
        text.map_err(|error| self.fault(error))
    }

    /// The body as JSON, whatever its type says. An error names the field and the cause.
    #[track_caller]
    pub fn json<T: for<'de> Deserialize<'de>>(&self) -> Result<T> {
        input::from_json(&self.text()?).map_err(|error| self.fault(error))
    }
}

impl<B> fmt::Debug for Answer<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {}", self.status, for_logs(&self.url))
    }
}

/// The query is left out, since it often holds secrets.
pub(super) fn for_logs(url: &Url) -> &str {
    &url[..Position::AfterPath]
}
