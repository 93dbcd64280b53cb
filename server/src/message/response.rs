//! The handle with which a request is answered.

use super::body::Media;
use super::{Body, CloseReason, Exchange, Reply, Stage};
use crate::stream::{Reader, Writer, pipe};
use crate::{Error, Outcome, Result};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rondel_reactor::origin::{Kind, Origin};

use std::panic::Location;
use std::rc::Rc;

/// The means to answer one request, now or from any later callback.
///
/// Sending consumes it. Answering after the client has left is harmless. If it is dropped, the
/// answer is the error of the callback that dropped it, or else 500.
///
/// ```
/// # let mut app = rondel::App::new();
/// app.post("/notes", |_req, res| res.status(201).header("location", "/notes/7").json(&7));
/// ```
pub struct Response {
    pub(crate) exchange: Rc<Exchange>,
    ticket: u32,
}

opaque_debug!(Response);

impl Response {
    #[inline]
    pub(crate) fn new(exchange: Rc<Exchange>) -> Self {
        Self { ticket: exchange.ticket.get(), exchange }
    }

    /// Whether an answer can still reach the client: it has not left, and no error or timeout has
    /// answered it.
    #[inline]
    pub fn is_open(&self) -> bool {
        self.exchange.stage.get() == Stage::Open && self.exchange.ticket.get() == self.ticket
    }

    /// Applies `change` to the answer. If it fails, so does the request.
    #[track_caller]
    pub(crate) fn change(self, change: impl FnOnce(&mut Reply) -> Result<()>) -> Self {
        if self.is_open() {
            let result = change(&mut self.exchange.reply.borrow_mut());
            if let Err(error) = result {
                self.exchange.fail(Origin::current(), error.at(Location::caller()));
            }
        }
        self
    }

    /// Sets the status, which is 200 otherwise. One outside 200 to 599 makes the answer a 500.
    #[track_caller]
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn status(self, status: u16) -> Self {
        self.change(|reply| reply.set_status(status))
    }

    /// Sets a header, replacing earlier values. An invalid name, or a control character in the
    /// value, makes the answer a 500.
    ///
    /// The server writes `Date` and `Transfer-Encoding` itself. `Content-Length` declares the
    /// length of a stream, and `Connection: close` ends the connection after this answer.
    #[track_caller]
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn header(self, name: &str, value: impl AsRef<str>) -> Self {
        self.change(|reply| reply.set_header(name, value.as_ref()))
    }

    /// Adds a header, keeping earlier values.
    #[track_caller]
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn append_header(self, name: &str, value: impl AsRef<str>) -> Self {
        self.change(|reply| reply.append_header(name, value.as_ref()))
    }

