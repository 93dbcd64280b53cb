//! The server's side of one connection. Its state is a [`Reading`] and a [`Writing`], with the queue of
//! requests between them. `docs/architecture.md` has the diagram.

use super::codec::{CONTINUE, FieldSpace, Head, Persistence};
use super::response::{framing_of, write_head};
use super::wait::{Wait, WaitingFor};
use super::{
    BodyDecoder, BodyEncoder, Framing, HeadDecoder, Pumped, Turn, decode_body, with_field_space,
};
use crate::dispatch::{Begun, Carrier, Dispatcher, Inflight, RequestBody, ResponseBody};
use crate::http::{BodyLength, Method, Refusal, Version};
use crate::message::{BodyBuffer, BodyStream, CloseReason, Exchange, Upgrade};
use crate::proto::Stopped;
use crate::stats::{Ending, Limit};
use crate::time::Time;
use crate::{Error, Result};
use rondel_reactor::plumbing::CheckedRange;
use std::collections::VecDeque;
use std::hint::cold_path;
use std::rc::Rc;

/// With this much unsent, no more requests are read.
pub(crate) const OUTPUT_HIGH_WATER: usize = 128 << 10;
/// Requests that may await their responses at once.
const PIPELINE_DEPTH: usize = 16;
/// Requests, and pieces of bodies, that one call takes from its input.
const STEPS_PER_CALL: u32 = 64;
/// Poll is silent until a good part of a full socket is free, so a slow reader's progress is found by
/// trying to write, this many times within the timeout.
const WRITE_TRIES: u32 = 4;

#[derive(Default)]
pub(crate) struct Machine {
    reading: Reading,
    writing: Writing,
    /// Requests whose responses have not begun, in the order of writing.
    queue: VecDeque<Queued>,
    /// Responses that are in the output and have close callbacks, each with where it ends.
    unflushed: VecDeque<(u64, Inflight)>,
    heads: HeadDecoder,
    /// No request may begin until those under way are answered (RFC 9112 9.3.2).
    is_exclusive: bool,
    /// The exchange of the last response, for the next request.
    spare: Option<Rc<Exchange>>,
    wait: Wait,
}

struct Queued {
    request: Inflight,
    version: Version,
}

#[derive(Default)]
enum Reading {
    #[default]
    Head,
    /// The body of the latest request.
    Body(Box<Incoming>),
    /// Another protocol takes over once the output is sent.
    Upgrading(Upgrade),
    /// No more requests will be read. The connection closes once the responses are out.
    Closed(Closing),
}

struct Incoming {
    decoder: BodyDecoder,
    body: Box<RequestBody>,
    owes_continue: bool,
    keep_alive: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Closing {
    pub ending: Ending,
    /// The client may still be sending, so the close must linger.
    pub must_linger: bool,
}

#[derive(Default)]
enum Writing {
    #[default]
    Head,
    Stream(Box<Streaming>),
    /// The transport sends the body. The file is here until it has taken that.
    File(Box<(Inflight, Option<Box<CheckedRange>>)>),
}

struct Streaming {
    request: Inflight,
    encoder: BodyEncoder,
    /// The size of a whole body that a hook has made into this stream.
    memory: usize,
}

impl Writing {
    fn stream(request: Inflight, stream: BodyStream, framing: Framing) -> Self {
        let (encoder, memory) = (BodyEncoder::new(stream, framing), request.memory_behind_stream());
        Self::Stream(Box::new(Streaming { request, encoder, memory }))
    }
}

/// Reading.
impl Machine {
    #[inline]
    pub fn wants_input(&self, unsent: usize) -> bool {
        match &self.reading {
            Reading::Head => {
                let depth = if self.is_exclusive { 1 } else { PIPELINE_DEPTH };
                let under_way = self.queue.len() + usize::from(self.is_sending_body());
                under_way < depth && unsent < OUTPUT_HIGH_WATER
            }
            Reading::Body(incoming) => incoming.body.credit() > 0,
            Reading::Upgrading(_) | Reading::Closed(_) => false,
        }
    }

