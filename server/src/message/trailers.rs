//! The fields that follow a body.

use super::{Headers, Request, Response};
use crate::http::is_token;
use crate::{Error, Result, lock};
use std::sync::{Arc, Mutex};

/// These decide how a message is framed, routed, authorized or decoded, so they are too late after
/// the body (RFC 9110 6.5.1). A recipient that joined them to the headers could be misled.
const ONLY_IN_HEADERS: [&str; 18] = [
    "authorization",
    "cache-control",
    "connection",
    "content-encoding",
    "content-length",
    "content-range",
    "content-type",
    "cookie",
    "expect",
    "forwarded",
    "host",
    "keep-alive",
    "proxy-authorization",
    "set-cookie",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];

/// Fields that follow a body, such as its checksum. Clones are the same set.
///
/// Those that you receive are there once the body has been read to its end. Those that you send can
/// be set until the body ends.
///
/// ```
/// # let mut app = rondel::App::new();
/// app.get("/report", |_req, res| {
///     let trailers = rondel::Trailers::new();
///     let body = res.trailers(&trailers).stream();
///     body.write("one\ntwo\n");
///     trailers.set("x-lines", "2")?;
///     body.end();
///     Ok(())
/// });
/// ```
#[derive(Clone, Default)]
pub struct Trailers(Arc<Mutex<Headers>>);

opaque_debug!(Trailers);

#[derive(Clone)]
pub(crate) struct RequestTrailers(pub Trailers);

pub(crate) struct ResponseTrailers(pub Trailers);

impl Trailers {
    /// An empty set.
    pub fn new() -> Self {
        Self::default()
    }

    /// The first value of a field, whose name may be in any case.
    pub fn get(&self, name: &str) -> Option<String> {
        lock(&self.0).get_all(name).next().map(text_of)
    }

    /// Every field's name, in lower case, and value.
    pub fn to_vec(&self) -> Vec<(String, String)> {
        lock(&self.0).iter().map(|(name, value)| (name.into(), text_of(value))).collect()
    }

    /// Sets a field, replacing earlier values.
    ///
    /// # Errors
    /// If the name or the value is not valid, or the field can only be a header, as `Content-Length`.
    #[track_caller]
    pub fn set(&self, name: &str, value: &str) -> Result<()> {
        Headers::check(name, value)?;
        if is_only_in_headers(name) {
            return Err(Error::new(format!("{name} cannot be a trailer: set it as a header")));
        }
        let mut fields = lock(&self.0);
        fields.remove(name);
        fields.push(name, value.as_bytes());
        Ok(())
    }

    /// Adds those of a peer's fields that may be trailers.
    pub(crate) fn receive<'a>(&self, fields: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
        for (name, value) in fields {
            if let Ok(name) = str::from_utf8(name)
                && is_token(name)
                && !is_only_in_headers(name)
            {
                lock(&self.0).push(name, value);
            }
        }
    }

    pub(crate) fn to_headers(&self) -> Headers {
        lock(&self.0).clone()
    }

    pub(crate) fn size(&self) -> usize {
        lock(&self.0).as_bytes().len()
    }
}

fn is_only_in_headers(name: &str) -> bool {
    ONLY_IN_HEADERS.iter().any(|known| known.eq_ignore_ascii_case(name))
}

fn text_of(value: &[u8]) -> String {
    match str::from_utf8(value) {
        Ok(text) => text.into(),
        Err(_) => super::headers::latin1(value),
    }
}

impl Request<'_> {
    /// The fields that followed a chunked body. On a route that [streams](crate::Route::stream_body)
    /// its body, they appear when that has been read to its end.
    pub fn trailers(&self) -> Trailers {
        self.exchange().value().map(|RequestTrailers(trailers)| trailers).unwrap_or_default()
    }
}

impl Response {
    /// Sends `trailers` after the body, as they are when it ends. The body is then sent in chunks. A
    /// client of HTTP/1.0 cannot take trailers, and gets the body without them.
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn trailers(self, trailers: &Trailers) -> Self {
        if self.is_open() {
            self.exchange.take::<ResponseTrailers>();
            self.exchange.hold(ResponseTrailers(trailers.clone()));
        }
        self
    }
}