    /// Answers with `body`. For HEAD, 204 and 304 the body is left out.
    #[inline(always)]
    pub fn send<'a>(self, body: impl Into<Body<'a>>) {
        let body = body.into();
        if self.is_open() {
            self.exchange.reply.borrow_mut().fill(body);
            self.finish();
        }
    }

    #[inline(always)]
    fn finish(self) {
        self.exchange.stage.set(Stage::Answered);
        self.exchange.wake();
    }

    /// Answers with no body.
    pub fn end(self) {
        self.send(());
    }

    /// Answers with a page. The text is sent as it is, so escape what users wrote.
    pub fn html<'a>(self, page: impl Into<Body<'a>>) {
        self.send(Body { media: Media::Html, ..page.into() });
    }

    /// Answers with `value` as JSON.
    #[cfg(feature = "json")]
    #[track_caller]
    pub fn json<T: serde::Serialize + ?Sized>(self, value: &T) {
        if !self.is_open() {
            return;
        }
        let mut buffer = std::mem::take(&mut self.exchange.reply.borrow_mut().buffer);
        match serde_json::to_writer(&mut buffer, value) {
            Ok(()) => self.send(Body::json(buffer)),
            Err(error) => self.fail(Error::new(error).context("cannot write the answer as JSON")),
        }
    }

    /// Answers with 302, unless a 3xx status has been set. Whatever cannot be in a URL is
    /// percent-encoded. If `location` comes from the client, check that it leads where you mean.
    pub fn redirect(self, location: &str) {
        const NOT_IN_URL: &AsciiSet =
            &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'\\').add(b'`');
        let location = utf8_percent_encode(location, NOT_IN_URL).to_string();
        let redirect = self.change(|reply| {
            if !(300..400).contains(&reply.status()) {
                reply.set_status(302)?;
            }
            reply.set_header("location", &location)
        });
        redirect.end();
    }

    /// Answers as if the callback had returned `error`. If the response is no longer
    /// [open](Self::is_open), the error is only logged.
    pub fn fail(self, error: Error) {
        if self.is_open() {
            self.exchange.fail(Origin::current(), error);
        } else if self.exchange.stage.get() != Stage::Suspended {
            super::failure::log_late(Origin::current(), &error);
        }
    }

    /// Begins an answer whose body is written piece by piece.
    ///
    /// If the writer fails or is dropped before its `end`, or a callback of this request fails,
    /// the connection is cut so that the client can tell. If the client leaves, the writer closes.
    ///
    /// ```
    /// # let mut app = rondel::App::new();
    /// app.get("/count", |_req, res| {
    ///     let mut numbers = 0..1_000_000;
    ///     res.header("content-type", "text/plain").stream().on_drain(move |out| {
    ///         if numbers.all(|n| out.write(format!("{n}\n"))) {
    ///             out.end();
    ///         }
    ///     });
    /// });
    /// ```
    #[track_caller]
    pub fn stream(self) -> Writer {
        let (writer, reader) = pipe();
        self.send_live(reader);
        writer
    }

    /// Sends a stream that this request's own callbacks write.
    pub(crate) fn send_live(self, stream: Reader) {
        if self.is_open() {
            self.exchange.extras().failure.is_live_stream = true;
        }
        self.send(stream);
    }

    /// Lets `hook` see and change the answer, whenever and however it is given, errors included.
    /// Hooks run in the reverse of the order in which they were added.
    #[track_caller]
    pub fn on_send<O: Outcome>(&self, hook: impl FnOnce(&mut Reply) -> O + 'static) {
        if self.is_open() {
            let hook = Box::new(|reply: &mut Reply| hook(reply).into_result());
            self.exchange.extras().hooks.on_send.push((Origin::here(Kind::Middleware), hook));
        }
    }

    /// Runs `callback` exactly once, in the close phase, when the answer has been written or no
    /// longer can be.
    #[track_caller]
    pub fn on_close<O: Outcome>(&self, callback: impl FnOnce(CloseReason) -> O + 'static) {
        let origin = Origin::here(Kind::Close);
        let callback = Box::new(|reason| callback(reason).into_result());
        let mut extras = self.exchange.extras();
        match extras.closed {
            Some(reason) => self.exchange.queue_close_callback(origin, callback, reason),
            None => extras.hooks.on_close.push((origin, callback)),
        }
    }

    /// Runs `callback` if the server begins to shut down before this answer is complete, so that a
    /// long poll or an endless stream can finish in good time.
    #[track_caller]
    pub fn on_shutdown<O: Outcome>(&self, callback: impl FnOnce() -> O + 'static) {
        if self.is_open() {
            let callback = Box::new(|| callback().into_result());
            self.exchange.extras().hooks.on_shutdown.push((Origin::here(Kind::Close), callback));
            self.exchange.wake();
        }
    }

    /// Takes the client's FIN as leaving. Otherwise it may only have finished sending, so its
    /// answer is still written, and a long poll would not learn that it has gone.
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn long_poll(self) -> Self {
        self.exchange.extras().departure.takes_fin_as_leaving = true;
        self.exchange.wake();
        self
    }

    #[cold]
    fn abandon(&self) {
        self.exchange.extras().failure.dropped_in = Some(Origin::current());
        self.exchange.stage.set(Stage::Dropped);
        self.exchange.wake();
    }
}

impl Drop for Response {
    #[inline]
    fn drop(&mut self) {
        if self.is_open() {
            self.abandon();
        }
    }
}
