//! One client's socket, from one turn to the next.

use super::context::Context;
use super::session::{Session, SpareSessions, Surroundings};
use super::upgraded::{Conditions, Next, Upgraded};
use super::wire::{Arrival, Wire};
use crate::dispatch::{Admission, Carrier};
use crate::message::Peer;
use crate::proto::h1::{Machine, Turn, WaitingFor};
use crate::stats::{Ending, Limit};
use crate::time::Time;
use crate::{Error, ErrorKind, health};
use rondel_reactor::plumbing::Socket;
use std::time::Duration;

/// A loop that is this far behind may be losing clients for that reason.
pub(super) const LAGGING: Duration = Duration::from_millis(100);
/// How long to wait for the reset with which a client that has left meets its response.
const RECEIPT_TIME: Duration = Duration::from_millis(250);
/// A connection has no room to record when it became idle, so that is worked out from its deadline.
/// No timeout may therefore be endless.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

pub(super) struct Connection {
    pub socket: Socket,
    pub peer: Peer,
    pub deadline: Time,
    pub phase: Phase,
    /// It was accepted over the limit.
    pub is_surplus: bool,
    /// It has work, and waits for the scheduler to give it a turn.
    pub is_queued: bool,
    work: Work,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Phase {
    Handshake,
    Idle,
    /// Idle during a shutdown, in case a request is on its way.
    LastCall,
    /// Its session, or the protocol that it has upgraded to, knows what it is waiting for.
    Busy,
    /// The last response is out, and input is discarded until the client closes. Closing while it still
    /// sends would reset the connection, and could wipe that response before it is read (RFC 9112 9.6).
    Lingering(Ending),
    /// A lagging loop has responded after the client's FIN. Only a reset can show that this client had
    /// given up, and had not merely finished sending.
    Receipt,
}

enum Work {
    /// There is a session only while the connection is busy.
    Http(Option<Box<Session>>),
    Upgraded(Box<Upgraded>),
}

/// What a connection makes the server hold.
pub(super) struct Holding {
    pub bytes: usize,
    pub last_progress: Time,
}

impl Connection {
    pub fn new(socket: Socket, peer: Peer, is_surplus: bool, context: &Context) -> Self {
        let (deadline, phase, work) = (Time::NEVER, Phase::Busy, Work::Http(None));
        let mut connection =
            Self { socket, peer, deadline, phase, is_surplus, is_queued: false, work };
        connection.wait_for_request(context);
        connection
    }

    /// Does a turn's work. An error says why the connection is to be closed now.
    #[inline]
    pub fn serve(&mut self, context: &Context, spares: &SpareSessions) -> Result<(), Ending> {
        // A deadline is believed only if it had passed before the socket was tried, so that the loop's
        // own stall is never blamed on a client whose bytes were waiting.
        let began = Time::recent();
        let is_overdue = self.deadline <= began;
        if is_overdue {
            self.socket.assume_ready();
        }
        match (self.phase, &self.work) {
            (Phase::Lingering(ending), _) => self.linger(ending, context)?,
            (Phase::Receipt, _) => self.await_receipt()?,
            (_, Work::Upgraded(_)) => return self.serve_upgraded(is_overdue, context),
            (_, Work::Http(_)) => self.serve_http(began, context, spares)?,
        }
        if is_overdue && self.deadline <= began {
            return self.time_out(context);
        }
        Ok(())
    }

    #[inline]
    fn serve_http(
        &mut self,
        now: Time,
        context: &Context,
        spares: &SpareSessions,
    ) -> Result<(), Ending> {
        if self.socket.has_failed() {
            return Err(Ending::Reset);
        }
        let (dispatcher, carrier) = (&context.dispatcher, &self.carrier(now, context));
        let Work::Http(slot) = &mut self.work else { return Ok(()) };
        let session = slot.get_or_insert_with(|| spares.take());
        let mut wire = Wire::new(&mut self.socket);
        let served = session
            .serve(&mut wire, &Surroundings { dispatcher, carrier, date: &context.date(now), now });
        let Wire { received, sent, .. } = wire;
        dispatcher.stats.bytes_received.add(received as u64);
        dispatcher.stats.bytes_sent.add(sent as u64);
        served?;

        if session.is_idle() {
            self.give_back_session(spares);
            if sent > 0 {
                self.phase = Phase::Busy;
            }
            self.wait_for_request(context);
            return Ok(());
        }
        if session.output.queue.is_empty() {
            if let Some(closing) = session.machine.closing()
                && !session.machine.is_responding()
            {
                let must_linger = closing.must_linger || session.output.was_large();
                session.abandon(closing.ending, dispatcher);
                self.give_back_session(spares);
                return self.finish(closing.ending, must_linger, sent > 0, context);
            }
            if let Some(upgrade) = session.machine.take_upgrade() {
                let mut upgraded = Upgraded::unwrap(upgrade);
                upgraded.protocol.begin(std::mem::take(&mut session.input));
                self.give_back_session(spares);
                self.work = Work::Upgraded(upgraded);
                self.enter(Phase::Busy, context);
                self.socket.waker().wake();
                return Ok(());
            }
        }
        session.machine.wait(session.is_blocked(), Time::recent());
        session.account.update(session.memory() + self.socket.memory(), received + sent > 0);
        self.phase = Phase::Busy;
        self.deadline = session.machine.deadline(dispatcher);
        Ok(())
    }

