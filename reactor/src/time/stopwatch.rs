//! Real time, from the processor's time-stamp counter, which takes a third as long to read as
//! `Instant`. It is set by `Instant` every millisecond, so it cannot drift.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

const SET_EVERY: u64 = 1_000_000;

static START: LazyLock<(quanta::Clock, Instant)> =
    LazyLock::new(|| (quanta::Clock::new(), Instant::now()));

thread_local! {
    /// The counter and the time when the stopwatch was last set.
    static SET_AT: Cell<(u64, u64)> = const { Cell::new((0, 0)) };
    static LATEST: Cell<u64> = const { Cell::new(0) };
}

/// Nanoseconds since the process first asked, whatever a test clock says. It never goes back.
#[inline]
pub(crate) fn real_nanos() -> u64 {
    let counter = &START.0;
    let (count, (set_count, set_time)) = (counter.raw(), SET_AT.get());
    let since = counter.delta_as_nanos(set_count, count);
    let now = if since < SET_EVERY && count >= set_count { set_time + since } else { set() };
    LATEST.set(LATEST.get().max(now));
    LATEST.get()
}

#[cold]
fn set() -> u64 {
    let (counter, start) = &*START;
    let now = super::nanos(start.elapsed());
    SET_AT.set((counter.raw(), now));
    now
}

/// This thread's latest reading.
#[inline]
pub(crate) fn latest_nanos() -> u64 {
    LATEST.get()
}
