//! Sending a large file without a copy, where the system can.

use rondel_reactor::plumbing::{CheckedRange, Socket};
#[cfg(target_os = "linux")]
use {
    rondel_reactor::plumbing::{Splice, offload_transfer},
    std::cell::Cell,
    std::rc::Rc,
};

pub(super) enum FileTransfer {
    /// It must be read as a stream instead.
    Declined(Box<CheckedRange>),
    #[cfg(target_os = "linux")]
    Splicing(Splice),
    /// There was no pipe for it. Those that are being filled will mostly be free again once the pool
    /// has got through the jobs that it has now, and then the flag is set.
    #[cfg(target_os = "linux")]
    AwaitingPipe(Box<CheckedRange>, Rc<Cell<bool>>),
}

#[cfg(target_os = "linux")]
impl FileTransfer {
    pub fn begin(file: Box<CheckedRange>, socket: &Socket) -> Self {
        match Splice::new(file, socket) {
            Ok(splice) => Self::Splicing(splice),
            Err(file) if socket.is_plain() => {
                let (is_due, waker) = (Rc::new(Cell::new(false)), socket.waker());
                let due = is_due.clone();
                offload_transfer(|| Ok(())).then(move |_| {
                    due.set(true);
                    waker.wake();
                });
                Self::AwaitingPipe(file, is_due)
            }
            Err(file) => Self::Declined(file),
        }
    }

    /// Looks for a pipe a second and last time, if that is due.
    pub fn retry(self, socket: &Socket) -> Self {
        match self {
            Self::AwaitingPipe(file, is_due) if is_due.get() => match Splice::new(file, socket) {
                Ok(splice) => Self::Splicing(splice),
                Err(file) => Self::Declined(file),
            },
            other => other,
        }
    }

    /// Whether it holds bytes that the client has not taken.
    pub fn is_blocked(&self) -> bool {
        matches!(self, Self::Splicing(splice) if splice.awaits_socket())
    }
}

#[cfg(not(target_os = "linux"))]
impl FileTransfer {
    pub fn begin(file: Box<CheckedRange>, _: &Socket) -> Self {
        Self::Declined(file)
    }

    pub fn retry(self, _: &Socket) -> Self {
        self
    }

    pub fn is_blocked(&self) -> bool {
        false
    }
}
