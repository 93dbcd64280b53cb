//! The poll and pending phases: descriptors registered with mio, and who watches each.

use super::Loop;
#[cfg(target_os = "linux")]
use super::epoll::Poll;
use super::remote::Remotes;
use crate::callback::panics::drop_contained;
use crate::origin::Origin;
use crate::time::test_clock;
use crate::{Error, Result};
#[cfg(not(target_os = "linux"))]
use mio::Poll;
use mio::unix::SourceFd;
use mio::{Events, Interest, Token};
use slotmap::{Key, KeyData, SlotMap};
use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::marker::PhantomData;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::rc::Rc;
use std::time::Duration;

/// No key is below 2³², since a live slot's generation is odd.
const MAILBOX: Token = Token(0);
const BOTH: Interest = Interest::READABLE.add(Interest::WRITABLE);
const EVENTS_PER_TURN: usize = 1024;
/// Nanoseconds that watchers may spend on work of their own in one phase, such as writing large
/// answers; the remaining sockets wait a turn. Users' callbacks do not count, or a loop that they
/// overload would look healthy.
const WATCHER_BUDGET: u64 = 15_000_000;

slotmap::new_key_type! { struct SourceKey; }

const _: () = assert!(usize::BITS == 64, "a token holds a 32-bit slot and its generation");

/// Does the work of any number of [`Socket`](crate::plumbing::Socket)s, each known by a tag.
pub trait Watcher {
    /// The socket with this tag has news, or was [woken](SocketWaker::wake). Pass `readiness` to
    /// its [`update`](crate::plumbing::Socket::update). Run users' code through [`Origin::call`].
    fn ready(self: Rc<Self>, tag: u32, readiness: Readiness);

    /// Who answers for the time spent in `ready`.
    fn origin(&self) -> Origin;
}

/// What poll said of a socket.
#[derive(Clone, Copy, Debug, Default)]
pub struct Readiness {
    pub(crate) readable: bool,
    pub(crate) writable: bool,
    pub(crate) read_closed: bool,
    pub(crate) failed: bool,
}

impl Readiness {
    #[inline]
    pub(crate) fn add(&mut self, news: Self) {
        self.readable |= news.readable;
        self.writable |= news.writable;
        self.read_closed |= news.read_closed;
        self.failed |= news.failed;
    }

    fn of(event: &mio::event::Event) -> Self {
        let (read_closed, failed) = (event.is_read_closed(), event.is_error());
        Self {
            readable: event.is_readable() || read_closed || failed,
            writable: event.is_writable() || event.is_write_closed() || failed,
            read_closed,
            failed,
        }
    }
}

struct Source {
    watcher: Rc<dyn Watcher>,
    tag: u32,
    holds_loop: bool,
    hears_writable: bool,
    pending: bool,
    /// What poll said while the budget was used up.
    news: Readiness,
}

#[derive(Default)]
pub(crate) struct Poller {
    poll: OnceCell<RefCell<Poll>>,
    events: RefCell<Option<Events>>,
    sources: RefCell<SlotMap<SourceKey, Source>>,
    holding: Cell<usize>,
    pending: RefCell<VecDeque<SourceKey>>,
}

impl Poller {
    pub fn open(&self, remotes: &Remotes) -> io::Result<&RefCell<Poll>> {
        if let Some(poll) = self.poll.get() {
            return Ok(poll);
        }
        let poll = Poll::new()?;
        remotes.wake_with(mio::Waker::new(poll.registry(), MAILBOX)?);
        Ok(self.poll.get_or_init(|| RefCell::new(poll)))
    }

    pub fn len(&self) -> usize {
        self.sources.borrow().len()
    }

    pub fn origins(&self) -> Vec<Origin> {
        self.sources.borrow().values().map(|source| source.watcher.origin()).collect()
    }

    pub fn drop_all(&self) {
        self.sources.take().into_iter().for_each(drop_contained);
    }

    pub fn holds_loop(&self) -> bool {
        self.holding.get() > 0
    }

    pub fn had_events(&self) -> bool {
        self.events.borrow().as_ref().is_some_and(|events| !events.is_empty())
    }

    pub fn any_pending(&self) -> bool {
        !self.pending.borrow().is_empty()
    }

    fn defer(&self, key: SourceKey, news: Readiness) {
        if let Some(source) = self.sources.borrow_mut().get_mut(key) {
            source.news.add(news);
            if !std::mem::replace(&mut source.pending, true) {
                self.pending.borrow_mut().push_back(key);
            }
        }
    }

    fn poll(&self, events: &mut Events, timeout: Option<Duration>) -> Result<()> {
        events.clear();
        let nothing_to_ask = timeout == Some(Duration::ZERO) && self.len() == 0;
        let Some(poll) = self.poll.get().filter(|_| !nothing_to_ask) else { return Ok(()) };
        match poll.borrow_mut().poll(events, timeout) {
            Err(error) if error.kind() != io::ErrorKind::Interrupted => {
                Err(Error::new(error).context("cannot poll"))
            }
            _ => Ok(()),
        }
    }
}

impl Loop {
    pub(super) fn wait_for_events(&self, timeout: Option<Duration>) -> Result<Events> {
        let poller = &self.poller;
        let mut events =
            poller.events.take().unwrap_or_else(|| Events::with_capacity(EVENTS_PER_TURN));
        if timeout == Some(Duration::ZERO) || !self.remotes.fall_asleep() {
            poller.poll(&mut events, Some(Duration::ZERO))?;
        } else if !test_clock::is_frozen() {
            poller.poll(&mut events, timeout)?;
        } else if let Some(wait) = timeout.filter(|_| self.remotes.promised() == 0) {
            poller.poll(&mut events, Some(Duration::ZERO))?;
            if events.is_empty() {
                test_clock::skip(wait);
            }
        } else {
            poller.poll(&mut events, None)?;
        }
        Ok(events)
    }

