//! A clock that tests move by hand.

use super::{Time, real_nanos};
use crate::Result;
use crate::event_loop::{Loop, Plan};
use std::cell::Cell;
use std::marker::PhantomData;
use std::time::Duration;

/// Turns given to work that is ready, such as a chain of immediates, before time moves on.
const TURNS_PER_MOMENT: u32 = 1000;

thread_local! {
    /// All ones while real time counts, and zero while the clock is held. This spares a branch.
    static RUNNING: Cell<u64> = const { Cell::new(u64::MAX) };
    /// The time while the clock is held. Otherwise it is how far test clocks have put this thread
    /// ahead, so that time never goes back.
    static LEAD: Cell<u64> = const { Cell::new(0) };
}

#[inline]
pub(super) fn adjust(real: u64) -> Time {
    Time((real & RUNNING.get()).saturating_add(LEAD.get()))
}

pub(crate) fn is_frozen() -> bool {
    RUNNING.get() == 0
}

/// Moves a clock that is held.
pub(crate) fn skip(duration: Duration) {
    LEAD.set((Time(LEAD.get()) + duration).0);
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

opaque_debug!(TestClock);

impl TestClock {
    /// Stops the clock.
    ///
    /// # Panics
    /// If this thread already has a test clock.
    #[track_caller]
    #[must_use = "the clock runs again when this is dropped"]
    pub fn start() -> Self {
        assert!(!is_frozen(), "this thread already has a TestClock: use that one");
        LEAD.set(Time::now().0);
        RUNNING.set(0);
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
                    turns = 0;
                    quiet_turns = 0;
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
        LEAD.set(LEAD.get().saturating_sub(real_nanos()));
        RUNNING.set(u64::MAX);
    }
}
