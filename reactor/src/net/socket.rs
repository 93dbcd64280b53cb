use crate::event_loop::poller::{Readiness, Registration, SocketWaker, Watcher};
use rustix::io::{Errno, retry_on_intr};
use rustix::net::{RecvFlags, SendFlags, recv, send, sendmsg};
use std::cell::Cell;
use std::io::{self, IoSlice};
use std::net::Shutdown;
use std::os::fd::{AsFd, OwnedFd};
use std::rc::Rc;
use std::time::Duration;

const READ_BUFFER: usize = 128 << 10;

/// The flags of a write, and of one that FIN will follow at once.
#[cfg(target_os = "linux")]
const SEND_FLAGS: [SendFlags; 2] =
    [SendFlags::NOSIGNAL, SendFlags::NOSIGNAL.union(SendFlags::MORE)];
#[cfg(not(target_os = "linux"))]
const SEND_FLAGS: [SendFlags; 2] = [SendFlags::empty(); 2];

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

/// A non-blocking stream socket that knows when a system call would be wasted.
///
/// Poll reports only changes. A watcher that stops while the socket is still
/// [readable](Self::is_readable) must [wake](SocketWaker::wake) itself to go on.
pub struct Socket {
    registration: Registration,
    inner: socket2::Socket,
    state: Readiness,
}

impl Socket {
    pub(crate) fn new(fd: OwnedFd, watcher: Rc<dyn Watcher>, tag: u32) -> io::Result<Self> {
        let registration = Registration::new(fd.as_fd(), watcher, tag)?;
        Ok(Self { registration, inner: fd.into(), state: Readiness::default() })
    }

    /// Takes in what the socket's [`Watcher`] was told.
    #[inline]
    pub fn update(&mut self, news: Readiness) {
        self.state.add(news);
    }

    /// Makes the next read and write ask the system, whatever poll has said so far.
    pub fn assume_ready(&mut self) {
        (self.state.readable, self.state.writable) = (true, true);
    }

    /// Whether a read might give something.
    #[inline]
    pub fn is_readable(&self) -> bool {
        self.state.readable
    }

    /// Whether a write might take something.
    #[inline]
    pub fn is_writable(&self) -> bool {
        self.state.writable
    }

    /// Whether the peer has sent its FIN. What it sent before may be unread.
    #[inline]
    pub fn peer_finished(&self) -> bool {
        self.state.read_closed
    }

    /// Whether the connection was reset or has otherwise failed.
    #[inline]
    pub fn has_failed(&self) -> bool {
        self.state.failed
    }

    /// Reads once: `None` if there is nothing yet, `Some(0)` at the end.
    #[inline]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if !self.state.readable {
            return Ok(None);
        }
        let count = attempt(|| Ok(recv(&self.inner, &mut *buffer, RecvFlags::empty())?.0))?;
        // A short read has emptied the socket. But a FIN that came with the data raises no second
        // event, so then the socket stays readable.
        self.state.readable = count.is_some_and(|n| n == buffer.len() || self.state.read_closed);
        Ok(count)
    }

    /// Writes once, and returns how many bytes were taken. With `is_last`, they may be held back
    /// to share a packet with the FIN, which must follow as soon as all are taken.
    #[inline(always)]
    pub fn write(&mut self, slices: &[IoSlice<'_>], is_last: bool) -> io::Result<usize> {
        if !self.state.writable {
            return Ok(0);
        }
        let flags = SEND_FLAGS[usize::from(is_last)];
        let count = attempt(|| match slices {
            [only] => send(&self.inner, only, flags),
            _ => sendmsg(&self.inner, slices, &mut Default::default(), flags),
        })?;
        self.state.writable = count == Some(slices.iter().map(|slice| slice.len()).sum());
        Ok(count.unwrap_or(0))
    }

    /// Moves up to `length` bytes from a pipe that has them, and returns how many.
    #[cfg(target_os = "linux")]
    pub(crate) fn splice_from(&mut self, pipe: &OwnedFd, length: usize) -> io::Result<usize> {
        use rustix::pipe::{SpliceFlags, splice};
        let mut sent = 0;
        while sent < length && self.state.writable {
            let count = attempt(|| {
                splice(pipe, None, &self.inner, None, length - sent, SpliceFlags::NONBLOCK)
            })?;
            self.state.writable = count.is_some();
            sent += count.unwrap_or(0);
        }
        Ok(sent)
    }

    /// Sends FIN. The socket can still be read.
    pub fn finish_writing(&self) -> io::Result<()> {
        self.inner.shutdown(Shutdown::Write)
    }

    /// Makes dropping the socket reset the connection, which the peer cannot take for a clean end.
    pub fn reset_on_drop(&self) {
        // If this fails the connection is already gone.
        let _ = self.inner.set_linger(Some(Duration::ZERO));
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
        &self.inner
    }

    pub(super) fn into_fd(self) -> io::Result<OwnedFd> {
        self.registration.withdraw(self.inner.as_fd())?;
        Ok(self.inner.into())
    }
}

/// Calls go through rustix, since libc's wrappers add two locked instructions to each.
#[inline]
fn attempt(call: impl FnMut() -> Result<usize, Errno>) -> io::Result<Option<usize>> {
    match retry_on_intr(call) {
        Ok(count) => Ok(Some(count)),
        Err(Errno::WOULDBLOCK) => Ok(None),
        Err(error) => Err(error.into()),
    }
}
