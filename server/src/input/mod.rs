//! A request's parts as typed values. What does not fit gives a 4xx that names the field and cause.

mod accept;
#[cfg(feature = "cookies")]
mod cookies;
#[cfg(feature = "forms")]
mod form;
pub(crate) mod forwarded;
#[cfg(feature = "json")]
mod json;
#[cfg(feature = "multipart")]
pub(crate) mod multipart;
pub(crate) mod origin;
#[cfg(feature = "text")]
mod text;
mod url;

#[cfg(any(feature = "client", feature = "websocket"))]
pub(crate) use json::from_json;
#[cfg(feature = "client")]
pub(crate) use text::text_of;

/// An error with this status, for a value that serde could not fill.
#[cfg(any(feature = "forms", feature = "json"))]
#[track_caller]
fn unfit<E: std::fmt::Display>(
    status: u16,
    what: &str,
    error: &serde_path_to_error::Error<E>,
) -> crate::Error {
    let field = match error.path().to_string().trim_end_matches(['.', '?']) {
        "" => String::new(),
        path => format!("{path}: "),
    };
    crate::Error::with_status(status, format!("{what}: {field}{}", error.inner()))
}
