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
