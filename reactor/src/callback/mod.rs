//! Running one callback: its origin, its time, its error, and the drain that follows it.

pub(crate) mod panics;
pub(crate) mod recurring;
pub(crate) mod thunk;

use crate::event_loop::Loop;
use crate::origin::{Kind, Origin};
use crate::{Error, Result, log};
use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::rc::Rc;
use thunk::Thunk;

/// Task steps allowed in one drain; the rest wait for the check phase, so that sockets get a turn.
const TASK_BUDGET: u32 = 1024;

/// What a callback may return: nothing, or a [`Result`] so that it can use `?`.
#[diagnostic::on_unimplemented(
    message = "a callback cannot return `{Self}`",
    note = "end it with `;` to return `()`, or with `Ok(())` if it uses `?`"
)]
pub trait Outcome<T = ()> {
    /// The outcome as a result.
    fn into_result(self) -> Result<T>;
}

impl Outcome for () {
    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

/// So that a callback can end by setting a timer.
impl Outcome for crate::Timer {
    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

/// So that a callback can end by setting an immediate.
impl Outcome for crate::Immediate {
    #[inline]
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl<T> Outcome<T> for Result<T> {
    #[inline]
    fn into_result(self) -> Self {
        self
    }
}

/// A callback that waits in one of the loop's queues.
pub(crate) struct Callback {
    pub origin: Origin,
    work: Thunk,
}

impl Callback {
    #[inline(always)]
    pub fn new<O: Outcome>(origin: Origin, callback: impl FnOnce() -> O + 'static) -> Self {
        Self { origin, work: Thunk::new(|()| callback().into_result()) }
    }
}

/// Callbacks in order. One that has been cleared leaves a gap.
pub(crate) type Queue = RefCell<VecDeque<Option<Callback>>>;

impl Origin {
    /// Builds the callback in its place, since copying one that is just built stalls the processor.
    #[inline(always)]
    pub(crate) fn push_to<O: Outcome>(self, queue: &Queue, callback: impl FnOnce() -> O + 'static) {
        queue.borrow_mut().extend(std::iter::once_with(|| Some(Callback::new(self, callback))));
    }

    #[inline]
    pub(crate) fn queue_microtask<O: Outcome>(self, callback: impl FnOnce() -> O + 'static) {
        Loop::try_with(|this| this.callbacks.push_microtask(self, callback));
    }
}

type ErrorCallback = Rc<dyn Fn(Error, Origin)>;
type ErrorRouter = fn(Origin, Error);

#[derive(Default)]
pub(crate) struct Callbacks {
    pub ticks: Queue,
    pub microtasks: Queue,
    needs_drain: Cell<bool>,
    /// Whether the loop itself is running, rather than a callback or the top-level code.
    pub between: Cell<bool>,
    task_steps: Cell<u32>,
    pub error_router: Cell<Option<ErrorRouter>>,
    on_error: RefCell<Option<(Origin, ErrorCallback)>>,
    pub fatal: Cell<Option<Error>>,
}

impl Callbacks {
    #[inline(always)]
    pub fn push_microtask<O: Outcome>(
        &self,
        origin: Origin,
        callback: impl FnOnce() -> O + 'static,
    ) {
        self.needs_drain.set(true);
        origin.push_to(&self.microtasks, callback);
    }

    /// Takes one step from the tasks' budget for this drain, if any is left.
    pub fn allow_task_step(&self) -> bool {
        let steps = self.task_steps.get();
        self.task_steps.set(TASK_BUDGET.min(steps + 1));
        self.needs_drain.set(true);
        steps < TASK_BUDGET
    }
}

/// What was running when a callback began.
struct Caller {
    origin: Origin,
    /// Its time so far; `None` for the loop itself.
    own_time: Option<u64>,
}

impl Origin {
    /// Runs `callback` now, as a callback of this origin: it is timed, and its error or panic is
    /// reported. Ticks and microtasks drain after it, unless another callback is the caller.
    #[inline(always)]
    pub fn call<O: Outcome>(self, callback: impl FnOnce() -> O) {
        let Some(own_time) = Loop::try_with(|this| this.suspend_caller(self)) else { return };
        let caller = Caller { origin: self.make_current(), own_time };
        caller.resume(panics::catch(|| callback().into_result()));
    }
}

impl Caller {
    /// It is not generic, so that every callback shares one copy of it.
    #[inline(never)]
    fn resume(&self, result: Result<()>) {
        Loop::with(|this| {
            this.conclude(self.origin, result);
            match self.own_time {
                Some(own_time) => this.meter.resume(own_time),
                None => {
                    this.callbacks.between.set(true);
                    this.drain();
                }
            }
        });
    }
}

impl Callback {
    #[inline(always)]
    pub fn run(mut self) {
        self.origin.call(|| self.work.call(()));
    }
}

impl Loop {
    #[inline(always)]
    fn suspend_caller(&self, callee: Origin) -> Option<u64> {
        let own_time = (!self.callbacks.between.replace(false)).then(|| self.meter.suspend());
        self.meter.enter(callee);
        own_time
    }

