//! One request's life: shared by its `Request`, its `Response` and its connection.
//!
//! A handler only writes here and wakes the connection. So a late answer cannot reach another
//! client, and the order in which answers are given does not matter.

use super::{Headers, Reply, Switched};
use crate::stream::Reader;
use crate::{Error, Result};
use rondel_reactor::origin::Origin;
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
    /// An error waits for the error handler.
    Failed,
    Answered,
    /// The connection has taken the answer, or has gone.
    Taken,
}

pub(super) type SendHook = Box<dyn FnOnce(&mut Reply) -> Result<()>>;
pub(super) type CloseCallback = Box<dyn FnOnce(CloseReason) -> Result<()>>;
type ShutdownCallback = Box<dyn FnOnce() -> Result<()>>;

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

/// What most requests never need.
#[derive(Default)]
pub(crate) struct Extras {
    pub(super) on_send: Vec<(Origin, SendHook)>,
    pub(super) on_close: Vec<(Origin, CloseCallback)>,
    pub(super) on_shutdown: Vec<(Origin, ShutdownCallback)>,
    pub(super) values: Vec<Box<dyn Any>>,
    pub(super) error: Option<Error>,
    pub(super) dropped_in: Option<Origin>,
    pub(super) failures: u8,
    pub(super) closed: Option<CloseReason>,
    /// A streamed request body that the handler has not taken.
    pub body: Option<Reader>,
    /// The request's `Range` and `If-…` fields, kept for an answer that is a file.
    pub conditions: Headers,
    /// The request asks for another protocol, and is alone on its connection.
    pub may_switch: bool,
    /// What takes the connection over, if the answer is still 101 when it is written.
    pub protocol: Option<Box<Switched>>,
    pub takes_fin_as_leaving: bool,
    /// The handler's own callbacks write the body, so that their errors concern it.
    pub(super) is_live_stream: bool,
    /// The connection is to be reset at once.
    pub is_cut: bool,
    pub timed_out: bool,
    /// The status, once the answer's head has been written.
    pub status_sent: Option<u16>,
    pub body_bytes_sent: u64,
}

impl Drop for Extras {
    fn drop(&mut self) {
        self.values.drain(..).for_each(drop_contained);
    }
}

impl Exchange {
    /// `at_hand` is one that [`end`](Self::end) gave back.
    #[inline(always)]
    pub fn begin(at_hand: Option<Rc<Self>>) -> Rc<Self> {
        let exchange = at_hand.unwrap_or_else(Self::take_spare);
        GENERATION.set(GENERATION.get().wrapping_add(1).max(1));
        exchange.generation.set(GENERATION.get());
        exchange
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
        let exchange = TABLE.with_borrow(|table| table.all.get((id >> 32) as usize)?.upgrade())?;
        (id != 0 && exchange.id() == id).then_some(exchange)
    }

    #[inline]
    pub fn has_extras(&self) -> bool {
        self.has_extras.get()
    }

    /// Keep the borrow brief, and run no user's code under it, a destructor included.
    pub fn extras(&self) -> RefMut<'_, Extras> {
        self.has_extras.set(true);
        self.extras.borrow_mut()
    }

    /// Whether this is true of the extras, if there are any.
    #[inline]
    pub fn has(&self, test: impl FnOnce(&Extras) -> bool) -> bool {
        self.has_extras() && test(&self.extras.borrow())
    }

    pub fn attach<T: 'static>(&self, value: T) {
        self.extras().values.push(Box::new(value));
    }

    pub fn value<T: Clone + 'static>(&self) -> Option<T> {
        self.extras.borrow().values.iter().rev().find_map(|value| value.downcast_ref()).cloned()
    }

    /// The answer's status, and how much of its body has been written.
    #[cfg(feature = "access-log")]
    pub fn sent(&self) -> (u16, u64) {
        let extras = self.extras.borrow();
        (extras.status_sent.unwrap_or(ABANDONED), extras.body_bytes_sent)
    }

    #[cfg(feature = "files")]
    pub fn take_conditions(&self) -> Headers {
        std::mem::take(&mut self.extras.borrow_mut().conditions)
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

    pub fn cut(&self) {
        self.extras().is_cut = true;
        self.wake();
    }

    pub fn announce_shutdown(&self) {
        if self.has(|extras| !extras.on_shutdown.is_empty()) {
            let callbacks = std::mem::take(&mut self.extras().on_shutdown);
            callbacks.into_iter().for_each(|(origin, callback)| origin.call(callback));
        }
    }

    #[inline]
    pub fn awaits_close(&self) -> bool {
        self.has(|extras| !extras.on_close.is_empty())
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
        let reason = if extras.timed_out { CloseReason::TimedOut } else { reason };
        extras.closed = Some(reason);
        let on_close = std::mem::take(&mut extras.on_close);
        let on_send = std::mem::take(&mut extras.on_send);
        let on_shutdown = std::mem::take(&mut extras.on_shutdown);
        let unused = (extras.body.take(), extras.protocol.take());
        drop(extras);
        let content = std::mem::take(&mut self.reply.borrow_mut().content);
        on_send.into_iter().for_each(drop_contained);
        on_shutdown.into_iter().for_each(drop_contained);
        drop_contained((unused, content));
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
        origin.queue_close(move || callback(reason).map(|()| Self::keep(exchange.into_spare())));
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

    pub fn keep(mut exchange: Option<Rc<Self>>) {
        let _ = TABLE.try_with(|table| {
            let spare = &mut table.borrow_mut().spare;
            spare.extend(exchange.take_if(|_| spare.len() < SPARE_LIMIT));
        });
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        // The table itself is gone if the thread is ending.
        let _ = TABLE.try_with(|table| table.borrow_mut().all.remove(self.slot as usize));
    }
}
