use crate::*;
use rondel::testing::TestSocket;
use rondel::websocket::{Message, Topics, Upgrade, WebSocket};

const UPGRADE: &str = "GET /ws HTTP/1.1\r\nHost: a\r\nConnection: keep-alive, Upgrade\r\n\
    Upgrade: WebSocket\r\nSec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n";

/// Serves `/ws`, noting each close.
fn app_with(upgrade: Upgrade, set_up: impl Fn(&WebSocket) + 'static) -> App {
    let mut app = basic_app();
    app.get("/ws", move |req, res| {
        let socket = upgrade.accept(req, res)?;
        socket.on_close(|close| note(close.code));
        set_up(&socket);
        Ok(())
    });
    app
}

fn echo(socket: &WebSocket) {
    socket.on_message(|socket, message| _ = socket.send(message));
}

fn echoing() -> Bench {
    Bench::new(app_with(Upgrade::new(), echo))
}

/// A client's frame, whose mask changes nothing.
fn frame(first: u8, payload: &[u8]) -> Vec<u8> {
    let length = match payload.len() {
        length @ ..126 => vec![0x80 | length as u8],
        length => [&[0xff][..], &(length as u64).to_be_bytes()].concat(),
    };
    [&[first][..], &length, &[0; 4], payload].concat()
}

fn open(bench: &Bench) -> Raw<'_> {
    let raw = bench.raw(UPGRADE);
    assert!(raw.text().contains("s3pPLMBiTxaQ9kYGzzhZRbK+xOo="));
    raw
}

fn received(raw: &Raw) -> Vec<u8> {
    raw.bench.settle();
    raw.received.take()
}

fn close_code(socket: &mut TestSocket) -> u16 {
    socket.receive().unwrap().unwrap_err().code
}

#[test]
fn messages_of_every_size_come_back_and_the_close_is_reported() -> Result<()> {
    let bench = echoing();
    let mut socket = bench.get("/ws").websocket()?;
    for length in [0, 1, 125, 126, 4096, 65_536, 1 << 20] {
        for message in [Message::from("é".repeat(length / 2)), vec![7; length].into()] {
            socket.send(message.clone())?;
            assert!(socket.receive()? == Ok(message));
        }
    }
    socket.close(4000, "bye")?;
    assert_eq!(close_code(&mut socket), 4000);
    assert_eq!(bench.metric("rondel_http_connections"), 1.0);
    assert_eq!(notes(), "4000");
    Ok(())
}

#[test]
fn fragments_around_a_ping_are_joined_however_they_are_split() {
    let frames =
        [frame(0x01, b"caf\xc3"), frame(0x89, b"?"), frame(0x80, b"\xa9"), frame(0x82, b"z")];
    let bench = echoing();
    let (one, other) = (open(&bench), open(&bench));
    for size in 1..30 {
        // Two sockets in the middle of messages must not share what decodes them.
        for piece in frames.concat().chunks(size) {
            [&one, &other].iter().for_each(|raw| raw.send(piece).bench.settle());
        }
        for raw in [&one, &other] {
            assert_eq!(received(raw), b"\x8a\x01?\x81\x05caf\xc3\xa9\x82\x01z");
        }
    }
}

#[test]
fn a_broken_frame_closes_with_its_code_and_harms_no_other_socket() {
    let bench = Bench::new(app_with(Upgrade::new().message_size(200), echo));
    let cases = [
        (frame(0x81, b"\xff"), 1007),
        ([frame(0x01, b"\xc3"), frame(0x80, b"")].concat(), 1007),
        (frame(0x82, &[0; 201]), 1009),
        ([frame(0x02, &[0; 125]), frame(0x80, &[0; 125])].concat(), 1009),
        (b"\x82\xff\x7f\xff\xff\xff\xff\xff\xff\xff\0\0\0\0".to_vec(), 1009),
        (b"\x81\x01a".to_vec(), 1002),
        (frame(0xc1, b"a"), 1002),
        (frame(0x83, b""), 1002),
        (frame(0x80, b"a"), 1002),
        (frame(0x09, b""), 1002),
        ([frame(0x01, b"a"), frame(0x81, b"b")].concat(), 1002),
        (frame(0x88, &1005_u16.to_be_bytes()), 1002),
    ];
    let healthy = open(&bench);
    for (bytes, code) in cases {
        let raw = open(&bench);
        let reply = received(raw.send([bytes, frame(0x81, b"unheard")].concat()));
        assert_eq!((reply[0], u16::from_be_bytes([reply[2], reply[3]])), (0x88, code));
        assert!(raw.ended.get() && reply.len() == 2 + usize::from(reply[1]));
        assert_eq!(received(healthy.send(frame(0x81, b"ok"))), b"\x81\x02ok");
    }
    assert_eq!(bench.fired("message_size"), 3.0);
}

