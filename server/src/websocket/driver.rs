//! A WebSocket's turn on its connection: reading, writing, pings and closing.

use super::early::Early;
use super::frames::{Decoder, Received, encode_control};
use super::socket::{HIGH_WATER, keep_for_reuse};
use super::{Close, WebSocket};
use crate::fanout::Subscriber;
use crate::message::{Protocol, Turn};
use crate::metrics::{Ending, Limit};
use crate::time::Time;
use bytes::Bytes;
use rondel_reactor::plumbing::{WriteQueue, with_read_buffer};
use std::time::Duration;
use tungstenite::protocol::frame::coding::Control;

const FRAMES_PER_TURN: u32 = 256;

#[derive(Clone, Copy, Debug)]
pub(super) struct Settings {
    pub message_size: usize,
    pub ping_after: Duration,
    pub idle_timeout: Duration,
}

pub(super) struct Driver {
    handle: WebSocket,
    settings: Settings,
    decoder: Decoder,
    early: Early,
    /// Input that has been read and not used.
    kept: Bytes,
    /// That input is of no use until more comes.
    is_starved: bool,
    input: Input,
    /// The connection has failed. What the client sent before that is still delivered.
    is_broken: bool,
    /// When the client last showed life, or the wait for it last began afresh.
    heard: Time,
    has_pinged: bool,
    /// When the client last took bytes, or had none to take.
    wrote: Time,
    /// When closing stops waiting for the client.
    give_up_at: Time,
}

#[derive(Clone, Copy, PartialEq)]
enum Input {
    Frames,
    /// It broke the protocol. The rest is discarded, since closing on it would reset the connection
    /// and could wipe the reason.
    Refused {
        has_sent_fin: bool,
    },
    /// The client's close frame has come.
    Closed,
}

impl Driver {
    pub fn new(handle: WebSocket, settings: Settings) -> Self {
        Self {
            handle,
            settings,
            decoder: Decoder::default(),
            early: Early::None,
            kept: Bytes::new(),
            is_starved: false,
            input: Input::Frames,
            is_broken: false,
            heard: Time::NEVER,
            has_pinged: false,
            wrote: Time::NEVER,
            give_up_at: Time::NEVER,
        }
    }

    fn wants_input(&self) -> bool {
        let shared = &self.handle.0;
        let is_held_back = shared.is_paused.get() && !shared.is_closed();
        self.input != Input::Closed && !is_held_back && shared.backlog() < HIGH_WATER
    }

    fn can_send(&self) -> bool {
        !self.is_broken && !self.handle.is_closed()
    }

    fn has_usable_input(&self) -> bool {
        !self.kept.is_empty() && !self.is_starved
    }

    /// Uses what is left of earlier input, or else reads once.
    fn receive(&mut self, turn: &mut Turn) -> Result<(), Ending> {
        // A paused socket still looks for the end of a broken connection.
        let seeks_end = self.is_broken && self.input != Input::Closed && !self.has_usable_input();
        if !self.wants_input() && !seeks_end {
            Ok(())
        } else if !self.has_usable_input() {
            with_read_buffer(|buffer| {
                let mut input = match turn.socket.read(buffer).map_err(Ending::of_read)? {
                    None => return Ok(()),
                    Some(0) => return Err(self.ending(turn, Ending::Client)),
                    Some(count) => &buffer[..count],
                };
                turn.stats.bytes_received.add(input.len() as u64);
                (self.heard, self.has_pinged, turn.has_progressed) = (Time::recent(), false, true);
                if self.kept.is_empty() {
                    self.take_frames(&mut input, turn);
                    self.kept = Bytes::copy_from_slice(input);
                } else {
                    self.kept = [&self.kept, input].concat().into();
                    self.use_kept_input(turn);
                }
                Ok(())
            })
        } else {
            self.heard = Time::recent();
            self.use_kept_input(turn);
            Ok(())
        }
    }

