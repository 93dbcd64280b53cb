use crate::outgoing::{answering, scripted, serve, wait_for_note};
use crate::*;
use rondel::{client, net};

pub fn proxy(upstream: String) -> String {
    let mut app = App::new();
    app.any("/api/{*rest}", move |req, res| {
        client::forward(req, &upstream).strip_prefix("/api").relay(res)
    })
    .stream_body(u64::MAX);
    serve(app) + "/api"
}

#[test]
fn a_proxy_passes_on_only_what_is_end_to_end() -> Result<()> {
    let url = proxy(
        scripted(|request, _, writer| {
            let fields = "Connection: x-hop\r\nX-Hop: 1\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nLocation: /x";
            writer.write(format!(
                "HTTP/1.1 302 Found\r\n{fields}\r\nContent-Length: {}\r\n\r\n{request}",
                request.len()
            ));
        }) + "/base",
    );
    let request = client::get(format!("{url}/a%2Fb?c=%20"))
        .header("connection", "X-Private")
        .header("x-private", "1");
    let answer = request
        .header("x-forwarded-for", "10.9.9.9")
        .header("x_real_ip", "10.9.9.9")
        .redirects(0)
        .send()
        .wait()?;
    let names = Vec::from_iter(answer.headers().map(|(name, _)| name));
    assert_eq!(
        (answer.status(), names.join(" ")),
        (302, "date set-cookie set-cookie location content-length".into())
    );
    let sent = answer.text()?;
    assert!(
        sent.starts_with("GET /base/a%2Fb?c=%20 HTTP/1.1\r\n")
            && sent.contains("x-forwarded-for: 127.0.0.1\r\n")
    );
    assert!(!["private", "10.9", "transfer-encoding"].iter().any(|it| sent.contains(it)), "{sent}");
    assert_eq!(client::get(format!("{url}/%2e%2E%2fadmin")).send().wait()?.status(), 400);
    Ok(())
}

#[test]
fn a_proxy_holds_back_a_source_that_outruns_its_reader() -> Result<()> {
    const TOTAL: usize = 64 << 20;
    let mut upstream = App::new();
    upstream.post("/", |req, res| res.send(req.stream())).stream_body(u64::MAX);
    let (url, written) = (proxy(serve(upstream)), Rc::new(Cell::new(0)));
    let ((writer, body), count) = (stream::pipe(), written.clone());
    writer.on_drain(move |writer| match count.replace(count.get() + (1 << 17)) {
        TOTAL => writer.end(),
        _ => _ = writer.write(vec![b'x'; 1 << 17]),
    });
    let answer = client::post(format!("{url}/")).body(body).open().wait()?;
    TestClock::start().advance(seconds(1))?;
    assert!(written.get() < TOTAL);
    assert_eq!(answer.into_body().fold(0, |length, chunk| Ok(length + chunk.len())).wait()?, TOTAL);
    Ok(())
}

#[test]
fn a_proxy_reports_a_dead_upstream_and_leaves_when_its_client_does() -> Result<()> {
    assert_eq!(client::get(proxy(answering("")) + "/").send().wait()?.status(), 502);
    let cut = proxy(answering("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n"));
    assert!(client::get(cut + "/").send().wait().is_err());
    TestClock::start().advance(Duration::ZERO)?;
    notes();

    let endless = proxy(scripted(|_, _, writer| {
        writer.write("HTTP/1.1 200 OK\r\n\r\n");
        writer.on_drain(|writer| _ = writer.write(vec![0; 1 << 17]));
    }));
    drop(client::get(endless + "/").open().wait()?);
    assert_eq!(wait_for_note(), "closed:0");
    Ok(())
}

