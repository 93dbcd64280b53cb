//! The process's budget of descriptors.
//!
//! Sockets and long-lived files are counted against the limit on descriptors, less a reserve for
//! what is not: the program's own files, brief file jobs, and refusing clients politely. Each [`Use`]
//! stops at a different share of the budget, so the less important ones leave room for the rest.

use crate::{Error, ErrorKind, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use std::sync::Once;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static USED: AtomicUsize = AtomicUsize::new(0);
static DOWNLOADS: AtomicUsize = AtomicUsize::new(0);
/// There is no budget until a server sets one.
static BUDGET: AtomicUsize = AtomicUsize::new(usize::MAX);

/// What a descriptor is wanted for.
#[derive(Clone, Copy, Debug)]
pub enum Use {
    /// A pipe, which only saves a copy.
    Pipe,
    /// A new client, or a file that stays open while a client downloads it.
    Connection,
    /// An upload, an outgoing connection or the like, for a client that has been let in.
    Work,
}

/// Raises the soft limit to the hard one, sets the budget from it, and returns the limit. The usual
/// soft limit, 1,024, is there for programs that use `select`, and would not cover a busy server.
pub fn raise_limit() -> usize {
    static RAISE: Once = Once::new();
    RAISE.call_once(|| {
        let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
        // If the system refuses, the limit that there is will do.
        let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    });
    let limit = getrlimit(Resource::Nofile).current.map_or(usize::MAX, |limit| limit as usize);
    BUDGET.store(limit - reserve(limit), Relaxed);
    limit
}

/// How many descriptors of `limit` are outside the budget.
pub fn reserve(limit: usize) -> usize {
    (limit / 4).min(128)
}

/// Whether the budget has room for one more descriptor of this use.
#[inline]
pub fn has_room(wanted: Use) -> bool {
    let budget = BUDGET.load(Relaxed);
    let share = match wanted {
        Use::Pipe => budget / 2,
        Use::Connection => budget - budget / 16,
        Use::Work => budget,
    };
    USED.load(Relaxed) < share
}

/// One descriptor's place in the budget, which is given back on drop.
#[derive(Debug)]
pub struct Permit(());

impl Permit {
    /// Counts a descriptor that is open already.
    #[inline]
    pub fn count() -> Self {
        USED.fetch_add(1, Relaxed);
        Self(())
    }

    /// Counts a descriptor that is about to be opened.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`] if there is no room for it.
    #[track_caller]
    pub fn ask(wanted: Use) -> Result<Self> {
        if !has_room(wanted) {
            return Err(Error::of_kind(ErrorKind::Busy, "the process is short of descriptors"));
        }
        Ok(Self::count())
    }
}

impl Drop for Permit {
    #[inline]
    fn drop(&mut self) {
        USED.fetch_sub(1, Relaxed);
    }
}

/// The [`Permit`] of a file that is being downloaded. One client can ask for many, so together they
/// get at most half of the budget.
#[derive(Debug)]
pub struct DownloadPermit {
    _permit: Permit,
}

impl DownloadPermit {
    /// Counts such a file.
    ///
    /// # Errors
    /// [`ErrorKind::Busy`] if there is no room for it.
    #[track_caller]
    pub fn ask() -> Result<Self> {
        if DOWNLOADS.load(Relaxed) >= BUDGET.load(Relaxed) / 2 {
            return Err(Error::of_kind(ErrorKind::Busy, "too many downloads are under way"));
        }
        let permit = Permit::ask(Use::Connection)?;
        DOWNLOADS.fetch_add(1, Relaxed);
        Ok(Self { _permit: permit })
    }
}

impl Drop for DownloadPermit {
    fn drop(&mut self) {
        DOWNLOADS.fetch_sub(1, Relaxed);
    }
}
