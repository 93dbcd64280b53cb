//! A callback that runs many times.

use super::panics;
use crate::Result;
use std::cell::{Cell, RefCell};

/// A handle's callback, which is dropped once it is stopped, even from inside itself. So it cannot
/// keep what it captured, perhaps that very handle, alive.
pub(crate) struct Recurring<F: ?Sized> {
    callback: RefCell<Option<Box<F>>>,
    stopped: Cell<bool>,
}

impl<F: ?Sized> Recurring<F> {
    pub fn new(callback: Box<F>) -> Self {
        Self { callback: RefCell::new(Some(callback)), stopped: Cell::new(false) }
    }

    pub fn call(&self, call: impl FnOnce(&mut F) -> Result<()>) -> Result<()> {
        let result =
            panics::catch(|| self.callback.borrow_mut().as_deref_mut().map_or(Ok(()), call));
        if self.is_stopped() {
            self.stop();
        }
        result
    }

    pub fn stop(&self) {
        self.stopped.set(true);
        if !self.is_running() {
            self.callback.take();
        }
    }

    pub fn is_stopped(&self) -> bool {
        self.stopped.get()
    }

    pub fn is_running(&self) -> bool {
        self.callback.try_borrow().is_err()
    }
}
