use crate::*;

#[test]
fn closing_finishes_what_is_in_flight_and_tells_streams() {
    let (mut app, room) = (basic_app(), Broadcast::new());
    app.get("/events", move |_, res| room.subscribe(res.events()));
    let bench = Bench::new(app);
    let [silent, late, events, busy] =
        ["", "", &get("/events"), &get("/delay/3")].map(|bytes| bench.raw(bytes));
    bench.settle();
    bench.server().close(|| note("closed"));

    bench.pass(Duration::from_millis(400));
    assert!(events.text().ends_with("\r\n0\r\n\r\n"));
    assert!(late.send(get("/hello")).text().contains("connection: close\r\n"));
    assert_eq!(silent.answers(), "");
    bench.pass(Duration::from_millis(200));
    assert_eq!([&silent, &late, &events].map(Raw::answers), ["end"; 3]);

    bench.pass(seconds(3));
    let answer = busy.text();
    assert!(answer.contains("connection: close\r\n") && answer.ends_with("after 3"));
    assert_eq!(notes(), "finished closed");
}

#[test]
fn what_remains_at_the_deadline_is_cut() {
    let mut app = basic_app();
    app.on_disconnect(|_, reason| note(format!("connection:{}", reason.name())));
    let bench = Bench::new(app);
    let raw = bench.raw(get("/delay/40"));
    bench.server().close(|| note("closed"));
    bench.pass(seconds(24));
    assert_eq!(notes(), "");
    bench.pass(seconds(2));
    assert_eq!(
        (raw.answers().as_str(), notes().as_str()),
        ("end", "shutting_down connection:shutting_down closed")
    );
}

#[test]
fn shutting_down_waits_for_pool_jobs_but_not_for_timers() {
    let (release, released) = std::sync::mpsc::channel();
    basic_app().listen("127.0.0.1:0").unwrap().on_close(move || {
        set_timeout(Duration::from_millis(5), move || release.send(()).map_err(Error::from));
    });
    offload(move || Ok(released.recv()?)).then(|done| done.map(|()| note("job")));
    set_interval(seconds(3600), |_| note("timer"));
    set_immediate(shut_down);
    run_without_signals().unwrap();
    assert_eq!(notes(), "job");
}

#[test]
fn a_handler_can_close_its_own_server_which_lets_the_loop_end() {
    let folder = tempfile::tempdir().unwrap();
    let (mut app, path) = (App::new(), folder.path().join("socket"));
    let server = app.state(None::<Server>);
    app.get("/", move |_, res| {
        server.get().unwrap().close(|| note("closed"));
        res.send("bye");
    });
    server.set(Some(app.listen_on(net::Bound::unix(&path).unwrap()).unwrap()));
    let answer = net::connect_unix(&path).and_then(|stream| {
        stream.writer.write(get("/"));
        stream.reader.collect(999)
    });
    answer.then(|answer| {
        answer.map(|answer| assert!(answer.ends_with(b"bye"))).map(|()| note("bye"))
    });
    run_without_signals().unwrap();
    assert!(["bye closed", "closed bye"].contains(&&*notes()));
}

#[test]
fn one_loop_that_cannot_start_ends_them_all() {
    let built = std::sync::atomic::AtomicU32::new(0);
    let build = || match built.fetch_add(1, std::sync::atomic::Ordering::Relaxed) {
        1 => Err(Error::new("no database")),
        _ => Ok(basic_app()),
    };
    let error = run_loops(3, net::Bound::tcp("127.0.0.1:0").unwrap(), build).unwrap_err();
    assert_eq!(error.to_string(), "no database");
}

#[test]
fn ipv6_is_served() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return eprintln!("this machine has no IPv6 loopback");
    }
    let mut app = App::new();
    app.get("/", |req, res| res.json(&req.client_ip()));
    let address = app.listen("[::1]:0").unwrap().local_addr().unwrap();
    let stream = net::connect(&address.to_string()).wait().unwrap();
    stream.writer.write("GET / HTTP/1.0\r\n\r\n");
    assert!(stream.reader.collect(999).wait().unwrap().ends_with(b"\"::1\""));
}

#[test]
fn a_shutdown_does_not_carry_over_to_the_next_run() {
    for _ in 0..2 {
        let build = || {
            set_timeout(Duration::from_millis(20), || {
                note("served");
                shut_down();
            });
            Ok(basic_app())
        };
        run_loops(1, net::Bound::tcp("127.0.0.1:0").unwrap(), build).unwrap();
    }
    assert_eq!(notes(), "served served");
}

#[test]
fn a_pool_job_is_awaited_even_when_no_server_is_left() -> Result<()> {
    let (release, released) = std::sync::mpsc::channel();
    offload(move || Ok(released.recv()?)).on_ok(note);
    set_timeout(Duration::from_millis(20), move || Ok(release.send("done")?));
    shut_down();
    run_without_signals()?;
    assert_eq!(notes(), "done");
    Ok(())
}

#[test]
fn shutdown_waits_for_the_background_work_that_asks_it_to() -> Result<()> {
    let mut app = App::new();
    app.post("/", |req, res| {
        let work = |delay| spawn(async move { sleep(seconds(delay)).await.map(|()| note(delay)) });
        delay_shutdown(work(5));
        work(9);
        res.send(req.bearer_token().unwrap_or_default());
    });
    let bench = Bench::new(app);
    assert_eq!(summary(bench.post("/").bearer("key")), "200 key");
    shut_down();
    run_without_signals()?;
    assert_eq!((notes().as_str(), health::tasks().len()), ("5", 1));
    Ok(())
}
