//! From input to handlers.

use super::session::{Link, OUTPUT_HIGH_WATER, Pending, Session};
use crate::codec::{BodyDecoder, FieldSpace, Framing, Head, Method, Refusal, with_field_space};
use crate::message::{Exchange, Lent, Params, RouteInfo, Stage, Switched, read_data_directly};
use crate::metrics::{Ending, Limit};
use crate::net::with_read_buffer;
use crate::routing::Endpoint;
use crate::stream::{Writer, pipe};
use crate::time::Time;
use crate::{Error, ErrorKind, Request};
use std::io;
use std::rc::Rc;

/// Requests of one connection that may await their answers at once.
const PIPELINE_DEPTH: usize = 16;
/// The most that is reserved for a body on the word of its `Content-Length`.
const RESERVE_LIMIT: u64 = 1 << 20;

#[derive(Default)]
pub(super) enum Reading {
    #[default]
    Head,
    /// A body that is gathered before its handler runs.
    Buffering(Box<Buffering>),
    /// A body that flows to its handler.
    Streaming(Box<Streaming>),
    /// Another protocol takes over once the output is sent.
    Switching(Box<Switched>),
    /// No more requests will be read.
    Stopped,
    /// The last answer is out; input is discarded until the client closes.
    Lingering,
}

pub(super) struct Buffering {
    decoder: BodyDecoder,
    body: Vec<u8>,
    request: Request<'static>,
    endpoint: Rc<Endpoint>,
    pending: Pending,
}

pub(super) struct Streaming {
    decoder: BodyDecoder,
    /// What has been read in this turn.
    data: Vec<u8>,
    pub writer: Writer,
    pub exchange: Rc<Exchange>,
    pub keep_alive: bool,
}

impl Reading {
    pub fn buffered_bytes(&self) -> usize {
        if let Self::Buffering(buffering) = self { buffering.body.len() } else { 0 }
    }
}

impl Session {
    #[inline]
    pub fn wants_input(&self) -> bool {
        match &self.reading {
            Reading::Head => {
                let depth = if self.exclusive { 1 } else { PIPELINE_DEPTH };
                self.queue.len() + usize::from(self.sending.is_some()) < depth
                    && self.output.len() < OUTPUT_HIGH_WATER
            }
            Reading::Streaming(streaming) => streaming.writer.has_room(),
            Reading::Buffering(_) | Reading::Lingering => true,
            Reading::Switching(_) | Reading::Stopped => false,
        }
    }

    #[inline]
    pub fn has_usable_input(&self) -> bool {
        !self.input.is_empty() && !self.starved
    }

    /// Uses what is left of earlier input, then reads at most once.
    #[inline]
    pub fn read_requests(&mut self, link: &mut Link) -> Result<(), Ending> {
        if self.has_usable_input() {
            self.use_kept_input(link)?;
        }
        if !self.wants_input() || self.has_usable_input() || !link.socket.is_readable() {
            return Ok(());
        }
        if !matches!(self.reading, Reading::Head)
            && let Some(result) = self.read_data_directly(link)
        {
            return result;
        }
        with_read_buffer(|buffer| {
            let mut input = match link.socket.read(buffer) {
                Ok(Some(count @ 1..)) => &buffer[..count],
                nothing => return self.read_nothing(nothing, link),
            };
            self.count_received(input.len(), link);
            if self.input.is_empty() {
                self.use_input(&mut input, link)?;
                self.input.extend_from_slice(input);
                return Ok(());
            }
            self.input.drain(..std::mem::take(&mut self.consumed));
            self.input.extend_from_slice(input);
            self.use_kept_input(link)
        })
    }

    #[inline]
    fn count_received(&mut self, count: usize, link: &Link) {
        link.service.stats.bytes_received.add(count as u64);
        self.progress.read = true;
    }

