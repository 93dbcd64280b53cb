//! The pool's queues and threads.

use super::{Admission, JobKind, JobStats};
use crate::event_loop::remote::Mailbox;
use crate::event_loop::threads;
use crate::origin::Origin;
use crate::plumbing::Histogram;
use crate::time::real_nanos;
use crate::{Error, ErrorKind, lock};
use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

const THREAD_NAME: &str = "rondel-pool";

/// Values of `Exclusive` that can be in use at once, each on a thread of its own.
const EXCLUSIVE_THREADS: usize = 1024;
/// A thread beyond the pool's size ends after this long without a job.
const SPARE_THREAD_LIFE: Duration = Duration::from_secs(10);

/// A queue with a share of the threads that no other queue can take from it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Lane {
    File,
    Dns,
    User,
    Compression,
    Exclusive,
}

impl Lane {
    const ALL: [Self; 5] = [Self::File, Self::Dns, Self::User, Self::Compression, Self::Exclusive];

    /// What its jobs count as in errors and metrics.
    fn kind(self) -> JobKind {
        match self {
            Self::File | Self::Compression => JobKind::File,
            Self::Dns => JobKind::Dns,
            Self::User | Self::Exclusive => JobKind::User,
        }
    }
}

pub(super) trait Work: Send {
    fn run(self: Box<Self>);
    fn reject(self: Box<Self>, error: Error);

    /// Where it was submitted, if that was on the loop that has this mailbox.
    fn origin_on(&self, _mailbox: &Arc<Mailbox>) -> Option<Origin> {
        None
    }

    /// Only a result's destructor can panic here, if its loop has ended and cannot hear of it.
    fn run_caught(self: Box<Self>) {
        let _ = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| self.run()));
    }
}

pub(super) struct Waiting {
    pub id: u64,
    pub since: u64,
    pub work: Box<dyn Work>,
}

#[derive(Default)]
struct Jobs {
    queue: VecDeque<Waiting>,
    running: usize,
}

#[derive(Default)]
struct Totals {
    refused: u64,
    wait: Histogram,
    run: Histogram,
}

