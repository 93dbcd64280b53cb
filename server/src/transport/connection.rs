//! One client's socket, from one turn to the next.

use super::Service;
use super::deadlines::WaitingFor;
use super::reading::Reading;

use super::session::{Link, Session};

use crate::Error;
use crate::message::{Account, CloseReason, Peer, Switched};
use crate::metrics::{Ending, Limit};
use crate::time::Time;
use rondel_reactor::plumbing::{Readiness, Socket};

/// Poll is silent until a good part of a full socket is free, so a slow reader's progress is found
/// by trying to write, this many times within the timeout.
const WRITE_TRIES: u8 = 4;

pub(super) struct Connection {
    pub socket: Socket,
    pub peer: Peer,
    pub deadline: Time,
    waiting: WaitingFor,
    failed_writes: u8,
    work: Work,
}

enum Work {
    /// There is no session while the connection is idle.
    Http(Option<Box<Session>>),
    Switched(Box<Switched>),
}

impl Work {
    #[inline]
    fn session(&mut self) -> Option<&mut Session> {
        if let Self::Http(session) = self { session.as_deref_mut() } else { None }
    }

    #[inline]
    fn take_session(&mut self) -> Option<Box<Session>> {
        if let Self::Http(session) = self { session.take() } else { None }
    }
}

impl Connection {
    pub fn new(socket: Socket, peer: Peer, service: &Service) -> Self {
        let mut connection = Self {
            socket,
            peer,
            deadline: Time::NEVER,
            waiting: WaitingFor::Stream,
            failed_writes: 0,
            work: Work::Http(None),
        };
        connection.wait_for_request(true, service);
        connection
    }

    /// The memory that it is charged with, unless it is idle.
    pub fn account(&self) -> Option<&Account> {
        match &self.work {
            Work::Http(session) => session.as_ref().map(|it| &it.account),
            Work::Switched(switched) => Some(&switched.account),
        }
    }

    /// Does a turn's work. An error says why the connection is to be closed now.
    #[inline]
    pub fn serve(&mut self, readiness: Readiness, service: &Service) -> Result<(), Ending> {
        self.socket.update(readiness);
        // A deadline is believed only if it had passed before the socket was tried, so that the
        // loop's own stall is never blamed on a client whose bytes were waiting.
        let overdue = Some(self.deadline).filter(|&deadline| deadline <= Time::recent());
        if overdue.is_some() {
            self.socket.assume_ready();
        }
        let session = match &mut self.work {
            Work::Http(session) => session,
            Work::Switched(switched) => {
                self.deadline = switched.serve(&mut self.socket, overdue.is_some(), service)?;
                return Ok(());
            }
        };
        if self.waiting == WaitingFor::Handshake
            && self.socket.is_readable()
            && !service.allow_handshake()
        {
            self.socket.waker().wake();
            return Ok(());
        }
        let session = session.get_or_insert_with(|| service.borrow_session());
        session.serve(&mut Link { socket: &mut self.socket, peer: self.peer, service })?;
        if session.has_answered_last() && session.output.is_empty() {
            Self::finish(session, &mut self.socket)?;
        } else if let Some(switched) = session.switch_if_due() {
            self.switch(switched, service);
            return Ok(());
        }

        let progress = session.progress;
        // Only a request ends the wait for a head, or empty lines could keep a connection for ever.
        let is_idle =
            session.is_idle() && (self.waiting != WaitingFor::Head || progress.began_request);
        match is_idle {
            true => self.wait_for_request(progress.began_request, service),
            false => self.wait_for_progress(service),
        }
        let Some(mut session) = self.work.take_session() else { return Ok(()) };
        let mut result = Ok(());
        if overdue == Some(self.deadline) && !self.tries_writing_again(service) {
            let link = Link { socket: &mut self.socket, peer: self.peer, service };
            result = session.time_out(self.waiting, &link);
            (self.waiting, self.deadline) = (WaitingFor::Stream, Time::NEVER);
        }
        service.account_for(&mut session, is_idle);
        match is_idle {
            true => service.return_session(session),
            false => self.work = Work::Http(Some(session)),
        }
        result
    }

    #[cold]
    fn switch(&mut self, switched: Box<Switched>, service: &Service) {
        if let Some(mut session) = self.work.take_session() {
            service.account_for(&mut session, true);
            session.reset();
            service.return_session(session);
        }
        (self.work, self.waiting, self.deadline) =
            (Work::Switched(switched), WaitingFor::Stream, Time::NEVER);
        self.socket.waker().wake();
    }

