//! A connection as a reader and a writer.

use super::{Readiness, Socket, Watcher, WriteQueue, with_read_buffer};
use crate::callback::Callback;
use crate::origin::{Kind, Origin};
use crate::stream::{Reader, Writer, pipe};
use crate::{Error, Outcome, Result, Timer, log, set_timeout};
use bytes::Bytes;
use std::cell::RefCell;
use std::io;
use std::net::SocketAddr;

use std::rc::Rc;
use std::task::Poll;
use std::time::Duration;

const WRITE_PER_TURN: usize = 256 << 10;
/// How long unwanted input is read and discarded, since closing on it would reset the connection
/// and could wipe what was last sent.
const LINGER: Duration = Duration::from_secs(5);

/// A connection, as two streams. It closes once both have finished.
pub struct Stream {
    /// What the peer sends. It ends at the peer's FIN, and fails if the connection does.
    pub reader: Reader,
    /// What to send. Ending or dropping it sends FIN and leaves the reader open; failing it resets
    /// the connection.
    pub writer: Writer,
    /// The connection as a whole.
    pub connection: Connection,
}

opaque_debug!(Stream);

/// A handle to a [`Stream`]'s socket. Dropping it changes nothing.
#[derive(Clone)]
pub struct Connection(Rc<Driver>);

opaque_debug!(Connection);

type OnError = Box<dyn FnOnce(&Error) -> Result<()>>;

struct Driver {
    origin: Origin,
    peer: Option<SocketAddr>,
    open: RefCell<Option<Open>>,
    on_error: RefCell<Vec<(Origin, OnError)>>,
    on_close: RefCell<Vec<Callback>>,
}

struct Open {
    socket: Socket,
    /// `None` once the peer has finished.
    inbound: Option<Writer>,
    /// `None` once the user has finished.
    outbound: Option<Reader>,
    queue: WriteQueue,
    sent_fin: bool,
    linger: Option<Timer>,
}

impl Stream {
    pub(super) fn new(
        peer: Option<SocketAddr>,
        watched_by: impl FnOnce(Rc<dyn Watcher>) -> io::Result<Socket>,
    ) -> io::Result<Self> {
        let driver = Rc::new(Driver {
            origin: Origin::detached(Kind::Io),
            peer,
            open: RefCell::default(),
            on_error: RefCell::default(),
            on_close: RefCell::default(),
        });
        let socket = watched_by(driver.clone())?;
        let ((inbound, reader), (writer, outbound)) = (pipe(), pipe());
        let waker = socket.waker();
        inbound.on_close(move || waker.wake());
        outbound.notify_when_ready(move || waker.wake());
        driver.open.replace(Some(Open {
            socket,
            inbound: Some(inbound),
            outbound: Some(outbound),
            queue: WriteQueue::default(),
            sent_fin: false,
            linger: None,
        }));
        Ok(Self { reader, writer, connection: Connection(driver) })
    }
}

impl Connection {
    /// The peer's address; `None` on a Unix socket.
    pub fn peer_addr(&self) -> Option<SocketAddr> {
        self.0.peer
    }

    /// Runs `callback` if the connection fails, ahead of the close callbacks.
    #[track_caller]
    pub fn on_error<O: Outcome>(&self, callback: impl FnOnce(&Error) -> O + 'static) {
        if self.0.open.borrow().is_some() {
            let callback: OnError = Box::new(|error| callback(error).into_result());
            self.0.on_error.borrow_mut().push((Origin::here(Kind::Stream), callback));
        }
    }

    /// Runs `callback` in the close phase, once the connection has closed for any reason.
    #[track_caller]
    pub fn on_close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        let callback = Callback::new(Origin::here(Kind::Close), callback);
        if self.0.open.borrow().is_some() {
            self.0.on_close.borrow_mut().push(callback);
        } else {
            callback.queue_as_close();
        }
    }

    /// Closes the connection now, discarding what is unsent. The reader ends.
    pub fn close(&self) {
        let open = self.0.open.take();
        if let Some(open) = open {
            self.0.close(open, Ok(()));
        }
    }
}

impl Driver {
    fn close(&self, open: Open, result: Result<()>) {
        if let Some(timer) = open.linger {
            timer.clear();
        }
        let on_error = self.on_error.take();
        if let Err(error) = &result {
            open.socket.reset();
            if on_error.is_empty() && open.inbound.as_ref().is_none_or(Writer::is_closed) {
                log::warn(format_args!(
                    "a connection failed, and nothing was listening: {error:?}"
                ));
            }
            for (origin, callback) in on_error {
                origin.call(|| callback(error));
            }
        }
        if let Some(inbound) = open.inbound {
            inbound.finish(result);
        }
        self.on_close.take().into_iter().for_each(Callback::queue_as_close);
    }
}

impl Watcher for Driver {
    fn ready(self: Rc<Self>, _: u32, readiness: Readiness) {
        let Some(mut open) = self.open.take() else { return };
        open.socket.update(readiness);
        let result = open.receive().and_then(|()| open.send());
        if result.is_err() || (open.sent_fin && open.inbound.is_none()) {
            return self.close(open, result);
        }
        if open.sent_fin && open.inbound.as_ref().is_some_and(Writer::is_closed) {
            let connection = Connection(self.clone());
            open.linger.get_or_insert_with(|| set_timeout(LINGER, move || connection.close()));
        }
        self.open.replace(Some(open));
    }

    fn origin(&self) -> Origin {
        self.origin
    }
}

impl Open {
    fn receive(&mut self) -> Result<()> {
        let Some(inbound) = self.inbound.as_ref().filter(|inbound| inbound.has_room()) else {
            let failure = self.socket.has_failed().then(|| self.socket.options().take_error());
            return failure.transpose()?.flatten().map_or(Ok(()), |error| Err(error.into()));
        };
        let chunk = with_read_buffer(|buffer| {
            self.socket
                .read(buffer)
                .map(|count| count.map(|n| Bytes::copy_from_slice(&buffer[..n])))
        })?;
        match chunk {
            Some(chunk) if chunk.is_empty() => self.inbound.take().iter().for_each(Writer::end),
            Some(chunk) => {
                inbound.write(chunk);
                if self.socket.is_readable() || !inbound.has_room() {
                    let waker = self.socket.waker();
                    inbound.notify_when_ready(move || waker.wake());
                }
            }
            None => {}
        }
        Ok(())
    }

    fn send(&mut self) -> Result<()> {
        while self.queue.len() < WRITE_PER_TURN
            && let Some(outbound) = &self.outbound
            && let Poll::Ready(next) = outbound.try_read()
        {
            match next {
                Ok(Some(chunk)) => self.queue.push(chunk),
                Err(error) if !outbound.writer_was_dropped() => return Err(error),
                Ok(None) | Err(_) => self.outbound = None,
            }
        }
        self.queue.flush(&mut self.socket, self.outbound.is_none())?;
        if !self.queue.is_empty() {
            return Ok(());
        }
        if let Some(outbound) = &self.outbound {
            let waker = self.socket.waker();
            outbound.notify_when_ready(move || waker.wake());
        } else if !std::mem::replace(&mut self.sent_fin, true) {
            self.socket.finish_writing()?;
        }
        Ok(())
    }
}
