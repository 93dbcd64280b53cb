//! Building an outgoing request, and sending it.

use super::Answer;
use super::call::{Call, Consumer};
use super::plan::{Outgoing, Plan};
use super::pool::Pool;
use crate::message::Headers;
use crate::stream::Reader;
use crate::{Body, Error, Promise, Resolver, Result, Trailers};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::panic::Location;
use std::rc::Rc;
use std::time::Duration;

/// A request being put together. A mistake in it, such as a bad URL or a header with a line end,
/// fails its promise.
#[must_use = "nothing is sent until `send`, `fetch`, `open` or `relay` is called"]
pub struct ClientRequest {
    pool: Rc<Pool>,
    plan: Result<Plan>,
}

opaque_debug!(ClientRequest);

impl ClientRequest {
    #[track_caller]
    pub(super) fn new(pool: Rc<Pool>, method: &str, url: &str) -> Self {
        let site = Location::caller();
        let plan = Plan::new(method, url, pool.settings.timeout, site);
        Self { pool, plan: plan.map_err(|error| error.at(site)) }
    }

    #[track_caller]
    pub(super) fn change(mut self, change: impl FnOnce(&mut Plan) -> Result<()>) -> Self {
        if let Ok(plan) = &mut self.plan
            && let Err(error) = change(plan)
        {
            self.plan = Err(error.at(Location::caller()));
        }
        self
    }

    pub(super) fn set(mut self, set: impl FnOnce(&mut Plan)) -> Self {
        if let Ok(plan) = &mut self.plan {
            set(plan);
        }
        self
    }

    /// Adds one segment to the path, percent-encoded, so that a user's text cannot change the rest.
    /// One that is empty, `.` or `..` fails with 400.
    #[track_caller]
    pub fn segment(self, text: impl std::fmt::Display) -> Self {
        const RESERVED: &percent_encoding::AsciiSet =
            &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
        self.change(|Plan { url, .. }| match &*text.to_string() {
            text @ ("" | "." | "..") => {
                Err(Error::with_status(400, format!("{text:?} cannot be a segment of a path")))
            }
            text => {
                let (before, text) =
                    (url.path().trim_end_matches('/'), utf8_percent_encode(text, RESERVED));
                url.set_path(&format!("{before}/{text}"));
                Ok(())
            }
        })
    }

    /// Adds a name and a value to the query, percent-encoded.
    pub fn query(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.set(|plan| {
            plan.url.query_pairs_mut().append_pair(name, &value.to_string());
        })
    }

    /// Sets a header, replacing earlier values. `Content-Length` declares the length of a stream,
    /// which is otherwise sent in chunks.
    #[track_caller]
    pub fn header(self, name: &str, value: impl AsRef<str>) -> Self {
        self.change(|plan| {
            let value = value.as_ref();
            Headers::check(name, value)?;
            if name.eq_ignore_ascii_case("content-length") {
                plan.stated_length = Some(Headers::length(value)?);
            } else if !name.eq_ignore_ascii_case("transfer-encoding") {
                plan.remove_header(name);
                plan.headers.push(name, value.as_bytes());
            }
            Ok(())
        })
    }

    /// Sends a token as `Authorization: Bearer`.
    #[track_caller]
    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", format!("Bearer {token}"))
    }

    /// Sets the body: text, bytes, a stream or part of a file, with their [usual types](Body).
    pub fn body<'a>(self, body: impl Into<Body<'a>>) -> Self {
        let body = body.into();
        self.set(|plan| {
            if let Some(media) =
                body.media_type().filter(|_| plan.headers.get("content-type").is_none())
            {
                plan.remove_header("content-type");
                plan.headers.push("content-type", media.as_bytes());
            }
            if plan.has_forwarded_coding {
                plan.remove_header("content-encoding");
                plan.stated_length = None;
            }
            if plan.forwarded.is_some() {
                // They describe the body that this one replaces.
                plan.trailers = None;
            }
            plan.stated_length = body.file_length().or(plan.stated_length);
            plan.body =
                body.whole().map_or_else(|stream| Outgoing::Stream(Some(stream)), Outgoing::Whole);
        })
    }

    /// Sets the body to `value` as JSON.
    #[track_caller]
    pub fn json<T: Serialize + ?Sized>(self, value: &T) -> Self {
        match serde_json::to_vec(value) {
            Ok(json) => self.body(Body::json(json)),
            Err(error) => {
                self.change(|_| Err(Error::new(error).context("cannot write the body as JSON")))
            }
        }
    }

    /// Sends `trailers` after the body, as they are when it ends. The body is then sent in chunks.
    pub fn trailers(self, trailers: &Trailers) -> Self {
        self.set(|plan| plan.trailers = Some(trailers.clone()))
    }

    /// The deadline for all of it, from now to the answer's last byte. Where a body is a stream, in
    /// either direction, it starts again at each progress, and does not run while the answer's
    /// reader is behind.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|plan| plan.timeout = timeout)
    }

    /// How many redirects are followed: 10 unless set. With 0, a redirect is the answer, as it is
    /// when a streamed body would have to be sent again.
    ///
    /// Another origin gets only the headers that cannot be credentials: `Accept…`, `Content-…`, `If-…`,
    /// `Cache-Control`, `Idempotency-Key`, `Range` and `User-Agent`. A redirect from HTTPS to HTTP is an error.
    pub fn redirects(self, count: u32) -> Self {
        self.set(|plan| plan.redirects = count)
    }

    /// The largest body that [`send`](Self::send) and [`fetch`](Self::fetch) take, both as it is sent
    /// and once it is decompressed: 16 MiB unless set.
    pub fn answer_limit(self, bytes: u64) -> Self {
        self.set(|plan| plan.answer_limit = bytes)
    }

    /// Gives the response's body as it was sent. Otherwise the client asks for gzip, decompresses it,
    /// and removes `Content-Encoding` and `Content-Length`, which no longer describe the body.
    pub fn raw_body(self) -> Self {
        self.set(|plan| plan.decompresses = false)
    }

    /// Sends the request, and gives the whole answer, whatever its status.
    #[track_caller]
    pub fn send(self) -> Promise<Answer> {
        self.start(Consumer::Whole).0
    }

    /// Sends the request, and gives its answer's JSON. A status other than 2xx is an error.
    #[track_caller]
    pub fn fetch<T: DeserializeOwned + 'static>(self) -> Promise<T> {
        let request = self.set(|Plan { headers, .. }| {
            if headers.get("accept").is_none() {
                headers.push("accept", b"application/json");
            }
        });
        let site = Location::caller();
        request.send().map(move |answer| {
            answer.require_success().and_then(|it| it.json()).map_err(|error| error.at(site))
        })
    }

    /// Sends the request, and gives the answer as soon as its head has come. The upstream sends no
    /// faster than the body is read, and dropping that closes the connection.
    #[track_caller]
    pub fn open(self) -> Promise<Answer<Reader>> {
        self.start(Consumer::Head).0
    }

    #[track_caller]
    pub(super) fn start<T: 'static>(
        self,
        consumer: fn(Resolver<T>) -> Consumer,
    ) -> (Promise<T>, Option<Rc<Call>>) {
        match self.plan {
            Ok(plan) => {
                let (promise, resolver) = Promise::pending();
                (promise, Some(Call::start(self.pool, plan, consumer(resolver))))
            }
            Err(error) => (Promise::ready(Err(error)), None),
        }
    }
}
