//! A request from its head to the end of its response.

use super::{Carrier, Dispatcher, overload};
use crate::http::Method;
use crate::message::{
    ABANDONED, BodyStream, CloseReason, Content, Exchange, Reply, ResponseTrailers, RouteInfo,
    Stage, Upgrade,
};
use crate::stats::{Limit, LoopStats};
use crate::stream::Reader;
use crate::time::Time;
use crate::{Error, ErrorKind};
use bytes::Bytes;
use rondel_reactor::log;
use rondel_reactor::origin::{Context, Kind, Origin};
use rondel_reactor::plumbing::{CheckedRange, cancel};
use std::cell::Ref;
use std::rc::Rc;
use std::time::Duration;

/// A client that sends FIN sooner than this has probably only finished sending.
const IMPATIENCE: Duration = Duration::from_millis(100);

pub(crate) struct Inflight {
    pub(super) exchange: Rc<Exchange>,
    route: Rc<RouteInfo>,
    pub method: Method,
    began: Time,
    /// When the request's last byte so far came. The handler's time counts from here.
    heard: Time,
    /// FIN came while it was waiting for its response.
    has_seen_fin: bool,
}

pub(crate) enum ResponseBody {
    Whole(Bytes),
    Stream(BodyStream),
    /// The transport may send it without a copy, or read it as a stream.
    File(Box<CheckedRange>),
}

impl Inflight {
    #[inline(always)]
    pub(super) fn new(
        route: &Rc<RouteInfo>,
        method: Method,
        spare: Option<Rc<Exchange>>,
        stats: &LoopStats,
    ) -> Self {
        stats.requests_begun.add(1);
        let (exchange, now) = (Exchange::begin(spare), Time::recent());
        Self { exchange, route: route.clone(), method, began: now, heard: now, has_seen_fin: false }
    }

    /// Whether the response is ready, and has no hooks, trailers or the like.
    #[inline(always)]
    pub fn is_plainly_answered(&self) -> bool {
        self.exchange.stage.get() == Stage::Answered && !self.exchange.has_extras()
    }

    /// From now on, whatever the handler does gives the connection a turn.
    #[inline]
    pub fn wake_with(&self, carrier: &Carrier) {
        self.exchange.wake_with(carrier.waker);
    }

    pub fn on_data(&mut self, now: Time) {
        self.heard = now;
    }

    /// Whether the response is ready. This runs the error handler and the send hooks.
    #[inline]
    pub fn poll_head(&self, dispatcher: &Dispatcher) -> bool {
        self.exchange.is_ready(self.route.label, dispatcher.error_handler.as_ref())
    }

