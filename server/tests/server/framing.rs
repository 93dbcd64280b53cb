use crate::*;

const CHUNKED: &str = "Transfer-Encoding: chunked";

#[test]
fn what_is_malformed_or_ambiguous_is_refused_with_its_cause_and_a_close() {
    let chunks = |body| post("/echo", CHUNKED) + body;
    let cases = [
        ("GET /hello HTTP/1.1\r\n\r\n".into(), "400 a request needs exactly one valid Host"),
        (post("/echo", "Host: b"), "400 a request needs exactly one"),
        (post("/echo", "X : a"), "400 a header field's name"),
        (post("/echo", "X: a\0"), "400 a header field's value"),
        (get("hello"), "400 the target is not"),
        (get("/hello#part"), "400 a target has no fragment"),
        (get("http://user@a/hello"), "400 the target is not"),
        (post("/echo", "Content-Length: +1"), "400 Content-Length is not a number"),
        (post("/echo", "Content-Length: 18446744073709551617"), "400 Content-Length is not"),
        (
            post("/echo", "Content-Length: 1\r\nContent-Length: 2"),
            "400 Content-Length values differ",
        ),
        (post("/echo", &format!("Content-Length: 1\r\n{CHUNKED}")), "400 Content-Length and"),
        (post("/echo", "Transfer-Encoding: chunked, chunked"), "400 chunked must be the last"),
        (post("/echo", "Transfer-Encoding:"), "400 chunked must be the last"),
        (post("/echo", "Transfer-Encoding: gzip, chunked"), "501"),
        (format!("POST /echo HTTP/1.0\r\n{CHUNKED}\r\n\r\n"), "400 HTTP/1.0 has no"),
        (post("/echo", "Expect: miracles"), "417"),
        ("CONNECT a:80 HTTP/1.1\r\nHost: a\r\n\r\n".into(), "501"),
        (chunks("\r\n"), "400 a chunk's size"),
        (chunks("1 1\r\n"), "400 a chunk's size"),
        (chunks("1;a\nb\r\n"), "400 a chunk or its line"),
        (chunks("1\r\nab\r\n"), "400 a chunk or its line"),
        (chunks("0\r\nX: a\n\r\n"), "400 a chunk or its line"),
        (chunks("10000000000000001\r\n"), "413"),
        (chunks(&format!("1;{}", "e".repeat(20_000))), "400 chunk extensions or trailers"),
    ];
    let bench = Bench::new(basic_app());
    for (request, expected) in cases {
        let answers = bench.raw(get("/hello") + &request + &get("/hello")).answers();
        let refusal =
            answers.strip_prefix("200 hello | ").and_then(|rest| rest.strip_suffix(" | end"));
        let is_right =
            refusal.is_some_and(|refusal| refusal.starts_with(expected) && !refusal.contains('|'));
        assert!(is_right, "{request:.80?} gave {answers}");
    }
}

#[test]
fn forms_that_real_clients_send_are_taken() {
    let bench = Bench::new(basic_app());
    for request in [
        "\r\n\nGET /hello HTTP/1.1\nhOST: [::1]:80\n\n".into(),
        get("HTTP://a/hello?x"),
        post("/echo", "Content-Length: 05\r\ncontent-length: 5") + "hello\r\n",
        post("/echo", "transfer-encoding: Chunked")
            + "02 ;a=\"b\"\r\nhe\r\n3\r\nllo\r\n0\r\nX: 1\r\n\r\n",
    ] {
        assert_eq!(bench.raw(request + &get("/hello")).answers(), "200 hello | 200 hello");
    }
}

#[test]
fn a_connection_stays_open_as_its_version_and_options_say() {
    let bench = Bench::new(basic_app());
    let twice =
        |version, field| format!("GET /hello HTTP/{version}\r\nHost: a\r\n{field}\r\n").repeat(2);
    assert_eq!(bench.raw(twice("1.0", "")).answers(), "200 hello | end");
    assert_eq!(bench.raw(twice("1.1", "Connection: a, CLOSE\r\n")).answers(), "200 hello | end");
    let kept = bench.raw(twice("1.0", "Connection: Keep-Alive\r\n")).text();
    assert_eq!(kept.matches("connection: keep-alive\r\n").count(), 2);
}

