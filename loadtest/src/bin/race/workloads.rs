//! What is raced, and the target for each.

use crate::contenders::Contender::{self, *};
use crate::contenders::{MANY_FILES, Setup, file_contents};
use crate::loads::Load;
use loadtest::http::request;

const HELLO: &str = "Hello, World!";
const FRAMEWORKS: &[Contender] = &[Actix, Axum, Ntex, Bun, Fastify];
const SERVERS: &[Contender] = &[Hyper, May, Actix, Axum, Ntex, Tungstenite, Bun, Fastify, Nginx];
const BROWSER: &str = "User-Agent: Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) \
    Chrome/131.0.0.0 Safari/537.36\r\n\
    Accept: text/html,application/xhtml+xml,application/xml;q=0.9,image/avif,image/webp,*/*;q=0.8\r\n\
    Accept-Language: en-GB,en;q=0.9\r\n\
    Accept-Encoding: gzip, deflate, br, zstd\r\n\
    Referer: http://127.0.0.1/users/42\r\n\
    Cookie: session=4f1c2a9be07d43a8b6f5d0c3e8a17b92; theme=dark\r\n\
    Sec-Fetch-Mode: navigate\r\n\
    Connection: keep-alive\r\n";

/// Rondel's CPU time is to be at most `ratio` times that of the best of `of`.
pub struct Target {
    pub ratio: f64,
    pub of: &'static [Contender],
}

pub struct Workload {
    pub group: &'static str,
    pub name: &'static str,
    pub about: &'static str,
    pub load: Load,
    pub setup: Setup,
    pub connections: usize,
    /// Those that it runs beside Rondel.
    pub peers: &'static [Contender],
    /// With none, it is to be below every peer.
    targets: Vec<Target>,
}

fn row(
    name: &'static str,
    about: &'static str,
    load: Load,
    peers: &'static [Contender],
) -> Workload {
    Workload {
        group: "",
        name,
        about,
        load,
        setup: Setup::Usual,
        connections: 256,
        peers,
        targets: Vec::new(),
    }
}

impl Workload {
    fn connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    fn with(self, setup: Setup) -> Self {
        Self { setup, ..self }
    }

    fn target(mut self, ratio: f64, of: &'static [Contender]) -> Self {
        self.targets.push(Target { ratio, of });
        self
    }

    pub fn targets(&self) -> &[Target] {
        if self.targets.is_empty() { &[Target { ratio: 1.0, of: SERVERS }] } else { &self.targets }
    }
}

fn http(
    requests: impl IntoIterator<Item = String>,
    expected: impl ToString,
    pipeline: usize,
    worth: u64,
) -> Load {
    Load::Http {
        requests: requests.into_iter().collect(),
        expected: expected.to_string(),
        pipeline,
        worth,
    }
}

fn get(target: &str, fields: &str, expected: &str) -> Load {
    http([request("GET", target, fields, "")], expected, 1, 1)
}

fn pipelined(target: &str, fields: &str, expected: &str) -> Load {
    http([request("GET", target, fields, "")], expected, 16, 1)
}

fn post(target: &str, fields: &str, body: &str, expected: impl ToString) -> Load {
    http([request("POST", target, fields, body)], expected, 1, 1)
}

