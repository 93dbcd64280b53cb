//! One ledger of the memory that is held on clients' behalf, for any number of loops.
//!
//! A loop draws on the ledger in blocks, so most changes to a [`Charge`] need no atomic operation,
//! and any one loop can use all of the limit.

use crate::{Remote, lock};
use bytes::Bytes;
use std::cell::{Cell, RefCell};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

/// The limit until another is [set](Ledger::set_limit).
pub const DEFAULT_LIMIT: usize = 512 << 20;
const BLOCK: isize = 128 << 10;
/// Bytes under this size are not worth the allocation and the atomic operations of [`charged`].
const WORTH_CHARGING: usize = 2 << 10;

thread_local! {
    static LEDGER: RefCell<Ledger> = RefCell::new(Ledger::new());
    /// What this loop has drawn from the ledger and not used.
    static CREDIT: Cell<isize> = const { Cell::new(0) };
}

/// How much is in use, beside the limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// Within the limit.
    Normal,
    /// Over the limit. Memory should be freed, and nothing large begun.
    Full,
    /// Over it by an eighth. Nothing more should be begun.
    Critical,
}

/// The ledger. Clones are the same one, on any thread.
#[derive(Clone, Debug)]
pub struct Ledger(Arc<Totals>);

#[derive(Debug)]
struct Totals {
    drawn: AtomicUsize,
    limit: AtomicUsize,
    watchers: Mutex<Vec<Watcher>>,
}

#[derive(Debug)]
struct Watcher {
    remote: Remote,
    callback: fn(),
    /// The callback has been posted, and has not begun.
    is_due: Arc<AtomicBool>,
}

impl Ledger {
    fn new() -> Self {
        Self(Arc::new(Totals {
            drawn: AtomicUsize::new(0),
            limit: AtomicUsize::new(DEFAULT_LIMIT),
            watchers: Mutex::default(),
        }))
    }

    /// The ledger of this thread's loop.
    pub fn current() -> Self {
        LEDGER.with_borrow(Self::clone)
    }

    /// Makes this the ledger of this thread's loop, which must not have charged anything yet.
    pub fn install(self) {
        LEDGER.set(self);
    }

    /// Sets the limit.
    pub fn set_limit(&self, bytes: usize) {
        self.0.limit.store(bytes, Relaxed);
    }

    /// The limit.
    #[inline]
    pub fn limit(&self) -> usize {
        self.0.limit.load(Relaxed)
    }

    /// What is in use, with up to 256 KiB that each loop has drawn ahead.
    #[inline]
    pub fn used(&self) -> usize {
        self.0.drawn.load(Relaxed)
    }

    /// How much is in use, beside the limit.
    #[inline]
    pub fn level(&self) -> Level {
        let (used, limit) = (self.used(), self.limit());
        if used <= limit {
            Level::Normal
        } else if used - limit <= limit / 8 {
            Level::Full
        } else {
            Level::Critical
        }
    }

    /// Runs `callback` on this thread's loop whenever any loop draws past the limit.
    pub fn watch(&self, callback: fn()) {
        let remote = Remote::new().unref();
        lock(&self.0.watchers).push(Watcher { remote, callback, is_due: Arc::default() });
    }

    fn draw(&self, bytes: usize) {
        self.0.drawn.fetch_add(bytes, Relaxed);
        if self.level() > Level::Normal {
            lock(&self.0.watchers).retain(Watcher::notify);
        }
    }

    fn repay(&self, bytes: usize) {
        self.0.drawn.fetch_sub(bytes, Relaxed);
    }
}

impl Watcher {
    /// Returns whether its loop is still there.
    fn notify(&self) -> bool {
        if self.is_due.swap(true, Relaxed) {
            return true;
        }
        let (is_due, callback) = (self.is_due.clone(), self.callback);
        let posted = self.remote.post(move || {
            is_due.store(false, Relaxed);
            callback();
        });
        let Err(error) = posted else { return true };
        self.is_due.store(false, Relaxed);
        error.kind() != crate::ErrorKind::Closed
    }
}

/// The level of this loop's ledger.
pub fn level() -> Level {
    LEDGER.try_with(|ledger| ledger.borrow().level()).unwrap_or(Level::Normal)
}

