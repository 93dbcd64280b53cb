//! The bounded thread pool, for whatever would block the loop.
//!
//! Each kind of work has a queue and a share of the threads, so that a flood of one kind stops no
//! other. Files and [`offload`] jobs share the pool's size, and each of the two can always have one
//! thread. Besides those, DNS and compression may each use half as many, and each [`Exclusive`] one.

mod exclusive;
pub(crate) mod transfers;
pub(crate) mod waiting;
mod workers;

pub use exclusive::Exclusive;
pub(crate) use workers::Lane;

use crate::callback::panics;
use crate::event_loop::Loop;
use crate::event_loop::remote::Mailbox;
use crate::health::Buckets;
use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Promise, Result, Settler};
use std::cell::{Cell, OnceCell, RefCell};
use std::sync::{Arc, LazyLock};
use std::time::Duration;
use workers::{Work, Workers};

const SIZE_VARIABLE: &str = "RONDEL_POOL_SIZE";
const THREADS: std::ops::RangeInclusive<usize> = 2..=1024;
/// Workers are woken at the end of a phase, or as soon as this many jobs have gathered.
const BATCH: usize = 64;

/// What a job is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobKind {
    /// Reading or writing files, and compression.
    File,
    /// Looking up a name.
    Dns,
    /// A call of [`offload`], or of [`Exclusive::offload`].
    User,
}

impl JobKind {
    /// Every kind.
    pub const ALL: [Self; 3] = [Self::File, Self::Dns, Self::User];

    /// The name used in errors and metrics.
    pub fn name(self) -> &'static str {
        ["file", "dns", "user"][self as usize]
    }
}

/// A pool of threads, which start when first needed. Clones are the same pool.
///
/// Loops share one pool unless told otherwise. It has `RONDEL_POOL_SIZE` threads, or 4, and lets
/// 1,024 jobs of each kind wait.
///
/// ```
/// use rondel_reactor::pool::Pool;
///
/// Pool::new(16, 4096)?.install()?;
/// # Ok::<(), rondel_reactor::Error>(())
/// ```
#[derive(Clone)]
pub struct Pool(Arc<Owner>);

opaque_debug!(Pool);

/// The threads end when the last `Pool` that names them is dropped.
struct Owner(Arc<Workers>);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.dismiss();
    }
}

/// A pool's figures for one kind of job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct JobStats {
    /// Jobs in the queue.
    pub waiting: usize,
    /// Jobs on a thread.
    pub running: usize,
    /// Jobs refused because the queue was full.
    pub refused: u64,
    /// How long each job waited for a thread.
    pub wait: Buckets,
    /// How long each job ran.
    pub run: Buckets,
}

impl Pool {
    /// A pool of 2 to 1,024 `threads`, in which `queue_limit` jobs of each kind may wait.
    #[track_caller]
    pub fn new(threads: usize, queue_limit: usize) -> Result<Self> {
        if !THREADS.contains(&threads) {
            let why = "a pool has 2 to 1024 threads, since one is kept for files";
            return Err(Error::new(format!("{why}, not {threads}")));
        } else if queue_limit == 0 {
            return Err(Error::new("a pool's queue limit is at least 1"));
        }
        Ok(Self(Arc::new(Owner(Arc::new(Workers::new(threads, queue_limit))))))
    }

    /// The pool of this thread's loop.
    ///
    /// # Errors
    /// If `RONDEL_POOL_SIZE` is not a number from 2 to 1024.
    pub fn current() -> Result<Self> {
        Loop::try_with(|this| this.pool.get().cloned())
            .unwrap_or_else(|| Err(Error::new("the thread is ending")))
    }

    /// Makes this the pool of this thread's loop.
    ///
    /// # Errors
    /// If the loop has already run, or used another pool.
    #[track_caller]
    pub fn install(self) -> Result<()> {
        match Loop::with(|this| this.pool.pool.set(self)) {
            Ok(()) => Ok(()),
            Err(_) => Err(Error::new("this loop already has a pool: install yours first of all")),
        }
    }

    /// The pool's size: how many threads files and [`offload`] jobs share.
    pub fn threads(&self) -> usize {
        self.workers().size
    }

    /// The figures for one kind of job.
    pub fn stats(&self, kind: JobKind) -> JobStats {
        self.workers().stats(kind)
    }

    /// How long the oldest waiting job of this kind has waited.
    pub fn longest_wait(&self, kind: JobKind) -> Duration {
        self.workers().longest_wait(kind)
    }

    fn workers(&self) -> &Arc<Workers> {
        &self.0.0
    }

    fn from_environment() -> Result<Self, String> {
        let setting = std::env::var_os(SIZE_VARIABLE).unwrap_or_default();
        let setting = setting.to_string_lossy();
        let threads = if setting.is_empty() { Some(4) } else { setting.trim().parse().ok() };
        threads.and_then(|threads| Self::new(threads, 1024).ok()).ok_or_else(|| {
            format!("{SIZE_VARIABLE} is {setting:?}: set it to a whole number from 2 to 1024")
        })
    }
}

