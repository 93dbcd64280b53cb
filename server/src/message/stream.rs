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
    /// They are asked for only at the end, since they may depend on the body.
    trailers: Option<Box<dyn FnOnce() -> Headers>>,
}

impl BodyStream {
    pub fn new(reader: Reader) -> Self {
        Self { reader, trailers: None }
    }

    pub fn end_with(&mut self, trailers: impl FnOnce() -> Headers + 'static) {
        self.trailers = Some(Box::new(trailers));
    }

    pub fn poll(&mut self) -> Piece {
        match self.reader.try_read_joined() {
            Poll::Pending => Piece::Pending,
            Poll::Ready(Err(error)) => Piece::Failed(error),
            Poll::Ready(Ok(Some(data))) => Piece::Data(data),
            Poll::Ready(Ok(None)) => match self.trailers.take() {
                Some(trailers) => Piece::End(trailers()),
                None => Piece::End(Headers::default()),
            },
        }
    }

    pub fn wake_when_ready(&self, waker: SocketWaker) {
        self.reader.notify_when_ready(move || waker.wake());
    }

    /// How many bytes wait to be polled.
    pub fn buffered(&self) -> usize {
        self.reader.buffered()
    }
}
