//! Testing an app in process, with no port.
//!
//! ```
//! use rondel::testing::TestClient;
//! use rondel::time::TestClock;
//! use rondel::{App, set_timeout};
//! use std::time::Duration;
//!
//! let mut app = App::new();
//! app.get("/later", |_req, res| {
//!     set_timeout(Duration::from_secs(30), || res.send("done"));
//! });
//!
//! let _clock = TestClock::start(); // the 30 seconds pass at once
//! let client = TestClient::new(app)?;
//! let answer = client.get("/later").send()?;
//! assert_eq!((answer.status(), answer.text()), (200, "done"));
//! # Ok::<(), rondel::Error>(())
//! ```

mod panics;
#[cfg(feature = "websocket")]
mod socket;

#[cfg(feature = "websocket")]
pub use socket::TestSocket;

use crate::http::Method;
use crate::message::Headers;
use crate::net::{Connection, Stream};
use crate::proto::h1::{BodyDecoder, Framing, HeadDecoder, with_field_space};
use crate::stream::Reader;
use crate::{App, Error, Promise, Result, Server, health, spawn};
use bytes::Bytes;
use panics::Panics;
use rondel_reactor::plumbing::Incoming;
use std::rc::Rc;
use std::time::Duration;

/// Sends requests to an app on this thread's loop, through the same code as a real client's.
///
/// If a callback or a pool job panics, as when an assertion fails in it, so does the test: at the
/// next response, or when the client is dropped.
pub struct TestClient {
    server: Server,
    panics: Rc<Panics>,
}

opaque_debug!(TestClient);

impl TestClient {
    /// Starts `app`.
    #[track_caller]
    pub fn new(app: App) -> Result<Self> {
        Ok(Self { server: app.start()?, panics: Rc::new(Panics::watch()) })
    }

    /// Lets callbacks panic with a message that contains `text`. The test then fails if none has by
    /// the time that the client is dropped.
    ///
    /// ```
    /// let mut app = rondel::App::new();
    /// app.get("/", |_req, _res| -> () { panic!("out of cheese") });
    ///
    /// let client = rondel::testing::TestClient::new(app)?;
    /// client.expect_panic("cheese");
    /// assert_eq!(client.get("/").send()?.status(), 500);
    /// # Ok::<(), rondel::Error>(())
    /// ```
    pub fn expect_panic(&self, text: &str) {
        self.panics.expect(text);
    }

    /// Begins a GET request.
    pub fn get(&self, target: &str) -> TestRequest<'_> {
        self.request("GET", target)
    }

    /// Begins a POST request.
    pub fn post(&self, target: &str) -> TestRequest<'_> {
        self.request("POST", target)
    }

    /// Begins a request with any method.
    pub fn request(&self, method: &str, target: &str) -> TestRequest<'_> {
        let line = format!("{method} {target} HTTP/1.1\r\n");
        TestRequest {
            client: self,
            method: Method::of(method),
            line,
            headers: Headers::default(),
            body: Bytes::new(),
        }
    }

    /// A connection to the app, for sending bytes of your own.
    pub fn connect(&self) -> Result<Stream> {
        let (ours, theirs) = Incoming::pair()?;
        self.server.adopt(theirs)?;
        Ok(ours.into_stream()?)
    }

    /// The server, to shut it down.
    pub fn server(&self) -> &Server {
        &self.server
    }
}

impl Drop for TestClient {
    fn drop(&mut self) {
        self.server.abort();
        if !std::thread::panicking() {
            self.panics.conclude();
        }
    }
}

/// A request being put together. Each goes on a connection of its own.
#[must_use = "nothing is sent until `send`, `open` or `start` is called"]
pub struct TestRequest<'a> {
    client: &'a TestClient,
    method: Method,
    line: String,
    headers: Headers,
    body: Bytes,
}

opaque_debug!(TestRequest<'a>);

impl TestRequest<'_> {
    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push(name, value.as_bytes());
        self
    }

    /// Sends a token as `Authorization: Bearer`.
    pub fn bearer(self, token: &str) -> Self {
        self.header("authorization", &format!("Bearer {token}"))
    }

    /// Sets the body.
    pub fn body(self, body: impl Into<Bytes>) -> Self {
        Self { body: body.into(), ..self }
    }

    /// Sets the body to `value` as JSON, and the type to match.
    ///
    /// # Panics
    /// If the value cannot be JSON.
    #[cfg(feature = "json")]
    #[track_caller]
    pub fn json<T: serde::Serialize + ?Sized>(self, value: &T) -> Self {
        let json = serde_json::to_vec(value).expect("the request's body can be JSON");
        self.header("content-type", "application/json").body(json)
    }

    /// Sends the request, and runs the loop until all of the answer has come.
    ///
    /// # Errors
    /// If the answer is cut short.
    #[track_caller]
    pub fn send(self) -> Result<TestResponse> {
        let mut response = self.open()?;
        while response.next_chunk()?.is_some() {}
        Ok(response)
    }

    /// Sends the request, and runs the loop until the answer's head has come.
    #[track_caller]
    pub fn open(self) -> Result<TestResponse> {
        let client = self.client;
        let response = self.start().wait();
        client.panics.check();
        response
    }

    /// Sends the request without running the loop. The promise resolves with the answer's head.
    pub fn start(mut self) -> Promise<TestResponse> {
        let stream = self.client.connect();
        if self.headers.get("host").is_none() {
            self.headers.push("host", b"localhost");
        }
        if !self.body.is_empty() && self.headers.get("transfer-encoding").is_none() {
            self.headers.push("content-length", self.body.len().to_string().as_bytes());
        }
        let head = [self.line.as_bytes(), self.headers.as_bytes(), b"\r\n"].concat();
        let (method, body, panics) = (self.method, self.body, self.client.panics.clone());
        spawn(async move {
            let stream = stream?;
            stream.writer.write(head);
            stream.writer.write(body);
            TestResponse::receive(stream, method, panics).await
        })
    }
}

