//! What a handler holds. It only writes here and wakes the connection, as with a response.

use super::{Close, Message};
use crate::proto::websocket::{encode_close, encode_start};
use crate::push::fanout::{self, Subscriber, Subscription};
use crate::{Error, Outcome, Result};
use bytes::Bytes;
use rondel_reactor::origin::{Context, Kind, Origin};
use rondel_reactor::plumbing::{SocketWaker, WriteQueue};
use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

/// With this much unsent, `send` asks for a wait, and no more messages are read.
pub(super) const HIGH_WATER: usize = 128 << 10;

thread_local! {
/// An idle socket keeps no buffer, so the one that has just been emptied serves the next.
static SPARE_BUFFER: Cell<Vec<u8>> = const { Cell::new(Vec::new()) };
}

pub(super) fn keep_for_reuse(buffer: Vec<u8>) {
    if (1..=2 * HIGH_WATER).contains(&buffer.capacity()) {
        SPARE_BUFFER.set(buffer);
    }
}

/// One WebSocket. Clones are the same one, and dropping them leaves it open.
///
/// Its callbacks keep their route's name for stall reports. If one fails, the socket is closed: with
/// 1008 and the message for an error whose status is below 500, or else with 1011 and a log line.
#[derive(Clone)]
pub struct WebSocket(pub(super) Rc<Shared>);

opaque_debug!(WebSocket);

/// What [`WebSocket::on_event`] hears.
#[derive(Debug)]
pub enum SocketEvent {
    /// A message has come.
    Message(Message),
    /// The connection has gone. This comes last, and exactly once.
    Closed(Close),
}

type OnMessage = dyn FnMut(&WebSocket, Message) -> Result<()>;
type OnDrain = dyn FnMut(&WebSocket) -> Result<()>;
type OnClose = Box<dyn FnOnce(Close) -> Result<()>>;
/// A callback is taken out while it runs.
pub(super) type Slot<F> = Cell<Option<(Origin, Box<F>)>>;

pub(super) struct Shared {
    context: Context,
    protocol: Option<Box<str>>,
    pub output: RefCell<WriteQueue>,

    /// Absent until the upgrade is complete, and during the socket's own turn.
    pub waker: Cell<Option<SocketWaker>>,
    /// Set once nothing more can be sent.
    pub close: RefCell<Option<Close>>,
    pub is_cut: Cell<bool>,
    pub is_paused: Cell<bool>,
    /// Whether it has been given a callback for messages.
    pub is_heard: Cell<bool>,
    pub owes_drain: Cell<bool>,
    pub on_message: Slot<OnMessage>,
    pub on_drain: Slot<OnDrain>,
    /// `None` once the connection has gone.
    on_close: RefCell<Option<Vec<(Origin, OnClose)>>>,
    /// By the address of their hub, and their name.
    pub subscriptions: RefCell<BTreeMap<(usize, Box<str>), Subscription>>,
}

impl WebSocket {
    pub(super) fn new(context: Context, protocol: Option<&str>) -> Self {
        Self(Rc::new(Shared {
            context,
            protocol: protocol.map(Box::from),
            output: RefCell::default(),

            waker: Cell::new(None),
            close: RefCell::new(None),
            is_cut: Cell::new(false),
            is_paused: Cell::new(false),
            is_heard: Cell::new(false),
            owes_drain: Cell::new(false),
            on_message: Cell::new(None),
            on_drain: Cell::new(None),
            on_close: RefCell::new(Some(Vec::new())),
            subscriptions: RefCell::default(),
        }))
    }

    /// The subprotocol that was [agreed](super::Upgrade::protocols).
    pub fn protocol(&self) -> Option<&str> {
        self.0.protocol.as_deref()
    }

    /// Sends a message, and returns whether there is room for more. After `false`, wait for
    /// [`on_drain`](Self::on_drain). Once the socket [is closed](Self::is_closed), it is discarded.
    /// A client that is 64 MiB behind is cut.
    pub fn send(&self, message: impl Into<Message>) -> bool {
        let (shared, message) = (&self.0, message.into());
        fanout::catch_up();
        if self.is_closed() || !fanout::admits_more(&**shared) {
            return false;
        }
        let mut output = shared.output.borrow_mut();
        if output.tail().capacity() == 0 {
            *output.tail() = SPARE_BUFFER.try_with(Cell::take).unwrap_or_default();
        }
        encode_start(&message, output.tail());
        output.push(message.into_bytes());
        shared.wake();
        shared.owes_drain.update(|owes| owes || output.len() >= HIGH_WATER);
        output.len() < HIGH_WATER
    }

    /// How many bytes are unsent.
    pub fn buffered(&self) -> usize {
        self.0.backlog()
    }

    /// Runs `callback` with each message, in place of any earlier callback. Messages that come
    /// before the first callback are kept for it, for 30 seconds and up to the size of one message.
    #[track_caller]
    pub fn on_message<O: Outcome>(&self, mut callback: impl FnMut(&Self, Message) -> O + 'static) {
        if !self.is_closed() {
            let callback = move |socket: &Self, message| callback(socket, message).into_result();
            self.0.on_message.set(Some((self.origin(Kind::Stream), Box::new(callback))));
            self.0.is_heard.set(true);
            self.0.wake();
        }
    }