#[test]
fn the_upgrade_follows_deferred_middleware_and_keeps_early_frames() {
    let mut app = app_with(Upgrade::new(), |socket| {
        socket.send("hi");
        echo(socket);
    });
    app.wrap(|req, res, next| {
        let req = req.to_owned();
        set_immediate(move || next.run(&req, res.header("x-seen", "yes")));
    });
    let bench = Bench::new(app);
    let raw =
        bench.raw([get("/hello").as_bytes(), UPGRADE.as_bytes(), &frame(0x81, b"early")].concat());
    let text = raw.text();
    let (_, upgrade) = text.split_once("helloHTTP/1.1 101 ").unwrap();
    assert!(upgrade.contains("x-seen: yes") && upgrade.contains("connection: upgrade"));
    assert!(upgrade.ends_with("\r\n\r\n\u{fffd}\x02hi\u{fffd}\x05early"), "{text:?}");
}

#[test]
fn an_upgrade_that_is_never_sent_closes_the_socket() {
    let mut app = app_with(Upgrade::new(), echo);
    app.wrap(|req, res, next| {
        res.on_send(|reply| {
            if reply.status() == 101 { Err(Error::with_status(401, "no")) } else { Ok(()) }
        });
        next.run(req, res);
    });
    let bench = Bench::new(app);
    assert_eq!(bench.raw(UPGRADE).send(get("/hello")).answers(), "401 no | 200 hello");
    assert_eq!(notes(), "1006");
}

#[test]
fn what_is_not_a_handshake_is_refused() {
    let bench = echoing();
    let changes = [
        ("HTTP/1.1", "HTTP/1.0", "426"),
        ("GET", "HEAD", "426"),
        ("Version: 13", "Version: 8", "426"),
        (", Upgrade", "", "426"),
        ("Upgrade: WebSocket", "Upgrade: h2c", "426"),
        ("jZQ==", "", "400"),
    ];
    for (from, to, status) in changes {
        assert_eq!(&bench.raw(UPGRADE.replace(from, to)).answers()[..3], status, "{to}");
    }
}

#[test]
fn other_sites_pages_are_refused_unless_named() {
    let bench =
        Bench::new(app_with(Upgrade::new().allow_origins(["https://Friend.example:443/"]), echo));
    let status = |host, origin| {
        let request = bench.get("/ws").header("host", host).header("origin", origin);
        request.websocket().map_or_else(|error| error.status().unwrap(), |_| 101)
    };
    assert_eq!(status("a.example", "http://A.example"), 101);
    assert_eq!(status("a.example:443", "https://a.example"), 101);
    assert_eq!(status("a.example", "https://friend.example"), 101);
    for origin in
        ["http://a.example:81", "https://a.example.evil", "null", "http://friend.example", ""]
    {
        assert_eq!(status("a.example", origin), 403, "{origin}");
    }
}

#[test]
fn the_servers_favourite_subprotocol_is_chosen() -> Result<()> {
    let bench = Bench::new(app_with(Upgrade::new().protocols(["v2", "v1"]), echo));
    for (offer, chosen) in [("v1, v2", Some("v2")), ("v1", Some("v1")), ("v3", None)] {
        let socket = bench.get("/ws").header("sec-websocket-protocol", offer).websocket()?;
        assert_eq!(socket.header("sec-websocket-protocol"), chosen);
    }
    Ok(())
}

#[test]
fn silence_gets_a_ping_and_then_the_end() {
    let bench = echoing();
    let raw = open(&bench);
    for _ in 0..5 {
        bench.pass(seconds(29));
        assert_eq!(received(&raw), b"");
        bench.pass(seconds(2));
        assert_eq!(received(&raw), b"\x89\0");
        raw.send(frame(0x8a, b""));
    }
    bench.pass(seconds(59));
    assert_eq!(notes(), "");
    bench.pass(seconds(2));
    assert_eq!((notes(), bench.fired("idle_timeout")), ("1006".into(), 1.0));
}

