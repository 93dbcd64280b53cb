//! The loop: its phases, what keeps it alive, and how long it may sleep.

#[cfg(target_os = "linux")]
mod epoll;
pub(crate) mod hooks;
pub(crate) mod immediates;
pub(crate) mod poller;
pub(crate) mod remote;
pub(crate) mod threads;

use crate::callback::{Callback, Callbacks, Queue, panics};
use crate::health::meter::Meter;
use crate::health::{Handles, Phase};
use crate::origin::{Kind, Origin};
use crate::promise::Tasks;
use crate::time::Time;
use crate::time::timers::Timers;
use crate::{Error, Outcome, Result, log, pool};
use hooks::Hooks;
use immediates::Immediates;
use poller::Poller;
use remote::Remotes;
use std::cell::{Cell, RefCell};
use std::time::Duration;

thread_local! {
    static LOOP: Loop = Loop::default();
}

#[derive(Default)]
pub(crate) struct Loop {
    pub callbacks: Callbacks,
    pub timers: Timers,
    pub poller: Poller,
    pub immediates: Immediates,
    pub hooks: Hooks,
    pub remotes: Remotes,
    pub tasks: Tasks,
    pub scopes: crate::cancel::Scopes,
    pub pool: pool::Link,
    pub meter: Meter,
    pub services: Cell<usize>,
    closing: RefCell<Vec<Callback>>,
    running: Cell<bool>,
    has_run: Cell<bool>,
    stopping: Cell<bool>,
}

/// How to run the loop.
pub(crate) struct Plan<'a> {
    /// Whether a timers phase comes ahead of the first turn.
    pub timers_first: bool,
    /// Asked before each turn.
    pub goes_on: &'a mut dyn FnMut() -> bool,
    /// Asked before each wait in poll.
    pub may_sleep: &'a dyn Fn() -> bool,
}

impl Loop {
    #[inline]
    pub fn with<R>(use_loop: impl FnOnce(&Self) -> R) -> R {
        LOOP.with(use_loop)
    }

    /// For what destructors reach: does nothing once the thread is ending.
    #[inline]
    pub fn try_with<R>(use_loop: impl FnOnce(&Self) -> R) -> Option<R> {
        LOOP.try_with(use_loop).ok()
    }

    /// One turn, in the order of libuv 1.45 and later: timers come last, and once more ahead of
    /// the first turn.
    fn turn(&self, may_sleep: &dyn Fn() -> bool) -> Result<()> {
        self.phase(Phase::Pending, Self::run_pending);
        self.phase(Phase::Idle, |this| this.run_hooks(&this.hooks.idle));
        self.phase(Phase::Prepare, |this| this.run_hooks(&this.hooks.prepare));

        // An iteration runs from one wait to the next, so it is on record before the loop sleeps.
        self.end_iteration();
        let events = self.wait_for_events(self.poll_timeout(may_sleep()));
        self.meter.begin_iteration();
        let events = events?;

        self.phase(Phase::Poll, |this| {
            this.run_sockets(events);
            this.run_mailbox();
        });
        self.phase(Phase::Check, |this| {
            this.run_immediates();
            this.run_hooks(&this.hooks.check);
        });
        self.phase(Phase::Close, Self::run_closing);
        self.phase(Phase::Timers, Self::run_timers);
        Ok(())
    }

    #[inline]
    fn phase(&self, phase: Phase, run: impl FnOnce(&Self)) {
        run(self);
        self.pool.announce_jobs();
        self.meter.end_phase(phase);
    }

    fn is_alive(&self) -> bool {
        self.has_work_now()
            || self.poller.holds_loop()
            || self.timers.hold_loop()
            || self.remotes.hold_loop()
            || self.tasks.len() > 0
    }

    pub fn has_work_now(&self) -> bool {
        self.immediates.any()
            || self.poller.any_pending()
            || !self.hooks.idle.is_empty()
            || !self.closing.borrow().is_empty()
    }

    /// How long poll may sleep; `None` is until something happens.
    fn poll_timeout(&self, may_sleep: bool) -> Option<Duration> {
        if !may_sleep || self.stopping.get() || self.has_work_now() || !self.is_alive() {
            return Some(Duration::ZERO);
        }
        self.timers.next_deadline().map(|deadline| deadline.since(Time::now()))
    }

