//! Counters and histograms that one thread writes and any thread reads.

use super::SECOND;
use crate::time::real_nanos;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

/// A count with one writer, which therefore needs no locked instruction.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds to the count. Only one thread at a time may do so.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.store(self.get().wrapping_add(amount), Relaxed);
    }

    /// The count.
    #[inline]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

const EDGES_IN_MICROS: [u64; 16] = [
    100, 250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
    1_000_000, 2_500_000, 5_000_000, 10_000_000,
];

/// Counts durations between fixed edges, from 100 µs to 10 s. It has one writer.
#[derive(Debug, Default)]
pub struct Histogram {
    sum: Counter,
    counts: [Counter; EDGES_IN_MICROS.len() + 1],
}

impl Histogram {
    /// Adds a duration in nanoseconds.
    #[inline]
    pub fn record(&self, nanos: u64) {
        // Most durations are short, so this beats a binary search.
        let bucket = EDGES_IN_MICROS.iter().take_while(|&&edge| nanos > edge * 1000).count();
        self.counts[bucket].add(1);
        self.sum.add(nanos);
    }

    /// The counts so far.
    pub fn buckets(&self) -> Buckets {
        let mut count = 0;
        let mut up_to = |bucket: usize| {
            count += self.counts[bucket].get();
            count
        };
        Buckets {
            at_most: std::array::from_fn(|i| (Duration::from_micros(EDGES_IN_MICROS[i]), up_to(i))),
            count: up_to(EDGES_IN_MICROS.len()),
            sum: Duration::from_nanos(self.sum.get()),
        }
    }
}

/// A reading of a [`Histogram`].
#[derive(Clone, Debug)]
pub struct Buckets {
    /// Each edge, and how many durations were no longer.
    pub at_most: [(Duration, u64); EDGES_IN_MICROS.len()],
    /// How many durations there were.
    pub count: u64,
    /// Their total.
    pub sum: Duration,
}

const WINDOWS: u64 = 6;
const WINDOW: u64 = 10 * SECOND;

/// The durations of the last 50 to 60 seconds, to two significant digits.
///
/// They age out by the clock and not by being read, so that readers cannot disturb each other.
#[derive(Default)]
pub struct Recent([Option<Window>; WINDOWS as usize]);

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

impl Recent {
    /// Adds durations, in whole microseconds, that have just ended.
    pub fn record_micros(&mut self, durations: &[u64]) {
        let now = crate::time::latest_nanos();
        for same in durations.chunk_by(u64::eq) {
            self.record_at(now, same[0].saturating_mul(1000), same.len() as u64);
        }
    }

    #[inline]
    pub(super) fn record_at(&mut self, now: u64, nanos: u64, count: u64) {
        let number = now / WINDOW;
        let window = self.0[(number % WINDOWS) as usize].get_or_insert_with(|| Window {
            number,
            durations: empty_histogram(),
            max: 0,
        });
        if window.number != number {
            window.durations.reset();
            (window.number, window.max) = (number, 0);
        }
        window.durations.saturating_record_n(nanos, count);
        window.max = window.max.max(nanos);
    }

    /// The percentiles as of now.
    pub fn quantiles(&self) -> Quantiles {
        self.quantiles_at(real_nanos())
    }

    fn quantiles_at(&self, now: u64) -> Quantiles {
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
    fn an_edge_belongs_to_the_bucket_below_it() {
        let histogram = Histogram::default();
        [100_000_000, 100_000_001, 60 * SECOND].into_iter().for_each(|n| histogram.record(n));
        let buckets = histogram.buckets();
        assert!(buckets.at_most.contains(&(Duration::from_millis(100), 1)));
        assert!(buckets.at_most.contains(&(Duration::from_secs(10), 2)));
        assert_eq!(buckets.count, 3);
    }

    #[test]
    fn recent_durations_age_out_by_the_clock_alone() {
        let mut recent = Recent::default();
        recent.record_at(SECOND, 5_000_000, 1);
        recent.record_at(31 * SECOND, 100, 99);
        for _ in 0..2 {
            let quantiles = recent.quantiles_at(59 * SECOND);
            assert_eq!((quantiles.p50.as_nanos(), quantiles.max.as_millis()), (100, 5));
        }
        assert_eq!(recent.quantiles_at(61 * SECOND).max.as_nanos(), 100);
        assert_eq!(recent.quantiles_at(91 * SECOND), Quantiles::default());
    }
}
