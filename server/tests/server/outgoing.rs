use crate::relay::proxy;
use crate::*;
use rondel::client::{self, Client};
use rondel::net::{self, Stream};

const OK: &str = "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok";

/// An upstream that gives each whole head to `reply`, with the connection's number and the request's
/// number on it. It returns the URL.
pub fn scripted(reply: impl Fn(&str, (u32, u32), &Writer) + 'static) -> String {
    let (reply, mut connections) = (Rc::new(reply), 0..);
    let listener = net::listen("127.0.0.1:0", move |Stream { reader, writer, .. }| {
        let (reply, connection, mut requests) = (reply.clone(), connections.next().unwrap(), 0..);
        let mut text = String::new();
        let flow = reader.on_data(move |chunk, _| {
            text += &String::from_utf8_lossy(&chunk);
            if text.contains("\r\n\r\n") {
                reply(&std::mem::take(&mut text), (connection, requests.next().unwrap()), &writer);
            }
        });
        flow.on_end(move |_| note(format!("closed:{connection}")));
    });
    format!("http://{}", listener.unwrap().local_addr().unwrap())
}

pub fn answering(bytes: &'static str) -> String {
    scripted(move |_, _, writer| {
        writer.write(bytes);
        writer.end();
    })
}

pub fn serve(app: App) -> String {
    format!("http://{}", app.listen("127.0.0.1:0").unwrap().local_addr().unwrap())
}

fn text(request: client::ClientRequest) -> Result<String> {
    Ok(request.send().wait()?.text()?.into())
}

fn failure(request: client::ClientRequest) -> Error {
    request.send().wait().unwrap_err()
}

pub fn wait_for_note() -> String {
    while NOTES.with_borrow(Vec::is_empty) {
        reactor::run_once().unwrap();
    }
    notes()
}

#[test]
fn every_framing_is_read_however_it_is_split() -> Result<()> {
    let answers = [
        "HTTP/1.1 200 OK\r\ncontent-length: 5\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n2;x\r\nhe\r\n3\r\nllo\r\n0\r\nA: b\r\n\r\n",
        "HTTP/1.0 200\n\nhello",
        "HTTP/1.1  999  Odd\r\nContent-Length : 5\r\nTransfer-Encoding: identity\r\n\r\nhello",
        "HTTP/1.1 200 OK\r\nContent-Length: 3\r\nTransfer-Encoding: chunked\r\n\r\n5\r\nhello\r\n0\r\n\r\n",
        "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early\r\nLink: a\r\n\r\nHTTP/1.1 200 OK\r\n\r\nhello",
    ];
    for (answer, size) in
        answers.into_iter().flat_map(|answer| [(answer, 1), (answer, 7), (answer, 999)])
    {
        let url = scripted(move |_, _, writer| {
            let writer = writer.clone();
            spawn(async move {
                for piece in answer.as_bytes().chunks(size) {
                    writer.write(piece);
                    offload(|| Ok(())).await?;
                }
                writer.end();
                Ok(())
            });
        });
        assert_eq!(text(Client::new().get(&url))?, "hello");
        assert_eq!(
            Client::new()
                .get(&url)
                .open()
                .wait()
                .and_then(|it| it.into_body().collect(9).wait())?,
            b"hello"
        );
    }
    Ok(())
}

