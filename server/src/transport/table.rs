//! The table of one server's connections on one loop, and the sweep that finds their deadlines.

use super::connection::Connection;
use super::context::Context;
use super::session::SpareSessions;
use crate::message::CloseReason;
use crate::stats::Ending;
use crate::time::Time;
use crate::{Result, Timer, set_timeout};
use rondel_reactor::origin::{Kind, Origin};
use slab::Slab;
use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::{Rc, Weak};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Deadlines this close together are handled in one sweep.
const SWEEP_GRAIN: Duration = Duration::from_millis(20);

/// A user's callback for connections that have closed.
pub(crate) struct OnDisconnect {
    pub origin: Origin,
    pub run: Box<dyn Fn(Option<SocketAddr>, CloseReason) -> Result<()>>,
}

pub(super) struct Table {
    pub context: Context,
    pub origin: Origin,
    this: Weak<Self>,
    /// A connection is taken out while it is served, so that no borrow is held across a handler.
    connections: RefCell<Slab<Option<Connection>>>,
    spares: SpareSessions,
    on_disconnect: Option<Rc<OnDisconnect>>,
    /// The server's own callback, for each connection that has closed.
    after_close: Box<dyn Fn()>,
    /// One timer serves every deadline, so that a request costs the timer heap nothing.
    sweep_timer: Cell<Option<Timer>>,
    sweep_time: Cell<Time>,
}

impl Table {
    pub fn new(
        context: Context,
        origin: Origin,
        on_disconnect: Option<OnDisconnect>,
        after_close: Box<dyn Fn()>,
    ) -> Rc<Self> {
        Rc::new_cyclic(|this| Self {
            context,
            origin,
            this: this.clone(),
            connections: RefCell::default(),
            spares: SpareSessions::default(),
            on_disconnect: on_disconnect.map(Rc::new),
            after_close,
            sweep_timer: Cell::new(None),
            sweep_time: Cell::new(Time::NEVER),
        })
    }

    pub fn len(&self) -> usize {
        self.connections.borrow().len()
    }

    pub fn is_surplus(&self, tag: u32) -> bool {
        matches!(self.connections.borrow().get(tag as usize), Some(Some(it)) if it.is_surplus)
    }

    /// The tag that the next connection will get.
    pub fn next_tag(&self) -> u32 {
        self.connections.borrow().vacant_key() as u32
    }

    pub fn insert(&self, connection: Connection) {
        let capacity = &self.context.capacity;
        let count = if connection.is_surplus { &capacity.surplus } else { &capacity.admitted };
        count.fetch_add(1, Relaxed);
        self.sweep_by(connection.deadline);
        self.connections.borrow_mut().insert(Some(connection));
        self.context.dispatcher.stats.connections_opened.add(1);
    }

    /// Runs `work` on a connection, and closes it if that says so, or panics.
    #[inline]
    pub fn with(&self, tag: u32, work: impl FnOnce(&mut Connection) -> Result<(), Ending>) {
        let tag = tag as usize;
        let Some(mut connection) =
            self.connections.borrow_mut().get_mut(tag).and_then(Option::take)
        else {
            return;
        };
        match catch_unwind(AssertUnwindSafe(|| work(&mut connection))) {
            Ok(Ok(())) => {
                self.sweep_by(connection.deadline);
                // The slot is empty. The compiler cannot know that, and would check for a destructor.
                std::mem::forget(self.connections.borrow_mut()[tag].replace(connection));
            }
            Ok(Err(ending)) => self.close(tag, connection, ending),
            Err(panic) => {
                self.close(tag, connection, Ending::StreamFailed);
                resume_unwind(panic);
            }
        }
    }

    /// Gives a connection a turn, from within [`with`](Self::with).
    #[inline(never)]
    pub fn serve(&self, connection: &mut Connection) -> Result<(), Ending> {
        let served = connection.serve(&self.context, &self.spares);
        if served.is_ok() {
            connection.is_queued = false;
        }
        served
    }

    fn close(&self, tag: usize, connection: Connection, ending: Ending) {
        self.connections.borrow_mut().remove(tag);
        let capacity = &self.context.capacity;
        let count = if connection.is_surplus { &capacity.surplus } else { &capacity.admitted };
        count.fetch_sub(1, Relaxed);
        let peer = connection.peer.address();
        // Close callbacks run last in, first out. So this one is queued before the cause is known,
        // in order to follow those of the responses.
        let mut reported = None;
        if let Some(callback) = self.on_disconnect.clone() {
            let cause = reported.insert(Rc::new(Cell::new(ending))).clone();
            let origin = callback.origin;
            origin.queue_close(move || (callback.run)(peer, cause.get().into()));
        }
        // Closing drops users' values. If a destructor panics, this callback reports that, and the
        // connection still counts as closed.
        let mut first_cause = ending;
        Origin { kind: Kind::Close, ..self.origin }.call(|| {
            first_cause = connection.close(ending, &self.context, &self.spares);
        });
        if let Some(reported) = reported {
            reported.set(first_cause);
        }
        self.context.dispatcher.stats.connections_closed[first_cause as usize].add(1);
        (self.after_close)();
    }

    /// What `describe` says of each connection, with its tag.
    pub fn survey<T>(&self, describe: impl Fn(&Connection) -> Option<T>) -> Vec<(T, u32)> {
        let connections = self.connections.borrow();
        let described = connections.iter().filter_map(|(tag, slot)| {
            let description = describe(slot.as_ref()?)?;
            Some((description, tag as u32))
        });
        described.collect()
    }

    /// Makes sure that deadlines are looked at no later than `deadline`.
    #[inline]
    fn sweep_by(&self, deadline: Time) {
        if deadline + SWEEP_GRAIN < self.sweep_time.get() {
            self.schedule_sweep(deadline);
        }
    }

    #[cold]
    fn schedule_sweep(&self, deadline: Time) {
        let delay = deadline.since(Time::now()).max(SWEEP_GRAIN) + Duration::from_millis(1);
        let this = self.this.clone();
        let timer = set_timeout(delay, move || {
            if let Some(table) = this.upgrade() {
                table.sweep();
            }
        });
        self.sweep_time.set(deadline);
        if let Some(earlier) = self.sweep_timer.replace(Some(timer.unref())) {
            earlier.clear();
        }
    }

    /// Wakes the connections that are overdue. Each decides for itself, after trying its socket.
    fn sweep(&self) {
        let (now, mut next) = (Time::recent(), Time::NEVER);
        self.sweep_time.set(Time::NEVER);
        self.sweep_timer.set(None);
        for connection in self.connections.borrow().iter().flat_map(|(_, slot)| slot) {
            if connection.deadline <= now {
                connection.socket.waker().wake();
            } else {
                next = next.min(connection.deadline);
            }
        }
        self.sweep_by(next);
    }
}
