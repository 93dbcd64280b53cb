//! From a method and a path to middleware and a handler.

mod build;
mod chain;
mod guard;
mod path;
mod pattern;
mod router;
mod table;
mod task;

#[cfg(feature = "files")]
pub(crate) use chain::Fallback;
pub use chain::Next;
pub(crate) use chain::{Endpoint, OwnStep};
#[cfg(feature = "client")]
pub(crate) use path::normalize_escapes;
pub use router::{Route, Router};
pub(crate) use table::{Routed, Table};
pub use task::async_handler;
