//! From input to handlers.

use super::receiving::{Buffering, Streaming};
use super::session::{Link, OUTPUT_HIGH_WATER, Pending, Session};
use crate::Request;
use crate::codec::{FieldSpace, Framing, Head, Method, Refusal, with_field_space};
use crate::message::{Exchange, Lent, Params, RouteInfo, Stage, Switched};
use crate::metrics::Ending;
use crate::routing::{Endpoint, Routed};
use crate::time::Time;
use rondel_reactor::plumbing::with_read_buffer;
use std::borrow::Cow;
use std::io;
use std::rc::Rc;

/// Requests of one connection that may await their answers at once.
const PIPELINE_DEPTH: usize = 16;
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
    pub fn count_received(&mut self, count: usize, link: &Link) {
        link.service.stats.bytes_received.add(count as u64);
        self.progress.read = true;
    }

    #[cold]
    pub fn read_nothing(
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
        if !head.qualifies_body
            && head.method != Method::Options
            && let Some(endpoint) = link.service.table.find(head, &mut params)
        {
            return self.run_request(head, endpoint, &params, input, link);
        }
        self.begin_unusual_request(head, input, link)
    }

    #[inline(never)]
    fn begin_unusual_request(
        &mut self,
        head: &Head,
        input: &mut &[u8],
        link: &Link,
    ) -> Result<(), Refusal> {
        let Routed { mut endpoint, path, params } = link.service.table.route(head);
        if head.qualifies_body {
            endpoint = Rc::new(endpoint.after(crate::input::prepare_body));
        }
        let Cow::Owned(path) = path else {
            return self.run_request(head, &endpoint, &params, input, link);
        };
        let (target, text) = head.target.with_path(head.target_text, &path);
        let head = Head { target, target_text: &text, ..*head };
        self.run_request(&head, &endpoint, &params, input, link)
    }

    #[inline(always)]
    fn run_request(
        &mut self,
        head: &Head,
        endpoint: &Rc<Endpoint>,
        params: &Params,
        input: &mut &[u8],
        link: &Link,
    ) -> Result<(), Refusal> {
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
        let (peer, exchange) = (&link.peer, &pending.exchange);
        #[cfg(feature = "cookies")]
        if peer.has_tls || !route.trusted_proxies.is_empty() {
            Request::new(Lent { head, params, body: &[], peer, route, exchange }).note_scheme();
        }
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

    #[inline]
    pub fn end_request(&mut self, keep_alive: bool) {
        if !keep_alive {
            self.reading = Reading::Stopped;
            self.ending = Some(Ending::Finished);
        }
    }

    /// Takes a request whose handler has run.
    #[inline(always)]
    pub fn await_answer(&mut self, pending: Pending, link: &Link) {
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

    #[inline(always)]
    pub fn begin_pending(&mut self, route: &Rc<RouteInfo>, method: Method, link: &Link) -> Pending {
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
