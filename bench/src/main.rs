//! In-process benchmarks: `cargo run --release -p bench [loop | requests] [part of a name]`.

mod event_loop;
mod on_rondel;
mod on_tokio;
mod requests;

use rondel::{Error, Result};
use std::time::{Duration, Instant};

fn main() -> Result<()> {
    // A million callbacks in one phase are a slow iteration, and are meant to be.
    rondel::health::set_threshold(Duration::from_secs(60));
    let only = &std::env::args().nth(2).unwrap_or_default();
    match std::env::args().nth(1).as_deref() {
        Some("loop") => event_loop::report(only),
        Some("requests") => requests::report(only),
        None => event_loop::report(only).and_then(|()| requests::report(only)),
        Some(_) => Err(Error::new("the benchmarks are `loop` and `requests`")),
    }
}

/// The least time for one of the `count` operations of `run`, in nanoseconds, over a second of runs.
fn nanos_each(count: usize, mut run: impl FnMut() -> Result<()>) -> Result<f64> {
    let (began, mut least) = (Instant::now(), Duration::MAX);
    for runs in 1.. {
        let start = Instant::now();
        run()?;
        least = least.min(start.elapsed());
        if runs >= 3 && began.elapsed() > Duration::from_secs(1) {
            break;
        }
    }
    Ok(least.as_nanos() as f64 / count as f64)
}