    /// Takes requests from the front of `input` for as long as it may.
    pub fn receive(&mut self, input: &mut &[u8], turn: &mut Turn) -> Result<Stopped, Ending> {
        with_field_space(turn.dispatcher.limits.head_fields, |space| {
            self.take_requests(input, space, turn)
        })
    }

    #[inline]
    fn take_requests<'b>(
        &mut self,
        input: &mut &'b [u8],
        space: &mut FieldSpace<'b>,
        turn: &mut Turn,
    ) -> Result<Stopped, Ending> {
        let mut steps = 0;
        while !input.is_empty() && steps < STEPS_PER_CALL && self.wants_input(turn.output.len()) {
            steps += 1;
            if matches!(self.reading, Reading::Head) {
                self.heads.skip_empty_lines(input);
                match self.heads.decode(input, space, turn.dispatcher.limits.head_size) {
                    Ok(Some(ref head)) => self.begin_request(head, input, turn),
                    Ok(None) => return Ok(Stopped::NeedsMore),
                    Err(refusal) => self.refuse_input(refusal, turn),
                }
            } else {
                cold_path();
                self.receive_body(input, turn);
            }
            if self.is_responding() {
                self.write(turn)?;
            }
        }
        if let Reading::Closed(closing) = &mut self.reading
            && !input.is_empty()
        {
            closing.must_linger = true;
            *input = &[];
        }
        Ok(Stopped::Paused)
    }

    #[inline]
    fn begin_request(&mut self, head: &Head, input: &mut &[u8], turn: &mut Turn) {
        self.is_exclusive = !head.request.method.is_safe() || head.request.may_upgrade;
        if self.is_exclusive && self.is_responding() {
            // It stays in the input, to be parsed again when it can run alone.
            return;
        }
        *input = &input[head.length..];
        self.wait.end(WaitingFor::Head);

        let body = match head.request.body {
            BodyLength::Known(length) => input.get(..length as usize),
            BodyLength::Unknown => None,
        };
        let version = head.request.version;
        match turn.dispatcher.begin(&head.request, body, turn.carrier, self.spare.take()) {
            Begun::Complete(request) => {
                *input = &input[body.map_or(0, <[u8]>::len)..];
                self.end_request(head.keep_alive);
                if request.is_plainly_answered() && !self.is_responding() {
                    return self.write_response(Queued { request, version }, turn);
                }
                request.wake_with(turn.carrier);
                self.queue.push_back(Queued { request, version });
            }
            Begun::Receiving(request, body) => {
                self.queue.push_back(Queued { request, version });
                self.begin_body(head, body);
            }
            Begun::Refused(request) => {
                self.queue.push_back(Queued { request, version });
                let must_linger = head.request.body != BodyLength::Known(0);
                self.reading = Reading::Closed(Closing { ending: Ending::Refused, must_linger });
            }
        }
    }

    #[inline]
    fn end_request(&mut self, keep_alive: bool) {
        if !keep_alive {
            self.reading =
                Reading::Closed(Closing { ending: Ending::Finished, must_linger: false });
        }
    }

    #[inline(never)]
    fn begin_body(&mut self, head: &Head, body: Box<RequestBody>) {
        self.reading = Reading::Body(Box::new(Incoming {
            decoder: BodyDecoder::new(head.framing(), body.limit()),
            body,
            owes_continue: head.request.expects_continue,
            keep_alive: head.keep_alive,
        }));
    }

    #[inline(never)]
    fn receive_body(&mut self, input: &mut &[u8], turn: &Turn) {
        let Some((decoder, buffer, is_streamed)) = self.body_destination() else { return };
        match decode_body(decoder, input, buffer, is_streamed) {
            Ok(()) => self.on_body_data(turn),
            Err(refusal) => self.refuse_input(refusal, turn),
        }
    }

