//! A WebSocket's turn on its connection: it joins the protocol's machine, the wire and the handle.

use super::WebSocket;
use super::early::Early;
use super::socket::{HIGH_WATER, keep_for_reuse};
use crate::proto::Stopped;
use crate::proto::websocket::{
    Close, Machine, Reading, Received, Settings, Writing, encode_ping, encode_pong,
};
use crate::push::fanout::Subscriber;
use crate::stats::{Ending, Limit};
use crate::time::Time;
use crate::transport::{Arrival, Conditions, Input, Next, Protocol, Wire};
use rondel_reactor::plumbing::WriteQueue;

const FRAMES_PER_TURN: u32 = 256;

pub(super) struct Driver {
    handle: WebSocket,
    machine: Machine,
    input: Input,
    early: Early,
    /// The connection has failed. What the client sent before that is still delivered.
    is_broken: bool,
}

impl Driver {
    pub fn new(handle: WebSocket, settings: Settings) -> Self {
        let (machine, input) = (Machine::new(settings), Input::default());
        Self { handle, machine, input, early: Early::None, is_broken: false }
    }

    fn wants_input(&self) -> bool {
        let shared = &self.handle.0;
        let is_held_back = shared.is_paused.get() && !shared.is_closed();
        self.machine.reading == Reading::Frames && !is_held_back && shared.backlog() < HIGH_WATER
    }

    fn can_send(&self) -> bool {
        !self.is_broken && !self.handle.is_closed()
    }

    /// Uses what is left of earlier input, or else reads once.
    fn receive(&mut self, wire: &mut Wire, conditions: &Conditions) -> Result<(), Ending> {
        // A paused socket still looks for the end of a broken connection.
        let seeks_end =
            self.is_broken && self.machine.reading == Reading::Frames && !self.input.is_usable();
        if !self.wants_input() && !seeks_end {
            return Ok(());
        }
        let mut kept = std::mem::take(&mut self.input);
        let take = |input: &mut &[u8]| Ok::<_, Ending>(self.take_frames(input, conditions));
        let mut arrival = Arrival::Data;
        if kept.is_usable() {
            kept.offer(take)?;
        } else {
            arrival = wire.read(&mut kept, take)?;
        }
        self.input = kept;
        match arrival {
            Arrival::Nothing | Arrival::Data => Ok(()),
            Arrival::End => Err(self.ending(conditions, Ending::Client)),
            Arrival::Failed(error) => Err(Ending::of_read(error)),
        }
    }

