//! What is shared by a `Request`, its `Response` and their connection.
//!
//! A handler only writes here and wakes the connection. So a late answer cannot reach another
//! client, and the order in which answers are given does not matter.

use super::Reply;
use super::departure::Departure;
use super::failure::FailureState;
use crate::Result;
use crate::stats::Ending;
use rondel_reactor::origin::{Context, Origin};
use rondel_reactor::plumbing::SocketWaker;
use rondel_reactor::plumbing::drop_contained;
use slab::Slab;
use std::any::Any;
use std::cell::{Cell, RefCell, RefMut};
use std::rc::{Rc, Weak};

const SPARE_LIMIT: usize = 1024;
/// The status under which a request is counted if its client left unanswered, as in nginx.
pub(crate) const ABANDONED: u16 = 499;

thread_local! {
    static TABLE: RefCell<Table> = RefCell::default();
    static GENERATION: Cell<u32> = const { Cell::new(0) };
}

#[derive(Default)]
struct Table {
    /// Every exchange there is, so that a callback's context can lead back to one.
    all: Slab<Weak<Exchange>>,
    spare: Vec<Rc<Exchange>>,
}

named_enum! {
    /// Why a response or a connection came to an end.
    #[non_exhaustive]
    pub enum CloseReason {
        /// All of the answer was handed to the system.
        Finished = "finished",
        /// The client went away.
        ClientLeft = "client_left",
        /// The client or the handler took too long.
        TimedOut = "timed_out",
        /// The server is shutting down.
        ShuttingDown = "shutting_down",
        /// The server cut the connection: a stream failed, or a limit was passed.
        Cut = "cut",
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stage {
    /// A `Response` is out.
    Open,
    /// It was dropped unanswered. An error may yet say why.
    Dropped,
    /// Middleware read a body that had not come. It will run again, and what it does now is ignored.
    Suspended,
    /// An error waits for the error handler.
    Failed,
    Answered,
    /// The connection has taken the answer, or has gone.
    Taken,
}

pub(super) type SendHook = Box<dyn FnOnce(&mut Reply) -> Result<()>>;
pub(super) type CloseCallback = Box<dyn FnOnce(CloseReason) -> Result<()>>;
pub(super) type ShutdownCallback = Box<dyn FnOnce() -> Result<()>>;

pub(crate) struct Exchange {
    slot: u32,
    generation: Cell<u32>,
    pub stage: Cell<Stage>,
    /// Which `Response` may answer. An error makes a new one, and the old one idle.
    pub(super) ticket: Cell<u32>,
    waker: Cell<Option<SocketWaker>>,
    pub reply: RefCell<Reply>,
    /// Whether the client used HTTPS, for cookies that are set once the request is out of reach.
    pub is_https: Cell<bool>,
    has_extras: Cell<bool>,
    extras: RefCell<Extras>,
}

/// What most requests never need. A feature keeps its own state in `held` or `values`, under a type
/// of its own.
#[derive(Default)]
pub(super) struct Extras {
    pub hooks: Hooks,
    pub failure: FailureState,
    pub departure: Departure,
    /// These last until the close callbacks have run.
    values: Vec<Box<dyn Any>>,
    /// These are dropped as soon as the exchange ends.
    held: Vec<Box<dyn Any>>,
    pub closed: Option<CloseReason>,
    sent: Option<Sent>,
    /// The id that the callbacks of a disowned attempt still carry.
    former_id: Option<u64>,
}

#[derive(Default)]
pub(super) struct Hooks {
    pub on_send: Vec<(Origin, SendHook)>,
    pub on_close: Vec<(Origin, CloseCallback)>,
    pub on_shutdown: Vec<(Origin, ShutdownCallback)>,
}

/// How much of a response has been written.
#[derive(Clone, Copy)]
pub(crate) struct Sent {
    /// The status under which it was counted.
    #[cfg_attr(not(feature = "access-log"), expect(dead_code))]
    pub status: u16,
    pub body_bytes: u64,
}

impl Drop for Extras {
    fn drop(&mut self) {
        self.values.drain(..).for_each(drop_contained);
    }
}

impl Exchange {
    /// `spare` is one that [`end`](Self::end) gave back.
    #[inline(always)]
    pub fn begin(spare: Option<Rc<Self>>) -> Rc<Self> {
        let exchange = spare.unwrap_or_else(Self::take_spare);
        exchange.take_new_id();
        exchange
    }

    #[inline(always)]
    fn take_new_id(&self) {
        GENERATION.set(GENERATION.get().wrapping_add(1).max(1));
        self.generation.set(GENERATION.get());
    }

    /// Makes the errors of the callbacks that have been scheduled so far count for nothing.
    pub fn disown_callbacks(&self) {
        self.extras().former_id.get_or_insert(self.id());
        self.take_new_id();
    }

    #[inline(never)]
    fn take_spare() -> Rc<Self> {
        TABLE.with_borrow_mut(|table| {
            table.spare.pop().unwrap_or_else(|| Self::allocate(&mut table.all))
        })
    }

    #[cold]
    fn allocate(all: &mut Slab<Weak<Self>>) -> Rc<Self> {
        Rc::new_cyclic(|weak| Self {
            slot: all.insert(weak.clone()) as u32,
            generation: Cell::new(0),
            stage: Cell::new(Stage::Open),
            ticket: Cell::new(0),
            waker: Cell::new(None),
            reply: RefCell::default(),
            is_https: Cell::new(false),
            has_extras: Cell::new(false),
            extras: RefCell::default(),
        })
    }

    /// The weak id that callbacks carry in their context.
    #[inline]
    pub fn id(&self) -> u64 {
        u64::from(self.slot) << 32 | u64::from(self.generation.get())
    }

    pub fn find(id: u64) -> Option<Rc<Self>> {
        let id = id & !Context::SHIELDED;
        let exchange = TABLE.with_borrow(|table| table.all.get((id >> 32) as usize)?.upgrade())?;
        let is_its_id = exchange.id() == id || exchange.has(|extras| extras.former_id == Some(id));
        (id != 0 && is_its_id).then_some(exchange)
    }

    #[inline]
    pub fn has_extras(&self) -> bool {
        self.has_extras.get()
    }

    /// Keep the borrow brief, and run no user's code under it, a destructor included.
    pub(super) fn extras(&self) -> RefMut<'_, Extras> {
        self.has_extras.set(true);
        self.extras.borrow_mut()
    }

    /// Whether this is true of the extras, if there are any.
    #[inline]
    pub(super) fn has(&self, test: impl FnOnce(&Extras) -> bool) -> bool {
        self.has_extras() && test(&self.extras.borrow())
    }

    pub fn attach<T: 'static>(&self, value: T) {
        self.extras().values.push(Box::new(value));
    }

    pub fn value<T: Clone + 'static>(&self) -> Option<T> {
        self.extras.borrow().values.iter().rev().find_map(|value| value.downcast_ref()).cloned()
    }

    /// Keeps a value until it is [taken](Self::take), or the exchange ends.
    pub fn hold<T: 'static>(&self, value: T) {
        self.extras().held.push(Box::new(value));
    }

    pub fn holds<T: 'static>(&self) -> bool {
        self.has(|extras| extras.held.iter().any(|value| value.is::<T>()))
    }

    pub fn take<T: 'static>(&self) -> Option<T> {
        let held = &mut self.extras.borrow_mut().held;
        let position = held.iter().position(|value| value.is::<T>())?;
        held.swap_remove(position).downcast().ok().map(|value| *value)
    }

    #[cfg(feature = "access-log")]
    pub fn sent(&self) -> Sent {
        self.extras.borrow().sent.unwrap_or(Sent { status: ABANDONED, body_bytes: 0 })
    }

    /// Only a close callback could ask, so an exchange that has no extras keeps no record.
    #[inline]
    pub fn note_head_sent(&self, status: u16) {
        if self.has_extras() {
            self.extras().sent = Some(Sent { status, body_bytes: 0 });
        }
    }

    pub fn note_body_sent(&self, count: u64) {
        if let Some(sent) = &mut self.extras.borrow_mut().sent {
            sent.body_bytes += count;
        }
    }

    /// From now on, changes wake the connection. One that answers at once never needs this.
    pub fn wake_with(&self, waker: SocketWaker) {
        self.waker.set(Some(waker));
    }

    #[inline]
    pub fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake();
        }
    }

    /// Has the connection reset at once.
    pub fn cut(&self) {
        self.extras().failure.is_cut = true;
        self.wake();
    }

    pub fn is_cut(&self) -> bool {
        self.has(|extras| extras.failure.is_cut)
    }

    /// Makes the `Response` that is out idle, until [`reopen`](Self::reopen) allows a new one.
    pub fn suspend(&self) {
        self.ticket.update(|ticket| ticket.wrapping_add(1));
        self.stage.set(Stage::Suspended);
        self.wake();
    }

    pub fn reopen(&self) {
        if self.stage.get() == Stage::Suspended {
            self.stage.set(Stage::Open);
        }
    }

    /// Whether neither a response nor an error has been given.
    #[inline]
    pub fn is_unanswered(&self) -> bool {
        matches!(self.stage.get(), Stage::Open | Stage::Dropped | Stage::Suspended)
    }

    pub fn announce_shutdown(&self) {
        if self.has(|extras| !extras.hooks.on_shutdown.is_empty()) {
            let callbacks = std::mem::take(&mut self.extras().hooks.on_shutdown);
            for (origin, callback) in callbacks {
                origin.call(callback);
            }
        }
    }

    #[inline]
    pub fn awaits_close(&self) -> bool {
        self.has(|extras| !extras.hooks.on_close.is_empty())
    }

    /// Ends the exchange, and queues its close callbacks. If nothing else holds it, it is given back
    /// for another request.
    #[inline(always)]
    pub fn end(self: Rc<Self>, reason: CloseReason) -> Option<Rc<Self>> {
        if self.has_extras() || Rc::strong_count(&self) > 1 {
            self.close_extras(reason);
        }
        self.into_spare()
    }

    /// As [`end`](Self::end), leaving it for any connection's next request.
    pub fn close(self: Rc<Self>, reason: CloseReason) {
        Self::keep(self.end(reason));
    }

    #[inline(never)]
    fn close_extras(self: &Rc<Self>, reason: CloseReason) {
        self.stage.set(Stage::Taken);
        self.waker.set(None);
        let mut extras = self.extras();
        let reason = if extras.failure.is_timeout { CloseReason::TimedOut } else { reason };
        extras.closed = Some(reason);
        let Hooks { on_send, on_close, on_shutdown } = std::mem::take(&mut extras.hooks);
        let held = std::mem::take(&mut extras.held);
        drop(extras);
        let content = std::mem::take(&mut self.reply.borrow_mut().content);
        on_send.into_iter().for_each(drop_contained);
        on_shutdown.into_iter().for_each(drop_contained);
        drop_contained((held, content));
        match reason {
            CloseReason::Finished => self.stop_tracking_work(),
            _ => self.cancel_if_asked(),
        }
        for (origin, callback) in on_close {
            self.queue_close_callback(origin, callback, reason);
        }
    }

    /// The exchange is held until the callback has run, so that its values can still be found.
    pub(super) fn queue_close_callback(
        self: &Rc<Self>,
        origin: Origin,
        callback: CloseCallback,
        reason: CloseReason,
    ) {
        let exchange = self.clone();
        origin.queue_close(move || {
            callback(reason)?;
            Self::keep(exchange.into_spare());
            Ok(())
        });
    }

    #[inline(always)]
    fn into_spare(self: Rc<Self>) -> Option<Rc<Self>> {
        if Rc::strong_count(&self) > 1 {
            return None;
        }
        self.generation.set(0);
        self.stage.set(Stage::Open);
        self.is_https.set(false);
        self.waker.set(None);
        self.reply.borrow_mut().reset();
        if self.has_extras.replace(false) {
            self.extras.take();
        }
        Some(self)
    }

    pub fn keep(exchange: Option<Rc<Self>>) {
        // The table is gone if the thread is ending.
        let _ = TABLE.try_with(|table| {
            let spare = &mut table.borrow_mut().spare;
            if spare.len() < SPARE_LIMIT {
                spare.extend(exchange);
                return None;
            }
            // Dropping an exchange borrows the table, so that must wait until this borrow has ended.
            exchange
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // The table itself is gone if the thread is ending.
        let _ = TABLE.try_with(|table| table.borrow_mut().all.remove(self.slot as usize));
    }
}

impl From<Ending> for CloseReason {
    fn from(ending: Ending) -> Self {
        use Ending::*;
        match ending {
            Finished => Self::Finished,
            Client | Reset => Self::ClientLeft,
            IdleTimeout | HeadTimeout | BodyTimeout | WriteTimeout | HandshakeTimeout => {
                Self::TimedOut
            }
            Shutdown => Self::ShuttingDown,
            Refused | StreamFailed | Memory | TlsFailed | MadeRoom => Self::Cut,
        }
    }
}
