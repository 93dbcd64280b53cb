//! Sending a file without copying it. The pool moves its pages into a pipe, and the loop moves them
//! on to the socket, so that neither touches what is the other's.

use super::read::CheckedRange;
use super::{FileRange, Operation};
use crate::Result;
use crate::budget::descriptors::{Permit, Use};
use crate::plumbing::Socket;
use crate::pool::Admission;
use rustix::io::retry_on_intr;
use rustix::pipe::{PipeFlags, SpliceFlags, fcntl_setpipe_size, pipe_with, splice};
use std::cell::Cell;
use std::os::fd::OwnedFd;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

const PIPE_SIZE: usize = 1 << 20;
/// All the processes of a user share 64 MiB of pipes, past which Linux gives each of them only tiny
/// ones. So one process takes at most a quarter.
const PIPE_LIMIT: usize = 16;

static PIPES: AtomicUsize = AtomicUsize::new(0);

struct Pipe {
    exit: OwnedFd,
    entrance: OwnedFd,
    _permits: [Permit; 2],
}

impl Pipe {
    fn open() -> Option<Self> {
        if PIPES.load(Relaxed) >= PIPE_LIMIT {
            return None;
        }
        let _permits = [Permit::ask(Use::Pipe).ok()?, Permit::count()];
        let (exit, entrance) = pipe_with(PipeFlags::CLOEXEC).ok()?;
        fcntl_setpipe_size(&entrance, PIPE_SIZE).ok()?;
        PIPES.fetch_add(1, Relaxed);
        Some(Self { exit, entrance, _permits })
    }
}

impl Drop for Pipe {
    fn drop(&mut self) {
        PIPES.fetch_sub(1, Relaxed);
    }
}

/// Part of a file on its way to a socket, for a [`Watcher`](crate::plumbing::Watcher).
pub struct Splice {
    /// What has not been put in the pipe.
    rest: Box<CheckedRange>,
    pipe: Arc<Pipe>,
    in_pipe: usize,
    /// The outcome of the job that is filling the pipe, if there is one.
    filling: Option<Rc<Cell<Option<Result<usize>>>>>,
}

opaque_debug!(Splice);

impl Splice {
    /// Gives the range back if `socket` has TLS, or there is no pipe to spare;
    /// [`CheckedRange::stream`] can then read it.
    pub fn new(range: Box<CheckedRange>, socket: &Socket) -> Result<Self, Box<CheckedRange>> {
        if socket.is_plain()
            && let Some(pipe) = Pipe::open()
        {
            return Ok(Self { rest: range, pipe: Arc::new(pipe), in_pipe: 0, filling: None });
        }
        Err(range)
    }

    /// Whether all of the range has been sent.
    pub fn is_done(&self) -> bool {
        self.in_pipe == 0 && self.rest.part.range.is_empty()
    }

    /// Whether it is the socket, rather than the disk, that is being waited for.
    pub fn awaits_socket(&self) -> bool {
        self.in_pipe > 0
    }

    /// Sends what it can now, and returns how much. Call it again when the socket's watcher runs.
    ///
    /// # Errors
    /// If the file cannot be read or has changed; [`ErrorKind::Closed`](crate::ErrorKind) if
    /// the socket has failed.
    pub fn send(&mut self, socket: &mut Socket) -> Result<usize> {
        if let Some(filled) = self.filling.as_ref().and_then(|outcome| outcome.take()) {
            self.filling = None;
            self.in_pipe = filled?;
            self.rest.part.range.start += self.in_pipe as u64;
        }
        let sent = socket.splice_from(&self.pipe.exit, self.in_pipe);
        let sent = sent.map_err(|error| crate::Error::of_kind(crate::ErrorKind::Closed, error))?;
        self.in_pipe -= sent;
        if self.in_pipe == 0 && self.filling.is_none() && !self.is_done() {
            self.fill(socket);
        }
        Ok(sent)
    }

    fn fill(&mut self, socket: &Socket) {
        let (FileRange { file, path, range }, pipe) = (self.rest.part.clone(), self.pipe.clone());
        let version = self.rest.version;
        let filled = Operation::new("read", path).run(Admission::Always, move |path| {
            let (mut offset, length) =
                (range.start, (range.end - range.start).min(PIPE_SIZE as u64));
            let move_pages = || {
                splice(
                    &*file,
                    Some(&mut offset),
                    &pipe.entrance,
                    None,
                    length as usize,
                    SpliceFlags::empty(),
                )
            };
            let count = retry_on_intr(move_pages)?;
            if count == 0 {
                return Err(super::read::ended_early());
            }
            let is_last = range.start + count as u64 == range.end;
            if is_last && let Some(version) = version {
                version.check(&file, path)?;
            }
            Ok(count)
        });
        let (outcome, waker) = (self.filling.insert(Rc::default()).clone(), socket.waker());
        filled.then(move |filled| {
            outcome.set(Some(filled));
            waker.wake();
        });
    }
}
