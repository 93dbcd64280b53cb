//! Futures on the loop.

use super::Promise;
use crate::callback::panics;
use crate::event_loop::Loop;
use crate::event_loop::remote::{Mailbox, Message};
use crate::origin::{Kind, Origin};
use crate::{Outcome, Result};
use slotmap::SlotMap;
use std::cell::{Cell, RefCell};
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
        self.0.borrow().values().map(|task| task.origin).collect()
    }

    pub fn drop_all(&self) {
        self.0.take().into_iter().for_each(panics::drop_contained);
    }
}

struct Task {
    origin: Origin,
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
        let woke_locally = Loop::try_with(|this| {
            let is_home = Arc::ptr_eq(&this.remotes.mailbox, &self.mailbox);
            is_home.then(|| this.wake_task(self.key)).is_some()
        }) == Some(true);
        if !woke_locally && !self.in_mailbox.swap(true, Ordering::AcqRel) {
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
                task.origin.queue_microtask(task.step())
            }
            State::Waiting => _ = task.origin.queue_immediate(task.step()),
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
        let mut future = self.future.take().expect("a queued task has its future");
        let waker = Waker::from(self.address.clone());
        self.state.set(State::Running);
        // The task's own panic rejects its promise. What is caught here comes from a destructor.
        let step = panics::catch(|| Ok(future.as_mut().poll(&mut Context::from_waker(&waker))));
        if !matches!(step, Ok(Poll::Pending)) {
            self.state.set(State::Done);
            Loop::with(|this| this.tasks.0.borrow_mut().remove(self.address.key));
            return step.map(drop);
        }
        self.future.set(Some(future));
        if self.state.replace(State::Waiting) == State::WokeItself {
            self.origin.queue_immediate(self.step());
        }
        Ok(())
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
        let future = async move {
            let mut future = pin!(future);
            let result = std::future::poll_fn(|cx| {
                let step = panics::catch(|| Ok(future.as_mut().poll(cx).map(O::into_result)));
                step.unwrap_or_else(|panic| Poll::Ready(Err(panic)))
            });
            resolver.settle(result.await);
        };
        Loop::try_with(|this| {
            let key = this.tasks.0.borrow_mut().insert_with_key(|key| {
                let mailbox = this.remotes.mailbox.clone();
                Rc::new(Task {
                    origin: self,
                    future: Cell::new(Some(Box::pin(future))),
                    state: Cell::new(State::Waiting),
                    address: Arc::new(Address { mailbox, key, in_mailbox: AtomicBool::new(false) }),
                })
            });
            this.wake_task(key);
        });
        promise
    }
}
