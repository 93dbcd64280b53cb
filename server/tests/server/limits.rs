use crate::*;

#[test]
fn oversized_input_is_refused_and_counted() {
    let mut app = basic_app();
    app.post("/roomy", |req, res| res.json(&req.body().len())).body_limit(2 << 20);
    let bench = Bench::new(app);
    let fields = |count| post("/echo", &vec!["X: 1"; count].join("\r\n"));
    let body =
        |target, length| post(target, &format!("Content-Length: {length}")) + &"b".repeat(length);
    for (request, expected) in [
        (get(&"/a".repeat(20_000)), "414"),
        (post("/echo", &format!("X: {}", "a".repeat(33_000))), "431"),
        ("\r\n".repeat(17_000), "431"),
        (fields(127), "200"),
        (fields(128), "431"),
        (body("/echo", (1 << 20) + 1), "413"),
        (body("/roomy", (1 << 20) + 1), "200"),
    ] {
        assert_eq!(&bench.raw(request).answers()[..3], expected);
    }
    assert_eq!(
        ["head_size", "head_fields", "body_size"].map(|limit| bench.fired(limit)),
        [3.0, 1.0, 1.0]
    );
}

#[test]
fn the_head_limits_can_be_raised() {
    let mut app = basic_app();
    (app.limits().head_fields, app.limits().head_size) = (2000, 1 << 20);
    let request = post("/echo", &vec![format!("X: {:100}a", ""); 1500].join("\r\n"));
    assert_eq!(Bench::new(app).raw(request).answers(), "200 ");
}

#[test]
fn an_idle_connection_outlasts_a_balancers_minute_and_then_closes() {
    let bench = Bench::new(basic_app());
    let raw = bench.raw(get("/hello") + "\r\n");
    for _ in 0..3 {
        assert_eq!(raw.answers(), "200 hello");
        bench.pass(seconds(61));
        raw.send(get("/hello"));
    }
    assert_eq!(raw.answers(), "200 hello");
    bench.pass(seconds(76));
    assert_eq!((raw.answers().as_str(), bench.fired("idle_timeout")), ("end", 1.0));
}

#[test]
fn hundreds_of_dribbled_heads_get_408_at_thirty_seconds() {
    let bench = Bench::new(basic_app());
    let clients: Vec<_> = (0..200).map(|_| bench.raw("GET /hello HTTP/1.1\r\nX: ")).collect();
    for _ in 0..3 {
        bench.pass(seconds(9));
        assert!(clients.iter().all(|raw| raw.send("a").answers().is_empty()));
    }
    assert_eq!(bench.fetch("/hello"), "200 hello");
    bench.pass(seconds(4));
    assert!(
        clients.iter().all(|raw| raw.answers() == "408 the request's head took too long | end")
    );
    assert_eq!(bench.fired("head_timeout"), 200.0);
}

#[test]
fn with_no_least_rate_a_body_may_be_slow_but_not_stop() {
    let mut app = basic_app();
    app.limits().min_body_rate = 0;
    app.post("/stream", |req, res| {
        req.stream().collect(9).then(|all| all.map(|all| res.send(all)))
    })
    .stream_body(9);
    let bench = Bench::new(app);
    for target in ["/echo", "/stream"] {
        let raw = bench.raw(post(target, "Content-Length: 3"));
        for byte in ["a", "b", "c"] {
            bench.pass(seconds(59));
            raw.send(byte);
        }
        assert_eq!(raw.answers(), "200 abc");
        raw.send(post(target, "Content-Length: 3") + "a");
        bench.pass(seconds(61));
        assert_eq!(raw.answers(), "408 the request's body took too long | end");
    }
    assert_eq!(bench.fired("body_timeout"), 2.0);
}

#[test]
fn a_handler_that_does_not_answer_gives_503_and_the_connection_goes_on() {
    let mut app = basic_app();
    app.get("/patient", |_, res| _ = set_timeout(seconds(90), || res.send("at last")))
        .timeout(seconds(100));
    let bench = Bench::new(app);
    let raw = bench.raw(get("/delay/70") + &get("/patient"));
    bench.pass(seconds(61));
    assert_eq!(
        (raw.answers().as_str(), notes().as_str()),
        ("503 Service Unavailable", "timed_out")
    );
    bench.pass(seconds(30));
    assert_eq!((raw.answers().as_str(), bench.fired("handler_timeout")), ("200 at last", 1.0));
}

