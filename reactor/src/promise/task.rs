//! Futures on the loop.

use super::{Promise, Resolver};
use crate::callback::panics;
use crate::cancel::{self, Cancel};
use crate::event_loop::Loop;
use crate::event_loop::remote::{Mailbox, Message};
use crate::origin::{self, Kind, Origin};
use crate::{Error, ErrorKind, Outcome, Result};
use slotmap::SlotMap;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::Location;
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker};

slotmap::new_key_type! { pub(crate) struct TaskKey; }

#[derive(Default)]
pub(crate) struct Tasks(RefCell<SlotMap<TaskKey, Rc<Task>>>);

impl Tasks {
    pub fn len(&self) -> usize {
        self.0.borrow().len()
    }

    pub fn origins(&self) -> Vec<Origin> {
        self.0.borrow().values().map(|task| task.origin.get()).collect()
    }

    pub fn drop_all(&self) {
        self.0.take().into_iter().for_each(panics::drop_contained);
    }
}

struct Task {
    origin: Cell<Origin>,
    future: Cell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    state: Cell<State>,
    address: Arc<Address>,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Waiting,
    Queued,
    Running,
    WokeItself,
    Done,
}

/// What a waker holds. It may travel to any thread; the task never does.
struct Address {
    mailbox: Arc<Mailbox>,
    key: TaskKey,
    in_mailbox: AtomicBool,
}

impl Wake for Address {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        let is_home = Loop::try_with(|this| Arc::ptr_eq(&this.remotes.mailbox, &self.mailbox));
        if is_home == Some(true) {
            Loop::with(|this| this.wake_task(self.key));
        } else if !self.in_mailbox.swap(true, Ordering::AcqRel) {
            self.mailbox.send(Message::Wake(self.key));
        }
    }
}

impl Loop {
    /// Handles a wake-up that came through the mailbox.
    pub(crate) fn wake_task_from_afar(&self, key: TaskKey) {
        if let Some(task) = self.tasks.0.borrow().get(key) {
            // A swap, to see what any waker did before it found the flag set.
            task.address.in_mailbox.swap(false, Ordering::AcqRel);
        }
        self.wake_task(key);
    }

    fn wake_task(&self, key: TaskKey) {
        let Some(task) = self.tasks.0.borrow().get(key).cloned() else { return };
        match task.state.get() {
            State::Waiting if self.callbacks.allow_task_step() => {
                task.origin.get().queue_microtask(task.step())
            }
            State::Waiting => {
                task.origin.get().queue_immediate(task.step());
            }
            State::Running => task.state.set(State::WokeItself),
            State::Queued | State::WokeItself | State::Done => {}
        }
    }
}

/// Puts off an await that is ready, if tasks have had their share of this drain.
pub(crate) fn give_way(cx: &Context<'_>) -> Poll<()> {
    if Origin::current().kind != Kind::Task || Loop::with(|this| this.callbacks.allow_task_step()) {
        return Poll::Ready(());
    }
    cx.waker().wake_by_ref();
    Poll::Pending
}

impl Task {
    fn step(self: Rc<Self>) -> impl FnOnce() -> Result<()> {
        self.state.set(State::Queued);
        || self.resume()
    }

    fn resume(self: Rc<Self>) -> Result<()> {
        // It may have been aborted while it was queued.
        let Some(mut future) = self.future.take() else { return Ok(()) };
        let waker = Waker::from(self.address.clone());
        self.state.set(State::Running);
        // It may also have been shielded, which what it schedules must inherit.
        self.origin.get().make_current();
        // The task's own panic rejects its promise. What is caught here comes from a destructor.
        let step = panics::catch(|| Ok(future.as_mut().poll(&mut Context::from_waker(&waker))));
        if !matches!(step, Ok(Poll::Pending)) || self.state.get() == State::Done {
            self.remove();
            return step.map(drop);
        }
        self.future.set(Some(future));
        if self.state.replace(State::Waiting) == State::WokeItself {
            self.origin.get().queue_immediate(self.step());
        }
        Ok(())
    }

    fn remove(&self) {
        self.state.set(State::Done);
        Loop::try_with(|this| this.tasks.0.borrow_mut().remove(self.address.key));
    }

    fn abort(&self) {
        self.remove();
        panics::drop_contained(self.future.take());
    }

    fn find(key: TaskKey) -> Option<Rc<Self>> {
        Loop::try_with(|this| this.tasks.0.borrow().get(key).cloned()).flatten()
    }
}

impl Cancel for Task {
    fn cancel(&self) {
        if self.origin.get().context.owner & origin::Context::SHIELDED == 0 {
            self.abort();
        }
    }
}

