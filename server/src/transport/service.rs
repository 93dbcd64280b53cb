//! What all of a server's connections share, and the table that holds them.

use super::connection::Connection;
use super::session::Session;
use crate::codec::DateLine;
use crate::message::{Account, CloseReason, ErrorHandler, Peer};
use crate::metrics::{Ending, Limit, LoopStats};
use crate::net::Listener;
use crate::routing::Table;
use crate::time::Time;
use crate::{Limits, Result, Timer, set_immediate, set_timeout};
use rondel_reactor::origin::{Kind, Origin};
use rondel_reactor::plumbing::{Incoming, Readiness, Watcher};
use slab::Slab;
use std::cell::{Cell, Ref, RefCell};
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::net::SocketAddr;
use std::panic::{AssertUnwindSafe, Location, catch_unwind, resume_unwind};
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

const SPARE_SESSIONS: usize = 256;
/// Deadlines this close together are handled in one sweep.
const SWEEP_GRAIN: Duration = Duration::from_millis(20);

pub(crate) struct OnDisconnect {
    pub origin: Origin,
    pub run: Box<dyn Fn(Option<SocketAddr>, CloseReason) -> Result<()>>,
}

/// What an app becomes when it starts.
pub(crate) struct Setup {
    pub table: Table,
    pub limits: Limits,
    pub error_handler: Option<ErrorHandler>,
    pub on_disconnect: Option<OnDisconnect>,
    pub site: &'static Location<'static>,
}

pub(crate) struct Service {
    pub(super) table: Table,
    pub(super) limits: Limits,
    pub(super) error_handler: Option<ErrorHandler>,
    on_disconnect: Option<OnDisconnect>,
    pub(super) stats: Arc<LoopStats>,
    pub(super) origin: Origin,
    this: Weak<Self>,

    /// A connection is taken out while it is served, so that no borrow is held across a handler.
    connections: RefCell<Slab<Option<Connection>>>,
    pub(super) listeners: RefCell<Vec<Listener>>,
    pub(super) lifecycle: super::server::Lifecycle,
    #[expect(clippy::vec_box, reason = "connections hold sessions by pointer, to stay small")]
    spare_sessions: RefCell<Vec<Box<Session>>>,
    buffered_bytes: Cell<usize>,
    handshakes_this_turn: Cell<u32>,
    /// One timer serves every deadline, so that a request costs the timer heap nothing.
    sweep: Cell<(Time, Option<Timer>)>,
    date: RefCell<DateLine>,
    date_expires: Cell<Time>,
}

impl Service {
    pub fn new(setup: Setup) -> Rc<Self> {
        let Setup { table, mut limits, error_handler, on_disconnect, site } = setup;
        let stats = LoopStats::current();
        let loops = crate::metrics::Fleet::current().size();
        limits.connections = limits.connections.div_ceil(loops);
        limits.buffered_bytes /= loops;
        Rc::new_cyclic(|this| Self {
            table,
            limits,
            error_handler,
            on_disconnect,
            stats,
            origin: Origin { site, ..Origin::detached(Kind::Io) },
            this: this.clone(),
            connections: RefCell::default(),
            listeners: RefCell::default(),
            lifecycle: Default::default(),
            spare_sessions: RefCell::default(),
            buffered_bytes: Cell::new(0),
            handshakes_this_turn: Cell::new(0),
            sweep: Cell::new((Time::NEVER, None)),
            date: RefCell::new(DateLine::new(SystemTime::now())),
            date_expires: Cell::default(),
        })
    }

    pub fn connection_count(&self) -> usize {
        self.connections.borrow().len()
    }

