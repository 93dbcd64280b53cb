//! Jobs that are steps of work under way, and so are never refused.

use super::{Admission, Lane, submit};
use crate::event_loop::Loop;
use crate::{Promise, Result};

/// Runs one step of a transfer as a file job. It waits its turn and is never refused, so the
/// caller must bound how many it has outstanding: one for each open transfer, say.
#[track_caller]
pub fn offload_transfer<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Promise<T> {
    submit(Lane::File, Admission::Always, job).0
}

/// Runs one step of compressing or decompressing, apart from all other work. It is never refused,
/// so a caller that can do without it should look at the [backlog](compression_backlog) first.
#[track_caller]
pub fn offload_compression<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> Promise<T> {
    submit(Lane::Compression, Admission::Always, job).0
}

/// How many jobs of [`offload_compression`] wait for a thread.
pub fn compression_backlog() -> usize {
    Loop::with(|this| {
        this.pool.pool.get().map_or(0, |pool| pool.workers().waiting(Lane::Compression))
    })
}

/// How many results other threads still owe this thread's loop: jobs and remote promises.
pub fn outstanding() -> usize {
    Loop::with(|this| this.remotes.promised())
}
