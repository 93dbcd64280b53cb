//! The loop's clock, and a clock for tests.

mod alarms;
mod stopwatch;
pub(crate) mod test_clock;
pub(crate) mod timers;

pub(crate) use stopwatch::{latest_nanos, real_nanos};
pub use test_clock::TestClock;

use std::ops::Add;
use std::time::Duration;

/// A moment on the loop's monotonic clock, which a [`TestClock`] can hold and move.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u64);

impl Time {
    /// Later than any other.
    pub const NEVER: Self = Self(u64::MAX);

    /// Reads the clock.
    #[inline]
    pub fn now() -> Self {
        test_clock::adjust(real_nanos())
    }

    /// The latest reading of the clock, which the loop takes when poll returns and after every
    /// callback. It costs next to nothing.
    #[inline]
    pub fn recent() -> Self {
        test_clock::adjust(latest_nanos())
    }

    /// The time from `earlier` to this moment, or zero.
    #[inline]
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.nanos_since(earlier))
    }

    /// As [`since`](Self::since), in nanoseconds.
    #[inline]
    pub fn nanos_since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// Saturates at [`Time::NEVER`].
impl Add<Duration> for Time {
    type Output = Self;

    #[inline]
    fn add(self, duration: Duration) -> Self {
        Self(self.0.saturating_add(nanos(duration)))
    }
}

#[inline]
pub(crate) fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}