/// Aborts a task, from [`Promise::abort_handle`]. Dropping the handle leaves the task running.
///
/// ```
/// use rondel_reactor::{ErrorKind, sleep, spawn};
///
/// let task = spawn(async { sleep(std::time::Duration::from_secs(60)).await });
/// task.abort_handle().abort();
/// assert_eq!(task.wait().unwrap_err().kind(), ErrorKind::Cancelled);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct AbortHandle(TaskKey, PhantomData<*const ()>);

impl AbortHandle {
    /// Drops the task's future at its current `await`, unless it has finished. Its promise fails with
    /// [`ErrorKind::Cancelled`]. Operations that it had begun, such as pool jobs, go on.
    pub fn abort(self) {
        if let Some(task) = Task::find(self.0) {
            task.abort();
        }
    }
}

impl<T> Promise<T> {
    /// The means to abort the task whose promise this is. For a promise that did not come straight
    /// from [`spawn`], it does nothing.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle(self.0.task.get(), PhantomData)
    }
}

/// What a promise is waiting for, as far as cancelling is concerned.
#[derive(Debug)]
pub enum Shielded {
    /// A task, which with all that it schedules from now on is out of reach of its owner's scope.
    Task,
    /// A pool job that was submitted at this line.
    Job(&'static Location<'static>),
    /// Something else, such as a chain of promises, whose work cannot be told from its owner's other work.
    Unknown,
}

/// Keeps the work behind `promise` from being cancelled with its owner, as far as that is possible here.
pub fn shield<T>(promise: &Promise<T>) -> Shielded {
    let made_at = promise.0.origin.get();
    if let Some(task) = Task::find(promise.0.task.get()) {
        let mut shielded = task.origin.get();
        if shielded.context.owner != 0 {
            shielded.context.owner |= origin::Context::SHIELDED;
        }
        task.origin.set(shielded);
        Shielded::Task
    } else if made_at.kind == Kind::Pool {
        Shielded::Job(made_at.site)
    } else {
        Shielded::Unknown
    }
}

/// Settles a task's promise, and fails it as cancelled if the task is dropped first.
struct Completion<T: 'static>(Option<Resolver<T>>);

impl<T> Completion<T> {
    fn settle(mut self, result: Result<T>) {
        if let Some(resolver) = self.0.take() {
            resolver.settle(result);
        }
    }
}

impl<T> Drop for Completion<T> {
    fn drop(&mut self) {
        // As its thread ends there is no loop, and nobody to tell.
        if let Some(resolver) = self.0.take()
            && Loop::try_with(|_| ()).is_some()
        {
            resolver.settle(Err(Error::of_kind(ErrorKind::Cancelled, "the task was aborted")));
        }
    }
}

/// Runs `future` on this thread's loop, which it keeps alive. It need not be `Send`, and its waker
/// works from any thread.
///
/// It starts and resumes as a microtask. It cannot starve the sockets: if it wakes itself, or once
/// tasks have taken 1,024 steps in one drain, it resumes in the next check phase.
#[track_caller]
pub fn spawn<T: 'static, O: Outcome<T>>(future: impl Future<Output = O> + 'static) -> Promise<T> {
    Origin::here(Kind::Task).spawn(future)
}

impl Origin {
    /// As [`spawn`], for a future that was written elsewhere, at this origin.
    pub fn spawn<T: 'static, O: Outcome<T>>(
        self,
        future: impl Future<Output = O> + 'static,
    ) -> Promise<T> {
        let (promise, resolver) = Promise::with_origin(self);
        let completion = Completion(Some(resolver));
        let future = async move {
            let mut future = pin!(future);
            let result = std::future::poll_fn(|cx| {
                let step = panics::catch(|| Ok(future.as_mut().poll(cx).map(O::into_result)));
                step.unwrap_or_else(|panic| Poll::Ready(Err(panic)))
            });
            completion.settle(result.await);
        };
        Loop::try_with(|this| {
            let key = this.tasks.0.borrow_mut().insert_with_key(|key| {
                let mailbox = this.remotes.mailbox.clone();
                Rc::new(Task {
                    origin: Cell::new(self),
                    future: Cell::new(Some(Box::pin(future))),
                    state: Cell::new(State::Waiting),
                    address: Arc::new(Address { mailbox, key, in_mailbox: AtomicBool::new(false) }),
                })
            });
            promise.0.task.set(key);
            cancel::track_for(self.context, || Rc::downgrade(&this.tasks.0.borrow()[key]) as _);
            this.wake_task(key);
        });
        promise
    }
}