    fn run_closing(&self) {
        if !self.closing.borrow().is_empty() {
            self.closing.take().into_iter().rev().for_each(Callback::run);
        }
    }

    fn end_iteration(&self) {
        self.meter.end_iteration(Handles {
            timers: self.timers.len(),
            sockets: self.poller.len(),
            tasks: self.tasks.len(),
            remotes: self.remotes.len(),
        });
    }

    fn queues(&self) -> [&Queue; 3] {
        [&self.callbacks.ticks, &self.callbacks.microtasks, &self.immediates.queue]
    }

    pub fn has_service(&self) -> bool {
        self.services.get() > 0
    }

    pub fn is_running(&self) -> bool {
        self.running.get()
    }

    /// Sets the loop up, takes turns as `plan` says, and returns whether
    /// anything still keeps the loop alive.
    pub fn drive(&self, plan: Plan<'_>) -> Result<bool> {
        if self.running.get() {
            let advice = "a callback cannot run the loop or wait: use `then`, or `await` in a task";
            return Err(Error::new(advice).at(Origin::current().site));
        }
        self.pool.get()?;
        self.poller.open(&self.remotes)?;
        self.meter.start()?;
        panics::install_hook();

        self.running.set(true);
        self.has_run.set(true);
        self.callbacks.between.set(true);
        self.meter.begin_iteration();
        self.phase(Phase::Timers, |this| {
            this.drain();
            if plan.timers_first && this.is_alive() && !this.stopping.get() {
                this.run_timers();
            }
        });
        let mut result = Ok(());
        loop {
            while result.is_ok() && !self.stopping.get() && (plan.goes_on)() {
                result = self.turn(plan.may_sleep);
            }
            // A last iteration that was slow may have queued its stall callbacks.
            let had_work = self.has_work_now();
            self.end_iteration();
            if had_work == self.has_work_now() {
                break;
            }
            self.meter.begin_iteration();
        }
        self.callbacks.between.set(false);
        self.stopping.set(false);
        self.running.set(false);

        self.callbacks.fatal.take().map_or(result, Err).map(|()| self.is_alive())
    }

    fn drive_once(&self, may_sleep: bool) -> Result<bool> {
        let mut is_first = true;
        let goes_on = &mut || std::mem::take(&mut is_first) && self.is_alive();
        self.drive(Plan { timers_first: false, goes_on, may_sleep: &|| may_sleep })
    }

    /// Runs the loop for as long as it is alive and `is_waiting` holds.
    pub fn drive_while(&self, is_waiting: impl Fn() -> bool) -> Result<()> {
        let goes_on = &mut || is_waiting() && self.is_alive();
        self.drive(Plan { timers_first: true, goes_on, may_sleep: &is_waiting }).map(drop)
    }
}

/// Runs this thread's loop until nothing keeps it alive, or until [`stop`].
///
/// Timers, immediates, idle hooks, open sockets, pool jobs, tasks and [`Remote`](crate::Remote)s
/// keep it alive.
///
/// # Errors
/// The first error that no callback handled: see [`on_error`](crate::on_error).
pub fn run() -> Result<()> {
    let result = Loop::with(|this| this.drive_while(|| true));
    log::flush();
    result
}

/// Runs one turn, which may sleep until there is something to do. Returns whether anything still
/// keeps the loop alive.
pub fn run_once() -> Result<bool> {
    Loop::with(|this| this.drive_once(true))
}

/// Runs one turn without sleeping. Returns whether anything still keeps the loop alive.
pub fn run_nowait() -> Result<bool> {
    Loop::with(|this| this.drive_once(false))
}

/// Makes [`run`] return at the end of this turn. What is scheduled stays, for the next `run`.
pub fn stop() {
    Loop::try_with(|this| this.stopping.set(true));
}

/// Runs `callback` in the close phase, as the close callback of a handle that was just closed.
#[track_caller]
pub fn queue_close<O: Outcome>(callback: impl FnOnce() -> O + 'static) {
    Origin::here(Kind::Close).queue_close(callback);
}

impl Origin {
    /// As [`queue_close`], for a callback that was registered earlier, at this origin.
    pub fn queue_close<O: Outcome>(self, callback: impl FnOnce() -> O + 'static) {
        Callback::new(self, callback).queue_as_close();
    }
}

impl Callback {
    pub fn queue_as_close(self) {
        Loop::try_with(|this| this.closing.borrow_mut().push(self));
    }
}
