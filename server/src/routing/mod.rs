//! From a method and a path to middleware and a handler.

mod chain;
mod router;
mod table;
mod task;

pub(crate) use chain::Endpoint;
pub use chain::Next;
pub use router::{Route, Router};
pub(crate) use table::Table;
pub use task::async_handler;
