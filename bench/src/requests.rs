//! A request's whole path but for the kernel: parser, router, middleware, handler, metrics, encoder.
//! Requests are pipelined over a socket pair, so that system calls are a small share.

use crate::nanos_each;
use rondel::middleware::{Cors, access_log, compression, request_ids};
use rondel::testing::TestClient;
use rondel::{App, Bytes, Result, set_immediate, spawn};
use std::collections::BTreeMap;

fn get(target: &str, fields: &str) -> String {
    format!("GET {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n{fields}\r\n")
}

fn post(target: &str, media_type: &str, body: &str) -> String {
    let fields = format!("Content-Type: {media_type}\r\nContent-Length: {}\r\n", body.len());
    format!("POST {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n{fields}\r\n{body}")
}

fn multipart(length: usize) -> String {
    let file = "Content-Disposition: form-data; name=\"file\"; filename=\"a.txt\"";
    let body = format!("--edge\r\n{file}\r\n\r\n{}\r\n--edge--\r\n", "x".repeat(length));
    post("/multipart", "multipart/form-data; boundary=edge", &body)
}

fn chunked(chunks: usize) -> String {
    let head = "POST /length HTTP/1.1\r\nHost: 127.0.0.1\r\nTransfer-Encoding: chunked\r\n\r\n";
    format!("{head}{}0\r\n\r\n", "1\r\nx\r\n".repeat(chunks))
}

fn app() -> App {
    let mut app = App::new();
    app.get("/plaintext", |_, res| res.send("Hello, World!"));
    app.get("/defer", |_, res| _ = set_immediate(|| res.send("deferred")));
    app.get("/async", |_, res| drop(spawn(async { res.send("deferred") })));
    app.get("/users/{id}/posts/{post}", |req, res| {
        res.json(&(req.param_str("id")?, req.param_str("post")?, req.query_value("q")));
        Ok(())
    });
    app.get("/search", |req, res| req.query().map(|query: BTreeMap<&str, &str>| res.json(&query)));
    app.get("/cookie", |req, res| res.cookie(("seen", req.cookie("id").unwrap_or_default())).end());
    app.post("/json", |req, res| req.json().map(|numbers: Vec<u32>| res.json(&numbers.len())));
    app.post("/length", |req, res| res.json(&req.body().len()));
    app.post("/multipart", |req, res| {
        let form =
            req.multipart(|file| file.body.fold(0, |length, chunk| Ok(length + chunk.len())));
        form.then(|form| form.map(|form| res.json(&form.files)));
    })
    .stream_body(u64::MAX);
    let words = (0_u32..)
        .map(|n| format!("{{\"id\":{n},\"sum\":{}}},", n.wrapping_mul(2_654_435_761) >> 20));
    let text = Bytes::from(String::from_iter(words.take(60_000)));
    app.get("/text/{length}", move |req, res| {
        req.param::<usize>("length")
            .map(|length| res.header("content-type", "text/plain").send(text.slice(..length)))
    });
    app
}

type SetUp = fn(&mut App) -> Result<()>;

#[rustfmt::skip]
pub fn report(only: &str) -> Result<()> {
    let plain: SetUp = |_| Ok(());
    let many_routes: SetUp = |app| {
        (0..5000).for_each(|n| _ = app.get(&format!("/r/{n}/items/{{id}}"), |_, res| res.send("item")));
        Ok(())
    };
    let five: SetUp = |app| {
        (0..5).for_each(|_| app.wrap(|req, res, next| next.run(req, res)));
        Ok(())
    };
    let hello = || get("/plaintext", "");
    let gzip = |length: usize| get(&format!("/text/{length}"), "Accept-Encoding: gzip\r\n");
    let numbers = |count| post("/json", "application/json", &format!("[{}0]", "12345,".repeat(count)));
    let cases: [(&str, SetUp, String); 20] = [
        ("plain text", plain, hello()),
        ("4 KiB of headers", plain, get("/plaintext", &format!("X-Trace: {:119}a\r\n", "a").repeat(32))),
        ("two parameters, a query value, JSON out", plain, get("/users/42/posts/7?q=event+loop", "")),
        ("one of 5,000 routes", many_routes, get("/r/4321/items/7", "")),
        ("404", plain, get("/nowhere", "")),
        ("answer from an immediate", plain, get("/defer", "")),
        ("answer from a task", plain, get("/async", "")),
        ("five middlewares", five, hello()),
        ("request ids", |app| wrap(app, request_ids()), hello()),
        ("CORS", |app| wrap(app, Cors::allow(["https://a.test"]).middleware()), get("/plaintext", "Origin: https://a.test\r\n")),
        ("access log", |app| wrap(app, access_log(std::io::sink())?), hello()),
        ("typed query", plain, get("/search?q=loop&page=2", "")),
        ("a cookie read and set", plain, get("/cookie", "Cookie: theme=dark; id=4f1c2a9b\r\n")),
        ("JSON in, 60 bytes", plain, numbers(10)),
        ("JSON in, 600 kB", plain, numbers(100_000)),
        ("100,000 chunks of 1 byte", plain, chunked(100_000)),
        ("multipart, 1 KiB", plain, multipart(1 << 10)),
        ("multipart, 16 MiB", plain, multipart(16 << 20)),
        ("gzip, 4 KiB", |app| wrap(app, compression()), gzip(4 << 10)),
        ("gzip, 1 MiB", |app| wrap(app, compression()), gzip(1 << 20)),
    ];

    println!("\n| request | ns |\n| --- | --: |");
    for (name, set_up, request) in cases.into_iter().filter(|case| case.0.contains(only)) {
        let mut app = app();
        set_up(&mut app)?;
        let count = if name.ends_with("MiB") { 4 } else { ((4 << 20) / request.len()).min(2000) };
        let (client, batch) = (TestClient::new(app)?, Bytes::from(request.repeat(count)));
        println!("| {name} | {:.0} |", nanos_each(count, || exchange(&client, batch.clone()))?); }
    let name = "a scrape with 1,000 busy routes";
    if name.contains(only) {
        println!("| {name} | {:.0} |", scrape()?);
    }
    Ok(()) }

fn scrape() -> Result<f64> {
    let (mut app, routes) = (App::new(), Vec::from_iter((0..1000).map(|n| format!("/busy/{n}"))));
    routes.iter().for_each(|route| _ = app.get(route, |_, res| res.end()));
    app.metrics("/metrics");
    let client = TestClient::new(app)?;
    exchange(&client, String::from_iter(routes.iter().map(|route| get(route, ""))).into())?;
    nanos_each(1, || exchange(&client, get("/metrics", "").into()))
}

fn wrap<O: rondel::Outcome>(
    app: &mut App,
    middleware: impl Fn(&rondel::Request, rondel::Response, rondel::Next) -> O + 'static,
) -> Result<()> {
    app.wrap(middleware);
    Ok(())
}

fn exchange(client: &TestClient, requests: Bytes) -> Result<()> {
    let stream = client.connect()?;
    stream.writer.write(requests);
    stream.writer.end();
    stream.reader.fold((), |(), _| Ok(())).wait()
}
