//! What all of one server's connections share.

use crate::dispatch::{Admission, Dispatcher};
use crate::proto::h1::DateLine;
use crate::time::Time;
use rondel_reactor::plumbing::memory::{Charge, Ledger, Level};
use std::cell::{Cell, Ref, RefCell};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::{Duration, SystemTime};

/// A burst can take the ledger far past its limit before the loop that holds the memory gets to free
/// it. Refusing small requests would not help with that, so they are refused only once it has lasted.
const BURST: Duration = Duration::from_secs(2);

pub(super) struct Context {
    pub dispatcher: Dispatcher,
    pub ledger: Ledger,
    pub capacity: Arc<Capacity>,
    /// It is `NEVER` unless the ledger was at its critical level when this loop last looked.
    critical_since: Cell<Time>,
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
            critical_since: Cell::new(Time::NEVER),
            date: RefCell::new(DateLine::new(SystemTime::now())),
            date_expires: Cell::default(),
        }
    }

    /// Which requests there is memory for.
    #[inline]
    pub fn admission(&self, now: Time) -> Admission {
        let since = self.critical_since.replace(Time::NEVER);
        match self.ledger.level() {
            Level::Normal => Admission::All,
            Level::Full => Admission::Small,
            Level::Critical => {
                self.critical_since.set(since.min(now));
                let is_far_over = self.ledger.used() / 3 > self.ledger.limit() / 2;
                if is_far_over || now >= since + BURST {
                    Admission::NoMemory
                } else {
                    Admission::Small
                }
            }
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
