//! How other threads reach a loop.

use super::Loop;
use super::threads::require_loop;
use crate::callback::panics;
use crate::callback::thunk::SendThunk;
use crate::origin::{Kind, Origin};
use crate::promise::TaskKey;
use crate::{Error, ErrorKind, Outcome, Promise, Result, lock};
use slotmap::SlotMap;
use std::any::Any;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::panic::Location;
use std::rc::Rc;
use std::sync::{Arc, Mutex, OnceLock};

/// Closures that may wait for one loop. Other messages are bounded by what they answer.
const POST_LIMIT: usize = 1 << 16;

slotmap::new_key_type! { pub(crate) struct PromiseKey; }

pub(crate) enum Message {
    Call(&'static Location<'static>, SendThunk),
    Settle(PromiseKey, Result<Box<dyn Any + Send>>),
    Wake(TaskKey),
    RemoteDropped,
}

#[derive(Default)]
pub(crate) struct Mailbox {
    inbox: Mutex<Inbox>,
    waker: OnceLock<mio::Waker>,
}

#[derive(Default)]
struct Inbox {
    messages: Vec<Message>,
    asleep: bool,
    closed: bool,
}

impl Mailbox {
    pub fn send(&self, message: Message) {
        // A loop that is gone needs no answers.
        let _ = self.send_within(usize::MAX, message);
    }

    fn send_within(&self, limit: usize, message: Message) -> Result<(), ErrorKind> {
        let mut inbox = lock(&self.inbox);
        if inbox.closed {
            return Err(ErrorKind::Closed);
        } else if inbox.messages.len() >= limit {
            return Err(ErrorKind::Busy);
        }
        inbox.messages.push(message);
        // Only the first message of a batch pays for a system call, and only if the loop sleeps.
        let asleep = std::mem::take(&mut inbox.asleep);
        drop(inbox);
        if asleep && let Some(waker) = self.waker.get() {
            waker.wake().expect("the loop's waker is open for as long as its mailbox");
        }
        Ok(())
    }
}

/// A promise of any type, waiting for its value from another thread.
pub(crate) trait Promised {
    fn origin(&self) -> Origin;
    fn deliver(self: Rc<Self>, value: Result<Box<dyn Any + Send>>);
}

#[derive(Default)]
pub(crate) struct Remotes {
    pub mailbox: Arc<Mailbox>,
    promised: RefCell<SlotMap<PromiseKey, Rc<dyn Promised>>>,
    handles: Cell<usize>,
    spare: Cell<Vec<Message>>,
}

impl Remotes {
    pub fn wake_with(&self, waker: mio::Waker) {
        self.mailbox.waker.get_or_init(|| waker);
    }

    pub fn len(&self) -> usize {
        self.handles.get() + self.promised()
    }

    pub fn hold_loop(&self) -> bool {
        self.len() > 0
    }

    pub fn promised(&self) -> usize {
        self.promised.borrow().len()
    }

    pub fn origins(&self) -> Vec<Origin> {
        self.promised.borrow().values().map(|promise| promise.origin()).collect()
    }

    pub fn drop_all(&self) {
        self.promised.take().into_iter().for_each(panics::drop_contained);
    }

    /// Tells senders to wake the loop, unless a message is already waiting.
    pub fn fall_asleep(&self) -> bool {
        let mut inbox = lock(&self.mailbox.inbox);
        inbox.asleep = inbox.messages.is_empty();
        inbox.asleep
    }
}

impl Drop for Remotes {
    fn drop(&mut self) {
        let mut inbox = lock(&self.mailbox.inbox);
        inbox.closed = true;
        let undelivered = std::mem::take(&mut inbox.messages);
        drop(inbox);
        undelivered.into_iter().for_each(panics::drop_contained);
    }
}

impl Loop {
    pub(super) fn run_mailbox(&self) {
        let remotes = &self.remotes;
        let mut batch = remotes.spare.take();
        {
            let mut inbox = lock(&remotes.mailbox.inbox);
            inbox.asleep = false;
            std::mem::swap(&mut inbox.messages, &mut batch);
        }
        for message in batch.drain(..) {
            match message {
                Message::Call(site, mut callback) => {
                    Origin { site, ..Origin::detached(Kind::Remote) }.call(|| callback.call())
                }
                Message::Settle(key, value) => {
                    if let Err(error) = &value
                        && error.kind() == ErrorKind::Panic
                    {
                        panics::record(error);
                    }
                    let promise = remotes.promised.borrow_mut().remove(key);
                    promise.expect("a settler sends once").deliver(value);
                }
                Message::Wake(task) => self.wake_task_from_afar(task),
                Message::RemoteDropped => remotes.handles.update(|count| count - 1),
            }
            self.drain();
        }
        remotes.spare.set(batch);
    }
}