    pub(super) fn run_sockets(&self, events: Events) {
        let mut spent = 0;
        for event in events.iter().filter(|event| event.token().0 >> 32 != 0) {
            let key = KeyData::from_ffi(event.token().0 as u64).into();
            if spent < WATCHER_BUDGET {
                spent += self.notify(key, |_| Readiness::of(event));
            } else {
                self.poller.defer(key, Readiness::of(event));
            }
        }
        self.poller.events.replace(Some(events));
    }

    pub(super) fn run_pending(&self) {
        let pending = &self.poller.pending;
        let (mut batch, mut spent) = (pending.borrow().len(), 0);
        while batch > 0 && spent < WATCHER_BUDGET {
            let key = pending.borrow_mut().pop_front().expect("the batch is still queued");
            batch -= 1;
            spent += self.notify(key, |source| {
                source.pending = false;
                std::mem::take(&mut source.news)
            });
        }
    }

    /// Runs a source's watcher, and returns the time that it spent outside callbacks.
    #[inline]
    fn notify(&self, key: SourceKey, news: impl FnOnce(&mut Source) -> Readiness) -> u64 {
        let mut sources = self.poller.sources.borrow_mut();
        let Some(source) = sources.get_mut(key) else { return 0 };
        let (watcher, tag, readiness) = (source.watcher.clone(), source.tag, news(source));
        drop(sources);
        // Not `call`: each callback that the watcher runs is followed by a drain of its own.
        let spent = self.invoke(watcher.origin(), || {
            watcher.ready(tag, readiness);
            Ok(())
        });
        self.drain();
        spent
    }
}

/// Asks for a socket's [`Watcher`] to be run again. Harmless once the socket has closed, and the
/// default one is of no socket.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketWaker(SourceKey, PhantomData<*const ()>);

impl SocketWaker {
    /// Runs the watcher in the next pending phase, once however often this is called.
    pub fn wake(self) {
        Loop::try_with(|this| this.poller.defer(self.0, Readiness::default()));
    }
}

/// A descriptor's place in the loop, given up on drop.
pub(crate) struct Registration(SocketWaker);

impl Registration {
    /// Poll is edge-triggered, so this changes at most once: to [both](Self::hear_both) directions.
    pub fn new(
        fd: BorrowedFd<'_>,
        hears_writable: bool,
        watcher: Rc<dyn Watcher>,
        tag: u32,
    ) -> io::Result<Self> {
        Loop::with(|this| {
            let poll = this.poller.open(&this.remotes)?;
            let source = Source {
                watcher,
                tag,
                holds_loop: false,
                hears_writable,
                pending: false,
                news: Readiness::default(),
            };
            let key = this.poller.sources.borrow_mut().insert(source);
            let registration = Self(SocketWaker(key, PhantomData));
            registration.hold_loop(true);
            let source = &mut SourceFd(&fd.as_raw_fd());
            let interest = if hears_writable { BOTH } else { Interest::READABLE };
            poll.borrow().registry().register(source, registration.token(), interest)?;
            Ok(registration)
        })
    }

    fn token(&self) -> Token {
        Token(self.0.0.data().as_ffi() as usize)
    }

    /// Changes the watcher. Registering again makes poll repeat what the last one was told.
    pub fn hand_to(
        &self,
        fd: BorrowedFd<'_>,
        watcher: Rc<dyn Watcher>,
        tag: u32,
    ) -> io::Result<()> {
        let _dropped_unborrowed = Loop::with(|this| {
            let source = &mut this.poller.sources.borrow_mut()[self.0.0];
            source.tag = tag;
            source.hears_writable = false;
            std::mem::replace(&mut source.watcher, watcher)
        });
        self.hear_both(fd)
    }

    #[cold]
    pub fn hear_both(&self, fd: BorrowedFd<'_>) -> io::Result<()> {
        Loop::with(|this| {
            if std::mem::replace(
                &mut this.poller.sources.borrow_mut()[self.0.0].hears_writable,
                true,
            ) {
                return Ok(());
            }
            let poll = this.poller.open(&this.remotes)?.borrow();
            poll.registry().reregister(&mut SourceFd(&fd.as_raw_fd()), self.token(), BOTH)
        })
    }

    /// Leaves the poll set, for a descriptor of which a duplicate stays open.
    pub fn withdraw(self, fd: BorrowedFd<'_>) -> io::Result<()> {
        Loop::with(|this| {
            let poll = this.poller.open(&this.remotes)?;
            poll.borrow().registry().deregister(&mut SourceFd(&fd.as_raw_fd()))
        })
    }

    pub fn waker(&self) -> SocketWaker {
        self.0
    }

    pub fn hold_loop(&self, hold: bool) {
        Loop::try_with(|this| {
            let source = &mut this.poller.sources.borrow_mut()[self.0.0];
            let held = std::mem::replace(&mut source.holds_loop, hold);
            this.poller.holding.update(|count| count + usize::from(hold) - usize::from(held));
        });
    }
}

impl Drop for Registration {
    /// Closing the descriptor removes it from the poll set. If a duplicate keeps it there, its
    /// events carry a dead generation, so there is no need to pay for deregistering.
    fn drop(&mut self) {
        self.hold_loop(false);
        Loop::try_with(|this| this.poller.sources.borrow_mut().remove(self.0.0));
    }
}
