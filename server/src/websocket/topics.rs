//! Named groups of WebSockets.

use super::{Message, WebSocket};
use crate::proto::websocket::encode_start;
use crate::push::fanout::{self, Hub};
use std::sync::{Arc, LazyLock};

/// Named groups of WebSockets, on any loops. Keep it in a `static`, and publish from any thread.
///
/// A message is framed once, and all subscribers get a topic's messages in one order. A slow one
/// holds up nobody: once it is 16 MiB behind, it is cut.
///
/// ```
/// use rondel::websocket::Topics;
///
/// static PRICES: Topics = Topics::new();
///
/// let mut app = rondel::App::new();
/// app.get("/prices/{symbol}", |req, res| {
///     PRICES.subscribe(&req.param_str("symbol")?, &res.websocket(req)?);
///     Ok(())
/// });
/// std::thread::spawn(|| PRICES.publish("XAU", "2650.10"));
/// ```
#[derive(Default)]
pub struct Topics(LazyLock<Arc<Hub>>);

opaque_debug!(Topics);

impl Topics {
    /// No topics yet. One exists while it has subscribers.
    pub const fn new() -> Self {
        Self(LazyLock::new(Arc::default))
    }

    /// Adds a socket to a topic, until it closes. Adding it twice changes nothing.
    pub fn subscribe(&self, topic: &str, socket: &WebSocket) {
        if !socket.is_closed() {
            let mut subscriptions = socket.0.subscriptions.borrow_mut();
            let subscribe = || self.0.subscribe(topic, socket.0.clone());
            subscriptions.entry(self.key(topic)).or_insert_with(subscribe);
        }
    }

    /// Takes a socket out of a topic. It still gets what has been published so far.
    pub fn unsubscribe(&self, topic: &str, socket: &WebSocket) {
        fanout::catch_up();
        socket.0.subscriptions.borrow_mut().remove(&self.key(topic));
    }

    /// Sends a message to every subscriber of a topic.
    pub fn publish(&self, topic: &str, message: impl Into<Message>) {
        let message = message.into();
        let mut frame = Vec::with_capacity(message.bytes().len() + 10);
        encode_start(&message, &mut frame);
        frame.extend_from_slice(message.bytes());
        self.0.publish(topic, &frame.into());
    }

    /// How many subscribers a topic has, on all loops.
    pub fn subscribers(&self, topic: &str) -> usize {
        self.0.subscribers(topic)
    }

    fn key(&self, topic: &str) -> (usize, Box<str>) {
        (Arc::as_ptr(&self.0).addr(), topic.into())
    }
}
