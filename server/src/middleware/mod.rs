//! Middleware that comes with Rondel. Give each to [`Router::wrap`](crate::Router::wrap).
//!
//! ```
//! use rondel::middleware::{Cors, access_log, request_ids};
//!
//! let mut app = rondel::App::new();
//! app.wrap(request_ids());
//! app.wrap(access_log(std::io::stdout())?);
//! app.wrap(Cors::allow(["https://app.example"]).middleware());
//! # Ok::<(), rondel::Error>(())
//! ```

#[cfg(feature = "access-log")]
mod access_log;
#[cfg(feature = "compression")]
mod compression;
mod cors;
mod request_id;
mod shed;

pub use crate::message::RequestId;
#[cfg(feature = "access-log")]
pub use access_log::access_log;
#[cfg(feature = "compression")]
pub use compression::compression;
pub use cors::Cors;
pub use request_id::request_ids;
pub use shed::shed_load;
