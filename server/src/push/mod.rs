//! Sending to clients that wait: server-sent events, and one message to many subscribers.

mod events;
pub(crate) mod fanout;

pub use events::{Broadcast, Event, EventStream};
