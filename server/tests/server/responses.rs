//! What the client makes of redirects and of compressed responses.

use crate::codings::gzip;
use crate::outgoing::{scripted, serve};
use crate::*;
use rondel::client;

/// Responds with the request's head.
fn mirror() -> String {
    scripted(|request, _, writer| {
        writer.write(format!("HTTP/1.1 200 OK\r\n\r\n{request}"));
        writer.end();
    })
}

fn redirecting(status: u16, location: Vec<u8>) -> String {
    scripted(move |_, _, writer| {
        let start = format!("HTTP/1.1 {status} Moved\r\nContent-Length: 0\r\nLocation: ");
        writer.write([start.as_bytes(), &location, b"\r\n\r\n"].concat());
    })
}

#[test]
fn conditions_follow_a_redirect_to_another_origin_for_as_long_as_the_method_does() -> Result<()> {
    for (method, status, name, follows) in [
        ("PUT", 307, "if-match", true),
        ("PUT", 308, "if-none-match", true),
        ("DELETE", 307, "if-unmodified-since", true),
        ("GET", 302, "if-range", true),
        ("PUT", 303, "if-none-match", false),
        ("PUT", 307, "x-api-key", false),
    ] {
        let request = client::request(method, redirecting(status, mirror().into()));
        let answer = request.header(name, "\"1\"").send().wait()?;
        assert_eq!(answer.text()?.contains(name), follows, "{method} {status} {name}");
    }
    Ok(())
}

#[test]
fn a_location_that_is_not_utf_8_is_followed_byte_for_byte() -> Result<()> {
    let url = redirecting(302, [mirror().as_bytes(), b"/caf\xe9?\xe8"].concat());
    assert!(client::get(&url).send().wait()?.text()?.starts_with("GET /caf%E9?%E8 "));
    let unfollowed = client::get(&url).redirects(0).send().wait()?;
    assert!(unfollowed.header("location").unwrap().ends_with("/café?è"));
    Ok(())
}

#[test]
fn gzip_is_asked_for_unless_it_would_be_in_the_way() -> Result<()> {
    let asks = |request: client::ClientRequest| {
        request.send().wait().unwrap().text().unwrap().contains("accept-encoding: gzip")
    };
    assert!(asks(client::get(mirror())));
    assert!(!asks(client::get(mirror()).raw_body()));
    assert!(!asks(client::get(mirror()).header("range", "bytes=1-")));
    assert!(!asks(client::get(mirror()).header("accept-encoding", "identity")));
    Ok(())
}

#[test]
fn a_gzipped_response_is_decompressed_within_the_limit() -> Result<()> {
    let mut app = App::new();
    app.get("/{length}", |req, res| {
        let json = format!("{:?}", "x".repeat(req.param("length")?));
        res.header("content-encoding", "gzip").send(gzip(json));
        Ok(())
    });
    app.get("/broken", |_, res| res.header("content-encoding", "gzip").send(&gzip("7")[..15]));
    let url = serve(app);
    let get = |path: &str| client::get(format!("{url}/{path}"));
    for length in [1, 3_000_000] {
        let path = &length.to_string();
        let request = get(path).header("accept-encoding", "identity");
        assert_eq!(request.fetch::<String>().wait()?.len(), length);
        let streamed = get(path).open().wait()?;
        assert_eq!(
            [streamed.header("content-encoding"), streamed.header("content-length")],
            [None; 2]
        );
        assert_eq!(streamed.into_body().collect(usize::MAX).wait()?.len(), length + 2);
    }
    assert_eq!(get("1").raw_body().send().wait()?.body(), &gzip("\"x\""));
    assert!(client::request("HEAD", format!("{url}/1")).send().wait()?.body().is_empty());
    let failures = [
        get("3000000").answer_limit(100_000).send().wait().unwrap_err(),
        get("broken").send().wait().unwrap_err(),
        get("broken").open().wait()?.into_body().collect(99).wait().unwrap_err(),
    ];
    assert_eq!(failures.map(|error| error.status()), [Some(502); 3]);
    Ok(())
}
