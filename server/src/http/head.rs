//! A request's head, as any protocol hands it over.

use super::{Method, Target};

/// A name and a value, as they lie in the protocol's buffer.
pub type Field<'a> = httparse::Header<'a>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    Http10,
    Http11,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BodyLength {
    /// It is 0 for a request that has no body.
    Known(u64),
    Unknown,
}

/// The flags repeat what the fields say. A protocol sees each field as it parses, so setting them
/// there spares the usual request a second pass.
#[derive(Clone, Copy)]
pub struct RequestHead<'a> {
    pub method: Method,
    pub method_name: &'a str,
    pub target_text: &'a str,
    pub target: Target,
    pub version: Version,
    pub fields: &'a [Field<'a>],
    pub body: BodyLength,
    pub expects_continue: bool,
    /// It has `Content-Encoding` or `Content-Range`, so its body may not be the content itself.
    pub qualifies_body: bool,
    /// It has `Range`, or a field that begins with `If-`.
    pub is_conditional: bool,
    /// It asks for another protocol, and nothing about it stands in the way (RFC 9110 7.8).
    pub may_upgrade: bool,
}
