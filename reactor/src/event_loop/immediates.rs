//! The check phase's queue.

use super::Loop;
use crate::Outcome;
use crate::callback::Queue;
use crate::origin::{Kind, Origin};
use std::cell::Cell;
use std::marker::PhantomData;

#[derive(Default)]
pub(crate) struct Immediates {
    /// Its gaps let a serial number give a position.
    pub(super) queue: Queue,
    first_serial: Cell<u64>,
}

impl Immediates {
    pub fn any(&self) -> bool {
        !self.queue.borrow().is_empty()
    }
}

impl Loop {
    pub(super) fn run_immediates(&self) {
        let Immediates { queue, first_serial } = &self.immediates;
        let batch = queue.borrow().len();
        for _ in 0..batch {
            let next = queue.borrow_mut().pop_front().flatten();
            first_serial.update(|serial| serial + 1);
            if let Some(callback) = next {
                callback.run();
            }
        }
    }
}

impl Origin {
    #[inline]
    pub(crate) fn queue_immediate<O: Outcome>(
        self,
        callback: impl FnOnce() -> O + 'static,
    ) -> Immediate {
        let serial = Loop::try_with(|this| {
            let Immediates { queue, first_serial } = &this.immediates;
            self.push_to(queue, callback);
            first_serial.get() + queue.borrow().len() as u64 - 1
        });
        Immediate { serial: serial.unwrap_or_default(), on_this_thread: PhantomData }
    }
}

/// A callback waiting for the check phase. Dropping the handle leaves it waiting.
#[derive(Clone, Copy, Debug)]
pub struct Immediate {
    serial: u64,
    on_this_thread: PhantomData<*const ()>,
}

impl Immediate {
    /// Cancels the callback, unless it has run.
    pub fn clear(self) {
        Loop::try_with(|this| {
            let position = self.serial.checked_sub(this.immediates.first_serial.get())?;
            this.immediates.queue.borrow_mut().get_mut(position as usize)?.take()
        });
    }
}

/// Runs `callback` in the next check phase, which follows poll.
///
/// An immediate set by an immediate waits a whole turn, so long work split this way lets sockets
/// and timers through.
#[track_caller]
#[inline]
pub fn set_immediate<O: Outcome>(callback: impl FnOnce() -> O + 'static) -> Immediate {
    Origin::here(Kind::Immediate).queue_immediate(callback)
}
