use super::{Time, real_nanos};
use crate::Result;
use crate::event_loop::{Loop, Plan};
use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

/// Turns given to work that is ready, such as a chain of immediates, before time moves on.
const TURNS_PER_MOMENT: u32 = 1000;

thread_local! {
    static FROZEN_AT: Cell<Option<Time>> = const { Cell::new(None) };
    /// How far past test clocks have put this thread ahead, so that time never goes back.
    static LEAD: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub(super) fn adjust(real: impl FnOnce() -> u64) -> Time {
    FROZEN_AT.get().unwrap_or_else(|| Time(real().saturating_add(LEAD.get())))
}

pub(crate) fn is_frozen() -> bool {
    FROZEN_AT.get().is_some()
}

pub(crate) fn skip(duration: Duration) {
    FROZEN_AT.set(FROZEN_AT.get().map(|now| now + duration));
}

/// Holds this thread's clock still until it is dropped.
///
/// Time then moves in two ways. [`advance`](Self::advance) moves it by a given amount. And where
/// the loop would sleep until a timer, it jumps there instead, unless a pool job or another
/// thread still owes it a result. Loop health is always measured in real time.
///
/// ```
/// use rondel_reactor::{set_interval, time::TestClock};
/// use std::{cell::Cell, rc::Rc, time::Duration};
///
/// let clock = TestClock::start();
/// let beats = Rc::new(Cell::new(0));
/// let counter = beats.clone();
/// set_interval(Duration::from_secs(60), move |_| counter.update(|n| n + 1));
/// clock.advance(Duration::from_secs(3600))?;
/// assert_eq!(beats.get(), 60);
/// # Ok::<(), rondel_reactor::Error>(())
/// ```
pub struct TestClock(PhantomData<*const ()>);

impl TestClock {
    /// Stops the clock.
    ///
    /// # Panics
    /// If this thread already has a test clock.
    #[track_caller]
    #[must_use = "the clock runs again when this is dropped"]
    pub fn start() -> Self {
        assert!(!is_frozen(), "this thread already has a TestClock: use that one");
        FROZEN_AT.set(Some(Time::now()));
        Self(PhantomData)
    }

    /// Runs the loop through `duration`, giving each timer its own moment. It does not wait for
    /// pool jobs.
    ///
    /// # Errors
    /// As [`run`](crate::run).
    pub fn advance(&self, duration: Duration) -> Result<()> {
        let end = Time::now() + duration;
        let (mut turns, mut quiet_turns) = (0, 0);
        Loop::with(|this| {
            let goes_on = &mut || {
                // A turn that had no events may still have written to a socket, so one more follows.
                let is_busy = turns == 0 || this.has_work_now() || this.poller.had_events();
                quiet_turns = if is_busy { 0 } else { quiet_turns + 1 };
                if turns >= TURNS_PER_MOMENT || quiet_turns >= 2 {
                    let next = this.timers.next_deadline().map_or(end, |next| next.min(end));
                    if Time::now() == end {
                        return false;
                    }
                    skip(next.since(Time::now()));
                    (turns, quiet_turns) = (0, 0);
                }
                turns += 1;
                true
            };
            this.drive(Plan { timers_first: true, goes_on, may_sleep: &|| false })
        })
        .map(drop)
    }
}

impl Drop for TestClock {
    fn drop(&mut self) {
        if let Some(now) = FROZEN_AT.take() {
            LEAD.set(now.0.saturating_sub(real_nanos()));
        }
    }
}