    #[inline(always)]
    pub fn reply(&self) -> Ref<'_, Reply> {
        self.exchange.reply.borrow()
    }

    pub fn has_trailers(&self) -> bool {
        self.exchange.holds::<ResponseTrailers>()
    }

    pub fn take_upgrade(&self) -> Option<Upgrade> {
        self.exchange.take()
    }

    /// Counts the request, because the head of its response has been written.
    #[inline(always)]
    pub fn on_head_sent(&self, status: u16, carrier: &Carrier, stats: &LoopStats) {
        let has_left = self.has_seen_fin || carrier.has_given_up;
        let status = if has_left { ABANDONED } else { status };
        let duration = Time::recent().nanos_since(self.began);
        self.route.stats.record(self.method, status, duration);
        stats.recent_durations.record(duration);
        self.exchange.stage.set(Stage::Taken);
        self.exchange.note_head_sent(status);
    }

    pub fn on_body_sent(&self, count: u64) {
        self.exchange.note_body_sent(count);
    }

    pub fn take_body(&self) -> ResponseBody {
        let content = self.exchange.reply.borrow_mut().take_content();
        let reader = match content {
            Content::Shared(bytes) if !self.has_trailers() => return ResponseBody::Whole(bytes),
            Content::File(file) if !self.has_trailers() => return ResponseBody::File(file),
            Content::Shared(bytes) => bytes.into(),
            Content::File(file) => file.stream(),
            Content::Stream(reader) => reader,
            Content::Buffered => unreachable!("taking the content moves it out of the buffer"),
        };
        ResponseBody::Stream(self.stream_of(reader))
    }

    fn stream_of(&self, reader: Reader) -> BodyStream {
        let mut stream = BodyStream::new(reader);
        if let Some(ResponseTrailers(trailers)) = self.exchange.take() {
            stream.end_with(move || trailers.to_headers());
        }
        stream
    }

    /// The memory that the response holds and that nothing else is charged for.
    pub fn memory(&self) -> usize {
        self.reply().owned_bytes()
    }

    /// How much waits in the response's stream, if it has one.
    pub fn backlog(&self) -> usize {
        self.reply().backlog()
    }

    /// The size of a whole body that a hook has made into a stream, and that is still in memory.
    pub fn memory_behind_stream(&self) -> usize {
        self.reply().taken_bytes
    }

    /// Whether it must be told when the last of its response has left the process.
    #[inline]
    pub fn awaits_close(&self) -> bool {
        self.exchange.awaits_close()
    }

    /// Ends a request whose response is complete. It may give its exchange back for another.
    #[inline(always)]
    pub fn finish(self) -> Option<Rc<Exchange>> {
        self.exchange.end(CloseReason::Finished)
    }

    /// Ends a request whose response's body has failed.
    pub fn fail_body(self, error: &Error) {
        if !matches!(error.kind(), ErrorKind::Closed | ErrorKind::Cancelled) {
            let route = self.route.label.text();
            log::error(format_args!("an answer for {route} was cut short: {error:?}"));
        }
        self.exchange.close(CloseReason::Cut);
    }

    /// Ends a request whose response cannot be delivered.
    pub fn on_reset(self, reason: CloseReason, dispatcher: &Dispatcher) {
        if self.exchange.stage.get() != Stage::Taken {
            self.route.stats.record(self.method, ABANDONED, Time::recent().nanos_since(self.began));
        }
        if self.exchange.stage.get() == Stage::Open {
            if reason == CloseReason::ClientLeft && !self.has_seen_fin {
                self.note_give_up(dispatcher);
            }
            if self.method.is_safe() {
                self.exchange.cancel_waiting_jobs();
            } else {
                self.exchange.go_on_without_client();
            }
        }
        self.exchange.close(reason);
    }

    /// Acts on what has changed around the request. An error says why it cannot go on.
    #[inline]
    pub fn check(&mut self, carrier: &Carrier, dispatcher: &Dispatcher) -> Result<(), CloseReason> {
        if dispatcher.is_closing.get() {
            self.exchange.announce_shutdown();
        }
        if self.exchange.is_cut() {
            return Err(CloseReason::Cut);
        }
        if carrier.has_finished {
            // A refusal that is ready is still worth sending.
            if self.exchange.takes_fin_as_leaving() && self.exchange.stage.get() != Stage::Failed {
                return Err(CloseReason::ClientLeft);
            }
            if !self.has_seen_fin && self.exchange.stage.get() == Stage::Open {
                self.has_seen_fin = true;
                self.on_fin(dispatcher);
            }
        }
        Ok(())
    }

    /// While the pool is overloaded, a request that only reads gives up its place in the queue.
    #[cold]
    fn on_fin(&self, dispatcher: &Dispatcher) {
        self.note_give_up(dispatcher);
        if self.method.is_safe()
            && cancel::serves_newest_first()
            && cancel::has_waiting_jobs(self.exchange.id())
        {
            dispatcher.stats.limit_fired(Limit::Overload);
            self.exchange.refuse(Error::of_kind(ErrorKind::Busy, "overloaded"));
            self.exchange.cancel_waiting_jobs();
        }
    }

    fn note_give_up(&self, dispatcher: &Dispatcher) {
        let now = Time::recent();
        if now.since(self.heard) >= IMPATIENCE && cancel::has_waiting_jobs(self.exchange.id()) {
            dispatcher.pool_give_ups.record(now);
            if dispatcher.pool_give_ups.show_overload(now) {
                cancel::serve_newest_first(overload::WINDOW);
            }
        }
    }

    /// When the handler's time is up.
    #[inline]
    pub fn deadline(&self) -> Time {
        self.heard + self.route.timeout
    }

    pub fn on_timeout(&mut self, now: Time) {
        let RouteInfo { label, site, timeout, .. } = *self.route;
        let context = Context { label, owner: self.exchange.id() };
        let error = Error::with_status(503, format!("no answer came within {timeout:?}"));
        self.exchange.time_out(Origin { kind: Kind::Handler, site, context }, error.at(site));
        if self.method.is_safe() {
            self.exchange.cancel_waiting_jobs();
        }
        self.exchange.cancel_if_asked();
        // The error handler gets a time of its own.
        self.heard = now;
    }
}
