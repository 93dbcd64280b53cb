//! The state of a connection that has work to do, and one turn of that work.

use super::Service;
use super::reading::Reading;
use super::sending::{Sending, Source};

use crate::codec::{HeadDecoder, Method};
use crate::message::{ABANDONED, Account, CloseReason, Exchange, Peer, RouteInfo, Switched};
use crate::metrics::Ending;
use crate::time::Time;
use crate::{Error, ErrorKind};
use rondel_reactor::plumbing::{Socket, WriteQueue};
use std::collections::VecDeque;
use std::rc::Rc;

/// Requests that one connection may begin in a turn.
const REQUESTS_PER_TURN: u32 = 64;
/// With this much unsent, no more requests are read.
pub(super) const OUTPUT_HIGH_WATER: usize = 128 << 10;

/// A large stream is written in batches of this size, which cost the kernel a fifth less than pieces.
const STREAM_BATCH: usize = 384 << 10;
/// A client that has taken this much is not merely filling the kernel's buffers.
const PROVEN_READER: u64 = 4 << 20;

/// What a session works with for one turn.
pub(super) struct Link<'a> {
    pub socket: &'a mut Socket,
    pub peer: Peer,
    pub service: &'a Service,
}

/// A request whose answer has not been written.
pub(super) struct Pending {
    pub exchange: Rc<Exchange>,
    pub route: Rc<RouteInfo>,
    pub method: Method,
    pub is_1_0: bool,
    pub keep_alive: bool,
    pub began: Time,
    /// When the request's last byte so far came. The handler's time counts from here.
    pub heard: Time,
}

#[derive(Default)]
pub(super) struct Session {
    /// Input that has been read and not used, from `consumed` on.
    pub input: Vec<u8>,
    pub consumed: usize,
    /// That input is of no use until more comes.
    pub starved: bool,
    pub heads: HeadDecoder,
    pub reading: Reading,
    pub budget: u32,

    /// In the order of their requests, which is the order of writing.
    pub queue: VecDeque<Pending>,
    /// The exchange of the last answer, for the next request.
    pub at_hand: Option<Rc<Exchange>>,
    /// No request may begin until those under way are answered (RFC 9112 9.3.2).
    pub exclusive: bool,
    pub owes_continue: bool,
    pub sending: Option<Sending>,
    pub output: WriteQueue,
    /// How much of the output is bodies that nothing else holds.
    pub owned_output: usize,
    pub bytes_sent: u64,
    /// Answers that are in the output and have close callbacks, each with where it ends.
    pub unflushed: VecDeque<(u64, Rc<Exchange>)>,

    /// Why the connection will close once its answers are out.
    pub ending: Option<Ending>,
    /// The client may still be sending, so the close must linger.
    pub must_linger: bool,
    pub progress: Progress,
    pub account: Account,
}

/// What happened in this turn.
#[derive(Clone, Copy, Default)]
pub(super) struct Progress {
    pub read: bool,
    pub wrote: bool,
    pub began_request: bool,
    pub began_stream: bool,
}

impl Session {
    /// Does a turn's work: usually one read, some handlers, and one write.
    #[inline]
    pub fn serve(&mut self, link: &mut Link) -> Result<(), Ending> {
        if link.socket.has_failed() {
            return Err(Ending::Reset);
        }
        self.budget = REQUESTS_PER_TURN;
        self.progress = Progress::default();

        let mut is_gathering = false;
        if self.is_answering() {
            let before = self.output.len();
            self.write_answers(link)?;
            // A source that had this much ready will probably have more within a turn.
            is_gathering = (before + OUTPUT_HIGH_WATER / 2..self.stream_high_water())
                .contains(&self.output.len());
        }
        if self.output.len() >= OUTPUT_HIGH_WATER && !is_gathering {
            self.flush(link)?;
        }
        self.read_requests(link)?;
        if self.is_answering() || self.owes_continue {
            self.check_exchanges(link)?;
            self.write_answers(link)?;
        }
        // A stream's first piece usually comes later in this turn, and can share the head's write.
        is_gathering |= self.progress.began_stream && self.output.len() < OUTPUT_HIGH_WATER;
        if is_gathering && self.sending.is_some() {
            link.socket.waker().wake();
        } else {
            self.flush(link)?;
        }
        self.arrange_next_turn(link);
        Ok(())
    }