#[test]
fn a_bad_answer_is_a_502_that_names_the_cause_and_hides_the_query() {
    let cases = [
        ("", "closed before"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 9\r\n\r\nshort", "closed before"),
        ("HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n1\r\na\r\n", "closed before"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 1\r\nContent-Length: 2\r\n\r\n", "differ"),
        ("HTTP/1.1 200 OK\r\nContent-Length: 11\r\n\r\n", "larger than 10"),
        ("HTTP/1.1 200 OK\r\n\r\n12345678901", "larger than 10"),
        ("HTTP/1.1 101 Switching\r\n\r\n", "switched"),
        ("SSH-2.0\r\n", "not HTTP"),
    ];
    for (answer, cause) in cases {
        let error = failure(client::get(answering(answer)).query("key", "secret").answer_limit(10));
        assert!(
            error.to_string().contains(cause) && !format!("{error:?}").contains("secret"),
            "{error}"
        );
        assert_eq!((error.status(), error.site().file()), (Some(502), file!()));
    }
}

#[test]
fn users_text_stays_text() -> Result<()> {
    let url = scripted(|request, _, writer| {
        writer.write(format!(
            "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{request}",
            request.len()
        ));
    });
    let request = client::get(url.replace("//", "//al:p%40ss@") + "/a/")
        .segment("../b?c%2e")
        .query("q", "&=\r\n");
    let sent = text(request)?;
    assert!(
        sent.starts_with("GET /a/..%2Fb%3Fc%252e?q=%26%3D%0D%0A HTTP/1.1\r\nhost: 127.0.0.1:"),
        "{sent}"
    );
    assert!(sent.contains("authorization: Basic YWw6cEBzcw==\r\n"));
    assert_eq!(failure(client::get(&url).segment("..")).status(), Some(400));
    for request in [
        client::get(&url).header("a", "b\r\nc: d"),
        client::request("A B", &url),
        client::get("localhost:80"),
    ] {
        assert_eq!(failure(request).site().file(), file!());
    }
    Ok(())
}

#[test]
fn json_goes_both_ways_and_a_misfit_names_its_field() -> Result<()> {
    #[derive(Debug, PartialEq, serde::Deserialize, serde::Serialize)]
    struct Item {
        count: u8,
    }
    let url = serve(basic_app());
    let echo = || client::post(format!("{url}/echo"));
    assert_eq!(echo().json(&Item { count: 3 }).fetch::<Item>().wait()?, Item { count: 3 });
    let misfit = echo().body("\u{feff}{\"count\":300}").fetch::<Item>().wait().unwrap_err();
    assert!(misfit.to_string().contains("count: invalid value") && misfit.status() == Some(502));
    let missing = client::get(&url).fetch::<Item>().wait().unwrap_err();
    assert!(missing.to_string().ends_with("the status is 404") && missing.site().file() == file!());
    let latin = scripted(|_, _, writer| {
        writer.write(&b"HTTP/1.1 200 OK\r\nContent-Type: text/plain; Charset=ISO-8859-1\r\nContent-Length: 1\r\n\r\n\xe9"[..]);
    });
    assert_eq!(text(client::get(latin))?, "é");
    Ok(())
}

#[test]
fn connections_are_shared_within_their_limit() -> Result<()> {
    let url = scripted(|_, (connection, _), writer| {
        note(connection);
        writer.write(OK);
    });
    let client = Client::new().limits(2, 8);
    let answers = Promise::all((0..10).map(|_| client.get(&url).send()));
    assert_eq!(failure(client.get(&url)).kind(), ErrorKind::Busy);
    assert_eq!(answers.wait()?.len(), 10);
    assert!(notes().split(' ').all(|connection| connection < "2"));
    drop(client);
    assert!(wait_for_note().starts_with("closed:"));
    Ok(())
}

#[test]
fn a_connection_is_not_kept_after_doubt() -> Result<()> {
    let answers = [
        "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nokHTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nno",
        "HTTP/1.1 200 OK\r\nConnection: Close\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.0 200 OK\r\nContent-Length: 2\r\n\r\nok",
        "HTTP/1.1 200 OK\r\nKeep-Alive: timeout=0\r\nContent-Length: 2\r\n\r\nok",
    ];
    for answer in answers {
        let url = scripted(move |_, (_, request), writer| {
            _ = writer.write(if request == 0 { answer } else { "?" })
        });
        assert_eq!([text(client::post(&url))?, text(client::post(&url))?], ["ok", "ok"]);
    }
    Ok(())
}

#[test]
fn only_an_idempotent_request_is_tried_again_on_a_stale_connection() -> Result<()> {
    let url = scripted(|request, (_, number), writer| {
        note(&request[..3]);
        if number == 0 { _ = writer.write(OK) } else { writer.end() }
    });
    assert_eq!([text(client::get(&url))?, text(client::request("PUT", &url))?], ["ok", "ok"]);
    assert_eq!(failure(client::post(&url)).status(), Some(502));
    assert_eq!(
        Vec::from_iter(notes().split(' ').filter(|it| it.len() == 3)),
        ["GET", "PUT", "PUT", "POS"]
    );
    Ok(())
}

#[test]
fn silence_ends_at_the_deadline_and_frees_the_connection() -> Result<()> {
    let url = scripted(|_, (connection, _), writer| {
        _ = writer.write(["", "HTTP/1.1 200 OK\r\n\r\na", OK][connection as usize])
    });
    let (client, limit) = (Client::new().limits(1, 1), Duration::from_millis(200));
    assert_eq!(failure(client.get(&url).timeout(limit)).kind(), ErrorKind::TimedOut);
    let body = client.get(&url).timeout(limit).open().wait()?.into_body();
    assert_eq!(body.collect(9).wait().unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(text(client.get(&url))?, "ok");
    Ok(())
}

#[test]
fn redirects_keep_credentials_only_within_an_origin() -> Result<()> {
    let app = || {
        let mut app = App::new();
        app.any("/to/{status}", |req, res| {
            res.status(req.param("status")?).redirect(&req.query_value("url").unwrap_or("".into()));
            Ok(())
        });
        app.any("/show", |req, res| {
            let has = ["authorization", "cookie", "x-api-key", "accept"]
                .map(|name| req.header(name).unwrap_or("-"));
            req.text().map(|body| res.send(format!("{} {} {body}", req.method(), has.concat())))
        });
        app
    };
    let (home, away) = (serve(app()), serve(app()) + "/show");
    let request = |status: u16, to: &str| {
        let request = client::post(format!("{home}/to/{status}")).query("url", to).body("body");
        request
            .header("Authorization", "a")
            .header("Cookie", "c")
            .header("X-Api-Key", "k")
            .header("Accept", "*")
    };
    assert_eq!(text(request(307, "/show"))?, "POST ack* body");
    let wordy =
        answering(format!("HTTP/1.1 301 Moved\r\nLocation: {away}\r\n\r\n{:99}", "").leak());
    assert_eq!(text(client::get(wordy).answer_limit(10))?, "GET ---- ");
    assert_eq!(text(request(302, "../show"))?, "GET ack* ");
    assert_eq!(text(request(308, &away))?, "POST ---* body");
    assert_eq!(text(request(303, &away))?, "GET ---* ");
    assert_eq!(request(302, "/show").redirects(0).send().wait()?.status(), 302);
    let stream = stream::Reader::from(Bytes::from("once"));
    assert_eq!(request(307, "/show").body(stream).send().wait()?.status(), 307);
    assert!(failure(request(307, "")).to_string().ends_with("more than 10 redirects"));
    assert!(failure(request(302, "file:///etc/passwd")).to_string().ends_with("not followed"));
    Ok(())
}

#[test]
fn a_refusal_during_an_upload_is_the_answer() -> Result<()> {
    let url = serve(basic_app()) + "/echo";
    assert_eq!(client::post(url).body(vec![0; 32 << 20]).send().wait()?.status(), 413);
    Ok(())
}

#[test]
fn an_idle_connection_does_not_keep_the_loop_alive() -> Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let url = format!("http://{}", listener.local_addr()?);
    let upstream = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        std::io::Read::read(&mut stream, &mut [0; 999])?;
        std::io::Write::write_all(&mut stream, OK.as_bytes()).map(|()| stream)
    });
    assert_eq!(text(client::get(url))?, "ok");
    let _still_open = upstream.join().unwrap()?;
    assert!(!reactor::run_nowait()?);
    Ok(())
}

