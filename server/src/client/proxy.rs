//! Passing a request to an upstream, and its answer back (RFC 9110 7.6).

use super::call::Taker;
use super::plan::{Outgoing, Plan};
use super::{Answer, Client, ClientRequest};
use crate::codec::list;
use crate::stream::Reader;
use crate::{Body, Error, Reply, Request, Response, Result};
use percent_encoding::percent_decode_str;

/// Fields that concern one connection, besides those that `Connection` names.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authorization",
    "proxy-connection",
    "te",
    "trailer",
    "transfer-encoding",
    "upgrade",
];
/// Fields of a request that are written anew, or that an upstream would take for a proxy's word.
const REPLACED: [&str; 6] = ["content-length", "expect", "forwarded", "host", "proxy", "x-real-ip"];

impl Client {
    /// Begins a copy of `request` for `upstream`, whose path, if it has one, comes before the
    /// request's. On a route that [streams](crate::Route::stream_body) its body, so does the copy.
    ///
    /// `Host` is the upstream's. `X-Forwarded-For`, `-Proto` and `-Host` say what this server
    /// [believes](crate::App::trust_proxy), in place of whatever the client sent. Redirects are not
    /// followed. A path with a `..` segment, which could lead out of the route, fails with 400.
    #[track_caller]
    pub fn forward(&self, request: &Request, upstream: impl AsRef<str>) -> ClientRequest {
        self.request(request.method(), upstream).redirects(0).change(|plan| plan.copy(request))
    }
}

impl Plan {
    fn copy(&mut self, request: &Request) -> Result<()> {
        let path = Vec::from_iter(percent_decode_str(request.path()));
        // Some servers take a backslash for a slash, and ignore what follows a semicolon.
        if !path.starts_with(b"/")
            || path.split(|byte| b"/\\;".contains(byte)).any(|part| part == b"..")
        {
            return Err(Error::with_status(400, "the path cannot have a `..` segment"));
        }
        let query = request.query_string().map_or(["", ""], |query| ["?", query]);
        self.forwarded = Some([request.path(), query[0], query[1]].concat());

        let has_own_credentials = self.headers.get("authorization").is_some();
        let is_replaced = |name: &str| {
            // Servers in the manner of CGI read an underscore as a dash.
            let name = name.to_ascii_lowercase().replace('_', "-");
            REPLACED.contains(&&*name)
                || name.starts_with("x-forwarded-")
                || (has_own_credentials && name == "authorization")
        };
        let fields = end_to_end(|| request.headers()).filter(|(name, _)| !is_replaced(name));
        fields.for_each(|(name, value)| self.headers.push(name, value));
        let client = request.client_ip().map(|address| address.to_string());
        let reports = [
            ("x-forwarded-for", client.as_deref()),
            ("x-forwarded-host", request.host()),
            ("x-forwarded-proto", Some(request.scheme())),
        ];
        for (name, value) in reports {
            value.inspect(|value| self.headers.push(name, value.as_bytes()));
        }

        self.stated_length =
            request.header("content-length").and_then(|length| length.parse().ok());
        let has_body =
            self.stated_length.map_or(request.header("transfer-encoding").is_some(), |n| n > 0);
        self.body = match request.route_info().streams_body && has_body {
            true => Outgoing::Stream(Some(request.stream())),
            false => Outgoing::Whole(request.bytes()),
        };
        Ok(())
    }
}

impl ClientRequest {
    /// Takes `prefix` off the front of a [forwarded](Client::forward) path, if it is there.
    pub fn strip_prefix(self, prefix: &str) -> Self {
        self.set(|Plan { forwarded, .. }| {
            let rest = forwarded
                .as_deref()
                .and_then(|target| target.strip_prefix(prefix.trim_end_matches('/')));
            match rest {
                Some(rest) if rest.starts_with('/') => *forwarded = Some(rest.into()),
                Some(rest) if rest.is_empty() || rest.starts_with('?') => {
                    *forwarded = Some(format!("/{rest}"))
                }
                _ => {}
            }
        })
    }

    /// Sends the request, and answers `response` with the upstream's status, headers and body, at
    /// the pace of its client. If that client leaves or sends FIN, the upstream's connection is closed.
    ///
    /// A header that `response` has already, as from middleware, wins over the upstream's.
    #[track_caller]
    pub fn relay(self, response: Response) {
        let (response, (answer, call)) = (response.long_poll(), self.start(Taker::Head));
        if let Some(call) = call.as_ref().map(std::rc::Rc::downgrade) {
            response.on_close(move |_| {
                call.upgrade().iter().for_each(|it| it.abandon("the client has left"))
            });
        }
        answer.on_ok(|answer| {
            response.change(|reply| copy_head(&answer, reply)).send(Body::untyped(answer.body));
        });
    }
}

fn copy_head(answer: &Answer<Reader>, reply: &mut Reply) -> Result<()> {
    reply.set_status(answer.status).map_err(|error| error.into_status(502))?;
    let is_chunked = answer.header("transfer-encoding").is_some();
    let is_wanted = |name: &str| match name {
        "set-cookie" | "vary" => true,
        "content-length" => !is_chunked,
        name => reply.header(name).is_none(),
    };
    let fields = end_to_end(|| answer.headers.iter()).filter(|(name, _)| is_wanted(name));
    Vec::from_iter(fields)
        .into_iter()
        .try_for_each(|(name, value)| reply.append_parsed(name, value))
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