    /// With this much unsent, no more of a stream is taken.
    pub fn stream_high_water(&self) -> usize {
        if self.bytes_sent >= PROVEN_READER { STREAM_BATCH } else { OUTPUT_HIGH_WATER }
    }

    fn exchanges(&self) -> impl Iterator<Item = &Rc<Exchange>> {
        let sending = self.sending.iter().map(|sending| &sending.exchange);
        sending.chain(self.queue.iter().map(|pending| &pending.exchange))
    }

    #[inline]
    pub fn is_answering(&self) -> bool {
        !self.queue.is_empty() || self.sending.is_some()
    }

    /// Acts on what handlers have asked of the connection.
    #[inline(never)]
    fn check_exchanges(&self, link: &Link) -> Result<(), Ending> {
        for exchange in self.exchanges() {
            if link.service.is_closing() {
                exchange.announce_shutdown();
            }
            if exchange.has(|extras| extras.is_cut) {
                return Err(Ending::StreamFailed);
            } else if link.socket.peer_finished() && exchange.has(|e| e.takes_fin_as_leaving) {
                return Err(Ending::Client);
            }
        }
        Ok(())
    }

    /// Poll reports only changes, so whatever could go on without one must wake the connection.
    #[inline]
    fn arrange_next_turn(&mut self, link: &Link) {
        let waker = link.socket.waker();
        if self.wants_input() && (link.socket.is_readable() || self.has_usable_input()) {
            waker.wake();
        }
        if let Some(sending) =
            self.sending.as_ref().filter(|_| self.output.is_empty() && link.socket.is_writable())
            && let Source::Stream(stream) = &sending.source
        {
            stream.notify_when_ready(move || waker.wake());
        }
    }

    /// Whether all that this connection will ever send is in its output, or gone.
    #[inline]
    pub fn has_answered_last(&self) -> bool {
        matches!(self.reading, Reading::Stopped) && !self.is_answering()
    }

    /// The protocol that takes over, with the input that is its own, once the 101 has been sent.
    #[inline]
    pub fn switch_if_due(&mut self) -> Option<Box<Switched>> {
        if !matches!(self.reading, Reading::Switching(_)) || !self.output.is_empty() {
            return None;
        }
        let Reading::Switching(mut switched) = std::mem::take(&mut self.reading) else {
            return None;
        };
        switched.protocol.begin(&self.input[self.consumed..]);
        Some(switched)
    }

    /// Whether the connection could do without this session.
    #[inline]
    pub fn is_idle(&self) -> bool {
        matches!(self.reading, Reading::Head)
            && !self.is_answering()
            && !self.heads.has_begun()
            && self.input.is_empty()
            && self.output.is_empty()
    }

    /// The memory that this connection's client makes the server hold. Streams are left out, since
    /// back-pressure bounds each.
    pub fn buffered_bytes(&self) -> usize {
        let waiting =
            self.queue.iter().map(|pending| pending.exchange.reply.borrow().owned_bytes());
        let gathered =
            self.sending.as_ref().map_or(self.output.len().min(OUTPUT_HIGH_WATER), |it| it.held);
        self.input.capacity()
            + self.reading.buffered_bytes()
            + self.owned_output.max(gathered)
            + waiting.sum::<usize>()
    }

    /// Gives up the requests that have no answer yet.
    pub fn abandon_requests(&mut self, reason: CloseReason) {
        let unread =
            self.stop_reading(|| Error::of_kind(ErrorKind::Closed, "the connection closed"));
        for Pending { exchange, route, method, began, .. } in self.queue.drain(..).chain(unread) {
            route.stats.record(method, ABANDONED, Time::recent().nanos_since(began));
            exchange.close(reason);
        }
    }

    /// Ends everything under way, because the connection is closing.
    pub fn abandon(&mut self, reason: CloseReason) {
        self.abandon_requests(reason);
        let sending = self.sending.take().map(|sending| sending.exchange);
        let unflushed = self.unflushed.drain(..).map(|(_, exchange)| exchange);
        unflushed.chain(sending).for_each(|exchange| exchange.close(reason));
    }

    /// Readies an abandoned session, with no output left, for another connection.
    pub fn reset(&mut self) {
        let (output, queue) = (std::mem::take(&mut self.output), std::mem::take(&mut self.queue));
        *self = Self { output, queue, at_hand: self.at_hand.take(), ..Self::default() };
    }
}
