//! A request, lent from the read buffer or kept for later.

use super::{AwaitedBody, Exchange, Headers, Latin1Values, RouteInfo};
use crate::http::RequestHead;
use crate::http::Target;
use crate::stream::Reader;
use crate::{Error, ErrorKind, Result};
use bytes::Bytes;
use rondel_reactor::plumbing::memory::{Charge, charged};
use smallvec::SmallVec;
#[cfg(feature = "text")]
use std::cell::OnceCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;

/// What a kept request costs beyond its target and its headers.
const KEPT_OVERHEAD: usize = 1024;

/// Where each parameter lies in the path.
pub(crate) type Params = SmallVec<[(u32, u32); 4]>;

/// The other end of a request's connection.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    /// Apart from the port, since a `SocketAddr` is 12 bytes larger, for every idle connection.
    ip: Option<IpAddr>,
    port: u16,
    pub has_tls: bool,
}

impl Peer {
    pub fn new(address: Option<SocketAddr>, has_tls: bool) -> Self {
        Self { ip: address.map(|it| it.ip()), port: address.map_or(0, |it| it.port()), has_tls }
    }

    pub fn address(self) -> Option<SocketAddr> {
        self.ip.map(|ip| SocketAddr::new(ip, self.port))
    }
}

/// A request. It borrows the loop's read buffer; to keep it for a later callback, call
/// [`to_owned`](Self::to_owned).
pub struct Request<'a> {
    parts: Parts<'a>,
    latin1_values: Latin1Values,
    /// The body in UTF-8, if it came in another encoding.
    #[cfg(feature = "text")]
    pub(crate) transcoded: OnceCell<Box<str>>,
}

enum Parts<'a> {
    Lent(Lent<'a>),
    Kept(Rc<Kept>),
}

/// A request as it lies in the connection's hands.
#[derive(Clone, Copy)]
pub(crate) struct Lent<'a> {
    pub head: &'a RequestHead<'a>,
    pub params: &'a Params,
    pub body: &'a [u8],
    pub peer: &'a Peer,
    pub route: &'a Rc<RouteInfo>,
    pub exchange: &'a Rc<Exchange>,
}

#[derive(Clone)]
struct Kept {
    method: Box<str>,
    target_text: Box<str>,
    target: Target,
    headers: Headers,
    params: Params,
    body: Bytes,
    /// Takes the place of `body` in a request that was made before that had come.
    awaited: Option<Rc<AwaitedBody>>,
    _charge: Charge,
    peer: Peer,
    route: Rc<RouteInfo>,
    exchange: Rc<Exchange>,
    #[cfg(feature = "client")]
    is_1_0: bool,
    /// The request as it was sent, if this one has its body decoded.
    sent: Option<Rc<Self>>,
    /// Gives the decoded stream of that request.
    decode_stream: Option<fn(&Request) -> Reader>,
}

/// A streamed body that the handler has not taken.
pub(crate) struct UnreadBody(pub Reader);

/// What takes the place of a body that was not sent as the plain content.
pub(crate) enum Decoded {
    #[cfg(feature = "compression")]
    Whole(Bytes),
    /// This is given the request as it was sent.
    Stream(fn(&Request) -> Reader),
}

impl Kept {
    fn body(&self) -> &Bytes {
        let awaited = self.awaited.as_ref().and_then(|awaited| awaited.read());
        awaited.unwrap_or(&self.body)
    }
}

impl std::fmt::Debug for Request<'_> {
    /// The query and the headers are left out, since they often hold secrets.
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut request = f.debug_struct("Request");
        request.field("method", &self.method());
        request.field("path", &self.path());
        request.finish_non_exhaustive()
    }
}

impl<'a> Request<'a> {
    #[inline(always)]
    pub(crate) fn new(lent: Lent<'a>) -> Self {
        Self::of(Parts::Lent(lent))
    }

    #[inline(always)]
    fn of(parts: Parts<'a>) -> Self {
        Self {
            parts,
            latin1_values: Latin1Values::default(),
            #[cfg(feature = "text")]
            transcoded: OnceCell::new(),
        }
    }

