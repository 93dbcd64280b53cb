//! rustls between a socket and its user.

use super::raw::{RawSocket, length};
use std::io::{self, ErrorKind, IoSlice, Read, Write};

/// More than the largest record, of which part may be left from the last read.
const RECORD_ROOM: usize = 20 << 10;
/// What is encrypted ahead of the socket, and so goes in one system call.
const CIPHERTEXT_LIMIT: usize = 144 << 10;
/// The types that a first record can have: an alert, or a handshake (RFC 8446 5.1).
const FIRST_RECORDS: [u8; 2] = [21, 22];

pub(super) struct Tls {
    pub session: rustls::Connection,
    /// Bytes at the front of the user's output that are encrypted already. They are reported as
    /// taken only as they leave, so that an empty queue above means that all has been sent.
    owed: usize,
    has_heard: bool,
    is_ending: bool,
    has_ended: bool,
}

impl Tls {
    pub fn new(mut session: rustls::Connection) -> Self {
        session.set_buffer_limit(Some(CIPHERTEXT_LIMIT));
        Self { session, owed: 0, has_heard: false, is_ending: false, has_ended: false }
    }

    pub fn owed(&self) -> usize {
        self.owed
    }

    pub fn read(&mut self, raw: &mut RawSocket, buffer: &mut [u8]) -> io::Result<Option<usize>> {
        if self.has_ended {
            return Ok(Some(0));
        }
        assert!(buffer.len() > RECORD_ROOM, "reading TLS takes the buffer of `with_read_buffer`");
        let was_handshaking = self.session.is_handshaking();
        let plain = match raw.read(&mut buffer[RECORD_ROOM..])? {
            None => Ok(0),
            Some(0) => return Err(cut_short()),
            Some(count) => self.decrypt(buffer, RECORD_ROOM + count),
        };
        raw.state.writable |= was_handshaking;
        // Tickets can share a write with the answer, and a write under way counts its own progress.
        let is_for_a_write = plain.as_ref().is_ok_and(|&plain| plain > 0 || self.owed > 0);
        let flushed = if is_for_a_write { Ok(0) } else { self.flush(raw) };
        let (plain, _) = (plain?, flushed?);
        raw.state.readable |= self.has_ended;
        raw.state.read_closed |= self.has_ended;
        Ok((plain > 0 || self.has_ended).then_some(plain))
    }

    /// Decrypts `buffer[RECORD_ROOM..end]` to the buffer's front, where it never catches up with
    /// what is still to be read.
    fn decrypt(&mut self, buffer: &mut [u8], end: usize) -> io::Result<usize> {
        let is_first = !std::mem::replace(&mut self.has_heard, true);
        if is_first && !FIRST_RECORDS.contains(&buffer[RECORD_ROOM]) {
            return Err(io::Error::new(ErrorKind::Unsupported, "the peer does not speak TLS"));
        }
        let (mut plain, mut start) = (0, RECORD_ROOM);
        while start < end && !self.has_ended {
            start += self.session.read_tls(&mut &buffer[start..end])?;
            let state = self.session.process_new_packets();
            let state = state.map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            let count = state.plaintext_bytes_to_read();
            self.session.reader().read_exact(&mut buffer[plain..plain + count])?;
            plain += count;
            self.has_ended = state.peer_has_closed();
        }
        Ok(plain)
    }

    #[inline(never)]
    pub fn write(
        &mut self,
        raw: &mut RawSocket,
        slices: &[IoSlice<'_>],
        is_last: bool,
    ) -> io::Result<usize> {
        if self.session.is_handshaking() {
            self.flush(raw)?;
            raw.state.writable = false;
            return Ok(0);
        }
        if self.owed == 0 {
            self.owed = self.session.writer().write_vectored(slices)?;
            if is_last && self.owed == length(slices) {
                self.end();
            }
        }
        let sent = self.flush(raw)?;
        let taken = if self.session.wants_write() {
            sent.min(self.owed.saturating_sub(1))
        } else {
            self.owed
        };
        self.owed -= taken;
        Ok(taken)
    }

    /// Tells the peer that nothing is missing, if the socket can take that now.
    pub fn finish(&mut self, raw: &mut RawSocket) -> io::Result<()> {
        if self.owed == 0 && !self.session.is_handshaking() {
            self.end();
            self.flush(raw)?;
        }
        Ok(())
    }

    fn end(&mut self) {
        self.session.send_close_notify();
        self.is_ending = true;
    }

    fn flush(&mut self, raw: &mut RawSocket) -> io::Result<usize> {
        let mut sent = 0;
        while self.session.wants_write() && raw.state.writable {
            sent += self.session.write_tls(&mut Sending(raw, self.is_ending))?;
        }
        Ok(sent)
    }
}

fn cut_short() -> io::Error {
    io::Error::new(ErrorKind::UnexpectedEof, "the peer closed without ending its TLS session")
}

/// A socket, and whether FIN will follow.
struct Sending<'a>(&'a mut RawSocket, bool);

impl Write for Sending<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        self.0.write(slices, self.1)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
