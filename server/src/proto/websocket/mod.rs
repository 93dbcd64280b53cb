//! WebSocket (RFC 6455), once the handshake is over.

mod frames;
mod machine;
mod message;

pub(crate) use frames::{Received, encode_close, encode_ping, encode_pong, encode_start};
pub(crate) use machine::{Machine, Reading, Settings, Writing};
pub use message::{Close, Message};
