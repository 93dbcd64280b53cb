//! Running the loop, or several, until a signal says to stop.

use super::shutdown::Reachable;
use crate::group::LoopGroup;
use crate::net::Bound;
use crate::pool::Pool;
use crate::signal::{Signal, on_first_signal};
use crate::transport::Capacity;
use crate::{App, Error, Remote, Result, Server, lock, shut_down, state};
use rondel_reactor::plumbing::memory::Ledger;
use std::sync::{Arc, Mutex};

/// Runs this thread's loop until nothing keeps it alive, then drops the [`State`](crate::State)s.
///
/// SIGTERM or SIGINT calls [`shut_down`]. A second signal, 100 ms or more later, ends the process at
/// once, even if the loop is stuck, and so does one that comes after this has returned.
pub fn run() -> Result<()> {
    let _shared = SharedByLoops;
    run_until_signal()
}

/// As [`run`], leaving signals to the program.
pub fn run_without_signals() -> Result<()> {
    let _shared = SharedByLoops;
    let result = run_loop();
    state::drop_all();
    result
}

fn run_until_signal() -> Result<()> {
    let signals = on_first_signal(&[Signal::Terminate, Signal::Interrupt], shut_down)?;
    let result = run_loop();
    signals.stop();
    state::drop_all();
    result
}

fn run_loop() -> Result<()> {
    let _reachable = Reachable::begin();
    let result = rondel_reactor::run();
    rondel_reactor::plumbing::discard_drafts();
    result
}

/// Ends, when it is dropped, what has to outlive every loop and its state.
struct SharedByLoops;

impl Drop for SharedByLoops {
    fn drop(&mut self) {
        #[cfg(feature = "tokio")]
        crate::bridge::release();
    }
}

/// Serves one socket from `count` loops, each on a thread of its own with its own app from `build`.
///
/// The calling thread runs the first. The loops share the pool, the limits on connections and
/// memory, and one set of metrics with a `loop` label. Nothing else is shared: [`State`](crate::State)
/// is for each loop, so keep what is common in an `Arc`. When one loop ends, the others shut down.
///
/// ```no_run
/// use rondel::{App, net::Bound};
/// use std::sync::Arc;
/// use std::sync::atomic::{AtomicU64, Ordering};
///
/// let hits = Arc::new(AtomicU64::new(0));
/// let cores = std::thread::available_parallelism()?.get();
/// rondel::run_loops(cores, Bound::tcp("127.0.0.1:8080")?, || {
///     let (mut app, hits) = (App::new(), hits.clone());
///     app.get("/", move |_req, res| res.json(&hits.fetch_add(1, Ordering::Relaxed)));
///     Ok(app)
/// })?;
/// # Ok::<(), rondel::Error>(())
/// ```
#[track_caller]
pub fn run_loops(
    count: usize,
    socket: impl Into<Bound>,
    build: impl Fn() -> Result<App> + Sync,
) -> Result<()> {
    if count == 0 {
        return Err(Error::new("there must be at least one loop"));
    }
    let (socket, group, pool) = (socket.into(), LoopGroup::current(), Pool::current()?);
    group.expect(count);
    let _shared = SharedByLoops;
    let (capacity, ledger) = (Capacity::for_loops(count), Ledger::current());
    let siblings = Arc::new(Siblings::default());
    let serve = |socket: Bound| {
        let _ends_all = EndsAll(&siblings);
        let server = build()?.start_sharing(capacity.clone())?;
        server.listen_on(socket)?;
        siblings.join(&server);
        run_until_signal()
    };
    std::thread::scope(|scope| {
        let _ends_all = EndsAll(&siblings);
        let mut others = Vec::new();
        for index in 1..count {
            let (socket, group, pool, serve) = (socket.try_clone()?, &group, pool.clone(), &serve);
            let ledger = ledger.clone();
            let thread = std::thread::Builder::new().name(format!("rondel-loop-{index}"));
            others.push(thread.spawn_scoped(scope, move || {
                pool.install()?;
                ledger.install();
                group.join(index);
                serve(socket)
            })?);
        }
        let first = serve(socket);
        let join = |thread: std::thread::ScopedJoinHandle<'_, _>| {
            thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        };
        others.into_iter().map(join).fold(first, Result::and)
    })
}

/// The loops of one `run_loops`; `None` once any has ended.
struct Siblings(Mutex<Option<Vec<Remote>>>);

impl Default for Siblings {
    fn default() -> Self {
        Self(Mutex::new(Some(Vec::new())))
    }
}

impl Siblings {
    fn join(self: &Arc<Self>, server: &Server) {
        let siblings = self.clone();
        server.on_close(move || siblings.shut_all_down());
        match &mut *lock(&self.0) {
            Some(remotes) => remotes.push(Remote::new()),
            None => shut_down(),
        }
    }

    fn shut_all_down(&self) {
        for remote in lock(&self.0).take().into_iter().flatten() {
            // A loop that has ended needs no telling.
            let _ = remote.post(shut_down);
        }
    }
}

/// Ends all the loops, however its scope is left.
struct EndsAll<'a>(&'a Siblings);

impl Drop for EndsAll<'_> {
    fn drop(&mut self) {
        self.0.shut_all_down();
    }
}
