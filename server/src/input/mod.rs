//! A request's parts as typed values. What does not fit gives a 4xx that names the field and cause.

mod accept;
#[cfg(feature = "cookies")]
mod cookies;
mod form;
pub(crate) mod forwarded;
mod json;
#[cfg(feature = "multipart")]
pub(crate) mod multipart;
pub(crate) mod origin;
mod text;
mod url;

#[cfg(any(feature = "client", feature = "websocket"))]
pub(crate) use json::from_json;
#[cfg(feature = "client")]
pub(crate) use text::text_of;

use crate::Error;

/// An error with this status, for a value that serde could not fill.
#[track_caller]
fn unfit<E: std::fmt::Display>(
    status: u16,
    what: &str,
    error: &serde_path_to_error::Error<E>,
) -> Error {
    let field = match error.path().to_string().trim_end_matches(['.', '?']) {
        "" => String::new(),
        path => format!("{path}: "),
    };
    Error::with_status(status, format!("{what}: {field}{}", error.inner()))
}
