//! How busy the loop is, and which callback made it slow.
//!
//! An *iteration* is the work between one wait in poll and the next. One that takes longer than the
//! threshold, 100 ms unless [set](set_threshold), is a [`Stall`]: it is counted, logged and kept.
//!
//! ```
//! use rondel_reactor::{health::Health, run, set_immediate};
//! use std::time::Duration;
//!
//! let line = line!() + 1;
//! set_immediate(|| std::thread::sleep(Duration::from_millis(120)));
//! run()?;
//!
//! let stall = &Health::current().stalls()[0];
//! assert_eq!(stall.culprits[0].origin.site.line(), line);
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

mod beacon;
pub(crate) mod histogram;
pub(crate) mod meter;
pub(crate) mod recent;
mod stall;
mod watchdog;

pub use histogram::Buckets;
pub use recent::Quantiles;
pub use stall::{CallbackTime, OngoingStall, Stall};

use crate::event_loop::Loop;
use crate::origin::{Kind, Label, Origin};
use crate::time::{nanos, real_nanos};
use crate::{Outcome, lock};
use beacon::Beacon;
use histogram::{Counter, Histogram};
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

const SECOND: u64 = 1_000_000_000;
const STALLS_KEPT: usize = 64;
const SECONDS_KEPT: usize = 300;

/// The phases of a turn.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the crate's front page describes them")]
#[non_exhaustive]
pub enum Phase {
    Timers,
    Pending,
    Idle,
    Prepare,
    Poll,
    Check,
    Close,
}

impl Phase {
    /// The phases' names, in order. Arrays of time by phase follow it.
    pub const NAMES: [&str; 7] = ["timers", "pending", "idle", "prepare", "poll", "check", "close"];
}

/// What a loop holds, as of its latest iteration.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Handles {
    /// Timeouts and intervals.
    pub timers: usize,
    /// Connections, listeners and signal handlers.
    pub sockets: usize,
    /// Spawned futures.
    pub tasks: usize,
    /// Pool jobs, remote promises and [`Remote`](crate::Remote)s.
    pub remotes: usize,
}

/// A place in the program, as stalls are counted by it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    /// The label of the callback's context.
    pub label: Label,
    /// The callback's kind.
    pub kind: Kind,
    /// The compiler's path of the file.
    pub file: &'static str,
    /// The line that scheduled the callback.
    pub line: u32,
}

/// One second in which the loop did something.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Second {
    /// How many seconds ago it was.
    pub age: u64,
    /// The longest iteration that ended in it.
    pub longest: Duration,
    /// The time of those iterations, by [`Phase`].
    pub phases: [Duration; 7],
}

/// A loop's figures since it first ran.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Snapshot {
    /// The busy time of every iteration.
    pub iterations: Buckets,
    /// The busy time of the last minute's iterations.
    pub recent: Quantiles,
    /// How many iterations passed the threshold.
    pub slow_iterations: u64,
    /// Their total time.
    pub stalled: Duration,
    /// How many callbacks at each place were to blame for them.
    pub slow_callbacks: BTreeMap<Place, u64>,
    /// Busy time by [`Phase`].
    pub phases: [Duration; 7],
    /// How many callbacks have run.
    pub callbacks: u64,
    /// How long after its deadline each timer ran.
    pub timer_lateness: Buckets,
    /// What the loop holds.
    pub handles: Handles,
}

/// Reads a loop's health from any thread, even while the loop is stuck. Reading resets nothing.
#[derive(Clone)]
pub struct Health(Arc<Shared>);

opaque_debug!(Health);

#[derive(Default)]
struct Shared {
    beacon: Beacon,
    timer_lateness: Histogram,
    ledger: Mutex<Ledger>,
}

/// What is written once for each iteration.
#[derive(Default)]
struct Ledger {
    iterations: Histogram,
    recent: recent::Windows,
    phases: [u64; 7],
    callbacks: u64,
    handles: Handles,
    seconds: VecDeque<SecondEntry>,
    slow_iterations: u64,
    stalled: Duration,
    slow_callbacks: BTreeMap<Place, u64>,
    stalls: VecDeque<Stall>,
}

#[derive(Default)]
struct SecondEntry {
    number: u64,
    longest: u64,
    phases: [u64; 7],
}

