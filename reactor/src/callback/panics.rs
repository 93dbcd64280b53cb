//! Turns a callback's panic into an error that knows the panic's line.

use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Result};
use std::any::Any;
use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

thread_local! {
    static LAST_PLACE: Cell<Option<String>> = const { Cell::new(None) };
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
            let place = info.location().map(ToString::to_string);
            let in_callback = Origin::current().kind != Kind::Main;
            if !in_callback || LAST_PLACE.try_with(|last| last.set(place)).is_err() {
                previous(info);
            }
        }));
    });
}

#[inline]
pub(crate) fn catch<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    panic::catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|payload| Err(into_error(payload)))
}

#[cold]
fn into_error(payload: Box<dyn Any + Send>) -> Error {
    let message = (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("no message");
    let place = LAST_PLACE.take().map(|place| format!(" at {place}")).unwrap_or_default();
    Error::of_kind(ErrorKind::Panic, format!("panicked{place}: {message}"))
        .at(Origin::current().site)
}
