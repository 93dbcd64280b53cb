//! Libraries that need tokio, such as database drivers and cloud SDKs.
//!
//! Their futures run on a tokio runtime beside the loop, which starts at first use and is shared by
//! all loops. It has one thread, or `TOKIO_WORKER_THREADS`.
//!
//! ```
//! use rondel_reactor::bridge::on_tokio;
//!
//! let answer = on_tokio(async {
//!     tokio::time::sleep(std::time::Duration::from_millis(1)).await;
//!     Ok(42)
//! });
//! assert_eq!(answer.wait()?, 42);
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

use crate::callback::panics;
use crate::event_loop::threads;
use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Promise, Result, lock, pool};
use std::cell::RefCell;
use std::pin::pin;
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::Duration;
use tokio::runtime::{Builder, Handle, Runtime};

/// Results that other threads may owe one loop before it is refused a future.
const FUTURE_LIMIT: usize = 16_384;
/// How long a runtime that is ending waits for tasks that block.
const PATIENCE: Duration = Duration::from_secs(1);

static SHARED: Mutex<Weak<Side>> = Mutex::new(Weak::new());

thread_local! {
    /// This loop's share in the runtime, which ends with the last share.
    static SHARE: RefCell<Option<Arc<Side>>> = const { RefCell::new(None) };
}

struct Side {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl Side {
    fn shared() -> Result<Arc<Self>> {
        let mut shared = lock(&SHARED);
        if let Some(side) = shared.upgrade() {
            return Ok(side);
        }
        let mut builder = Builder::new_multi_thread();
        if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
            builder.worker_threads(1);
        }
        builder.thread_name("rondel-tokio").on_thread_start(threads::become_worker);
        let runtime = builder.enable_all().build()?;
        let side = Arc::new(Self { handle: runtime.handle().clone(), runtime: Some(runtime) });
        *shared = Arc::downgrade(&side);
        panics::install_hook();
        Ok(side)
    }
}

impl Drop for Side {
    fn drop(&mut self) {
        self.runtime.take().into_iter().for_each(|runtime| runtime.shutdown_timeout(PATIENCE));
    }
}

fn with_share<R>(use_runtime: impl FnOnce(&Handle) -> R) -> Result<R> {
    if SHARE.with_borrow(Option::is_none) {
        SHARE.set(Some(Side::shared().map_err(|error| error.context("cannot start tokio"))?));
    }
    Ok(SHARE.with_borrow(|side| use_runtime(&side.as_ref().expect("it has just been set").handle)))
}

/// Runs `future` on tokio. The promise has its result, or an error if it panics, or
/// [`ErrorKind::Busy`] while 16,384 futures and pool jobs of this loop are unfinished.
///
/// A graceful shutdown waits for it. So give what never ends, such as a driver's connection task,
/// to `tokio::spawn` or to the [`handle`].
#[track_caller]
pub fn on_tokio<T: Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> Promise<T> {
    if pool::outstanding() >= FUTURE_LIMIT {
        let why = format!("the bridge is full: {FUTURE_LIMIT} futures and jobs are unfinished");
        return Promise::ready(Err(Error::of_kind(ErrorKind::Busy, why)));
    }
    let origin = Origin::here(Kind::Promise);
    let promise = with_share(|runtime| {
        let (promise, settler) = Promise::remote_from(origin);
        runtime.spawn(async move {
            let mut future = pin!(future);
            let result = std::future::poll_fn(|cx| {
                let outer = origin.make_current();
                let step = panics::catch(|| Ok(future.as_mut().poll(cx)));
                outer.make_current();
                step.unwrap_or_else(|panic| Poll::Ready(Err(panic)))
            });
            settler.settle(result.await);
        });
        promise
    });
    promise.unwrap_or_else(|error| Promise::ready(Err(error)))
}

/// The runtime's handle, for spawning background tasks, or entering it to build a client.
pub fn handle() -> Result<Handle> {
    // A share for one of its own threads, or of the pool's, would keep it running for ever.
    let is_helper = Handle::try_current().is_ok() || threads::is_worker();
    let running = lock(&SHARED).upgrade().filter(|_| is_helper);
    running.map_or_else(|| with_share(Handle::clone), |side| Ok(side.handle.clone()))
}

/// Gives up this thread's share in the runtime, as its end does too. With the last share the runtime
/// shuts down, and drops its tasks. Rondel's server calls this when its `run` returns.
pub fn release() {
    SHARE.take();
}
