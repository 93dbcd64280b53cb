//! From answers to output.

use super::reading::Reading;
use super::sending::{Sending, Source};
use super::session::{Link, Pending, Session};
use crate::codec::{CONTINUE, Framing, Method, Persistence, ResponseHead};
use crate::message::{CloseReason, Content, Exchange, Reply, Stage};
use crate::metrics::Ending;
use crate::time::Time;
use rondel_reactor::origin::Label;
use std::rc::Rc;

impl Session {
    /// Moves the answers that are ready, in order, to the output.
    pub fn write_answers(&mut self, link: &mut Link) -> Result<(), Ending> {
        loop {
            if self.sending.is_some() && !self.write_stream(link)? {
                return Ok(());
            }
            if self.owes_continue {
                self.invite_body();
            }
            let error_handler = link.service.error_handler.as_ref();
            let is_ready =
                |front: &mut Pending| front.exchange.is_ready(front.route.label, error_handler);
            match self.queue.pop_front_if(is_ready) {
                Some(pending) => self.write_answer(pending, link),
                None => return Ok(()),
            }
        }
    }

    /// Sends 100 Continue once the body is wanted and no earlier answer is outstanding.
    #[cold]
    fn invite_body(&mut self) {
        let is_wanted = match &self.reading {
            Reading::Streaming(streaming) => {
                self.queue.len() == 1 && streaming.exchange.has(|extras| extras.body.is_none())
            }
            _ => self.queue.is_empty(),
        };
        if is_wanted {
            self.owes_continue = false;
            self.output.tail().extend_from_slice(CONTINUE);
        }
    }

    #[inline(never)]
    pub fn write_answer(&mut self, pending: Pending, link: &Link) {
        let reply = pending.exchange.reply.borrow();
        let is_usual =
            pending.method != Method::Head && !pending.is_1_0 && !pending.exchange.has_extras();
        let is_usual =
            is_usual && reply.status() == 200 && self.simply_stays_open(reply.closes, link);
        let Some(body) = reply.small_body().filter(|_| is_usual) else {
            drop(reply);
            return self.write_any_answer(pending, link);
        };
        self.write_head(
            &pending,
            &reply,
            Some(Framing::Length(body.len() as u64)),
            Persistence::Implied,
            link,
        );
        self.output.tail().extend_from_slice(body);
        drop(reply);
        self.retire(pending.exchange);
    }

    #[inline(always)]
    fn write_head(
        &mut self,
        pending: &Pending,
        reply: &Reply,
        framing: Option<Framing>,
        persistence: Persistence,
        link: &Link,
    ) {
        let (status, now) = (reply.status(), Time::recent());
        let (fields, date) = (reply.fields(framing.is_some()), link.service.date(now));
        ResponseHead { status, fields, date: &date, framing, persistence }
            .encode(self.output.tail());

        let duration = now.nanos_since(pending.began);
        pending.route.stats.record(pending.method, status, duration);
        link.service.stats.recent_durations.record(duration);
        pending.exchange.stage.set(Stage::Taken);
    }

    #[inline(never)]
    fn write_any_answer(&mut self, pending: Pending, link: &Link) {
        let Pending { ref exchange, method, is_1_0, .. } = pending;
        let reply = exchange.reply.borrow();
        let status = reply.status();
        let framing = match (status, reply.body(), reply.stated_length) {
            (101 | 204 | 304, ..) => None,
            (_, Some([]), Some(length)) if method == Method::Head => Some(Framing::Length(length)),
            (205, ..) => Some(Framing::Length(0)),
            (_, Some(body), _) => Some(Framing::Length(body.len() as u64)),
            (_, None, Some(length)) => Some(Framing::Length(length)),
            (_, None, None) if is_1_0 => Some(Framing::UntilClose),
            (_, None, None) => Some(Framing::Chunked),
        };
        let closes = reply.closes || framing == Some(Framing::UntilClose);
        let stays_open = match status {
            101 => self.switch(exchange),
            _ => self.simply_stays_open(closes, link) || self.stays_open(closes, exchange, link),
        };
        let persistence = match stays_open {
            true if is_1_0 => Persistence::KeepAlive,
            true => Persistence::Implied,
            false => Persistence::Close,
        };

        self.write_head(&pending, &reply, framing, persistence, link);

        let framing = framing.filter(|_| method != Method::Head && status != 205);
        let small_body = if framing.is_some() { reply.small_body() } else { Some(&[][..]) };
        if exchange.has_extras() {
            let mut extras = exchange.extras();
            extras.status_sent = Some(status);
            extras.body_bytes_sent = framing.and(reply.body()).map_or(0, |body| body.len() as u64);
        }
        if let Some(body) = small_body {
            self.output.tail().extend_from_slice(body);
        } else if let Some(framing) = framing {
            drop(reply);
            // Much of it may be unsent at the close, and one stray byte would then reset it.
            self.must_linger |= persistence == Persistence::Close;
            return self.write_large_body(pending.exchange, framing, pending.route.label, link);
        }
        drop(reply);
        self.retire(pending.exchange);
    }

