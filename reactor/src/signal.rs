//! Signals, as callbacks in the poll phase.
//!
//! ```
//! use rondel_reactor::signal::{Signal, on_signal};
//!
//! let handler = on_signal(Signal::Hangup, || println!("reloading"))?;
//! handler.stop();
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

use crate::callback::recurring::Recurring;
use crate::event_loop::threads::require_loop;
use crate::origin::{Kind, Origin};
use crate::plumbing::{Readiness, Socket, Watcher};
use crate::{Outcome, Result, lock};
use signal_hook::{SigId, consts, flag, low_level};
use std::cell::RefCell;

use std::ffi::c_int;
use std::io::{self, Read};
use std::os::unix::net::UnixStream;
use std::rc::Rc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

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

opaque_debug!(SignalHandler);

struct Handler {
    origin: Origin,
    listening: RefCell<Option<(Vec<Subscription>, Socket)>>,
    callback: Recurring<dyn FnMut() -> Result<()>>,
}

/// Runs `callback` when the process gets `signal`, in place of the signal's default action.
/// Signals that come close together may be merged. The handler does not keep the loop alive.
#[track_caller]
pub fn on_signal<O: Outcome>(
    signal: Signal,
    mut callback: impl FnMut() -> O + 'static,
) -> Result<SignalHandler> {
    listen(&[signal], None, Box::new(move || callback().into_result()))
}

/// Runs `callback` at the first of these signals. One that comes 100 ms or more after it has its
/// default action, at once, even if the loop is stuck. Programs such as `timeout` pass a signal on
/// twice, so an earlier one is taken for the same.
#[track_caller]
pub fn on_first_signal<O: Outcome>(
    signals: &[Signal],
    callback: impl FnOnce() -> O + 'static,
) -> Result<SignalHandler> {
    let mut callback = Some(callback);
    let once = move || callback.take().map_or(Ok(()), |callback| callback().into_result());
    listen(signals, Some(Fuse::lay()?), Box::new(once))
}

/// Sets a flag a moment after a signal, from a thread of its own, since the loop may be stuck.
struct Fuse {
    light: UnixStream,
    has_burnt: Arc<AtomicBool>,
}

impl Fuse {
    fn lay() -> io::Result<Self> {
        let ((light, mut lit), has_burnt) = (UnixStream::pair()?, Arc::<AtomicBool>::default());
        let flag = has_burnt.clone();
        let burn = move || {
            if lit.read_exact(&mut [0]).is_ok() {
                std::thread::sleep(Duration::from_millis(100));
                flag.store(true, Ordering::SeqCst);
            }
            // A handler that wrote to a closed socket could raise SIGPIPE.
            while lit.read_exact(&mut [0]).is_ok() {}
        };
        crate::start_thread("rondel-signal", Box::new(burn))?;
        Ok(Self { light, has_burnt })
    }
}

#[track_caller]
fn listen(
    signals: &[Signal],
    fuse: Option<Fuse>,
    callback: Box<dyn FnMut() -> Result<()>>,
) -> Result<SignalHandler> {
    require_loop();
    let origin = Origin::detached(Kind::Signal);
    let handler = Rc::new(Handler {
        origin,
        listening: RefCell::default(),
        callback: Recurring::new(callback),
    });
    let (ours, theirs) = UnixStream::pair()?;
    let subscribe = |&signal| Subscription::new(signal, theirs.try_clone()?, fuse.as_ref());
    let subscriptions = signals.iter().map(subscribe).collect::<io::Result<_>>()?;
    ours.set_nonblocking(true)?;
    let socket = Socket::new(ours.into(), true, handler.clone(), 0)?;
    socket.hold_loop(false);
    handler.listening.replace(Some((subscriptions, socket)));
    Ok(SignalHandler(handler))
}

impl SignalHandler {
    /// Stops listening. When a signal's last handler stops, its default action applies again.
    pub fn stop(&self) {
        self.0.listening.take();
        self.0.callback.stop();
    }
}

impl Watcher for Handler {
    fn ready(self: Rc<Self>, _: u32, readiness: Readiness) {
        let mut signalled = false;
        if let Some((_, socket)) = &mut *self.listening.borrow_mut() {
            socket.update(readiness);
            while let Ok(Some(1..)) = socket.read(&mut [0; 64]) {
                signalled = true;
            }
        }
        if signalled {
            self.origin.call(|| self.callback.call(|callback| callback()));
        }
    }

    fn origin(&self) -> Origin {
        Origin { kind: Kind::Io, ..self.origin }
    }
}

/// Every signal that has had a handler.
static AUDIENCES: Mutex<Vec<Audience>> = Mutex::new(Vec::new());

/// Removing a signal's last action would leave it ignored. So one action stays for good, which
/// performs the default while `unheard` is set.
struct Audience {
    signal: Signal,
    handlers: usize,
    unheard: Arc<AtomicBool>,
}

struct Subscription(Signal, Vec<SigId>);

impl Subscription {
    fn new(signal: Signal, wake: UnixStream, fuse: Option<&Fuse>) -> io::Result<Self> {
        let mut audiences = lock(&AUDIENCES);
        let audience = match audiences.iter().position(|audience| audience.signal == signal) {
            Some(index) => &mut audiences[index],
            None => {
                let unheard = Arc::new(AtomicBool::new(true));
                act_by_default_if(signal, unheard.clone())?;
                audiences.push_mut(Audience { signal, handlers: 0, unheard })
            }
        };
        let mut actions = Vec::new();
        if let Some(Fuse { light, has_burnt }) = fuse {
            actions.push(act_by_default_if(signal, has_burnt.clone())?);
            actions.push(low_level::pipe::register(signal as c_int, light.try_clone()?)?);
        }
        actions.push(low_level::pipe::register(signal as c_int, wake)?);
        audience.handlers += 1;
        audience.unheard.store(false, Ordering::SeqCst);
        Ok(Self(signal, actions))
    }
}

/// Gives `signal` its default action whenever it comes while `condition` is set.
fn act_by_default_if(signal: Signal, condition: Arc<AtomicBool>) -> io::Result<SigId> {
    let ends_process = !matches!(signal, Signal::Child | Signal::WindowChange);
    if ends_process && std::process::id() == 1 {
        // The kernel spares process 1, as in a container, from default actions. So it exits with
        // the status that a shell reports for a process that this signal has ended.
        return flag::register_conditional_shutdown(
            signal as c_int,
            128 + signal as c_int,
            condition,
        );
    }
    flag::register_conditional_default(signal as c_int, condition)
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some(audience) = lock(&AUDIENCES).iter_mut().find(|it| it.signal == self.0) {
            audience.handlers -= 1;
            audience.unheard.store(audience.handlers == 0, Ordering::SeqCst);
        }
        for action in self.1.drain(..) {
            low_level::unregister(action);
        }
    }
}
