//! The pool's queues and threads.

use super::{Admission, JobKind, JobStats};
use crate::health::Histogram;
use crate::time::real_nanos;
use crate::{Error, ErrorKind, lock};
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const THREAD_NAME: &str = "rondel-pool";

/// Whether this is a thread of any pool.
#[cfg(feature = "tokio")]
pub(crate) fn is_worker() -> bool {
    std::thread::current().name() == Some(THREAD_NAME)
}

pub(super) trait Work: Send {
    fn run(self: Box<Self>);
    fn reject(self: Box<Self>, error: Error);

    /// Only a result's destructor can panic here, if its loop has ended and cannot hear of it.
    fn run_caught(self: Box<Self>) {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.run()));
    }
}

struct Waiting {
    id: u64,
    since: u64,
    work: Box<dyn Work>,
}

#[derive(Default)]
struct Lane {
    queue: VecDeque<Waiting>,
    running: usize,
    refused: u64,
    wait: Histogram,
    run: Histogram,
}

#[derive(Default)]
struct State {
    lanes: [Lane; 3],
    last_served: usize,
    last_id: u64,
    threads: usize,
    idle: usize,
    /// A worker is on its way. It recruits the next one itself, so a batch costs the loop one wake.
    recruiting: bool,
    dismissed: bool,
}

pub(super) struct Workers {
    pub size: usize,
    pub queue_limit: usize,
    state: Mutex<State>,
    wake: Condvar,
}

impl Workers {
    pub fn new(size: usize, queue_limit: usize) -> Self {
        Self { size, queue_limit, state: Mutex::default(), wake: Condvar::new() }
    }

    /// Queues `work` and returns its id, or rejects it. Workers hear of it through `recruit`.
    pub fn push(
        self: &Arc<Self>,
        kind: JobKind,
        admission: Admission,
        now: u64,
        work: Box<dyn Work>,
    ) -> Option<u64> {
        let mut state = lock(&self.state);
        let lane = &mut state.lanes[kind as usize];
        let refusal = if admission == Admission::Bounded && lane.queue.len() >= self.queue_limit {
            self.refuse(lane, kind)
        } else if state.threads == 0
            && let Err(error) = self.start_thread(&mut state)
        {
            Error::new(error).context("cannot start a pool thread")
        } else {
            state.last_id += 1;
            let id = state.last_id;
            state.lanes[kind as usize].queue.push_back(Waiting { id, since: now, work });
            return Some(id);
        };
        drop(state);
        work.reject(refusal);
        None
    }

    /// Counts a job that had no room, and gives its error.
    pub fn refusal(&self, kind: JobKind) -> Error {
        self.refuse(&mut lock(&self.state).lanes[kind as usize], kind)
    }

    fn refuse(&self, lane: &mut Lane, kind: JobKind) -> Error {
        lane.refused += 1;
        let (limit, kind) = (self.queue_limit, kind.name());
        Error::of_kind(ErrorKind::Busy, format!("the pool is full: {limit} {kind} jobs wait"))
    }

    pub fn remove(&self, kind: JobKind, id: u64) -> Option<Box<dyn Work>> {
        let queue = &mut lock(&self.state).lanes[kind as usize].queue;
        let position = queue.binary_search_by_key(&id, |waiting| waiting.id).ok()?;
        queue.remove(position).map(|waiting| waiting.work)
    }

    pub fn recruit(self: &Arc<Self>) {
        self.recruit_and_unlock(lock(&self.state));
    }

    /// Wakes or starts one worker, if a job could begin and none is on its way.
    fn recruit_and_unlock(self: &Arc<Self>, mut state: MutexGuard<'_, State>) {
        if state.recruiting || self.next_lane(&state).is_none() {
            return;
        }
        if state.idle > 0 {
            state.recruiting = true;
            drop(state);
            self.wake.notify_one();
        } else if state.threads < self.size {
            // If the system has no thread to give, those that are running will get to the job.
            let _ = self.start_thread(&mut state);
        }
    }

    fn start_thread(self: &Arc<Self>, state: &mut State) -> io::Result<()> {
        let workers = self.clone();
        crate::start_thread(THREAD_NAME, Box::new(move || workers.work()))?;
        state.threads += 1;
        state.recruiting = true;
        Ok(())
    }

    /// The next lane in turn that has a job, and has not got its share of the threads.
    fn next_lane(&self, state: &State) -> Option<usize> {
        let [_, dns, user] = state.lanes.each_ref().map(|lane| lane.running);
        let spare_beyond_files = dns + user < self.size - 1;
        let may_start = [true, spare_beyond_files && dns < self.size / 2, spare_beyond_files];
        (1..=3)
            .map(|step| (state.last_served + step) % 3)
            .find(|&lane| may_start[lane] && !state.lanes[lane].queue.is_empty())
    }

    fn work(self: Arc<Self>) {
        let mut state = lock(&self.state);
        state.recruiting = false;
        let mut now = real_nanos();
        loop {
            if let Some(index) = self.next_lane(&state) {
                state.last_served = index;
                let lane = &mut state.lanes[index];
                let job = lane.queue.pop_front().expect("the lane has a job");
                lane.running += 1;
                lane.wait.record(now.saturating_sub(job.since));
                self.recruit_and_unlock(state);

                job.work.run_caught();
                let began = std::mem::replace(&mut now, real_nanos());
                state = lock(&self.state);
                state.lanes[index].running -= 1;
                state.lanes[index].run.record(now - began);
            } else if state.dismissed {
                state.threads -= 1;
                return;
            } else {
                state.idle += 1;
                state = self.wake.wait(state).unwrap_or_else(PoisonError::into_inner);
                state.idle -= 1;
                state.recruiting = false;
                now = real_nanos();
            }
        }
    }

    pub fn dismiss(&self) {
        lock(&self.state).dismissed = true;
        self.wake.notify_all();
    }

    pub fn stats(&self, kind: JobKind) -> JobStats {
        let lane = &lock(&self.state).lanes[kind as usize];
        JobStats {
            waiting: lane.queue.len(),
            running: lane.running,
            refused: lane.refused,
            wait: lane.wait.buckets(),
            run: lane.run.buckets(),
        }
    }

    pub fn longest_wait(&self, kind: JobKind) -> Duration {
        let since = lock(&self.state).lanes[kind as usize].queue.front().map(|job| job.since);
        Duration::from_nanos(since.map_or(0, |since| real_nanos().saturating_sub(since)))
    }
}
