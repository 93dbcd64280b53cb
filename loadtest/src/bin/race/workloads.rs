//! What is raced, and the target for each.

use crate::contenders::Contender::{self, *};
use crate::contenders::{FRAMEWORKS, file_contents};
use loadtest::http::request;

const HELLO: &str = "Hello, World!";
const PEERS: &[Contender] = &[Hyper, May, Actix, Axum, Ntex, Bun, Nginx];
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
    pub name: &'static str,
    pub request: String,
    pub expected: String,
    pub pipeline: usize,
    pub connections: usize,
    /// Those that it runs beside Rondel.
    pub peers: &'static [Contender],
    pub targets: Vec<Target>,
}

impl Workload {
    fn new(
        name: &'static str,
        request: String,
        expected: &str,
        peers: &'static [Contender],
    ) -> Self {
        Self {
            name,
            request,
            expected: expected.into(),
            pipeline: 1,
            connections: 256,
            peers,
            targets: Vec::new(),
        }
    }

    fn pipelined(self) -> Self {
        Self { pipeline: 16, ..self }
    }

    fn connections(self, connections: usize) -> Self {
        Self { connections, ..self }
    }

    fn target(mut self, ratio: f64, of: &'static [Contender]) -> Self {
        self.targets.push(Target { ratio, of });
        self
    }
}

#[rustfmt::skip]
pub fn all() -> Vec<Workload> {
    let get = |target| request("GET", target, "", "");
    let plaintext = |name| Workload::new(name, get("/plaintext"), HELLO, &[Floor, Hyper, May, Actix, Axum, Ntex, Bun]);
    let routed = |name| {
        let request = request("GET", "/users/42/posts/7?q=event+loop", BROWSER, "");
        Workload::new(name, request, r#"{"id":"42","post":"7","q":"event loop"}"#, &[Floor, Actix, Axum, Ntex, Bun])
    };
    let orders = |name, count: usize| {
        let items = vec![r#"{"sku":"SKU-10442","qty":2,"price":1250}"#; count].join(",");
        let body = format!(r#"{{"customer":"Ada Lovelace","items":[{items}]}}"#);
        let request = request("POST", "/orders", "Content-Type: application/json\r\n", &body);
        let receipt = format!(r#"{{"customer":"Ada Lovelace","total":{}}}"#, count * 2500);
        Workload::new(name, request, &receipt, FRAMEWORKS)
    };
    let echo = |name, length| {
        let body = file_contents(length);
        Workload::new(name, request("POST", "/echo", "", &body), &body, &[Actix, Axum])
    };
    let file = |name, target, length| Workload::new(name, get(target), &file_contents(length), &[Nginx]);
    let closing = request("GET", "/plaintext", "Connection: close\r\n", "");
    let wide_head = request("GET", "/plaintext", &format!("X-Trace: {}\r\n", file_contents(119)).repeat(32), "");
    let form = request("POST", "/form", "Content-Type: application/x-www-form-urlencoded\r\n", "city=Z%C3%BCrich&name=Ada+L");
    let upload = request("POST", "/upload", "", &file_contents(16 << 20));
    let stream = |name, target, length| Workload::new(name, get(target), &"x".repeat(length), &[Axum]);
    let events: String = (0..10_000).map(|number| format!("data: {number}\n\n")).collect();

    vec![
        plaintext("plaintext").target(1.05, &[Floor]).target(1.0, PEERS),
        plaintext("plaintext-pipelined").pipelined().target(1.2, &[Floor]).target(0.45, FRAMEWORKS).target(1.0, PEERS),
        routed("routed").target(1.15, &[Floor]),
        routed("routed-pipelined").pipelined().target(0.33, FRAMEWORKS),
        Workload::new("many-routes", get("/r/173/items/9"), r#"{"route":173,"id":"9"}"#, FRAMEWORKS).target(0.8, FRAMEWORKS),
        orders("orders", 20).target(0.7, FRAMEWORKS),
        Workload::new("defer", get("/defer"), "deferred", &[Actix, Axum]).target(0.9, FRAMEWORKS),
        Workload::new("pool", get("/work/0"), "0", &[Actix, Axum]).connections(64).target(0.65, FRAMEWORKS),
        file("file-4k", "/static/4k.txt", 4 << 10).target(0.65, &[Nginx]),
        file("file-1m", "/static/1m.txt", 1 << 20).connections(32).target(1.0, &[Nginx]),
        Workload::new("10k-connections", get("/plaintext"), HELLO, &[Floor, Actix, Nginx]).connections(10_000).target(1.15, &[Floor]),
        Workload::new("new-connections", closing, HELLO, &[Actix, Nginx]).connections(64).target(0.9, &[Nginx]),
        plaintext("one-connection").connections(1).target(1.0, PEERS),
        Workload::new("head-4k", wide_head, HELLO, &[Floor, Hyper, Actix]).target(1.0, PEERS),
        orders("orders-large", 10_000).connections(16).target(1.0, PEERS),
        Workload::new("form", form, r#"{"city":"Zürich","name":"Ada L"}"#, &[Actix, Axum]).target(1.0, PEERS),
        echo("echo-1m", 1 << 20).connections(16).target(1.0, PEERS),
        Workload::new("upload-16m", upload, "16777216", &[Axum]).connections(4).target(1.0, PEERS),
        stream("stream-1k", "/stream/1024", 1 << 10).target(1.0, PEERS),
        stream("stream-16m", "/stream/16777216", 16 << 20).connections(4).target(1.0, PEERS),
        Workload::new("events-10k", get("/events?n=10000"), &events, &[Axum]).connections(16).target(1.0, PEERS),
        file("file-32m", "/static/32m.txt", 32 << 20).connections(4).target(1.0, &[Nginx]),
    ]
}