#[test]
fn a_proxy_mends_an_old_servers_head_and_keeps_its_own_headers() -> Result<()> {
    let upstream = answering(
        "HTTP/1.1 200 OK\r\nX-Request-Id: theirs\r\nX-Long: a,\r\n\tb\r\nContent-Length: 1\r\n\
         Transfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    );
    let mut app = App::new();
    app.wrap(rondel::middleware::request_ids());
    app.get("/", move |req, res| client::forward(req, &upstream).relay(res));
    let answer = client::get(serve(app)).header("x-request-id", "ours").send().wait()?;
    let extras = Vec::from_iter(answer.headers().filter(|(name, _)| name.starts_with("x-")));
    assert_eq!(extras, [("x-request-id", &b"ours"[..]), ("x-long", b"a, b")]);
    assert_eq!(answer.text()?, "ok");
    assert_eq!(
        client::get(proxy(answering("HTTP/1.1 999 No\r\n\r\n")) + "/").send().wait()?.status(),
        502
    );
    Ok(())
}

#[test]
fn a_proxy_leaves_a_quiet_upstream_when_its_client_sends_fin() -> Result<()> {
    let url = proxy(scripted(|_, _, _| note("asked")));
    let stream = net::connect(&url["http://".len()..url.len() - "/api".len()]).wait()?;
    stream.writer.write(get("/api/"));
    assert_eq!(wait_for_note(), "asked");
    stream.writer.end();
    assert_eq!(wait_for_note(), "closed:0");
    assert!(!stream.reader.collect(999).wait().is_ok_and(|answer| answer.starts_with(b"HTTP")));
    Ok(())
}

#[test]
fn a_clients_twin_of_a_header_that_the_gateway_sets_is_dropped() -> Result<()> {
    let upstream = scripted(|request, _, writer| {
        writer.write(format!("HTTP/1.1 200 OK\r\n\r\n{request}"));
        writer.end();
    });
    let mut app = App::new();
    app.get("/api/{*rest}", move |req, res| {
        client::forward(req, &upstream).strip_prefix("/api").header("x-user", "ada").relay(res);
    });
    let gateway = TestClient::new(app)?;
    let mut sent = gateway.get("/%61pi/a%2fb").header("via", "1.1 edge");
    for name in ["X_User", "x.user", "X-User", "X_Forwarded_For", "Transfer_Encoding"] {
        sent = sent.header(name, "forged");
    }
    let seen = summary(sent.header("x_other", "kept"));
    assert!(!seen.contains("forged") && !seen.contains("accept-encoding"), "{seen}");
    for line in ["GET /a%2Fb ", "x-user: ada", "x_other: kept", "via: 1.1 edge", "via: 1.1 rondel"]
    {
        assert!(seen.contains(line), "{seen}");
    }
    Ok(())
}

#[test]
fn an_upstreams_own_address_is_mapped_back_to_the_prefix() -> Result<()> {
    let mut upstream = App::new();
    upstream.get("/base/", |req, res| {
        let location = req.query_value("to").unwrap().replace("HOST", req.host().unwrap());
        res.status(302)
            .header("location", &location)
            .header("refresh", format!("0; URL = '{location}'"))
            .end();
    });
    let url = proxy(serve(upstream) + "/base");
    for (sent, expected) in [
        ("http://HOST/base/a?b=1#c", "/api/a?b=1#c"),
        ("HTTP://HOST/base", "/api"),
        ("//HOST/base/", "/api/"),
        ("http://HOST/basement", "/basement"),
        ("http://HOST//other.test", "/.//other.test"),
        ("http://other.test/base/a", "http://other.test/base/a"),
        ("/a", "/a"),
    ] {
        let answer = client::get(format!("{url}/")).query("to", sent).redirects(0).send().wait()?;
        assert_eq!(answer.header("location"), Some(expected));
        assert_eq!(answer.header("refresh"), Some(&*format!("0; URL = '{expected}'")));
    }
    Ok(())
}

#[test]
fn a_compressed_or_partial_body_is_relayed_as_it_is() -> Result<()> {
    let mut upstream = App::new();
    upstream
        .put("/{*rest}", |req, res| {
            let coding = req.header("content-encoding").unwrap_or("identity");
            res.header("content-encoding", coding).send(req.body());
        })
        .raw_body()
        .allow_content_range();
    let (mut app, upstream) = (App::new(), &*serve(upstream).leak());
    app.put("/buffered", move |req, res| client::forward(req, upstream).relay(res));
    app.put("/streamed", move |req, res| client::forward(req, upstream).relay(res))
        .stream_body(999);
    app.put("/changed", move |req, res| {
        client::forward(req, upstream).body(req.bytes()).relay(res)
    });
    let (client, packed) = (TestClient::new(app)?, crate::codings::gzip("text"));
    let put = |target, name, value| {
        client.request("PUT", target).header(name, value).body(packed.clone()).send()
    };
    for (target, name, value) in [
        ("/buffered", "content-encoding", "gzip"),
        ("/streamed", "content-encoding", "gzip"),
        ("/streamed", "content-encoding", "br"),
        ("/streamed", "content-range", "bytes 1-24/25"),
    ] {
        assert_eq!(put(target, name, value)?.body(), packed, "{target} {value}");
    }
    let changed = put("/changed", "content-encoding", "gzip")?;
    assert_eq!((changed.text(), changed.header("content-encoding")), ("text", Some("identity")));
    Ok(())
}

#[test]
fn open_event_streams_leave_room_for_other_requests_and_end_at_shutdown() -> Result<()> {
    let (mut upstream, room) = (basic_app(), Broadcast::new());
    upstream.get("/events", move |_, res| room.subscribe(res.events()));
    let (mut app, upstream) = (App::new(), serve(upstream));
    let gateway = client::Client::new().limits(2, 10);
    app.get("/{*rest}", move |req, res| gateway.forward(req, &upstream).relay(res));
    let client = TestClient::new(app)?;
    let streams = [(); 5].map(|()| client.get("/events").open().unwrap());
    assert_eq!(summary(client.get("/hello")), "200 hello");
    client.server().close(|| ());
    for mut stream in streams {
        while stream.next_chunk()?.is_some() {}
    }
    Ok(())
}
