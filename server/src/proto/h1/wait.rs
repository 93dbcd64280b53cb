//! A busy connection has one deadline, for the wait that matters most.

use crate::time::Time;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum WaitingFor {
    /// A stream's writer, which may be quiet for as long as it likes, or nothing at all.
    #[default]
    Nothing,
    Head,
    Body,
    /// A handler that has responded, to read more of the body.
    PausedBody,
    Handler,
    /// The client, to take its response.
    Reader,
}

#[derive(Default)]
pub(super) struct Wait {
    pub what: WaitingFor,
    /// When it began, or last saw progress.
    pub since: Time,
    /// How often the deadline has passed with no progress.
    pub misses: u32,
}

impl Wait {
    /// Goes on waiting for `what`, or begins to.
    pub fn go_on(&mut self, what: WaitingFor, now: Time) {
        if self.what != what {
            *self = Self { what, since: now, misses: 0 };
        }
    }

    /// Ends the wait if it is for `what`, so that the next one has its full time.
    #[inline]
    pub fn end(&mut self, what: WaitingFor) {
        if self.what == what {
            self.what = WaitingFor::Nothing;
        }
    }
}
