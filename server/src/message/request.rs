use super::{Exchange, Headers};
use crate::codec::{Head, Target};
use crate::metrics::RouteStats;
use crate::stream::Reader;
use crate::{Error, Result};
use bytes::Bytes;
use ipnet::IpNet;
use rondel_reactor::origin::Label;
use smallvec::SmallVec;
#[cfg(feature = "text")]
use std::cell::OnceCell;
use std::net::{IpAddr, SocketAddr};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// What a request's route says about it.
pub(crate) struct RouteInfo {
    /// Empty for a request that matched no route.
    pub pattern: Box<str>,
    pub label: Label,
    pub site: &'static std::panic::Location<'static>,
    pub param_names: Box<[Box<str>]>,
    pub body_limit: u64,
    pub streams_body: bool,
    pub timeout: Duration,
    pub is_essential: bool,
    pub trusted_proxies: Rc<[(IpNet, crate::ProxyHeaders)]>,
    pub stats: Arc<RouteStats>,
}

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
    pub head: &'a Head<'a>,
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
    peer: Peer,
    route: Rc<RouteInfo>,
    exchange: Rc<Exchange>,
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

    fn keep(&self) -> Rc<Kept> {
        match self.parts {
            Parts::Lent(Lent { head, params, body, peer, route, exchange }) => Rc::new(Kept {
                method: head.method_name.into(),
                target_text: head.target_text.into(),
                target: head.target,
                headers: head.fields.iter().collect(),
                params: params.clone(),
                body: Bytes::copy_from_slice(body),
                peer: *peer,
                route: route.clone(),
                exchange: exchange.clone(),
            }),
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

    /// The path as it was sent, not percent-decoded.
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

    /// The host that the client asked for, with its port if it gave one.
    pub fn host(&self) -> Option<&str> {
        let (target, text) = self.target();
        target.authority(text).or_else(|| self.header("host"))
    }

    /// The pattern of the route that matched; `None` for a fallback or a 404.
    pub fn route(&self) -> Option<&str> {
        Some(&*self.route_info().pattern).filter(|pattern| !pattern.is_empty())
    }

    /// The first value of a header, whose name may be in any case. A value that is not UTF-8 can be
    /// had from [`header_values`](Self::header_values).
    pub fn header(&self, name: &str) -> Option<&str> {
        str::from_utf8(self.header_values(name).next()?).ok()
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

    /// The body. It is empty on a route that [streams](crate::Route::stream_body) its body.
    #[inline]
    pub fn body(&self) -> &[u8] {
        match &self.parts {
            Parts::Lent(lent) => lent.body,
            Parts::Kept(kept) => &kept.body,
        }
    }

    /// The body, to keep. A large one is shared rather than copied.
    pub fn bytes(&self) -> Bytes {
        match &self.parts {
            Parts::Lent(lent) => Bytes::copy_from_slice(lent.body),
            Parts::Kept(kept) => kept.body.clone(),
        }
    }

    /// The body as a stream.
    ///
    /// On a route that [streams](crate::Route::stream_body) its body it can be taken once, and the
    /// client sends no faster than it is read. If the body is cut short, malformed or over the
    /// limit, the stream fails and the client is told why.
    #[track_caller]
    pub fn stream(&self) -> Reader {
        if !self.route_info().streams_body {
            return self.bytes().into();
        }
        // The client may be waiting for a 100 Continue.
        self.exchange().wake();
        if let Some(body) = self.exchange().extras().body.take() {
            return body;
        }
        let (writer, reader) = crate::stream::pipe();
        writer.fail(Error::new("the request's body was taken before, or the request is over"));
        reader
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
