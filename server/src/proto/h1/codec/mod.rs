//! The syntax of HTTP/1.1 and 1.0 (RFC 9112): bytes in, heads and body data out, and the reverse.

mod body;
mod encode;
mod head;
mod response;

pub use body::{BodyDecoder, Framing};
pub use encode::{
    CONTINUE, DateLine, Persistence, ResponseHead, encode_chunk_size, encode_last_chunk,
};
pub use head::{FieldSpace, Head, HeadDecoder, with_field_space};
#[cfg(feature = "client")]
pub use {encode::OutgoingHead, response::ReceivedHead};
