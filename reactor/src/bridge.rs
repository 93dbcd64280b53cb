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
use crate::cancel::{self, Cancel};
use crate::event_loop::threads;
use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Promise, Result, lock, plumbing};
use std::cell::{Cell, RefCell};
use std::pin::pin;
use std::rc::Rc;
use std::sync::{Arc, Mutex, Weak};
use std::task::Poll;
use std::time::Duration;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{AbortHandle, JoinHandle};

/// Results that other threads may owe one loop before it is refused a future.
const FUTURE_LIMIT: usize = 16_384;
/// How long a runtime that is ending waits for tasks that block.
const PATIENCE: Duration = Duration::from_secs(1);

static SHARED: Mutex<Weak<SharedRuntime>> = Mutex::new(Weak::new());

thread_local! {
    /// This loop's share in the runtime, which ends with the last share.
    static SHARE: RefCell<Option<Arc<SharedRuntime>>> = const { RefCell::new(None) };
}

struct SharedRuntime {
    handle: Handle,
    runtime: Option<Runtime>,
}

impl SharedRuntime {
    fn shared() -> Result<Arc<Self>> {
        let mut shared = lock(&SHARED);
        if let Some(running) = shared.upgrade() {
            return Ok(running);
        }
        let mut builder = Builder::new_multi_thread();
        if std::env::var_os("TOKIO_WORKER_THREADS").is_none() {
            builder.worker_threads(1);
        }
        builder.thread_name("rondel-tokio").on_thread_start(threads::become_worker);
        let runtime = builder.enable_all().build()?;
        let running = Arc::new(Self { handle: runtime.handle().clone(), runtime: Some(runtime) });
        *shared = Arc::downgrade(&running);
        panics::install_hook();
        Ok(running)
    }
}

impl Drop for SharedRuntime {
    fn drop(&mut self) {
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_timeout(PATIENCE);
        }
    }
}

fn with_share<R>(use_runtime: impl FnOnce(&Handle) -> R) -> Result<R> {
    if SHARE.with_borrow(Option::is_none) {
        SHARE.set(Some(
            SharedRuntime::shared().map_err(|error| error.context("cannot start tokio"))?,
        ));
    }
    Ok(SHARE.with_borrow(|running| {
        use_runtime(&running.as_ref().expect("it has just been set").handle)
    }))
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
    if plumbing::outstanding() >= FUTURE_LIMIT {
        let why = format!("the bridge is full: {FUTURE_LIMIT} futures and jobs are unfinished");
        return Promise::ready(Err(Error::of_kind(ErrorKind::Busy, why)));
    }
    let origin = Origin::here(Kind::Promise);
    let spawned = with_share(|runtime| {
        let (promise, settler) = Promise::remote_from(origin);
        let task = runtime.spawn(async move {
            let mut future = pin!(future);
            let result = std::future::poll_fn(|cx| {
                let outer = origin.make_current();
                let step = panics::catch(|| Ok(future.as_mut().poll(cx)));
                outer.make_current();
                step.unwrap_or_else(|panic| Poll::Ready(Err(panic)))
            });
            settler.settle(result.await);
        });
        (promise, task)
    });
    match spawned {
        Ok((promise, task)) => make_cancellable(promise, &task),
        Err(error) => Promise::ready(Err(error)),
    }
}

struct Abort {
    task: AbortHandle,
    was_used: Cell<bool>,
}

impl Cancel for Abort {
    fn cancel(&self) {
        self.was_used.set(true);
        self.task.abort();
    }
}

#[track_caller]
fn make_cancellable<T: 'static>(promise: Promise<T>, task: &JoinHandle<()>) -> Promise<T> {
    let mut tracked = None;
    cancel::track(|| {
        let abort = Rc::new(Abort { task: task.abort_handle(), was_used: Cell::new(false) });
        Rc::downgrade(tracked.insert(abort)) as _
    });
    let Some(abort) = tracked else { return promise };
    promise.catch(move |error| {
        if abort.was_used.get() && error.kind() == ErrorKind::Dropped {
            return Err(Error::of_kind(ErrorKind::Cancelled, "the future was cancelled"));
        }
        Err(error)
    })
}

/// The runtime's handle, for spawning background tasks, or entering it to build a client.
pub fn handle() -> Result<Handle> {
    // A share for one of its own threads, or of the pool's, would keep it running for ever.
    let is_helper = Handle::try_current().is_ok() || threads::is_worker();
    if is_helper && let Some(running) = lock(&SHARED).upgrade() {
        return Ok(running.handle.clone());
    }
    with_share(Handle::clone)
}

/// Gives up this thread's share in the runtime, as its end does too. With the last share the runtime
/// shuts down, and drops its tasks. Rondel's server calls this when its `run` returns.
pub fn release() {
    SHARE.take();
}
