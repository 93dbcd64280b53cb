//! What all of one server's connections share.

use crate::dispatch::Dispatcher;
use crate::proto::h1::DateLine;
use crate::time::Time;
use rondel_reactor::plumbing::memory::{Charge, Ledger};
use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, SystemTime};

pub(super) struct Context {
    pub dispatcher: Dispatcher,
    pub ledger: Ledger,
    pub capacity: Arc<Capacity>,
    date: RefCell<DateLine>,
    date_expires: Cell<Time>,
}

/// A server's connections, counted over all the loops that run it.
pub(crate) struct Capacity {
    pub(super) loops: usize,
    /// Those that are within the limit.
    pub(super) admitted: AtomicUsize,
    /// Those that were accepted over the limit, to be told so.
    pub(super) surplus: AtomicUsize,
}

impl Capacity {
    pub fn for_loops(loops: usize) -> Arc<Self> {
        Arc::new(Self { loops, admitted: AtomicUsize::new(0), surplus: AtomicUsize::new(0) })
    }
}

/// A busy connection's entry in the memory ledger.
#[derive(Default)]
pub(super) struct Account {
    pub charge: Charge,
    /// When bytes last moved.
    pub last_progress: Time,
}

impl Account {
    #[inline]
    pub fn update(&mut self, memory: usize, has_progressed: bool) {
        if has_progressed || self.charge.get() == 0 {
            self.last_progress = Time::recent();
        }
        self.charge.set(memory);
    }
}

impl Context {
    pub fn new(dispatcher: Dispatcher, capacity: Arc<Capacity>) -> Self {
        Self {
            dispatcher,
            ledger: Ledger::current(),
            capacity,
            date: RefCell::new(DateLine::new(SystemTime::now())),
            date_expires: Cell::default(),
        }
    }

    #[inline]
    pub fn date(&self, now: Time) -> Ref<'_, DateLine> {
        if now >= self.date_expires.get() {
            self.refresh_date(now);
        }
        self.date.borrow()
    }

    #[cold]
    fn refresh_date(&self, now: Time) {
        // A handler can give another connection a turn, as a test client does, while the line is in use.
        let Ok(mut date) = self.date.try_borrow_mut() else { return };
        let wall = SystemTime::now();
        let past_second =
            wall.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().subsec_nanos();
        *date = DateLine::new(wall);
        self.date_expires.set(now + Duration::from_nanos(1_000_000_000 - u64::from(past_second)));
    }
}
