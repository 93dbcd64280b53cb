//! One value that comes later.

mod combine;
mod task;

pub use task::{AbortHandle, Shielded, shield, spawn};
pub(crate) use task::{TaskKey, Tasks, give_way};

use crate::callback::{report_later, thunk::Thunk};
use crate::event_loop::Loop;
use crate::event_loop::remote::Promised;
use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Outcome, Result, log};
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

/// The result of an operation under way. Give it a callback with [`then`](Self::then), or await it.
///
/// The operation goes on if the promise is dropped. An error that nobody took is then reported as
/// the error of the callback that made the promise.
///
/// ```
/// use rondel_reactor::{offload, run, spawn};
///
/// offload(|| Ok(20)).map(|n| Ok(n + 1)).on_ok(|n| println!("{n}"));
/// spawn(async {
///     println!("{}", offload(|| Ok(20)).await? + 1);
///     Ok(())
/// });
/// run()?;
/// # Ok::<(), rondel_reactor::Error>(())
/// ```
pub struct Promise<T>(Rc<Shared<T>>);

opaque_debug!(Promise<T>);

/// Settles a [`Promise`] on the loop's thread. Dropping it unsettled rejects the promise.
pub struct Resolver<T: 'static>(Option<Rc<Shared<T>>>);

opaque_debug!(Resolver<T>);

struct Shared<T> {
    /// Where the promise was made, until it has a callback; then the callback's.
    origin: Cell<Origin>,
    /// The task that will settle it; the default key if there is none.
    task: Cell<TaskKey>,
    state: RefCell<State<T>>,
}

struct State<T> {
    result: Option<Result<T>>,
    waiter: Option<Waiter<T>>,
}

enum Waiter<T> {
    Callback(Thunk<Result<T>>),
    Task(Waker),
}

impl<T: 'static> Promise<T> {
    /// A pending promise, and the means to settle it.
    #[track_caller]
    pub fn pending() -> (Self, Resolver<T>) {
        Self::with_origin(Origin::here(Kind::Promise))
    }

    /// A promise that already has its result.
    #[track_caller]
    pub fn ready(result: Result<T>) -> Self {
        Self(Shared::new(Origin::here(Kind::Promise), Some(result)))
    }

    pub(crate) fn with_origin(origin: Origin) -> (Self, Resolver<T>) {
        let shared = Shared::new(origin, None);
        (Self(shared.clone()), Resolver(Some(shared)))
    }

    pub(crate) fn awaiting_delivery(origin: Origin) -> (Self, Rc<dyn Promised>) {
        let shared = Shared::new(origin, None);
        (Self(shared.clone()), shared)
    }

    /// Runs `callback` with the result: in the poll phase for a pool job, otherwise as a microtask,
    /// and never from inside this call.
    #[track_caller]
    #[inline]
    pub fn then<O: Outcome>(self, callback: impl FnOnce(Result<T>) -> O + 'static) {
        let shared = self.0;
        shared.origin.set(Origin::here(shared.origin.get().kind));
        let build = || Waiter::Callback(Thunk::new(|result| callback(result).into_result()));
        // A task may have polled it before.
        if shared.state.borrow().waiter.is_some() {
            shared.state.borrow_mut().waiter = None;
        }
        shared.state.borrow_mut().waiter.get_or_insert_with(build);
        if shared.is_settled() {
            shared.queue_reaction();
        }
    }

    /// As [`then`](Self::then), for a value. An error counts as the callback's own, so in a server it
    /// becomes the request's answer.
    #[track_caller]
    #[inline]
    pub fn on_ok<O: Outcome>(self, callback: impl FnOnce(T) -> O + 'static) {
        self.then(|result| callback(result?).into_result());
    }

    /// Runs the loop until the promise settles. For `main` and tests, not for callbacks.
    ///
    /// # Errors
    /// The promise's error or the loop's; or the loop stopped, or had nothing left to do.
    #[track_caller]
    pub fn wait(self) -> Result<T> {
        Loop::with(|this| this.drive_while(|| !self.0.is_settled()))?;
        match self.0.take_result() {
            Some(result) => result,
            None => Err(Error::new("the loop ended with the promise still pending")),
        }
    }
}

impl<T> Future for Promise<T> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<T>> {
        if !self.0.is_settled() {
            self.0.state.borrow_mut().waiter = Some(Waiter::Task(cx.waker().clone()));
            return Poll::Pending;
        }
        std::task::ready!(give_way(cx));
        self.0.take_result().map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T: 'static> Resolver<T> {
    /// Settles the promise with a value.
    pub fn resolve(self, value: T) {
        self.settle(Ok(value));
    }

