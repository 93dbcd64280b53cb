//! What every version of HTTP shares (RFC 9110).

mod head;
mod method;
mod refusal;
mod syntax;
mod target;

pub use head::{BodyLength, RequestHead, Version};
pub use method::Method;
pub use refusal::Refusal;
pub use syntax::{is_field_byte, is_host, is_token, list};
pub use target::Target;

/// The usual name of a status, or nothing if it has none.
pub fn reason(status: u16) -> &'static str {
    ::http::StatusCode::from_u16(status).ok().and_then(|code| code.canonical_reason()).unwrap_or("")
}
