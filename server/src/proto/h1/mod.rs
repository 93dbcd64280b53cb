//! HTTP/1.1 and 1.0.

mod body;
mod codec;
mod machine;
mod response;
#[cfg(test)]
mod tests;
mod turn;
mod wait;

pub(crate) use body::{BodyEncoder, Pumped, decode_body};
pub(crate) use codec::{BodyDecoder, DateLine, Framing, HeadDecoder, with_field_space};
#[cfg(feature = "client")]
pub(crate) use codec::{OutgoingHead, ReceivedHead};
pub(crate) use machine::{Machine, OUTPUT_HIGH_WATER};
pub(crate) use turn::Turn;
pub(crate) use wait::WaitingFor;
