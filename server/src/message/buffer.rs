//! Memory for data that is arriving: a request's body, an upstream's, or a WebSocket message.

use bytes::Bytes;
use rondel_reactor::plumbing::memory::{Charge, charged, cost_of_buffer};

/// Up to this size, a buffer whose final size has been declared grows sixteen-fold.
const QUICK_GROWTH_LIMIT: usize = 1 << 20;
const LARGE: usize = 32 << 10;

/// It grows with what has really come, never on the strength of a declared length, and is charged to
/// the memory ledger.
#[derive(Default)]
pub(crate) struct BodyBuffer {
    bytes: Vec<u8>,
    charge: Charge,
    /// How much has been taken out so far.
    taken: u64,
}

impl BodyBuffer {
    #[cfg(any(feature = "client", feature = "websocket"))]
    pub fn as_slice(&self) -> &[u8] {
        &self.bytes
    }

    pub fn memory(&self) -> usize {
        self.charge.get()
    }

    /// How much has come in all.
    pub fn received(&self) -> u64 {
        self.taken + self.bytes.len() as u64
    }

    /// Makes room for `arriving` bytes, and for some of the `declared` ones, which include those.
    pub fn reserve(&mut self, arriving: usize, declared: Option<u64>) {
        let length = self.bytes.len();
        let needed = length + arriving;
        if needed <= self.bytes.capacity() {
            return;
        }
        let wanted = match declared {
            Some(declared) => {
                let generous = (needed * 16).min(QUICK_GROWTH_LIMIT).max(length * 2).max(needed);
                declared.min((generous - length) as u64) as usize
            }
            None => arriving.max(length),
        };
        if length + wanted >= LARGE {
            keep_freed_memory();
        }
        self.bytes.reserve_exact(wanted);
    }

    /// Lets `append` add to the bytes.
    pub fn fill<R>(&mut self, append: impl FnOnce(&mut Vec<u8>) -> R) -> R {
        let outcome = append(&mut self.bytes);
        self.charge.set(cost_of_buffer(self.bytes.capacity()));
        outcome
    }

    /// Takes what has come. It stays charged for as long as anybody keeps it.
    pub fn take(&mut self) -> Bytes {
        let mut bytes = std::mem::take(&mut self.bytes);
        if bytes.len() < bytes.capacity() / 2 {
            bytes.shrink_to_fit();
        }
        self.taken += bytes.len() as u64;
        self.charge.set(0);
        charged(bytes)
    }
}

/// glibc gives freed memory back as soon as there is twice the largest block that it has freed, and
/// large bodies then spend a tenth of their time on page faults. This makes that limit 16 MiB. It
/// waits for the first such body, since a table that grows then leaves its old copies resident.
fn keep_freed_memory() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    if cfg!(target_env = "gnu") {
        ONCE.call_once(|| drop(std::hint::black_box(Vec::<u8>::with_capacity(8 << 20))));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_declared_length_reserves_little_until_its_bytes_come() {
        let mut buffer = BodyBuffer::default();
        buffer.reserve(1, Some(1 << 30));
        buffer.fill(|bytes| bytes.push(0));
        assert_eq!(buffer.memory(), 16);

        buffer.reserve(99_999, Some(499_999));
        buffer.fill(|bytes| bytes.resize(100_000, 0));
        assert_eq!(buffer.memory(), 500_000);
    }
}
