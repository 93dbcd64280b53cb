//! mio's poll, with long waits kept by a timer that stays set from turn to turn. A timeout is set and
//! cancelled for every sleep, which costs a quiet server 2% of each request.

use crate::time::latest_nanos;
use mio::unix::SourceFd;
use mio::{Events, Interest, Registry, Token};
use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::time::Duration;

/// Like the mailbox's, it is no socket's key.
const TIMER: Token = Token(1);
/// A shorter wait is likely to be for another deadline each time.
const LONG: Duration = Duration::from_secs(1);
/// The timer is this early, so that it still serves when the same deadline is worked out again.
const MARGIN: Duration = Duration::from_millis(10);

pub(crate) struct Poll {
    poll: mio::Poll,
    timer: OwnedFd,
    /// In real time, while the timer is set.
    fires_at: Option<Duration>,
}

impl Poll {
    pub fn new() -> io::Result<Self> {
        let poll = mio::Poll::new()?;
        let timer = timerfd_create(TimerfdClockId::Monotonic, TimerfdFlags::CLOEXEC)?;
        poll.registry().register(&mut SourceFd(&timer.as_raw_fd()), TIMER, Interest::READABLE)?;
        Ok(Self { poll, timer, fires_at: None })
    }

    pub fn registry(&self) -> &Registry {
        self.poll.registry()
    }

    /// It may return early with an event of no socket's, as for a deadline that has been cleared.
    #[inline]
    pub fn poll(&mut self, events: &mut Events, timeout: Option<Duration>) -> io::Result<()> {
        let mut timeout = timeout;
        if let Some(wait) = timeout
            && wait >= LONG
            && self.fire_within(wait).is_some()
        {
            timeout = None;
        }
        self.poll.poll(events, timeout)?;
        if self.fires_at.is_some() && events.iter().any(|event| event.token() == TIMER) {
            self.fires_at = None;
        }
        Ok(())
    }

    fn fire_within(&mut self, wait: Duration) -> Option<()> {
        let due = Duration::from_nanos(latest_nanos()) + wait;
        if self.fires_at.is_none_or(|time| time > due) {
            let once = Itimerspec {
                it_interval: Default::default(),
                it_value: (wait - MARGIN).try_into().ok()?,
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::empty(), &once).ok()?;
            self.fires_at = Some(due - MARGIN);
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_long_wait_ends_though_a_later_one_was_set_before_it() -> io::Result<()> {
        let (mut poll, mut events) = (Poll::new()?, Events::with_capacity(1));
        assert!(poll.fire_within(Duration::from_nanos(u64::MAX)).is_some());
        for _ in 0..2 {
            poll.poll(&mut events, Some(LONG))?;
            assert!(!events.is_empty() && poll.fires_at.is_none());
        }
        Ok(())
    }
}
