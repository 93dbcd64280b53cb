//! Percentiles of the last minute.

use super::{Counter, SECOND};
use crate::lock;
use crate::time::{latest_nanos, real_nanos};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

const WINDOWS: u64 = 6;
const WINDOW: u64 = 10 * SECOND;

/// Durations under this many microseconds are counted without the lock.
const QUICK: usize = 64;

/// The durations of the last 50 to 60 seconds, rounded up to a microsecond and to two significant
/// digits. One thread writes, and any reads.
///
/// They age out by the clock and not by being read, so that readers cannot disturb each other.
pub struct Recent {
    /// Totals by microsecond. What they have gained since they were filed is the current window's.
    quick: [Counter; QUICK],
    current_window_ends: AtomicU64,
    filed: Mutex<(Windows, [u64; QUICK])>,
}

opaque_debug!(Recent);

impl Default for Recent {
    fn default() -> Self {
        Self {
            quick: std::array::from_fn(|_| Counter::default()),
            current_window_ends: AtomicU64::new(WINDOW),
            filed: Mutex::new((Windows::default(), [0; QUICK])),
        }
    }
}

impl Recent {
    /// Adds a duration, in nanoseconds, that has just ended.
    #[inline]
    pub fn record(&self, nanos: u64) {
        self.record_at(latest_nanos(), nanos);
    }

    #[inline(always)]
    fn record_at(&self, now: u64, nanos: u64) {
        let micros = nanos / 1000 + 1;
        match self.quick.get(micros as usize) {
            Some(total) if now < self.current_window_ends.load(Relaxed) => total.add(1),
            _ => self.record_under_lock(now, micros.saturating_mul(1000)),
        }
    }

    #[inline(never)]
    fn record_under_lock(&self, now: u64, nanos: u64) {
        let (windows, filed) = &mut *lock(&self.filed);
        if now >= self.current_window_ends.load(Relaxed) {
            self.file(windows, filed);
            self.current_window_ends.store((now / WINDOW + 1) * WINDOW, Relaxed);
        }
        windows.record_at(now, nanos, 1);
    }

    fn file(&self, windows: &mut Windows, filed: &mut [u64; QUICK]) {
        let when = self.current_window_ends.load(Relaxed) - 1;
        for ((total, filed), micros) in self.quick.iter().map(Counter::get).zip(filed).zip(0..) {
            if let gained @ 1.. = total - std::mem::replace(filed, total) {
                windows.record_at(when, micros * 1000, gained);
            }
        }
    }

    /// The percentiles as of now.
    pub fn quantiles(&self) -> Quantiles {
        self.quantiles_at(real_nanos())
    }

    fn quantiles_at(&self, now: u64) -> Quantiles {
        let (windows, filed) = &mut *lock(&self.filed);
        self.file(windows, filed);
        windows.quantiles_at(now)
    }
}

/// The same for one owner, and to the nanosecond.
#[derive(Default)]
pub(super) struct Windows([Option<Window>; WINDOWS as usize]);

struct Window {
    number: u64,
    durations: hdrhistogram::Histogram<u64>,
    /// Kept apart, since the histogram rounds and saturates.
    max: u64,
}

/// A reading of [`Recent`]. All are zero when nothing happened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[expect(missing_docs, reason = "each is the percentile that it names")]
pub struct Quantiles {
    pub p50: Duration,
    pub p99: Duration,
    pub p999: Duration,
    pub max: Duration,
}

fn empty_histogram() -> hdrhistogram::Histogram<u64> {
    hdrhistogram::Histogram::new_with_bounds(1, 600 * SECOND, 2).expect("the bounds are valid")
}

impl Windows {
    #[inline]
    pub fn record_at(&mut self, now: u64, nanos: u64, count: u64) {
        let number = now / WINDOW;
        let window = self.0[(number % WINDOWS) as usize].get_or_insert_with(|| Window {
            number,
            durations: empty_histogram(),
            max: 0,
        });
        if window.number != number {
            window.durations.reset();
            window.number = number;
            window.max = 0;
        }
        window.durations.saturating_record_n(nanos, count);
        window.max = window.max.max(nanos);
    }

    pub fn quantiles_at(&self, now: u64) -> Quantiles {
        let (mut all, mut max) = (empty_histogram(), 0);
        for window in self.0.iter().flatten().filter(|w| w.number + WINDOWS > now / WINDOW) {
            all.add(&window.durations).expect("the bounds are the same");
            max = max.max(window.max);
        }
        let at = |quantile| Duration::from_nanos(all.value_at_quantile(quantile).min(max));
        Quantiles { p50: at(0.5), p99: at(0.99), p999: at(0.999), max: Duration::from_nanos(max) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn recent_durations_age_out_by_the_clock_alone() {
        let recent = Recent::default();
        recent.record_at(SECOND, 5_000_000);
        (0..99).for_each(|_| recent.record_at(31 * SECOND, 100));
        for _ in 0..2 {
            let quantiles = recent.quantiles_at(59 * SECOND);
            assert_eq!((quantiles.p50.as_micros(), quantiles.max.as_millis()), (1, 5));
        }
        recent.record_at(39 * SECOND, 2500);
        assert_eq!(recent.quantiles_at(61 * SECOND).max.as_micros(), 3);
        recent.record_at(39 * SECOND, 7000);
        assert_eq!(recent.quantiles_at(91 * SECOND), Quantiles::default());
    }
}