    fn take_frames(&mut self, input: &mut &[u8], conditions: &Conditions) -> Stopped {
        let handle = self.handle.clone();
        for _ in 0..FRAMES_PER_TURN {
            if input.is_empty() || !self.wants_input() {
                break;
            }
            match self.machine.receive(input, Time::recent()) {
                None => return Stopped::NeedsMore,
                Some(Received::Close(close)) => {
                    if self.machine.reading == Reading::Refused && close.code == 1009 {
                        conditions.stats.limit_fired(Limit::MessageSize);
                    }
                    handle.0.send_close(close);
                }
                Some(Received::Other) => {}
                Some(_) if handle.is_closed() => {}
                Some(Received::Ping(payload)) => {
                    encode_pong(&payload, handle.0.output.borrow_mut().tail());
                }
                Some(Received::Message(message)) => {
                    self.machine.on_delivery();
                    if handle.0.is_heard.get() {
                        handle.call(&handle.0.on_message, |callback| callback(&handle, message));
                    } else {
                        self.early.keep(message, self.machine.settings.message_size);
                    }
                }
            }
        }
        Stopped::Paused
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

    /// Returns whether all has been sent.
    fn flush(&mut self, wire: &mut Wire) -> bool {
        let mut output = self.handle.0.output.borrow_mut();
        let sent = match wire.flush(&mut output, self.machine.reading == Reading::Closed) {
            Ok(sent) => sent,
            Err(_) => {
                *output = WriteQueue::default();
                self.is_broken = true;
                wire.read_again_soon();
                0
            }
        };
        if let Some(buffer) = output.take_idle_buffer() {
            keep_for_reuse(buffer);
        }
        self.machine.on_flush(sent, output.is_empty(), Time::recent());
        output.is_empty()
    }

    fn ending(&self, conditions: &Conditions, otherwise: Ending) -> Ending {
        match self.machine.reading {
            Reading::Refused => Ending::Refused,
            Reading::Frames if self.is_broken => Ending::Reset,
            _ if conditions.is_shutting_down => Ending::Shutdown,
            _ => otherwise,
        }
    }

    /// Poll reports only changes, so whatever could go on without one must wake the connection.
    fn arrange_next_turn(&self, wire: &Wire, is_flushed: bool) {
        let shared = &self.handle.0;
        shared.waker.set(Some(wire.waker()));
        let has_early =
            matches!(self.early, Early::Kept(_)) && shared.is_heard.get() && !shared.is_closed();
        let can_read = self.wants_input() && (wire.has_more(&self.input) || has_early);
        if can_read || (is_flushed && shared.owes_drain.get() && self.can_send()) {
            wire.waker().wake();
        }
    }

    fn wait(&mut self, conditions: &Conditions, began: Time) -> Result<Next, Ending> {
        let writing = if self.can_send() {
            Writing::Open
        } else if conditions.is_shutting_down {
            Writing::ShuttingDown
        } else {
            Writing::Closed
        };
        let (deadline, limit) = self.machine.wait(writing, conditions.limits, Time::recent());
        let Some(limit) = limit.filter(|_| conditions.is_overdue && deadline <= began) else {
            return Ok(Next::WaitUntil(deadline));
        };
        conditions.stats.limit_fired(limit);
        self.handle.0.lose("the client did not respond in time");
        Err(match limit {
            Limit::WriteTimeout => Ending::WriteTimeout,
            Limit::IdleTimeout => Ending::IdleTimeout,
            _ => self.ending(conditions, Ending::Finished),
        })
    }
}

impl Protocol for Driver {
    fn begin(&mut self, input: Input) {
        self.input = input;
        self.machine.on_life(Time::recent());
    }

    fn serve(&mut self, wire: &mut Wire, conditions: &Conditions) -> Result<Next, Ending> {
        let (handle, began) = (self.handle.clone(), Time::recent());
        let shared = &handle.0;
        shared.waker.set(None);
        if conditions.is_shutting_down {
            shared.send_close(Close::new(1001, "the server is shutting down"));
        }
        if !self.wants_input() {
            self.machine.on_held_back(began);
        }
        self.is_broken |= wire.has_failed();
        if matches!(self.early, Early::Kept(_)) {
            self.deliver_early();
        }
        self.receive(wire, conditions)?;
        if shared.backlog() < HIGH_WATER && self.can_send() && shared.owes_drain.take() {
            handle.call(&shared.on_drain, |callback| callback(&handle));
        }
        if shared.is_cut.get() {
            return Err(Ending::Memory);
        }
        if conditions.is_overdue && !handle.is_closed() && self.machine.take_ping(Time::recent()) {
            encode_ping(shared.output.borrow_mut().tail());
        }

        let is_flushed = self.flush(wire);
        match self.machine.reading {
            Reading::Closed if is_flushed => Err(self.ending(conditions, Ending::Finished)),
            Reading::Refused if is_flushed => Ok(Next::Linger(Ending::Refused)),
            _ => {
                self.arrange_next_turn(wire, is_flushed);
                self.wait(conditions, began)
            }
        }
    }

    fn memory(&self) -> usize {
        self.input.memory() + self.early.size() + self.handle.0.output.borrow().memory()
    }

    fn memory_of_messages(&self) -> usize {
        self.machine.memory() + self.handle.0.backlog()
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.handle.0.end();
    }
}
