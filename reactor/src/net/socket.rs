//! A stream socket on the loop, with or without TLS.

use super::raw::RawSocket;
#[cfg(feature = "tls")]
use super::tls::Tls;
use crate::budget::descriptors::Permit;
use crate::event_loop::poller::{Readiness, Registration, SocketWaker, Watcher};
use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

const READ_BUFFER: usize = 128 << 10;

/// Lends the loop's read buffer, so that no connection needs one of its own.
pub fn with_read_buffer<R>(borrower: impl FnOnce(&mut [u8]) -> R) -> R {
    thread_local! {
        static BUFFER: Cell<Option<Box<[u8]>>> = const { Cell::new(None) };
    }
    let mut buffer = BUFFER.take().unwrap_or_else(|| vec![0; READ_BUFFER].into());
    let result = borrower(&mut buffer);
    BUFFER.set(Some(buffer));
    result
}

/// A non-blocking stream socket, with or without TLS, that knows when a system call would be wasted.
///
/// Poll reports only changes. A watcher that stops while the socket is still
/// [readable](Self::is_readable) must [wake](SocketWaker::wake) itself to go on.
pub struct Socket {
    registration: Registration,
    raw: RawSocket,
    #[cfg(feature = "tls")]
    tls: Option<Box<Tls>>,
    _permit: Permit,
}

opaque_debug!(Socket);

impl Socket {
    /// One that `is_connected` starts as writable. Poll is asked about that only once a write has had
    /// to wait, which spares most connections a turn.
    pub(crate) fn new(
        fd: OwnedFd,
        is_connected: bool,
        watcher: Rc<dyn Watcher>,
        tag: u32,
    ) -> io::Result<Self> {
        Ok(Self {
            registration: Registration::new(fd.as_fd(), !is_connected, watcher, tag)?,
            raw: RawSocket {
                socket: fd.into(),
                state: Readiness { writable: is_connected, ..Readiness::default() },
            },
            #[cfg(feature = "tls")]
            tls: None,
            _permit: Permit::count(),
        })
    }

    /// Gives the socket to another watcher, which is then told how it stands.
    pub fn hand_to(&self, watcher: Rc<dyn Watcher>, tag: u32) -> io::Result<()> {
        self.registration.hand_to(self.raw.socket.as_fd(), watcher, tag)
    }

    /// Takes in what the socket's [`Watcher`] was told.
    #[inline]
    pub fn update(&mut self, news: Readiness) {
        self.raw.state.add(news);
        // Reading is what moves a handshake on, even when that has only to write.
        #[cfg(feature = "tls")]
        if let Some(Tls { session, .. }) = self.tls.as_deref() {
            self.raw.state.readable |=
                news.writable && session.is_handshaking() && session.wants_write();
        }
    }

    /// Makes the next read and write ask the system, whatever poll has said so far.
    pub fn assume_ready(&mut self) {
        self.raw.state.readable = true;
        self.raw.state.writable = true;
    }

