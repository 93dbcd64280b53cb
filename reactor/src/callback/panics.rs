//! Turns a callback's panic into an error that knows the panic's line.

use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Result, log};
use std::any::Any;
use std::backtrace::Backtrace;
use std::cell::{Cell, RefCell};
use std::io::Write;
use std::panic::{self, AssertUnwindSafe, PanicHookInfo};
use std::rc::{Rc, Weak};
use std::sync::Once;

thread_local! {
    /// The panic that is unwinding a callback of this thread, from the hook until it is caught.
    static UNWINDING: Cell<Option<Unwinding>> = const { Cell::new(None) };
    static RECORDERS: RefCell<Vec<Weak<RefCell<Vec<String>>>>> = const { RefCell::new(Vec::new()) };
}

struct Unwinding {
    place: Option<String>,
    /// `None` once it has been printed.
    message: Option<String>,
    backtrace: Option<Backtrace>,
}

/// Keeps callbacks' panics from the previous hook. The default one writes to standard error
/// synchronously, which would block the loop on a full pipe.
pub(crate) fn install_hook() {
    static INSTALL: Once = Once::new();
    if cfg!(panic = "abort") || std::thread::panicking() {
        return;
    }
    INSTALL.call_once(|| {
        let previous = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            let is_in_callback = Origin::current().kind != Kind::Main;
            if !is_in_callback || !keep_until_caught(info) {
                previous(info);
            }
        }));
    });
}

/// Keeps a panic for [`catch`] to report, and returns whether it could.
///
/// A panic that begins before the last one was caught comes from a destructor, and the process is
/// about to abort. Nothing would catch either of them, so both must be printed now.
fn keep_until_caught(info: &PanicHookInfo<'_>) -> bool {
    let Ok(earlier) = UNWINDING.try_with(Cell::take) else { return false };
    let mut unwinding = Unwinding {
        place: info.location().map(ToString::to_string),
        message: None,
        backtrace: None,
    };
    let is_first = earlier.is_none();
    match earlier {
        Some(earlier) => earlier.print(),
        None => {
            unwinding.message = Some(message_of(info.payload()).into());
            if std::env::var_os("RUST_BACKTRACE").is_some_and(|setting| setting != "0") {
                unwinding.backtrace = Some(Backtrace::force_capture());
            }
        }
    }
    UNWINDING.set(Some(unwinding));
    is_first
}

impl Unwinding {
    fn print(self) {
        let Some(message) = self.message else { return };
        let place = self.place.unwrap_or_default();
        let backtrace = self.backtrace.map(|it| it.to_string()).unwrap_or_default();
        // There is nowhere to report a failure of standard error.
        let _ =
            write!(std::io::stderr(), "a callback panicked at {place}:\n{message}\n{backtrace}");
    }
}

#[inline]
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(into_error(payload)))
}

/// Drops a user's value. If its destructor panics, that is logged, and the caller goes on.
pub fn drop_contained<T>(value: T) {
    let dropped = catch(|| {
        drop(value);
        Ok(())
    });
    // Outside a callback, the previous hook has printed the panic already.
    if let Err(panic) = dropped
        && Origin::current().kind != Kind::Main
    {
        log::error(format_args!("a destructor {panic}"));
    }
}

fn message_of(payload: &(dyn Any + Send)) -> &str {
    if let Some(text) = payload.downcast_ref::<&str>() {
        return text;
    }
    payload.downcast_ref::<String>().map_or("no message", String::as_str)
}

#[cold]
fn into_error(payload: Box<dyn Any + Send>) -> Error {
    let mut heading = String::from("panicked");
    if let Ok(Some(unwinding)) = UNWINDING.try_with(Cell::take) {
        if let Some(place) = unwinding.place {
            heading = format!("panicked at {place}");
        }
        if let Some(backtrace) = unwinding.backtrace {
            log::backtrace(format!("the callback that {heading}"), backtrace);
        }
    }
    let error = Error::of_kind(ErrorKind::Panic, format!("{heading}: {}", message_of(&*payload)));
    record(&error);
    error.at(Origin::current().site)
}

/// Tells this thread's recorders of a panic.
#[cold]
pub(crate) fn record(panic: &Error) {
    // The list is gone if the thread is ending, and so is whoever wanted to know.
    let _ = RECORDERS.try_with(|recorders| {
        for messages in recorders.borrow().iter().filter_map(Weak::upgrade) {
            messages.borrow_mut().push(panic.to_string());
        }
    });
}

/// Collects the panics that this thread's loop catches, in callbacks and in their pool jobs and
/// bridged futures. The loop goes on after a panic, so a test would otherwise miss a failed assertion.
#[derive(Debug)]
pub struct PanicRecorder(Rc<RefCell<Vec<String>>>);

impl PanicRecorder {
    /// Records panics until it is dropped.
    #[must_use]
    pub fn start() -> Self {
        let messages = Rc::default();
        RECORDERS.with_borrow_mut(|recorders| {
            recorders.retain(|recorder| recorder.strong_count() > 0);
            recorders.push(Rc::downgrade(&messages));
        });
        Self(messages)
    }

    /// The place and message of each panic since the last call.
    pub fn take(&self) -> Vec<String> {
        self.0.take()
    }
}
