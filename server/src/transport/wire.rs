//! Reading and writing a socket: once, for the server, for WebSocket and for the client.

use crate::message::BodyBuffer;
use crate::proto::Stopped;
use crate::proto::h1::BodyDecoder;
use rondel_reactor::plumbing::{Socket, SocketWaker, WriteQueue, with_read_buffer};
use std::io;

/// Less of a body than this is better read along with whatever follows it.
const WORTH_A_READ: u64 = 32 << 10;
/// A body that has sent less than this has not earned a large buffer.
const PROVEN_SENDER: u64 = 16 << 10;
/// The most of a streamed body that is read at once.
const PIECE: u64 = 256 << 10;

/// Input that has been read and not used. Usually there is none, and it holds no memory.
#[derive(Default)]
pub(crate) struct Input {
    bytes: Vec<u8>,
    consumed: usize,
    /// It is of no use until more comes.
    is_starved: bool,
}

impl Input {
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.bytes.is_empty()
    }

    #[inline]
    pub fn is_usable(&self) -> bool {
        !self.bytes.is_empty() && !self.is_starved
    }

    pub fn memory(&self) -> usize {
        self.bytes.capacity()
    }

    /// Lets `take` use the front of it.
    pub fn offer<E>(
        &mut self,
        take: impl FnOnce(&mut &[u8]) -> Result<Stopped, E>,
    ) -> Result<(), E> {
        let mut rest = &self.bytes[self.consumed..];
        self.is_starved = take(&mut rest)? == Stopped::NeedsMore;
        self.consumed = self.bytes.len() - rest.len();
        if rest.is_empty() {
            *self = Self::default();
        }
        Ok(())
    }

    fn append(&mut self, fresh: &[u8]) {
        self.bytes.drain(..self.consumed);
        self.consumed = 0;
        self.bytes.extend_from_slice(fresh);
    }
}

/// The outcome of one read.
pub(crate) enum Arrival {
    Nothing,
    Data,
    /// The peer has sent its last byte.
    End,
    Failed(io::Error),
}

/// A socket for one turn, with a count of what has moved.
pub(crate) struct Wire<'a> {
    pub(super) socket: &'a mut Socket,
    pub received: usize,
    pub sent: usize,
}

impl<'a> Wire<'a> {
    #[inline]
    pub fn new(socket: &'a mut Socket) -> Self {
        Self { socket, received: 0, sent: 0 }
    }

    #[inline]
    pub fn waker(&self) -> SocketWaker {
        self.socket.waker()
    }

    #[cfg(feature = "websocket")]
    pub fn has_failed(&self) -> bool {
        self.socket.has_failed()
    }

    /// Whether a protocol that wants input could get some without hearing from poll.
    #[inline]
    pub fn has_more(&self, kept: &Input) -> bool {
        self.socket.is_readable() || kept.is_usable()
    }

    /// Reads once, and lets `take` use what has come, after any kept input. The rest is kept.
    #[inline(always)]
    pub fn read<E>(
        &mut self,
        kept: &mut Input,
        take: impl FnOnce(&mut &[u8]) -> Result<Stopped, E>,
    ) -> Result<Arrival, E> {
        with_read_buffer(|buffer| {
            let mut fresh = match self.socket.read(buffer) {
                Ok(Some(count @ 1..)) => &buffer[..count],
                nothing => return Ok(Self::no_data(nothing)),
            };
            self.received += fresh.len();
            if kept.is_empty() {
                let stopped = take(&mut fresh)?;
                if !fresh.is_empty() {
                    kept.append(fresh);
                    kept.is_starved = stopped == Stopped::NeedsMore;
                }
            } else {
                kept.append(fresh);
                kept.offer(take)?;
            }
            Ok(Arrival::Data)
        })
    }

    fn no_data(outcome: io::Result<Option<usize>>) -> Arrival {
        match outcome {
            Ok(None) => Arrival::Nothing,
            Ok(Some(_)) => Arrival::End,
            Err(error) => Arrival::Failed(error),
        }
    }

    /// Reads a body's data straight into its buffer, which saves a copy. `None` if that is not worth
    /// it, or the read could pass the end of the data.
    pub fn read_body_data(
        &mut self,
        decoder: &mut BodyDecoder,
        buffer: &mut BodyBuffer,
        is_streamed: bool,
    ) -> Option<Arrival> {
        let ahead = decoder.data_ahead();
        if ahead < WORTH_A_READ
            || buffer.received() < PROVEN_SENDER
            || !self.socket.is_plain()
            || !self.socket.is_readable()
        {
            return None;
        }
        if is_streamed {
            buffer.reserve(ahead.min(PIECE) as usize, None);
        } else {
            buffer.reserve(1, decoder.declared_rest());
        }
        let outcome = buffer.fill(|bytes| {
            let room = (bytes.capacity() - bytes.len()) as u64;
            (room <= ahead).then(|| self.socket.read_onto(bytes))
        })?;
        let Ok(Some(count @ 1..)) = outcome else { return Some(Self::no_data(outcome)) };
        decoder.pass_over(count);
        self.received += count;
        Some(Arrival::Data)
    }

    /// Reads once, and throws away what has come.
    pub fn discard(&mut self) -> Arrival {
        let Ok(arrival) = self.read(&mut Input::default(), |input| {
            *input = &[];
            Ok::<_, std::convert::Infallible>(Stopped::Paused)
        });
        arrival
    }

    /// Writes until `output` is empty or the socket is full, and returns how much went. With
    /// `is_last`, the close must follow as soon as it is empty.
    #[inline(always)]
    pub fn flush(&mut self, output: &mut WriteQueue, is_last: bool) -> io::Result<usize> {
        let count = output.flush(self.socket, is_last)?;
        self.sent += count;
        Ok(count)
    }

    /// After a write has failed, arranges a turn in which to read what the peer sent before that.
    #[cfg(any(feature = "client", feature = "websocket"))]
    pub fn read_again_soon(&mut self) {
        self.socket.assume_ready();
        self.socket.waker().wake();
    }
}