#[test]
fn a_paused_socket_hears_nothing_and_does_not_time_out() {
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        socket.on_message(|socket, message| {
            note(message.text()?);
            socket.pause();
            let socket = socket.clone();
            set_timeout(seconds(100), move || socket.resume());
            Ok(())
        });
    }));
    let raw = open(&bench);
    raw.send([frame(0x81, b"a"), frame(0x81, b"b")].concat());
    bench.pass(seconds(99));
    assert_eq!(notes(), "a");
    bench.pass(seconds(2));
    assert_eq!(notes(), "b");
}

#[test]
fn a_client_that_does_not_read_is_not_heard_and_times_out() {
    let heard = Rc::new(Cell::new(0));
    let count = heard.clone();
    let bench = Bench::new(app_with(Upgrade::new(), move |socket| {
        let count = count.clone();
        socket.on_message(move |socket, message| {
            count.update(|count| count + 1);
            socket.send(message);
        });
    }));
    let raw = open(&bench);
    raw.flow.pause();
    raw.send(frame(0x82, &[0; 100_000]).repeat(200));
    bench.pass(seconds(59));
    assert!((1..20).contains(&heard.get()), "{}", heard.get());
    bench.pass(seconds(62));
    assert_eq!((notes(), bench.fired("write_timeout")), ("1006".into(), 1.0));
}

#[test]
fn drain_sends_at_the_pace_of_the_client() -> Result<()> {
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        let mut numbers = 0..100_000;
        socket.on_drain(move |socket| {
            assert!(socket.buffered() < 128 << 10);
            if numbers.all(|number| socket.send(format!("{number:050}"))) {
                socket.close(1000, &"é".repeat(100));
            }
        });
    }));
    let mut socket = bench.get("/ws").websocket()?;
    for number in 0..100_000 {
        assert_eq!(socket.receive()?, Ok(format!("{number:050}").into()));
    }
    assert_eq!(socket.receive()?.unwrap_err().reason, "é".repeat(61));
    Ok(())
}

#[test]
fn a_callbacks_failure_closes_only_its_socket() -> Result<()> {
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        socket.on_message(|_, message| {
            match message.text().and_then(|_| message.json::<u8>())? {
                0 => panic!("secret"),
                _ => Err(Error::new("secret")),
            }
        });
    }));
    bench.expect_panic("secret");
    for (message, code) in
        [("0".into(), 1011), ("1".into(), 1011), ("x".into(), 1008), (Message::from(vec![1]), 1003)]
    {
        let mut socket = bench.get("/ws").websocket()?;
        socket.send(message)?;
        let close = socket.receive()?.unwrap_err();
        assert!(close.code == code && !close.reason.contains("secret"), "{close:?}");
    }
    Ok(())
}

#[test]
fn shutdown_says_going_away_and_does_not_wait_for_a_silent_client() -> Result<()> {
    let bench = echoing();
    let (mut polite, _silent) = (bench.get("/ws").websocket()?, open(&bench));
    bench.server().close(|| note("closed"));
    assert_eq!(close_code(&mut polite), 1001);
    bench.pass(seconds(1));
    assert_eq!(notes(), "1001 1001 closed");
    Ok(())
}

#[test]
fn published_and_direct_messages_keep_their_order() -> Result<()> {
    static TOPICS: Topics = Topics::new();
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        TOPICS.publish("a", "joining");
        ["a", "a", "b"].iter().for_each(|topic| TOPICS.subscribe(topic, socket));
        socket.on_message(|socket, _| {
            TOPICS.publish("a", "1");
            TOPICS.publish("a", "2");
            socket.send("3");
            TOPICS.publish("b", "4");
            TOPICS.unsubscribe("b", socket);
            TOPICS.publish("b", "5");
            TOPICS.publish("a", "6");
            socket.close(1000, "");
        });
    }));
    let (mut first, mut second) = (bench.get("/ws").websocket()?, bench.get("/ws").websocket()?);
    second.send("go")?;
    let next = |socket: &mut TestSocket| {
        socket.receive().unwrap().ok().map(|it| it.text().unwrap().to_owned())
    };
    assert_eq!(Vec::from_iter(std::iter::from_fn(|| next(&mut second))), ["1", "2", "3", "4", "6"]);
    let heard = Vec::from_iter(std::iter::from_fn(|| next(&mut first)).take(6));
    assert_eq!(heard, ["joining", "1", "2", "4", "5", "6"]);
    drop((first, second));
    bench.settle();
    assert_eq!(TOPICS.subscribers("a") + TOPICS.subscribers("b"), 0);
    Ok(())
}