    pub fn adopt(self: &Rc<Self>, incoming: Incoming) -> Result<()> {
        let (address, tag) = (incoming.peer_addr(), self.connections.borrow().vacant_key() as u32);
        let socket = incoming.watch(self.clone(), tag)?;
        let peer = Peer::new(address, !socket.is_plain());
        let connection = Connection::new(socket, peer, self);
        self.connections.borrow_mut().insert(Some(connection));
        self.stats.connections_opened.add(1);
        if self.connection_count() == self.limits.connections {
            self.stats.limit_fired(Limit::Connections);
            self.listeners.borrow().iter().for_each(Listener::pause);
        }
        Ok(())
    }

    /// Runs `work` on a connection, and closes it if that says so, or panics.
    #[inline]
    fn with_connection(
        self: &Rc<Self>,
        tag: usize,
        work: impl FnOnce(&mut Connection) -> Result<(), Ending>,
    ) {
        let Some(mut connection) =
            self.connections.borrow_mut().get_mut(tag).and_then(Option::take)
        else {
            return;
        };
        match catch_unwind(AssertUnwindSafe(|| work(&mut connection))) {
            // The slot is empty, which the compiler cannot know.
            Ok(Ok(())) => std::mem::forget(self.connections.borrow_mut()[tag].replace(connection)),
            Ok(Err(ending)) => self.close_connection(tag, connection, ending),
            Err(panic) => {
                self.close_connection(tag, connection, Ending::StreamFailed);
                resume_unwind(panic);
            }
        }
    }

    fn close_connection(self: &Rc<Self>, tag: usize, connection: Connection, ending: Ending) {
        self.connections.borrow_mut().remove(tag);
        let peer = connection.peer.address();
        // Close callbacks run last in, first out, so this one follows those of the responses.
        let reason = self.on_disconnect.as_ref().map(|callback| {
            let (service, reason) = (self.clone(), Rc::new(Cell::new(ending)));
            let cause = reason.clone();
            callback.origin.queue_close(move || {
                (service.on_disconnect.iter()).try_for_each(|on| (on.run)(peer, cause.get().into()))
            });
            reason
        });
        // Closing drops users' values. If a destructor panics, this callback reports that, and the
        // connection still counts as closed.
        let mut ending = ending;
        Origin { kind: Kind::Close, ..self.origin }
            .call(|| ending = connection.close(ending, self));
        reason.inspect(|reason| reason.set(ending));
        self.stats.connections_closed[ending as usize].add(1);
        self.resume_accepting();
        self.finish_if_drained();
    }

    pub(super) fn resume_accepting(&self) {
        if self.connection_count() < self.limits.connections {
            self.listeners.borrow().iter().for_each(Listener::resume);
        }
    }

    fn tags(&self, select: impl Fn(&Connection) -> bool) -> Vec<usize> {
        let connections = self.connections.borrow();
        let chosen = connections.iter().filter(|(_, slot)| slot.as_ref().is_some_and(&select));
        chosen.map(|(tag, _)| tag).collect()
    }

    pub(super) fn wake_all(&self) {
        let connections = self.connections.borrow();
        connections.iter().flat_map(|(_, slot)| slot).for_each(|c| c.socket.waker().wake());
    }

    pub(super) fn close_all(self: &Rc<Self>, ending: Ending) {
        self.tags(|_| true).into_iter().for_each(|tag| self.with_connection(tag, |_| Err(ending)));
    }

    #[inline]
    pub(super) fn borrow_session(&self) -> Box<Session> {
        self.spare_sessions.borrow_mut().pop().unwrap_or_default()
    }

    #[inline(always)]
    pub(super) fn return_session(&self, mut session: Box<Session>) {
        let mut spare = self.spare_sessions.borrow_mut();
        // Only the session that the next turn will use keeps a large buffer.
        if spare.is_empty()
            || (spare.len() < SPARE_SESSIONS && session.output.tail().capacity() <= 32 << 10)
        {
            session.heads = Default::default();
            spare.push(session);
        }
    }

    #[inline(always)]
    pub(super) fn account_for(&self, session: &mut Session, is_done: bool) {
        let held = if is_done { 0 } else { session.buffered_bytes() };
        self.charge(&mut session.account, held, session.progress.read || session.progress.wrote);
    }