    /// Where the data of a body goes, and whether that is streamed. The transport may read straight
    /// into the buffer, and then call [`on_body_data`](Self::on_body_data).
    #[inline]
    pub fn body_destination(&mut self) -> Option<(&mut BodyDecoder, &mut BodyBuffer, bool)> {
        let Reading::Body(incoming) = &mut self.reading else { return None };
        let is_streamed = incoming.body.is_streamed();
        Some((&mut incoming.decoder, &mut incoming.body.buffer, is_streamed))
    }

    pub fn on_body_data(&mut self, turn: &Turn) {
        let Reading::Body(incoming) = &mut self.reading else { return };
        if let Some(latest) = self.queue.back_mut() {
            latest.request.on_data(turn.now);
        }
        self.wait.end(WaitingFor::PausedBody);
        incoming.body.on_data(turn.now);
        if incoming.decoder.is_done()
            && let Reading::Body(incoming) = std::mem::take(&mut self.reading)
        {
            self.end_request(incoming.keep_alive);
            incoming.body.on_end(incoming.decoder.trailers());
        }
    }

    /// The client has sent its last byte. `has_leftovers` says that it was in the middle of a head.
    #[cold]
    pub fn on_end_of_input(&mut self, has_leftovers: bool, turn: &Turn) {
        let mut ending = Ending::Client;
        if has_leftovers || !matches!(self.reading, Reading::Head) {
            self.refuse_input(Refusal::Malformed("the request was cut short"), turn);
            ending = Ending::Refused;
        }
        self.reading = Reading::Closed(Closing { ending, must_linger: false });
    }

    #[cold]
    pub fn refuse_input(&mut self, refusal: Refusal, turn: &Turn) {
        self.refuse(turn.dispatcher.count_refusal(refusal), Ending::Refused, turn);
    }

    /// Gives `error` to the request that is being read, after the responses before it, and closes.
    #[cold]
    pub fn refuse(&mut self, error: Error, ending: Ending, turn: &Turn) {
        let closed = Reading::Closed(Closing { ending, must_linger: true });
        match std::mem::replace(&mut self.reading, closed) {
            Reading::Head => {
                let request = turn.dispatcher.refuse_unreadable(error, turn.carrier);
                self.queue.push_back(Queued { request, version: Version::Http11 });
            }
            Reading::Body(incoming) => {
                if let Some(latest) = self.queue.back_mut() {
                    // Its middleware gets the handler's time.
                    latest.request.on_data(turn.now);
                }
                incoming.body.refuse(error);
            }
            Reading::Upgrading(_) | Reading::Closed(_) => {}
        }
    }
}

/// Writing.
impl Machine {
    /// Moves what is ready of the responses to the output, in order.
    pub fn write(&mut self, turn: &mut Turn) -> Result<(), Ending> {
        loop {
            if matches!(self.writing, Writing::Stream(_)) {
                self.write_stream(turn)?;
            }
            if self.is_sending_body() {
                return Ok(());
            }
            if let Reading::Body(incoming) = &mut self.reading
                && incoming.owes_continue
                && self.queue.len() <= 1
                && incoming.body.is_asked_for()
            {
                incoming.owes_continue = false;
                turn.output.tail().extend_from_slice(CONTINUE);
            }
            match self.queue.pop_front_if(|first| first.request.poll_head(turn.dispatcher)) {
                Some(first) => self.write_response(first, turn),
                None => return Ok(()),
            }
        }
    }

    /// The quick way for the usual response: a small 200 on a connection that stays open.
    #[inline(never)]
    fn write_response(&mut self, queued: Queued, turn: &mut Turn) {
        let Queued { request, version } = &queued;
        let reply = request.reply();
        if request.is_plainly_answered()
            && request.method != Method::Head
            && *version == Version::Http11
            && reply.status() == 200
            && !reply.closes
            && matches!(self.reading, Reading::Head)
            && !turn.dispatcher.is_closing.get()
            && let Some(body) = reply.small_body()
        {
            let framing = Framing::Length(body.len() as u64);
            write_head(request, &reply, Some(framing), Persistence::Implied, turn);
            turn.output.tail().extend_from_slice(body);
            drop(reply);
            return self.recycle(queued.request);
        }
        cold_path();
        drop(reply);
        self.write_any_response(queued, turn);
    }

