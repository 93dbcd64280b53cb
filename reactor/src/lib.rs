//! A single-threaded event loop that runs callbacks in Node's order.
//!
//! Each thread has a loop of its own. Schedule work on it, then call [`run`]:
//!
//! ```
//! use rondel_reactor::{next_tick, offload, run, set_immediate, set_timeout};
//! use std::time::Duration;
//!
//! offload(|| Ok(6 * 7)).then(|answer| {
//!     println!("first: {}", answer?);
//!     set_timeout(Duration::ZERO, || println!("fourth"));
//!     set_immediate(|| println!("third"));
//!     next_tick(|| println!("second"));
//!     Ok(())
//! });
//! run()?;
//! # Ok::<(), rondel_reactor::Error>(())
//! ```
//!
//! # Order
//!
//! | phase | runs |
//! | --- | --- |
//! | timers | [`set_timeout`] and [`set_interval`], by deadline |
//! | pending | socket work left over from the last turn |
//! | idle, prepare | [`on_idle`], [`on_prepare`] |
//! | poll | sockets, signals, [`offload`] completions, [`Remote`] posts |
//! | check | [`set_immediate`], then [`on_check`] |
//! | close | close callbacks, last in first out |
//!
//! A phase works on what it had when it began. After every callback the loop drains
//! [`next_tick`] callbacks, then [`queue_microtask`] callbacks, promise reactions and tasks.
//!
//! # Errors
//!
//! A callback returns `()` or [`Result<()>`], and a panic counts as an error. The error goes to
//! the owner of the callback's [`Context`](origin::Context), or else to [`on_error`], or else
//! it stops the loop and is returned by [`run`].

#![cfg_attr(docsrs, feature(doc_cfg))]
#![warn(missing_debug_implementations)]

#[macro_use]
mod debug;

#[cfg(feature = "tokio")]
pub mod bridge;
mod budget;
mod callback;
mod cancel;
#[cfg(feature = "dns")]
pub mod dns;
mod emitter;
mod error;
mod event_loop;
pub mod fs;
pub mod health;
pub mod log;
pub mod net;
pub mod origin;
pub mod plumbing;
pub mod pool;
mod promise;
pub mod signal;
pub mod stream;
pub mod time;

pub use callback::{Outcome, next_tick, on_error, queue_microtask};
pub use emitter::{Emitter, ListenerId};
pub use error::{Error, ErrorKind, Result};
pub use event_loop::hooks::{Hook, on_check, on_idle, on_prepare};
pub use event_loop::immediates::{Immediate, set_immediate};
pub use event_loop::remote::{Remote, Settler};
pub use event_loop::{queue_close, run, run_nowait, run_once, stop};
pub use pool::offload;
pub use promise::{AbortHandle, Promise, Resolver, spawn};
pub use time::timers::{Timer, set_interval, set_timeout, sleep};

/// Locks a mutex whose data stays sound even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

/// The work is boxed so that a program has one copy of what starts a thread.
fn start_thread(
    name: &str,
    work: Box<dyn FnOnce() + Send>,
) -> std::io::Result<std::thread::Thread> {
    Ok(std::thread::Builder::new().name(name.into()).spawn(work)?.thread().clone())
}
