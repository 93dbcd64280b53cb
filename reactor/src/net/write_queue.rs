use super::Socket;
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
    sealed: VecDeque<Bytes>,
    sealed_length: usize,
    tail: Vec<u8>,
    tail_sent: usize,
}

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

    /// Adds a chunk that is also wanted elsewhere, and returns how many bytes were copied.
    pub fn push_shared(&mut self, chunk: &Bytes) -> usize {
        if chunk.len() >= COPY_LIMIT || (self.is_empty() && !chunk.is_empty()) {
            self.push_uncopied(chunk.clone());
            return 0;
        }
        self.tail.extend_from_slice(chunk);
        chunk.len()
    }

    fn push_uncopied(&mut self, chunk: Bytes) {
        self.seal_tail();
        self.sealed_length += chunk.len();
        self.sealed.push_back(chunk);
    }

    fn seal_tail(&mut self) {
        let unsent = &self.tail[self.tail_sent..];
        if !unsent.is_empty() {
            self.sealed_length += unsent.len();
            self.sealed.push_back(Bytes::copy_from_slice(unsent));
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
                Some(only) if only.len() == self.len() => {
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
            self.sealed.iter().map(|chunk| &chunk[..]).chain([&self.tail[self.tail_sent..]]);
        let count =
            slices.iter_mut().zip(pieces).map(|(to, from)| *to = IoSlice::new(from)).count();
        socket.write(&slices[..count], is_last && count > self.sealed.len())
    }

    fn advance(&mut self, mut sent: usize) {
        while let Some(chunk) = self.sealed.front_mut() {
            let taken = sent.min(chunk.len());
            chunk.advance(taken);
            (sent, self.sealed_length) = (sent - taken, self.sealed_length - taken);
            if !chunk.is_empty() {
                return;
            }
            self.sealed.pop_front();
        }
        self.tail_sent += sent;
        // A tail that is never quite emptied must not grow for ever.
        if self.tail_sent * 2 >= self.tail.len() {
            self.tail.drain(..std::mem::take(&mut self.tail_sent));
        }
    }
}
