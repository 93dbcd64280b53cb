//! A server's life: listening, and shutting down.

use super::{Service, Setup};
use crate::message::install_error_router;
use crate::metrics::{Ending, Fleet, Limit};
use crate::net::{Bound, Listener};
use crate::{Error, Outcome, Result, Timer, set_immediate, set_timeout};
use rondel_reactor::log;
use rondel_reactor::origin::{Kind, Origin};
use rondel_reactor::plumbing::Incoming;
use std::cell::{Cell, RefCell};
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::{Rc, Weak};
use std::time::Duration;

thread_local! {
    static SERVERS: RefCell<Vec<Weak<Service>>> = RefCell::default();
}

type CloseCallback = (Origin, Box<dyn FnOnce() -> Result<()>>);

#[derive(Default)]
pub(super) struct Lifecycle {
    closing: Cell<bool>,
    /// Present until the server has closed.
    running: RefCell<Option<rondel_reactor::plumbing::Service>>,
    deadline: Cell<Option<Timer>>,
    on_close: RefCell<Vec<CloseCallback>>,
}

/// An app that is being served. Dropping the handle leaves it running.
#[derive(Clone)]
pub struct Server(Rc<Service>);

impl Server {
    pub(crate) fn start(setup: Setup) -> Self {
        install_error_router();
        let service = Service::new(setup);
        service.lifecycle.running.replace(Some(rondel_reactor::plumbing::Service::start()));
        SERVERS.with_borrow_mut(|servers| {
            servers.retain(|server| server.strong_count() > 0);
            servers.push(Rc::downgrade(&service));
        });
        Self(service)
    }

    /// The servers on this thread's loop.
    pub(crate) fn all() -> Vec<Self> {
        SERVERS.with_borrow(|servers| servers.iter().filter_map(Weak::upgrade).map(Self).collect())
    }

    pub(crate) fn shutdown_timeout(&self) -> Duration {
        self.0.limits.shutdown_timeout
    }

    pub(crate) fn adopt(&self, incoming: Incoming) -> Result<()> {
        self.0.adopt(incoming)
    }

    /// Listens on a further TCP address.
    #[track_caller]
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener> {
        self.listen_on(Bound::tcp(address)?)
    }

    /// Listens on a further socket, which may be a Unix one or inherited.
    #[track_caller]
    pub fn listen_on(&self, socket: impl Into<Bound>) -> Result<Listener> {
        if self.0.is_closing() {
            return Err(Error::new("the server has been closed: start a new app"));
        }
        let (socket, service) = (socket.into(), self.0.clone());
        socket.set_backlog(service.limits.backlog)?;
        let fleet = Fleet::current();
        let listener = socket.accept(move |incoming| {
            service.adopt(incoming)?;
            if fleet.has_less_busy_than(&service.stats) {
                service.give_way();
            }
            Ok(())
        })?;
        self.0.listeners.borrow_mut().push(listener.clone());
        self.0.stats.set_ready(true);
        Ok(listener)
    }

    /// The first TCP address, with the port that the system chose if 0 was asked for.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        let address =
            self.0.listeners.borrow().iter().find_map(|listener| listener.local_addr().ok());
        address.ok_or_else(|| Error::new("the server is not listening on a TCP address"))
    }

    /// Shuts down gracefully, and runs `callback` in the close phase once that is done.
    ///
    /// Accepting stops, requests in flight are answered with `Connection: close`, streams are
    /// [told](crate::Response::on_shutdown), and idle connections close after a short grace. What
    /// remains at [`Limits::shutdown_timeout`](crate::Limits) is cut.
    #[track_caller]
    pub fn close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        self.on_close(callback);
        let service = self.0.clone();
        if !service.lifecycle.closing.replace(true) {
            service.stats.set_ready(false);
            // The caller may be a handler, whose own connection is out of the table just now.
            service.origin.call(|| _ = set_immediate(move || service.drain()));
        }
    }

    /// Runs `callback` in the close phase once the server has shut down.
    #[track_caller]
    pub fn on_close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        let (lifecycle, origin) = (&self.0.lifecycle, Origin::detached(Kind::Close));
        match lifecycle.running.borrow().is_some() {
            true => lifecycle
                .on_close
                .borrow_mut()
                .push((origin, Box::new(|| callback().into_result()))),
            false => origin.queue_close(callback),
        }
    }

    /// Cuts the connections that remain when a shutdown's time is up.
    pub(crate) fn cut_at_deadline(&self) {
        self.0.cut_at_deadline();
    }

    /// Cuts every connection now.
    pub(crate) fn abort(&self) {
        self.0.close_all(Ending::Shutdown);
    }
}

impl Service {
    #[inline]
    pub(super) fn is_closing(&self) -> bool {
        self.lifecycle.closing.get()
    }

    /// Leaves new connections to the other loops for a moment.
    fn give_way(self: &Rc<Self>) {
        self.listeners.borrow().iter().for_each(Listener::pause);
        let service = self.clone();
        set_timeout(Duration::from_millis(1), move || service.resume_accepting());
    }

    fn drain(self: Rc<Self>) {
        for listener in self.listeners.take() {
            listener.accept_waiting();
            listener.close(|| ());
        }
        self.wake_all();
        let service = self.clone();
        self.lifecycle.deadline.set(Some(set_timeout(self.limits.shutdown_timeout, move || {
            service.cut_at_deadline()
        })));
        self.finish_if_drained();
    }

    fn cut_at_deadline(self: &Rc<Self>) {
        let count = self.connection_count();
        if count > 0 {
            log::warn(format_args!("shutdown took too long: cutting {count} connections"));
            self.stats.limit_fired(Limit::ShutdownTimeout);
            self.close_all(Ending::Shutdown);
        }
    }

    pub(super) fn finish_if_drained(self: &Rc<Self>) {
        if self.connection_count() == 0
            && let Some(deadline) = self.lifecycle.deadline.take()
        {
            deadline.clear();
            let service = self.clone();
            // A turn later, so that the close callbacks of responses and connections come first.
            self.origin.queue_close(move || {
                service.lifecycle.running.take();
                for (origin, callback) in service.lifecycle.on_close.take().into_iter().rev() {
                    origin.queue_close(callback);
                }
            });
        }
    }
}
