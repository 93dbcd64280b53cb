//! The driver of HTTP/1: it joins a [`Machine`] to a [`Wire`] for one turn.

use super::context::Account;
use super::file::FileTransfer;
use super::wire::{Arrival, Input, Wire};
use crate::dispatch::{Carrier, Dispatcher};
use crate::http::Refusal;
use crate::proto::Stopped;
use crate::proto::h1::{DateLine, Machine, OUTPUT_HIGH_WATER, Turn};
use crate::stats::Ending;
use crate::time::Time;
use rondel_reactor::plumbing::WriteQueue;
use std::cell::RefCell;
use std::io;

/// A large stream is written in batches of this size, which cost the kernel a fifth less than pieces.
const STREAM_BATCH: usize = 384 << 10;
/// A client that has taken this much is not merely filling the kernel's buffers.
const PROVEN_READER: u64 = 4 << 20;
const SPARE_SESSIONS: usize = 256;
const SPARE_BUFFER: usize = 32 << 10;
/// What a session and its requests cost before they hold any data.
const OVERHEAD: usize = 1024;

/// What stays the same throughout a turn.
pub(super) struct Surroundings<'a> {
    pub dispatcher: &'a Dispatcher,
    pub carrier: &'a Carrier,
    pub date: &'a DateLine,
    pub now: Time,
}

/// The state of a connection that has work to do.
#[derive(Default)]
pub(super) struct Session {
    pub machine: Machine,
    pub input: Input,
    pub output: Output,
    file: Option<Box<FileTransfer>>,
    pub account: Account,
}

#[derive(Default)]
pub(super) struct Output {
    pub queue: WriteQueue,
    flushed: u64,
}

impl Output {
    /// Whether the system may still hold much of what has been flushed. One stray byte from the client
    /// after the close would then reset the connection, and lose that.
    pub fn was_large(&self) -> bool {
        self.flushed > 16 << 10
    }

    /// With this much unsent, no more of a stream is taken.
    #[inline]
    fn high_water(&self) -> usize {
        if self.flushed >= PROVEN_READER { STREAM_BATCH } else { OUTPUT_HIGH_WATER }
    }

    #[inline(always)]
    pub fn turn<'a>(&'a mut self, wire: &Wire, around: &Surroundings<'a>) -> Turn<'a> {
        let Surroundings { dispatcher, carrier, date, now } = *around;
        let stream_limit = if wire.socket.is_writable() { self.high_water() } else { 0 };
        let (output, flushed) = (&mut self.queue, self.flushed);
        Turn { dispatcher, carrier, output, flushed, stream_limit, date, now }
    }
}

impl Session {
    /// Does a turn's work: usually one read, some handlers, and one write.
    #[inline]
    pub fn serve(&mut self, wire: &mut Wire, around: &Surroundings) -> Result<(), Ending> {
        let was_sending_body = self.machine.is_sending_body();
        let mut is_gathering = false;
        if self.machine.is_responding() {
            let before = self.output.queue.len();
            self.write(wire, around)?;
            // A source that had this much ready will probably have more within a turn.
            let eager = before + OUTPUT_HIGH_WATER / 2..self.output.high_water();
            is_gathering = eager.contains(&self.output.queue.len());
        }
        if self.output.queue.len() >= OUTPUT_HIGH_WATER && !is_gathering {
            self.flush(wire)?;
        }
        let had_input = wire.has_more(&self.input);
        let is_handshaking = wire.socket.is_handshaking();
        // After FIN the end of the input is known to be near, and finding it now saves a turn.
        let reads = if around.carrier.has_finished && !is_handshaking { 2 } else { 1 };
        if had_input {
            for _ in 0..reads {
                self.read(wire, around)?;
            }
        }
        if !self.machine.is_idle() {
            self.machine.check_requests(around.carrier, around.dispatcher)?;
            // Otherwise nothing has happened since the write above, and what does will wake us.
            if had_input || wire.sent > 0 {
                self.write(wire, around)?;
            }
        }
        // A stream's first piece usually comes later in this turn, and can share the head's write.
        is_gathering |= !was_sending_body && self.output.queue.len() < OUTPUT_HIGH_WATER;
        if is_gathering && self.machine.is_sending_body() {
            wire.waker().wake();
        } else {
            self.flush(wire)?;
        }
        self.arrange_next_turn(wire);
        Ok(())
    }

    /// Uses what is left of earlier input, or else reads once.
    #[inline]
    fn read(&mut self, wire: &mut Wire, around: &Surroundings) -> Result<(), Ending> {
        let Self { machine, input, output, .. } = self;
        let mut turn = output.turn(wire, around);
        if input.is_usable() {
            input.offer(|input| machine.receive(input, &mut turn))?;
        }
        if input.is_usable()
            || !machine.wants_input(turn.output.len())
            || !wire.socket.is_readable()
        {
            return Ok(());
        }
        let arrival = if let Some((decoder, buffer, is_streamed)) = machine.body_destination()
            && input.is_empty()
            && let Some(arrival) = wire.read_body_data(decoder, buffer, is_streamed)
        {
            if matches!(arrival, Arrival::Data) {
                machine.on_body_data(&turn);
            }
            arrival
        } else if wire.socket.is_handshaking() {
            // A request may come with the handshake's end. It waits for the next turn, whose carrier
            // has the client's certificate.
            wire.read(input, |_| Ok::<_, Ending>(Stopped::Paused))?
        } else {
            wire.read(input, |input| machine.receive(input, &mut turn))?
        };
        match arrival {
            Arrival::Nothing | Arrival::Data => {}
            Arrival::End => machine.on_end_of_input(!input.is_empty(), &turn),
            Arrival::Failed(error) => match error.kind() {
                // A TLS client that does not announce its end has still only finished.
                io::ErrorKind::UnexpectedEof => machine.on_end_of_input(!input.is_empty(), &turn),
                io::ErrorKind::Unsupported => {
                    let refusal = Refusal::Malformed("this port speaks TLS: use https://");
                    machine.refuse_input(refusal, &turn);
                }
                _ => return Err(Ending::of_read(error)),
            },
        }
        Ok(())
    }

