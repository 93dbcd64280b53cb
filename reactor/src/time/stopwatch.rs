//! Real time, from the processor's time-stamp counter, which takes a third as long to read as
//! `Instant`. It is set by `Instant` every millisecond, so it cannot drift.

use std::cell::Cell;
use std::sync::LazyLock;
use std::time::Instant;

const SET_EVERY: u64 = 1_000_000;

static START: LazyLock<(quanta::Clock, Instant)> =
    LazyLock::new(|| (quanta::Clock::new(), Instant::now()));

thread_local! {
    static SETTING: Cell<Setting> = const { Cell::new(Setting { count: 0, time: 0, tick: 0, good_for: 0 }) };
    static LATEST: Cell<u64> = const { Cell::new(0) };
}

/// The counter and the time when the stopwatch was last set.
#[derive(Clone, Copy)]
struct Setting {
    count: u64,
    time: u64,
    /// Nanoseconds in 2³² ticks.
    tick: u64,
    /// The ticks until it is set again.
    good_for: u64,
}

/// Nanoseconds since the process first asked, whatever a test clock says. It never goes back.
#[inline]
pub(crate) fn real_nanos() -> u64 {
    let (count, setting) = (START.0.raw(), SETTING.get());
    let ticks = count.wrapping_sub(setting.count);
    let now = if ticks < setting.good_for {
        setting.time + ((ticks * setting.tick) >> 32)
    } else {
        set()
    };
    LATEST.set(LATEST.get().max(now));
    LATEST.get()
}

#[cold]
fn set() -> u64 {
    let (counter, start) = &*START;
    let tick = counter.delta_as_nanos(0, 1 << 32).max(1);
    let time = super::nanos(start.elapsed());
    SETTING.set(Setting { count: counter.raw(), time, tick, good_for: (SET_EVERY << 32) / tick });
    time
}

/// This thread's latest reading.
#[inline]
pub(crate) fn latest_nanos() -> u64 {
    LATEST.get()
}
