//! An upstream's response.

use crate::input::coding::Coding;
use crate::message::{Headers, Latin1Values};
use crate::{Error, Result, Trailers, input};
use bytes::Bytes;
use serde::Deserialize;
use std::borrow::Cow;
use std::fmt;
use url::{Position, Url};

/// An upstream's answer, with a body that is whole or a [`Reader`](crate::stream::Reader).
pub struct Answer<B = Bytes> {
    pub(super) status: u16,
    pub(super) headers: Headers,
    latin1_values: Latin1Values,
    pub(super) trailers: Option<Trailers>,
    pub(super) url: Url,
    pub(super) body: B,
}

impl Answer<()> {
    pub(super) fn new(status: u16, headers: Headers, url: Url) -> Self {
        Self {
            status,
            headers,
            latin1_values: Latin1Values::default(),
            trailers: None,
            url,
            body: (),
        }
    }

    /// If the body is a whole one in gzip, makes the headers those of its content, and says so.
    pub(super) fn take_gzip(&mut self) -> bool {
        let is_gzip = self.coding() == Coding::Gzip && self.status != 206;
        if is_gzip {
            self.headers.remove("content-encoding");
            self.headers.remove("content-length");
        }
        is_gzip
    }
}

impl<B> Answer<B> {
    fn coding(&self) -> Coding {
        Coding::of(self.headers.get_all("content-encoding"))
    }

    /// The status code.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The first value of a header, whose name may be in any case. A value that is not UTF-8 is read
    /// as Latin-1; [`headers`](Self::headers) has its bytes.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.latin1_values.text_of(self.headers.get_all(name).next()?, || self.headers())
    }

    /// Every header's name, in lower case, and value.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.headers.iter()
    }

    /// The fields that followed a chunked body. Those of a stream appear when it has been read to its end.
    pub fn trailers(&self) -> Trailers {
        self.trailers.clone().unwrap_or_default()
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
        let Self { status, headers, latin1_values, trailers, url, .. } = self;
        Answer { status, headers, latin1_values, trailers, url, body }
    }

    pub(super) fn fault(&self, error: Error) -> Error {
        error.context(format_args!("bad answer from {}", for_logs(&self.url))).into_status(502)
    }
}

impl Answer {
    /// The body as text, decoded by its byte-order mark, or else its `charset`, or else as UTF-8.
    #[track_caller]
    pub fn text(&self) -> Result<Cow<'_, str>> {
        if self.coding() != Coding::Identity {
            let coding = self.header("content-encoding").unwrap_or_default();
            return Err(self.fault(Error::new(format!("its Content-Encoding is {coding:?}"))));
        }
        input::text_of(&self.body, self.header("content-type")).map_err(|error| self.fault(error))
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
