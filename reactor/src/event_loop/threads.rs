//! Work that is scheduled on the wrong thread.
//!
//! Every thread has a loop, but only some threads run theirs. Work that is given to any other would
//! never happen, so it is refused where that is certain, and logged where it shows only at the end.

use super::Loop;
use crate::callback::panics::drop_contained;
use crate::log;
use crate::origin::Origin;
use std::cell::Cell;

thread_local! {
    static IS_WORKER: Cell<bool> = const { Cell::new(false) };
}

/// Marks this thread as one of the pool's or of the bridge's, which never run a loop.
pub(crate) fn become_worker() {
    IS_WORKER.set(true);
}

/// Whether this thread belongs to the pool or to the bridge.
#[inline]
pub(crate) fn is_worker() -> bool {
    IS_WORKER.get()
}

/// Panics at the caller's line on a thread whose loop will never run.
#[track_caller]
#[inline]
pub(crate) fn require_loop() {
    if is_worker() {
        refuse();
    }
}

#[track_caller]
#[cold]
fn refuse() -> ! {
    panic!(
        "this needs the event loop, which does not run inside `offload` or `on_tokio`: return a \
         value and go on in `then`, or make a `Remote` on the loop and `post` to it from here"
    );
}

/// Whether this thread is inside [`run`](crate::run) or the like, as it is in any callback of its loop.
pub fn is_running() -> bool {
    Loop::try_with(Loop::is_running).unwrap_or(false)
}

impl Loop {
    fn waiting_work(&self) -> Vec<Origin> {
        let mut work = self.timers.origins();
        work.extend(self.tasks.origins());
        work.extend(self.remotes.origins());
        work.extend(self.poller.origins());
        for queue in self.queues() {
            work.extend(queue.borrow().iter().flatten().map(|callback| callback.origin));
        }
        work
    }
}

impl Drop for Loop {
    fn drop(&mut self) {
        if !self.has_run.get()
            && let [first, others @ ..] = &self.waiting_work()[..]
        {
            log::at_thread_exit(format_args!(
                "a thread ended without running its loop, so the {first} and {} more never ran: \
                 call `run` on that thread, or `post` the work to a `Remote` of a loop that runs",
                others.len()
            ));
        }
        // A panic that left a thread-local's destructor would abort the process.
        self.timers.drop_all();
        self.tasks.drop_all();
        self.remotes.drop_all();
        self.poller.drop_all();
        for queue in self.queues() {
            queue.take().into_iter().for_each(drop_contained);
        }
        self.closing.take().into_iter().for_each(drop_contained);
        drop_contained(std::mem::take(&mut self.hooks));
    }
}
