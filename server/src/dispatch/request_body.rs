//! A request's body while it arrives: gathered for its handler, or flowing to it.

use super::held::HeldRequest;
use super::rate::BodyClock;
use crate::http::{BodyLength, RequestHead};
use crate::limits::Limits;
use crate::message::{BodyBuffer, Exchange, RequestTrailers, Trailers, UnreadBody};
use crate::stats::Limit;
use crate::stream::{Writer, pipe};
use crate::time::Time;
use crate::{Error, ErrorKind, Request};
use rondel_reactor::plumbing::SocketWaker;
use rondel_reactor::plumbing::memory::Charge;
use std::rc::Rc;

/// Middleware runs before a body that is declared to be larger than this is taken.
const LARGE: u64 = 1 << 20;
/// How much a client may send that has not been consumed.
const WINDOW: u64 = 64 << 10;

pub(crate) struct RequestBody {
    /// The protocol puts data here, and then calls [`on_data`](Self::on_data).
    pub buffer: BodyBuffer,
    destination: Destination,
    exchange: Rc<Exchange>,
    trailers: Option<Trailers>,
    limit: u64,
    min_rate: u32,
    clock: BodyClock,
}

enum Destination {
    Buffer(HeldRequest),
    Stream(Writer, SocketWaker),
}

impl RequestBody {
    pub(super) fn buffered(head: &RequestHead, request: &Request, held: HeldRequest) -> Box<Self> {
        let mut body = Self::new(head, request, Destination::Buffer(held));
        let is_large = match head.body {
            BodyLength::Known(length) => length > LARGE,
            BodyLength::Unknown => body.limit > LARGE,
        };
        if let Destination::Buffer(held) = &mut body.destination
            && (is_large || head.expects_continue)
        {
            held.run_middleware();
        }
        body
    }

    pub(super) fn streamed(head: &RequestHead, request: &Request, waker: SocketWaker) -> Box<Self> {
        let (writer, reader) = pipe();
        request.exchange().hold(UnreadBody(reader));
        Self::new(head, request, Destination::Stream(writer, waker))
    }

    fn new(head: &RequestHead, request: &Request, destination: Destination) -> Box<Self> {
        let (route, exchange) = (request.route_info(), request.exchange());
        let trailers = (head.body == BodyLength::Unknown).then(Trailers::new);
        if let Some(trailers) = &trailers {
            exchange.attach(RequestTrailers(trailers.clone()));
        }
        Box::new(Self {
            buffer: BodyBuffer::default(),
            destination,
            exchange: exchange.clone(),
            trailers,
            limit: route.body_limit,
            min_rate: route.min_body_rate,
            clock: BodyClock::default(),
        })
    }

    /// The most that it may have.
    pub fn limit(&self) -> u64 {
        self.limit
    }

    pub fn is_streamed(&self) -> bool {
        matches!(self.destination, Destination::Stream(..))
    }

    /// How much of it the handler has read, or the server has buffered for the handler.
    pub fn consumed(&self) -> u64 {
        match &self.destination {
            Destination::Stream(writer, _) if !writer.is_closed() => writer.consumed(),
            _ => self.buffer.received(),
        }
    }

    /// How much more the client may send now. HTTP/1 reads while there is any, and a protocol with
    /// flow control would make its window of it.
    pub fn credit(&self) -> u64 {
        match &self.destination {
            Destination::Buffer(held) if !held.wants_body() => 0,
            _ => WINDOW.saturating_sub(self.buffer.received() - self.consumed()),
        }
    }

    /// Whether somebody has asked for it, and so a client that expects `100 Continue` should get it.
    pub fn is_asked_for(&self) -> bool {
        match &self.destination {
            Destination::Buffer(held) => held.wants_body(),
            Destination::Stream(..) => !self.exchange.holds::<UnreadBody>(),
        }
    }

    /// Whether a handler is reading it, and so needs the rest although it has responded.
    pub fn is_being_read(&self) -> bool {
        matches!(&self.destination, Destination::Stream(writer, _) if !writer.is_closed())
            && self.is_asked_for()
    }

    /// A streaming handler gets all that is in the buffer as one chunk, however it was framed.
    pub fn on_data(&mut self, now: Time) {
        self.clock.stop(now);
        if let Destination::Stream(writer, waker) = &self.destination {
            let has_room = writer.write(self.buffer.take());
            if !has_room && !writer.is_closed() {
                let waker = *waker;
                writer.notify_when_ready(move || waker.wake());
            }
        }
    }

    pub fn on_end<'a>(mut self, trailers: impl Iterator<Item = (&'a [u8], &'a [u8])>) {
        if let Some(kept) = &self.trailers {
            kept.receive(trailers);
            self.exchange.attach(Charge::new(kept.size()));
        }
        match self.destination {
            Destination::Buffer(held) => held.resume(self.buffer.take()),
            Destination::Stream(writer, _) => writer.end(),
        }
    }

    /// The rest will not be read. The request gets `error`, unless it has its response.
    pub fn refuse(self, error: Error) {
        match self.destination {
            Destination::Buffer(held) => held.refuse(error),
            Destination::Stream(writer, _) => {
                let why = format!("the request was refused: {error}");
                writer.fail(Error::of_kind(ErrorKind::Closed, why));
                if self.exchange.is_unanswered() {
                    self.exchange.refuse(error);
                }
            }
        }
    }

    /// The connection has gone.
    pub fn on_reset(self) {
        match self.destination {
            Destination::Buffer(held) => held.abandon(),
            Destination::Stream(writer, _) => {
                writer.fail(Error::of_kind(ErrorKind::Closed, "the connection closed"));
            }
        }
    }

    /// Says whether the server is now waiting for the client to send more.
    pub fn set_awaited(&mut self, is_awaited: bool, now: Time) {
        if is_awaited {
            self.clock.start(now);
        } else {
            self.clock.stop(now);
        }
    }

    pub fn deadline(&self, limits: &Limits) -> (Time, Limit) {
        self.clock.deadline(self.buffer.received(), self.min_rate, limits)
    }

    /// The memory that refusing it would free.
    pub fn memory(&self) -> usize {
        match &self.destination {
            Destination::Buffer(_) => self.buffer.memory(),
            Destination::Stream(writer, _) => writer.buffered(),
        }
    }
}