    #[inline(always)]
    fn carrier(&self, now: Time, context: &Context) -> Carrier {
        let has_finished = self.socket.peer_finished();
        let is_shed = has_finished && context.dispatcher.loop_give_ups.show_overload(now);
        let admission = match context.admission(now) {
            _ if self.is_surplus => Admission::NoRoom,
            Admission::All | Admission::Small if is_shed => Admission::Unsafe,
            admission => admission,
        };
        Carrier {
            peer: self.peer,
            waker: self.socket.waker(),
            has_finished,
            has_given_up: has_finished && is_under_pressure(context),
            admission,
            #[cfg(feature = "tls")]
            certificate: self.certificate(),
        }
    }

    #[cfg(feature = "tls")]
    #[inline]
    fn certificate(&self) -> Option<Box<crate::message::ClientCertificate>> {
        let certificate = self.socket.tls()?.peer_certificates()?.first()?;
        Some(Box::new(crate::message::ClientCertificate(certificate.clone())))
    }

    #[inline(always)]
    fn give_back_session(&mut self, spares: &SpareSessions) {
        if let Work::Http(slot) = &mut self.work
            && let Some(session) = slot.take()
        {
            spares.give_back(session);
        }
    }

    #[inline(never)]
    fn serve_upgraded(&mut self, is_overdue: bool, context: &Context) -> Result<(), Ending> {
        let Work::Upgraded(upgraded) = &mut self.work else { return Ok(()) };
        let dispatcher = &context.dispatcher;
        let conditions = Conditions {
            limits: &dispatcher.limits,
            stats: &dispatcher.stats,
            is_shutting_down: dispatcher.is_closing.get(),
            is_overdue,
        };
        let mut wire = Wire::new(&mut self.socket);
        let next = upgraded.protocol.serve(&mut wire, &conditions);
        let Wire { received, sent, .. } = wire;
        dispatcher.stats.bytes_received.add(received as u64);
        dispatcher.stats.bytes_sent.add(sent as u64);
        match next? {
            Next::WaitUntil(deadline) => {
                let memory = upgraded.protocol.memory() + self.socket.memory();
                upgraded.account.update(memory, received + sent > 0);
                self.deadline = deadline;
                Ok(())
            }
            Next::Linger(ending) => {
                self.work = Work::Http(None);
                self.finish(ending, true, false, context)
            }
        }
    }

    #[inline]
    fn wait_for_request(&mut self, context: &Context) {
        let phase = if context.dispatcher.is_closing.get() {
            Phase::LastCall
        } else if self.socket.is_handshaking() {
            Phase::Handshake
        } else {
            Phase::Idle
        };
        if phase != self.phase {
            self.enter(phase, context);
        }
    }

    #[inline]
    fn enter(&mut self, phase: Phase, context: &Context) {
        self.phase = phase;
        self.deadline = Time::recent() + self.time_allowed(context);
    }

    /// How long the present phase may last.
    #[inline]
    fn time_allowed(&self, context: &Context) -> Duration {
        let limits = &context.dispatcher.limits;
        let limit = match self.phase {
            Phase::Handshake => limits.handshake_timeout,
            Phase::Idle => limits.idle_timeout,
            Phase::LastCall | Phase::Lingering(Ending::Shutdown) => limits.shutdown_grace,
            Phase::Lingering(_) => limits.linger_timeout,
            Phase::Receipt => RECEIPT_TIME,
            Phase::Busy => Duration::MAX,
        };
        limit.min(LONGEST_TIMEOUT)
    }

    /// All that the connection will ever send has gone.
    fn finish(
        &mut self,
        ending: Ending,
        must_linger: bool,
        has_just_written: bool,
        context: &Context,
    ) -> Result<(), Ending> {
        let phase = if !self.socket.peer_finished() {
            if !must_linger && !self.socket.is_readable() {
                return Err(ending);
            }
            Phase::Lingering(ending)
        } else if has_just_written && is_under_pressure(context) {
            Phase::Receipt
        } else if must_linger {
            Phase::Lingering(ending)
        } else {
            return Err(ending);
        };
        self.enter(phase, context);
        if self.socket.finish_writing().is_err() {
            return Err(if phase == Phase::Receipt { Ending::Reset } else { ending });
        }
        if phase == Phase::Receipt {
            return self.await_receipt();
        }
        self.socket.waker().wake();
        Ok(())
    }

    #[cold]
    fn linger(&mut self, ending: Ending, context: &Context) -> Result<(), Ending> {
        let mut wire = Wire::new(&mut self.socket);
        let arrival = wire.discard();
        context.dispatcher.stats.bytes_received.add(wire.received as u64);
        if matches!(arrival, Arrival::End | Arrival::Failed(_)) {
            return Err(ending);
        }
        if self.socket.is_readable() {
            self.socket.waker().wake();
        }
        Ok(())
    }

