//! The jobs that wait on an [owner](crate::origin::Context::owner)'s behalf, and their order.
//!
//! Only users' jobs are concerned. A file job may be one step of a write, which must not be left out.

use super::exclusive::Line;
use super::workers::{Waiting, Work};
use crate::event_loop::Loop;
use crate::time::{nanos, real_nanos};
use crate::{Error, ErrorKind, lock};
use std::collections::{HashMap, VecDeque};
use std::panic::Location;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

/// The queues of the `Exclusive` values that one loop has given jobs to, by their addresses.
#[derive(Default)]
pub(super) struct Lines(HashMap<usize, Weak<Mutex<Line>>>);

impl Lines {
    pub fn add(&mut self, line: &Arc<Mutex<Line>>) {
        if self.0.len() == self.0.capacity() {
            self.0.retain(|_, line| line.strong_count() > 0);
        }
        self.0.entry(Arc::as_ptr(line).addr()).or_insert_with(|| Arc::downgrade(line));
    }
}

/// Calls `visit` with each queue that may have users' jobs of this loop.
fn for_each_queue(this: &Loop, mut visit: impl FnMut(&mut VecDeque<Waiting>)) {
    if this.remotes.promised() == 0 {
        return;
    }
    let Some(pool) = this.pool.pool.get() else { return };
    pool.workers().with_user_queue(&mut visit);
    for line in this.pool.lines.borrow().0.values().filter_map(Weak::upgrade) {
        visit(&mut lock(&line).jobs);
    }
}

/// The line that submitted `work`, if it is this owner's. Each loop numbers its owners by itself.
fn site_of(work: &dyn Work, this: &Loop, owner: u64) -> Option<&'static Location<'static>> {
    let origin = work.origin_on(&this.remotes.mailbox)?;
    (origin.context.owner == owner).then_some(origin.site)
}

/// Whether any job of this owner is waiting for a thread.
pub fn has_waiting_jobs(owner: u64) -> bool {
    let mut has_any = false;
    Loop::try_with(|this| {
        for_each_queue(this, |queue| {
            has_any |= queue.iter().any(|job| site_of(&*job.work, this, owner).is_some());
        });
    });
    has_any
}

/// Cancels this owner's waiting jobs, other than those that were submitted at the `spared` lines.
pub fn cancel_waiting_jobs(owner: u64, spared: &[&'static Location<'static>]) {
    let mut cancelled = Vec::new();
    Loop::try_with(|this| {
        let is_unwanted = |job: &Waiting| {
            site_of(&*job.work, this, owner).is_some_and(|site| !spared.contains(&site))
        };
        for_each_queue(this, |queue| {
            while let Some(position) = queue.iter().position(is_unwanted) {
                cancelled.extend(queue.remove(position));
            }
        });
    });
    for job in cancelled {
        job.work.reject(Error::of_kind(ErrorKind::Cancelled, "the job was cancelled"));
    }
}

/// Has the pool take the newest of users' jobs first, until none waits or `limit` has passed. When
/// the oldest have waited so long that nobody wants them, only that order does any good.
pub fn serve_newest_first(limit: Duration) {
    Loop::with(|this| {
        if let Some(pool) = this.pool.pool.get() {
            pool.workers().serve_newest_first_until(real_nanos() + nanos(limit));
        }
    });
}

/// Whether [`serve_newest_first`] is in effect.
pub fn serves_newest_first() -> bool {
    Loop::with(|this| this.pool.pool.get().is_some_and(|pool| pool.workers().serves_newest_first()))
}