    /// Settles the promise with a value or an error.
    pub fn settle(mut self, result: Result<T>) {
        if let Some(shared) = self.0.take()
            && shared.settle(result)
        {
            shared.queue_reaction();
        }
    }
}

impl<T: 'static> Drop for Resolver<T> {
    #[inline]
    fn drop(&mut self) {
        if let Some(shared) = self.0.take() {
            Self::abandon(shared);
        }
    }
}

impl<T: 'static> Resolver<T> {
    #[cold]
    fn abandon(shared: Rc<Shared<T>>) {
        if Loop::try_with(|_| ()).is_none() {
            drop_at_thread_exit(shared);
        } else if shared.is_wanted() {
            let error = unsettled().at(shared.origin.get().site);
            Self(Some(shared)).settle(Err(error));
        }
    }
}

/// With no loop to queue on, each link of a chain drops the next. The end of a very long chain is
/// leaked, since the stack would overflow.
fn drop_at_thread_exit<T>(link: T) {
    thread_local! {
        static DEPTH: Cell<u32> = const { Cell::new(0) };
    }
    let depth = DEPTH.replace(DEPTH.get() + 1);
    if depth < 100 {
        drop(link)
    } else {
        std::mem::forget(link)
    }
    DEPTH.set(depth);
}

pub(crate) fn unsettled() -> Error {
    Error::of_kind(ErrorKind::Dropped, "a promise's sender was dropped without settling it")
}

impl<T> Shared<T> {
    fn new(origin: Origin, result: Option<Result<T>>) -> Rc<Self> {
        Rc::new(Self {
            origin: origin.into(),
            task: Cell::default(),
            state: RefCell::new(State { result, waiter: None }),
        })
    }

    fn is_settled(&self) -> bool {
        self.state.borrow().result.is_some()
    }

    fn take_result(&self) -> Option<Result<T>> {
        self.state.borrow_mut().result.take()
    }

    fn has_callback(&self) -> bool {
        matches!(self.state.borrow().waiter, Some(Waiter::Callback(_)))
    }

    /// Whether anybody could still take the result. The caller holds one reference itself.
    fn is_wanted(self: &Rc<Self>) -> bool {
        Rc::strong_count(self) > 1 || self.has_callback()
    }
}

impl<T: 'static> Shared<T> {
    /// Stores the result, and returns whether a callback is now due.
    #[inline]
    fn settle(&self, result: Result<T>) -> bool {
        self.state.borrow_mut().result = Some(result);
        if self.has_callback() {
            return true;
        }
        let waiter = self.state.borrow_mut().waiter.take();
        if let Some(Waiter::Task(waker)) = waiter {
            waker.wake();
        }
        false
    }

    #[inline]
    fn queue_reaction(self: Rc<Self>) {
        Loop::try_with(|this| {
            this.callbacks.push_microtask(self.origin.get(), move || self.react())
        });
    }

    /// The promise was given up for its callback, so nothing else can borrow its state meanwhile.
    fn react(self: Rc<Self>) -> Result<()> {
        let State { result, waiter } = &mut *self.state.borrow_mut();
        match (waiter, result.take()) {
            (Some(Waiter::Callback(callback)), Some(result)) => callback.call(result),
            _ => unreachable!("a reaction is queued once, with its callback and its result"),
        }
    }
}

impl<T: 'static> Promised for Shared<T> {
    fn origin(&self) -> Origin {
        self.origin.get()
    }

    fn deliver(self: Rc<Self>, value: Result<Box<dyn Any + Send>>) {
        let result =
            value.map(|value| *value.downcast().expect("a settler has its promise's type"));
        if !self.is_wanted() {
            // Nobody waits, but the value's destructor is a user's code too.
            self.origin.get().call(move || {
                self.settle(result);
                drop(self);
                Ok(())
            });
        } else if self.settle(result) {
            // Not as a microtask: Node runs a completion's ticks ahead of its microtasks.
            self.origin.get().call(|| self.react());
        }
    }
}

impl<T> Drop for Shared<T> {
    fn drop(&mut self) {
        if let Some(Err(error)) = self.take_result()
            && error.kind() != ErrorKind::Cancelled
            && !self.has_callback()
        {
            report_later(self.origin.get(), error);
        }
    }
}

/// For a result whose promise was settled by another: too late to act on, but not to be lost.
fn log_if_failed<T>(late: Result<T>) {
    if let Err(error) = late
        && error.kind() != ErrorKind::Cancelled
    {
        log::warn(format_args!(
            "after its promise had settled, {} got: {error:?}",
            Origin::current()
        ));
    }
}
