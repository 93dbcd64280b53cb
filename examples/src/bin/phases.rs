//! Prints the loop's phases as they run.
//!
//!     cargo run --bin phases

use rondel::reactor::{on_check, on_idle, on_prepare, run};
use rondel::{Remote, Result, next_tick, queue_microtask, set_immediate, set_timeout};
use std::time::Duration;

fn main() -> Result<()> {
    set_timeout(Duration::from_millis(1), one_turn);
    run()
}

/// Schedules something for each phase, in the reverse of the order in which they will run.
fn one_turn() -> Result<()> {
    println!("timers: a timeout");
    on_check(|hook| {
        println!("check: a hook");
        hook.close(|| println!("close: that hook's close callback"));
    });
    set_immediate(|| println!("check: an immediate"));
    Remote::new().post(|| println!("poll: a posted closure, as for sockets and pool jobs"))?;
    on_prepare(|hook| {
        println!("prepare: a hook");
        hook.stop();
    });
    on_idle(|hook| {
        println!("idle: a hook");
        hook.stop();
    });
    queue_microtask(|| println!("  then its microtask"));
    next_tick(|| println!("  then its tick"));
    Ok(())
}