#[test]
fn a_refused_upload_is_drained_for_five_seconds() {
    let mut app = basic_app();
    app.on_disconnect(|_, reason| note(reason.name()));
    let bench = Bench::new(app);
    let raw = bench.raw(post("/echo", "Content-Length: 99999999"));
    for _ in 0..4 {
        raw.send([0; 100_000]);
        bench.pass(seconds(1));
    }
    assert!(raw.answers().starts_with("413") && raw.writer.buffered() == 0 && notes().is_empty());
    bench.pass(seconds(2));
    assert_eq!((notes().as_str(), bench.fired("linger_timeout")), ("cut", 1.0));
    assert_eq!(bench.metric("rondel_http_connections_closed_total{reason=\"refused\"}"), 1.0);
}

#[test]
fn the_loops_own_stall_is_not_blamed_on_a_client_whose_bytes_were_waiting() {
    use std::io::{Read, Write};
    let mut app = basic_app();
    let limit = Duration::from_millis(200);
    (app.limits().idle_timeout, app.limits().head_timeout) = (limit, limit);
    let address = app.listen("127.0.0.1:0").unwrap().local_addr().unwrap();
    let request = "GET /hello HTTP/1.0\r\n\r\n";
    let mut clients = [0, 5].map(|sent| (std::net::TcpStream::connect(address).unwrap(), sent));
    clients
        .iter_mut()
        .for_each(|(client, sent)| client.write_all(&request.as_bytes()[..*sent]).unwrap());
    (0..2).for_each(|_| _ = reactor::run_nowait().unwrap());

    clients
        .iter_mut()
        .for_each(|(client, sent)| client.write_all(&request.as_bytes()[*sent..]).unwrap());
    next_tick(move || std::thread::sleep(limit * 2));
    (0..3).for_each(|_| _ = reactor::run_nowait().unwrap());
    for (mut client, _) in clients {
        let mut answer = String::new();
        client.read_to_string(&mut answer).unwrap();
        assert!(answer.ends_with("hello"), "{answer}");
    }
}

#[test]
fn large_answers_to_a_slow_reader_pause_the_parsing_and_then_resume() {
    let mut app = App::new();
    let served = app.state(0);
    app.get("/", move |_, res| {
        served.with(|served| *served += 1);
        res.send(vec![b'x'; 100_000]);
    });
    let bench = Bench::new(app);
    let raw = bench.raw(get("/").repeat(300));
    raw.flow.pause();
    bench.pass(seconds(10));
    assert!(served.get() < 20);
    raw.flow.resume();
    let mut answers = 0;
    while answers < 300 {
        answers += raw.text().matches("HTTP/1.1 200").count();
    }
    assert_eq!(served.get(), 300);
}

#[test]
fn a_connection_that_pipelines_flat_out_does_not_delay_the_rest() {
    let mut app = App::new();
    let served = app.state(0);
    app.get("/", move |_, res| {
        res.json(&served.with(|served| std::mem::replace(served, *served + 1)))
    });
    let bench = Bench::new(app);
    let _flood = bench.raw(get("/").repeat(5000));
    assert!(bench.get("/").send().unwrap().json::<u32>().unwrap() < 500);
}

#[test]
fn past_the_memory_ceiling_the_stillest_connections_give_way() {
    let mut app = basic_app();
    app.limits().buffered_bytes = 3 << 20;
    let bench = Bench::new(app);
    let upload = || {
        let raw = bench.raw(post("/echo", "Content-Length: 1000000") + &"b".repeat(999_999));
        bench.pass(seconds(1));
        raw
    };
    let deaf = bench.raw(get("/large"));
    deaf.flow.pause();
    let uploads = [(); 4].map(|()| upload());
    assert_eq!(uploads[0].answers(), "503 Service Unavailable | end");
    assert!(uploads[3].send("b").answers().starts_with("200 bbb"));
    deaf.flow.resume();
    assert!(deaf.text().len() < 1 << 20 && deaf.ended.get());
    assert!(bench.fired("buffered_bytes") >= 2.0);
}

#[test]
fn at_the_connection_limit_the_longest_idle_makes_room_or_the_newcomer_gets_503() {
    let mut app = basic_app();
    app.limits().connections = 2;
    let bench = Bench::new(app);
    let oldest = bench.raw("");
    bench.pass(seconds(1));
    let other = bench.raw("");
    bench.pass(seconds(1));
    let newcomer = bench.raw(get("/delay/9"));
    assert_eq!(oldest.answers(), "end");
    assert_eq!(other.send(get("/delay/9")).answers(), "");

    bench.pass(seconds(1));
    assert_eq!(bench.fetch("/hello"), "503 Service Unavailable");
    assert_eq!(bench.fired("connections"), 2.0);
    bench.pass(seconds(9));
    assert_eq!(newcomer.answers(), "200 after 9");
}

