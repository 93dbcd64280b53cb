//! The state of one WebSocket: what may still be read, and how long the client may be silent.

use super::Close;
use super::frames::{Decoder, Received};
use crate::limits::Limits;
use crate::stats::Limit;
use crate::time::Time;
use std::time::Duration;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub message_size: usize,
    pub ping_after: Duration,
    pub idle_timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Reading {
    Frames,
    /// The client has broken the protocol, and the rest of its input is discarded.
    Refused,
    /// Its close frame has come.
    Closed,
}

/// This is the handle's to say, since any callback can send or close.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Writing {
    Open,
    /// Nothing more will be sent, and the client's own close is awaited.
    Closed,
    /// The same, during a shutdown, which has less patience.
    ShuttingDown,
}

pub(crate) struct Machine {
    pub settings: Settings,
    pub reading: Reading,
    decoder: Decoder,
    /// When the client last showed life, or the wait for it last began afresh.
    heard: Time,
    has_pinged: bool,
    /// Since when the client has taken none of its output. It is `NEVER` while there is none.
    blocked_since: Time,
    /// When closing stops waiting for the client.
    give_up_at: Time,
}

impl Machine {
    pub fn new(settings: Settings) -> Self {
        Self {
            settings,
            reading: Reading::Frames,
            decoder: Decoder::default(),
            heard: Time::NEVER,
            has_pinged: false,
            blocked_since: Time::NEVER,
            give_up_at: Time::NEVER,
        }
    }

    /// Takes a frame, or part of one, from the front of `input`. `None` asks for more input. A
    /// [`Received::Close`] is the close frame to send, whether in reply or to refuse.
    pub fn receive(&mut self, input: &mut &[u8], now: Time) -> Option<Received> {
        self.on_life(now);
        let (reading, close): (_, Close) =
            match self.decoder.next(input, self.settings.message_size) {
                Ok(Some(Received::Close(close))) => (Reading::Closed, close),
                Ok(received) => return received,
                Err(close) => (Reading::Refused, close),
            };
        self.reading = reading;
        self.decoder = Decoder::default();
        *input = &[];
        Some(Received::Close(close))
    }

    pub fn on_life(&mut self, now: Time) {
        self.heard = now;
        self.has_pinged = false;
    }

    /// A message has been delivered, so a broken connection still has something to give.
    pub fn on_delivery(&mut self) {
        self.give_up_at = Time::NEVER;
    }

    /// The server is not reading, so silence does not count. Pings go on, since one that is sent to a
    /// client that has left fails.
    pub fn on_held_back(&mut self, now: Time) {
        if !self.pings() {
            self.heard = now;
        }
        self.has_pinged = false;
    }

    pub fn on_flush(&mut self, sent: usize, is_complete: bool, now: Time) {
        let was_blocked = self.blocked_since != Time::NEVER;
        if was_blocked && sent > 0 {
            // A ping would be behind all that, and its pong might not be read.
            self.heard = now;
        }
        if is_complete {
            self.blocked_since = Time::NEVER;
        } else if sent > 0 || !was_blocked {
            self.blocked_since = now;
        }
    }

    fn pings(&self) -> bool {
        self.settings.ping_after < self.settings.idle_timeout
    }

    /// Returns whether a ping is to be sent now.
    pub fn take_ping(&mut self, now: Time) -> bool {
        let is_due =
            self.pings() && !self.has_pinged && now >= self.heard + self.settings.ping_after;
        if is_due {
            // The client has the rest of its time from now, however late the ping is.
            self.heard = now;
            self.has_pinged = true;
        }
        is_due
    }

    /// The one wait that matters now: when it ends, and the limit that then fires, if any does.
    pub fn wait(&mut self, writing: Writing, limits: &Limits, now: Time) -> (Time, Option<Limit>) {
        if self.blocked_since != Time::NEVER {
            return (self.blocked_since + limits.write_timeout, Some(Limit::WriteTimeout));
        }
        let Settings { ping_after, idle_timeout, .. } = self.settings;
        let (length, limit) = match writing {
            Writing::Open if self.has_pinged => {
                return (self.heard + (idle_timeout - ping_after), Some(Limit::IdleTimeout));
            }
            Writing::Open if self.pings() => return (self.heard + ping_after, None),
            Writing::Open => return (self.heard + idle_timeout, Some(Limit::IdleTimeout)),
            Writing::Closed => (limits.linger_timeout, Limit::LingerTimeout),
            Writing::ShuttingDown => (limits.shutdown_grace, Limit::ShutdownGrace),
        };
        self.give_up_at = self.give_up_at.min(now + length);
        (self.give_up_at, Some(limit))
    }

    /// The memory of the message that is arriving.
    pub fn memory(&self) -> usize {
        self.decoder.memory()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: u64) -> Time {
        Time::default() + Duration::from_secs(seconds)
    }

    fn machine() -> Machine {
        let (ping_after, idle_timeout) = (Duration::from_secs(30), Duration::from_secs(60));
        Machine::new(Settings { message_size: 1 << 20, ping_after, idle_timeout })
    }

    #[test]
    fn a_message_may_come_in_any_pieces_with_a_ping_among_its_fragments() {
        let frames = b"\x01\x83\x01\x02\x03\x04\x60\x60\xc0\x89\x81\0\0\0\0!\x80\x81\0\0\0\0\xa9";
        for size in 1..frames.len() {
            let (mut machine, mut kept, mut events) = (machine(), Vec::new(), Vec::new());
            for piece in frames.chunks(size) {
                kept.extend_from_slice(piece);
                let mut input = &kept[..];
                while !input.is_empty()
                    && let Some(event) = machine.receive(&mut input, at(0))
                {
                    events.push(event);
                }
                kept = input.to_vec();
            }
            events.retain(|event| *event != Received::Other);
            assert_eq!(events, [Received::Ping(b"!".into()), Received::Message("abé".into())]);
        }
    }

    #[test]
    fn a_declared_length_reserves_next_to_nothing() {
        let mut machine = machine();
        machine.receive(&mut &b"\x82\xff\0\0\0\0\0\x10\0\0maskx"[..], at(0));
        assert_eq!(machine.memory(), 16);
    }

    #[test]
    fn a_silent_client_is_pinged_and_then_has_the_rest_of_its_time() {
        let (mut machine, limits) = (machine(), Limits::default());
        machine.on_life(at(0));
        assert_eq!(machine.wait(Writing::Open, &limits, at(0)), (at(30), None));
        assert!(machine.take_ping(at(45)));
        assert_eq!(
            machine.wait(Writing::Open, &limits, at(45)),
            (at(75), Some(Limit::IdleTimeout))
        );
    }
}
