//! Making connections.

use super::{Readiness, Socket, Stream, Watcher, ip_literal};
use crate::budget::descriptors::{Permit, Use};
use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Promise, Resolver, Result, Timer, set_timeout};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

/// How long an address is given before the next is tried beside it (RFC 8305, section 5).
const HEAD_START: Duration = Duration::from_millis(250);

/// Connects to `host:port` with the default [`Connector`].
#[track_caller]
pub fn connect(address: &str) -> Promise<Stream> {
    Connector::new().connect(address)
}

/// Connects to a Unix socket.
#[track_caller]
pub fn connect_unix(path: impl AsRef<Path>) -> Promise<Stream> {
    let path = path.as_ref();
    // Unlike TCP, this succeeds or fails on the spot.
    let connect =
        |watcher| Socket::new(mio::net::UnixStream::connect(path)?.into(), true, watcher, 0);
    Promise::ready(match Stream::new(None, connect) {
        Ok(stream) => Ok(stream),
        Err(error) => {
            Err(Error::new(error).context(format!("cannot connect to {}", path.display())))
        }
    })
}

/// Makes TCP connections. It tries each of a name's addresses, IPv6 and IPv4 in turn, moving on
/// when one fails or has had 250 ms.
#[derive(Clone)]
pub struct Connector {
    deadline: Duration,
    #[cfg(feature = "dns")]
    resolver: crate::dns::Resolver,
}

opaque_debug!(Connector);

impl Default for Connector {
    fn default() -> Self {
        Self::new()
    }
}

impl Connector {
    /// A connector with the system's resolver and a deadline of 30 seconds.
    pub fn new() -> Self {
        Self {
            deadline: Duration::from_secs(30),
            #[cfg(feature = "dns")]
            resolver: crate::dns::Resolver::system(),
        }
    }

    /// Sets the limit on the look-up and all attempts together.
    #[must_use]
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = deadline;
        self
    }

    /// Looks names up with `resolver`.
    #[cfg(feature = "dns")]
    #[must_use]
    pub fn resolver(self, resolver: crate::dns::Resolver) -> Self {
        Self { resolver, ..self }
    }

    /// Connects to `host:port`, where the host is a name or an IP address.
    #[track_caller]
    pub fn connect(&self, address: &str) -> Promise<Stream> {
        self.connect_bare(address).map(|socket| {
            let peer = socket.options().peer_addr().ok().and_then(|peer| peer.as_socket());
            Ok(Stream::new(peer, |watcher| socket.hand_to(watcher, 0).map(|()| socket))?)
        })
    }

    /// As [`connect`](Self::connect), for a socket to [hand to](Socket::hand_to) a watcher.
    #[track_caller]
    pub fn connect_bare(&self, address: &str) -> Promise<Socket> {
        let Some((host, Ok(port))) = address.rsplit_once(':').map(|(h, p)| (h, p.parse())) else {
            let advice = format!("cannot connect to {address:?}: expected host:port");
            return Promise::ready(Err(Error::new(advice)));
        };
        if let Err(error) = Permit::ask(Use::Work) {
            return Promise::ready(Err(error.context(format_args!("cannot connect to {address}"))));
        }
        let (promise, resolver) = Promise::pending();
        let race = Rc::new(Race {
            origin: Origin::here(Kind::Io),
            target: address.into(),
            resolver: RefCell::new(Some(resolver)),
            untried: RefCell::default(),
            attempts: RefCell::default(),
            deadline: Cell::default(),
            head_start: Cell::default(),
        });
        let (late, limit) = (race.clone(), self.deadline);
        race.deadline.set(Some(set_timeout(limit, move || {
            late.finish(Err(Error::of_kind(
                ErrorKind::TimedOut,
                format!("no answer in {limit:?}"),
            )));
        })));
        self.addresses(host).then(move |addresses| match addresses {
            Ok(addresses) => {
                race.untried.replace(alternate_families(addresses, port));
                race.try_next(None);
            }
            Err(error) => race.finish(Err(error)),
        });
        promise
    }

    fn addresses(&self, host: &str) -> Promise<Vec<IpAddr>> {
        match ip_literal(host) {
            Some(address) => Promise::ready(Ok(vec![address])),
            #[cfg(feature = "dns")]
            None => self.resolver.lookup(host),
            #[cfg(not(feature = "dns"))]
            None => Promise::ready(Err(Error::new("a host name needs the `dns` feature"))),
        }
    }
}

fn alternate_families(addresses: Vec<IpAddr>, port: u16) -> VecDeque<SocketAddr> {
    let (v6, v4): (Vec<_>, Vec<_>) = addresses.into_iter().partition(IpAddr::is_ipv6);
    let turns = (0..v6.len().max(v4.len())).flat_map(|turn| [v6.get(turn), v4.get(turn)]);
    turns.flatten().map(|&ip| SocketAddr::new(ip, port)).collect()
}

/// The attempts of one `connect`. The first to succeed wins.
struct Race {
    origin: Origin,
    target: String,
    resolver: RefCell<Option<Resolver<Socket>>>,
    untried: RefCell<VecDeque<SocketAddr>>,
    /// By tag; `None` once an attempt has failed.
    attempts: RefCell<Vec<Option<Socket>>>,
    deadline: Cell<Option<Timer>>,
    head_start: Cell<Option<Timer>>,
}

impl Race {
    fn try_next(self: &Rc<Self>, last_failure: Option<io::Error>) {
        if self.resolver.borrow().is_none() {
            return;
        }
        if let Some(timer) = self.head_start.take() {
            timer.clear();
        }
        let Some(address) = self.untried.borrow_mut().pop_front() else {
            let all_failed = self.attempts.borrow().iter().all(Option::is_none);
            if let Some(error) = last_failure.filter(|_| all_failed) {
                self.finish(Err(error.into()));
            }
            return;
        };
        let tag = self.attempts.borrow().len() as u32;
        let stream = mio::net::TcpStream::connect(address);
        match stream.and_then(|stream| Socket::new(stream.into(), false, self.clone(), tag)) {
            Ok(socket) => {
                self.attempts.borrow_mut().push(Some(socket));
                let race = self.clone();
                self.head_start.set(Some(set_timeout(HEAD_START, move || race.try_next(None))));
            }
            Err(error) => self.try_next(Some(error)),
        }
    }

    fn finish(&self, result: Result<Socket>) {
        [self.deadline.take(), self.head_start.take()].into_iter().flatten().for_each(Timer::clear);
        self.attempts.take();
        if let Some(resolver) = self.resolver.take() {
            let doing = format_args!("cannot connect to {}", self.target);
            resolver.settle(result.map_err(|error| error.context(doing).at(self.origin.site)));
        }
    }
}

impl Watcher for Race {
    fn ready(self: Rc<Self>, tag: u32, _: Readiness) {
        let socket = self.attempts.borrow_mut().get_mut(tag as usize).and_then(Option::take);
        let Some(socket) = socket else { return };
        let options = socket.options();
        let peer =
            options.take_error().and_then(|error| error.map_or_else(|| options.peer_addr(), Err));
        match peer {
            Ok(_) => {
                self.finish(options.set_tcp_nodelay(true).map(|()| socket).map_err(Error::from))
            }
            Err(error) if error.kind() == io::ErrorKind::NotConnected => {
                self.attempts.borrow_mut()[tag as usize] = Some(socket);
            }
            Err(error) => self.try_next(Some(error)),
        }
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}
