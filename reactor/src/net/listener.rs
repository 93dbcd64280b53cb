//! Accepting connections.

use super::bound::{BACKLOG, Security, tcp_address};
use super::{Bound, Socket, Stream};
use crate::callback::recurring::Recurring;
use crate::event_loop::poller::{Readiness, Registration, Watcher};
use crate::event_loop::threads::require_loop;
use crate::origin::{Kind, Origin};
use crate::time::Time;
use crate::{Error, Outcome, Result, log, queue_close, set_timeout};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use std::os::unix::net::UnixStream;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

const ACCEPTS_PER_TURN: usize = 128;
/// No event says that descriptors have been freed, so accepting is tried again after this long.
const RETRY: Duration = Duration::from_millis(20);
const LOG_INTERVAL: Duration = Duration::from_secs(10);

/// Listens on a TCP address, and runs `callback` with each connection.
#[track_caller]
pub fn listen<O: Outcome>(
    address: impl ToSocketAddrs,
    mut callback: impl FnMut(Stream) -> O + 'static,
) -> Result<Listener> {
    Bound::tcp(address)?.accept(move |incoming| callback(incoming.into_stream()?).into_result())
}

/// Listens on a Unix socket, and runs `callback` with each connection.
#[track_caller]
pub fn listen_unix<O: Outcome>(
    path: impl AsRef<Path>,
    mut callback: impl FnMut(Stream) -> O + 'static,
) -> Result<Listener> {
    Bound::unix(path)?.accept(move |incoming| callback(incoming.into_stream()?).into_result())
}

impl Bound {
    /// Accepts connections on this thread's loop, and runs `callback` with each.
    #[track_caller]
    pub fn accept<O: Outcome>(
        self,
        mut callback: impl FnMut(Incoming) -> O + 'static,
    ) -> Result<Listener> {
        require_loop();
        self.socket.set_nonblocking(true)?;
        let socket = if self.socket.local_addr()?.is_unix() {
            Accepting::Unix(mio::net::UnixListener::from_std(OwnedFd::from(self.socket).into()))
        } else {
            // Accepted sockets inherit this, which saves a call for each.
            self.socket.set_tcp_nodelay(true)?;
            Accepting::Tcp(mio::net::TcpListener::from_std(self.socket.into()))
        };
        let acceptor = Rc::new(Acceptor {
            origin: Origin::detached(Kind::Io),
            security: self.security,
            open: RefCell::default(),
            callback: Recurring::new(Box::new(move |incoming| callback(incoming).into_result())),
            on_exhausted: RefCell::default(),
            paused: Cell::new(false),
            retrying: Cell::new(false),
            quiet_until: Cell::default(),
        });
        let registration = Registration::new(socket.as_fd(), false, acceptor.clone(), 0)?;
        acceptor.open.replace(Some((registration, socket)));
        Ok(Listener(acceptor))
    }
}

/// A connection that has been accepted, and is not on the loop yet.
pub struct Incoming {
    fd: OwnedFd,
    peer: Option<SocketAddr>,
    #[cfg_attr(not(feature = "tls"), expect(dead_code))]
    security: Security,
}

opaque_debug!(Incoming);

impl Incoming {
    /// Both ends of a connection that has no address, for tests.
    pub fn pair() -> io::Result<(Self, Self)> {
        let (one, other) = UnixStream::pair()?;
        let end = |end: UnixStream| {
            end.set_nonblocking(true).map(|()| Self {
                fd: end.into(),
                peer: None,
                security: Security::default(),
            })
        };
        Ok((end(one)?, end(other)?))
    }

    /// The peer's address; `None` on a Unix socket.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.peer
    }

    /// Puts the connection on the loop as a stream.
    pub fn into_stream(self) -> io::Result<Stream> {
        Stream::new(self.peer, |watcher| self.watch(watcher, 0))
    }

    /// Puts the connection on the loop as a bare socket, which `watcher` will know by `tag`. It can
    /// be written to at once, and the watcher first runs when there is input.
    pub fn watch(self, watcher: Rc<dyn Watcher>, tag: u32) -> io::Result<Socket> {
        #[cfg(feature = "tls")]
        if let Some(config) = self.security.tls {
            let mut socket = Socket::new(self.fd, true, watcher, tag)?;
            socket.start_tls(rustls::ServerConnection::new(config).map_err(io::Error::other)?);
            return Ok(socket);
        }
        Socket::new(self.fd, true, watcher, tag)
    }
}

/// A socket that the loop accepts from. It keeps the loop alive until it is closed, whether or not
/// the handle is kept.
#[derive(Clone)]
pub struct Listener(Rc<Acceptor>);

opaque_debug!(Listener);