    #[inline]
    pub(super) fn charge(&self, account: &mut Account, held: usize, has_progressed: bool) {
        let before = std::mem::replace(&mut account.bytes, held);
        self.buffered_bytes.update(|total| total - before + held);
        if held > 0 && (has_progressed || before == 0) {
            account.last_progress = Time::recent();
        }
    }

    /// Takes one handshake from this turn's budget, if any is left.
    #[cold]
    pub(super) fn allow_handshake(&self) -> bool {
        let before = self.handshakes_this_turn.replace(self.handshakes_this_turn.get() + 1);
        if before == 0 {
            let service = self.this.clone();
            set_immediate(move || {
                service.upgrade().iter().for_each(|it| it.handshakes_this_turn.set(0))
            });
        } else if before == self.limits.handshakes_per_turn {
            self.stats.limit_fired(Limit::HandshakesPerTurn);
        }
        before < self.limits.handshakes_per_turn
    }

    /// Frees a tenth of the ceiling, from the connections that have been still for longest. The
    /// liveliest is spared, since one large answer is the handler's own choice.
    #[cold]
    fn evict(self: &Rc<Self>) {
        let connections = self.connections.borrow();
        let accounts =
            connections.iter().filter_map(|(tag, slot)| Some((tag, slot.as_ref()?.account()?)));
        let holders = accounts.filter(|(_, it)| it.bytes > 0);
        let mut holders =
            BinaryHeap::from_iter(holders.map(|(tag, it)| Reverse((it.last_progress, tag))));
        drop(connections);
        while self.buffered_bytes.get() > self.limits.buffered_bytes / 10 * 9
            && let Some(Reverse((_, tag))) = holders.pop()
            && !holders.is_empty()
        {
            self.with_connection(tag, |connection| connection.evict(self));
        }
    }

    /// Makes sure that deadlines are looked at no later than `deadline`.
    #[inline]
    pub(super) fn sweep_by(&self, deadline: Time) {
        if deadline + SWEEP_GRAIN < self.sweep.get().0 {
            self.schedule_sweep(deadline);
        }
    }

    #[cold]
    fn schedule_sweep(&self, deadline: Time) {
        let delay = deadline.since(Time::now()).max(SWEEP_GRAIN) + Duration::from_millis(1);
        let service = self.this.clone();
        let timer =
            set_timeout(delay, move || service.upgrade().iter().for_each(|s| s.sweep())).unref();
        self.sweep.replace((deadline, Some(timer))).1.inspect(|earlier| earlier.clear());
    }

    /// Wakes the connections that are overdue. Each decides for itself, after trying its socket.
    fn sweep(&self) {
        let (now, mut next) = (Time::recent(), Time::NEVER);
        self.sweep.set((Time::NEVER, None));
        for connection in self.connections.borrow().iter().flat_map(|(_, slot)| slot) {
            match connection.deadline <= now {
                true => connection.socket.waker().wake(),
                false => next = next.min(connection.deadline),
            }
        }
        self.sweep_by(next);
    }

    #[inline]
    pub(super) fn date(&self, now: Time) -> Ref<'_, DateLine> {
        if now >= self.date_expires.get() {
            self.refresh_date(now);
        }
        self.date.borrow()
    }

    #[cold]
    fn refresh_date(&self, now: Time) {
        let wall = SystemTime::now();
        let past_second =
            wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        self.date.replace(DateLine::new(wall));
        self.date_expires.set(now + Duration::from_nanos(1_000_000_000 - u64::from(past_second)));
    }
}

impl Watcher for Service {
    fn ready(self: Rc<Self>, tag: u32, readiness: Readiness) {
        let before = self.buffered_bytes.get();
        self.with_connection(tag as usize, |connection| connection.serve(readiness, &self));
        if self.buffered_bytes.get() > self.limits.buffered_bytes.max(before) {
            self.evict();
        }
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}
