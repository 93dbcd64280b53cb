//! Requests that are refused after their heads, and middleware that runs ahead of a body.

use crate::*;
use rondel::middleware::{Cors, request_ids};

#[test]
fn a_413_and_a_408_pass_through_the_routes_middleware() {
    let mut app = basic_app();
    app.wrap(request_ids());
    app.wrap(Cors::allow_any().middleware());
    let bench = Bench::new(app);
    for (status, request) in [
        ("413", post("/echo", "Content-Length: 9999999")),
        ("413", post("/echo", "Transfer-Encoding: chunked") + "ffffff\r\n"),
        ("408", post("/echo", "Content-Length: 9")),
        ("408", post("/echo", "Content-Length: 9\r\nExpect: 100-continue")),
    ] {
        let raw = bench.raw(request);
        bench.pass(seconds(6));
        let text = raw.text();
        assert!(text.contains(&format!("HTTP/1.1 {status}")), "{text}");
        assert_eq!(text.matches("access-control-allow-origin: *").count(), 1, "{text}");
        assert_eq!(text.matches("x-request-id").count(), 1, "{text}");
    }
}

fn upload(fields: &str) -> String {
    post("/large", &format!("Content-Length: 2000000{fields}"))
}

fn app_with(middleware: impl Fn(&Request, Response, Next) -> Result<()> + 'static) -> App {
    let mut app = App::new();
    app.wrap(|req, res, next| {
        note("outer");
        next.run(req, res);
    });
    let handler = |req: &Request, res: Response| res.json(&req.body().len());
    app.post("/large", handler).body_limit(200 << 20).wrap(middleware);
    app
}

#[test]
fn a_guard_refuses_before_the_body_is_asked_for_even_if_it_takes_its_time() {
    let bench = Bench::new(app_with(|req, res, next| {
        let req = req.to_owned();
        set_timeout(seconds(10), move || match req.header("key") {
            Some(_) => next.run(&req, res),
            None => res.status(401).send("no"),
        });
        Ok(())
    }));
    let refused = ["", "\r\nExpect: 100-continue"].map(|fields| bench.raw(upload(fields)));
    let allowed = bench.raw(upload("\r\nKey: 1\r\nExpect: 100-continue"));
    assert_eq!(allowed.answers(), "");
    bench.pass(seconds(11));
    for raw in refused {
        assert_eq!(raw.answers(), "401 no | end");
    }
    assert_eq!(allowed.answers(), "100 ");
    assert_eq!(allowed.send("x".repeat(2_000_000)).answers(), "200 2000000");
    assert_eq!(notes(), "outer outer outer");
}

#[test]
fn middleware_that_reads_the_body_gets_all_of_it() {
    let bench = Bench::new(app_with(|req, res, next| {
        if !req.body().ends_with(b"signed") {
            return Err(Error::with_status(401, "bad signature"));
        }
        next.run(req, res);
        Ok(())
    }));
    for _ in 0..2 {
        let raw = bench.raw(upload("\r\nExpect: 100-continue"));
        assert_eq!(raw.answers(), "100 ");
        assert_eq!(raw.send("x".repeat(1_999_994) + "signed").answers(), "200 2000000");
        assert_eq!(notes(), "outer");
    }
    let too_large = bench.raw(post("/large", "Content-Length: 999999999"));
    assert!(too_large.answers().starts_with("413"));
}

#[test]
fn a_late_error_of_the_attempt_that_saw_no_body_does_not_fail_the_request() {
    let bench = Bench::new(app_with(|req, res, next| {
        let (is_signed, req) = (req.body().ends_with(b"signed"), req.to_owned());
        set_timeout(seconds(2), move || {
            if !is_signed {
                return Err(Error::with_status(401, "bad signature"));
            }
            next.run(&req, res);
            Ok(())
        });
        Ok(())
    }));
    let raw = bench.raw(upload(""));
    bench.pass(seconds(1));
    raw.send("x".repeat(1_999_994) + "signed");
    bench.pass(seconds(3));
    assert_eq!(raw.answers(), "200 2000000");
}
