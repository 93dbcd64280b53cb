//! Dropping the work of an [owner](Context::owner) that nobody waits for any more.
//!
//! Any owner's waiting pool jobs can be dropped. Its tasks, bridged futures and the like are tracked
//! only inside a [`Scope`], since most owners never want those interrupted.

use crate::event_loop::Loop;
use crate::origin::{Context, Origin};
use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Weak;

/// Work that can be stopped part-way.
pub trait Cancel {
    /// Stops the work. Whatever waits for it fails with [`Cancelled`](crate::ErrorKind::Cancelled).
    fn cancel(&self);
}

#[derive(Default)]
pub(crate) struct Scopes(RefCell<HashMap<u64, Vec<Weak<dyn Cancel>>>>);

/// While it exists, the work that its owner begins is tracked. Dropping it lets that work go on.
#[derive(Debug)]
pub struct Scope {
    owner: u64,
}

impl Scope {
    /// Begins to track an owner's work.
    pub fn open(owner: u64) -> Self {
        Loop::with(|this| this.scopes.0.borrow_mut().insert(owner, Vec::new()));
        Self { owner }
    }

    /// Cancels all of it that is unfinished.
    pub fn cancel(self) {
        let work = Loop::try_with(|this| this.scopes.0.borrow_mut().remove(&self.owner));
        for work in work.flatten().unwrap_or_default().iter().filter_map(Weak::upgrade) {
            work.cancel();
        }
    }
}

impl Drop for Scope {
    fn drop(&mut self) {
        Loop::try_with(|this| this.scopes.0.borrow_mut().remove(&self.owner));
    }
}

/// Adds work to the scope of the running callback's owner, if that has one. `work` is called only then.
#[inline]
pub fn track(work: impl FnOnce() -> Weak<dyn Cancel>) {
    track_for(Origin::current().context, work);
}

#[inline]
pub(crate) fn track_for(context: Context, work: impl FnOnce() -> Weak<dyn Cancel>) {
    Loop::try_with(|this| {
        let mut scopes = this.scopes.0.borrow_mut();
        if !scopes.is_empty()
            && let Some(tracked) = scopes.get_mut(&context.owner)
        {
            // An endless stream may begin work for hours, so the list must not keep what has ended.
            if tracked.len() == tracked.capacity() {
                tracked.retain(|work| work.strong_count() > 0);
            }
            tracked.push(work());
        }
    });
}