    /// Reads into a large body's own buffer, if that is possible now.
    #[inline(never)]
    fn read_data_directly(&mut self, link: &mut Link) -> Option<Result<(), Ending>> {
        let outcome = match &mut self.reading {
            _ if !self.input.is_empty() => return None,
            Reading::Buffering(it) => {
                read_data_directly(link.socket, &mut it.decoder, &mut it.body, false)?
            }
            Reading::Streaming(it) => {
                read_data_directly(link.socket, &mut it.decoder, &mut it.data, true)?
            }
            _ => return None,
        };
        let Ok(Some(count @ 1..)) = outcome else { return Some(self.read_nothing(outcome, link)) };
        self.count_received(count, link);
        if let Err(refusal) = self.read_body(&mut &[][..], link) {
            self.refuse_input(refusal, link);
        }
        Some(Ok(()))
    }

    #[cold]
    fn read_nothing(
        &mut self,
        outcome: io::Result<Option<usize>>,
        link: &Link,
    ) -> Result<(), Ending> {
        match outcome {
            Ok(None) => Ok(()),
            Err(error) if error.kind() == io::ErrorKind::Unsupported => {
                self.refuse_input(Refusal::Malformed("this port speaks TLS: use https://"), link);
                Ok(())
            }
            Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => {
                Err(Ending::of_read(error))
            }
            _ => self.end_of_input(link),
        }
    }

    fn use_kept_input(&mut self, link: &mut Link) -> Result<(), Ending> {
        let kept = std::mem::take(&mut self.input);
        let mut input = &kept[std::mem::take(&mut self.consumed)..];
        self.use_input(&mut input, link)?;
        if !input.is_empty() {
            self.consumed = kept.len() - input.len();
            self.input = kept;
        }
        Ok(())
    }

    /// Takes requests from the front of `input` for as long as it may.
    fn use_input(&mut self, input: &mut &[u8], link: &mut Link) -> Result<(), Ending> {
        with_field_space(link.service.limits.head_fields, |space| {
            self.take_requests(input, space, link)
        })
    }