    /// Delivers the messages that came before there was a callback, once there is one.
    #[cold]
    fn deliver_early(&mut self) {
        let handle = self.handle.clone();
        if !handle.0.is_heard.get() {
            return self.early.discard_if_overdue();
        }
        while !handle.0.is_paused.get()
            && !handle.is_closed()
            && let Some(message) = self.early.take_first()
        {
            handle.call(&handle.0.on_message, |callback| callback(&handle, message));
        }
    }

    fn use_kept_input(&mut self, turn: &Turn) {
        let kept = std::mem::take(&mut self.kept);
        let mut input = &kept[..];
        self.take_frames(&mut input, turn);
        self.kept =
            if self.is_starved { Bytes::copy_from_slice(input) } else { kept.slice_ref(input) };
    }

    fn take_frames(&mut self, input: &mut &[u8], turn: &Turn) {
        let (handle, mut budget) = (self.handle.clone(), FRAMES_PER_TURN);
        self.is_starved = false;
        while self.input == Input::Frames && !input.is_empty() && budget > 0 && self.wants_input() {
            budget -= 1;
            match self.decoder.next(input, self.settings.message_size) {
                Ok(None) => return self.is_starved = true,
                Ok(Some(Received::Close(close))) => {
                    self.input = Input::Closed;
                    handle.0.send_close(close);
                }
                Ok(Some(_)) if handle.is_closed() => {}
                Ok(Some(Received::Message(message))) => {
                    self.give_up_at = Time::NEVER;
                    if handle.0.is_heard.get() {
                        handle.call(&handle.0.on_message, |callback| callback(&handle, message));
                    } else {
                        self.early.keep(message, self.settings.message_size);
                    }
                }
                Ok(Some(Received::Ping(payload))) => self.send_control(Control::Pong, &payload),
                Ok(Some(Received::Other)) => {}
                Err(close) => {
                    if close.code == 1009 {
                        turn.stats.limit_fired(Limit::MessageSize);
                    }
                    self.input = Input::Refused { has_sent_fin: false };
                    handle.0.send_close(close);
                }
            }
        }
        if self.input != Input::Frames {
            (*input, self.decoder) = (&[], Decoder::default());
        }
    }

    fn send_control(&self, kind: Control, payload: &[u8]) {
        encode_control(kind, payload, self.handle.0.output.borrow_mut().tail());
    }

    /// Returns whether all has been sent.
    fn flush(&mut self, turn: &mut Turn) -> bool {
        let shared = &self.handle.0;
        let mut output = shared.output.borrow_mut();
        let was_blocked = self.wrote != Time::NEVER;
        let sent = output.flush(turn.socket, self.input == Input::Closed).unwrap_or_else(|_| {
            (*output, self.is_broken) = (WriteQueue::default(), true);
            turn.socket.assume_ready();
            turn.socket.waker().wake();
            0
        });
        turn.stats.bytes_sent.add(sent as u64);
        turn.has_progressed |= sent > 0;

        if was_blocked && sent > 0 {
            // A ping would be behind all that, and its pong might not be read.
            self.heard = Time::recent();
        }
        if let Some(buffer) = output.take_idle_buffer() {
            keep_for_reuse(buffer);
            self.wrote = Time::NEVER;
            shared.owned_output.set(0);
        } else if sent > 0 || !was_blocked {
            self.wrote = Time::recent();
        }
        output.is_empty()
    }

    fn ping_if_due(&mut self) {
        let is_due = Time::recent() >= self.heard + self.settings.ping_after;
        if is_due && !self.has_pinged && !self.handle.is_closed() {
            self.send_control(Control::Ping, &[]);
            // The client has the rest of its time from now, however late the ping is.
            (self.has_pinged, self.heard) = (true, Time::recent());
        }
    }

    fn ending(&self, turn: &Turn, otherwise: Ending) -> Ending {
        match self.input {
            Input::Refused { .. } => Ending::Refused,
            Input::Frames if self.is_broken => Ending::Reset,
            _ if turn.is_shutting_down => Ending::Shutdown,
            _ => otherwise,
        }
    }

