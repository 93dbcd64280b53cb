//! A request as it is being built, and its head.

use crate::http::{Method, is_token};
use crate::message::Headers;
use crate::proto::h1::{Framing, OutgoingHead};
use crate::stream::Reader;
use crate::{Error, Result, Trailers};
use bytes::Bytes;
use percent_encoding::percent_decode_str;
use std::panic::Location;
use std::time::Duration;
use url::{Position, Url};

const USER_AGENT: &str = concat!("user-agent: rondel/", env!("CARGO_PKG_VERSION"), "\r\n");

/// What to send, and on what terms.
pub(super) struct Plan {
    pub method: Box<str>,
    pub url: Url,
    /// A forwarded request's path and query, which follow the URL's path as they came.
    pub forwarded: Option<String>,
    /// What was taken off the front of that path.
    pub stripped_prefix: String,
    /// The headers have the `Content-Encoding` of a forwarded body.
    pub has_forwarded_coding: bool,
    /// Whether gzip is asked for, and undone.
    pub decompresses: bool,
    pub headers: Headers,
    pub body: Outgoing,
    pub trailers: Option<Trailers>,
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

impl Plan {
    pub fn new(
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
        let url = Url::parse(url).map_err(|error| match error {
            url::ParseError::RelativeUrlWithoutBase => Error::new(advice),
            error => Error::new(error).context("bad URL"),
        })?;
        if !matches!(url.scheme(), "http" | "https") {
            return Err(Error::new(advice));
        }
        let mut plan = Self {
            method: method.to_ascii_uppercase().into(),
            url,
            forwarded: None,
            stripped_prefix: String::new(),
            has_forwarded_coding: false,
            decompresses: true,
            headers: Headers::default(),
            body: Outgoing::Whole(Bytes::new()),
            trailers: None,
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
            _ if self.trailers.is_some() => Some(Framing::Chunked),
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
        // A range of gzip could not be decompressed by itself.
        let asks_for_gzip = self.decompresses && lacks("accept-encoding") && lacks("range");
        let codings = if asks_for_gzip { "accept-encoding: gzip\r\n" } else { "" };
        let fields = &[agent.as_bytes(), codings.as_bytes(), self.headers.as_bytes()];
        OutgoingHead { method: &self.method, target: &target, host, fields, framing }.encode(out);
        framing
    }
}

/// For logs, and so without the query.
impl std::fmt::Display for Plan {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (method, url) = (&self.method, super::answer::for_logs(&self.url));
        match self.forwarded.as_deref().and_then(|target| target.split('?').next()) {
            Some(path) => write!(f, "{method} {}{path}", url.trim_end_matches('/')),
            None => write!(f, "{method} {url}"),
        }
    }
}