    #[inline(never)]
    fn write_any_response(&mut self, Queued { request, version }: Queued, turn: &mut Turn) {
        let framing = framing_of(&request, version);
        let reply = request.reply();
        let stays_open = match reply.status() {
            101 => self.begin_upgrade(&request),
            _ => self.close_if_last(reply.closes || framing == Some(Framing::UntilClose), turn),
        };
        let persistence = match (stays_open, version) {
            (true, Version::Http11) => Persistence::Implied,
            (true, Version::Http10) => Persistence::KeepAlive,
            (false, _) => Persistence::Close,
        };
        write_head(&request, &reply, framing, persistence, turn);

        let has_body = request.method != Method::Head && reply.status() != 205;
        if has_body && let Some(framing) = framing {
            let Some(body) = reply.small_body().filter(|_| framing != Framing::Chunked) else {
                drop(reply);
                return self.begin_large_body(request, framing, turn);
            };
            turn.output.tail().extend_from_slice(body);
            request.on_body_sent(body.len() as u64);
        }
        drop(reply);
        self.finish_response(request, turn);
    }

    fn begin_large_body(&mut self, request: Inflight, framing: Framing, turn: &mut Turn) {
        request.wake_with(turn.carrier);
        match request.take_body() {
            ResponseBody::Whole(body) => {
                request.on_body_sent(body.len() as u64);
                turn.output.push(body);
                self.finish_response(request, turn);
            }
            ResponseBody::Stream(stream) => {
                self.writing = Writing::stream(request, stream, framing);
            }
            ResponseBody::File(file) => {
                self.writing = Writing::File(Box::new((request, Some(file))))
            }
        }
    }

    #[inline(never)]
    fn write_stream(&mut self, turn: &mut Turn) -> Result<(), Ending> {
        let Writing::Stream(sending) = &mut self.writing else { return Ok(()) };
        let Streaming { request, encoder, .. } = &mut **sending;
        let before = encoder.count;
        let pumped = encoder.pump(turn.output, turn.stream_limit);
        request.on_body_sent(encoder.count - before);
        match pumped {
            Ok(Pumped::Unfinished) => Ok(()),
            Ok(Pumped::Finished) => self.end_body(Ok(()), turn),
            Err(error) => self.end_body(Err(error), turn),
        }
    }

    /// The file that is to follow the output, once.
    #[inline]
    pub fn take_file(&mut self) -> Option<Box<CheckedRange>> {
        let Writing::File(sending) = &mut self.writing else { return None };
        sending.1.take()
    }

    /// The transport has sent this much more of the file.
    #[cfg(target_os = "linux")]
    pub fn on_file_sent(&mut self, count: usize) {
        if let Writing::File(sending) = &self.writing {
            sending.0.on_body_sent(count as u64);
        }
    }

    /// The transport cannot send the file by itself, and gives it back to be read as a stream.
    pub fn stream_file(&mut self, file: CheckedRange) {
        let range = &file.part.range;
        let framing = Framing::Length(range.end.saturating_sub(range.start));
        if let Writing::File(sending) = std::mem::take(&mut self.writing) {
            self.writing = Writing::stream(sending.0, BodyStream::new(file.stream()), framing);
        }
    }

