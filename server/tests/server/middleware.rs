use crate::*;
use rondel::middleware::{Cors, RequestId, access_log, request_ids, shed_load};
use std::io::{BufRead, BufReader};

fn traced(name: &'static str) -> impl Fn(&Request, Response, Next) {
    move |req, res, next| {
        note(name);
        res.on_send(move |reply| note(format!("{name}:{}", reply.status())));
        next.run(req, res);
    }
}

#[test]
fn middleware_nests_in_order_whenever_it_is_added_and_sees_deferred_answers() {
    let (mut app, mut group) = (basic_app(), Router::new());
    group.get("/late", |_, res| _ = set_timeout(seconds(1), || res.status(201).end()));
    group.get("/panic", |_, _| -> () { panic!("oops") });
    group.wrap(traced("inner"));
    app.nest("/group", group);
    app.wrap(traced("outer"));
    let bench = Bench::new(app);
    bench.expect_panic("oops");
    for (method, target, expected) in [
        ("GET", "/group/late", "outer inner inner:201 outer:201"),
        ("GET", "/group/panic", "outer inner inner:500 outer:500"),
        ("PUT", "/group/late", "outer inner inner:405 outer:405"),
        ("GET", "/nowhere", "outer outer:404"),
    ] {
        bench.request(method, target).send().unwrap();
        assert_eq!(notes(), expected);
    }
}

#[test]
fn middleware_answers_early_or_continues_later_with_a_value() {
    #[derive(Clone)]
    struct User(String);

    let mut app = App::new();
    app.wrap(|req, res, next| {
        let Some(token) = req.header("token").map(str::to_uppercase) else {
            return res.status(401).send("who?");
        };
        let req = req.to_owned();
        offload(|| Ok(User(token))).then(move |user| {
            req.attach(user?);
            next.run(&req, res);
            Ok(())
        });
    });
    app.post("/{id}", |req, res| {
        let (user, id, note) =
            (req.attached::<User>()?, req.param_str("id")?, req.header("X-Note"));
        res.send(format!("{} {id} {} {note:?} {:?}", user.0, req.text()?, req.query_string()));
        crate::note(req.attached::<u8>().unwrap_err());
        Ok(())
    });
    let bench = Bench::new(app);
    assert_eq!(summary(bench.post("/7")), "401 who?");
    let request = bench.post("/7?q").header("token", "ada").header("x-note", "n").body("text");
    assert_eq!(summary(request), r#"200 ADA 7 text Some("n") Some("q")"#);
    assert!(notes().starts_with("no u8 is attached"));
}

#[test]
fn a_hook_can_replace_the_answer_and_its_error_is_the_requests() {
    let mut app = basic_app();
    app.wrap(traced("outer"));
    app.wrap(|req, res, next| {
        let fails = req.query_string().is_some();
        res.on_send(move |reply| {
            let shouted = reply.body().unwrap_or_default().to_ascii_uppercase();
            reply.set_body(shouted);
            reply.set_header("x-hook", if fails { "\n" } else { "1" })
        });
        next.run(req, res);
    });
    let bench = Bench::new(app);
    let answer = bench.get("/hello").send().unwrap();
    assert_eq!(
        (answer.text(), answer.header("content-type")),
        ("HELLO", Some("text/plain; charset=utf-8"))
    );
    assert_eq!(bench.fetch("/hello?fail"), "500 Internal Server Error");
    assert_eq!(notes(), "outer outer:200 outer outer:500");
}

#[test]
fn cors_allows_only_the_named_origins() {
    let mut app = basic_app();
    app.wrap(Cors::allow(["https://App.test/"]).credentials().middleware());
    let bench = Bench::new(app);
    let allowed = |target, origin| {
        let answer = bench.get(target).header("origin", origin).send().unwrap();
        assert_eq!(answer.header("vary"), Some("origin"));
        answer.header("access-control-allow-origin").map(String::from)
    };
    assert_eq!(allowed("/hello", "https://app.test").unwrap(), "https://app.test");
    assert!(allowed("/nowhere", "https://app.test").is_some());
    assert_eq!(allowed("/hello", "https://app.test.evil.test"), None);

    let preflight = |origin| {
        let request = bench.request("OPTIONS", "/hello").header("origin", origin);
        let request = request.header("access-control-request-method", "PUT");
        request.header("access-control-request-headers", "x-token").send().unwrap()
    };
    let answer = preflight("https://app.test");
    assert_eq!(
        (answer.status(), answer.header("access-control-allow-headers")),
        (204, Some("x-token"))
    );
    assert_eq!(answer.header("access-control-allow-credentials"), Some("true"));
    assert_eq!(preflight("null").status(), 403);
}

#[test]
#[should_panic(expected = "credentials need named origins")]
fn cors_never_gives_every_site_credentials() {
    let _ = Cors::allow_any().credentials();
}

#[test]
fn a_request_id_follows_deferrals_into_the_access_log() {
    let (lines, log) = std::io::pipe().unwrap();
    let mut app = App::new();
    app.wrap(access_log(log).unwrap());
    app.wrap(request_ids());
    app.get("/{name}", |_, res| {
        offload(|| Ok(())).then(|_| res.send(RequestId::current().unwrap().as_str()));
    });
    let bench = Bench::new(app);
    assert_eq!(summary(bench.get("/a\"b?secret").header("x-request-id", "id-1")), "200 id-1");
    let fresh = bench.get("/c").header("x-request-id", "bad id").send().unwrap();
    assert!(fresh.header("x-request-id") == Some(fresh.text()) && !fresh.text().contains("bad"));
    assert_ne!(bench.fetch("/c")[4..], *fresh.text());

    let line = BufReader::new(lines).lines().next().unwrap().unwrap();
    let mut entry: serde_json::Map<_, _> = serde_json::from_str(&line).unwrap();
    assert!(entry.remove("time").is_some() && entry.remove("micros").is_some());
    let expected = serde_json::json!({"client": null, "method": "GET", "path": "/a\"b", "status": 200,
        "bytes": 4, "outcome": "finished", "id": "id-1"});
    assert_eq!(serde_json::Value::from(entry), expected);
}

#[test]
fn load_is_shed_while_the_loop_lags_and_not_after() {
    let mut app = basic_app();
    app.wrap(shed_load(Duration::from_millis(300), seconds(60)));
    app.get("/block", |_, res| {
        std::thread::sleep(Duration::from_millis(310));
        res.send("blocked");
    });
    app.get("/health", |_, res| res.send("well")).essential();
    let bench = Bench::new(app);
    let answers = bench.raw(get("/block") + &get("/hello") + &get("/health")).answers();
    assert_eq!(answers, "200 blocked | 503 Service Unavailable | 200 well");
    assert_eq!((bench.fetch("/hello").as_str(), bench.fired("lag")), ("200 hello", 1.0));
}

#[test]
fn a_routes_own_middleware_guards_only_that_route() {
    let mut app = App::new();
    app.post("/", |_, res| res.send("written")).wrap(|_, res, _| res.status(401).send("no"));
    app.get("/", |_, res| set_immediate(|| res.send("read")));
    app.wrap(|req, res, next| {
        note(req.method());
        next.run(req, res);
    });
    let bench = Bench::new(app);
    let answers = ["POST", "GET", "PUT"].map(|method| summary(bench.request(method, "/")));
    assert_eq!(answers, ["401 no", "200 read", "405 Method Not Allowed"]);
    assert_eq!(notes(), "POST GET PUT");
}