fn orders(count: usize) -> Load {
    let items = vec![r#"{"sku":"SKU-10442","qty":2,"price":1250}"#; count].join(",");
    let body = format!(r#"{{"customer":"Ada Lovelace","items":[{items}]}}"#);
    let receipt = format!(r#"{{"customer":"Ada Lovelace","total":{}}}"#, count * 2500);
    post("/orders", "Content-Type: application/json\r\n", &body, receipt)
}

fn echo(length: usize) -> Load {
    post("/echo", "", &file_contents(length), file_contents(length))
}

fn file(name: &str, length: usize) -> Load {
    get(&format!("/static/{name}.txt"), "", &file_contents(length))
}

fn upload(length: usize) -> Load {
    post("/upload", "", &file_contents(length), length)
}

fn download(length: usize) -> Load {
    get(&format!("/stream/{length}"), "", &"x".repeat(length))
}

fn multipart(length: usize) -> Load {
    let (boundary, part) =
        ("----FormBoundary7MA4YWxkTrZu0gW", "Content-Disposition: form-data; name=");
    let body = format!(
        "--{boundary}\r\n{part}\"title\"\r\n\r\nHoliday\r\n--{boundary}\r\n{part}\"photo\"; filename=\"a.txt\"\r\n\r\n{}\r\n--{boundary}--\r\n",
        file_contents(length)
    );
    post(
        "/multipart",
        &format!("Content-Type: multipart/form-data; boundary={boundary}\r\n"),
        &body,
        length,
    )
}

fn gzip(length: usize) -> Load {
    let lines = (0_u64..)
        .map(|id| format!(r#"{{"id":{id},"score":{},"kind":"note"}},"#, id.pow(3) % 99_991));
    let text = String::from_iter(lines.flat_map(String::into_bytes).take(length).map(char::from));
    post("/gzip", "Accept-Encoding: gzip\r\n", &text, &text)
}

/// Each request makes the server's client send `times` of its own, so that the server's part is small.
fn fetch(path: &str, expected: &str, times: u64) -> Load {
    http([request("GET", &format!("/fetch/{path}?times={times}"), "", "")], expected, 1, times)
}

#[rustfmt::skip]
fn requests() -> Vec<Workload> {
    const ALL: &[Contender] = &[Floor, Hyper, May, Actix, Axum, Ntex, Bun, Fastify];
    const ROUTERS: &[Contender] = &[Floor, Actix, Axum, Ntex, Bun, Fastify];
    let (routed, post) = ("/users/42/posts/7?q=event+loop", r#"{"id":"42","post":"7","q":"event loop"}"#);
    let hello = || get("/plaintext", "", HELLO);
    vec![
        row("plaintext", "13 bytes of text", hello(), ALL).target(1.05, &[Floor]).target(1.0, SERVERS),
        row("plaintext-pipelined", "the same, 16 pipelined", pipelined("/plaintext", "", HELLO), ALL)
            .target(1.2, &[Floor]).target(0.45, FRAMEWORKS).target(1.0, SERVERS),
        row("routed", "parameters, a query, a browser's headers, JSON out", get(routed, BROWSER, post), ROUTERS).target(1.15, &[Floor]),
        row("routed-pipelined", "the same, 16 pipelined", pipelined(routed, BROWSER, post), ROUTERS).target(0.33, FRAMEWORKS),
        row("many-routes", "one of 200 routes", get("/r/173/items/9", "", r#"{"route":173,"id":"9"}"#), FRAMEWORKS).target(0.8, FRAMEWORKS),
        row("orders", "JSON in, 20 items", orders(20), FRAMEWORKS).target(0.7, FRAMEWORKS),
        row("defer", "an answer from an immediate", get("/defer", "", "deferred"), &[Actix, Axum, Fastify]).target(0.9, FRAMEWORKS),
        row("pool", "a pool round trip", get("/work/0", "", "0"), &[Actix, Axum]).connections(64).target(0.65, FRAMEWORKS),
        row("file-4k", "a file of 4 KiB", file("4k", 4 << 10), &[Nginx]).target(0.65, &[Nginx]),
        row("file-1m", "a file of 1 MiB", file("1m", 1 << 20), &[Nginx]).connections(32),
        row("10k-connections", "plain text", hello(), &[Floor, Actix, Nginx]).connections(10_000).target(1.15, &[Floor]),
        row("new-connections", "a connection for each request", get("/plaintext", "Connection: close\r\n", HELLO), &[Actix, Nginx])
            .connections(64).target(0.9, &[Nginx]),
        row("fixed-rate", "plain text, 10,000 a second", Load::FixedRate(10_000), &[Hyper, Actix, Axum, Bun]).connections(64),
    ]
}

#[rustfmt::skip]
fn protocols() -> Vec<Workload> {
    const TLS: &[Contender] = &[Actix, Axum];
    let (plain, secure) = (Setup::Upstream("http"), Setup::Upstream("https"));
    let (large, wide_reads) = (file_contents(1 << 20), Setup::Variable("READ_BUFFER", "131072"));
    vec![
        // wrk takes 3 ms for a handshake, so with many connections a turn would be little else.
        row("tls", "plain text", get("/plaintext", "", HELLO), &[Actix, Axum, Nginx]).with(Setup::Tls).connections(16),
        row("tls-echo-1m", "1 MiB in and out", echo(1 << 20), TLS).with(Setup::Tls).connections(16),
        row("tls-file-1m", "a file of 1 MiB", file("1m", 1 << 20), &[Nginx]).with(Setup::Tls).connections(16),
        row("tls-handshake", "a full handshake and a request", Load::Handshakes { resume: false }, TLS).with(Setup::Tls).connections(1),
        row("tls-resumption", "a resumed one", Load::Handshakes { resume: true }, TLS).with(Setup::Tls).connections(1),
        row("ws-echo", "a WebSocket message of 64 bytes", Load::Echo { size: 64, burst: 1 }, &[Bun, Tungstenite]),
        row("ws-echo-burst", "the same, 16 at a time", Load::Echo { size: 64, burst: 16 }, &[Bun, Tungstenite]),
        row("ws-echo-1m", "a message of 1 MiB", Load::Echo { size: 1 << 20, burst: 1 }, &[Bun, Tungstenite]).with(wide_reads).connections(4),
        row("ws-broadcast", "a delivery of 64 bytes", Load::Broadcast { size: 64, burst: 1 }, &[Axum, Bun]).connections(5000).target(0.5, &[Axum]).target(1.0, SERVERS),
        row("ws-broadcast-burst", "the same, 16 at a time", Load::Broadcast { size: 64, burst: 16 }, &[Axum, Bun]).connections(5000).target(0.5, &[Axum]).target(1.0, SERVERS),
        row("ws-broadcast-64k", "a delivery of 64 KiB", Load::Broadcast { size: 64 << 10, burst: 1 }, &[Axum, Bun]).connections(100),
        row("events-broadcast", "a delivery of a server-sent event", Load::Feed, &[Axum]).connections(5000),
        row("client", "a GET of plain text, beside reqwest", fetch("plaintext", HELLO, 100), &[Axum]).with(plain).connections(16),
        row("client-1m", "a GET of 1 MiB", fetch("static/1m.txt", &large, 20), &[Axum]).with(plain).connections(4),
        row("client-tls", "plain text over TLS", fetch("plaintext", HELLO, 100), &[Axum]).with(secure).connections(16),
        row("client-tls-1m", "1 MiB over TLS", fetch("static/1m.txt", &large, 10), &[Axum]).with(secure).connections(4),
        row("proxy", "plain text, relayed", get("/proxy/plaintext", BROWSER, HELLO), &[Axum]).with(plain).connections(64),
        row("proxy-1m", "1 MiB, relayed", get("/proxy/static/1m.txt", "", &large), &[Axum]).with(plain).connections(16),
    ]
}

#[rustfmt::skip]
fn width() -> Vec<Workload> {
    const RUST: &[Contender] = &[Actix, Axum];
    let hello = || get("/plaintext", "", HELLO);
    let wide_head = format!("X-Trace: {}\r\n", file_contents(119)).repeat(32);
    let form = post("/form", "Content-Type: application/x-www-form-urlencoded\r\n", "city=Z%C3%BCrich&name=Ada+L", r#"{"city":"Zürich","name":"Ada L"}"#);
    let chunks = request("POST", "/upload", "Transfer-Encoding: chunked\r\n", "") + &"4\r\ntiny\r\n".repeat(10_000) + "0\r\n\r\n";
    let files = (0..MANY_FILES).map(|number| request("GET", &format!("/static/many/{number}.txt"), "", ""));
    let events = String::from_iter((0..10_000).map(|number| format!("data: {number}\n\n")));
    vec![
        row("one-connection", "plain text", hello(), &[Floor, Hyper, May, Actix, Bun]).connections(1),
        row("head-4k", "4 KiB of headers", get("/plaintext", &wide_head, HELLO), &[Hyper, Actix]),
        row("5k-routes", "one of 5,000 routes", get("/r/4173/items/9", "", r#"{"route":4173,"id":"9"}"#), &[Axum, Bun]).with(Setup::Variable("ROUTES", "5000")),
        row("middleware", "five that each add a header, 16 pipelined", pipelined("/layered", "", HELLO), RUST),
        row("async", "an async handler, 16 pipelined", pipelined("/async", "", HELLO), RUST),
        row("access-log", "plain text, logged", hello(), &[Nginx]).with(Setup::Variable("ACCESS_LOG", "1")),
        row("two-loops", "plain text, two loops on the one core", hello(), &[Actix]).with(Setup::Variable("LOOPS", "2")),
        row("orders-large", "JSON in, 10,000 items", orders(10_000), &[Actix, Bun, Fastify]).connections(16),
        row("form", "a small form", form, RUST),
        row("multipart-1k", "a form with a file of 1 KiB", multipart(1 << 10), &[Axum]),
        row("multipart-16m", "one of 16 MiB", multipart(16 << 20), &[Axum]).connections(4),
        row("gzip-4k", "4 KiB in, gzipped out", gzip(4 << 10), &[Axum]).connections(64),
        row("gzip-1m", "1 MiB", gzip(1 << 20), &[Axum]).connections(4),
        row("echo-1", "1 byte in and out", echo(1), RUST),
        row("echo-1m", "1 MiB in and out", echo(1 << 20), RUST).connections(16),
        row("upload-chunks", "10,000 chunks of 4 bytes", http([chunks], 40_000, 1, 1), RUST).connections(16),
        row("upload-10m", "a streamed upload of 10 MB", upload(10_000_000), RUST).connections(4),
        row("upload-100m", "one of 100 MB", upload(100_000_000), RUST).connections(1),
        row("stream-1k", "a streamed answer of 1 KiB", download(1 << 10), &[Axum]),
        row("stream-10m", "one of 10 MB", download(10_000_000), &[Axum]).connections(4),
        row("stream-100m", "one of 100 MB", download(100_000_000), &[Axum]).connections(1),
        row("events-10k", "10,000 server-sent events", get("/events?n=10000", "", &events), &[Axum]).connections(16),
        row("10k-files", "10,000 files of 4 KiB, in turn", http(files, file_contents(4 << 10), 1, 1), &[Nginx]),
        row("file-32m", "a file of 32 MiB", file("32m", 32 << 20), &[Nginx]).connections(4),
    ]
}

pub fn all() -> Vec<Workload> {
    let groups = [("requests", requests()), ("protocols", protocols()), ("width", width())];
    groups
        .into_iter()
        .flat_map(|(group, rows)| rows.into_iter().map(move |row| Workload { group, ..row }))
        .collect()
}
