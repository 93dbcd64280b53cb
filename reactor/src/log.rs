//! Diagnostics that never block the loop.
//!
//! They go to the `tracing` subscriber, under the target `rondel`. With no subscriber, or without
//! the feature `tracing`, they go to standard error, through a [`Sink`].

use crate::origin::Origin;
use crate::{Error, lock};
use std::backtrace::Backtrace;
use std::fmt::{self, Write as _};
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, LazyLock, Mutex, PoisonError, Weak};
use std::time::Duration;

const BUFFER_LIMIT: usize = 1 << 20;
/// Backtraces that may wait to be written. Each takes milliseconds, so a flood of panics loses some.
const BACKTRACE_LIMIT: usize = 8;
/// Lines gather for this long after a write, so that a busy loop seldom has to wake the writer.
const GATHER: Duration = Duration::from_millis(5);
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

static DROPPED: AtomicU64 = AtomicU64::new(0);
static STDERR: LazyLock<io::Result<Sink>> = LazyLock::new(|| Sink::new(io::stderr()));
static SINKS: Mutex<Vec<Weak<Shared>>> = Mutex::new(Vec::new());

/// Logs a warning.
pub fn warn(message: fmt::Arguments<'_>) {
    let message = OneLine(message);
    #[cfg(feature = "tracing")]
    tracing::warn!(target: "rondel", "{message}");
    fall_back("warning", &message);
}

/// Logs an error.
pub fn error(message: fmt::Arguments<'_>) {
    let message = OneLine(message);
    #[cfg(feature = "tracing")]
    tracing::error!(target: "rondel", "{message}");
    fall_back("error", &message);
}

/// Logs the error of a callback.
pub fn failure(origin: Origin, failure: &Error) {
    error(format_args!("{origin} failed: {failure:?}"));
}

/// A subscriber's thread-locals may be gone by now, and the process may be about to end.
pub(crate) fn at_thread_exit(message: fmt::Arguments<'_>) {
    to_stderr("error", &OneLine(message));
    flush();
}

/// Writes a backtrace to standard error. Finding its functions' names reads the program's file,
/// which can take a second, so the sink's thread does that.
pub(crate) fn backtrace(of: String, backtrace: Backtrace) {
    let Ok(Sink(shared)) = &*STDERR else { return };
    let mut state = lock(&shared.state);
    if state.backtraces.len() < BACKTRACE_LIMIT {
        state.backtraces.push((of, backtrace));
        shared.changed.notify_all();
    }
}

fn fall_back(level: &str, message: &OneLine<'_>) {
    #[cfg(feature = "tracing")]
    if !tracing::dispatcher::get_default(|current| {
        current.is::<tracing::subscriber::NoSubscriber>()
    }) {
        return;
    }
    to_stderr(level, message);
}

fn to_stderr(level: &str, message: &OneLine<'_>) {
    match &*STDERR {
        Ok(sink) => sink.write_line(format!("rondel: {level}: {message}").as_bytes()),
        Err(_) => count_dropped(1),
    }
}

/// How many lines all sinks have dropped, because their output was full or failed.
pub fn dropped_lines() -> u64 {
    DROPPED.load(Ordering::Relaxed)
}

fn count_dropped(lines: usize) {
    DROPPED.fetch_add(lines as u64, Ordering::Relaxed);
}

/// Waits, for at most a second each, until the sinks have written what they hold.
/// [`run`](crate::run) does this before it returns.
pub fn flush() {
    let sinks: Vec<_> = lock(&SINKS).iter().filter_map(Weak::upgrade).collect();
    for sink in sinks {
        let busy = |state: &mut State| state.writing || !state.is_empty();
        drop(sink.changed.wait_timeout_while(lock(&sink.state), FLUSH_LIMIT, busy));
    }
}

/// Escapes control characters, so that text from a client cannot forge a line.
struct OneLine<'a>(fmt::Arguments<'a>);