#[test]
fn a_topic_reaches_other_loops() -> Result<()> {
    static TOPICS: Topics = Topics::new();
    let subscribe = || {
        let client =
            TestClient::new(app_with(Upgrade::new(), |socket| TOPICS.subscribe("t", socket)))?;
        client.get("/ws").websocket().map(|socket| (client, socket))
    };
    let (_client, mut ours) = subscribe()?;
    let other = std::thread::spawn(move || {
        let (_client, mut theirs) = subscribe()?;
        TOPICS.publish("t", TOPICS.subscribers("t").to_string());
        Ok::<_, Error>([theirs.receive()?, theirs.receive()?])
    });
    assert_eq!(ours.receive()?, Ok("2".into()));
    TOPICS.publish("t", "reply");
    assert_eq!(other.join().unwrap()?, [Ok("2".into()), Ok("reply".into())]);
    Ok(())
}

#[test]
fn a_slow_subscriber_is_cut_and_a_burst_cuts_nobody() -> Result<()> {
    static TOPICS: Topics = Topics::new();
    let bench = Bench::new(app_with(Upgrade::new(), |socket| TOPICS.subscribe("t", socket)));
    let (mut quick, slow) = (bench.get("/ws").websocket()?, open(&bench));
    slow.flow.pause();
    for round in 0..7 {
        assert_eq!(TOPICS.subscribers("t"), 2, "{round}");
        (0..3000).for_each(|_| TOPICS.publish("t", vec![0; 1000]));
        (0..3000).for_each(|_| assert!(quick.receive().unwrap().is_ok()));
        bench.pass(seconds(1));
    }
    assert_eq!(
        (TOPICS.subscribers("t"), notes(), bench.fired("slow_subscriber")),
        (1, "1006".into(), 1.0)
    );
    Ok(())
}

#[test]
fn unfinished_messages_count_toward_the_memory_ceiling() {
    let mut app = app_with(Upgrade::new(), echo);
    app.limits().buffered_bytes = 1 << 20;
    let bench = Bench::new(app);
    let sockets = Vec::from_iter((0..4).map(|_| open(&bench)));
    for raw in &sockets {
        raw.send(frame(0x02, &[0; 400_000])).bench.pass(seconds(1));
    }
    assert_eq!(
        Vec::from_iter(sockets.iter().map(|raw| raw.ended.get())),
        [true, true, false, false]
    );
}

#[test]
fn a_paused_socket_finds_that_its_client_has_left() {
    let bench = Bench::new(app_with(Upgrade::new(), WebSocket::pause));
    open(&bench).connection.close();
    bench.pass(seconds(61));
    assert_eq!(notes(), "1006");
}

#[test]
fn memory_counts_copies_of_a_broadcast_and_not_control_frames() {
    static TOPICS: Topics = Topics::new();
    let mut app = app_with(Upgrade::new(), |socket| TOPICS.subscribe("t", socket));
    app.limits().buffered_bytes = 400_000;
    let bench = Bench::new(app);
    let sockets = [open(&bench), open(&bench)];
    for raw in &sockets {
        raw.send([frame(0x02, b"a"), frame(0x8a, &[0; 100]).repeat(5000)].concat()).flow.pause();
    }
    assert_eq!(bench.fired("buffered_bytes"), 0.0);
    for _ in 0..800 {
        TOPICS.publish("t", vec![0; 1000]);
        bench.settle();
    }
    assert_eq!(bench.fired("buffered_bytes"), 1.0);
}

#[test]
fn a_handlers_error_takes_the_place_of_the_upgrade() {
    let mut app = App::new();
    app.get("/ws", |req, res| res.websocket(req).and(Err::<(), _>(Error::with_status(403, "no"))));
    assert_eq!(Bench::new(app).raw(UPGRADE).answers(), "403 no");
}

