//! Making room for a newcomer, at the limit on connections or on descriptors.
//!
//! The connection that has been idle longest is closed. If none is idle, the newcomer is still
//! accepted, as *surplus*, so that it can be told 503 and a health check can be answered.

use super::connection::{Connection, Phase};
use super::table::Table;
use crate::stats::{Ending, Limit};
use crate::time::Time;
use rondel_reactor::plumbing::descriptors::{self, Use};
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// Surplus connections at once. Their descriptors come out of the reserve.
const SURPLUS_LIMIT: usize = 32;
/// Until it has been idle this long, a connection's request is probably on its way.
const IDLE_PATIENCE: Duration = Duration::from_millis(250);
/// The same, for one that is in the middle of its handshake or its head, or is lingering.
const SLOW_PATIENCE: Duration = Duration::from_millis(500);
/// A surplus connection gets this fraction of those times, once all the surplus places are taken.
const SURPLUS_HASTE: u32 = 10;
/// A search visits every connection, so one search serves many newcomers.
const CANDIDATES: usize = 256;
const SEARCH_INTERVAL: Duration = Duration::from_millis(20);

pub(super) struct Crowding {
    table: Rc<Table>,
    /// The last is the one that has been idle longest.
    candidates: RefCell<Vec<u32>>,
    /// A search that has found few is not repeated before this time.
    next_search: Cell<Time>,
    /// The tags of this loop's surplus connections, and of some that have since closed.
    surplus: RefCell<Vec<u32>>,
}

impl Crowding {
    pub fn new(table: Rc<Table>) -> Self {
        Self {
            table,
            candidates: RefCell::default(),
            next_search: Cell::default(),
            surplus: RefCell::default(),
        }
    }

    fn has_room(&self) -> bool {
        let context = &self.table.context;
        context.capacity.admitted.load(Relaxed) < context.dispatcher.limits.connections
            && descriptors::has_room(Use::Connection)
    }

    /// Makes room for one more if that is needed, and returns whether there is room then.
    pub fn admit(&self) -> bool {
        // Other uses may have taken descriptors past the connections' share, so one may not be enough.
        while !self.has_room() {
            if !self.close_longest_idle() {
                return false;
            }
        }
        true
    }

    /// Whether another can be accepted, if only as surplus.
    pub fn can_accept(&self) -> bool {
        self.table.context.capacity.surplus.load(Relaxed) < SURPLUS_LIMIT
            || self.has_room()
            || self.clear_surplus()
            || self.close_longest_idle()
    }

    /// Admits a surplus connection after all, if room has come since it was accepted.
    #[cold]
    pub fn reconsider(&self, connection: &mut Connection) {
        if self.has_room() {
            connection.is_surplus = false;
            self.table.context.capacity.surplus.fetch_sub(1, Relaxed);
            self.table.context.capacity.admitted.fetch_add(1, Relaxed);
        }
    }

    pub fn note_surplus(&self, tag: u32) {
        let mut surplus = self.surplus.borrow_mut();
        surplus.retain(|&other| other != tag && self.table.is_surplus(other));
        surplus.push(tag);
    }

    /// A flood in the backlog passes through the few surplus places, so those must turn over quickly.
    /// Returns whether it closed any.
    #[cold]
    fn clear_surplus(&self) -> bool {
        let mut has_closed = false;
        for tag in self.surplus.take() {
            let is_surplus = self.table.is_surplus(tag);
            if is_surplus && self.close_if_expendable(tag) {
                has_closed = true;
            } else if is_surplus {
                self.surplus.borrow_mut().push(tag);
            }
        }
        has_closed
    }

    /// Returns whether it closed one.
    #[cold]
    pub fn close_longest_idle(&self) -> bool {
        let now = Time::recent();
        if self.candidates.borrow().is_empty() && now >= self.next_search.get() {
            self.search(now);
        }
        while let Some(tag) = self.next_candidate() {
            if self.close_if_expendable(tag) {
                return true;
            }
        }
        false
    }

    fn close_if_expendable(&self, tag: u32) -> bool {
        let (now, mut has_closed) = (Time::recent(), false);
        self.table.with(tag, |connection| {
            if self.expendable_for(connection, now).is_none() {
                return Ok(());
            }
            // Its request may have come since the loop last polled.
            connection.socket.assume_ready();
            let mut outcome = self.table.serve(connection);
            if outcome.is_ok() && self.expendable_for(connection, now).is_some() {
                self.table.context.dispatcher.stats.limit_fired(Limit::Connections);
                outcome = Err(Ending::MadeRoom);
            }
            has_closed = outcome.is_err();
            outcome
        });
        has_closed
    }

    fn next_candidate(&self) -> Option<u32> {
        self.candidates.borrow_mut().pop()
    }

    fn search(&self, now: Time) {
        let mut found = self.table.survey(|connection| {
            self.expendable_for(connection, now).filter(|_| !connection.is_surplus)
        });
        if found.len() < CANDIDATES {
            self.next_search.set(now + SEARCH_INTERVAL);
        }
        found.sort_unstable();
        let longest_idle = &found[found.len().saturating_sub(CANDIDATES)..];
        self.candidates.replace(longest_idle.iter().map(|&(_, tag)| tag).collect());
    }

    /// How long it has been idle, if that is long enough for it to be closed.
    fn expendable_for(&self, connection: &Connection, now: Time) -> Option<Duration> {
        let patience = match (connection.is_surplus, connection.phase) {
            (false, Phase::Idle) => IDLE_PATIENCE,
            (false, _) => SLOW_PATIENCE,
            (true, Phase::Idle) => IDLE_PATIENCE / SURPLUS_HASTE,
            (true, Phase::Lingering(_)) => Duration::ZERO,
            (true, _) => SLOW_PATIENCE / SURPLUS_HASTE,
        };
        connection.idle_time(now, &self.table.context).filter(|&time| time >= patience)
    }
}