    /// A copy that can move into any callback.
    pub fn to_owned(&self) -> Request<'static> {
        Request::of(Parts::Kept(self.keep()))
    }

    pub(crate) fn with_body(self, body: Bytes) -> Request<'static> {
        let mut kept = self.keep();
        drop(self);
        Rc::make_mut(&mut kept).body = body;
        Request::of(Parts::Kept(kept))
    }

    /// A copy whose body has yet to come.
    pub(crate) fn with_awaited_body(&self, body: Rc<AwaitedBody>) -> Request<'static> {
        let mut kept = self.keep();
        Rc::make_mut(&mut kept).awaited = Some(body);
        Request::of(Parts::Kept(kept))
    }

    /// Fails if the body has yet to come, so that nothing takes it for an empty one.
    pub(crate) fn check_body_has_come(&self) -> Result<()> {
        if let Parts::Kept(kept) = &self.parts
            && let Some(awaited) = &kept.awaited
            && awaited.read().is_none()
        {
            return Err(Error::of_kind(ErrorKind::Cancelled, "the request's body has not come"));
        }
        Ok(())
    }

    #[cfg(feature = "files")]
    pub(crate) fn with_route(&self, route: Rc<RouteInfo>) -> Request<'static> {
        let mut kept = self.keep();
        Rc::make_mut(&mut kept).route = route;
        Request::of(Parts::Kept(kept))
    }

    /// A copy with a decoded body, and headers that describe that.
    pub(crate) fn with_decoded(&self, body: Decoded) -> Request<'static> {
        let sent = self.keep();
        let mut kept = Kept { sent: Some(sent.clone()), ..Kept::clone(&sent) };
        if kept.headers.get("content-encoding").is_some() {
            kept.headers.remove("content-encoding");
            kept.headers.remove("content-length");
        }
        match body {
            #[cfg(feature = "compression")]
            Decoded::Whole(body) => {
                kept.headers.push("content-length", body.len().to_string().as_bytes());
                kept.body = body;
            }
            Decoded::Stream(decode) => kept.decode_stream = Some(decode),
        }
        Request::of(Parts::Kept(Rc::new(kept)))
    }

    /// The request as it was sent, if this one has its body decoded.
    pub(crate) fn as_sent(&self) -> Option<Request<'static>> {
        let Parts::Kept(kept) = &self.parts else { return None };
        kept.sent.clone().map(|sent| Request::of(Parts::Kept(sent)))
    }

    #[cfg(feature = "client")]
    pub(crate) fn is_1_0(&self) -> bool {
        match &self.parts {
            Parts::Lent(lent) => lent.head.version == crate::http::Version::Http10,
            Parts::Kept(kept) => kept.is_1_0,
        }
    }

    fn keep(&self) -> Rc<Kept> {
        match self.parts {
            Parts::Lent(Lent { head, params, body, peer, route, exchange }) => {
                let headers: Headers = head.fields.iter().collect();
                let size = KEPT_OVERHEAD + head.target_text.len() + headers.as_bytes().len();
                Rc::new(Kept {
                    method: head.method_name.into(),
                    target_text: head.target_text.into(),
                    target: head.target,
                    headers,
                    awaited: None,
                    _charge: Charge::new(size),
                    params: params.clone(),
                    body: if body.is_empty() { Bytes::new() } else { charged(body.to_vec()) },
                    peer: *peer,
                    route: route.clone(),
                    exchange: exchange.clone(),
                    #[cfg(feature = "client")]
                    is_1_0: head.version == crate::http::Version::Http10,
                    sent: None,
                    decode_stream: None,
                })
            }
            Parts::Kept(ref kept) => kept.clone(),
        }
    }

    #[inline]
    pub(crate) fn exchange(&self) -> &Rc<Exchange> {
        match &self.parts {
            Parts::Lent(lent) => lent.exchange,
            Parts::Kept(kept) => &kept.exchange,
        }
    }

    #[inline]
    pub(crate) fn route_info(&self) -> &RouteInfo {
        match &self.parts {
            Parts::Lent(lent) => lent.route,
            Parts::Kept(kept) => &kept.route,
        }
    }

    #[inline]
    pub(crate) fn params(&self) -> &Params {
        match &self.parts {
            Parts::Lent(lent) => lent.params,
            Parts::Kept(kept) => &kept.params,
        }
    }

    pub(crate) fn peer(&self) -> Peer {
        match &self.parts {
            Parts::Lent(lent) => *lent.peer,
            Parts::Kept(kept) => kept.peer,
        }
    }

    #[inline]
    fn target(&self) -> (Target, &str) {
        match &self.parts {
            Parts::Lent(lent) => (lent.head.target, lent.head.target_text),
            Parts::Kept(kept) => (kept.target, &kept.target_text),
        }
    }

    /// The method, such as `GET`.
    pub fn method(&self) -> &str {
        match &self.parts {
            Parts::Lent(lent) => lent.head.method_name,
            Parts::Kept(kept) => &kept.method,
        }
    }

    /// The path in normal form (RFC 3986 6.2.2), so that equal spellings give the same text: `.` and
    /// `..` are resolved, and `%7e` is `~`. Escapes that are needed stay, in upper case.
    #[inline]
    pub fn path(&self) -> &str {
        let (target, text) = self.target();
        target.path(text)
    }

    /// What follows the `?`, as it was sent.
    #[inline]
    pub fn query_string(&self) -> Option<&str> {
        let (target, text) = self.target();
        target.query(text)
    }

    /// The host that the peer asked for, whatever a proxy says of its own client.
    pub(crate) fn direct_host(&self) -> Option<&str> {
        let (target, text) = self.target();
        target.authority(text).or_else(|| self.header("host"))
    }

    /// The pattern of the route that matched; `None` for a fallback or a 404.
    pub fn route(&self) -> Option<&str> {
        Some(&*self.route_info().pattern).filter(|pattern| !pattern.is_empty())
    }

    /// The first value of a header, whose name may be in any case. A value that is not UTF-8 is read
    /// as Latin-1; [`header_values`](Self::header_values) has its bytes.
    pub fn header(&self, name: &str) -> Option<&str> {
        let value = self.header_values(name).next()?;
        self.latin1_values.text_of(value, || self.headers())
    }

    /// The token of `Authorization: Bearer …`. Compare it with a secret in constant time.
    pub fn bearer_token(&self) -> Option<&str> {
        let (scheme, token) = self.header("authorization")?.split_once(' ')?;
        scheme.eq_ignore_ascii_case("bearer").then(|| token.trim_start())
    }

    /// Every value of a header.
    pub fn header_values<'s, 'n>(
        &'s self,
        name: &'n str,
    ) -> impl Iterator<Item = &'s [u8]> + use<'a, 's, 'n> {
        self.headers()
            .filter(move |(field, _)| field.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    }

    /// Every header's name and value, in the order sent. Compare names without regard to case.
    pub fn headers(&self) -> impl Iterator<Item = (&str, &[u8])> {
        let (borrowed, owned) = match &self.parts {
            Parts::Lent(lent) => (lent.head.fields, None),
            Parts::Kept(kept) => (&[][..], Some(&kept.headers)),
        };
        let borrowed = borrowed.iter().map(|field| (field.name, field.value));
        borrowed.chain(owned.into_iter().flat_map(Headers::iter))
    }

    /// The body, decompressed if it came as gzip. It is empty on
    /// a route that [streams](crate::Route::stream_body) its body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        match &self.parts {
            Parts::Lent(lent) => lent.body,
            Parts::Kept(kept) => kept.body(),
        }
    }

    /// The body, to keep. A large one is shared rather than copied.
    pub fn bytes(&self) -> Bytes {
        match &self.parts {
            Parts::Lent(lent) => charged(lent.body.to_vec()),
            Parts::Kept(kept) => kept.body().clone(),
        }
    }

    /// The body as a stream.
    ///
    /// On a route that [streams](crate::Route::stream_body) its body it can be taken once, and the
    /// client sends no faster than it is read. If the body is cut short, malformed or over the
    /// limit, the stream fails and the client is told why.
    #[track_caller]
    pub fn stream(&self) -> Reader {
        if let Err(error) = self.check_body_has_come() {
            return Reader::failed(error);
        }
        if !self.route_info().streams_body {
            return self.bytes().into();
        }
        if let Parts::Kept(kept) = &self.parts
            && let (Some(decode), Some(sent)) = (kept.decode_stream, self.as_sent())
        {
            return decode(&sent);
        }
        // The client may be waiting for a 100 Continue.
        self.exchange().wake();
        if let Some(UnreadBody(body)) = self.exchange().take() {
            return body;
        }
        Reader::failed(Error::new("the request's body was taken before, or the request is over"))
    }

    /// Writes the body to a file with [`fs::save`](crate::fs::save), and gives its length.
    #[track_caller]
    pub fn save(&self, path: impl AsRef<std::path::Path>) -> crate::Promise<u64> {
        crate::fs::save(path, self.stream())
    }

    /// Attaches a value for later middleware and the handler, in place of any of the same type.
    pub fn attach<T: Clone + 'static>(&self, value: T) {
        self.exchange().attach(value);
    }

    /// A clone of the value of this type that was [attached](Self::attach).
    ///
    /// # Errors
    /// A 500 that names the type, if none was.
    #[track_caller]
    pub fn attached<T: Clone + 'static>(&self) -> Result<T> {
        let Some(value) = self.exchange().value() else {
            let name = std::any::type_name::<T>();
            return Err(Error::new(format!(
                "no {name} is attached: wrap the route in what adds it"
            )));
        };
        Ok(value)
    }

    /// The address of the connection's other end, which may be a proxy; `None` on a Unix socket.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer().address()
    }
}
