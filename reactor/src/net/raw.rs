//! A socket's system calls, and what they have shown of its readiness.

use crate::event_loop::poller::Readiness;
use rustix::buffer::spare_capacity;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{RecvFlags, SendFlags, recv, send, sendmsg};
use std::io::{self, IoSlice};

/// The flags of a write, and of one that FIN will follow at once.
#[cfg(target_os = "linux")]
const SEND_FLAGS: [SendFlags; 2] =
    [SendFlags::NOSIGNAL, SendFlags::NOSIGNAL.union(SendFlags::MORE)];
#[cfg(not(target_os = "linux"))]
const SEND_FLAGS: [SendFlags; 2] = [SendFlags::empty(); 2];

pub(super) struct RawSocket {
    pub socket: socket2::Socket,
    pub state: Readiness,
}

impl RawSocket {
    #[inline(always)]
    pub fn read(&mut self, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        self.receive(buffer.len(), |socket| Ok(recv(socket, &mut *buffer, RecvFlags::empty())?.0))
    }

    pub fn read_onto(&mut self, buffer: &mut Vec<u8>) -> io::Result<Option<usize>> {
        self.receive(buffer.capacity() - buffer.len(), |socket| {
            Ok(recv(socket, spare_capacity(buffer), RecvFlags::empty())?.0)
        })
    }

    #[inline(always)]
    fn receive(
        &mut self,
        room: usize,
        mut call: impl FnMut(&socket2::Socket) -> Result<usize, Errno>,
    ) -> io::Result<Option<usize>> {
        if !self.state.readable {
            return Ok(None);
        }
        let count = attempt(|| call(&self.socket))?;
        // A short read has emptied the socket. But a FIN that came with the data raises no second
        // event, so then the socket stays readable.
        self.state.readable = count.is_some_and(|n| n == room || self.state.read_closed);
        Ok(count)
    }

    #[inline(always)]
    pub fn write(&mut self, slices: &[IoSlice<'_>], is_last: bool) -> io::Result<usize> {
        if !self.state.writable {
            return Ok(0);
        }
        let flags = SEND_FLAGS[usize::from(is_last)];
        let count = match slices {
            [only] => attempt(|| send(&self.socket, only, flags))?,
            _ => attempt(|| sendmsg(&self.socket, slices, &mut Default::default(), flags))?,
        };
        self.state.writable = count == Some(length(slices));
        Ok(count.unwrap_or(0))
    }

    pub fn refresh_peer_state(&mut self) {
        let finished = cfg_select! {
            target_os = "linux" => PollFlags::RDHUP,
            _ => PollFlags::HUP,
        };
        let mut asked = [PollFd::new(&self.socket, finished)];
        if poll(&mut asked, Some(&Timespec::default())) == Ok(1) {
            self.state.read_closed = true;
            self.state.readable = true;
            self.state.failed |= asked[0].revents().contains(PollFlags::ERR);
        }
    }

    /// Moves up to `length` bytes from a pipe that has them, and returns how many.
    #[cfg(target_os = "linux")]
    pub fn splice_from(&mut self, pipe: &std::os::fd::OwnedFd, length: usize) -> io::Result<usize> {
        use rustix::pipe::{SpliceFlags, splice};
        let mut sent = 0;
        while sent < length && self.state.writable {
            let count = attempt(|| {
                splice(pipe, None, &self.socket, None, length - sent, SpliceFlags::NONBLOCK)
            })?;
            self.state.writable = count.is_some();
            sent += count.unwrap_or(0);
        }
        Ok(sent)
    }
}

#[inline]
pub(super) fn length(slices: &[IoSlice<'_>]) -> usize {
    slices.iter().map(|slice| slice.len()).sum()
}

/// Calls go through rustix, since libc's wrappers add two locked instructions to each. All is inlined,
/// since the first returns after a system call are mispredicted.
#[inline(always)]
fn attempt(mut call: impl FnMut() -> Result<usize, Errno>) -> io::Result<Option<usize>> {
    loop {
        match call() {
            Ok(count) => return Ok(Some(count)),
            Err(Errno::WOULDBLOCK) => return Ok(None),
            Err(Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
