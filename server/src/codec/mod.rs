//! HTTP/1.1 and 1.0 on the wire (RFC 9112): bytes in, heads and body data out, and the reverse.
//! Nothing here has a socket or a clock.

mod body;
mod encode;
mod head;
mod response;

pub use body::{BodyDecoder, Framing};
pub use encode::{
    CONTINUE, DateLine, LAST_CHUNK, Persistence, ResponseHead, encode_chunk_size, reason,
};
pub use head::{FieldSpace, Head, HeadDecoder, Method, Target, is_host, with_field_space};
#[cfg(feature = "client")]
pub use {encode::RequestHead, response::ReceivedHead};

/// Why a message cannot be read. The connection cannot be used after one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    Malformed(&'static str),
    TargetTooLong,
    HeadTooLarge,
    TooManyFields,
    BodyTooLarge(u64),
    Unsupported(u16, &'static str),
}

impl Refusal {
    pub fn status(self) -> u16 {
        match self {
            Self::Malformed(_) => 400,
            Self::BodyTooLarge(_) => 413,
            Self::TargetTooLong => 414,
            Self::HeadTooLarge | Self::TooManyFields => 431,
            Self::Unsupported(status, _) => status,
        }
    }
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Malformed(why) | Self::Unsupported(_, why) => f.write_str(why),
            Self::TargetTooLong => f.write_str("the request's target is too long"),
            Self::HeadTooLarge => f.write_str("the header fields are too large"),
            Self::TooManyFields => f.write_str("there are too many header fields"),
            Self::BodyTooLarge(limit) => write!(f, "the body is larger than {limit} bytes"),
        }
    }
}

impl std::error::Error for Refusal {}

/// The members of a comma-separated field value, without blanks or empty ones.
pub fn list(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|&byte| byte == b',').map(<[u8]>::trim_ascii).filter(|member| !member.is_empty())
}

/// A set of bytes: letters, digits and these signs.
const fn alphanumeric_or(signs: &[u8]) -> [bool; 256] {
    let (mut set, mut index) = ([false; 256], 0);
    while index < 256 {
        set[index] = (index as u8).is_ascii_alphanumeric();
        index += 1;
    }
    while index - 256 < signs.len() {
        set[signs[index - 256] as usize] = true;
        index += 1;
    }
    set
}

/// Whether `text` can be a method or a field's name (RFC 9110 5.6.2).
pub fn is_token(text: &str) -> bool {
    static TOKEN: [bool; 256] = alphanumeric_or(b"!#$%&'*+-.^_`|~");
    !text.is_empty() && text.bytes().all(|byte| TOKEN[usize::from(byte)])
}

/// Whether `byte` can be in a field's value (RFC 9110 5.5).
pub fn is_field_byte(byte: u8) -> bool {
    byte == b'\t' || !byte.is_ascii_control()
}