    #[inline]
    fn take_requests<'b>(
        &mut self,
        input: &mut &'b [u8],
        space: &mut FieldSpace<'b>,
        link: &mut Link,
    ) -> Result<(), Ending> {
        self.starved = false;
        while !input.is_empty() && self.budget > 0 && self.wants_input() {
            let step = if matches!(self.reading, Reading::Head) {
                self.heads.skip_empty_lines(input);
                match self.heads.decode(input, space, link.service.limits.head_size) {
                    Ok(Some(ref head)) => self.begin_request(head, input, link),
                    Ok(None) => {
                        self.starved = true;
                        break;
                    }
                    Err(refusal) => Err(refusal),
                }
            } else {
                self.read_body(input, link)
            };
            if let Err(refusal) = step {
                self.refuse_input(refusal, link);
            }
            if self.is_answering() {
                self.write_answers(link)?;
            }
        }
        if matches!(self.reading, Reading::Stopped) && !input.is_empty() {
            self.must_linger = true;
            *input = &[];
        }
        Ok(())
    }

    #[inline]
    fn begin_request(
        &mut self,
        head: &Head,
        input: &mut &[u8],
        link: &Link,
    ) -> Result<(), Refusal> {
        self.exclusive = !head.method.is_safe() || head.may_switch;
        if self.exclusive && self.is_answering() {
            // It stays in the input, to be parsed again when it can run alone.
            return Ok(());
        }
        *input = &input[head.length..];
        self.budget -= 1;
        self.progress.began_request = true;

        let mut params = Params::new();
        let path = head.target.path(head.target_text);
        let endpoint = link.service.table.find(head.method, head.method_name, path, &mut params);
        let route = &endpoint.route;
        let mut pending = self.begin_pending(route, head.method, link);
        (pending.is_1_0, pending.keep_alive) = (head.is_1_0, head.keep_alive);
        if head.is_conditional | head.may_switch {
            keep_for_answer(head, &pending.exchange);
        }

        #[cfg(feature = "tls")]
        if link.peer.has_tls {
            crate::message::keep_client_certificate(link.socket, &pending.exchange);
        }
        // The usual body, none or a small one, is already here and is lent as it lies.
        let body = match head.framing {
            Framing::Length(length) if length <= route.body_limit && !route.streams_body => {
                input.split_off(..length as usize)
            }
            _ => None,
        };
        let (params, peer, exchange) = (&params, &link.peer, &pending.exchange);
        let Some(body) = body else {
            let exchange = &exchange.clone();
            let request = Request::new(Lent { head, params, body: &[], peer, route, exchange });
            return self.begin_body(head, &request, endpoint, pending, link);
        };
        self.end_request(head.keep_alive);
        endpoint.run(&Request::new(Lent { head, params, body, peer, route, exchange }));
        self.await_answer(pending, link);
        Ok(())
    }

    #[inline(never)]
    fn begin_body(
        &mut self,
        head: &Head,
        request: &Request,
        endpoint: &Rc<Endpoint>,
        pending: Pending,
        link: &Link,
    ) -> Result<(), Refusal> {
        let decoder = BodyDecoder::new(head.framing, pending.route.body_limit);
        let is_allowed = decoder.check_length();
        self.owes_continue = head.expects_continue;
        if pending.route.streams_body && is_allowed.is_ok() {
            let (writer, reader) = pipe();
            pending.exchange.extras().body = Some(reader);
            let (exchange, keep_alive) = (pending.exchange.clone(), head.keep_alive);
            self.reading = Reading::Streaming(Box::new(Streaming {
                decoder,
                data: Vec::new(),
                writer,
                exchange,
                keep_alive,
            }));
            // A body of no bytes is over already.
            self.read_body(&mut &[][..], link)?;
            endpoint.run(request);
            self.await_answer(pending, link);
        } else {
            let expected = if let Framing::Length(length) = head.framing { length } else { 0 };
            let body = Vec::with_capacity(expected.min(RESERVE_LIMIT) as usize);
            let (request, endpoint) = (request.to_owned(), endpoint.clone());
            self.reading = Reading::Buffering(Box::new(Buffering {
                decoder,
                body,
                request,
                endpoint,
                pending,
            }));
        }
        is_allowed
    }

    #[inline(never)]
    fn read_body(&mut self, input: &mut &[u8], link: &Link) -> Result<(), Refusal> {
        let keep_alive = match &mut self.reading {
            Reading::Buffering(buffering) => {
                buffering.decoder.decode(input, &mut buffering.body)?;
                buffering.decoder.is_done().then_some(buffering.pending.keep_alive)
            }
            Reading::Streaming(streaming) => {
                if let Some(pending) = self.queue.back_mut() {
                    pending.heard = Time::recent();
                }
                streaming.pass_on(input, link)?;
                streaming.decoder.is_done().then_some(streaming.keep_alive)
            }
            _ => {
                *input = &[];
                None
            }
        };
        let Some(keep_alive) = keep_alive else { return Ok(()) };
        self.owes_continue = false;
        let finished = std::mem::take(&mut self.reading);
        self.end_request(keep_alive);
        match finished {
            Reading::Buffering(buffering) => {
                let Buffering { body, request, endpoint, mut pending, .. } = *buffering;
                pending.heard = Time::recent();
                endpoint.run(&request.with_body(body.into()));
                self.await_answer(pending, link);
            }
            Reading::Streaming(streaming) => streaming.writer.end(),
            _ => {}
        }
        Ok(())
    }

    #[inline]
    fn end_request(&mut self, keep_alive: bool) {
        if !keep_alive {
            self.reading = Reading::Stopped;
            self.ending = Some(Ending::Finished);
        }
    }

    /// Takes a request whose handler has run.
    #[inline(always)]
    fn await_answer(&mut self, pending: Pending, link: &Link) {
        let exchange = &pending.exchange;
        if exchange.stage.get() == Stage::Answered && !exchange.has_extras() && !self.is_answering()
        {
            return self.write_answer(pending, link);
        }
        if exchange.stage.get() != Stage::Answered || exchange.has_extras() {
            exchange.wake_with(link.socket.waker());
        }
        self.queue.push_back(pending);
    }

    #[cold]
    fn end_of_input(&mut self, link: &Link) -> Result<(), Ending> {
        match self.reading {
            Reading::Lingering => return Err(Ending::Client),
            Reading::Head if self.input.is_empty() => self.reading = Reading::Stopped,
            _ => self.refuse_input(Refusal::Malformed("the request was cut short"), link),
        }
        self.ending.get_or_insert(Ending::Client);
        self.must_linger = false;
        Ok(())
    }

    /// Reads no more. A body that was flowing fails, and one that was being gathered is returned.
    pub fn stop_reading(&mut self, why: impl FnOnce() -> Error) -> Option<Pending> {
        (self.input, self.consumed, self.owes_continue) = (Vec::new(), 0, false);
        match std::mem::replace(&mut self.reading, Reading::Stopped) {
            Reading::Buffering(buffering) => return Some(buffering.pending),
            Reading::Streaming(streaming) => streaming.writer.fail(why()),
            _ => {}
        }
        None
    }

    #[cold]
    fn refuse_input(&mut self, refusal: Refusal, link: &Link) {
        count_limit(refusal, link);
        self.refuse(Error::with_status(refusal.status(), refusal), Ending::Refused, link);
    }

    /// Answers the request that is being read with `error`, after those before it, and closes.
    #[cold]
    pub fn refuse(&mut self, error: Error, ending: Ending, link: &Link) {
        let is_unanswered = match &self.reading {
            Reading::Streaming(streaming) => {
                matches!(streaming.exchange.stage.get(), Stage::Open | Stage::Dropped)
            }
            Reading::Head => {
                let route = &link.service.table.unmatched().route;
                let pending = self.begin_pending(route, Method::Other, link);
                self.queue.push_back(pending);
                true
            }
            _ => true,
        };
        let why = || Error::of_kind(ErrorKind::Closed, format!("the request was refused: {error}"));
        let unread = self.stop_reading(why);
        self.queue.extend(unread);
        (self.ending, self.must_linger) = (Some(ending), true);
        if let Some(pending) = self.queue.back().filter(|_| is_unanswered) {
            pending.exchange.refuse(error);
            pending.exchange.wake_with(link.socket.waker());
        }
    }

    #[inline(always)]
    fn begin_pending(&mut self, route: &Rc<RouteInfo>, method: Method, link: &Link) -> Pending {
        link.service.stats.requests_begun.add(1);
        let (exchange, route, now) =
            (Exchange::begin(self.at_hand.take()), route.clone(), Time::recent());
        Pending {
            exchange,
            route,
            method,
            is_1_0: false,
            keep_alive: false,
            began: now,
            heard: now,
        }
    }
}