#[test]
fn a_slow_reader_of_a_large_snapshot_stays_subscribed() -> Result<()> {
    static TOPICS: Topics = Topics::new();
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        (0..20).for_each(|_| _ = socket.send(vec![0; 400_000]));
        TOPICS.subscribe("t", socket);
    }));
    let mut socket = bench.get("/ws").websocket()?;
    for _ in 0..20 {
        TOPICS.publish("t", "tick");
        assert!(socket.receive()?.is_ok());
        bench.pass(seconds(1));
    }
    assert_eq!(socket.receive()?, Ok("tick".into()));
    Ok(())
}

#[test]
fn a_sender_that_never_waits_is_cut_at_the_ceiling() {
    let block = Bytes::from(vec![0; 1 << 20]);
    let flood = move |socket: &WebSocket| (0..99).for_each(|_| _ = socket.send(block.clone()));
    let bench = Bench::new(app_with(Upgrade::new(), flood));
    open(&bench);
    assert_eq!((bench.fired("slow_subscriber"), notes()), (1.0, "1006".into()));
}

#[test]
fn messages_for_one_subscriber_count_toward_the_memory_ceiling() {
    static TOPICS: Topics = Topics::new();
    let count = Cell::new(0);
    let mut app = app_with(Upgrade::new(), move |socket| {
        TOPICS.subscribe(&count.replace(count.get() + 1).to_string(), socket)
    });
    app.limits().buffered_bytes = 3 << 20;
    let bench = Bench::new(app);
    let sockets = [open(&bench), open(&bench)];
    sockets.iter().for_each(|raw| raw.flow.pause());
    ["0", "1"].into_iter().for_each(|topic| TOPICS.publish(topic, vec![0; 3 << 20]));
    bench.settle();
    assert_eq!(bench.fired("buffered_bytes"), 1.0);
}

#[test]
fn a_paused_socket_still_hears_what_came_before_its_client_left() {
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        socket.on_message(|socket, message| {
            let socket = socket.clone();
            socket.pause();
            set_timeout(seconds(3), move || {
                socket.send("done");
                socket.resume();
            });
            message.text().map(note)
        })
    }));
    let raw = open(&bench);
    raw.send([b"a", b"b", b"c"].map(|text| frame(0x81, text)).concat());
    raw.send(frame(0x88, &4000_u16.to_be_bytes())).bench.settle();
    raw.connection.close();
    bench.pass(seconds(10));
    assert_eq!(notes(), "a b c 4000");
}

#[test]
fn close_code_1014_passes_in_both_directions() -> Result<()> {
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        socket.on_message(|socket, _| socket.close(1014, "bad gateway"));
    }));
    let mut told = bench.get("/ws").websocket()?;
    told.send("fail")?;
    assert_eq!(close_code(&mut told), 1014);
    let mut telling = bench.get("/ws").websocket()?;
    telling.close(1014, "bad gateway")?;
    assert_eq!(telling.receive()?.unwrap_err().reason, "bad gateway");
    bench.settle();
    assert_eq!(notes(), "1014 1014");
    Ok(())
}

#[test]
fn messages_wait_for_a_callback_that_is_set_late() -> Result<()> {
    let bench = Bench::new(app_with(Upgrade::new(), |socket| {
        let socket = socket.clone();
        set_timeout(seconds(2), move || echo(&socket));
    }));
    let mut socket = bench.get("/ws").websocket()?;
    socket.send("one")?;
    socket.send("two")?;
    bench.pass(seconds(2));
    socket.send("three")?;
    for expected in ["one", "two", "three"] {
        assert_eq!(socket.receive()?, Ok(expected.into()));
    }
    Ok(())
}

#[test]
fn a_page_behind_a_trusted_proxy_that_changes_the_host_is_the_sites_own() {
    let mut app = app_with(Upgrade::new(), echo);
    app.trust_proxy("127.0.0.1", ProxyHeaders::XForwarded).unwrap();
    let bench = Bench::new(app);
    let connect = |origin| {
        let request = bench.get("/ws").header("x-forwarded-host", "app.test");
        request.header("x-forwarded-proto", "wss").header("origin", origin).websocket().is_ok()
    };
    assert!(connect("https://app.test"));
    assert!(!connect("https://other.test"));
}
