//! Which connection a request gets: an idle one, a new one, or the next that is free.

use super::Settings;
use super::call::{Call, Sender};
use super::connection::{Connection, Place};
use crate::{Error, ErrorKind, Promise, next_tick};
use foldhash::HashMap;
use rondel_reactor::plumbing::Socket;
use rustls::ClientConnection;
use rustls::pki_types::ServerName;
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::{Rc, Weak};
use std::time::Duration;
use url::Url;

/// Idle connections to all origins together, so that many origins cannot use up descriptors.
const IDLE_LIMIT: usize = 512;

#[derive(Default)]
pub(super) struct Pool {
    pub settings: Settings,
    /// An origin is here while it has connections or waiting requests.
    origins: RefCell<HashMap<Rc<str>, Rc<Upstream>>>,
    idle_count: Cell<usize>,
}

struct Upstream {
    origin: Rc<str>,
    pool: Weak<Pool>,
    open: Cell<usize>,
    /// The latest is used first, so that those not needed expire.
    idle: RefCell<Vec<Rc<Connection>>>,
    waiting: RefCell<VecDeque<Rc<Call>>>,
}

/// A connection's place within its origin's limit, from before it is made until it is dropped.
struct Lease {
    upstream: Rc<Upstream>,
    is_held: bool,
}

impl Pool {
    pub fn new(settings: Settings) -> Self {
        Self { settings, origins: RefCell::default(), idle_count: Cell::new(0) }
    }

    fn upstream(self: &Rc<Self>, origin: &str) -> Rc<Upstream> {
        let mut origins = self.origins.borrow_mut();
        origins.get(origin).cloned().unwrap_or_else(|| {
            let upstream = Rc::new(Upstream {
                origin: origin.into(),
                pool: Rc::downgrade(self),
                open: Cell::new(0),
                idle: RefCell::default(),
                waiting: RefCell::default(),
            });
            origins.insert(upstream.origin.clone(), upstream.clone());
            upstream
        })
    }

    fn take_idle(&self, upstream: &Upstream) -> Option<Rc<Connection>> {
        let connection = upstream.idle.borrow_mut().pop()?;
        self.idle_count.update(|count| count - 1);
        Some(connection)
    }

    fn connect(&self, upstream: Rc<Upstream>, call: Rc<Call>) {
        upstream.open.update(|open| open + 1);
        let (place, socket) =
            (Box::new(Lease { upstream, is_held: true }), self.open_socket(&call));
        socket.then(move |socket| match socket.and_then(|socket| Connection::new(socket, place)) {
            Ok(connection) => connection.begin(call),
            Err(error) => call.fail(error),
        });
    }

    fn open_socket(&self, call: &Call) -> Promise<Socket> {
        let plan = call.plan.borrow();
        let (host, port) = address(&plan.url);
        let connector = self.settings.connector.clone().deadline(call.time_left());
        let address = format!("{host}:{port}");
        if plan.url.scheme() == "http" {
            return connector.connect_bare(&address);
        }
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned());
        let session =
            self.settings.trust.config().map(|config| Ok(ClientConnection::new(config, name?)?));
        session.and_then(move |session| {
            connector.connect_bare(&address).map(|mut socket| {
                socket.start_tls(session);
                Ok(socket)
            })
        })
    }
}

impl Sender for Pool {
    fn send(self: Rc<Self>, call: Rc<Call>) {
        let upstream = self.upstream(call.plan.borrow().origin());
        while let Some(connection) = self.take_idle(&upstream) {
            if connection.is_fit() {
                return connection.begin(call);
            }
        }
        self.send_afresh(call);
    }

    fn send_afresh(self: Rc<Self>, call: Rc<Call>) {
        let upstream = self.upstream(call.plan.borrow().origin());
        if upstream.open.get() < self.settings.connections {
            return self.connect(upstream, call);
        }
        let mut waiting = upstream.waiting.borrow_mut();
        if waiting.len() >= self.settings.waiting {
            waiting.retain(|call| !call.is_over());
        }
        match waiting.len() {
            count if count < self.settings.waiting => {
                waiting.push_back_mut(call).was_queued.set(true)
            }
            count => {
                let why = format!("{count} requests are already waiting for a connection");
                call.fail(Error::of_kind(ErrorKind::Busy, why));
            }
        }
    }

    fn idle_timeout(&self) -> Duration {
        self.settings.idle_timeout
    }
}

fn address(url: &Url) -> (&str, u16) {
    url.host_str().zip(url.port_or_known_default()).expect("an HTTP URL has a host and a port")
}

impl Drop for Pool {
    fn drop(&mut self) {
        let origins = self.origins.take().into_values();
        origins.flat_map(|upstream| upstream.idle.take()).for_each(|connection| connection.close());
    }
}

impl Upstream {
    fn next_waiting(&self) -> Option<Rc<Call>> {
        std::iter::from_fn(|| self.waiting.borrow_mut().pop_front()).find(|call| !call.is_over())
    }

    /// A place has come free.
    fn refill(self: Rc<Self>) {
        let Some(pool) = self.pool.upgrade() else { return };
        if self.open.get() < pool.settings.connections
            && let Some(call) = self.next_waiting()
        {
            pool.connect(self, call);
        } else if self.open.get() == 0 {
            let mut origins = pool.origins.borrow_mut();
            if origins.get(&self.origin).is_some_and(|current| Rc::ptr_eq(current, &self)) {
                origins.remove(&self.origin);
            }
        }
    }
}

impl Place for Lease {
    fn vacate(&mut self) {
        if std::mem::take(&mut self.is_held) {
            let upstream = self.upstream.clone();
            upstream.open.update(|open| open - 1);
            next_tick(|| upstream.refill());
        }
    }

    fn retake(&mut self) -> bool {
        if !self.is_held
            && let Some(pool) = self.upstream.pool.upgrade()
        {
            // An origin whose places were all vacant has been forgotten meanwhile.
            self.upstream = pool.upstream(&self.upstream.origin);
            self.is_held = self.upstream.open.get() < pool.settings.connections;
            self.upstream.open.update(|open| open + usize::from(self.is_held));
        }
        self.is_held
    }

    fn next_waiting(&self) -> Option<Rc<Call>> {
        self.upstream.next_waiting()
    }

    fn park(&self, connection: &Rc<Connection>) -> bool {
        let pool = self.upstream.pool.upgrade();
        let limit = |pool: &Rc<Pool>| IDLE_LIMIT.max(pool.settings.connections);
        let Some(pool) = pool.filter(|pool| pool.idle_count.get() < limit(pool)) else {
            return false;
        };
        pool.idle_count.update(|count| count + 1);
        self.upstream.idle.borrow_mut().push(connection.clone());
        true
    }

    fn unpark(&self, connection: &Connection) {
        let mut idle = self.upstream.idle.borrow_mut();
        if let Some(index) = idle.iter().position(|other| std::ptr::eq(&**other, connection)) {
            idle.remove(index);
            if let Some(pool) = self.upstream.pool.upgrade() {
                pool.idle_count.update(|count| count - 1);
            }
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.vacate();
    }
}