    /// The one wait that matters now: when it ends, and what it then means.
    fn wait(&mut self, turn: &Turn, is_flushed: bool) -> (Time, Option<(Limit, Ending)>) {
        let Settings { ping_after, idle_timeout, .. } = self.settings;
        if !is_flushed {
            let deadline = self.wrote + turn.limits.write_timeout;
            (deadline, Some((Limit::WriteTimeout, Ending::WriteTimeout)))
        } else if self.handle.is_closed() || self.is_broken {
            let (limit, length) = match turn.is_shutting_down {
                true => (Limit::ShutdownGrace, turn.limits.shutdown_grace),
                false => (Limit::LingerTimeout, turn.limits.linger_timeout),
            };
            self.give_up_at = self.give_up_at.min(Time::recent() + length);
            (self.give_up_at, Some((limit, self.ending(turn, Ending::Finished))))
        } else if !self.has_pinged && ping_after < idle_timeout {
            (self.heard + ping_after, None)
        } else {
            let spent = if self.has_pinged { ping_after } else { Duration::ZERO };
            let deadline = self.heard + idle_timeout.saturating_sub(spent);
            (deadline, Some((Limit::IdleTimeout, Ending::IdleTimeout)))
        }
    }
}

impl Protocol for Driver {
    fn begin(&mut self, input: &[u8]) {
        (self.kept, self.heard) = (Bytes::copy_from_slice(input), Time::recent());
    }

    fn serve(&mut self, turn: &mut Turn) -> Result<Time, Ending> {
        let (handle, began) = (self.handle.clone(), Time::recent());
        let (shared, waker) = (&handle.0, turn.socket.waker());
        shared.waker.set(None);
        if turn.is_shutting_down {
            shared.send_close(Close::new(1001, "the server is shutting down"));
        }
        let pings = self.settings.ping_after < self.settings.idle_timeout;
        if !self.wants_input() {
            // It could not be heard. Pings go on, since one to a client that has left fails.
            (self.heard, self.has_pinged) = (if pings { self.heard } else { began }, false);
        }
        self.is_broken |= turn.socket.has_failed();
        if matches!(self.early, Early::Kept(_)) {
            self.deliver_early();
        }
        self.receive(turn)?;
        if shared.backlog() < HIGH_WATER && self.can_send() && shared.owes_drain.take() {
            handle.call(&shared.on_drain, |callback| callback(&handle));
        }
        if shared.is_cut.get() {
            return Err(Ending::Memory);
        } else if turn.is_overdue && pings {
            self.ping_if_due();
        }

        let is_flushed = self.flush(turn);
        match &mut self.input {
            Input::Closed if is_flushed => return Err(self.ending(turn, Ending::Finished)),
            Input::Refused { has_sent_fin: has_sent_fin @ false } if is_flushed => {
                *has_sent_fin = true;
                turn.socket.finish_writing().map_err(|_| Ending::Refused)?;
            }
            _ => {}
        }
        shared.waker.set(Some(waker));
        let has_early =
            matches!(self.early, Early::Kept(_)) && shared.is_heard.get() && !shared.is_closed();
        let can_read = self.wants_input()
            && (turn.socket.is_readable() || self.has_usable_input() || has_early);
        if can_read || (is_flushed && shared.owes_drain.get() && self.can_send()) {
            waker.wake();
        }

        match self.wait(turn, is_flushed) {
            (deadline, Some((limit, ending))) if turn.is_overdue && deadline <= began => {
                turn.stats.limit_fired(limit);
                shared.lose("the client did not respond in time");
                Err(ending)
            }
            (deadline, _) => Ok(deadline),
        }
    }

    fn buffered_bytes(&self) -> usize {
        let shared = &self.handle.0;
        self.kept.len()
            + self.early.size()
            + self.decoder.buffered_bytes()
            + shared.owned_output.get().min(shared.backlog())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.handle.0.end();
    }
}
