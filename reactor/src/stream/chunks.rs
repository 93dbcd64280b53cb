//! The chunks that wait in a stream, at close to the cost of their bytes.
//!
//! A chunk of ten bytes costs a hundred to keep by itself. So once a few are waiting, small ones are
//! copied into one buffer, with their lengths beside it so that each can still be read as it was written.

use crate::budget::memory::{Charge, cost_of};
use bytes::{Bytes, BytesMut};
use std::collections::VecDeque;

/// With this many waiting, the reader is not taking each chunk as it comes.
const FEW: usize = 8;
const SMALL: usize = u8::MAX as usize;
const RUN_SIZE: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Chunks {
    /// Each with what has been charged for it.
    entries: VecDeque<(Entry, usize)>,
    length: usize,
    /// How many bytes have been taken in all.
    taken: u64,
    charge: Charge,
}

enum Entry {
    Single(Bytes),
    Run(Box<Run>),
}

struct Run {
    bytes: BytesMut,
    lengths: VecDeque<u8>,
}

impl Chunks {
    /// How many bytes wait.
    pub fn len(&self) -> usize {
        self.length
    }

    pub fn taken(&self) -> u64 {
        self.taken
    }

    #[cfg(test)]
    fn memory(&self) -> usize {
        self.charge.get()
    }

    pub fn push(&mut self, chunk: Bytes) {
        self.length += chunk.len();
        if self.entries.len() < FEW || chunk.len() > SMALL {
            let cost = cost_of(&chunk);
            return self.push_entry(Entry::Single(chunk), cost);
        }
        if let Some((Entry::Run(run), _)) = self.entries.back_mut()
            && run.bytes.len() + chunk.len() <= run.bytes.capacity()
        {
            run.bytes.extend_from_slice(&chunk);
            run.lengths.push_back(chunk.len() as u8);
            return;
        }
        // A run that follows a large chunk may stay short, so only a run after a run has full size.
        let follows_run = matches!(self.entries.back(), Some((Entry::Run(_), _)));
        let size = if follows_run { RUN_SIZE } else { SMALL };
        let mut run = Run { bytes: BytesMut::with_capacity(size), lengths: VecDeque::new() };
        run.bytes.extend_from_slice(&chunk);
        run.lengths.push_back(chunk.len() as u8);
        // Its lengths take at most as much again as its bytes.
        self.push_entry(Entry::Run(Box::new(run)), 2 * size);
    }

    fn push_entry(&mut self, entry: Entry, cost: usize) {
        self.charge.set(self.charge.get() + cost);
        self.entries.push_back((entry, cost));
    }

    /// The next chunk, as it was written.
    pub fn pop(&mut self) -> Option<Bytes> {
        if let Some((Entry::Run(run), _)) = self.entries.front_mut()
            && run.lengths.len() > 1
            && let Some(length) = run.lengths.pop_front()
        {
            let chunk = run.bytes.split_to(length.into()).freeze();
            return Some(self.count_taken(chunk));
        }
        self.pop_joined()
    }

    /// The next chunk, with any small ones that share its buffer.
    pub fn pop_joined(&mut self) -> Option<Bytes> {
        let (entry, cost) = self.entries.pop_front()?;
        self.charge.set(self.charge.get() - cost);
        if self.entries.is_empty() {
            self.entries.shrink_to(4 * FEW);
        }
        Some(self.count_taken(match entry {
            Entry::Single(chunk) => chunk,
            Entry::Run(run) => run.bytes.freeze(),
        }))
    }

    fn count_taken(&mut self, chunk: Bytes) -> Bytes {
        self.length -= chunk.len();
        self.taken += chunk.len() as u64;
        chunk
    }

    /// Discards what waits.
    pub fn clear(&mut self) {
        *self = Self { taken: self.taken, ..Self::default() };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn small_chunks_cost_little_more_than_their_bytes_and_keep_their_bounds() {
        let written = Vec::from_iter((0..20_000).map(|n| Bytes::from(format!("{n}\n"))));
        let mut chunks = Chunks::default();
        written.iter().for_each(|chunk| chunks.push(chunk.to_vec().into()));
        assert!(chunks.memory() < 3 * chunks.len());
        assert!(std::iter::from_fn(|| chunks.pop()).eq(written));
        assert_eq!((chunks.len(), chunks.memory()), (0, 0));
    }
}
