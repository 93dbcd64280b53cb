//! What a server or a protocol is built from. A program that only uses the loop needs none of it.
//!
//! A protocol that must hold a great many connections cheaply takes each [`Incoming`] as a bare
//! [`Socket`], and gives them all one [`Watcher`].

pub use crate::budget::{descriptors, memory};
pub use crate::callback::panics::{PanicRecorder, drop_contained};
pub use crate::callback::route_errors;
pub use crate::event_loop::poller::{Readiness, SocketWaker, Watcher};
pub use crate::event_loop::threads::is_running;
pub use crate::fs::draft::discard_drafts;
pub use crate::fs::read::CheckedRange;
#[cfg(target_os = "linux")]
pub use crate::fs::splice::Splice;
pub use crate::fs::version::Version;
pub use crate::health::histogram::{Counter, Histogram};
pub use crate::health::recent::Recent;
pub use crate::net::listener::Incoming;
pub use crate::net::service::Service;
pub use crate::net::socket::{Socket, with_read_buffer};
pub use crate::net::write_queue::WriteQueue;
pub use crate::pool::transfers::{
    compression_backlog, offload_compression, offload_transfer, outstanding,
};

pub mod cancel {
    //! Dropping the work of an [owner](crate::origin::Context::owner) that nobody waits for any more.

    pub use crate::cancel::{Cancel, Scope, track};
    pub use crate::pool::waiting::{
        cancel_waiting_jobs, has_waiting_jobs, serve_newest_first, serves_newest_first,
    };
    pub use crate::promise::{Shielded, shield};
}