impl Streaming {
    /// Gives the handler all the data in `input` as one chunk, however it was framed.
    fn pass_on(&mut self, input: &mut &[u8], link: &Link) -> Result<(), Refusal> {
        let mut data = std::mem::take(&mut self.data);
        self.decoder.decode(input, &mut data)?;
        if !self.writer.write(data) && !self.writer.is_closed() {
            let waker = link.socket.waker();
            self.writer.notify_when_ready(move || waker.wake());
        }
        Ok(())
    }
}

#[cold]
fn keep_for_answer(head: &Head, exchange: &Exchange) {
    exchange.extras().may_switch = head.may_switch;
    if cfg!(feature = "files") && matches!(head.method, Method::Get | Method::Head) {
        let is_condition = |name: &str| {
            name.eq_ignore_ascii_case("range")
                || name.get(..3).is_some_and(|s| s.eq_ignore_ascii_case("if-"))
        };
        exchange.extras().conditions =
            head.fields.iter().filter(|field| is_condition(field.name)).collect();
    }
}

fn count_limit(refusal: Refusal, link: &Link) {
    link.service.stats.limit_fired(match refusal {
        Refusal::TargetTooLong | Refusal::HeadTooLarge => Limit::HeadSize,
        Refusal::TooManyFields => Limit::HeadFields,
        Refusal::BodyTooLarge(_) => Limit::BodySize,
        Refusal::Malformed(_) | Refusal::Unsupported(..) => return,
    });
}