#[derive(Default)]
struct State {
    lanes: [Jobs; Lane::ALL.len()],
    totals: [Totals; JobKind::ALL.len()],
    last_served: usize,
    last_id: u64,
    /// Until this time, the newest of users' jobs goes first.
    newest_first_until: u64,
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
        lane: Lane,
        admission: Admission,
        now: u64,
        work: Box<dyn Work>,
    ) -> Option<u64> {
        let mut state = lock(&self.state);
        let is_full = state.lanes[lane as usize].queue.len() >= self.queue_limit;
        let refusal = if admission == Admission::Bounded && is_full {
            self.refuse(&mut state, lane)
        } else if state.threads == 0
            && let Err(error) = self.start_thread(&mut state)
        {
            Error::new(error).context("cannot start a pool thread")
        } else {
            state.last_id += 1;
            let id = state.last_id;
            state.lanes[lane as usize].queue.push_back(Waiting { id, since: now, work });
            return Some(id);
        };
        drop(state);
        work.reject(refusal);
        None
    }

    /// Counts a job that had no room, and gives its error.
    pub fn refusal(&self, lane: Lane) -> Error {
        self.refuse(&mut lock(&self.state), lane)
    }

    fn refuse(&self, state: &mut State, lane: Lane) -> Error {
        state.totals[lane.kind() as usize].refused += 1;
        let (limit, kind) = (self.queue_limit, lane.kind().name());
        Error::of_kind(ErrorKind::Busy, format!("the pool is full: {limit} {kind} jobs wait"))
    }

    pub fn remove(&self, lane: Lane, id: u64) -> Option<Box<dyn Work>> {
        let queue = &mut lock(&self.state).lanes[lane as usize].queue;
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
        } else {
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
    fn next_lane(&self, state: &State) -> Option<Lane> {
        let count = Lane::ALL.len();
        let mut in_turn = (1..=count).map(|step| Lane::ALL[(state.last_served + step) % count]);
        in_turn.find(|&lane| {
            let jobs = &state.lanes[lane as usize];
            !jobs.queue.is_empty() && jobs.running < self.share(lane, state)
        })
    }

    /// How many jobs of a lane may run now. It is always at least one.
    fn share(&self, lane: Lane, state: &State) -> usize {
        let running = |lane: Lane| state.lanes[lane as usize].running;
        match lane {
            Lane::File => self.size - running(Lane::User),
            Lane::User => (self.size - running(Lane::File)).clamp(1, self.size - 1),
            Lane::Dns | Lane::Compression => self.size / 2,
            Lane::Exclusive => EXCLUSIVE_THREADS,
        }
    }

    fn work(self: Arc<Self>) {
        threads::become_worker();
        let mut state = lock(&self.state);
        state.recruiting = false;
        let mut now = real_nanos();
        let mut has_idled_too_long = false;
        loop {
            if let Some(lane) = self.next_lane(&state) {
                let (index, kind) = (lane as usize, lane.kind() as usize);
                state.last_served = index;
                let job = state.take_job(lane, now).expect("the lane has a job");
                state.lanes[index].running += 1;
                state.totals[kind].wait.record(now.saturating_sub(job.since));
                self.recruit_and_unlock(state);

                job.work.run_caught();
                let began = std::mem::replace(&mut now, real_nanos());
                state = lock(&self.state);
                state.lanes[index].running -= 1;
                state.totals[kind].run.record(now - began);
                has_idled_too_long = false;
            } else if state.dismissed || (has_idled_too_long && state.threads > self.size) {
                state.threads -= 1;
                return;
            } else {
                state.idle += 1;
                if state.threads > self.size {
                    let wait = self.wake.wait_timeout(state, SPARE_THREAD_LIFE);
                    let (woken, outcome) = wait.unwrap_or_else(PoisonError::into_inner);
                    state = woken;
                    has_idled_too_long = outcome.timed_out();
                } else {
                    state = self.wake.wait(state).unwrap_or_else(PoisonError::into_inner);
                }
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

    pub fn with_user_queue(&self, visit: impl FnOnce(&mut VecDeque<Waiting>)) {
        visit(&mut lock(&self.state).lanes[Lane::User as usize].queue);
    }

    pub fn serve_newest_first_until(&self, time: u64) {
        lock(&self.state).newest_first_until = time;
    }

    pub fn serves_newest_first(&self) -> bool {
        real_nanos() < lock(&self.state).newest_first_until
    }

    pub fn waiting(&self, lane: Lane) -> usize {
        lock(&self.state).lanes[lane as usize].queue.len()
    }

    pub fn stats(&self, kind: JobKind) -> JobStats {
        let state = lock(&self.state);
        let totals = &state.totals[kind as usize];
        JobStats {
            waiting: state.lanes_of(kind).map(|jobs| jobs.queue.len()).sum(),
            running: state.lanes_of(kind).map(|jobs| jobs.running).sum(),
            refused: totals.refused,
            wait: totals.wait.buckets(),
            run: totals.run.buckets(),
        }
    }

    pub fn longest_wait(&self, kind: JobKind) -> Duration {
        let state = lock(&self.state);
        let since = state.lanes_of(kind).filter_map(|jobs| Some(jobs.queue.front()?.since)).min();
        Duration::from_nanos(since.map_or(0, |since| real_nanos().saturating_sub(since)))
    }
}

impl State {
    fn take_job(&mut self, lane: Lane, now: u64) -> Option<Waiting> {
        let queue = &mut self.lanes[lane as usize].queue;
        if lane != Lane::User || now >= self.newest_first_until {
            return queue.pop_front();
        }
        let newest = queue.pop_back();
        if queue.is_empty() {
            self.newest_first_until = 0;
        }
        newest
    }

    fn lanes_of(&self, kind: JobKind) -> impl Iterator<Item = &Jobs> {
        let lanes = Lane::ALL.into_iter().filter(move |lane| lane.kind() == kind);
        lanes.map(|lane| &self.lanes[lane as usize])
    }
}
