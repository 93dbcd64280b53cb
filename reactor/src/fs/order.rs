//! Keeps one loop's changes to a path in the order of their calls.
//!
//! A path has one pool job at a time. So however many changes wait for it, they take one place in
//! the pool's queue and one descriptor.

use super::Operation;
use crate::plumbing::offload_transfer;
use crate::{Error, ErrorKind, Promise, Resolver, Result};
use std::cell::RefCell;
use std::collections::{HashMap, VecDeque};
use std::io;
use std::path::{Path, PathBuf};

/// The memory that the waiting changes of one loop may hold. Past it, further ones are refused.
const WAITING_LIMIT: usize = 256 << 20;
/// What a waiting change costs beyond its contents.
const OVERHEAD: usize = 512;
/// Quick changes that share one trip to the pool.
const BATCH: usize = 256;

thread_local! {
    static QUEUES: RefCell<Queues> = RefCell::default();
}

#[derive(Default)]
struct Queues {
    /// A path is here while one of its changes is under way, with those that wait behind it.
    by_path: HashMap<PathBuf, VecDeque<Change>>,
    waiting_bytes: usize,
}

enum Change {
    Whole(Whole),
    /// Starts a change of many steps, which ends its turn itself.
    Stream(Box<dyn FnOnce(Turn)>),
}

type Work = Box<dyn FnOnce(&Path) -> io::Result<()> + Send>;

/// A change whose contents are all here.
struct Whole {
    operation: Operation,
    work: Work,
    pace: Pace,
    length: usize,
    resolver: Resolver<u64>,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pace {
    /// It only reaches the system's cache, so many can share a job.
    Quick,
    /// It waits for the disk.
    Slow,
}

/// The right to change a path.
pub(super) struct Turn(PathBuf);

/// Runs `work`, which writes `length` bytes, after the earlier changes to the same path.
#[track_caller]
pub(super) fn whole(
    operation: Operation,
    pace: Pace,
    length: usize,
    work: impl FnOnce(&Path) -> io::Result<()> + Send + 'static,
) -> Promise<u64> {
    let (promise, resolver) = Promise::pending();
    let has_room = QUEUES.with_borrow_mut(|queues| {
        let has_room = queues.waiting_bytes < WAITING_LIMIT;
        if has_room {
            queues.waiting_bytes += length + OVERHEAD;
        }
        has_room
    });
    if has_room {
        let path = operation.path.clone();
        let whole = Whole { operation, work: Box::new(work), pace, length, resolver };
        enqueue(&path, Change::Whole(whole));
    } else {
        let why = format!("{} MiB are already waiting to be written", WAITING_LIMIT >> 20);
        resolver.settle(Err(operation.explain(Error::of_kind(ErrorKind::Busy, why))));
    }
    promise
}

/// Calls `start` after the earlier changes to `path`. Later ones wait until it ends its turn.
pub(super) fn stream(path: &Path, start: impl FnOnce(Turn) + 'static) {
    enqueue(path, Change::Stream(Box::new(start)));
}

fn enqueue(path: &Path, change: Change) {
    // This makes `log` and `./log` one path, without touching the disk.
    let path = std::path::absolute(path).unwrap_or_else(|_| path.into());
    let was_idle = QUEUES.with_borrow_mut(|queues| {
        let was_idle = !queues.by_path.contains_key(&path);
        queues.by_path.entry(path.clone()).or_default().push_back(change);
        was_idle
    });
    if was_idle {
        Turn(path).end();
    }
}

impl Turn {
    /// Passes the turn to the next change, if there is one.
    pub fn end(self) {
        match self.take_if(|_| true) {
            None => drop(QUEUES.with_borrow_mut(|queues| queues.by_path.remove(&self.0))),
            Some(Change::Stream(start)) => start(self),
            Some(Change::Whole(first)) => {
                let batch = self.batch_from(first);
                self.run(batch);
            }
        }
    }

    fn take_if(&self, is_wanted: fn(&mut Change) -> bool) -> Option<Change> {
        QUEUES.with_borrow_mut(|queues| queues.by_path.get_mut(&self.0)?.pop_front_if(is_wanted))
    }

    fn batch_from(&self, first: Whole) -> Vec<Whole> {
        let limit = if first.pace == Pace::Quick { BATCH } else { 1 };
        let is_quick = |it: &mut Change| matches!(it, Change::Whole(it) if it.pace == Pace::Quick);
        let mut batch = vec![first];
        while batch.len() < limit
            && let Some(Change::Whole(next)) = self.take_if(is_quick)
        {
            batch.push(next);
        }
        batch
    }

    fn run(self, batch: Vec<Whole>) {
        let (mut steps, mut waiting) = (Vec::new(), Vec::new());
        for Whole { operation, work, length, resolver, .. } in batch {
            steps.push((operation, work));
            waiting.push((length, resolver));
        }
        let job = offload_transfer(move || {
            let outcomes = steps.into_iter().map(|(operation, work)| operation.perform(work));
            Ok(outcomes.collect::<Vec<Result<()>>>())
        });
        job.then(move |outcomes| {
            let freed: usize = waiting.iter().map(|(length, _)| length + OVERHEAD).sum();
            QUEUES.with_borrow_mut(|queues| queues.waiting_bytes -= freed);
            self.end();
            for (outcome, (length, resolver)) in outcomes?.into_iter().zip(waiting) {
                resolver.settle(outcome.map(|()| length as u64));
            }
            Ok(())
        });
    }
}
