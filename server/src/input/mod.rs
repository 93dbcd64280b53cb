//! A request's parts as typed values. What does not fit gives a 4xx that names the field and cause.

mod accept;
pub(crate) mod coding;
#[cfg(feature = "cookies")]
mod cookies;
#[cfg(feature = "forms")]
mod fields;
#[cfg(feature = "forms")]
mod form;
pub(crate) mod forwarded;
#[cfg(feature = "json")]
mod json;
#[cfg(any(feature = "compression", feature = "text"))]
pub(crate) mod media_type;
#[cfg(feature = "multipart")]
pub(crate) mod multipart;
pub(crate) mod origin;
#[cfg(feature = "text")]
mod text;
mod url;

pub(crate) use coding::prepare_body;
#[cfg(any(feature = "client", feature = "websocket"))]
pub(crate) use json::from_json;
#[cfg(feature = "client")]
pub(crate) use text::text_of;
