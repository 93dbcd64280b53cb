//! Server-sent events (WHATWG HTML 9.2).

use crate::message::Exchange;
use crate::push::fanout::{self, Hub, Subscriber};
use crate::stream::Writer;
use crate::{Outcome, Response, set_interval, set_timeout};
use bytes::Bytes;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

/// Proxies close a connection that is silent for 30 or 60 seconds.
const KEEP_ALIVE: Duration = Duration::from_secs(15);

const COMMENT: Bytes = Bytes::from_static(b":\n\n");

/// One server-sent event. Text converts into one that has only data.
///
/// ```
/// let event = rondel::Event::new("two\nlines").name("note").id("7");
/// ```
#[derive(Clone, Debug)]
pub struct Event {
    /// Whole lines, the data last.
    text: String,
    data_start: usize,
}

impl Event {
    /// An event with this data, which may have several lines.
    pub fn new(data: &str) -> Self {
        let lines = data.split("\r\n").flat_map(|text| text.split(['\r', '\n']));
        Self { text: lines.flat_map(|line| ["data: ", line, "\n"]).collect(), data_start: 0 }
    }

    /// An event whose data is `value` as JSON.
    #[cfg(feature = "json")]
    pub fn json<T: serde::Serialize + ?Sized>(value: &T) -> crate::Result<Self> {
        Ok(Self::new(&serde_json::to_string(value)?))
    }

    /// Sets the type that a page listens for. Line ends in it are left out.
    #[must_use]
    pub fn name(self, name: &str) -> Self {
        self.field("event", name)
    }

    /// Sets the id that a client sends as `Last-Event-ID` when it reconnects. Line ends in it are
    /// left out.
    #[must_use]
    pub fn id(self, id: impl std::fmt::Display) -> Self {
        self.field("id", &id.to_string())
    }

    /// Sets how long a client waits before it reconnects.
    #[must_use]
    pub fn retry(self, delay: Duration) -> Self {
        self.field("retry", &delay.as_millis().to_string())
    }

    /// Of two fields with one name, a client takes the later.
    fn field(mut self, name: &str, value: &str) -> Self {
        let line = format!("{name}: {}\n", value.replace(['\r', '\n', '\0'], ""));
        self.text.insert_str(self.data_start, &line);
        self.data_start += line.len();
        self
    }

    fn into_bytes(self) -> Bytes {
        (self.text + "\n").into()
    }
}

impl From<&str> for Event {
    fn from(data: &str) -> Self {
        Self::new(data)
    }
}

impl From<String> for Event {
    fn from(data: String) -> Self {
        Self::new(&data)
    }
}

/// An answer that is a stream of events. Clones write to the same stream, which ends when the last
/// is dropped, when the client leaves, or when the server shuts down.
#[derive(Clone)]
pub struct EventStream(Rc<Open>);

opaque_debug!(EventStream);

struct Open {
    writer: Writer,
    exchange: Rc<Exchange>,
    has_written: Cell<bool>,
    is_cut: Cell<bool>,
}

impl Drop for Open {
    fn drop(&mut self) {
        self.writer.end();
    }
}

impl Open {
    fn write(&self, events: Bytes) -> bool {
        self.has_written.set(true);
        self.writer.write(events)
    }
}

impl Subscriber for Open {
    fn backlog(&self) -> usize {
        self.writer.buffered()
    }

    fn deliver(&self, events: &Bytes) {
        self.write(events.clone());
    }

    fn cut(&self) {
        self.is_cut.set(true);
        self.exchange.cut();
    }
}

impl Response {
    /// Begins an answer of server-sent events. A comment is sent if it begins in silence, and every
    /// 15 seconds to keep it open.
    pub fn events(self) -> EventStream {
        let (writer, reader) = crate::stream::pipe();
        let response = (self.long_poll())
            .header("content-type", "text/event-stream")
            .header("cache-control", "no-cache")
            .header("x-accel-buffering", "no");
        let [ending, pinging] = [writer.clone(), writer.clone()];
        response.on_shutdown(move || {
            fanout::catch_up();
            ending.end();
        });
        let keep_alive = set_interval(KEEP_ALIVE, move |_| {
            if pinging.has_room() {
                pinging.write(COMMENT);
            }
        });
        writer.on_close(move || keep_alive.clear());
        let exchange = response.exchange.clone();
        response.send_live(reader);
        let open = Rc::new(Open {
            writer,
            exchange,
            has_written: Cell::new(false),
            is_cut: Cell::new(false),
        });
        // Firefox reports a stream as open only at the first byte of its body.
        let silent = Rc::downgrade(&open);
        set_timeout(Duration::ZERO, move || {
            if let Some(open) = silent.upgrade()
                && !open.has_written.get()
            {
                open.write(COMMENT);
            }
        });
        EventStream(open)
    }
}

impl EventStream {
    /// Sends an event, and returns whether there is room for more, as [`Writer::write`] does. A client
    /// that is 64 MiB behind is disconnected.
    pub fn send(&self, event: impl Into<Event>) -> bool {
        fanout::catch_up();
        !self.is_closed()
            && fanout::admits_more(&*self.0)
            && self.0.write(event.into().into_bytes())
    }

    /// Runs `callback` whenever it is time to send, as [`Writer::on_drain`] does. The stream then
    /// stays open until [`end`](Self::end).
    #[track_caller]
    pub fn on_drain<O: Outcome>(&self, mut callback: impl FnMut(&Self) -> O + 'static) {
        let events = self.clone();
        self.0.writer.on_drain(move |_| callback(&events));
    }

    /// Runs `callback` in the close phase, once nothing more can be sent.
    #[track_caller]
    pub fn on_close<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        self.0.writer.on_close(callback);
    }

    /// Whether nothing more can be sent.
    pub fn is_closed(&self) -> bool {
        self.0.is_cut.get() || self.0.writer.is_closed()
    }

    /// Ends the stream.
    pub fn end(&self) {
        fanout::catch_up();
        self.0.writer.end();
    }
}

/// Sends each event to many streams, formatting it once. Clones share their subscribers, across
/// loops and threads too. When the last is dropped, so are its streams, and they end.
///
/// A slow subscriber holds up nobody. Once it is 16 MiB behind it is disconnected, and a browser then
/// reconnects by itself.
///
/// ```
/// use rondel::{App, Broadcast};
///
/// let mut app = App::new();
/// let room = app.state(Broadcast::new());
/// app.get("/events", move |_req, res| room.get().subscribe(res.events()));
/// app.post("/say", move |req, res| {
///     room.get().send(req.text()?);
///     res.status(204).end();
///     Ok(())
/// });
/// ```
#[derive(Clone, Default)]
pub struct Broadcast(Arc<Hub>);

opaque_debug!(Broadcast);

impl Broadcast {
    /// A broadcast with no subscribers.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a stream, until it closes.
    pub fn subscribe(&self, stream: EventStream) {
        let subscription = self.0.subscribe("", stream.0.clone());
        stream.on_close(|| drop(subscription));
    }

    /// Sends an event to every subscriber.
    pub fn send(&self, event: impl Into<Event>) {
        self.0.publish("", &event.into().into_bytes());
    }

    /// How many subscribers there are.
    pub fn subscribers(&self) -> usize {
        self.0.subscribers("")
    }
}
