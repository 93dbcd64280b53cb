//! Seeded random tests of the codec and the connection. A failure names its seed.

use crate::*;
use fastrand::Rng;

/// A request, and the brief of its answer.
fn random_request(rng: &mut Rng) -> (String, String) {
    let body: String = (0..rng.usize(..40))
        .map(|_| rng.choice("ab0\r\n;:".chars().collect::<Vec<_>>()).unwrap())
        .collect();
    let lead = ["", "\r\n", "\n\r\n"][rng.usize(..3)];
    let (request, answer) = match rng.u8(..7) {
        0 => (
            post("/echo", &format!("Content-Length: {}", body.len())) + &body,
            format!("200 {body}"),
        ),
        1 => {
            let chunk = |piece: &[u8]| {
                format!("{:X};e=1\r\n{}\r\n", piece.len(), str::from_utf8(piece).unwrap())
            };
            let chunks = String::from_iter(body.as_bytes().chunks(rng.usize(1..20)).map(chunk));
            (
                post("/echo", "Transfer-Encoding: chunked") + &chunks + "0\r\nT: 1\r\n\r\n",
                format!("200 {body}"),
            )
        }
        2 => (
            post("/stream", &format!("Content-Length: {}", body.len())) + &body,
            format!("200 {body}"),
        ),
        3 => (get("/hello").replace('\r', ""), "200 hello".into()),
        4 => (get("/drop"), "500 Internal Server Error".into()),
        5 => (get("/defer"), "200 deferred".into()),
        _ => {
            let delay = rng.u64(1..4);
            (get(&format!("/delay/{delay}")), format!("200 after {delay}"))
        }
    };
    (format!("{lead}{request}"), answer)
}

fn bench() -> Bench {
    let mut app = basic_app();
    app.get("/drop", |_, res| _ = set_immediate(|| drop(res)));
    app.get("/defer", |_, res| _ = set_immediate(|| res.send("deferred")));
    app.post("/stream", |req, res| {
        req.stream().collect(999).then(|all| all.map(|all| res.send(all)))
    })
    .stream_body(999);
    Bench::new(app)
}

/// Sends `bytes` in pieces of up to `longest`, then FIN, and gives the answers.
fn answers_to(bench: &Bench, mut bytes: &[u8], longest: usize, rng: &mut Rng) -> String {
    let raw = bench.raw("");
    while let Some(piece) = bytes.split_off(..rng.usize(1..=longest).min(bytes.len().max(1))) {
        raw.send(piece);
        bench.settle();
    }
    raw.writer.end();
    bench.pass(seconds(200));
    raw.answers()
}

#[test]
fn any_split_of_any_mix_of_requests_is_answered_in_order() {
    let bench = bench();
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let (requests, mut expected): (String, Vec<_>) =
            (0..rng.usize(1..40)).map(|_| random_request(rng)).unzip();
        expected.push("end".into());
        for longest in [1, 30, 100_000] {
            assert_eq!(
                answers_to(&bench, requests.as_bytes(), longest, rng),
                expected.join(" | "),
                "seed {seed}"
            );
        }
    }
}

#[test]
fn damaged_requests_end_in_a_close_with_the_same_statuses_however_they_are_split() {
    let bench = bench();
    for seed in 0..600 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = String::from_iter((0..3).map(|_| random_request(rng).0)).into_bytes();
        for _ in 0..rng.u8(1..4) {
            let (at, byte) = (
                rng.usize(..bytes.len()),
                rng.choice([b'\r', b'\n', b' ', b'9', rng.clone().u8(..)]).unwrap(),
            );
            match rng.u8(..3) {
                0 => bytes[at] = byte,
                1 => bytes.insert(at, byte),
                _ => _ = bytes.remove(at),
            }
        }
        let [whole, split] = [100_000, 7].map(|longest| {
            let answers = answers_to(&bench, &bytes, longest, rng);
            Vec::from_iter(answers.split(" | ").map(|answer| answer[..3].to_owned()))
        });
        assert!(
            whole == split && whole.last().unwrap() == "end",
            "seed {seed}: {whole:?} {split:?}"
        );
    }
    assert_eq!(bench.metric("rondel_http_requests_in_flight"), 1.0);
    assert_eq!(bench.metric("rondel_http_connections_closed_total{reason=\"stream_failed\"}"), 0.0);
}
