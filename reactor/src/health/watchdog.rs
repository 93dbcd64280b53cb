//! A thread that reports a stall while it lasts, since the loop may never get to.

use super::Shared;
use crate::log;
use crate::time::real_nanos;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::{self, Thread};
use std::time::Duration;

/// A stall is first reported at this many thresholds, then each time that its length doubles.
/// A shorter one is soon over, and gets one line then.
const PATIENCE: u64 = 5;
const SHORTEST_NAP: u64 = 10_000_000;

pub(super) struct Watchdog {
    thread: Thread,
    flags: Arc<Flags>,
}

#[derive(Default)]
struct Flags {
    asleep: AtomicBool,
    dismissed: AtomicBool,
}

impl Watchdog {
    pub fn start(shared: Arc<Shared>) -> io::Result<Self> {
        let flags = Arc::new(Flags::default());
        let theirs = flags.clone();
        let thread =
            crate::start_thread("rondel-watchdog", Box::new(move || watch(&shared, &theirs)))?;
        Ok(Self { thread, flags })
    }

    /// Called when the loop has become busy.
    #[inline]
    pub fn rouse(&self) {
        if self.flags.asleep.load(SeqCst) {
            self.flags.asleep.store(false, SeqCst);
            self.thread.unpark();
        }
    }
}

impl Drop for Watchdog {
    fn drop(&mut self) {
        self.flags.dismissed.store(true, SeqCst);
        self.thread.unpark();
    }
}

fn watch(shared: &Shared, flags: &Flags) {
    let beacon = &shared.beacon;
    let mut last_mark = 0;
    // The stall that was last reported, and its length then.
    let mut reported = (0, 0);
    while !flags.dismissed.load(SeqCst) {
        let patience = beacon.threshold().saturating_mul(PATIENCE).max(SHORTEST_NAP);
        let mut nap = patience;
        if let Some(since) = beacon.busy_since() {
            let busy = real_nanos().saturating_sub(since);
            let due = if reported.0 == since { 2 * reported.1 } else { patience };
            if busy < due {
                nap = patience.min(due - busy);
            } else if let Some(stall) = beacon.ongoing_stall() {
                log::warn(format_args!("{stall}"));
                reported = (since, busy);
            }
        } else if std::mem::replace(&mut last_mark, beacon.mark()) == last_mark {
            // The loop has rested for a whole nap, so sleep until it stirs.
            flags.asleep.store(true, SeqCst);
            if beacon.busy_since().is_none() {
                thread::park();
            }
            last_mark = 0;
            continue;
        }
        thread::park_timeout(Duration::from_nanos(nap));
    }
}