#[test]
fn a_listener_that_is_added_at_the_limit_keeps_to_it() {
    let mut app = basic_app();
    app.limits().connections = 1;
    let bench = Bench::new(app);
    let busy = bench.raw(get("/delay/9"));
    assert_eq!(busy.answers(), "");
    let address = bench.server().listen("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let client = net::connect(&address).wait().unwrap();
    client.writer.write(get("/hello"));
    assert!(client.reader.collect(999).wait().unwrap().starts_with(b"HTTP/1.1 503"));
}

#[test]
fn a_trickled_body_gets_408_unless_its_route_lifts_the_rate_or_the_server_is_the_slow_one() {
    let mut app = basic_app();
    app.post("/chat", |req, res| res.send(req.body())).min_body_rate(0);
    app.post("/paused", |req, res| {
        let body = req.stream();
        set_timeout(seconds(30), || body.collect(1 << 20).on_ok(|all| res.json(&all.len())));
    })
    .stream_body(1 << 20);
    let bench = Bench::new(app);
    let [trickled, chat] =
        ["/echo", "/chat"].map(|path| bench.raw(post(path, "Content-Length: 4")));
    let paused = bench.raw(post("/paused", "Content-Length: 70003") + &"x".repeat(70_000));
    for byte in ["a", "b", "c"] {
        trickled.send(byte);
        chat.send(byte);
        bench.pass(seconds(2));
    }
    assert_eq!(trickled.answers(), "408 the request's body took too long | end");
    assert_eq!(bench.fired("min_body_rate"), 1.0);
    bench.pass(seconds(25));
    assert_eq!(chat.send("d").answers(), "200 abcd");
    assert_eq!(paused.send("abc").answers(), "200 70003");
}

#[test]
fn bodies_that_handlers_keep_count_against_the_memory_limit() {
    let mut app = basic_app();
    app.limits().buffered_bytes = 8 << 20;
    app.post(
        "/keep",
        async_handler(async |req, res| {
            sleep(seconds(10)).await?;
            res.json(&req.body().len());
            Ok(())
        }),
    );
    let bench = Bench::new(app);
    let upload = || {
        let raw = bench.raw(post("/keep", "Content-Length: 500000") + &"x".repeat(500_000));
        bench.settle();
        raw
    };
    let uploads = [(); 20].map(|()| upload());
    assert_eq!(uploads[19].answers(), "503 Service Unavailable | end");
    assert_eq!(bench.fetch("/hello"), "200 hello");
    bench.pass(seconds(11));
    assert_eq!(uploads[0].answers(), "200 500000");
    let later = upload();
    bench.pass(seconds(11));
    assert_eq!(later.answers(), "200 500000");
}

#[test]
fn empty_lines_do_not_keep_a_connection() {
    let bench = Bench::new(basic_app());
    let raw = bench.raw("");
    for byte in ["\r", "\n", "\r", "\n"] {
        raw.send(byte);
        bench.pass(seconds(20));
    }
    assert!(raw.answers().ends_with("end"));
}

#[test]
fn a_stray_byte_does_not_reset_a_long_last_answer() {
    use std::io::{Read, Write};
    let address = basic_app().listen("127.0.0.1:0").unwrap().local_addr().unwrap();
    let answer = offload(move || {
        let (mut client, mut answer) = (std::net::TcpStream::connect(address)?, Vec::new());
        client.write_all((get("/large") + "GET /hello HTTP/1.0\r\n\r\n").as_bytes())?;
        client.peek(&mut [0])?;
        client.write_all(b"\r\n")?;
        Ok(client.read_to_end(&mut answer)?)
    });
    assert!(answer.wait().unwrap() > 1 << 20);
}

#[test]
fn a_stray_line_end_behind_a_long_response_does_not_begin_a_head() {
    let bench = Bench::new(basic_app());
    let raw = bench.raw(get("/large") + "\r\n");
    assert!(raw.text().starts_with("HTTP/1.1 200"));
    bench.pass(seconds(31));
    assert_eq!(raw.answers(), "");
}

#[test]
fn small_requests_are_refused_only_once_memory_has_been_far_over_its_limit_for_a_while() {
    let mut app = basic_app();
    app.limits().buffered_bytes = 8 << 20;
    let bench = Bench::new(app);
    let held = rondel_reactor::plumbing::memory::Charge::new(10 << 20);
    assert_eq!(bench.fetch("/hello"), "200 hello");
    bench.pass(seconds(3));
    assert_eq!(bench.fetch("/hello"), "503 Service Unavailable");
    drop(held);
    assert_eq!(bench.fetch("/hello"), "200 hello");
}