impl fmt::Display for OneLine<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.to_string().chars().try_for_each(|c| {
            if c.is_control() { c.escape_debug().fmt(f) } else { f.write_char(c) }
        })
    }
}

/// Writes lines from a thread of its own. With 1 MiB waiting, further lines are dropped and
/// [counted](dropped_lines).
pub struct Sink(Arc<Shared>);

opaque_debug!(Sink);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    lines: Vec<u8>,
    backtraces: Vec<(String, Backtrace)>,
    writing: bool,
    asleep: bool,
    closed: bool,
}

impl State {
    fn is_empty(&self) -> bool {
        self.lines.is_empty() && self.backtraces.is_empty()
    }
}

impl Sink {
    /// Starts the thread that writes to `output`.
    pub fn new(output: impl Write + Send + 'static) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let writer = shared.clone();
        crate::start_thread("rondel-log", Box::new(move || writer.write(output)))?;
        let mut sinks = lock(&SINKS);
        sinks.retain(|sink| sink.strong_count() > 0);
        sinks.push(Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// Queues `line`, and a line feed after it.
    pub fn write_line(&self, line: &[u8]) {
        let mut state = lock(&self.0.state);
        if state.lines.len() >= BUFFER_LIMIT {
            return count_dropped(1);
        }
        state.lines.extend_from_slice(line);
        state.lines.push(b'\n');
        if std::mem::take(&mut state.asleep) {
            self.0.changed.notify_all();
        }
    }
}

impl Drop for Sink {
    fn drop(&mut self) {
        lock(&self.0.state).closed = true;
        self.0.changed.notify_all();
    }
}

impl Shared {
    fn write(&self, output: impl Write) {
        let mut output = LineOutput { output, is_mid_line: false };
        let mut batch = Vec::new();
        loop {
            let wait = self.changed.wait_while(lock(&self.state), |state| {
                state.asleep = state.is_empty() && !state.closed;
                state.asleep
            });
            let mut state = wait.unwrap_or_else(PoisonError::into_inner);
            if state.is_empty() {
                return;
            }
            std::mem::swap(&mut state.lines, &mut batch);
            let backtraces = std::mem::take(&mut state.backtraces);
            state.writing = true;
            drop(state);

            output.write_lines(&batch);
            batch.clear();
            for (of, backtrace) in backtraces {
                output.write_lines(format!("rondel: backtrace of {of}:\n{backtrace}\n").as_bytes());
            }
            lock(&self.state).writing = false;
            self.changed.notify_all();
            std::thread::sleep(GATHER);
        }
    }
}

/// An output that remembers whether a failure, such as a full disk, cut its last line short.
struct LineOutput<W> {
    output: W,
    is_mid_line: bool,
}

impl<W: Write> LineOutput<W> {
    /// Writes whole lines, and counts those that are lost.
    fn write_lines(&mut self, lines: &[u8]) {
        let can_begin = !self.is_mid_line || self.write(b"\n").is_empty();
        let lost = if can_begin { self.write(lines) } else { lines };
        count_dropped(lost.iter().filter(|&&byte| byte == b'\n').count());
        // An output that buffers keeps what it could not flush, and tries again with the next batch.
        let _ = self.output.flush();
    }

    /// Returns the bytes that the output did not take.
    fn write<'a>(&mut self, mut bytes: &'a [u8]) -> &'a [u8] {
        while !bytes.is_empty() {
            match self.output.write(bytes) {
                Ok(count @ 1..) => {
                    self.is_mid_line = bytes[count - 1] != b'\n';
                    bytes = &bytes[count..];
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Ok(_) | Err(_) => break,
            }
        }
        bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_that_a_full_disk_cut_short_is_not_joined_to_the_next() {
        let mut disk = [0; 14];
        let (before, after) = disk.split_at_mut(7);
        let mut log = LineOutput { output: before, is_mid_line: false };
        log.write_lines(b"one\nsecond\n");
        log.write_lines(b"third\n");
        log.output = after;
        log.write_lines(b"later\n");
        assert_eq!(&disk, b"one\nsec\nlater\n");
    }
}
