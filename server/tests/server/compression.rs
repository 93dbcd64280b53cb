use crate::*;
use flate2::write::GzDecoder;
use std::io::Write;

fn text(length: usize) -> String {
    (0..).flat_map(|n| format!("{n} ").into_bytes()).map(char::from).take(length).collect()
}

pub fn gunzip(bytes: &[u8]) -> String {
    std::io::read_to_string(flate2::read::GzDecoder::new(bytes)).unwrap()
}

fn compressing(mut app: App) -> Bench {
    app.wrap(rondel::middleware::compression());
    Bench::new(app)
}

#[test]
fn text_of_any_size_is_compressed_for_those_who_accept_it() {
    let mut app = basic_app();
    app.get("/text/{length}", |req, res| req.param("length").map(|length| res.send(text(length))));
    let bench = compressing(app);
    let fetch =
        |target: &str, accept| bench.get(target).header("accept-encoding", accept).send().unwrap();
    for length in [2_000, 2_001, 20_000, 3_000_000] {
        let answer = fetch(&format!("/text/{length}"), "br, GZIP;q=0.5");
        assert_eq!(
            (answer.header("content-encoding"), answer.header("vary")),
            (Some("gzip"), Some("accept-encoding"))
        );
        assert!(answer.body().len() < length * 2 / 3 && gunzip(answer.body()) == text(length));
    }
    for (target, accept) in [
        ("/text/2000", "gzip; q=0, *"),
        ("/text/2000", ""),
        ("/text/99", "gzip"),
        ("/large", "gzip"),
    ] {
        assert_eq!(fetch(target, accept).header("content-encoding"), None, "{target} {accept}");
    }
    assert!(bench.metric("rondel_pool_run_seconds_count{kind=\"file\"}") > 10.0);
}

#[test]
fn each_event_can_be_decoded_on_arrival_and_leaving_is_still_noticed() {
    let (mut app, room) = (App::new(), Broadcast::new());
    let subscribers = room.clone();
    app.get("/", move |_, res| subscribers.subscribe(res.events()));
    let bench = compressing(app);
    let mut answer = bench.get("/").header("accept-encoding", "gzip").open().unwrap();
    let mut decoder = GzDecoder::new(Vec::new());
    for event in ["one", "two"] {
        room.send(event);
        decoder.write_all(answer.next_chunk().unwrap().unwrap()).unwrap();
        decoder.flush().unwrap();
        assert_eq!(std::mem::take(decoder.get_mut()), format!("data: {event}\n\n").as_bytes());
    }
    drop(answer);
    bench.settle();
    assert_eq!(room.subscribers(), 0);
}

#[test]
fn a_failed_stream_is_still_cut() {
    let mut app = App::new();
    app.get("/", |_, res| _ = res.header("content-type", "text/plain").stream().write("part"));
    assert!(compressing(app).get("/").header("accept-encoding", "gzip").send().is_err());
}

#[cfg(feature = "files")]
#[test]
fn a_file_is_revalidated_both_compressed_and_plain() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("a.css"), text(200_000)).unwrap();
    let mut app = App::new();
    app.files("/", Files::new(&folder).unwrap());
    let bench = compressing(app);
    let tags = ["gzip", "identity"].map(|accept| {
        let request = || bench.get("/a.css").header("accept-encoding", accept);
        let first = request().send().unwrap();
        let again =
            request().header("if-none-match", first.header("etag").unwrap()).send().unwrap();
        assert_eq!((again.status(), again.header("etag")), (304, first.header("etag")));
        assert_eq!([first.header("vary"), again.header("vary")], [Some("accept-encoding"); 2]);
        first.header("etag").unwrap().to_owned()
    });
    assert_eq!(tags[0], format!("W/{}", tags[1]));
    assert_eq!(
        summary(bench.get("/a.css").header("accept-encoding", "gzip").header("range", "bytes=0-2")),
        "206 0 1"
    );
}

#[test]
fn a_whole_body_that_is_being_compressed_counts_toward_the_memory_ceiling() {
    let mut app = basic_app();
    app.limits().buffered_bytes = 3 << 20;
    app.get("/noise", |_, res| {
        res.send(String::from_iter((0..2 << 20).map(|_| fastrand::alphabetic())))
    });
    let bench = compressing(app);
    let deaf = [(); 2]
        .map(|()| bench.raw("GET /noise HTTP/1.1\r\nHost: a\r\nAccept-Encoding: gzip\r\n\r\n"));
    deaf.iter().for_each(|raw| raw.flow.pause());
    bench.settle();
    assert_eq!(bench.fired("buffered_bytes"), 1.0);
}

#[test]
fn a_body_is_sent_plain_while_compression_is_far_behind() {
    let mut app = App::new();
    app.get("/", |_, res| res.header("etag", "\"1\"").send(text(100_000)));
    app.get("/stream", |_, res| {
        let output = res.header("content-type", "text/plain").stream();
        set_timeout(Duration::ZERO, move || {
            let gates = occupy_compression();
            output.write(text(200_000));
            output.end();
            set_timeout(seconds(3600), || drop(gates));
        });
    });
    pool::Pool::new(2, 8).unwrap().install().unwrap();
    app.wrap(rondel::middleware::compression());
    let client = TestClient::new(app).unwrap();
    let fetch = |target| client.get(target).header("accept-encoding", "gzip").send().unwrap();

    let begun = fetch("/stream");
    assert!(begun.body().len() > 200_000 && gunzip(begun.body()) == text(200_000));
    let later = fetch("/");
    assert_eq!((later.header("content-encoding"), later.header("etag")), (None, Some("\"1\"")));
    assert!(later.text() == text(100_000));
}

/// Fills the pool's lane for compression until the result is dropped.
fn occupy_compression() -> Vec<std::sync::mpsc::Sender<()>> {
    let occupy = |_| {
        let (release, released) = std::sync::mpsc::channel();
        rondel_reactor::plumbing::offload_compression(move || Ok(released.recv().is_ok()));
        release
    };
    (0..100).map(occupy).collect()
}
