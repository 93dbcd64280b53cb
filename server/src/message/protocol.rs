//! What an answer of 101 gives its connection to.

use crate::Limits;
use crate::metrics::{Ending, LoopStats};
use crate::time::Time;
use rondel_reactor::plumbing::Socket;

/// What one connection has added to its service's count of buffered bytes.
#[derive(Default)]
pub(crate) struct Account {
    pub bytes: usize,
    pub last_progress: Time,
}

/// One allocation, since a broadcast finds each subscriber's out of the cache.
pub(crate) struct Switched<P: ?Sized = dyn Protocol> {
    pub account: Account,
    pub protocol: P,
}

/// What a connection speaks after HTTP. It is dropped when the connection closes, or if the answer
/// is never sent.
pub(crate) trait Protocol {
    /// Takes what the client sent behind its request.
    fn begin(&mut self, input: &[u8]);

    /// Does a turn's work, and says when the next is due if nothing happens. An error closes the
    /// connection.
    fn serve(&mut self, turn: &mut Turn) -> Result<Time, Ending>;

    /// The memory that the client makes the server hold.
    fn buffered_bytes(&self) -> usize;
}

#[cfg_attr(not(feature = "websocket"), expect(dead_code, reason = "it is the only protocol"))]
pub(crate) struct Turn<'a> {
    pub socket: &'a mut Socket,
    pub limits: &'a Limits,
    pub stats: &'a LoopStats,
    pub is_shutting_down: bool,
    /// The deadline had passed before this turn, and the socket will be tried whatever poll said.
    pub is_overdue: bool,
    /// To be set if any bytes move.
    pub has_progressed: bool,
}