    /// Ends the stream or the file. If it has failed, the client must not take it for complete.
    pub fn end_body(&mut self, outcome: Result<()>, turn: &mut Turn) -> Result<(), Ending> {
        let (request, ends_at_close) = match std::mem::take(&mut self.writing) {
            Writing::Head => return Ok(()),
            Writing::Stream(sending) => {
                (sending.request, sending.encoder.framing == Framing::UntilClose)
            }
            Writing::File(sending) => (sending.0, false),
        };
        let Err(error) = outcome else {
            self.finish_response(request, turn);
            return Ok(());
        };
        request.fail_body(&error);
        if ends_at_close {
            return Err(Ending::StreamFailed);
        }
        // The framing shows what is missing, so what was written can still be delivered.
        let closing = Closing { ending: Ending::StreamFailed, must_linger: true };
        self.abandon_requests(closing, CloseReason::Cut, turn.dispatcher);
        Ok(())
    }

    /// Called when all of a response is in the output.
    fn finish_response(&mut self, request: Inflight, turn: &Turn) {
        if request.awaits_close() {
            self.unflushed.push_back((turn.flushed + turn.output.len() as u64, request));
        } else {
            self.recycle(request);
        }
    }

    #[inline(always)]
    fn recycle(&mut self, request: Inflight) {
        let displaced = std::mem::replace(&mut self.spare, request.finish());
        if displaced.is_some() {
            Exchange::keep(displaced);
        }
    }

    /// `flushed` bytes have gone in all, and some of them just now if it `has_progressed`.
    #[inline]
    pub fn on_flushed(&mut self, flushed: u64, has_progressed: bool) {
        if has_progressed {
            self.wait.end(WaitingFor::Reader);
        }
        while let Some((_, request)) = self.unflushed.pop_front_if(|(end, _)| *end <= flushed) {
            Exchange::keep(request.finish());
        }
    }
}

/// Closing.
impl Machine {
    /// Returns whether the upgrade goes ahead, which it does not if the client has left.
    fn begin_upgrade(&mut self, request: &Inflight) -> bool {
        if matches!(self.reading, Reading::Head)
            && let Some(upgrade) = request.take_upgrade()
        {
            self.reading = Reading::Upgrading(upgrade);
        }
        matches!(self.reading, Reading::Upgrading(_))
    }

    /// Stops reading if the response that is about to be written must be the last. Returns whether
    /// the connection outlives that response.
    fn close_if_last(&mut self, asks_to_close: bool, turn: &Turn) -> bool {
        let is_latest = self.queue.is_empty();
        let is_shutting_down = turn.dispatcher.is_closing.get();
        let closing = match &mut self.reading {
            Reading::Closed(closing) if asks_to_close => *closing,
            Reading::Closed(_) => return !is_latest,
            // Its handler is still reading, so its body must go on, and any close come after.
            Reading::Body(incoming) if is_latest && incoming.body.is_being_read() => {
                incoming.keep_alive &= !asks_to_close && !is_shutting_down;
                return incoming.keep_alive;
            }
            // Nobody wants the rest of this body, which may be very long.
            Reading::Body(_) if is_latest => {
                Closing { ending: Ending::Finished, must_linger: true }
            }
            _ if asks_to_close => Closing { ending: Ending::Finished, must_linger: true },
            Reading::Head if is_latest && is_shutting_down => {
                Closing { ending: Ending::Shutdown, must_linger: true }
            }
            _ => return true,
        };
        self.abandon_requests(closing, CloseReason::Cut, turn.dispatcher);
        false
    }

    /// Stops reading, and gives up the requests whose responses have not begun.
    fn abandon_requests(&mut self, closing: Closing, reason: CloseReason, dispatcher: &Dispatcher) {
        if let Reading::Body(incoming) =
            std::mem::replace(&mut self.reading, Reading::Closed(closing))
        {
            incoming.body.on_reset();
        }
        for queued in self.queue.drain(..) {
            queued.request.on_reset(reason, dispatcher);
        }
    }