    /// Runs `work` under `origin`, with no drain, and returns its own time in nanoseconds.
    #[inline(always)]
    pub(crate) fn invoke(&self, origin: Origin, work: impl FnOnce() -> Result<()>) -> u64 {
        self.meter.enter(origin);
        let outer = origin.make_current();
        let result = panics::catch(work);
        self.conclude(outer, result)
    }

    /// Ends the running callback, and returns its own time.
    #[inline(always)]
    fn conclude(&self, outer: Origin, result: Result<()>) -> u64 {
        let elapsed = self.meter.lap();
        if let Err(error) = result {
            self.report(Origin::current(), error);
        }
        self.meter.publish(outer);
        outer.make_current();
        elapsed
    }

    #[inline]
    pub(crate) fn drain(&self) {
        if self.callbacks.needs_drain.get() {
            self.drain_queues();
        }
    }

    #[inline(never)]
    fn drain_queues(&self) {
        let callbacks = &self.callbacks;
        let pop = |queue: &Queue| queue.borrow_mut().pop_front().flatten();
        callbacks.between.set(false);
        while callbacks.needs_drain.replace(false) {
            for queue in [&callbacks.ticks, &callbacks.microtasks] {
                while let Some(mut callback) = pop(queue) {
                    self.invoke(callback.origin, || callback.work.call(()));
                }
            }
        }
        callbacks.task_steps.set(0);
        callbacks.between.set(true);
    }

    #[cold]
    fn report(&self, origin: Origin, error: Error) {
        let callbacks = &self.callbacks;
        let router = callbacks.error_router.get().filter(|_| origin.context.owner != 0);
        let on_error = callbacks.on_error.borrow().clone();
        let delivery = panics::catch(|| {
            match (router, on_error) {
                (Some(router), _) => router(origin, error),
                (None, Some((own, on_error))) => {
                    own.make_current();
                    self.meter.enter(own);
                    on_error(error, origin);
                    self.meter.lap();
                }
                (None, None) if self.has_service() => log::failure(origin, &error),
                (None, None) if self.is_running() => self.fail(origin, error),
                (None, None) => report_later(origin, error),
            }
            Ok(())
        });
        match delivery {
            Ok(()) => {}
            Err(panic) if self.has_service() => {
                log::error(format_args!("reporting an error of the {origin} failed: {panic:?}"));
            }
            Err(panic) => self.fail(origin, panic),
        }
    }

    /// Stops the loop. `run` can return only one error, so any others are logged.
    fn fail(&self, origin: Origin, error: Error) {
        let first = match self.callbacks.fatal.take() {
            Some(first) => {
                log::failure(origin, &error);
                first
            }
            None => error.context(origin),
        };
        self.callbacks.fatal.set(Some(first));
        crate::stop();
    }
}

/// Reports an error that nobody took, from a place where no callback may be run.
pub(crate) fn report_later(origin: Origin, error: Error) {
    /// Logs the error if the loop never runs again.
    struct Undelivered(Origin, Option<Error>);

    impl Drop for Undelivered {
        fn drop(&mut self) {
            if let Some(error) = &self.1 {
                log::at_thread_exit(format_args!("{} failed: {error:?}", self.0));
            }
        }
    }

    let undelivered = Undelivered(origin, Some(error));
    origin.queue_microtask(move || {
        // Naming it whole moves it whole, so that its destructor runs only if this closure never does.
        let mut undelivered = undelivered;
        match undelivered.1.take() {
            Some(error) => Err(error),
            None => Ok(()),
        }
    });
}

/// Runs `callback` as soon as the running callback returns, ahead of microtasks.
///
/// As in Node, ticks that schedule ticks without end starve the loop.
#[track_caller]
pub fn next_tick<O: Outcome>(callback: impl FnOnce() -> O + 'static) {
    let origin = Origin::here(Kind::Tick);
    Loop::try_with(|Loop { callbacks, .. }| {
        callbacks.needs_drain.set(true);
        origin.push_to(&callbacks.ticks, callback);
    });
}

/// Runs `callback` once the running callback and all ticks are done.
#[track_caller]
pub fn queue_microtask<O: Outcome>(callback: impl FnOnce() -> O + 'static) {
    Origin::here(Kind::Microtask).queue_microtask(callback);
}

/// Gives `callback` every error that has no other owner, and keeps the loop going after it.
///
/// Without one, such an error stops the loop and is returned by [`run`](crate::run), unless a
/// [`Service`](crate::plumbing::Service) is running: then it is logged.
#[track_caller]
pub fn on_error(callback: impl Fn(Error, Origin) + 'static) {
    let origin = Origin::detached(Kind::Listener);
    Loop::with(|this| this.callbacks.on_error.replace(Some((origin, Rc::new(callback)))));
}

/// Sends the errors of callbacks that have an [owner](crate::origin::Context::owner) to `router`, ahead of
/// [`on_error`](crate::on_error). There is one router for each loop.
pub fn route_errors(router: fn(Origin, Error)) {
    Loop::with(|this| this.callbacks.error_router.set(Some(router)));
}
