//! The reading end of a stream.

use super::chunks::Chunks;
use super::{Flow, Pipe, Writer, close, pipe};
use crate::origin::{Kind, Origin};
use crate::{Error, ErrorKind, Outcome, Promise, Result};
use bytes::Bytes;
use std::cell::Cell;
use std::rc::Rc;
use std::task::{Poll, ready};

/// The reading end of a stream. Dropping it tells the writer to stop.
pub struct Reader(Rc<Pipe>);

opaque_debug!(Reader);

impl Reader {
    pub(super) fn new(pipe: Rc<Pipe>) -> Self {
        Self(pipe)
    }

    /// A stream that fails at once with `error`.
    pub fn failed(error: Error) -> Self {
        let (writer, reader) = pipe();
        writer.fail(error);
        reader
    }

    /// Runs `callback` with each chunk as it comes. If it fails, the stream is dropped.
    #[track_caller]
    pub fn on_data<O: Outcome>(self, callback: impl FnMut(Bytes, &Flow) -> O + 'static) -> Flow {
        Flow::start(self, callback)
    }

    /// The next chunk, or `None` at the end.
    pub async fn next(&mut self) -> Result<Option<Bytes>> {
        std::future::poll_fn(|cx| {
            ready!(crate::promise::give_way(cx));
            let next = self.try_read();
            if next.is_pending() {
                let waker = cx.waker().clone();
                self.notify_when_ready(|| waker.wake());
            }
            next
        })
        .await
    }

    /// Combines the chunks into one value as they come.
    #[track_caller]
    pub fn fold<T: 'static>(
        self,
        initial: T,
        mut combine: impl FnMut(T, Bytes) -> Result<T> + 'static,
    ) -> Promise<T> {
        let (promise, resolver) = Promise::with_origin(Origin::here(Kind::Stream));
        let progress = Rc::new(Cell::new(Some((initial, resolver))));
        let last = progress.clone();
        let flow = self.on_data(move |chunk, flow| {
            let Some((value, resolver)) = progress.take() else { return };
            match combine(value, chunk) {
                Ok(value) => progress.set(Some((value, resolver))),
                Err(error) => {
                    resolver.settle(Err(error));
                    flow.close();
                }
            }
        });
        flow.on_end(move |end| {
            if let Some((value, resolver)) = last.take() {
                resolver.settle(end.map(|()| value));
            }
        });
        promise
    }

    /// The whole stream, or an error as soon as it passes `limit` bytes.
    #[track_caller]
    pub fn collect(self, limit: usize) -> Promise<Vec<u8>> {
        self.fold(Vec::new(), move |mut all, chunk| {
            if chunk.len() > limit - all.len() {
                return Err(Error::new(format!("the stream is longer than {limit} bytes")));
            }
            all.extend_from_slice(&chunk);
            Ok(all)
        })
    }

    /// Copies the stream to `writer` at the pace of its reader. The end, or a failure, is passed
    /// on; if `writer`'s reader goes, this stream is dropped.
    #[track_caller]
    pub fn pipe(self, writer: Writer) {
        let output = writer.clone();
        let flow = self.on_data(move |chunk, flow| {
            if !output.write(chunk) {
                let flow = flow.clone();
                flow.pause();
                output.notify_when_ready(move || flow.resume());
            }
        });
        let source = flow.clone();
        writer.on_close(move || source.close());
        flow.on_end(move |end| writer.finish(end));
    }

    /// Takes the chunks that have come, without waiting, until they add up to `limit` bytes.
    pub fn take_ready(&self, limit: usize) -> impl Iterator<Item = Bytes> {
        let mut taken = 0;
        std::iter::from_fn(move || {
            if taken >= limit || self.buffered() == 0 {
                return None;
            }
            let Poll::Ready(Ok(Some(chunk))) = self.try_read() else { return None };
            taken += chunk.len();
            Some(chunk)
        })
    }

    /// Whether all of the stream has been written, and it has ended well.
    pub(crate) fn is_complete(&self) -> bool {
        let state = self.0.borrow();
        state.finished && state.failure.is_none()
    }

    pub(crate) fn is_of_file(&self) -> bool {
        self.0.borrow().is_of_file
    }

    pub(crate) fn writer_was_dropped(&self) -> bool {
        self.0.borrow().writer_dropped
    }

    /// For those who implement a sink: takes the next chunk, or the end, if it has come.
    pub fn try_read(&self) -> Poll<Result<Option<Bytes>>> {
        self.take(Chunks::pop)
    }

    /// As [`try_read`](Self::try_read), but small chunks that are waiting may come as one.
    pub fn try_read_joined(&self) -> Poll<Result<Option<Bytes>>> {
        self.take(Chunks::pop_joined)
    }

    /// How many bytes have come and have not been read.
    pub fn buffered(&self) -> usize {
        self.0.borrow().chunks.len()
    }

    fn take(&self, pop: impl FnOnce(&mut Chunks) -> Option<Bytes>) -> Poll<Result<Option<Bytes>>> {
        let mut state = self.0.borrow_mut();
        let Some(chunk) = pop(&mut state.chunks) else {
            if let Some(failure) = state.failure.take() {
                // Asking again must not look like a clean end.
                state.failure = Some(Error::of_kind(ErrorKind::Closed, "the stream has failed"));
                return Poll::Ready(Err(failure));
            }
            return if state.finished { Poll::Ready(Ok(None)) } else { Poll::Pending };
        };
        if state.chunks.len() == 0 {
            let waiting = std::mem::take(&mut state.waiting_writers);
            drop(state);
            for notify in waiting {
                notify();
            }
        }
        Poll::Ready(Ok(Some(chunk)))
    }

    /// For those who implement a sink: calls `notify` once [`try_read`](Self::try_read) has
    /// something, perhaps from inside this call. It should do no more than schedule work, and it
    /// replaces any earlier one.
    pub fn notify_when_ready(&self, notify: impl FnOnce() + 'static) {
        let mut state = self.0.borrow_mut();
        if state.chunks.len() == 0 && !state.finished {
            let replaced = state.waiting_reader.replace(Box::new(notify));
            let source = state.idle_source.take();
            drop(state);
            drop(replaced);
            if let Some(produce) = source {
                produce();
            }
        } else {
            drop(state);
            notify();
        }
    }
}

macro_rules! reader_from {
    ($($contents:ty),*) => {$(
        /// A stream of these bytes alone.
        impl From<$contents> for Reader {
            fn from(contents: $contents) -> Self {
                let (writer, reader) = pipe();
                writer.write(contents);
                writer.end();
                reader
            }
        }
    )*};
}

reader_from!(Bytes, Vec<u8>, String, &'static str);

impl Drop for Reader {
    fn drop(&mut self) {
        close(&self.0, |state| {
            state.reader_gone = true;
            state.chunks.clear();
        });
    }
}
