//! Request bodies that are compressed, or are only a part.

use crate::*;
use flate2::{Compression, write::GzEncoder};
use std::io::Write;

pub fn gzip(content: impl AsRef<[u8]>) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(content.as_ref()).unwrap();
    encoder.finish().unwrap()
}

const LIMIT: usize = 2 << 20;

/// Each route responds with the body as it reads it.
fn bench(folder: &std::path::Path) -> Bench {
    let mut app = basic_app();
    app.wrap(|req, res, next| next.run(req, res.header("x-seen", "yes")));
    app.put("/body", |req, res| res.send(req.body())).body_limit(LIMIT as u64);
    app.put("/text", |req, res| req.text().map(|text| res.send(text))).body_limit(LIMIT as u64);
    app.put("/stream", |req, res| req.stream().collect(usize::MAX).on_ok(|all| res.send(all)))
        .stream_body(LIMIT as u64);
    let path = folder.join("file");
    app.put("/save", move |req, res| {
        let path = path.clone();
        req.save(&path).and_then(|_| fs::read(path)).on_ok(|all| res.send(all));
    })
    .stream_body(LIMIT as u64);
    app.put("/raw", |req, res| res.send(req.body())).raw_body().allow_content_range();
    app.put("/json", |req, res| {
        res.json(&(
            req.json::<u8>()?,
            req.header("content-encoding"),
            req.header("content-length"),
        ));
        Ok(())
    });
    Bench::new(app)
}

const ROUTES: [&str; 4] = ["/body", "/text", "/stream", "/save"];

fn put(bench: &Bench, target: &str, coding: &str, body: &[u8]) -> testing::TestResponse {
    let request = bench.request("PUT", target).header("content-type", "application/json");
    request.header("content-encoding", coding).body(body.to_vec()).send().unwrap()
}

#[test]
fn a_gzipped_body_is_decompressed_however_it_is_read() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(folder.path());
    let noise = String::from_iter((0..LIMIT).map(|_| fastrand::alphabetic()));
    for target in ROUTES {
        for content in ["", "small", &"x".repeat(LIMIT), &noise] {
            assert!(put(&bench, target, "gzip", &gzip(content)).text() == content, "{target}");
        }
        assert_eq!(put(&bench, target, "X-GZip", &[gzip("a"), gzip("b")].concat()).text(), "ab");
        assert_eq!(put(&bench, target, "gzip", &[&gzip("a")[..], b"\n\0"].concat()).text(), "a");
        assert_eq!(put(&bench, target, "identity", b"plain").text(), "plain");
    }
    assert_eq!(put(&bench, "/json", "gzip", &gzip("7")).text(), r#"[7,null,"1"]"#);
    assert_eq!(put(&bench, "/raw", "gzip", &gzip("7")).body(), gzip("7"));
    assert_eq!(put(&bench, "/raw", "br", b"7").text(), "7");
}

#[test]
fn a_body_that_cannot_be_decompressed_is_refused_through_the_middleware() {
    let folder = tempfile::tempdir().unwrap();
    let (bench, whole) = (bench(folder.path()), gzip("some text"));
    for target in ROUTES {
        for (coding, body, status) in [
            ("gzip", &gzip(vec![b'x'; LIMIT + 1])[..], 413),
            ("gzip", b"some text, and not gzip", 400),
            ("gzip", &whole[..whole.len() - 3], 400),
            ("gzip", &whole[..4], 400),
            ("gzip", &[&whole, &b"and then some more"[..]].concat(), 400),
            ("br", b"text", 415),
            ("gzip, gzip", &gzip(&whole), 415),
        ] {
            let answer = put(&bench, target, coding, body);
            assert_eq!(answer.status(), status, "{target} {coding}: {}", answer.text());
            assert_eq!(answer.header("accept-encoding"), (status == 415).then_some("gzip"));
            assert_eq!(answer.header("x-seen"), Some("yes"));
        }
    }
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_resumed_put_is_refused_unless_the_route_asks_for_it() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("file"), "the good file").unwrap();
    let bench = bench(folder.path());
    let resume = |target, part| {
        summary(bench.request("PUT", target).header("Content-Range", "bytes 9-12/13").body(part))
    };
    for target in ROUTES {
        for part in ["file", ""] {
            assert!(
                resume(target, part).starts_with("400 this route cannot take a PUT"),
                "{target}"
            );
        }
    }
    assert_eq!(std::fs::read(folder.path().join("file")).unwrap(), b"the good file");
    assert_eq!(resume("/raw", "file"), "200 file");
}
