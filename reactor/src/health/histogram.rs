//! Counters and histograms that one thread writes and any thread reads.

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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::health::SECOND;

    #[test]
    fn an_edge_belongs_to_the_bucket_below_it() {
        let histogram = Histogram::default();
        [100_000_000, 100_000_001, 60 * SECOND].into_iter().for_each(|n| histogram.record(n));
        let buckets = histogram.buckets();
        assert!(buckets.at_most.contains(&(Duration::from_millis(100), 1)));
        assert!(buckets.at_most.contains(&(Duration::from_secs(10), 2)));
        assert_eq!(buckets.count, 3);
    }
}
