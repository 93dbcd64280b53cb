//! A server's life: listening, and closing.

use crate::dispatch::Dispatcher;
use crate::group::LoopGroup;
use crate::message::install_error_router;
use crate::net::{Bound, Listener};
use crate::stats::{Ending, Limit};
use crate::transport::{Capacity, OnDisconnect, Service};
use crate::{Error, Outcome, Result, Timer, set_immediate, set_timeout};
use rondel_reactor::log;
use rondel_reactor::origin::{Kind, Origin};
use rondel_reactor::plumbing::{self, Incoming, Watcher};
use std::cell::{Cell, RefCell};
use std::net::{SocketAddr, ToSocketAddrs};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

/// How long new connections are left to a loop that has fewer.
const GIVE_WAY: Duration = Duration::from_millis(1);
/// How often a server that has no room at all looks again. Another loop may have made some.
const FULL_RETRY: Duration = Duration::from_millis(2);

thread_local! {
    /// The servers on this loop, which a shutdown of the loop closes.
    static SERVERS: RefCell<Vec<Weak<Inner>>> = RefCell::default();
}

type CloseCallback = (Origin, Box<dyn FnOnce() -> Result<()>>);

/// An app that is being served. Dropping the handle leaves it running.
#[derive(Clone)]
pub struct Server(Rc<Inner>);

opaque_debug!(Server);

struct Inner {
    service: Rc<Service>,
    listeners: RefCell<Vec<Listener>>,
    /// Present while the listeners are paused.
    resume_timer: Cell<Option<Timer>>,
    /// Present until the server has closed.
    running: RefCell<Option<plumbing::Service>>,
    /// Present while it drains.
    deadline: Cell<Option<Timer>>,
    on_close: RefCell<Vec<CloseCallback>>,
}

impl Server {
    pub(super) fn start(
        dispatcher: Dispatcher,
        capacity: Arc<Capacity>,
        origin: Origin,
        on_disconnect: Option<OnDisconnect>,
    ) -> Self {
        install_error_router();
        let inner = Rc::new_cyclic(|this: &Weak<Inner>| {
            let this = this.clone();
            let after_close = move || {
                if let Some(inner) = this.upgrade() {
                    inner.finish_if_drained();
                }
            };
            Inner {
                service: Service::new(dispatcher, capacity, origin, on_disconnect, after_close),
                listeners: RefCell::default(),
                resume_timer: Cell::new(None),
                running: RefCell::new(Some(plumbing::Service::start())),
                deadline: Cell::new(None),
                on_close: RefCell::default(),
            }
        });
        SERVERS.with_borrow_mut(|servers| {
            servers.retain(|server| server.strong_count() > 0);
            servers.push(Rc::downgrade(&inner));
        });
        Self(inner)
    }

    /// The servers on this thread's loop.
    pub(super) fn all() -> Vec<Self> {
        SERVERS.with_borrow(|servers| servers.iter().filter_map(Weak::upgrade).map(Self).collect())
    }

    pub(super) fn shutdown_timeout(&self) -> Duration {
        self.0.dispatcher().limits.shutdown_timeout
    }

    pub(crate) fn adopt(&self, incoming: Incoming) -> Result<()> {
        self.0.service.adopt(incoming)
    }

    /// Listens on a further TCP address.
    #[track_caller]
    pub fn listen(&self, address: impl ToSocketAddrs) -> Result<Listener> {
        self.listen_on(Bound::tcp(address)?)
    }

    /// Listens on a further socket, which may be a Unix one or inherited.
    #[track_caller]
    pub fn listen_on(&self, socket: impl Into<Bound>) -> Result<Listener> {
        let dispatcher = self.0.dispatcher();
        if dispatcher.is_closing.get() {
            return Err(Error::new("the server has been closed: start a new app"));
        }
        let (socket, inner, group) = (socket.into(), self.0.clone(), LoopGroup::current());
        socket.set_backlog(dispatcher.limits.backlog)?;
        let listener = socket.accept(move |incoming| {
            inner.service.adopt(incoming)?;
            if !inner.service.can_accept() {
                inner.pause_accepting(FULL_RETRY);
            } else if group.has_less_busy_than(&inner.dispatcher().stats) {
                inner.pause_accepting(GIVE_WAY);
            }
            Ok(())
        })?;
        let service = Rc::downgrade(&self.0.service);
        listener.on_exhausted(move || {
            if let Some(service) = service.upgrade() {
                service.make_room();
            }
        });
        let mut listeners = self.0.listeners.borrow_mut();
        if listeners.is_empty() {
            dispatcher.stats.server_began_listening();
        }
        listeners.push(listener.clone());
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
        let dispatcher = self.0.dispatcher();
        if dispatcher.is_closing.replace(true) {
            return;
        }
        if !self.0.listeners.borrow().is_empty() {
            dispatcher.stats.server_stopped_listening();
        }
        // The caller may be a handler, whose own connection is out of the table just now.
        let inner = self.0.clone();
        self.0.service.origin().call(|| {
            set_immediate(move || inner.drain());
        });
    }

    /// Runs `callback` in the close phase once the server has shut down.
    #[track_caller]
    pub fn on_close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        let origin = Origin::detached(Kind::Close);
        if self.0.running.borrow().is_some() {
            self.0.on_close.borrow_mut().push((origin, Box::new(|| callback().into_result())));
        } else {
            origin.queue_close(callback);
        }
    }

    /// Cuts the connections that remain when a shutdown's time is up.
    pub(super) fn cut_at_deadline(&self) {
        self.0.cut_at_deadline();
    }

    /// Cuts every connection now.
    pub(crate) fn abort(&self) {
        self.0.service.close_all(Ending::Shutdown);
    }
}

impl Inner {
    fn dispatcher(&self) -> &Dispatcher {
        self.service.dispatcher()
    }

    fn pause_accepting(self: &Rc<Self>, pause: Duration) {
        self.listeners.borrow().iter().for_each(Listener::pause);
        let this = self.clone();
        let timer = set_timeout(pause, move || {
            if this.service.can_accept() {
                this.listeners.borrow().iter().for_each(Listener::resume);
            } else if !this.dispatcher().is_closing.get() {
                this.pause_accepting(FULL_RETRY);
            }
        });
        if let Some(earlier) = self.resume_timer.replace(Some(timer)) {
            earlier.clear();
        }
    }

    fn drain(self: Rc<Self>) {
        for listener in self.listeners.take() {
            listener.accept_waiting();
            listener.close(|| ());
        }
        self.service.wake_all();
        let (this, limit) = (self.clone(), self.dispatcher().limits.shutdown_timeout);
        self.deadline.set(Some(set_timeout(limit, move || this.cut_at_deadline())));
        self.finish_if_drained();
    }

    fn cut_at_deadline(&self) {
        let count = self.service.connection_count();
        if count > 0 {
            log::warn(format_args!("shutdown took too long: cutting {count} connections"));
            self.dispatcher().stats.limit_fired(Limit::ShutdownTimeout);
            self.service.close_all(Ending::Shutdown);
        }
    }

    fn finish_if_drained(self: &Rc<Self>) {
        if self.service.connection_count() == 0
            && let Some(deadline) = self.deadline.take()
        {
            let this = self.clone();
            deadline.clear();
            // A turn later, so that the close callbacks of responses and connections come first.
            self.service.origin().queue_close(move || {
                this.running.take();
                for (origin, callback) in this.on_close.take().into_iter().rev() {
                    origin.queue_close(callback);
                }
            });
        }
    }
}