    /// The last answer is out. Closing while the client still sends would reset the connection,
    /// and could wipe that answer before it is read (RFC 9112 9.6).
    fn finish(session: &mut Session, socket: &mut Socket) -> Result<(), Ending> {
        let has_unread_input = socket.is_readable() && !socket.peer_finished();
        if !(session.must_linger || has_unread_input) || socket.finish_writing().is_err() {
            return Err(Ending::Finished);
        }
        session.reading = Reading::Lingering;
        socket.waker().wake();
        Ok(())
    }

    #[inline]
    fn wait_for_request(&mut self, afresh: bool, service: &Service) {
        let (waiting, limit) = match service.is_closing() {
            true => (WaitingFor::LastRequest, service.limits.shutdown_grace),
            false if self.socket.is_handshaking() => {
                (WaitingFor::Handshake, service.limits.handshake_timeout)
            }
            false => (WaitingFor::Request, service.limits.idle_timeout),
        };
        self.wait(waiting, afresh, Time::recent() + limit, service);
    }

    fn wait_for_progress(&mut self, service: &Service) {
        let Some(session) = self.work.session() else { return };
        let (limits, now) = (&service.limits, Time::recent());
        let (waiting, afresh) = session.waiting();
        let deadline = match (waiting, session.queue.front()) {
            (WaitingFor::Handler, Some(pending)) => pending.heard + pending.route.timeout,
            (WaitingFor::Head, _) => now + limits.head_timeout,
            (WaitingFor::Body, _) => now + limits.body_timeout,
            (WaitingFor::Reader, _) => now + limits.write_timeout / u32::from(WRITE_TRIES),
            (WaitingFor::Close, _) if session.ending == Some(Ending::Shutdown) => {
                now + limits.shutdown_grace
            }
            (WaitingFor::Close, _) => now + limits.linger_timeout,
            _ => Time::NEVER,
        };
        self.wait(waiting, afresh, deadline, service);
    }

    #[inline]
    fn wait(&mut self, waiting: WaitingFor, afresh: bool, deadline: Time, service: &Service) {
        if afresh || waiting != self.waiting {
            (self.waiting, self.deadline, self.failed_writes) = (waiting, deadline, 0);
            service.sweep_by(deadline);
        }
    }

    #[cold]
    fn tries_writing_again(&mut self, service: &Service) -> bool {
        self.failed_writes += 1;
        let tries_again = self.waiting == WaitingFor::Reader && self.failed_writes < WRITE_TRIES;
        if tries_again {
            self.deadline = Time::recent() + service.limits.write_timeout / u32::from(WRITE_TRIES);
            service.sweep_by(self.deadline);
        }
        tries_again
    }

    /// Frees this connection's memory: with a 503 if it is only reading, otherwise by closing it.
    pub fn evict(&mut self, service: &Service) -> Result<(), Ending> {
        service.stats.limit_fired(Limit::BufferedBytes);
        let is_only_reading = matches!(self.waiting, WaitingFor::Head | WaitingFor::Body);
        let session = self.work.session().filter(|_| is_only_reading).ok_or(Ending::Memory)?;
        let link = Link { socket: &mut self.socket, peer: self.peer, service };
        session.refuse(
            Error::with_status(503, "out of memory for requests"),
            Ending::Memory,
            &link,
        );
        service.account_for(session, false);
        self.socket.waker().wake();
        Ok(())
    }

    /// Closes the socket, and returns the first cause of its ending.
    pub fn close(mut self, ending: Ending, service: &Service) -> Ending {
        if let Work::Switched(switched) = &mut self.work {
            service.charge(&mut switched.account, 0, false);
            // The system would go on holding what a client that does not read has not taken.
            if matches!(ending, Ending::Memory | Ending::WriteTimeout) {
                self.socket.reset();
            }
            return ending;
        }
        let Some(mut session) = self.work.take_session() else { return ending };
        if session.is_answering() || !session.output.is_empty() || ending == Ending::StreamFailed {
            self.socket.reset();
        }
        session.abandon(ending.into());
        service.account_for(&mut session, true);
        let is_orderly = matches!(session.reading, Reading::Stopped) && session.output.is_empty();
        let ending = session.ending.take().filter(|_| is_orderly).unwrap_or(ending);
        if is_orderly {
            session.reset();
            service.return_session(session);
        }
        ending
    }
}

impl From<Ending> for CloseReason {
    fn from(ending: Ending) -> Self {
        use Ending::*;
        match ending {
            Finished => Self::Finished,
            Client | Reset => Self::ClientLeft,
            IdleTimeout | HeadTimeout | BodyTimeout | WriteTimeout | HandshakeTimeout => {
                Self::TimedOut
            }
            Shutdown => Self::ShuttingDown,
            Refused | StreamFailed | Memory | TlsFailed => Self::Cut,
        }
    }
}