    /// Ends everything under way because the connection has gone, and leaves the machine as new.
    pub fn on_close(&mut self, ending: Ending, dispatcher: &Dispatcher) {
        let reason = ending.into();
        self.abandon_requests(Closing { ending, must_linger: false }, reason, dispatcher);
        for (_, request) in self.unflushed.drain(..) {
            request.on_reset(reason, dispatcher);
        }
        match std::mem::take(&mut self.writing) {
            Writing::Head => {}
            Writing::Stream(sending) => sending.request.on_reset(reason, dispatcher),
            Writing::File(sending) => sending.0.on_reset(reason, dispatcher),
        }
        self.reading = Reading::Head;
        self.forget_client();
    }

    /// Readies an idle machine for another connection.
    #[inline]
    pub fn forget_client(&mut self) {
        self.heads = HeadDecoder::default();
        self.wait.what = WaitingFor::Nothing;
    }

    /// Acts on what handlers have asked of the connection, on the client's FIN, and on shutdown.
    #[inline(never)]
    pub fn check_requests(
        &mut self,
        carrier: &Carrier,
        dispatcher: &Dispatcher,
    ) -> Result<(), Ending> {
        let sending = match &mut self.writing {
            Writing::Head => None,
            Writing::Stream(sending) => Some(&mut sending.request),
            Writing::File(sending) => Some(&mut sending.0),
        };
        if let Some(request) = sending {
            match request.check(carrier, dispatcher) {
                Ok(()) => {}
                Err(CloseReason::ClientLeft) => return Err(Ending::Client),
                Err(_) => return Err(Ending::StreamFailed),
            }
        }
        for index in 0..self.queue.len() {
            match self.queue[index].request.check(carrier, dispatcher) {
                Ok(()) => {}
                Err(CloseReason::ClientLeft) => {
                    // The requests ahead of it may take FIN as a half-close, and keep their responses.
                    let ahead = VecDeque::from_iter(self.queue.drain(..index));
                    let closing = Closing { ending: Ending::Client, must_linger: true };
                    self.abandon_requests(closing, CloseReason::ClientLeft, dispatcher);
                    self.queue = ahead;
                    break;
                }
                Err(_) => return Err(Ending::StreamFailed),
            }
        }
        Ok(())
    }

    /// The protocol that takes over. Call it when the output is empty.
    #[inline]
    pub fn take_upgrade(&mut self) -> Option<Upgrade> {
        if matches!(self.reading, Reading::Upgrading(_))
            && let Reading::Upgrading(upgrade) = std::mem::take(&mut self.reading)
        {
            return Some(upgrade);
        }
        None
    }
}

/// Deadlines.
impl Machine {
    /// Ends a turn. `is_blocked` says that the client has not taken all that is ready for it.
    pub fn wait(&mut self, is_blocked: bool, now: Time) {
        let mut awaits_body = false;
        if let Reading::Body(incoming) = &mut self.reading {
            let is_invited = incoming.body.credit() > 0 && !incoming.owes_continue;
            let is_behind_others = self.queue.len() > 1;
            awaits_body = !is_blocked && is_invited && !is_behind_others;
            incoming.body.set_awaited(awaits_body, now);
        }
        let what = if is_blocked {
            WaitingFor::Reader
        } else if awaits_body {
            WaitingFor::Body
        } else if self.is_sending_body() {
            WaitingFor::Nothing
        } else if !self.queue.is_empty() {
            WaitingFor::Handler
        } else if matches!(self.reading, Reading::Head) {
            // Input that has not been looked at may be only a stray line end.
            if self.is_idle() { WaitingFor::Nothing } else { WaitingFor::Head }
        } else {
            // The handler has responded and has paused the rest of the body, which gets a body's time.
            WaitingFor::PausedBody
        };
        self.wait.go_on(what, now);
    }

    /// What it is waiting for, and since when.
    pub fn waiting_for(&self) -> (WaitingFor, Time) {
        (self.wait.what, self.wait.since)
    }

