//! tokio's nearest way to do what `on_rondel.rs` does. Where that has a callback, this has a task.

use std::hint::black_box;
use std::pin::Pin;
use std::sync::LazyLock;
use std::task::{Context, Waker};
use std::time::Duration;
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{mpsc, oneshot};
use tokio::task::{LocalSet, spawn_blocking, spawn_local, yield_now};
use tokio::time::sleep;

/// Runs `start`, and then every task that it spawned.
fn run(runtime: &Runtime, start: impl Future<Output = ()> + 'static) {
    let tasks = LocalSet::new();
    tasks.spawn_local(start);
    runtime.block_on(tasks);
}

pub fn immediates(runtime: &Runtime, count: usize) {
    run(
        runtime,
        async move { (0..count).for_each(|n| drop(spawn_local(async move { black_box(n) }))) },
    );
}

pub fn immediate_chain(runtime: &Runtime, count: usize) {
    runtime.block_on(async {
        for _ in 0..count {
            yield_now().await;
        }
    });
}

/// A sleep joins the timer wheel when it is first polled. It needs no task.
pub fn timers_cleared(runtime: &Runtime, count: usize) {
    let _inside = runtime.enter();
    let set = |n: usize| {
        let mut timer = Box::pin(sleep(Duration::from_millis(1000 + n as u64 % 1000)));
        assert!(Pin::new(&mut timer).poll(&mut Context::from_waker(Waker::noop())).is_pending());
        timer
    };
    drop(Vec::from_iter((0..count).map(set)));
}

pub fn timers_fired(runtime: &Runtime, count: usize) {
    run(runtime, async move {
        (0..count).for_each(|_| drop(spawn_local(sleep(Duration::from_millis(1)))))
    });
}

pub fn promise_chain(runtime: &Runtime, count: usize) {
    run(runtime, async move {
        let mut chain = spawn_local(async { 0_usize });
        for _ in 0..count {
            chain = spawn_local(async { chain.await.unwrap() + 1 });
        }
        chain.await.unwrap();
    });
}

pub fn awaits(runtime: &Runtime, count: usize) {
    runtime.block_on(async {
        for n in 0..count {
            let (sender, promise) = oneshot::channel();
            sender.send(n).unwrap();
            black_box(promise.await.unwrap());
        }
    });
}

pub fn pool_one_by_one(runtime: &Runtime, count: usize) {
    runtime.block_on(pool_jobs(count));
}

pub fn pool_512_at_once(runtime: &Runtime, count: usize) {
    run(runtime, async move { (0..512).for_each(|_| drop(spawn_local(pool_jobs(count / 512)))) });
}

async fn pool_jobs(count: usize) {
    for n in 0..count {
        black_box(spawn_blocking(move || n).await.unwrap());
    }
}

pub fn wake_one_by_one(runtime: &Runtime, count: usize) {
    let ((wake, mut wakes), (reply, replies)) =
        (mpsc::unbounded_channel(), std::sync::mpsc::channel());
    std::thread::spawn(move || {
        (0..count).try_for_each(|_| wake.send(()).ok().and(replies.recv().ok()))
    });
    runtime.block_on(async {
        while wakes.recv().await.is_some() {
            reply.send(()).unwrap();
        }
    });
}

pub fn wake_in_a_flood(runtime: &Runtime, count: usize) {
    let (wake, mut wakes) = mpsc::unbounded_channel();
    std::thread::spawn(move || (0..count).try_for_each(|n| wake.send(n)));
    runtime.block_on(async { while black_box(wakes.recv().await).is_some() {} });
}

pub fn bridge_one_by_one(runtime: &Runtime, count: usize) {
    runtime.block_on(tasks_elsewhere(count));
}

pub fn bridge_512_at_once(runtime: &Runtime, count: usize) {
    run(
        runtime,
        async move { (0..512).for_each(|_| drop(spawn_local(tasks_elsewhere(count / 512)))) },
    );
}

/// Each runs on a second runtime's thread.
async fn tasks_elsewhere(count: usize) {
    static SIDE: LazyLock<Runtime> = LazyLock::new(|| {
        Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap()
    });
    for n in 0..count {
        black_box(SIDE.spawn(async move { n }).await.unwrap());
    }
}
