//! Passing a request to an upstream, and its answer back (RFC 9110 7.6).

use super::call::Consumer;
use super::plan::{Outgoing, Plan};
use super::redirect::resolve;
use super::{Answer, Client, ClientRequest};
use crate::http::list;
use crate::input::media_type;
use crate::message::Headers;
use crate::routing::normalize_escapes;
use crate::stream::Reader;
use crate::{Body, Error, Reply, Request, Response, Result};
use percent_encoding::percent_decode_str;
use std::ops::Range;
use std::rc::Rc;
use url::{Position, Url};

/// Fields that concern one connection, besides those that `Connection` names.
const HOP_BY_HOP: [&str; 8] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
];
/// Fields of a request that are written anew, or that an upstream would take for a proxy's word.
const REPLACED: [&str; 6] = ["content-length", "expect", "forwarded", "host", "proxy", "x-real-ip"];

impl Client {
    /// Begins a copy of `request` for `upstream`, whose path, if it has one, comes before the
    /// request's. On a route that [streams](crate::Route::stream_body) its body, so does the copy. A
    /// compressed body goes as it came.
    ///
    /// `Host` is the upstream's. `X-Forwarded-For`, `-Proto` and `-Host` say what this server
    /// [believes](crate::App::trust_proxy), in place of whatever the client sent, and `Via` is added.
    /// A [header](ClientRequest::header) that you set replaces the client's, and those that differ from
    /// it only in signs, such as `X_User` for `X-User`. Redirects are not
    /// followed. A path with a `..` segment, which could lead out of the route, fails with 400.
    #[track_caller]
    pub fn forward(&self, request: &Request, upstream: impl AsRef<str>) -> ClientRequest {
        self.request(request.method(), upstream).redirects(0).change(|plan| plan.copy(request))
    }
}

impl Plan {
    fn copy(&mut self, request: &Request) -> Result<()> {
        request.check_body_has_come()?;
        let as_sent = request.as_sent();
        let request = as_sent.as_ref().unwrap_or(request);
        let path = Vec::from_iter(percent_decode_str(request.path()));
        // Some servers take a backslash for a slash, and ignore what follows a semicolon.
        if !path.starts_with(b"/")
            || path.split(|byte| b"/\\;".contains(byte)).any(|part| part == b"..")
        {
            return Err(Error::with_status(400, "the path cannot have a `..` segment"));
        }
        let query = request.query_string().map_or(["", ""], |query| ["?", query]);
        self.forwarded = Some([request.path(), query[0], query[1]].concat());
        self.copy_headers(request);

        self.stated_length =
            request.header("content-length").and_then(|length| length.parse().ok());
        let has_body =
            self.stated_length.map_or(request.header("transfer-encoding").is_some(), |n| n > 0);
        let is_streamed = request.route_info().streams_body && has_body;
        self.body = if is_streamed {
            Outgoing::Stream(Some(request.stream()))
        } else {
            Outgoing::Whole(request.bytes())
        };
        // Trailers need chunks, which not every upstream takes, so a body that has none keeps its length.
        if has_body && self.stated_length.is_none() {
            self.trailers = Some(request.trailers()).filter(|it| is_streamed || it.size() > 0);
        }
        Ok(())
    }

    /// Gives the trailers once the body has ended. An upstream may join them to the headers, so a
    /// client's may not add to what the gateway has said.
    pub fn trailers_to_send(&self) -> Option<impl FnOnce() -> Headers + use<>> {
        let trailers = self.trailers.clone()?;
        let forwarded_headers = self.forwarded.is_some().then(|| self.headers.clone());
        Some(move || {
            let mut fields = trailers.to_headers();
            if let Some(headers) = forwarded_headers {
                let is_a_header = |name: &str| headers.iter().any(|(it, _)| are_twins(name, it));
                fields.retain(|name| !is_gateways_own(name) && !is_a_header(name));
            }
            fields
        })
    }