/// An entry in this loop's ledger, which is removed on drop.
#[derive(Debug, Default)]
pub struct Charge {
    bytes: usize,
    on_this_thread: PhantomData<*const ()>,
}

impl Charge {
    /// An entry of this size.
    #[inline]
    pub fn new(bytes: usize) -> Self {
        let mut charge = Self::default();
        charge.set(bytes);
        charge
    }

    /// Its size.
    #[inline]
    pub fn get(&self) -> usize {
        self.bytes
    }

    /// Changes its size.
    #[inline]
    pub fn set(&mut self, bytes: usize) {
        if bytes != self.bytes {
            let credit = CREDIT.get() + self.bytes as isize - bytes as isize;
            self.bytes = bytes;
            CREDIT.set(credit);
            if !(0..=2 * BLOCK).contains(&credit) {
                settle();
            }
        }
    }
}

impl Clone for Charge {
    fn clone(&self) -> Self {
        Self::new(self.bytes)
    }
}

impl Drop for Charge {
    #[inline]
    fn drop(&mut self) {
        self.set(0);
    }
}

/// Draws or repays enough to leave this loop one block of credit.
#[cold]
fn settle() {
    let shortfall = BLOCK - CREDIT.replace(BLOCK);
    // The ledger is gone if the thread is ending.
    let _ = LEDGER.try_with(|ledger| match usize::try_from(shortfall) {
        Ok(bytes) => ledger.borrow().draw(bytes),
        Err(_) => ledger.borrow().repay(shortfall.unsigned_abs()),
    });
}

/// Bytes that stay charged to this loop's ledger for as long as any part of them is kept, on any
/// thread. They are never [unique](Bytes::is_unique), so the queues that hold them do not charge
/// them again. Under 2 KiB they are left to whatever holds them.
pub fn charged(bytes: Vec<u8>) -> Bytes {
    if bytes.capacity() < WORTH_CHARGING {
        return bytes.into();
    }
    charged_however_small(bytes)
}

/// As [`charged`], for bytes that only queues will hold, and in clones. No queue counts those.
pub fn charged_however_small(bytes: Vec<u8>) -> Bytes {
    let ledger = Ledger::current();
    ledger.draw(cost_of_buffer(bytes.capacity()));
    Bytes::from_owner(ChargedBytes { bytes, ledger })
}

struct ChargedBytes {
    bytes: Vec<u8>,
    ledger: Ledger,
}

impl AsRef<[u8]> for ChargedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for ChargedBytes {
    fn drop(&mut self) {
        self.ledger.repay(cost_of_buffer(self.bytes.capacity()));
    }
}

/// What a buffer of this capacity costs. The allocator keeps the memory that small buffers have freed,
/// and a large one fits none of those gaps. So it leaves them idle, and is charged for that too.
pub fn cost_of_buffer(capacity: usize) -> usize {
    if capacity < 4 << 20 { capacity } else { capacity + capacity.min(16 << 20) }
}

/// What it costs to keep `chunk` in a queue. Bytes that are shared are charged where they were made,
/// or are the program's own constants.
#[inline]
pub fn cost_of(chunk: &Bytes) -> usize {
    /// Its place in a queue that may be half empty, and the allocator's own header.
    const OVERHEAD: usize = 96;
    if chunk.is_unique() { OVERHEAD + chunk.len() } else { OVERHEAD }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loops_share_one_limit_and_bytes_stay_charged_wherever_they_go() {
        let ledger = Ledger::current();
        ledger.set_limit(4 << 20);
        let shared = ledger.clone();
        let elsewhere = std::thread::spawn(move || {
            shared.install();
            charged(vec![0; 3 << 20]).slice(..1)
        });
        let piece = elsewhere.join().unwrap();
        assert_eq!(level(), Level::Normal);

        let mut charge = Charge::new(5 << 18);
        assert_eq!(level(), Level::Full);
        charge.set(2 << 20);
        assert_eq!(level(), Level::Critical);
        drop((piece, charge));
        assert!(ledger.used() <= 2 * BLOCK as usize);
    }
}
