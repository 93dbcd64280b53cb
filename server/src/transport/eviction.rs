//! Freeing memory when the ledger is over its limit.

use super::connection::Connection;
use super::table::Table;
use crate::set_timeout;
use crate::time::Time;
use rondel_reactor::plumbing::memory::{Ledger, Level};
use std::cell::{Cell, RefCell};
use std::rc::{Rc, Weak};
use std::time::Duration;

/// A connection that holds less than this is not worth closing.
const WORTHWHILE: usize = 8 << 10;
/// One that has moved no bytes for this long is stalled.
const STALLED: Duration = Duration::from_millis(500);
/// How soon to look again, after finding nothing to free.
const PAUSE: Duration = Duration::from_millis(20);

thread_local! {
    /// The ledger belongs to the loop, and so concerns every server on it.
    static EVICTORS: RefCell<Vec<Weak<Evictor>>> = {
        Ledger::current().watch(relieve_all);
        RefCell::default()
    };
}

fn relieve_all() {
    let evictors = EVICTORS.with_borrow(Vec::clone);
    for evictor in evictors.iter().filter_map(Weak::upgrade) {
        evictor.relieve();
    }
}

pub(super) struct Evictor {
    table: Rc<Table>,
    /// During a pause, the amount in use at which it looks again at once.
    paused_below: Cell<Option<usize>>,
}

impl Evictor {
    pub fn new(table: Rc<Table>) -> Rc<Self> {
        let evictor = Rc::new(Self { table, paused_below: Cell::new(None) });
        EVICTORS.with_borrow_mut(|all| {
            all.retain(|other| other.strong_count() > 0);
            all.push(Rc::downgrade(&evictor));
        });
        evictor
    }

    #[inline]
    pub fn relieve(self: &Rc<Self>) {
        if self.table.context.ledger.level() > Level::Normal {
            self.evict_or_pause();
        }
    }

    #[cold]
    fn evict_or_pause(self: &Rc<Self>) {
        let ledger = &self.table.context.ledger;
        if self.paused_below.get().is_some_and(|mark| ledger.used() < mark) {
            return;
        }
        while self.evict() > 0 {
            if ledger.level() == Level::Normal {
                return;
            }
        }
        if self.paused_below.replace(Some(ledger.used() + ledger.limit() / 128)).is_some() {
            return;
        }
        let this = Rc::downgrade(self);
        let resume = move || {
            if let Some(evictor) = this.upgrade() {
                evictor.paused_below.set(None);
                evictor.relieve();
            }
        };
        set_timeout(PAUSE, resume).unref();
    }

    /// Frees this loop's share of what is over nine tenths of the limit, from the connections that
    /// have been still for longest. Returns how much that was.
    fn evict(&self) -> usize {
        let (context, now) = (&self.table.context, Time::recent());
        let (limit, loops) = (context.ledger.limit(), context.capacity.loops);
        let mut holders = self.table.survey(|connection: &Connection| {
            let holding = connection.holding().filter(|it| it.bytes >= WORTHWHILE)?;
            Some((holding.last_progress, holding.bytes))
        });
        holders.sort_unstable();
        let mut held: usize = holders.iter().map(|&((_, bytes), _)| bytes).sum();
        // One large response is the handler's own choice, so the liveliest is spared.
        holders.pop();

        let wanted = context.ledger.used().saturating_sub(limit / 10 * 9) / loops;
        let mut freed = 0;
        for ((last_progress, bytes), tag) in holders {
            // If this loop's connections hold little, the memory is in handlers or on other loops, and
            // cutting a client that is keeping up would not bring it back.
            let is_blameless = held < limit / loops / 32 && now.since(last_progress) < STALLED;
            if freed >= wanted || is_blameless {
                break;
            }
            self.table.with(tag, |connection| connection.evict(context));
            freed += bytes;
            held -= bytes;
        }
        freed
    }
}