    /// Runs `callback` whenever it is time to send: once at the start, and again each time that the
    /// client catches up after [`send`](Self::send) returned `false`.
    #[track_caller]
    pub fn on_drain<O: Outcome>(&self, mut callback: impl FnMut(&Self) -> O + 'static) {
        if !self.is_closed() {
            let callback = move |socket: &Self| callback(socket).into_result();
            self.0.on_drain.set(Some((self.origin(Kind::Stream), Box::new(callback))));
            self.0.owes_drain.set(true);
            self.0.wake();
        }
    }

    /// Runs `callback` exactly once, in the close phase, when the connection has gone.
    #[track_caller]
    pub fn on_close<O: Outcome>(&self, callback: impl FnOnce(Close) -> O + 'static) {
        let callback: OnClose = Box::new(|close| callback(close).into_result());
        let origin = self.origin(Kind::Close);
        match &mut *self.0.on_close.borrow_mut() {
            Some(callbacks) => callbacks.push((origin, callback)),
            None => self.0.queue_close(origin, callback),
        }
    }

    /// As [`on_message`](Self::on_message) and [`on_close`](Self::on_close) in one callback, so that
    /// both can use what it owns.
    #[track_caller]
    pub fn on_event<O: Outcome>(&self, callback: impl FnMut(&Self, SocketEvent) -> O + 'static) {
        let (socket, callback) = (self.clone(), Rc::new(RefCell::new(callback)));
        let last = callback.clone();
        self.on_message(move |socket, message| {
            callback.borrow_mut()(socket, SocketEvent::Message(message))
        });
        self.on_close(move |close| last.borrow_mut()(&socket, SocketEvent::Closed(close)));
    }

    /// Holds back messages, and in time the client, until [`resume`](Self::resume). Pings go on, to
    /// find a client that has left, but its silence is not counted.
    pub fn pause(&self) {
        self.0.is_paused.set(true);
    }

    /// Lets messages come again.
    pub fn resume(&self) {
        self.0.is_paused.set(false);
        self.0.wake();
    }

    /// Closes the socket after what has been sent: with 1000 for a normal end, or a code of your own
    /// from 4000 to 4999. The reason is cut to 123 bytes.
    ///
    /// # Panics
    /// If the protocol does not allow that code to be sent.
    #[track_caller]
    pub fn close(&self, code: u16, reason: &str) {
        let advice = "use 1000, or one of your own from 4000 to 4999";
        assert!(Close::may_be_sent(code), "{code} cannot close a WebSocket: {advice}");
        self.0.send_close(Close::new(code, reason));
    }

    /// Whether nothing more can be sent.
    pub fn is_closed(&self) -> bool {
        self.0.is_closed()
    }

    #[track_caller]
    fn origin(&self, kind: Kind) -> Origin {
        Origin { context: self.0.context, ..Origin::detached(kind) }
    }

    /// Runs the callback in `slot`, if there is one.
    pub(super) fn call<F: ?Sized>(&self, slot: &Slot<F>, call: impl FnOnce(&mut F) -> Result<()>) {
        let Some((origin, mut callback)) = slot.take() else { return };
        let mut has_returned = false;
        origin.call(|| {
            call(&mut callback).or_else(|error| self.refuse(error))?;
            has_returned = true;
            Ok(())
        });
        if !has_returned {
            self.0.send_close(Close::new(1011, "internal error"));
        }
        // It may have set its successor.
        slot.set(slot.take().or(Some((origin, callback))));
    }

    /// Tells the client of an error that is its own fault, and gives back any other.
    fn refuse(&self, error: Error) -> Result<()> {
        let code = match error.status() {
            Some(415) => 1003,
            Some(400..500) => 1008,
            _ => return Err(error),
        };
        self.0.send_close(Close::new(code, error.to_string()));
        Ok(())
    }
}

/// Handles are equal if they are of the same socket.
impl PartialEq for WebSocket {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for WebSocket {}

impl Shared {
    pub fn is_closed(&self) -> bool {
        self.close.borrow().is_some()
    }

    fn wake(&self) {
        if let Some(waker) = self.waker.get() {
            waker.wake();
        }
    }

    pub fn send_close(&self, close: Close) {
        fanout::catch_up();
        if !self.is_closed() {
            encode_close(&close, self.output.borrow_mut().tail());
            self.close.replace(Some(close));
            self.wake();
        }
    }

    /// Notes why the connection is ending without a goodbye, unless it was closing anyway.
    pub fn lose(&self, why: &str) {
        self.close.borrow_mut().get_or_insert_with(|| Close::new(Close::LOST, why));
    }

    /// The connection has gone. Callbacks are dropped, since they may hold this socket.
    pub fn end(&self) {
        self.lose("the connection was lost");
        drop((self.output.take(), self.subscriptions.take()));
        drop((self.on_message.take(), self.on_drain.take()));
        let callbacks = self.on_close.take().into_iter().flatten();
        callbacks.for_each(|(origin, callback)| self.queue_close(origin, callback));
    }

    fn queue_close(&self, origin: Origin, callback: OnClose) {
        let close = self.close.borrow().clone().expect("a socket that has ended is closed");
        origin.queue_close(|| callback(close));
    }
}

impl Subscriber for Shared {
    fn backlog(&self) -> usize {
        self.output.borrow().len()
    }

    fn deliver(&self, frames: &Bytes) {
        if !self.is_closed() {
            self.output.borrow_mut().push_shared(frames);
            self.wake();
        }
    }

    fn cut(&self) {
        self.lose("the client fell too far behind");
        self.is_cut.set(true);
        self.wake();
    }
}
