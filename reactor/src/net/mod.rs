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
//!
//! A [`Stream`] is the convenient form of a connection. A protocol that must hold a great many
//! cheaply takes each [`Incoming`] as a bare [`Socket`], and gives them all one [`Watcher`].

mod bound;
mod connect;
mod listener;
mod socket;
mod stream;
#[cfg(feature = "tls")]
mod tls;
mod wire;
mod write_queue;

pub use crate::event_loop::poller::{Readiness, SocketWaker, Watcher};
pub use bound::Bound;
pub use connect::{Connector, connect, connect_unix};
pub use listener::{Incoming, Listener, listen, listen_unix};
pub use socket::{Socket, with_read_buffer};
pub use stream::{Connection, Stream};
pub use write_queue::WriteQueue;

use crate::event_loop::Loop;
use std::marker::PhantomData;
use std::net::IpAddr;

/// While one exists, an error that nobody handles is logged and the loop goes on. A server holds
/// one, so that a mistake in the background does not end the service.
pub struct Service(PhantomData<*const ()>);

impl Service {
    /// Marks this thread's loop as running a service.
    #[must_use]
    pub fn start() -> Self {
        Loop::with(|this| this.services.update(|count| count + 1));
        Self(PhantomData)
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        Loop::try_with(|this| this.services.update(|count| count - 1));
    }
}

/// An IP address, with or without the brackets that IPv6 has in a URL.
pub(crate) fn ip_literal(host: &str) -> Option<IpAddr> {
    host.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(host).parse().ok()
}
