//! The only layer that touches a socket.
//!
//! A [`Wire`] moves bytes for any protocol. A `Connection` is all that an idle client costs, and while
//! it has HTTP to do, it borrows a `Session`. The `Table` holds a server's connections, and a
//! [`Service`] adds the policies for a server under pressure: `scheduler`, `crowding` and `eviction`.

mod connection;
mod context;
mod crowding;
mod eviction;
mod file;
mod scheduler;
mod service;
mod session;
mod table;
mod upgraded;
mod wire;

pub(crate) use context::Capacity;
pub(crate) use service::Service;
pub(crate) use table::OnDisconnect;
#[cfg(feature = "websocket")]
pub(crate) use upgraded::{Conditions, Next, Protocol, Upgraded};
#[cfg(any(feature = "client", feature = "websocket"))]
pub(crate) use wire::{Arrival, Input, Wire};
