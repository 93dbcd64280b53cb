//! TCP and Unix sockets.
//!
//! ```
//! use rondel_reactor::net;
//!
//! let listener = net::listen("127.0.0.1:0", |stream| stream.reader.pipe(stream.writer))?;
//!
//! let client = net::connect(&listener.local_addr()?.to_string()).wait()?;
//! client.writer.write("echo");
//! client.writer.end();
//! assert_eq!(client.reader.collect(100).wait()?, b"echo");
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

mod bound;
mod connect;
pub(crate) mod listener;
mod raw;
pub(crate) mod service;
pub(crate) mod socket;
mod stream;
#[cfg(feature = "tls")]
mod tls;
pub(crate) mod write_queue;

pub use bound::Bound;
pub use connect::{Connector, connect, connect_unix};
pub use listener::{Listener, listen, listen_unix};
pub use stream::{Connection, Stream};

use crate::plumbing::{Readiness, Socket, Watcher, WriteQueue, with_read_buffer};
use std::net::IpAddr;

/// An IP address, with or without the brackets that IPv6 has in a URL.
pub(crate) fn ip_literal(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host).parse().ok()
}
