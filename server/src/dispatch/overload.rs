//! Noticing that clients give up while they wait.
//!
//! Once the oldest in a queue have waited longer than clients will, serving in order serves only those
//! that have left. A long queue alone does not show that, since clients may be patient.

use crate::time::Time;
use std::cell::Cell;
use std::time::Duration;

/// This many clients, each giving up soon after the one before, are not a coincidence.
const ENOUGH: u32 = 3;
/// How soon that is, and how long the overload is taken to last after the latest.
pub(super) const WINDOW: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(crate) struct GiveUps {
    count: Cell<u32>,
    /// When the count lapses.
    until: Cell<Time>,
}

impl GiveUps {
    pub fn record(&self, now: Time) {
        if now >= self.until.get() {
            self.count.set(0);
        }
        self.count.update(|count| count.saturating_add(1));
        self.until.set(now + WINDOW);
    }

    #[inline]
    pub fn show_overload(&self, now: Time) -> bool {
        self.count.get() >= ENOUGH && now < self.until.get()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_several_close_together_show_overload_and_that_lapses() {
        let at = |seconds| Time::default() + Duration::from_secs(seconds);
        let give_ups = GiveUps::default();
        for second in [0, 3, 6, 7] {
            give_ups.record(at(second));
            assert!(!give_ups.show_overload(at(second)));
        }
        give_ups.record(at(8));
        assert!(give_ups.show_overload(at(9)));
        assert!(!give_ups.show_overload(at(10)));
    }
}
