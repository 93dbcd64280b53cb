use crate::*;

/// Runs `callback` from the kind of callback that the path names.
fn in_callback(kind: &str, callback: impl FnOnce() -> Result<()> + 'static) -> Result<()> {
    match kind {
        "handler" => return callback(),
        "tick" => next_tick(callback),
        "microtask" => queue_microtask(callback),
        "immediate" => _ = set_immediate(callback),
        "timer" => _ = set_timeout(seconds(1), callback),
        "pool" => offload(|| Ok(())).then(|_| callback()),
        "chain" => drop(sleep(seconds(1)).map(|()| callback())),
        "task" => drop(spawn(async { sleep(seconds(1)).await.and_then(|()| callback()) })),
        "stream" => stream::Reader::from(Bytes::new()).on_data(|_, _| ()).on_end(|_| callback()),
        _ => reactor::queue_close(callback),
    }
    Ok(())
}

#[test]
fn a_mistake_in_any_callback_costs_one_request() {
    let mut app = basic_app();
    app.get("/{kind}/{mistake}", |req, res| {
        let mistake: String = req.param("mistake")?;
        in_callback(&req.param_str("kind")?, move || {
            let _unanswered = res;
            match &*mistake {
                "status" => Err(Error::with_status(409, "taken")),
                "error" => Err(Error::new("secret detail")),
                "panic" => panic!("secret detail"),
                _ => Ok(()),
            }
        })
    });
    let bench = Bench::new(app);
    bench.expect_panic("secret detail");
    for kind in "handler tick microtask immediate timer pool chain task stream close".split(' ') {
        assert_eq!(bench.fetch(&format!("/{kind}/status")), "409 taken", "{kind}");
        for mistake in ["error", "panic", "drop"] {
            assert_eq!(bench.fetch(&format!("/{kind}/{mistake}")), "500 Internal Server Error");
        }
    }
    assert_eq!(bench.metric("rondel_http_requests_in_flight"), 1.0);
}

#[test]
fn an_error_after_the_answer_reaches_no_other_request() {
    let mut app = basic_app();
    app.get("/late", |_, res| {
        res.send("sent");
        set_timeout(seconds(1), || Err(Error::with_status(409, "late")));
    });
    let bench = Bench::new(app);
    let raw = bench.raw(get("/late") + &get("/delay/2"));
    bench.pass(seconds(2));
    assert_eq!(raw.answers(), "200 sent | 200 after 2");
}

#[test]
fn the_error_handler_shapes_every_failure_and_may_itself_fail() {
    let mut app = basic_app();
    app.on_error(|failure, res| match failure.status() {
        418 => panic!("in the error handler"),
        _ => {
            _ = set_immediate({
                let message = failure.message();
                move || res.json(&[message])
            })
        }
    });
    app.get("/teapot", |_, _| Err(Error::with_status(418, "short and stout")));
    app.get("/secret", |_, res| {
        let _half_made = res.header("cache-control", "max-age=60").header("x-kept", "1");
        Err(Error::new("password"))
    });
    app.get("/slow", |_, res| {
        sleep(seconds(9)).timeout(seconds(1)).then(|done| done.map(|()| res.end()))
    });
    let bench = Bench::new(app);
    bench.expect_panic("in the error handler");
    assert_eq!(bench.fetch("/nowhere"), r#"404 ["Not Found"]"#);
    assert_eq!(bench.fetch("/slow"), r#"504 ["Gateway Timeout"]"#);
    assert_eq!(bench.fetch("/teapot"), "500 Internal Server Error");
    assert_eq!(
        summary(bench.post("/echo").body(vec![0; 2 << 20])),
        r#"413 ["the body is larger than 1048576 bytes"]"#
    );
    let secret = bench.get("/secret").send().unwrap();
    assert_eq!(secret.text(), r#"["Internal Server Error"]"#);
    assert_eq!((secret.header("cache-control"), secret.header("x-kept")), (None, Some("1")));
}

#[test]
fn a_flood_of_pool_jobs_gets_quick_503s_while_other_routes_answer() {
    pool::Pool::new(2, 1).unwrap().install().unwrap();
    let ((begin, begun), (_release, released)) =
        (std::sync::mpsc::channel(), std::sync::mpsc::channel::<()>());
    offload(move || Ok(begin.send(()).map(|()| _ = released.recv())?));
    begun.recv().unwrap();
    offload(|| Ok(()));

    let mut app = basic_app();
    app.get("/job", |_, res| offload(|| Ok(())).then(|done| done.map(|()| res.end())));
    let bench = Bench::new(app);
    let refused = bench.get("/job").send().unwrap();
    assert_eq!((refused.status(), refused.header("retry-after")), (503, Some("1")));
    assert_eq!(bench.fetch("/hello"), "200 hello");
    assert_eq!(bench.metric("rondel_pool_refused_jobs_total{kind=\"user\"}"), 1.0);
}

#[test]
fn a_background_error_does_not_end_the_service() {
    let bench = Bench::new(basic_app());
    set_immediate(|| Err(Error::new("in the background")));
    assert_eq!(bench.fetch("/delay/1"), "200 after 1");
}

#[test]
fn a_response_answered_from_another_request_keeps_its_own_errors() {
    let mut app = App::new();
    let parked = app.state(None::<Response>);
    app.get("/park", move |_, res| parked.set(Some(res)));
    app.get("/release/{how}", move |req, res| {
        let waiter = parked.with(Option::take).unwrap();
        waiter.on_send(|_| Err(Error::with_status(409, "its own")));
        match req.path() {
            #[cfg(feature = "files")]
            "/release/file" => waiter.file("no/such/file"),
            _ => waiter.end(),
        }
        set_timeout(seconds(1), || res.send("released"));
    });
    let bench = Bench::new(app);
    for target in ["/release/file", "/release/plain"] {
        let waiter = bench.raw(get("/park"));
        bench.settle();
        assert_eq!([bench.fetch(target), waiter.answers()], ["200 released", "409 its own"]);
    }
}

#[test]
fn a_failed_assertion_in_any_callback_fails_the_test() {
    let failure_of = |target: &'static str, expected: Option<&'static str>| {
        let test = move || {
            let mut app = App::new();
            app.get("/now", |_, _| assert_eq!(1, 2, "now"));
            app.get("/pool", |_, res| {
                offload(|| -> Result<()> { panic!("pool") }).then(|_| res.end())
            });
            app.get("/close", |_, res| {
                res.on_close(|_| assert_eq!(1, 2, "close"));
                res.end();
            });
            let client = TestClient::new(app).unwrap();
            expected.into_iter().for_each(|text| client.expect_panic(text));
            client.get(target).send().unwrap();
        };
        std::thread::spawn(test).join().err().map(|panic| *panic.downcast::<String>().unwrap())
    };
    for target in ["/now", "/pool", "/close"] {
        let failure = failure_of(target, None).unwrap();
        assert!(failure.contains(file!()) && failure.contains(&target[1..]), "{failure}");
    }
    assert_eq!(failure_of("/now", Some("now")), None);
    assert!(failure_of("/none", Some("now")).unwrap().contains("no callback panicked"));
}
