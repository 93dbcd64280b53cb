//! Callbacks that run in every turn.

use super::Loop;
use super::threads::require_loop;
use crate::callback::recurring::Recurring;
use crate::origin::{Kind, Origin};
use crate::{Outcome, Result, queue_close};
use std::cell::RefCell;
use std::rc::Rc;

#[derive(Default)]
pub(crate) struct Hooks {
    pub idle: HookList,
    pub prepare: HookList,
    pub check: HookList,
}

#[derive(Default)]
pub(crate) struct HookList(RefCell<Vec<Hook>>);

impl HookList {
    pub fn is_empty(&self) -> bool {
        self.0.borrow().is_empty()
    }
}

/// An idle, prepare or check hook. Dropping the handle leaves it running.
#[derive(Clone)]
pub struct Hook(Rc<Entry>);

opaque_debug!(Hook);

type HookCallback = dyn FnMut(&Hook) -> Result<()>;

struct Entry {
    origin: Origin,
    list: fn(&Hooks) -> &HookList,
    callback: Recurring<HookCallback>,
}

impl Hook {
    #[track_caller]
    fn start<O: Outcome>(
        list: fn(&Hooks) -> &HookList,
        mut callback: impl FnMut(&Self) -> O + 'static,
    ) -> Self {
        require_loop();
        let hook = Self(Rc::new(Entry {
            origin: Origin::detached(Kind::Hook),
            list,
            callback: Recurring::new(Box::new(move |hook| callback(hook).into_result())),
        }));
        Loop::with(|this| list(&this.hooks).0.borrow_mut().push(hook.clone()));
        hook
    }

    /// Stops the hook at once.
    pub fn stop(&self) {
        self.0.callback.stop();
        Loop::try_with(|this| {
            (self.0.list)(&this.hooks).0.borrow_mut().retain(|hook| !hook.0.callback.is_stopped());
        });
    }

    /// Stops the hook, and runs `callback` in the close phase.
    #[track_caller]
    pub fn close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        self.stop();
        queue_close(callback);
    }
}

impl Loop {
    #[inline]
    pub(super) fn run_hooks(&self, list: &HookList) {
        if list.is_empty() {
            return;
        }
        let batch = list.0.borrow().clone();
        for hook in batch.into_iter().filter(|hook| !hook.0.callback.is_stopped()) {
            hook.0.origin.call(move || hook.0.callback.call(|callback| callback(&hook)));
        }
    }
}

/// Runs `callback` in the idle phase of every turn. It keeps the loop alive and awake.
#[track_caller]
pub fn on_idle<O: Outcome>(callback: impl FnMut(&Hook) -> O + 'static) -> Hook {
    Hook::start(|hooks| &hooks.idle, callback)
}

/// Runs `callback` just before every poll. It does not keep the loop alive.
#[track_caller]
pub fn on_prepare<O: Outcome>(callback: impl FnMut(&Hook) -> O + 'static) -> Hook {
    Hook::start(|hooks| &hooks.prepare, callback)
}

/// Runs `callback` in every check phase, after immediates. It does not keep the loop alive.
#[track_caller]
pub fn on_check<O: Outcome>(callback: impl FnMut(&Hook) -> O + 'static) -> Hook {
    Hook::start(|hooks| &hooks.check, callback)
}
