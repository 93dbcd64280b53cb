use super::Answer;
use super::call::{Call, Taker};
use super::pool::Pool;
use crate::codec::{Framing, Method, RequestHead, is_token};
use crate::message::Headers;
use crate::stream::Reader;
use crate::{Body, Error, Promise, Resolver, Result};
use bytes::Bytes;
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::panic::Location;
use std::rc::Rc;
use std::time::Duration;
use url::{Position, Url};

const USER_AGENT: &str = concat!("user-agent: rondel/", env!("CARGO_PKG_VERSION"), "\r\n");

/// A request being put together. A mistake in it, such as a bad URL or a header with a line end,
/// fails its promise.
#[must_use = "nothing is sent until `send`, `fetch`, `open` or `relay` is called"]
pub struct ClientRequest {
    pool: Rc<Pool>,
    plan: Result<Plan>,
}

/// What to send, and on what terms.
pub(super) struct Plan {
    pub method: Box<str>,
    pub url: Url,
    /// A forwarded request's path and query, which follow the URL's path as they came.
    pub forwarded: Option<String>,
    pub headers: Headers,
    pub body: Outgoing,
    pub stated_length: Option<u64>,
    pub timeout: Duration,
    pub redirects: u32,
    pub followed: u32,
    pub answer_limit: u64,
    pub site: &'static Location<'static>,
}

pub(super) enum Outgoing {
    Whole(Bytes),
    /// `None` once a connection has taken it.
    Stream(Option<Reader>),
}

impl ClientRequest {
    #[track_caller]
    pub(super) fn new(pool: Rc<Pool>, method: &str, url: &str) -> Self {
        let site = Location::caller();
        let plan = Plan::new(method, url, pool.settings.timeout, site);
        Self { pool, plan: plan.map_err(|error| error.at(site)) }
    }

    #[track_caller]
    pub(super) fn change(mut self, change: impl FnOnce(&mut Plan) -> Result<()>) -> Self {
        if let Ok(Err(error)) = self.plan.as_mut().map(change) {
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
        self.set(|plan| _ = plan.url.query_pairs_mut().append_pair(name, &value.to_string()))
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
                plan.headers.remove(name);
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
                plan.headers.push("content-type", media.as_bytes());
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

    /// The deadline for all of it, from now to the answer's last byte. Where a body is a stream, in
    /// either direction, it starts again at each progress, and does not run while the answer's
    /// reader is behind.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.set(|plan| plan.timeout = timeout)
    }

    /// How many redirects are followed: 10 unless set. With 0, a redirect is the answer, as it is
    /// when a streamed body would have to be sent again.
    ///
    /// Another origin gets only the headers that cannot be credentials: `Accept…`, `Content-…`,
    /// `Range` and `User-Agent`. A redirect from HTTPS to HTTP is an error.
    pub fn redirects(self, count: u32) -> Self {
        self.set(|plan| plan.redirects = count)
    }

    /// The largest body that [`send`](Self::send) and [`fetch`](Self::fetch) take: 16 MiB unless set.
    pub fn answer_limit(self, bytes: u64) -> Self {
        self.set(|plan| plan.answer_limit = bytes)
    }

    /// Sends the request, and gives the whole answer, whatever its status.
    #[track_caller]
    pub fn send(self) -> Promise<Answer> {
        self.start(Taker::Whole).0
    }

    /// Sends the request, and gives its answer's JSON. A status other than 2xx is an error.
    #[track_caller]
    pub fn fetch<T: DeserializeOwned + 'static>(self) -> Promise<T> {
        let request = self.set(|Plan { headers, .. }| {
            if headers.get("accept").is_none() {
                headers.push("accept", b"application/json");
            }
        });
        request.send().map(|answer| answer.require_success()?.json())
    }

    /// Sends the request, and gives the answer as soon as its head has come. The upstream sends no
    /// faster than the body is read, and dropping that closes the connection.
    #[track_caller]
    pub fn open(self) -> Promise<Answer<Reader>> {
        self.start(Taker::Head).0
    }