    fn copy_headers(&mut self, request: &Request) {
        let has_own_credentials = self.headers.get("authorization").is_some();
        let is_replaced = |name: &str| {
            is_gateways_own(name) || (has_own_credentials && are_twins(name, "authorization"))
        };
        for (name, value) in end_to_end(|| request.headers()) {
            if !is_replaced(name) {
                self.headers.push(name, value);
            }
        }
        self.has_forwarded_coding = request.header("content-encoding").is_some();
        let client = request.client_ip().map(|address| address.to_string());
        let reports = [
            ("x-forwarded-for", client.as_deref()),
            ("x-forwarded-host", request.host()),
            ("x-forwarded-proto", Some(request.scheme())),
            ("via", Some(if request.is_1_0() { "1.0 rondel" } else { "1.1 rondel" })),
        ];
        for (name, value) in reports {
            if let Some(value) = value {
                self.headers.push(name, value.as_bytes());
            }
        }
    }

    /// Removes a header. From a forwarded request it also removes any that the upstream could take
    /// for it, or the client could add to what the gateway says.
    pub fn remove_header(&mut self, name: &str) {
        if self.forwarded.is_none() {
            return self.headers.remove(name);
        }
        self.headers.retain(|other| !are_twins(name, other));
        if name.eq_ignore_ascii_case("content-encoding") {
            self.has_forwarded_coding = false;
        }
    }
}

fn is_gateways_own(name: &str) -> bool {
    REPLACED.iter().chain(&HOP_BY_HOP).any(|replaced| are_twins(name, replaced))
        || name.get(..12).is_some_and(|start| are_twins(start, "x-forwarded-"))
}

/// Servers in the manner of CGI turn every sign in a name into `_`, so `X_User` is `X-User` to them.
fn are_twins(a: &str, b: &str) -> bool {
    let fold =
        |byte: u8| if byte.is_ascii_alphanumeric() { byte.to_ascii_lowercase() } else { b'_' };
    a.len() == b.len() && a.bytes().map(fold).eq(b.bytes().map(fold))
}

impl ClientRequest {
    /// Takes `prefix` off the front of a [forwarded](Client::forward) path, if it is there.
    pub fn strip_prefix(self, prefix: &str) -> Self {
        let prefix = normalize_escapes(prefix.trim_end_matches('/'));
        self.set(|plan| {
            let Some(target) = &plan.forwarded else { return };
            if let Some(rest) = after_prefix(target, &prefix) {
                let slash = if rest.starts_with('/') { "" } else { "/" };
                plan.forwarded = Some([slash, rest].concat());
                plan.stripped_prefix.push_str(&prefix);
            }
        })
    }

    /// Sends the request, and answers `response` with the upstream's status, headers and body, at
    /// the pace of its client. If that client leaves or sends FIN, the upstream's connection is closed.
    ///
    /// A header that `response` has already, as from middleware, wins over the upstream's. A
    /// `Location` that names the upstream itself becomes the same place on this server. The event
    /// stream of a GET ends when this server shuts down, and its client then connects again.
    #[track_caller]
    pub fn relay(self, response: Response) {
        let mut mapping = None;
        let request = self.raw_body().set(|plan| mapping = Mapping::of(plan));
        let (response, (answer, call)) = (response.long_poll(), request.start(Consumer::Head));
        let call = call.as_ref().map(Rc::downgrade).unwrap_or_default();
        let left = call.clone();
        response.on_close(move |_| {
            if let Some(call) = left.upgrade() {
                call.abandon("the client has left");
            }
        });
        answer.on_ok(move |answer| {
            if is_endless(&answer) {
                response.on_shutdown(move || {
                    if let Some(call) = call.upgrade() {
                        call.end_endless_stream();
                    }
                });
            }
            let mut response = response.change(|reply| copy_head(&answer, mapping.as_ref(), reply));
            if let Some(trailers) = &answer.trailers {
                response = response.trailers(trailers);
            }
            response.send(Body::untyped(answer.body));
        });
    }
}

/// What follows `prefix` in a path and query, if that begins with those whole segments.
fn after_prefix<'a>(target: &'a str, prefix: &str) -> Option<&'a str> {
    target.strip_prefix(prefix).filter(|rest| rest.is_empty() || rest.starts_with(['/', '?', '#']))
}

/// Any other body may be a long download, which would pass for whole if it were ended early.
fn is_endless(answer: &Answer<Reader>) -> bool {
    if answer.header("content-length").is_some() {
        return false;
    }
    answer.header("content-type").and_then(media_type::parse).is_some_and(|media| {
        media.matches("text", "event-stream") || media.matches("multipart", "x-mixed-replace")
    })
}

/// How an upstream's URLs correspond to this server's paths.
struct Mapping {
    upstream: Url,
    prefix: String,
    is_public_https: bool,
}