/// A loop's connection to its pool.
#[derive(Default)]
pub(crate) struct Link {
    pool: OnceCell<Pool>,
    lines: RefCell<waiting::Lines>,
    unannounced: Cell<usize>,
}

impl Link {
    pub fn get(&self) -> Result<&Pool> {
        static SHARED: LazyLock<Result<Pool, String>> = LazyLock::new(Pool::from_environment);
        if let Some(pool) = self.pool.get() {
            return Ok(pool);
        }
        let shared = SHARED.clone().map_err(Error::new)?;
        Ok(self.pool.get_or_init(|| shared))
    }

    #[inline]
    pub fn announce_jobs(&self) {
        if self.unannounced.take() > 0
            && let Some(pool) = self.pool.get()
        {
            pool.workers().recruit();
        }
    }
}

/// A job that was given to the pool.
pub struct Job(Option<(Pool, Lane, u64)>);

opaque_debug!(Job);

impl Job {
    /// Takes the job out of the queue, and returns whether it was still there. If so, its promise
    /// fails with [`ErrorKind::Cancelled`]. A job that has begun runs to its end.
    pub fn cancel(self) -> bool {
        let Some((pool, lane, id)) = self.0 else { return false };
        let Some(work) = pool.workers().remove(lane, id) else { return false };
        work.reject(Error::of_kind(ErrorKind::Cancelled, "the job was cancelled"));
        true
    }
}

struct Assignment<F, T> {
    job: F,
    settler: Settler<T>,
    origin: Origin,
}

impl<T: Send + 'static, F: FnOnce() -> Result<T> + Send + 'static> Assignment<F, T> {
    #[track_caller]
    fn of(job: F) -> (Promise<T>, Box<dyn Work>) {
        let origin = Origin::here(Kind::Pool);
        let (promise, settler) = Promise::remote_from(origin);
        (promise, Box::new(Self { job, settler, origin }))
    }
}

impl<T: Send + 'static, F: FnOnce() -> Result<T> + Send> Work for Assignment<F, T> {
    fn run(self: Box<Self>) {
        let outer = self.origin.make_current();
        self.settler.settle(panics::catch(self.job));
        outer.make_current();
    }

    fn reject(self: Box<Self>, error: Error) {
        self.settler.settle(Err(error.at(self.origin.site)));
    }

    fn origin_on(&self, mailbox: &Arc<Mailbox>) -> Option<Origin> {
        self.settler.reports_to(mailbox).then_some(self.origin)
    }
}

/// Whether a full queue refuses a job.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Admission {
    Bounded,
    /// For the next step of work under way, whose number is bounded by other means.
    Always,
}

#[track_caller]
pub(crate) fn submit<T: Send + 'static>(
    lane: Lane,
    admission: Admission,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> (Promise<T>, Option<u64>) {
    let (promise, work) = Assignment::of(job);
    (promise, enqueue(lane, admission, work))
}

fn enqueue(lane: Lane, admission: Admission, work: Box<dyn Work>) -> Option<u64> {
    let id = Loop::try_with(|this| {
        let link = &this.pool;
        let pool = match link.get() {
            Ok(pool) => pool,
            Err(error) => {
                work.reject(error);
                return None;
            }
        };
        if !this.is_running() {
            panics::install_hook();
        }

        let id = pool.workers().push(lane, admission, crate::time::real_nanos(), work)?;
        link.unannounced.update(|count| count + 1);
        if link.unannounced.get() >= BATCH || !this.is_running() {
            link.announce_jobs();
        }
        Some(id)
    });
    id.flatten()
}

/// Runs `job` on the pool. The promise has its result, or an error if it panics, or
/// [`ErrorKind::Busy`] if the queue is full.
///
/// Sleeping workers are woken when the current phase ends, so a callback must not block on its job.
///
/// ```
/// let sum = rondel_reactor::offload(|| Ok((1..=100).sum::<u32>()));
/// assert_eq!(sum.wait()?, 5050);
/// # Ok::<(), rondel_reactor::Error>(())
/// ```
#[track_caller]
pub fn offload<T: Send + 'static>(job: impl FnOnce() -> Result<T> + Send + 'static) -> Promise<T> {
    submit(Lane::User, Admission::Bounded, job).0
}

/// As [`offload`], with a handle that can cancel the job while it waits.
#[track_caller]
pub fn offload_cancellable<T: Send + 'static>(
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> (Promise<T>, Job) {
    submit_cancellable(Lane::User, job)
}

#[track_caller]
pub(crate) fn submit_cancellable<T: Send + 'static>(
    lane: Lane,
    job: impl FnOnce() -> Result<T> + Send + 'static,
) -> (Promise<T>, Job) {
    let (promise, id) = submit(lane, Admission::Bounded, job);
    (promise, Job(Pool::current().ok().zip(id).map(|(pool, id)| (pool, lane, id))))
}