/// An answer. Dropping it closes its connection, as a client that leaves does.
pub struct TestResponse {
    status: u16,
    headers: Headers,
    body: Vec<u8>,
    /// What has come and has not been decoded.
    input: Bytes,
    decoder: BodyDecoder,
    framing: Framing,
    reader: Option<Reader>,
    #[cfg_attr(
        not(feature = "websocket"),
        expect(dead_code, reason = "dropping it would send FIN")
    )]
    writer: crate::stream::Writer,
    _open: Closing,
    panics: Rc<Panics>,
}

opaque_debug!(TestResponse);

struct Closing(Connection);

impl Drop for Closing {
    fn drop(&mut self) {
        self.0.close();
    }
}

impl TestResponse {
    async fn receive(
        Stream { mut reader, writer, connection }: Stream,
        method: Method,
        panics: Rc<Panics>,
    ) -> Result<Self> {
        let (mut input, closing) = (Vec::new(), Closing(connection));
        let mut heads = HeadDecoder::default();
        loop {
            let head = with_field_space(1024, |space| {
                let head = heads.decode_response(&input, space, usize::MAX, method);
                head.map(|head| {
                    head.map(|it| (it.length, it.status, it.fields.iter().collect(), it.framing))
                })
            })?;
            match head {
                Some((length, 100 | 102..200, ..)) => drop(input.drain(..length)),
                Some((length, status, headers, framing)) => {
                    return Ok(Self {
                        status,
                        headers,
                        body: Vec::new(),
                        input: input.split_off(length).into(),
                        decoder: BodyDecoder::new(framing, u64::MAX),
                        framing,
                        reader: Some(reader),
                        writer,
                        _open: closing,
                        panics,
                    });
                }
                None => input.extend(reader.next().await?.ok_or_else(cut_short)?),
            }
        }
    }

    /// The status code.
    pub fn status(&self) -> u16 {
        self.status
    }

    /// The first value of a header.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)
    }

    /// The body so far.
    pub fn body(&self) -> &[u8] {
        &self.body
    }

    /// The body so far, as text.
    ///
    /// # Panics
    /// If it is not UTF-8.
    #[track_caller]
    pub fn text(&self) -> &str {
        str::from_utf8(&self.body).expect("the answer's body is UTF-8")
    }

    /// The body so far, as JSON.
    #[cfg(feature = "json")]
    pub fn json<'s, T: serde::Deserialize<'s>>(&'s self) -> Result<T> {
        Ok(serde_json::from_slice(&self.body)?)
    }

    /// Runs the loop until more of the body has come, and gives that part; `None` at the end.
    #[track_caller]
    pub fn next_chunk(&mut self) -> Result<Option<&[u8]>> {
        let before = self.body.len();
        let has_more = self.receive_more();
        self.panics.check();
        Ok(has_more?.then(|| &self.body[before..]))
    }

    fn receive_more(&mut self) -> Result<bool> {
        let before = self.body.len();
        loop {
            let mut rest = &self.input[..];
            self.decoder.decode(&mut rest, &mut self.body)?;
            self.input = self.input.slice_ref(rest);
            if self.body.len() > before {
                return Ok(true);
            } else if self.decoder.is_done() {
                return Ok(false);
            }
            match self.read()? {
                Some(chunk) => self.input = chunk,
                None if self.framing == Framing::UntilClose => return Ok(false),
                None => return Err(cut_short()),
            }
        }
    }

    fn read(&mut self) -> Result<Option<Bytes>> {
        let mut reader = self.reader.take().ok_or_else(cut_short)?;
        let (next, reader) = spawn(async move { Ok((reader.next().await?, reader)) }).wait()?;
        self.reader = Some(reader);
        Ok(next)
    }
}

fn cut_short() -> Error {
    Error::of_kind(crate::ErrorKind::Closed, "the connection closed before the answer was complete")
}

/// Runs `test`, and fails it if any one callback held this thread's loop for longer than `limit`.
///
/// ```should_panic
/// use rondel::testing::{TestClient, assert_never_blocks};
/// use std::time::Duration;
///
/// let mut app = rondel::App::new();
/// app.get("/", |_req, res| {
///     std::thread::sleep(Duration::from_millis(50));
///     res.end();
/// });
/// let client = TestClient::new(app).unwrap();
/// assert_never_blocks(Duration::from_millis(10), || client.get("/").send()).unwrap();
/// ```
///
/// # Panics
/// With the callback's kind, route and line.
#[track_caller]
pub fn assert_never_blocks<T>(limit: Duration, test: impl FnOnce() -> T) -> T {
    let mut outcome = None;
    let longest = health::longest_callback(|| outcome = Some(test()));
    if let Some(callback) = longest.filter(|callback| callback.duration > limit) {
        panic!("the loop was blocked for longer than {limit:?}: {callback}");
    }
    outcome.expect("the test has run")
}