    /// Whether a read might give something.
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.raw.state.readable
    }

    /// Whether a write might take something.
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.raw.state.writable
    }

    /// Whether the peer has sent its FIN. What it sent before may be unread.
    #[inline]
    pub fn peer_finished(&self) -> bool {
        self.raw.state.read_closed
    }

    /// Whether the connection was reset or has otherwise failed.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.raw.state.failed
    }

    /// Asks the system whether the peer has sent FIN or a reset since poll last spoke. That costs a
    /// system call, and is for a loop that has been busy for a long time.
    #[cold]
    pub fn refresh_peer_state(&mut self) {
        self.raw.refresh_peer_state();
    }

    /// The memory that it holds for output that the peer has not taken.
    #[inline]
    pub fn memory(&self) -> usize {
        cfg_select! {
            feature = "tls" => self.tls.as_ref().map_or(0, |tls| tls.owed()),
            _ => 0,
        }
    }

    /// Whether bytes go to the peer as they are, with no TLS.
    #[inline]
    pub fn is_plain(&self) -> bool {
        cfg_select! {
            feature = "tls" => self.tls.is_none(),
            _ => true,
        }
    }

    /// Whether a TLS handshake is under way. Reads drive it, and writes wait for it.
    #[inline]
    pub fn is_handshaking(&self) -> bool {
        cfg_select! {
            feature = "tls" => self.tls().is_some_and(|session| session.is_handshaking()),
            _ => false,
        }
    }

    /// Reads once: `None` if there is nothing yet, `Some(0)` at the end.
    ///
    /// # Errors
    /// Under TLS, [`io::ErrorKind::UnexpectedEof`] is an end that the peer did not announce.
    /// [`io::ErrorKind::Unsupported`] means that it does not speak TLS, and leaves the socket plain.
    ///
    /// # Panics
    /// Under TLS, if `buffer` could not hold a record. That of [`with_read_buffer`] can.
    #[inline(always)]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        #[cfg(feature = "tls")]
        if !self.is_plain() {
            return self.read_tls(buffer);
        }
        self.raw.read(buffer)
    }

    /// As [`read`](Self::read), into the spare capacity of `buffer`, which saves a copy.
    ///
    /// # Panics
    /// Unless the socket [is plain](Self::is_plain).
    pub fn read_onto(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        self.plain().read_onto(buffer)
    }

    /// Writes once, and returns how many bytes were taken. The next write must begin with those
    /// that were not. With `is_last`, they may be held back to share a packet with the FIN, which
    /// must follow as soon as all are taken.
    #[inline(always)]
    pub fn write(&mut self, slices: &[IoSlice<'_>], is_last: bool) -> io::Result<usize> {
        let count = match self {
            #[cfg(feature = "tls")]
            Self { tls: Some(tls), raw, .. } => tls.write(raw, slices, is_last)?,
            Self { raw, .. } => raw.write(slices, is_last)?,
        };
        self.watch_if_full().map(|()| count)
    }

    #[cfg(target_os = "linux")]
    pub(crate) fn splice_from(&mut self, pipe: &OwnedFd, length: usize) -> io::Result<usize> {
        let count = self.plain().splice_from(pipe, length)?;
        self.watch_if_full().map(|()| count)
    }

    #[inline]
    fn watch_if_full(&self) -> io::Result<()> {
        if self.is_writable() {
            Ok(())
        } else {
            self.registration.hear_both(self.raw.socket.as_fd())
        }
    }

    fn plain(&mut self) -> &mut RawSocket {
        assert!(self.is_plain(), "this would bypass the socket's TLS");
        &mut self.raw
    }

    /// Sends FIN. The socket can still be read.
    pub fn finish_writing(&mut self) -> io::Result<()> {
        #[cfg(feature = "tls")]
        self.finish_tls()?;
        self.raw.socket.shutdown(Shutdown::Write)
    }

    /// Closes the connection with a reset, which the peer cannot take for a clean end.
    pub fn reset(mut self) {
        self.raw.state.writable = false;
        // If this fails the connection is already gone.
        let _ = self.raw.socket.set_linger(Some(Duration::ZERO));
    }

    /// The means to run this socket's watcher again.
    #[inline]
    pub fn waker(&self) -> SocketWaker {
        self.registration.waker()
    }

    /// Says whether the socket keeps the loop alive, as it does at first.
    pub fn hold_loop(&self, hold: bool) {
        self.registration.hold_loop(hold);
    }

    pub(super) fn options(&self) -> &socket2::Socket {
        &self.raw.socket
    }
}

#[cfg(feature = "tls")]
impl Socket {
    /// Puts all that is read and written from now on through `session`.
    pub fn start_tls(&mut self, session: impl Into<rustls::Connection>) {
        self.tls = Some(Box::new(Tls::new(session.into())));
    }

    /// The TLS session, if there is one.
    #[inline]
    pub fn tls(&self) -> Option<&rustls::Connection> {
        self.tls.as_ref().map(|tls| &tls.session)
    }

    #[inline(never)]
    fn read_tls(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        let result = self.tls.as_mut().map_or(Ok(None), |tls| tls.read(&mut self.raw, buffer));
        if result.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Unsupported) {
            // The peer speaks no TLS, so it can be told that only in the clear.
            self.tls = None;
        }
        // A handshake writes as it is read.
        self.watch_if_full().and(result)
    }

    fn finish_tls(&mut self) -> io::Result<()> {
        self.tls.as_mut().map_or(Ok(()), |tls| tls.finish(&mut self.raw))
    }
}

#[cfg(feature = "tls")]
impl Drop for Socket {
    fn drop(&mut self) {
        // A peer that has gone needs no telling.
        let _ = self.finish_tls();
    }
}
