//! Each function does `count` of one thing. `on_tokio.rs` and `on_node.mjs` do the same.

use rondel::reactor::run;
use rondel::{Promise, Remote, Result, offload, on_tokio, set_immediate, set_timeout, spawn};
use std::hint::black_box;
use std::sync::mpsc;
use std::time::Duration;

pub fn immediates(count: usize) -> Result<()> {
    for n in 0..count {
        set_immediate(move || _ = black_box(n));
    }
    run()
}

/// Each takes a turn of the loop.
pub fn immediate_chain(count: usize) -> Result<()> {
    fn step(left: usize) {
        if left > 0 {
            set_immediate(move || step(left - 1));
        }
    }
    step(count);
    run()
}

pub fn timers_cleared(count: usize) -> Result<()> {
    let set = |n: usize| {
        set_timeout(Duration::from_millis(1000 + n as u64 % 1000), move || _ = black_box(n))
    };
    Vec::from_iter((0..count).map(set)).into_iter().for_each(|timer| timer.clear());
    run()
}

pub fn timers_fired(count: usize) -> Result<()> {
    for n in 0..count {
        set_timeout(Duration::from_millis(1), move || _ = black_box(n));
    }
    run()
}

pub fn promise_chain(count: usize) -> Result<()> {
    (0..count)
        .fold(Promise::ready(Ok(0)), |chain, _| chain.map(|n: usize| Ok(n + 1)))
        .wait()
        .map(drop)
}

/// One task awaits promises that are already settled.
pub fn awaits(count: usize) -> Result<()> {
    let task = spawn(async move {
        for n in 0..count {
            black_box(Promise::ready(Ok(n)).await?);
        }
        Ok(())
    });
    task.wait()
}

pub fn pool_one_by_one(count: usize) -> Result<()> {
    pool_jobs(count);
    run()
}

pub fn pool_512_at_once(count: usize) -> Result<()> {
    set_immediate(move || (0..512).for_each(|_| pool_jobs(count / 512)));
    run()
}

fn pool_jobs(left: usize) {
    if left > 0 {
        offload(move || Ok(left - 1)).then(|left| left.map(pool_jobs));
    }
}

/// Another thread wakes the loop, and waits for its reply.
pub fn wake_one_by_one(count: usize) -> Result<()> {
    let (remote, (reply, replies)) = (Remote::new(), mpsc::channel());
    std::thread::spawn(move || -> Result<()> {
        for _ in 0..count {
            let reply = reply.clone();
            remote.post(move || Ok(reply.send(())?))?;
            replies.recv()?;
        }
        Ok(())
    });
    run()
}

pub fn wake_in_a_flood(count: usize) -> Result<()> {
    let remote = Remote::new();
    std::thread::spawn(move || {
        for n in 0..count {
            while remote.post(move || _ = black_box(n)).is_err() {
                std::thread::yield_now();
            }
        }
    });
    run()
}

pub fn bridge_one_by_one(count: usize) -> Result<()> {
    spawn(bridged_futures(count)).wait()
}

pub fn bridge_512_at_once(count: usize) -> Result<()> {
    Promise::all((0..512).map(|_| spawn(bridged_futures(count / 512)))).wait().map(drop)
}

async fn bridged_futures(count: usize) -> Result<()> {
    for n in 0..count {
        black_box(on_tokio(async move { Ok(n) }).await?);
    }
    Ok(())
}
