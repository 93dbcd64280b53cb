//! The writing end of a stream.

use super::{HIGH_WATER, Pipe, close};
use crate::callback::Callback;
use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Outcome, Promise, Result};
use bytes::Bytes;
use std::cell::{Cell, RefCell};
use std::panic::Location;
use std::rc::Rc;

/// The writing end of a stream. Clones write to the same stream.
///
/// Finish with [`end`](Self::end). If every clone is dropped before that, with no drain callback
/// due, the stream fails, so that the reader cannot take a part for the whole.
#[derive(Clone)]
pub struct Writer(Rc<End>);

opaque_debug!(Writer);

struct End {
    pipe: Rc<Pipe>,
    site: &'static Location<'static>,
}

type DrainCallback = dyn FnMut(&Writer) -> Result<()>;

pub(super) struct Drain {
    origin: Origin,
    due: Cell<bool>,
    callback: RefCell<Box<DrainCallback>>,
}

impl Writer {
    #[track_caller]
    pub(super) fn new(pipe: Rc<Pipe>) -> Self {
        Self(Rc::new(End { pipe, site: Location::caller() }))
    }

    /// Adds `chunk` to the stream, and returns whether there is room for more. After `false`, wait
    /// for [`on_drain`](Self::on_drain) or [`ready`](Self::ready): what is written meanwhile is
    /// held in memory. Once the stream [is closed](Self::is_closed), chunks are discarded.
    pub fn write(&self, chunk: impl Into<Bytes>) -> bool {
        let chunk = chunk.into();
        let mut state = self.0.pipe.borrow_mut();
        if state.is_closed() {
            return false;
        }
        let mut reader = None;
        if !chunk.is_empty() {
            state.chunks.push(chunk);
            reader = state.waiting_reader.take();
        }
        let has_room = state.chunks.len() < HIGH_WATER;
        drop(state);
        if let Some(notify) = reader {
            notify();
        }
        if !has_room {
            self.owe_drain();
        }
        has_room
    }

    /// Ends the stream. The reader still gets what was written.
    pub fn end(&self) {
        self.0.finish(|| None);
    }

    /// Ends the stream with an error, which the reader gets after what was written.
    pub fn fail(&self, error: Error) {
        self.0.finish(|| Some(error));
    }

    /// Ends the stream or fails it, as `result` says.
    pub fn finish(&self, result: Result<()>) {
        self.0.finish(|| result.err());
    }

    /// Whether the stream has ended or failed, or its reader has gone.
    pub fn is_closed(&self) -> bool {
        self.0.pipe.borrow().is_closed()
    }

    /// Whether the reader is keeping up.
    pub fn has_room(&self) -> bool {
        self.buffered() < HIGH_WATER
    }

    /// How many bytes the reader has yet to take.
    pub fn buffered(&self) -> usize {
        self.0.pipe.borrow().chunks.len()
    }

    /// How many bytes the reader has taken so far.
    pub fn consumed(&self) -> u64 {
        self.0.pipe.borrow().chunks.taken()
    }

    /// Runs `callback` whenever it is time to write: once at the start, and again each time that
    /// the reader catches up after [`write`](Self::write) returned `false`. It runs in the check
    /// phase. If it fails, so does the stream.
    #[track_caller]
    pub fn on_drain<O: Outcome>(&self, mut callback: impl FnMut(&Self) -> O + 'static) {
        if self.is_closed() {
            return;
        }
        let drain = Drain {
            origin: Origin::here(Kind::Stream),
            due: Cell::new(false),
            callback: RefCell::new(Box::new(move |writer| callback(writer).into_result())),
        };
        let replaced = self.0.pipe.borrow_mut().on_drain.replace(Rc::new(drain));
        drop(replaced);
        self.owe_drain();
    }

    fn owe_drain(&self) {
        let drain = self.0.pipe.borrow().on_drain.clone();
        let Some(drain) = drain else { return };
        if drain.due.replace(true) {
            return;
        }
        let writer = self.clone();
        self.notify_when_ready(move || {
            drain.origin.queue_immediate(move || writer.run_drain(&drain));
        });
    }

    fn run_drain(&self, drain: &Drain) -> Result<()> {
        drain.due.set(false);
        if self.is_closed() {
            return Ok(());
        }
        crate::callback::panics::catch(|| drain.callback.borrow_mut()(self))
            .inspect_err(|_| self.fail(abandoned(drain.origin.site)))
    }

    /// Resolves when there is room to write, or fails with [`ErrorKind::Closed`].
    #[track_caller]
    pub fn ready(&self) -> Promise<()> {
        let (promise, resolver) = Promise::with_origin(Origin::here(Kind::Stream));
        let (writer, site) = (self.clone(), Location::caller());
        self.notify_when_ready(move || {
            let closed = || Error::of_kind(ErrorKind::Closed, "the stream is closed").at(site);
            resolver.settle(if writer.is_closed() { Err(closed()) } else { Ok(()) });
        });
        promise
    }

    /// Runs `callback` in the close phase, once the stream [is closed](Self::is_closed).
    #[track_caller]
    pub fn on_close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        let callback = Callback::new(Origin::here(Kind::Close), callback);
        if self.is_closed() {
            callback.queue_as_close();
        } else {
            self.0.pipe.borrow_mut().on_close.push(callback);
        }
    }

    /// Calls `notify` once the reader is waiting for more, or the stream is closed. A source that
    /// produces only then holds nothing for a reader that is slow, or has not begun.
    pub(crate) fn notify_when_wanted(&self, notify: impl FnOnce() + 'static) {
        let is_wanted = self.is_closed() || self.0.pipe.borrow().waiting_reader.is_some();
        if is_wanted {
            notify();
        } else {
            self.0.pipe.borrow_mut().idle_source = Some(Box::new(notify));
        }
    }

    /// For those who implement a source: calls `notify` once there is room or the stream is closed,
    /// perhaps from inside this call. It should do no more than schedule work.
    pub fn notify_when_ready(&self, notify: impl FnOnce() + 'static) {
        if self.has_room() || self.is_closed() {
            notify();
        } else {
            self.0.pipe.borrow_mut().waiting_writers.push(Box::new(notify));
        }
    }
}

impl End {
    fn finish(&self, failure: impl FnOnce() -> Option<Error>) {
        if !self.pipe.borrow().is_closed() {
            close(&self.pipe, |state| {
                state.finished = true;
                state.failure = failure();
            });
        }
    }
}

impl Drop for End {
    fn drop(&mut self) {
        if !self.pipe.borrow().is_closed() {
            self.pipe.borrow_mut().writer_dropped = !std::thread::panicking();
        }
        self.finish(|| Some(abandoned(self.site)));
    }
}

fn abandoned(site: &'static Location<'static>) -> Error {
    Error::of_kind(ErrorKind::Dropped, "a stream's writer stopped without calling `end`").at(site)
}