    #[track_caller]
    pub(super) fn start<T: 'static>(
        self,
        taker: fn(Resolver<T>) -> Taker,
    ) -> (Promise<T>, Option<Rc<Call>>) {
        match self.plan {
            Ok(plan) => {
                let (promise, resolver) = Promise::pending();
                (promise, Some(Call::start(self.pool, plan, taker(resolver))))
            }
            Err(error) => (Promise::ready(Err(error)), None),
        }
    }
}

impl Plan {
    fn new(
        method: &str,
        url: &str,
        timeout: Duration,
        site: &'static Location<'static>,
    ) -> Result<Self> {
        if !is_token(method) {
            return Err(Error::new(format!("{method:?} cannot be a method")));
        }
        // The URL is left out of the message, since it may hold a secret.
        let advice = "expected a URL that begins with http:// or https://";
        let url = Url::parse(url).map_err(|error| Error::new(error).context(advice))?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Error::new(advice));
        }
        let mut plan = Self {
            method: method.to_ascii_uppercase().into(),
            url,
            forwarded: None,
            headers: Headers::default(),
            body: Outgoing::Whole(Bytes::new()),
            stated_length: None,
            timeout,
            redirects: 10,
            followed: 0,
            answer_limit: 16 << 20,
            site,
        };
        plan.take_credentials_from_url();
        Ok(plan)
    }

    pub fn take_credentials_from_url(&mut self) {
        let url = &mut self.url;
        if !url.username().is_empty() || url.password().is_some() {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let encoded = data_encoding::BASE64.encode(&Vec::from_iter(percent_decode_str(&pair)));
            self.headers.remove("authorization");
            self.headers.push("authorization", format!("Basic {encoded}").as_bytes());
            // These fail only for a URL with no host.
            let _ = (url.set_password(None), url.set_username(""));
        }
    }

    /// The scheme, host and port.
    pub fn origin(&self) -> &str {
        &self.url[..Position::AfterPort]
    }

    /// Whether sending it twice can do no harm (RFC 9110 9.2.2), and is possible.
    pub fn may_repeat(&self) -> bool {
        let method = Method::of(&self.method);
        let is_idempotent = method.is_safe() || matches!(method, Method::Put | Method::Delete);
        is_idempotent && matches!(self.body, Outgoing::Whole(_))
    }

    /// Writes the head, and gives the body's framing.
    pub fn encode_head(&self, out: &mut Vec<u8>) -> Option<Framing> {
        let framing = match &self.body {
            Outgoing::Whole(body) => {
                let is_expected =
                    matches!(Method::of(&self.method), Method::Post | Method::Put | Method::Patch);
                (is_expected || !body.is_empty()).then_some(Framing::Length(body.len() as u64))
            }
            Outgoing::Stream(_) => {
                Some(self.stated_length.map_or(Framing::Chunked, Framing::Length))
            }
        };
        let url = &self.url;
        let target = match (&self.forwarded, url.query()) {
            (None, _) => [&url[Position::BeforePath..Position::AfterQuery], "", "", ""],
            (Some(rest), None) => [url.path().trim_end_matches('/'), rest, "", ""],
            (Some(rest), Some(query)) => {
                let joint = if rest.contains('?') { "&" } else { "?" };
                [url.path().trim_end_matches('/'), rest, joint, query]
            }
        };
        let lacks = |name| self.headers.get_all(name).next().is_none();
        let host = lacks("host").then(|| &url[Position::BeforeHost..Position::AfterPort]);
        let agent = if lacks("user-agent") && self.forwarded.is_none() { USER_AGENT } else { "" };
        let fields = [agent.as_bytes(), self.headers.as_bytes()];
        RequestHead { method: &self.method, target: &target, host, fields, framing }.encode(out);
        framing
    }
}
