use crate::*;

fn room() -> (Bench, Broadcast) {
    let (mut app, room) = (basic_app(), Broadcast::new());
    let subscribers = room.clone();
    app.get("/events", move |_, res| {
        res.on_close(|reason| note(reason.name()));
        subscribers.subscribe(res.events());
    });
    (Bench::new(app), room)
}

#[test]
fn text_stays_inside_its_event() {
    let mut app = App::new();
    app.get("/", |_, res| {
        let events = res.events();
        events.send(Event::new(" a\r\nb\r\n\nid: 9\r").name("x\ndata: y").id("0").id("1\r"));
        events.send("");
    });
    let expected = "event: xdata: y\nid: 0\nid: 1\ndata:  a\ndata: b\ndata: \ndata: id: 9\ndata: \n\ndata: \n\n";
    assert_eq!(Bench::new(app).get("/").send().unwrap().text(), expected);
}

#[test]
fn a_quiet_stream_is_kept_alive_and_closes_once_when_its_client_leaves() {
    let (bench, room) = room();
    let mut answer = bench.get("/events").open().unwrap();
    assert_eq!(answer.header("content-type"), Some("text/event-stream"));
    let began = time::Time::now();
    for wait in [0, 15] {
        assert_eq!(answer.next_chunk().unwrap(), Some(&b":\n\n"[..]));
        assert_eq!(time::Time::now().since(began).as_secs(), wait);
    }
    drop(answer);
    bench.settle();
    assert_eq!((notes().as_str(), room.subscribers()), ("client_left", 0));
    bench.pass(seconds(100));
    assert_eq!(notes(), "");
}

#[test]
fn a_slow_subscriber_is_dropped_and_holds_up_nobody() {
    let (bench, room) = room();
    let (slow, quick) = (bench.raw(get("/events")), bench.raw(get("/events")));
    slow.flow.pause();
    bench.settle();
    for _ in 0..40 {
        room.send("x".repeat(500_000));
        bench.pass(Duration::from_millis(100));
        assert!(quick.text().ends_with("x\n\n\r\n"));
    }
    assert_eq!((notes().as_str(), room.subscribers()), ("cut", 1));
}

#[test]
fn a_burst_does_not_drop_a_subscriber_that_is_keeping_up() {
    let (bench, room) = room();
    let raw = bench.raw(get("/events"));
    bench.settle();
    (0..3).for_each(|_| room.send("x".repeat(1_000_000)));
    assert!(raw.text().len() > 3_000_000);
    assert_eq!(room.subscribers(), 1);
}

#[test]
fn a_sender_that_never_waits_cannot_fill_memory() {
    let mut app = basic_app();
    app.get("/events", |_, res| {
        let (events, event) = (res.events(), Event::new(&"x".repeat(1 << 20)));
        note((0..99).take_while(|_| !events.send(event.clone()) && !events.is_closed()).count());
    });
    let bench = Bench::new(app);
    assert!(bench.get("/events").send().is_err());
    assert_eq!((notes().as_str(), bench.fired("slow_subscriber")), ("64", 1.0));
}