impl Ledger {
    fn add_iteration(&mut self, now: u64, busy: u64, phases: &[u64; 7]) {
        self.iterations.record(busy);
        self.recent.record_at(now, busy, 1);
        let number = now / SECOND;
        if self.seconds.back().is_none_or(|second| second.number != number) {
            push_bounded(
                &mut self.seconds,
                SECONDS_KEPT,
                SecondEntry { number, ..Default::default() },
            );
        }
        let second = self.seconds.back_mut().expect("just made sure of one");
        second.longest = second.longest.max(busy);
        for (index, time) in phases.iter().enumerate() {
            self.phases[index] += time;
            second.phases[index] += time;
        }
    }

    fn add_stall(&mut self, stall: Stall) {
        self.slow_iterations += 1;
        self.stalled += stall.duration;
        for culprit in &stall.culprits {
            *self.slow_callbacks.entry(culprit.place()).or_default() += culprit.calls;
        }
        push_bounded(&mut self.stalls, STALLS_KEPT, stall);
    }
}

fn push_bounded<T>(queue: &mut VecDeque<T>, limit: usize, item: T) {
    if queue.len() == limit {
        queue.pop_front();
    }
    queue.push_back(item);
}

impl Health {
    /// The health of this thread's loop.
    pub fn current() -> Self {
        Loop::with(|this| Self(this.meter.shared.clone()))
    }

    /// The figures so far.
    pub fn snapshot(&self) -> Snapshot {
        let ledger = lock(&self.0.ledger);
        Snapshot {
            iterations: ledger.iterations.buckets(),
            recent: ledger.recent.quantiles_at(real_nanos()),
            slow_iterations: ledger.slow_iterations,
            stalled: ledger.stalled,
            slow_callbacks: ledger.slow_callbacks.clone(),
            phases: ledger.phases.map(Duration::from_nanos),
            callbacks: ledger.callbacks,
            timer_lateness: self.0.timer_lateness.buckets(),
            handles: ledger.handles,
        }
    }

    /// The latest 64 slow iterations, newest first.
    pub fn stalls(&self) -> Vec<Stall> {
        lock(&self.0.ledger).stalls.iter().rev().cloned().collect()
    }

    /// The seconds of the last five minutes in which an iteration ended, oldest first.
    pub fn history(&self) -> Vec<Second> {
        let now = real_nanos() / SECOND;
        let ledger = lock(&self.0.ledger);
        let seconds = ledger.seconds.iter().map(|second| Second {
            age: now.saturating_sub(second.number),
            longest: Duration::from_nanos(second.longest),
            phases: second.phases.map(Duration::from_nanos),
        });
        seconds.filter(|second| second.age < SECONDS_KEPT as u64).collect()
    }

    /// The iteration under way, if it has already passed the threshold.
    pub fn ongoing_stall(&self) -> Option<OngoingStall> {
        self.0.beacon.ongoing_stall()
    }

    /// The time above which an iteration is slow.
    pub fn threshold(&self) -> Duration {
        Duration::from_nanos(self.0.beacon.threshold())
    }
}

/// Sets the time above which an iteration of this thread's loop is slow. It is at least 1 ms.
pub fn set_threshold(threshold: Duration) {
    Loop::with(|this| this.meter.shared.beacon.set_threshold(nanos(threshold).max(1_000_000)));
}

/// Runs `callback` after each slow iteration of this thread's loop, in the next check phase.
#[track_caller]
pub fn on_stall<O: Outcome>(callback: impl Fn(&Stall) -> O + 'static) {
    let origin = Origin::detached(Kind::Listener);
    let listener = Rc::new(move |stall: &Stall| callback(stall).into_result());
    Loop::with(|this| this.meter.stall_listeners.borrow_mut().push((origin, listener)));
}

/// How long work that became ready during the previous iteration has waited, at most: that
/// iteration's time if the loop had no rest after it, plus this one's so far.
pub fn lag() -> Duration {
    Duration::from_nanos(Loop::with(|this| this.meter.lag()))
}

/// The origins of the tasks that this thread's loop has not finished.
pub fn tasks() -> Vec<Origin> {
    Loop::with(|this| this.tasks.origins())
}

/// Runs `scope`, and returns the longest single callback that this thread's loop ran during it.
pub fn longest_callback(scope: impl FnOnce()) -> Option<CallbackTime> {
    let outer = Loop::with(|this| this.meter.longest_ever.take());
    scope();
    Loop::with(|this| {
        let longest = this.meter.longest_ever.get();
        this.meter.longest_ever.set(outer.into_iter().chain(longest).max_by_key(|c| c.duration));
        longest
    })
}