impl Listener {
    /// The TCP address, with the port that the system chose if 0 was asked for.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        match &*self.0.open.borrow() {
            Some((_, socket)) => tcp_address(socket.as_fd()),
            None => Err(Error::of_kind(crate::ErrorKind::Closed, "the listener is closed")),
        }
    }

    /// Leaves new connections in the backlog until [`resume`](Self::resume).
    pub fn pause(&self) {
        self.0.paused.set(true);
    }

    /// Accepts connections again.
    pub fn resume(&self) {
        if self.0.paused.replace(false) {
            self.0.wake();
        }
    }

    /// Runs `callback` each time that a connection cannot be accepted for lack of descriptors, so
    /// that it can free some.
    pub fn on_exhausted(&self, callback: impl Fn() + 'static) {
        self.0.on_exhausted.replace(Some(Rc::new(callback)));
    }

    /// Accepts now, paused or not, the connections that wait in the backlog. Closing the last
    /// descriptor of a listening socket would reset them. Inside the listener's own callback this does nothing.
    pub fn accept_waiting(&self) {
        let acceptor = &self.0;
        if acceptor.callback.is_running() {
            return;
        }
        for _ in 0..BACKLOG {
            let Some(Ok(incoming)) = acceptor.accept() else { return };
            acceptor.hand_over(incoming);
        }
    }

    /// Stops listening, and runs `callback` in the close phase. Open connections go on.
    #[track_caller]
    pub fn close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        if let Some((registration, socket)) = self.0.open.take() {
            // Other loops may hold the same socket, and it must not go on waking this one. If this
            // fails, the events are merely spurious.
            let _ = registration.withdraw(socket.as_fd());
        }
        self.0.callback.stop();
        queue_close(callback);
    }
}

enum Accepting {
    Tcp(mio::net::TcpListener),
    Unix(mio::net::UnixListener),
}

impl Accepting {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Tcp(listener) => listener.as_fd(),
            Self::Unix(listener) => listener.as_fd(),
        }
    }

    /// Linux makes a socket before it finds that nobody waits, so asking costs far less than failing.
    fn is_empty(&self) -> bool {
        let mut asked = [PollFd::from_borrowed_fd(self.as_fd(), PollFlags::IN)];
        poll(&mut asked, Some(&Timespec::default())) == Ok(0)
    }

    fn accept(&self, security: Security) -> io::Result<Incoming> {
        Ok(match self {
            Self::Tcp(listener) => {
                let (stream, peer) = listener.accept()?;
                // A dual-stack listener shows IPv4 peers as mapped IPv6 addresses.
                let peer = SocketAddr::new(peer.ip().to_canonical(), peer.port());
                Incoming { fd: stream.into(), peer: Some(peer), security }
            }
            Self::Unix(listener) => {
                Incoming { fd: listener.accept()?.0.into(), peer: None, security }
            }
        })
    }
}

struct Acceptor {
    origin: Origin,
    security: Security,
    open: RefCell<Option<(Registration, Accepting)>>,
    callback: Recurring<dyn FnMut(Incoming) -> Result<()>>,
    on_exhausted: RefCell<Option<Rc<dyn Fn()>>>,
    paused: Cell<bool>,
    retrying: Cell<bool>,
    quiet_until: Cell<Time>,
}

impl Acceptor {
    fn wake(&self) {
        if let Some((registration, _)) = &*self.open.borrow() {
            registration.waker().wake();
        }
    }

    fn accept(&self) -> Option<io::Result<Incoming>> {
        self.open.borrow().as_ref().map(|(_, socket)| socket.accept(self.security.clone()))
    }

    fn hand_over(&self, incoming: Incoming) {
        self.origin.call(|| self.callback.call(|callback| callback(incoming)));
    }

    fn retry_later(self: Rc<Self>, error: &io::Error) {
        if Time::recent() >= self.quiet_until.get() {
            self.quiet_until.set(Time::recent() + LOG_INTERVAL);
            log::warn(format_args!("cannot accept connections, and will keep trying: {error}"));
        }
        let on_exhausted = self.on_exhausted.borrow().clone();
        if let Some(on_exhausted) = on_exhausted {
            self.origin.call(|| on_exhausted());
        }
        if !self.retrying.replace(true) {
            let retry = move || {
                self.retrying.set(false);
                self.wake();
            };
            set_timeout(RETRY, retry).unref();
        }
    }
}

impl Watcher for Acceptor {
    fn ready(self: Rc<Self>, _: u32, _: Readiness) {
        for count in 0..ACCEPTS_PER_TURN {
            let is_drained =
                || self.open.borrow().as_ref().is_none_or(|(_, socket)| socket.is_empty());
            if self.paused.get() || (count > 0 && is_drained()) {
                return;
            }
            match self.accept() {
                Some(Ok(incoming)) => self.hand_over(incoming),
                Some(Err(error)) => match error.kind() {
                    ErrorKind::WouldBlock => return,
                    ErrorKind::ConnectionAborted | ErrorKind::Interrupted => {}
                    _ => return self.retry_later(&error),
                },
                None => return,
            }
        }
        self.wake();
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}