    #[cold]
    fn await_receipt(&mut self) -> Result<(), Ending> {
        self.socket.refresh_peer_state();
        if self.socket.has_failed() { Err(Ending::Reset) } else { Ok(()) }
    }

    #[cold]
    fn time_out(&mut self, context: &Context) -> Result<(), Ending> {
        let (limit, ending) = match self.phase {
            Phase::Handshake => (Limit::HandshakeTimeout, Ending::HandshakeTimeout),
            Phase::Idle => (Limit::IdleTimeout, Ending::IdleTimeout),
            Phase::LastCall => (Limit::ShutdownGrace, Ending::Shutdown),
            Phase::Lingering(ending) => (Limit::LingerTimeout, ending),
            Phase::Receipt => return Err(Ending::Client),
            Phase::Busy => {
                return self.interrupt(context, |machine, turn| machine.on_timeout(turn));
            }
        };
        context.dispatcher.stats.limit_fired(limit);
        Err(ending)
    }

    /// Acts on the session's machine between turns.
    fn interrupt(
        &mut self,
        context: &Context,
        act: impl FnOnce(&mut Machine, &Turn) -> Result<(), Ending>,
    ) -> Result<(), Ending> {
        let now = Time::recent();
        let (dispatcher, carrier) = (&context.dispatcher, &self.carrier(now, context));
        let Work::Http(Some(session)) = &mut self.work else { return Ok(()) };
        let around = Surroundings { dispatcher, carrier, date: &context.date(now), now };
        act(&mut session.machine, &session.output.turn(&Wire::new(&mut self.socket), &around))?;
        if session.machine.closing().is_some() {
            session.input = Default::default();
        }
        self.deadline = session.machine.deadline(dispatcher);
        Ok(())
    }

    fn waiting_for(&self) -> Option<(WaitingFor, Time)> {
        let Work::Http(Some(session)) = &self.work else { return None };
        Some(session.machine.waiting_for())
    }

    /// How long it has gone without a whole request, if closing it would lose no work.
    pub fn idle_time(&self, now: Time, context: &Context) -> Option<Duration> {
        match (self.phase, self.waiting_for()) {
            _ if self.is_queued => None,
            (Phase::Busy, Some((WaitingFor::Head, since))) => Some(now.since(since)),
            (Phase::Busy, _) => None,
            _ => Some(self.time_allowed(context).saturating_sub(self.deadline.since(now))),
        }
    }

    pub fn holding(&self) -> Option<Holding> {
        let (account, charged_elsewhere) = match &self.work {
            Work::Http(None) => return None,
            Work::Http(Some(session)) => (&session.account, session.machine.memory_of_bodies()),
            Work::Upgraded(upgraded) => (&upgraded.account, upgraded.protocol.memory_of_messages()),
        };
        let bytes = account.charge.get() + charged_elsewhere;
        Some(Holding { bytes, last_progress: account.last_progress })
    }

    /// Frees this connection's memory: with a 503 if it is only reading, otherwise by closing it.
    pub fn evict(&mut self, context: &Context) -> Result<(), Ending> {
        context.dispatcher.stats.limit_fired(Limit::BufferedBytes);
        if !matches!(self.waiting_for(), Some((WaitingFor::Head | WaitingFor::Body, _))) {
            return Err(Ending::Memory);
        }
        self.socket.waker().wake();
        self.interrupt(context, |machine, turn| {
            machine.refuse(Error::of_kind(ErrorKind::Busy, "out of memory"), Ending::Memory, turn);
            Ok(())
        })
    }

    /// Closes the socket, and returns the first cause of its ending.
    pub fn close(self, ending: Ending, context: &Context, spares: &SpareSessions) -> Ending {
        let was_waiting = self.phase == Phase::Receipt || self.is_queued;
        if ending == Ending::Reset && (was_waiting || health::lag() > LAGGING) {
            context.dispatcher.loop_give_ups.record(Time::recent());
        }
        let mut session = match self.work {
            Work::Http(Some(session)) => session,
            Work::Http(None) if self.phase == Phase::Receipt => return Ending::Client,
            Work::Http(None) => return ending,
            Work::Upgraded(_) => {
                // The system would go on holding what a client that does not read has not taken.
                if matches!(ending, Ending::Memory | Ending::WriteTimeout) {
                    self.socket.reset();
                }
                return ending;
            }
        };
        let is_flushed = session.output.queue.is_empty();
        if session.machine.is_responding() || !is_flushed || ending == Ending::StreamFailed {
            self.socket.reset();
        }
        let first_cause = session.machine.closing().filter(|_| is_flushed);
        session.abandon(ending, &context.dispatcher);
        if is_flushed {
            spares.give_back(session);
        }
        first_cause.map_or(ending, |closing| closing.ending)
    }
}

fn is_under_pressure(context: &Context) -> bool {
    context.dispatcher.loop_give_ups.show_overload(Time::recent()) || health::lag() > LAGGING
}