#[test]
fn what_an_upstream_says_out_of_turn_is_not_the_next_answer() -> Result<()> {
    let farewell = scripted(|_, (_, request), writer| {
        _ = writer.write([OK, "HTTP/1.1 408 Idle\r\n\r\n"][request as usize])
    });
    assert_eq!([text(client::get(&farewell))?, text(client::get(&farewell))?], ["ok", "ok"]);
    let answers = ["HTTP/1.1 204 None\r\nTransfer-Encoding: chunked\r\n\r\n", "0\r\n\r\n"];
    let late_body =
        scripted(move |_, (_, request), writer| _ = writer.write(answers[request as usize]));
    assert_eq!([text(client::post(&late_body))?, text(client::post(&late_body))?], ["", ""]);
    Ok(())
}

#[test]
fn an_answer_that_ends_with_a_reset_is_not_whole() -> Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let ((writer, body), (close, closing)) = (stream::pipe(), std::sync::mpsc::channel());
    let answer = client::post(format!("http://{}", listener.local_addr()?)).body(body).open();
    let upstream = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept()?;
        stream.peek(&mut [0])?;
        std::io::Write::write_all(&mut stream, b"HTTP/1.1 200 OK\r\n\r\npart")?;
        Ok::<(), Error>(closing.recv()?)
    });
    let body = answer.wait()?.into_body();
    close.send(())?;
    upstream.join().unwrap()?;
    writer.write("this meets the reset before a read does");
    assert!(body.collect(9).wait().is_err());
    Ok(())
}

#[test]
fn requests_that_gave_up_leave_room_to_wait() {
    let (url, client) = (scripted(|_, _, _| ()), Client::new().limits(1, 2));
    let _held = [client.get(&url).send(), client.get(&url).send()];
    for _ in 0..3 {
        let error = failure(client.get(&url).timeout(Duration::from_millis(1)));
        assert!(
            error.kind() == ErrorKind::TimedOut && error.to_string().ends_with("a free connection")
        );
    }
}

