//! The reactor through its public API. Each test has a thread, and so a loop, of its own.

#[cfg(feature = "tokio")]
mod bridge;
#[cfg(feature = "dns")]
mod dns;
mod emitter;
mod errors;
mod files;
mod health;
mod phases;
mod pool;
#[cfg(target_os = "linux")]
mod privileged;
mod process;
mod promises;
mod sockets;
mod streams;
mod tasks;
mod timers;

use std::cell::RefCell;
use std::time::Duration;

thread_local! {
    static NOTES: RefCell<Vec<String>> = RefCell::default();
}

fn note(what: impl ToString) {
    NOTES.with_borrow_mut(|notes| notes.push(what.to_string()));
}

/// What has been noted since the last call, separated by spaces.
fn notes() -> String {
    NOTES.take().join(" ")
}

/// Runs the loop to its end, and gives the notes.
fn run_notes() -> String {
    rondel_reactor::run().unwrap();
    notes()
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}
