//! Signals, as callbacks in the poll phase.
//!
//! ```
//! use rondel_reactor::signal::{Signal, on_signal};
//!
//! let handler = on_signal(Signal::Hangup, || println!("reloading"))?;
//! handler.stop();
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

use crate::net::{Readiness, Socket, Watcher};
use crate::origin::{Kind, Origin};
use crate::{Outcome, Result, lock};
use signal_hook::{SigId, consts, flag, low_level};
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::c_int;
use std::io;
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

/// The signals that a program can act on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(i32)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGHUP`.
    Hangup = consts::SIGHUP,
    /// `SIGINT`.
    Interrupt = consts::SIGINT,
    /// `SIGQUIT`.
    Quit = consts::SIGQUIT,
    /// `SIGTERM`.
    Terminate = consts::SIGTERM,
    /// `SIGUSR1`.
    User1 = consts::SIGUSR1,
    /// `SIGUSR2`.
    User2 = consts::SIGUSR2,
    /// `SIGCHLD`.
    Child = consts::SIGCHLD,
    /// `SIGWINCH`.
    WindowChange = consts::SIGWINCH,
}

/// A signal's callback. Dropping the handle leaves it in place.
#[derive(Clone)]
pub struct SignalHandler(Rc<Handler>);

struct Handler {
    origin: Origin,
    listening: RefCell<Option<(Socket, Subscription)>>,
    callback: RefCell<Box<dyn FnMut() -> Result<()>>>,
}

/// Runs `callback` when the process gets `signal`, in place of the signal's default action.
/// Signals that come close together may be merged. The handler does not keep the loop alive.
#[track_caller]
pub fn on_signal<O: Outcome>(
    signal: Signal,
    mut callback: impl FnMut() -> O + 'static,
) -> Result<SignalHandler> {
    let handler = Rc::new(Handler {
        origin: Origin::detached(Kind::Signal),
        listening: RefCell::default(),
        callback: RefCell::new(Box::new(move || callback().into_result())),
    });
    let (ours, theirs) = UnixStream::pair()?;
    ours.set_nonblocking(true)?;
    let socket = Socket::new(ours.into(), handler.clone(), 0)?;
    socket.hold_loop(false);
    handler.listening.replace(Some((socket, Subscription::new(signal, theirs)?)));
    Ok(SignalHandler(handler))
}

impl SignalHandler {
    /// Stops listening. When a signal's last handler stops, its default action applies again.
    pub fn stop(&self) {
        self.0.listening.take();
    }
}

impl Watcher for Handler {
    fn ready(self: Rc<Self>, _: u32, readiness: Readiness) {
        let mut signalled = false;
        if let Some((socket, _)) = &mut *self.listening.borrow_mut() {
            socket.update(readiness);
            while let Ok(Some(1..)) = socket.read(&mut [0; 64]) {
                signalled = true;
            }
        }
        if signalled {
            self.origin.call(|| self.callback.borrow_mut()());
        }
    }

    fn origin(&self) -> Origin {
        Origin { kind: Kind::Io, ..self.origin }
    }
}

/// For each signal, how many handlers the process has, and a flag that says "none".
///
/// Removing the last action would leave the signal ignored. So one action stays for good, which
/// performs the default while the flag is set.
static AUDIENCES: Mutex<BTreeMap<Signal, (usize, Arc<AtomicBool>)>> = Mutex::new(BTreeMap::new());

struct Subscription(Signal, SigId);

impl Subscription {
    fn new(signal: Signal, wake: UnixStream) -> io::Result<Self> {
        let mut audiences = lock(&AUDIENCES);
        let (count, unheard) = match audiences.entry(signal) {
            std::collections::btree_map::Entry::Occupied(entry) => entry.into_mut(),
            std::collections::btree_map::Entry::Vacant(entry) => {
                let unheard = Arc::new(AtomicBool::new(true));
                flag::register_conditional_default(signal as c_int, unheard.clone())?;
                entry.insert((0, unheard))
            }
        };
        let id = low_level::pipe::register(signal as c_int, wake)?;
        *count += 1;
        unheard.store(false, Ordering::SeqCst);
        Ok(Self(signal, id))
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some((count, unheard)) = lock(&AUDIENCES).get_mut(&self.0) {
            *count -= 1;
            unheard.store(*count == 0, Ordering::SeqCst);
        }
        low_level::unregister(self.1);
    }
}