    #[inline(never)]
    fn write_large_body(
        &mut self,
        exchange: Rc<Exchange>,
        framing: Framing,
        label: Label,
        link: &Link,
    ) {
        let mut reply = exchange.reply.borrow_mut();
        let (content, held) = (reply.take_content(), reply.taken_bytes);
        drop(reply);
        if let Content::Shared(body) = content {
            self.owned_output += if body.is_unique() { body.len() } else { 0 };
            self.output.push(body);
            return self.retire(exchange);
        }
        exchange.wake_with(link.socket.waker());
        self.sending = Some(Sending {
            source: Source::of(content, link.socket),
            exchange,
            framing,
            label,
            held,
        });
        self.progress.began_stream = true;
    }

    /// Reads no more HTTP, and keeps the protocol that is to follow this answer, unless the client has left.
    #[cold]
    fn switch(&mut self, exchange: &Exchange) -> bool {
        if matches!(self.reading, Reading::Head)
            && let Some(protocol) = exchange.extras().protocol.take()
        {
            self.reading = Reading::Switching(protocol);
        }
        matches!(self.reading, Reading::Switching(_))
    }

    #[inline(always)]
    fn simply_stays_open(&self, closes: bool, link: &Link) -> bool {
        matches!(self.reading, Reading::Head) && !closes && !link.service.is_closing()
    }

    /// Decides whether the connection outlives the answer that is about to be written.
    #[inline(never)]
    fn stays_open(&mut self, closes: bool, exchange: &Exchange, link: &Link) -> bool {
        let is_last = self.queue.is_empty();
        let ending = match &mut self.reading {
            Reading::Stopped if !closes => return !is_last,
            // Its handler is still reading, so its body must go on, and the close come after.
            Reading::Streaming(streaming)
                if is_last
                    && !streaming.writer.is_closed()
                    && exchange.has(|e| e.body.is_none()) =>
            {
                streaming.keep_alive &= !closes && !link.service.is_closing();
                return streaming.keep_alive;
            }
            // Nobody wants the rest of this body, which may be very long.
            Reading::Streaming(_) if is_last => Ending::Finished,
            _ if closes => Ending::Finished,
            Reading::Head if is_last && link.service.is_closing() => Ending::Shutdown,
            _ => return true,
        };
        self.must_linger |= !matches!(self.reading, Reading::Stopped);
        self.ending.get_or_insert(ending);
        self.abandon_requests(CloseReason::Cut);
        false
    }

    /// Called when all of an answer is in the output.
    #[inline(always)]
    pub fn retire(&mut self, exchange: Rc<Exchange>) {
        if exchange.awaits_close() {
            self.unflushed.push_back((self.bytes_sent + self.output.len() as u64, exchange));
        } else if let other @ Some(_) =
            std::mem::replace(&mut self.at_hand, exchange.end(CloseReason::Finished))
        {
            Exchange::keep(other);
        }
    }

    #[inline]
    pub fn count_sent(&mut self, sent: usize, link: &Link) {
        link.service.stats.bytes_sent.add(sent as u64);
        self.bytes_sent += sent as u64;
        self.progress.wrote |= sent > 0;
    }

    #[inline(always)]
    pub fn flush(&mut self, link: &mut Link) -> Result<(), Ending> {
        let is_last = self.has_answered_last();
        let sent = self.output.flush(link.socket, is_last).map_err(|_| Ending::Reset)?;
        self.count_sent(sent, link);
        if self.output.is_empty() {
            self.owned_output = 0;
        }
        while let Some((_, exchange)) =
            self.unflushed.pop_front_if(|(end, _)| *end <= self.bytes_sent)
        {
            exchange.close(CloseReason::Finished);
        }
        Ok(())
    }
}
