//! Protocols as state machines: bytes and the time go in, and events, bytes and a deadline come out.
//! Nothing here has a socket or reads a clock.

pub(crate) mod h1;
#[cfg(feature = "websocket")]
pub(crate) mod websocket;

/// Why a protocol has stopped taking input.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stopped {
    /// What is left is of no use until more comes.
    NeedsMore,
    /// What is left can be offered again as it is.
    Paused,
}