#[test]
fn a_stream_that_moves_or_waits_for_its_reader_has_no_deadline() -> Result<()> {
    let mut app = basic_app();
    app.post("/trickle", |_, res| {
        let (out, mut left) = (res.stream(), 1..9);
        set_interval(seconds(20), move |_| {
            if left.next().is_some() { _ = out.write("x") } else { out.end() }
        });
    });
    let (url, clock) = (serve(app), TestClock::start());
    let trickle =
        client::post(format!("{url}/trickle")).body(stream::Reader::from(Bytes::new())).send();
    let large = Rc::new(Cell::new(None));
    let keep = large.clone();
    client::get(format!("{url}/large"))
        .open()
        .on_ok(move |answer| keep.set(Some(answer.into_body())));
    clock.advance(seconds(1))?;
    let large = large.take().unwrap();
    let taken = large.take_ready(1).map(|chunk| chunk.len()).sum::<usize>();
    clock.advance(seconds(200))?;
    drop(clock);
    assert_eq!(
        (&*trickle.wait()?.text()?, taken + large.collect(1 << 20).wait()?.len()),
        ("xxxxxxxx", 1 << 20)
    );
    Ok(())
}

#[test]
fn an_upload_goes_on_after_an_early_success() -> Result<()> {
    let mut app = App::new();
    app.post("/{status}", |req, res| {
        req.stream()
            .fold(0, |length, chunk| Ok(length + chunk.len()))
            .then(|length| note(length.is_ok()));
        req.param("status").map(|status| res.status(status).end())
    })
    .stream_body(u64::MAX);
    let (direct, body) = (serve(app), Bytes::from(vec![0; 32 << 20]));
    for (url, status) in
        [direct.clone(), proxy(direct)].iter().flat_map(|url| [(url, 202), (url, 204)])
    {
        let request = || client::post(url).segment(status).body(body.clone());
        assert_eq!((request().send().wait()?.status(), &*wait_for_note()), (status, "true"));
        let answer = request().open().wait()?.status();
        assert_eq!((answer, &*wait_for_note()), (status, "true"));
    }
    Ok(())
}

#[test]
fn an_early_success_stands_though_the_upstream_reads_no_more() -> Result<()> {
    let (listener, clock) = (std::net::TcpListener::bind("127.0.0.1:0")?, TestClock::start());
    let answer =
        client::post(format!("http://{}", listener.local_addr()?)).body(vec![0; 32 << 20]).send();
    let (mut upstream, _) = clock.advance(seconds(1)).and_then(|()| Ok(listener.accept()?))?;
    std::io::Write::write_all(&mut upstream, OK.as_bytes())?;
    assert_eq!(answer.wait()?.text()?, "ok");
    Ok(())
}

#[test]
fn what_came_before_the_deadline_counts_however_late_the_loop_is() -> Result<()> {
    let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
    let clock = TestClock::start();
    let answer =
        client::get(format!("http://{}", listener.local_addr()?)).timeout(seconds(5)).send();
    let (mut upstream, _) = clock.advance(seconds(1)).and_then(|()| Ok(listener.accept()?))?;
    set_timeout(seconds(4), move || Ok(std::io::Write::write_all(&mut upstream, OK.as_bytes())?));
    assert_eq!(answer.wait()?.text()?, "ok");
    Ok(())
}

#[test]
fn a_connection_that_is_made_late_gets_only_the_time_that_is_left() -> Result<()> {
    // Nothing is accepted, so once the backlog is full an attempt gets no answer.
    let full = net::Bound::tcp("127.0.0.1:0")?;
    full.set_backlog(0)?;
    let (url, clock) = (format!("http://{}", full.local_addr()?), TestClock::start());
    let client = Client::new().limits(1, 9);
    for timeout in [8, 10] {
        client.get(&url).timeout(seconds(timeout)).send().then(|_| note("over"));
    }
    clock.advance(seconds(11))?;
    assert_eq!((notes().as_str(), reactor::run_nowait()?), ("over over", false));
    Ok(())
}

#[test]
fn shutdown_waits_for_a_request_that_changes_something_and_not_for_a_long_poll() -> Result<()> {
    let url = scripted(|request, _, writer| _ = request.starts_with("POST") && writer.write(OK));
    client::get(&url).timeout(Duration::MAX).send().then(|_| note("polled"));
    client::post(&url).send().on_ok(|answer| note(answer.status()));
    shut_down();
    run_without_signals()?;
    assert_eq!(notes(), "200");
    Ok(())
}
