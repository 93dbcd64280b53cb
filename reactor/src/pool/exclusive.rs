//! A value that one pool job at a time may use.

use super::workers::{Waiting, Work, Workers};
use super::{Admission, Assignment, Lane, Pool, enqueue};
use crate::event_loop::Loop;
use crate::time::real_nanos;
use crate::{Error, Promise, Result, lock};
use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

/// A value that blocks, such as a SQLite connection, lent to one pool job at a time. Clones share
/// it, across loops too.
///
/// Jobs run in the order given. Unlike those that wait for a `Mutex`, they hold no thread meanwhile,
/// and they never wait for the pool's other jobs.
///
/// ```
/// use rondel_reactor::pool::Exclusive;
///
/// let journal = Exclusive::new(Vec::new());
/// journal.offload(|lines| Ok(lines.push("first")));
/// assert_eq!(journal.offload(|lines| Ok(lines.len())).wait()?, 1);
/// # Ok::<(), rondel_reactor::Error>(())
/// ```
pub struct Exclusive<T> {
    value: Arc<Mutex<T>>,
    line: Arc<Mutex<Line>>,
}

opaque_debug!(Exclusive<T>);

#[derive(Default)]
pub(super) struct Line {
    pub jobs: VecDeque<Waiting>,
    has_turn: bool,
}

impl<T: Send + 'static> Exclusive<T> {
    /// Takes the value.
    pub fn new(value: T) -> Self {
        Self { value: Arc::new(Mutex::new(value)), line: Arc::default() }
    }

    /// As [`offload`](super::offload), with the value. As many may wait as in the pool's own queue.
    #[track_caller]
    pub fn offload<R: Send + 'static>(
        &self,
        job: impl FnOnce(&mut T) -> Result<R> + Send + 'static,
    ) -> Promise<R> {
        let workers = match Pool::current() {
            Ok(pool) => pool.workers().clone(),
            Err(error) => return Promise::ready(Err(error)),
        };
        let value = self.value.clone();
        let (promise, work) = Assignment::of(move || job(&mut lock(&value)));
        Loop::with(|this| this.pool.lines.borrow_mut().add(&self.line));
        let mut line = lock(&self.line);
        if line.jobs.len() >= workers.queue_limit {
            drop(line);
            work.reject(workers.refusal(Lane::Exclusive));
            return promise;
        }
        line.jobs.push_back(Waiting { id: 0, since: real_nanos(), work });
        if !std::mem::replace(&mut line.has_turn, true) {
            drop(line);
            let turn = Turn { line: self.line.clone(), workers };
            enqueue(Lane::Exclusive, Admission::Always, Box::new(turn));
        }
        promise
    }
}

impl<T> Clone for Exclusive<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), line: self.line.clone() }
    }
}

/// A line's one place in the pool's queue.
struct Turn {
    line: Arc<Mutex<Line>>,
    workers: Arc<Workers>,
}

impl Work for Turn {
    fn run(self: Box<Self>) {
        // The line is empty if its jobs have been cancelled since it took this turn.
        let job = lock(&self.line).jobs.pop_front();
        if let Some(job) = job {
            job.work.run_caught();
        }
        let mut line = lock(&self.line);
        let next = line.jobs.front().map(|job| job.since);
        line.has_turn = next.is_some();
        drop(line);
        // This worker looks at the queue next, so none needs waking.
        if let Some(since) = next {
            self.workers.clone().push(Lane::Exclusive, Admission::Always, since, self);
        }
    }

    fn reject(self: Box<Self>, error: Error) {
        let Line { jobs, .. } = std::mem::take(&mut *lock(&self.line));
        jobs.into_iter().for_each(|job| job.work.reject(Error::new(error.to_string())));
    }
}
