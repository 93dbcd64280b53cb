//! A body that is sent piece by piece, in either direction and over any protocol.

use super::Headers;
use crate::Error;
use crate::stream::Reader;
use bytes::Bytes;
use rondel_reactor::plumbing::SocketWaker;
use std::task::Poll;

pub(crate) enum Piece {
    Data(Bytes),
    /// With the trailers.
    End(Headers),
    Failed(Error),
    Pending,
}

pub(crate) struct BodyStream {
    reader: Reader,
    /// What was left of a chunk that was too large.
    rest: Bytes,
    /// They are asked for only at the end, since they may depend on the body.
    trailers: Option<Box<dyn FnOnce() -> Headers>>,
}

impl BodyStream {
    pub fn new(reader: Reader) -> Self {
        Self { reader, rest: Bytes::new(), trailers: None }
    }

    pub fn end_with(&mut self, trailers: impl FnOnce() -> Headers + 'static) {
        self.trailers = Some(Box::new(trailers));
    }

    /// The next piece, with at most `max` bytes of data.
    pub fn poll(&mut self, max: usize) -> Piece {
        let mut data = std::mem::take(&mut self.rest);
        if data.is_empty() {
            data = match self.reader.try_read_joined() {
                Poll::Pending => return Piece::Pending,
                Poll::Ready(Err(error)) => return Piece::Failed(error),
                Poll::Ready(Ok(None)) => {
                    return Piece::End(self.trailers.take().map(|make| make()).unwrap_or_default());
                }
                Poll::Ready(Ok(Some(data))) => data,
            };
        }
        if data.len() > max {
            self.rest = data.split_off(max);
        }
        Piece::Data(data)
    }

    pub fn wake_when_ready(&self, waker: SocketWaker) {
        if self.rest.is_empty() {
            self.reader.notify_when_ready(move || waker.wake());
        } else {
            waker.wake();
        }
    }

    /// How many bytes wait to be polled.
    pub fn buffered(&self) -> usize {
        self.rest.len() + self.reader.buffered()
    }
}
