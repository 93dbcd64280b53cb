//! Output that waits for its socket.

use super::Socket;
use crate::budget::memory::cost_of;
use bytes::{Buf, Bytes};
use std::collections::VecDeque;
use std::io::{self, IoSlice};

/// Below this size, copying a chunk costs less than giving it a slice of its own.
const COPY_LIMIT: usize = 4 << 10;
const SLICES_PER_WRITE: usize = 64;

/// Bytes on their way to a socket. Small pieces are gathered, and large ones sent from where they
/// are, so that a batch takes one write.
#[derive(Default)]
pub struct WriteQueue {
    /// Each with what it cost when it was added.
    sealed: VecDeque<(Bytes, usize)>,
    sealed_length: usize,
    sealed_cost: usize,
    tail: Vec<u8>,
    tail_sent: usize,
}

opaque_debug!(WriteQueue);

impl WriteQueue {
    /// The buffer at the end of the queue, to be appended to.
    #[inline]
    pub fn tail(&mut self) -> &mut Vec<u8> {
        &mut self.tail
    }

    /// Adds a chunk.
    pub fn push(&mut self, chunk: Bytes) {
        match chunk.len() {
            ..COPY_LIMIT => self.tail.extend_from_slice(&chunk),
            _ => self.push_uncopied(chunk),
        }
    }

    /// Adds a chunk that is also wanted elsewhere.
    pub fn push_shared(&mut self, chunk: &Bytes) {
        if chunk.len() >= COPY_LIMIT || (self.is_empty() && !chunk.is_empty()) {
            self.push_uncopied(chunk.clone());
        } else {
            self.tail.extend_from_slice(chunk);
        }
    }

    fn push_uncopied(&mut self, chunk: Bytes) {
        self.seal_tail();
        self.seal(chunk);
    }

    fn seal(&mut self, chunk: Bytes) {
        let cost = cost_of(&chunk);
        self.sealed_length += chunk.len();
        self.sealed_cost += cost;
        self.sealed.push_back((chunk, cost));
    }

    fn seal_tail(&mut self) {
        let unsent = &self.tail[self.tail_sent..];
        if !unsent.is_empty() {
            self.seal(Bytes::copy_from_slice(unsent));
        }
        self.tail.clear();
        self.tail_sent = 0;
    }

    /// If all has been sent, gives up the queue's memory, and returns its buffer for another to use.
    pub fn take_idle_buffer(&mut self) -> Option<Vec<u8>> {
        self.is_empty().then(|| {
            self.sealed.shrink_to(4);
            std::mem::take(&mut self.tail)
        })
    }

    /// How many bytes wait.
    #[inline]
    pub fn len(&self) -> usize {
        self.sealed_length + self.tail.len() - self.tail_sent
    }

    /// The memory that only this queue holds.
    #[inline]
    pub fn memory(&self) -> usize {
        self.sealed_cost + self.tail.capacity()
    }

    /// Takes all that waits, for a caller that has no socket.
    pub fn take_all(&mut self) -> Vec<u8> {
        self.seal_tail();
        std::mem::take(self).sealed.into_iter().flat_map(|(chunk, _)| chunk).collect()
    }

    /// Whether everything has been sent.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Writes until the queue is empty or the socket full, and returns how many bytes went.
    /// `is_last` is as for [`Socket::write`].
    #[inline(always)]
    pub fn flush(&mut self, socket: &mut Socket, is_last: bool) -> io::Result<usize> {
        let before = self.len();
        // The usual queue is a tail that one write takes.
        if self.sealed.is_empty() && self.tail_sent == 0 && before > 0 && socket.is_writable() {
            match socket.write(&[IoSlice::new(&self.tail)], is_last)? {
                sent if sent == before => {
                    self.tail.clear();
                    return Ok(sent);
                }
                sent => self.tail_sent = sent,
            }
        }
        self.flush_chunks(socket, is_last).map(|()| before - self.len())
    }

    fn flush_chunks(&mut self, socket: &mut Socket, is_last: bool) -> io::Result<()> {
        while !self.is_empty() && socket.is_writable() {
            let sent = match self.sealed.front() {
                Some((only, _)) if only.len() == self.len() => {
                    socket.write(&[IoSlice::new(only)], is_last)?
                }
                _ => self.write_chunks(socket, is_last)?,
            };
            self.advance(sent);
        }
        Ok(())
    }

    #[inline(never)]
    fn write_chunks(&self, socket: &mut Socket, is_last: bool) -> io::Result<usize> {
        let mut slices = [IoSlice::new(&[]); SLICES_PER_WRITE];
        let pieces =
            self.sealed.iter().map(|(chunk, _)| &chunk[..]).chain([&self.tail[self.tail_sent..]]);
        let mut count = 0;
        for (slice, piece) in slices.iter_mut().zip(pieces) {
            *slice = IoSlice::new(piece);
            count += 1;
        }
        socket.write(&slices[..count], is_last && count > self.sealed.len())
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some((chunk, cost)) = self.sealed.front_mut() {
            let taken = sent.min(chunk.len());
            chunk.advance(taken);
            sent -= taken;
            self.sealed_length -= taken;
            if !chunk.is_empty() {
                return;
            }
            self.sealed_cost -= *cost;
            self.sealed.pop_front();
        }
        self.tail_sent += sent;
        // A tail that is never quite emptied must not grow for ever.
        if self.tail_sent * 2 >= self.tail.len() {
            self.tail.drain(..std::mem::take(&mut self.tail_sent));
        }
    }
}
