//! The server through its public API, in process. Each test has a thread, and so a loop, of its own.

#[cfg(feature = "compression")]
mod codings;
#[cfg(feature = "compression")]
mod compression;
mod departure;
mod errors;
mod events;
#[cfg(feature = "files")]
mod files;
mod framing;
mod guards;
mod input;
mod layers;
mod limits;
mod metrics;
mod middleware;
#[cfg(feature = "multipart")]
mod multipart;
#[cfg(feature = "client")]
mod outgoing;
mod process;
mod properties;
mod refusals;
#[cfg(feature = "client")]
mod relay;
#[cfg(feature = "client")]
mod responses;
mod routing;
mod shutdown;
#[cfg(feature = "websocket")]
mod sockets;
mod streams;
#[cfg(feature = "client")]
mod tls;
#[cfg(feature = "client")]
mod trailers;

use rondel::net::Connection;
use rondel::stream::{Flow, Writer};
use rondel::testing::TestClient;
use rondel::time::TestClock;
use rondel::*;
use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

thread_local! {
    static NOTES: RefCell<Vec<String>> = RefCell::default();
}

fn note(what: impl ToString) {
    NOTES.with_borrow_mut(|notes| notes.push(what.to_string()));
}

/// What has been noted since the last call, separated by spaces.
fn notes() -> String {
    NOTES.take().join(" ")
}

fn seconds(count: u64) -> Duration {
    Duration::from_secs(count)
}

fn get(target: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: a\r\n\r\n")
}

fn post(target: &str, fields: &str) -> String {
    format!("POST {target} HTTP/1.1\r\nHost: a\r\n{fields}\r\n\r\n")
}

/// An app with the routes that many tests need.
fn basic_app() -> App {
    let mut app = App::new();
    app.get("/hello", |_, res| res.send("hello"));
    app.any("/echo", |req, res| res.send(req.body()));
    app.any("/delay/{seconds}", |req, res| {
        let delay = req.param("seconds")?;
        res.on_close(|reason| note(reason.name()));
        set_timeout(seconds(delay), move || res.send(format!("after {delay}")));
        Ok(())
    });
    app.get("/large", |_, res| res.send(vec![b'x'; 1 << 20]));
    app.metrics("/metrics");
    app
}

/// A running app under a test clock.
struct Bench {
    client: TestClient,
    clock: TestClock,
}

impl std::ops::Deref for Bench {
    type Target = TestClient;

    fn deref(&self) -> &TestClient {
        &self.client
    }
}

impl Bench {
    fn new(app: App) -> Self {
        Self { clock: TestClock::start(), client: TestClient::new(app).unwrap() }
    }

    fn pass(&self, duration: Duration) {
        self.clock.advance(duration).unwrap();
    }

    fn settle(&self) {
        self.pass(Duration::ZERO);
    }

    /// The status and body of a GET.
    fn fetch(&self, target: &str) -> String {
        summary(self.get(target))
    }

    /// The value of the series with this name and labels.
    fn metric(&self, series: &str) -> f64 {
        let page = self.get("/metrics").send().unwrap();
        let value =
            page.text().lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' '));
        value.unwrap_or_else(|| panic!("no {series} in {}", page.text())).parse().unwrap()
    }

    fn fired(&self, limit: &str) -> f64 {
        self.metric(&format!("rondel_http_limits_total{{limit=\"{limit}\"}}"))
    }

    /// Opens a connection and sends these bytes.
    fn raw(&self, bytes: impl AsRef<[u8]>) -> Raw<'_> {
        let stream = self.connect().unwrap();
        let (received, ended) = (Rc::new(RefCell::new(Vec::new())), Rc::new(Cell::new(false)));
        let (sink, end) = (received.clone(), ended.clone());
        let flow =
            stream.reader.on_data(move |chunk, _| sink.borrow_mut().extend_from_slice(&chunk));
        flow.on_end(move |_| end.set(true));
        let raw = Raw {
            bench: self,
            writer: stream.writer,
            connection: stream.connection,
            flow,
            received,
            ended,
        };
        raw.send(bytes);
        raw
    }
}

fn summary(request: testing::TestRequest) -> String {
    let answer = request.send().unwrap();
    format!("{} {}", answer.status(), answer.text())
}

/// A client that deals in bytes.
struct Raw<'a> {
    bench: &'a Bench,
    writer: Writer,
    flow: Flow,
    connection: Connection,
    received: Rc<RefCell<Vec<u8>>>,
    ended: Rc<Cell<bool>>,
}

impl Raw<'_> {
    fn send(&self, bytes: impl AsRef<[u8]>) -> &Self {
        self.writer.write(bytes.as_ref().to_vec());
        self
    }

    /// What has come since the last call, once the loop has nothing more to do now.
    fn text(&self) -> String {
        self.bench.settle();
        String::from_utf8_lossy(&self.received.take()).into()
    }

    /// The same as `status body` for each answer, then `end` if the server has closed.
    fn answers(&self) -> String {
        let text = self.text();
        let brief =
            |answer: &str| format!("{} {}", &answer[..3], answer.split_once("\r\n\r\n").unwrap().1);
        let answers = text.split("HTTP/1.1 ").skip(1).map(brief);
        Vec::from_iter(answers.chain(self.ended.get().then(|| "end".into()))).join(" | ")
    }
}
