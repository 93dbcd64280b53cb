use crate::*;

const BLOCK: Bytes = Bytes::from_static(&[b'x'; 50_000]);

/// Adds `/endless`, and gives the number of bytes that it has written.
fn endless(app: &mut App) -> State<usize> {
    let written = app.state(0);
    app.get("/endless", move |_, res| {
        res.on_close(|reason| note(reason.name()));
        res.stream().on_drain(move |out| {
            while out.write(BLOCK) {}
            written.with(|written| *written += 2 * BLOCK.len());
        });
    });
    written
}

#[test]
fn a_reader_that_stops_holds_the_writer_back_until_it_is_cut() {
    let mut app = basic_app();
    let written = endless(&mut app);
    let bench = Bench::new(app);
    let raw = bench.raw(get("/endless"));
    raw.flow.pause();
    bench.pass(seconds(59));
    assert!(written.get() < 2_000_000 && notes().is_empty());
    bench.pass(seconds(2));
    assert_eq!((notes().as_str(), bench.fired("write_timeout")), ("timed_out", 1.0));
}

#[test]
fn a_healthy_stream_outlasts_every_timeout() {
    let mut app = App::new();
    app.get("/", |_, res| {
        let out = res.stream();
        spawn(async move {
            for _ in 0..3 {
                sleep(seconds(500)).await?;
                out.write("tick ");
            }
            out.end();
            Ok(())
        });
    });
    assert_eq!(Bench::new(app).fetch("/"), "200 tick tick tick ");
}

#[test]
fn a_stream_that_fails_is_cut_so_that_the_client_can_tell() {
    let mut app = App::new();
    app.get("/{how}", |req, res| {
        let how: String = req.param("how")?;
        let length = [("short", "9"), ("long", "5")].into_iter().find(|(name, _)| how == *name);
        let res =
            length.into_iter().fold(res, |res, (_, length)| res.header("content-length", length));
        res.on_close(|reason| note(reason.name()));
        let out = res.stream();
        out.write("part");
        set_timeout(seconds(1), move || match &*how {
            "fail" => out.fail(Error::new("broke")),
            "panic" => panic!("broke"),
            "drop" => {}
            _ => _ = (out.write("more"), out.end()),
        });
        Ok(())
    });
    let bench = Bench::new(app);
    bench.expect_panic("broke");
    for how in ["/fail", "/panic", "/drop", "/short", "/long"] {
        let mut answer = bench.get(how).open().unwrap();
        assert_eq!(answer.next_chunk().unwrap(), Some(&b"part"[..]));
        assert!(
            std::iter::repeat_with(|| answer.next_chunk().map(|c| c.is_some()))
                .find(|more| !matches!(more, Ok(true)))
                .unwrap()
                .is_err(),
            "{how}"
        );
        bench.settle();
        assert_eq!(notes(), "cut", "{how}");
    }
}

#[test]
fn an_error_before_a_stream_has_begun_is_a_proper_answer() {
    let mut app = App::new();
    app.get("/", |_, res| {
        res.stream().write("part");
        Err(Error::with_status(409, "changed my mind"))
    });
    assert_eq!(Bench::new(app).fetch("/"), "409 changed my mind");
}

#[test]
fn head_of_a_stream_has_no_body_or_length_and_keeps_the_connection() {
    let mut app = basic_app();
    let written = endless(&mut app);
    let bench = Bench::new(app);
    let text = bench.raw(get("/endless").replace("GET", "HEAD") + &get("/hello")).text();
    let (head, rest) = text.split_once("\r\n\r\n").unwrap();
    assert!(
        !head.contains("content-length")
            && rest.starts_with("HTTP/1.1 200")
            && rest.ends_with("hello")
    );
    assert_eq!((written.get(), notes().as_str()), (0, "finished"));
}

#[test]
fn a_fast_upload_waits_for_a_slow_handler() {
    let mut app = basic_app();
    let (flow, received) = (app.state(None), app.state(0));
    app.post("/upload", move |req, res| {
        let body =
            req.stream().on_data(move |chunk, _| received.with(|total| *total += chunk.len()));
        body.on_end(move |end| end.map(|()| res.json(&received.get())));
        body.pause();
        flow.set(Some(body));
    })
    .stream_body(1 << 30);
    let bench = Bench::new(app);
    let raw = bench.raw(post("/upload", "Content-Length: 5000000"));
    (0..100).for_each(|_| _ = raw.writer.write(BLOCK));
    bench.pass(seconds(30));
    assert!(raw.writer.buffered() > 3_000_000);
    assert_eq!(bench.fetch("/hello"), "200 hello");
    flow.get().unwrap().resume();
    bench.pass(seconds(1));
    assert_eq!(raw.answers(), "200 5000000");
}

#[test]
fn a_body_is_saved_whole_or_not_at_all() {
    let folder = tempfile::tempdir().unwrap();
    let (mut app, path) = (App::new(), folder.path().join("upload"));
    let saved = app.state(None);
    app.post("/", move |req, res| {
        saved
            .set(Some(req.save(&path).map(|length| Ok(length).inspect(|length| res.json(length)))));
    })
    .stream_body(100_000);
    let bench = Bench::new(app);
    for (request, expected) in [
        (post("/", "Content-Length: 9") + "abc", "400 the request was cut short | end"),
        (
            post("/", "Transfer-Encoding: chunked") + "1\r\na\r\nfffff\r\n",
            "413 the body is larger than 100000 bytes | end",
        ),
    ] {
        let raw = bench.raw(request);
        raw.writer.end();
        assert_eq!(raw.answers(), expected);
        assert!(saved.with(Option::take).unwrap().wait().is_err());
        assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    }
    assert_eq!(summary(bench.post("/").body(BLOCK)), "200 50000");
    assert_eq!(std::fs::read(folder.path().join("upload")).unwrap(), BLOCK);
}

#[test]
fn a_streamed_body_is_invited_only_when_wanted_and_can_be_echoed() {
    let mut app = basic_app();
    app.post("/refuse", |_, res| res.status(401).end()).stream_body(1 << 30);
    app.post("/pipe", |req, res| res.send(req.stream())).stream_body(1 << 30);
    let bench = Bench::new(app);
    let expecting = |target| post(target, "Expect: 100-continue\r\nContent-Length: 4");
    assert_eq!(bench.raw(expecting("/refuse")).answers(), "401  | end");

    let raw = bench.raw(expecting("/pipe"));
    assert_eq!(raw.answers(), "100  | 200 ");
    assert_eq!(raw.send("ab").text(), "2\r\nab\r\n");
    assert_eq!(raw.send("cd").text(), "2\r\ncd\r\n0\r\n\r\n");
    assert_eq!(raw.send(get("/hello")).answers(), "200 hello");
    assert_eq!(
        bench.post("/pipe").body(vec![7; 9_000_000]).send().unwrap().body().len(),
        9_000_000
    );
}