    #[inline(never)]
    fn write(&mut self, wire: &mut Wire, around: &Surroundings) -> Result<(), Ending> {
        loop {
            self.machine.write(&mut self.output.turn(wire, around))?;
            let transfer = match (self.machine.take_file(), self.file.take()) {
                (Some(file), _) => FileTransfer::begin(file, wire.socket),
                (None, Some(transfer)) => transfer.retry(wire.socket),
                (None, None) => return Ok(()),
            };
            self.send_file(transfer, wire, around)?;
            if self.file.is_some() {
                return Ok(());
            }
        }
    }

    /// Keeps `transfer` in `self.file` unless it is over.
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    fn send_file(
        &mut self,
        transfer: FileTransfer,
        wire: &mut Wire,
        around: &Surroundings,
    ) -> Result<(), Ending> {
        match transfer {
            FileTransfer::Declined(file) => self.machine.stream_file(*file),
            #[cfg(target_os = "linux")]
            FileTransfer::AwaitingPipe(..) => self.file = Some(Box::new(transfer)),
            #[cfg(target_os = "linux")]
            FileTransfer::Splicing(mut splice) => {
                // What is in the output comes before the file.
                self.flush(wire)?;
                let sent =
                    if self.output.queue.is_empty() { splice.send(wire.socket) } else { Ok(0) };
                if let Ok(count @ 1..) = sent {
                    wire.sent += count;
                    self.machine.on_file_sent(count);
                    self.note_flushed(count);
                }
                match sent {
                    Err(error) if error.kind() == crate::ErrorKind::Closed => {
                        return Err(Ending::Reset);
                    }
                    Ok(_) if !splice.is_done() => {
                        self.file = Some(Box::new(FileTransfer::Splicing(splice)));
                    }
                    outcome => {
                        let mut turn = self.output.turn(wire, around);
                        self.machine.end_body(outcome.map(drop), &mut turn)?;
                    }
                }
            }
        }
        Ok(())
    }

    #[inline(always)]
    fn flush(&mut self, wire: &mut Wire) -> Result<(), Ending> {
        let is_last = self.machine.closing().is_some() && !self.machine.is_responding();
        let Ok(count) = wire.flush(&mut self.output.queue, is_last) else {
            return Err(Ending::Reset);
        };
        // A file's response ends with nothing in the output, and its close callbacks are due then.
        if count > 0 || self.output.queue.is_empty() {
            self.note_flushed(count);
        }
        Ok(())
    }

    #[inline]
    fn note_flushed(&mut self, count: usize) {
        self.output.flushed += count as u64;
        self.machine.on_flushed(self.output.flushed, count > 0);
    }

    /// Poll reports only changes, so whatever could go on without one must wake the connection.
    #[inline]
    fn arrange_next_turn(&self, wire: &Wire) {
        if wire.has_more(&self.input) && self.machine.wants_input(self.output.queue.len()) {
            wire.waker().wake();
        }
        if let Some(stream) = self.machine.stream()
            && self.output.queue.is_empty()
            && wire.socket.is_writable()
        {
            stream.wake_when_ready(wire.waker());
        }
    }

    /// Whether the client has yet to take something that is ready for it.
    pub fn is_blocked(&self) -> bool {
        !self.output.queue.is_empty() || self.file.as_ref().is_some_and(|file| file.is_blocked())
    }

    /// Whether the connection could do without this session.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.machine.is_idle() && self.input.is_empty() && self.output.queue.is_empty()
    }

    /// The memory that it holds and that nothing else is charged for.
    pub fn memory(&self) -> usize {
        OVERHEAD + self.input.memory() + self.output.queue.memory() + self.machine.memory()
    }

    /// Ends everything under way. If its output is empty, it can then serve another connection.
    pub fn abandon(&mut self, ending: Ending, dispatcher: &Dispatcher) {
        self.input = Input::default();
        self.file = None;
        self.machine.on_close(ending, dispatcher);
    }
}

/// Sessions that no connection is using.
#[derive(Default)]
#[expect(clippy::vec_box, reason = "connections hold sessions by pointer, to stay small")]
pub(super) struct SpareSessions(RefCell<Vec<Box<Session>>>);

impl SpareSessions {
    #[inline]
    pub fn take(&self) -> Box<Session> {
        self.0.borrow_mut().pop().unwrap_or_default()
    }

    #[inline(always)]
    pub fn give_back(&self, mut session: Box<Session>) {
        let mut spare = self.0.borrow_mut();
        // Only the session that the next turn will use keeps a large buffer.
        let is_small = session.output.queue.tail().capacity() <= SPARE_BUFFER;
        if spare.is_empty() || (is_small && spare.len() < SPARE_SESSIONS) {
            session.machine.forget_client();
            session.output.flushed = 0;
            session.account.charge.set(0);
            spare.push(session);
        }
    }
}