    pub fn deadline(&self, dispatcher: &Dispatcher) -> Time {
        let (wait, limits) = (&self.wait, &dispatcher.limits);
        match (wait.what, &self.reading, self.queue.front()) {
            (WaitingFor::Head, ..) => wait.since + limits.head_timeout,
            (WaitingFor::Body, Reading::Body(incoming), _) => incoming.body.deadline(limits).0,
            (WaitingFor::PausedBody, ..) => wait.since + limits.body_timeout,
            (WaitingFor::Handler, _, Some(first)) => first.request.deadline(),
            (WaitingFor::Reader, ..) => {
                wait.since + limits.write_timeout / WRITE_TRIES * (wait.misses + 1)
            }
            _ => Time::NEVER,
        }
    }

    /// Acts on a deadline that has passed.
    #[cold]
    pub fn on_timeout(&mut self, turn: &Turn) -> Result<(), Ending> {
        let Dispatcher { stats, limits, .. } = turn.dispatcher;
        let too_slow =
            |part| Error::with_status(408, format!("the request's {part} took too long"));
        match (self.wait.what, &self.reading, self.queue.front_mut()) {
            (WaitingFor::Head, ..) => {
                stats.limit_fired(Limit::HeadTimeout);
                self.refuse(too_slow("head"), Ending::HeadTimeout, turn);
            }
            (WaitingFor::Body, Reading::Body(incoming), _) => {
                stats.limit_fired(incoming.body.deadline(limits).1);
                self.refuse(too_slow("body"), Ending::BodyTimeout, turn);
            }
            (WaitingFor::PausedBody, ..) => {
                stats.limit_fired(Limit::BodyTimeout);
                self.refuse(too_slow("body"), Ending::BodyTimeout, turn);
            }
            (WaitingFor::Handler, _, Some(first)) => {
                stats.limit_fired(Limit::HandlerTimeout);
                first.request.on_timeout(turn.now);
            }
            (WaitingFor::Reader, ..) if self.wait.misses + 1 < WRITE_TRIES => {
                self.wait.misses += 1;
                return Ok(());
            }
            (WaitingFor::Reader, ..) => {
                stats.limit_fired(Limit::WriteTimeout);
                return Err(Ending::WriteTimeout);
            }
            _ => {}
        }
        self.wait.what = WaitingFor::Nothing;
        turn.carrier.waker.wake();
        Ok(())
    }
}

/// Questions.
impl Machine {
    #[inline]
    pub fn is_responding(&self) -> bool {
        !self.queue.is_empty() || self.is_sending_body()
    }

    #[inline]
    pub fn is_sending_body(&self) -> bool {
        !matches!(self.writing, Writing::Head)
    }

    /// The stream of the response that is being written, if that has one.
    #[inline]
    pub fn stream(&self) -> Option<&BodyStream> {
        let Writing::Stream(sending) = &self.writing else { return None };
        Some(&sending.encoder.stream)
    }

    /// How the connection is to close, once that is decided.
    #[inline]
    pub fn closing(&self) -> Option<Closing> {
        let Reading::Closed(closing) = self.reading else { return None };
        Some(closing)
    }

    /// Whether it is between requests. Only a request ends the wait for a head, or else empty lines
    /// could keep a connection for ever.
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.reading, Reading::Head)
            && !self.is_responding()
            && !self.heads.has_begun()
            && self.wait.what != WaitingFor::Head
    }

    /// The memory that it holds and that nothing else is charged for.
    pub fn memory(&self) -> usize {
        let mut total: usize = self.queue.iter().map(|queued| queued.request.memory()).sum();
        if let Reading::Body(incoming) = &self.reading {
            total += incoming.decoder.memory();
        }
        if let Writing::Stream(sending) = &self.writing {
            total += sending.memory;
        }
        total
    }

    /// The memory of its bodies and streams, which is charged to those.
    pub fn memory_of_bodies(&self) -> usize {
        let mut total: usize = self.queue.iter().map(|queued| queued.request.backlog()).sum();
        if let Reading::Body(incoming) = &self.reading {
            total += incoming.body.memory();
        }
        total + self.stream().map_or(0, BodyStream::buffered)
    }
}