#[test]
fn head_204_and_304_have_no_body() {
    let mut app = basic_app();
    app.get("/status/{code}", |req, res| req.param("code").map(|code| res.status(code).send("x")));
    let bench = Bench::new(app);
    let head = bench.raw("HEAD /hello HTTP/1.1\r\nHost: a\r\n\r\n").text();
    assert!(
        head.contains("content-type: text/plain") && head.ends_with("content-length: 5\r\n\r\n")
    );
    for status in [204, 304] {
        let text = bench.raw(get(&format!("/status/{status}"))).text();
        assert!(
            text.contains("date: ") && !text.contains("content-") && text.ends_with("\r\n\r\n"),
            "{text}"
        );
    }
}

#[test]
fn a_handler_cannot_split_or_misframe_its_answer() {
    let mut app = basic_app();
    app.get("/value", |_, res| res.header("x", "a\r\nplanted: 1").send("body"));
    app.get("/name", |_, res| res.header("x: a\r\nplanted", "1").send("body"));
    app.get("/status", |_, res| res.status(100).send("body"));
    app.get("/length", |_, res| {
        res.header("Content-Length", "1").header("Transfer-Encoding", "chunked").send("body")
    });
    app.get("/close", |_, res| res.header("Connection", "Close").send("bye"));
    let bench = Bench::new(app);
    for target in ["/value", "/name", "/status"] {
        let text = bench.raw(get(target)).text();
        assert!(text.starts_with("HTTP/1.1 500") && !text.contains("planted"), "{text}");
    }
    assert_eq!(bench.fetch("/length"), "200 body");
    assert_eq!(bench.raw(get("/close") + &get("/hello")).answers(), "200 bye | end");
}

#[test]
fn a_body_is_invited_only_after_earlier_answers() {
    let bench = Bench::new(basic_app());
    let raw =
        bench.raw(get("/delay/1") + &post("/echo", "Expect: 100-Continue\r\nContent-Length: 2"));
    assert_eq!(raw.answers(), "");
    bench.pass(seconds(1));
    assert_eq!(raw.answers(), "200 after 1 | 100 ");
    assert_eq!(raw.send("hi").answers(), "200 hi");
}

#[test]
fn deferred_answers_keep_their_order_and_an_unsafe_request_runs_alone() {
    let bench = Bench::new(basic_app());
    let raw = bench.raw(
        [get("/delay/3"), get("/delay/1"), post("/delay/2", "X: 1"), get("/delay/1")].concat(),
    );
    bench.pass(seconds(3));
    assert_eq!(raw.answers(), "200 after 3 | 200 after 1");
    bench.pass(seconds(2));
    assert_eq!(raw.answers(), "200 after 2");
    bench.pass(seconds(1));
    assert_eq!(raw.answers(), "200 after 1");
}

#[test]
fn a_client_that_half_closes_is_answered_and_then_closed_at_once() {
    let bench = Bench::new(basic_app());
    for (request, expected) in [
        (get("/hello"), "200 hello | end"),
        (get("/delay/1"), "200 after 1 | end"),
        (post("/echo", "Content-Length: 9") + "abc", "400 the request was cut short | end"),
    ] {
        let raw = bench.raw(request);
        raw.writer.end();
        bench.pass(seconds(1));
        assert_eq!(raw.answers(), expected);
    }
}

#[test]
fn a_late_answer_never_reaches_the_next_client_in_its_slot() {
    let mut app = basic_app();
    let parked = app.state(None);
    app.get("/park", move |_, res| {
        res.on_close(|reason| note(reason.name()));
        parked.set(Some(res.long_poll()));
    });
    let bench = Bench::new(app);
    let first = bench.raw(get("/park"));
    bench.settle();
    first.connection.close();
    bench.settle();
    assert_eq!(notes(), "client_left");

    let second = bench.raw(get("/delay/1"));
    bench.settle();
    let late: Response = parked.with(Option::take).unwrap();
    assert!(!late.is_open());
    late.on_close(|reason| note(reason.name()));
    late.header("secret", "1").send("secret");
    bench.pass(seconds(1));
    let text = second.text();
    assert!(text.ends_with("after 1") && !text.contains("secret"));
    assert_eq!(notes(), "client_left finished");
}
