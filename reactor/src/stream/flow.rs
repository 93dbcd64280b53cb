//! Pausing and resuming a stream that feeds a callback.

use super::Reader;
use crate::callback::{recurring::Recurring, report_later};
use crate::origin::{Kind, Origin};
use crate::{Outcome, Result};
use bytes::Bytes;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::task::Poll;

/// A stream that is being read by [`Reader::on_data`]. Dropping the handle leaves it flowing;
/// a paused stream that nobody can resume is dropped.
#[derive(Clone)]
pub struct Flow(Rc<State>);

opaque_debug!(Flow);

type OnData = dyn FnMut(Bytes, &Flow) -> Result<()>;
type OnEnd = Box<dyn FnOnce(Result<()>) -> Result<()>>;

struct State {
    origin: Origin,
    reader: RefCell<Option<Rc<Reader>>>,
    on_data: Recurring<OnData>,
    on_end: Cell<Option<(Origin, OnEnd)>>,
    paused: Cell<bool>,
    /// A step is queued, or will be when the stream has something.
    scheduled: Cell<bool>,
}

impl Flow {
    #[track_caller]
    pub(super) fn start<O: Outcome>(
        reader: Reader,
        mut callback: impl FnMut(Bytes, &Self) -> O + 'static,
    ) -> Self {
        let on_data: Box<OnData> = Box::new(move |chunk, flow| callback(chunk, flow).into_result());
        let flow = Self(Rc::new(State {
            origin: Origin::here(Kind::Stream),
            reader: RefCell::new(Some(Rc::new(reader))),
            on_data: Recurring::new(on_data),
            on_end: Cell::new(None),
            paused: Cell::new(false),
            scheduled: Cell::new(false),
        }));
        flow.schedule();
        flow
    }

    /// Runs `callback` after the last chunk, with the error if the stream failed. Without one, that
    /// error is reported as unhandled.
    #[track_caller]
    pub fn on_end<O: Outcome>(&self, callback: impl FnOnce(Result<()>) -> O + 'static) {
        let callback: OnEnd = Box::new(|end| callback(end).into_result());
        self.0.on_end.set(Some((Origin::here(Kind::Stream), callback)));
    }

    /// Holds back chunks, and in time the writer, until [`resume`](Self::resume).
    pub fn pause(&self) {
        self.0.paused.set(true);
    }

    /// Lets chunks come again.
    pub fn resume(&self) {
        self.0.paused.set(false);
        self.schedule();
    }

    /// Drops the stream. No more callbacks run.
    pub fn close(&self) {
        self.0.on_data.stop();
        drop((self.0.reader.take(), self.0.on_end.take()));
    }

    fn reader(&self) -> Option<Rc<Reader>> {
        self.0.reader.borrow().clone().filter(|_| !self.0.paused.get())
    }

    fn schedule(&self) {
        if let Some(reader) = self.reader()
            && !self.0.scheduled.replace(true)
        {
            let flow = self.clone();
            reader.notify_when_ready(|| flow.0.origin.queue_microtask(move || flow.step()));
        }
    }

    fn deliver(&self, chunk: Bytes) -> Result<()> {
        self.0.on_data.call(|on_data| on_data(chunk, self)).inspect_err(|_| self.close())
    }

    fn finish(&self, end: Result<()>) {
        match (self.0.on_end.take(), end) {
            (Some((origin, on_end)), end) => origin.call(|| on_end(end)),
            (None, Err(error)) => report_later(self.0.origin, error),
            (None, Ok(())) => {}
        }
        self.close();
    }

    fn step(&self) -> Result<()> {
        self.0.scheduled.set(false);
        match self.reader().map(|reader| reader.try_read()) {
            Some(Poll::Ready(Ok(Some(chunk)))) => self.deliver(chunk)?,
            Some(Poll::Ready(end)) => self.finish(end.map(drop)),
            Some(Poll::Pending) | None => {}
        }
        self.schedule();
        Ok(())
    }
}