/// Posts closures to a loop from any thread. The loop stays alive until every clone is dropped.
///
/// ```
/// use rondel_reactor::{Remote, run};
///
/// let remote = Remote::new();
/// std::thread::spawn(move || remote.post(|| println!("on the loop's thread")));
/// run()?;
/// # Ok::<(), rondel_reactor::Error>(())
/// ```
#[derive(Clone)]
pub struct Remote(Arc<Hold>);

struct Hold {
    mailbox: Arc<Mailbox>,
    keeps_loop_alive: bool,
}

impl Drop for Hold {
    fn drop(&mut self) {
        if self.keeps_loop_alive {
            self.mailbox.send(Message::RemoteDropped);
        }
    }
}

impl Remote {
    /// A handle to this thread's loop.
    #[expect(clippy::new_without_default, reason = "making one keeps the loop alive")]
    #[track_caller]
    pub fn new() -> Self {
        require_loop();
        Loop::with(|this| {
            this.remotes.handles.update(|count| count + 1);
            Self(Arc::new(Hold { mailbox: this.remotes.mailbox.clone(), keeps_loop_alive: true }))
        })
    }

    /// A handle to the same loop that does not keep it alive. What is posted after the loop has
    /// run out of work waits for the next [`run`](crate::run).
    #[must_use]
    pub fn unref(self) -> Self {
        Self(Arc::new(Hold { mailbox: self.0.mailbox.clone(), keeps_loop_alive: false }))
    }

    /// Runs `callback` in the loop's poll phase, after those posted before it.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`] while 65,536 are waiting; [`ErrorKind::Closed`] once the loop's thread
    /// has ended.
    #[track_caller]
    pub fn post<O: Outcome>(&self, callback: impl FnOnce() -> O + Send + 'static) -> Result<()> {
        let site = Location::caller();
        let message = Message::Call(site, SendThunk::new(|| callback().into_result()));
        self.0.mailbox.send_within(POST_LIMIT, message).map_err(|kind| {
            let why = if kind == ErrorKind::Busy { "its queue is full" } else { "it has ended" };
            Error::of_kind(kind, format!("cannot post to the loop: {why}")).at(site)
        })
    }
}

/// Settles a promise from any thread. Dropping it unsettled rejects the promise.
pub struct Settler<T> {
    address: Option<(Arc<Mailbox>, PromiseKey)>,
    site: &'static Location<'static>,
    value: PhantomData<fn(T)>,
}

opaque_debug!(Settler<T>);

impl<T: Send + 'static> Settler<T> {
    /// Sends the result to the promise's loop.
    pub fn settle(mut self, result: Result<T>) {
        self.send(|| result.map(|value| Box::new(value) as _));
    }
}

impl<T> Settler<T> {
    pub(crate) fn reports_to(&self, mailbox: &Arc<Mailbox>) -> bool {
        self.address.as_ref().is_some_and(|(own, _)| Arc::ptr_eq(own, mailbox))
    }

    fn send(&mut self, result: impl FnOnce() -> Result<Box<dyn Any + Send>>) {
        if let Some((mailbox, key)) = self.address.take() {
            mailbox.send(Message::Settle(key, result()));
        }
    }
}

impl<T> Drop for Settler<T> {
    fn drop(&mut self) {
        let site = self.site;
        self.send(|| Err(crate::promise::unsettled().at(site)));
    }
}

impl<T: Send + 'static> Promise<T> {
    /// A promise that another thread settles. It keeps the loop alive until then.
    ///
    /// ```
    /// use rondel_reactor::Promise;
    ///
    /// let (promise, settler) = Promise::remote();
    /// std::thread::spawn(move || settler.settle(Ok(7)));
    /// assert_eq!(promise.wait()?, 7);
    /// # Ok::<(), rondel_reactor::Error>(())
    /// ```
    #[track_caller]
    pub fn remote() -> (Self, Settler<T>) {
        Self::remote_from(Origin::here(Kind::Promise))
    }

    pub(crate) fn remote_from(origin: Origin) -> (Self, Settler<T>) {
        let (promise, promised) = Self::awaiting_delivery(origin);
        let address = Loop::try_with(|Loop { remotes, .. }| {
            (remotes.mailbox.clone(), remotes.promised.borrow_mut().insert(promised))
        });
        (promise, Settler { address, site: origin.site, value: PhantomData })
    }
}

opaque_debug!(Remote);