impl Mapping {
    fn of(plan: &Plan) -> Option<Self> {
        plan.forwarded.as_ref().map(|_| Self {
            upstream: plan.url.clone(),
            prefix: plan.stripped_prefix.clone(),
            is_public_https: plan.headers.get("x-forwarded-proto") == Some("https"),
        })
    }

    /// The path on this server for a URL that has the upstream's own address.
    fn public_path(&self, location: &[u8]) -> Option<String> {
        // One with no host is relative to this server already.
        let start = location.get(..8).unwrap_or(location).to_ascii_lowercase();
        if !["//", "http://", "https://"].iter().any(|it| start.starts_with(it.as_bytes())) {
            return None;
        }
        let (url, upstream) = (resolve(&self.upstream, location).ok()?, &self.upstream);
        // An upstream may put the scheme that it was told of in front of its own name.
        let has_same_port = url.port_or_known_default() == upstream.port_or_known_default()
            || (self.is_public_https && url.port().is_none() && upstream.port().is_none());
        if url.host() != upstream.host() || !has_same_port {
            return None;
        }
        let target = &url[Position::BeforePath..];
        let path = match after_prefix(target, upstream.path().trim_end_matches('/')) {
            Some(rest) => [&self.prefix, rest].concat(),
            None => target.into(),
        };
        Some(match path.as_bytes() {
            // A browser would take what follows two slashes for a host.
            [b'/', b'/', ..] => format!("/.{path}"),
            [b'/', ..] => path,
            _ => format!("/{path}"),
        })
    }

    /// The value of a header for the client, if that differs from the upstream's.
    fn rewrite(&self, name: &str, value: &[u8]) -> Option<Vec<u8>> {
        let url = match name {
            "location" | "content-location" => 0..value.len(),
            "refresh" => url_in_refresh(value)?,
            _ => return None,
        };
        let path = self.public_path(&value[url.clone()])?;
        Some([&value[..url.start], path.as_bytes(), &value[url.end..]].concat())
    }
}

/// Browsers take the URL after the delay with or without `url=`, and with or without quotes.
fn url_in_refresh(value: &[u8]) -> Option<Range<usize>> {
    let delay_end = value.iter().position(|byte| b";, ".contains(byte))?;
    let mut rest = value[delay_end + 1..].trim_ascii_start();
    if let Some((name, after)) = rest.split_at_checked(3)
        && name.eq_ignore_ascii_case(b"url")
    {
        rest = after.trim_ascii_start().strip_prefix(b"=")?.trim_ascii_start();
    }
    let start = value.len() - rest.len();
    match rest {
        [quote @ (b'"' | b'\''), quoted @ ..] => {
            let length = quoted.iter().position(|byte| byte == quote).unwrap_or(quoted.len());
            Some(start + 1..start + 1 + length)
        }
        _ => Some(start..value.len()),
    }
}

fn copy_head(answer: &Answer<Reader>, mapping: Option<&Mapping>, reply: &mut Reply) -> Result<()> {
    reply.set_status(answer.status).map_err(|error| error.into_status(502))?;
    let is_chunked = answer.header("transfer-encoding").is_some();
    let is_wanted = |name: &str| match name {
        "set-cookie" | "vary" => true,
        "content-length" => !is_chunked,
        name => reply.header(name).is_none(),
    };
    let fields = end_to_end(|| answer.headers.iter()).filter(|(name, _)| is_wanted(name));
    for (name, value) in Vec::from_iter(fields) {
        let rewritten = mapping.and_then(|mapping| mapping.rewrite(name, value));
        reply.append_parsed(name, rewritten.as_deref().unwrap_or(value))?;
    }
    Ok(())
}

fn end_to_end<'a, I: Iterator<Item = (&'a str, &'a [u8])>>(
    fields: impl Fn() -> I,
) -> impl Iterator<Item = (&'a str, &'a [u8])> {
    let options = fields().filter(|(name, _)| name.eq_ignore_ascii_case("connection"));
    let named = Vec::from_iter(options.flat_map(|(_, value)| list(value)));
    fields().filter(move |(name, _)| {
        let mut dropped =
            HOP_BY_HOP.iter().map(|name| name.as_bytes()).chain(named.iter().copied());
        !dropped.any(|dropped| dropped.eq_ignore_ascii_case(name.as_bytes()))
    })
}
