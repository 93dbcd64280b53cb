//! The two limits on a body that comes slowly: its pauses, and its average rate.

use crate::limits::Limits;
use crate::stats::Limit;
use crate::time::Time;
use std::time::Duration;

/// Only the time in which the server is waiting for the client counts.
#[derive(Default)]
pub(super) struct BodyClock {
    /// When the present wait began, if there is one.
    waiting_since: Option<Time>,
    /// The length of the earlier waits together.
    waited: Duration,
}

impl BodyClock {
    pub fn start(&mut self, now: Time) {
        self.waiting_since.get_or_insert(now);
    }

    /// Ends the wait, because data has come or is not wanted.
    pub fn stop(&mut self, now: Time) {
        if let Some(since) = self.waiting_since.take() {
            self.waited += now.since(since);
        }
    }

    /// When the present wait becomes too long, and by which limit.
    pub fn deadline(&self, received: u64, min_rate: u32, limits: &Limits) -> (Time, Limit) {
        let mut patience = (limits.body_timeout, Limit::BodyTimeout);
        if min_rate > 0 {
            let earned = Duration::from_millis(received.saturating_mul(1000) / u64::from(min_rate));
            let left = earned.max(limits.min_body_rate_grace).saturating_sub(self.waited);
            if left < limits.body_timeout {
                patience = (left, Limit::MinBodyRate);
            }
        }
        (self.waiting_since.unwrap_or(Time::NEVER) + patience.0, patience.1)
    }
}
