use crate::*;

fn named(name: &'static str) -> impl Fn(&Request, Response) {
    move |req, res| {
        let params =
            ["id", "rest"].map(|param| req.param_str(param).map(|text| format!(" {text}")));
        res.send(name.to_owned() + &String::from_iter(params.into_iter().flatten()));
    }
}

#[test]
fn paths_find_their_routes_and_parameters() {
    let (mut app, mut users) = (App::new(), Router::new());
    users.get("/", named("user"));
    users.get("/files/{*rest}", named("file"));
    users.fallback(named("no such part"));
    app.nest("/users/{id}/", users);
    app.get("/users/me", named("me"));
    app.get("/café au lait", named("drink"));
    let bench = Bench::new(app);
    for (target, expected) in [
        ("/users/me", "200 me"),
        ("/users/a%2Fb+c?x=1", "200 user a/b+c"),
        ("/users/7/files/a/%2541", "200 file 7 a/%41"),
        ("/users/7/files/", "200 file 7 "),
        ("/users/7/other", "200 no such part"),
        ("/caf%C3%A9%20au%20lait", "200 drink"),
        ("/caf%c3%a9%20au%20lait", "200 drink"),
        ("/users", "404 Not Found"),
    ] {
        assert_eq!(bench.fetch(target), expected, "{target}");
    }
}

#[test]
fn a_method_without_a_route_is_told_what_is_allowed() {
    let mut app = App::new();
    app.get("/a", named("get"));
    app.route("purge", "/a", named("purge"));
    app.any("/b", named("any"));
    app.put("/b", named("put"));
    let bench = Bench::new(app);
    for (method, status) in [("DELETE", 405), ("BREW", 405), ("OPTIONS", 204)] {
        let answer = bench.request(method, "/a").send().unwrap();
        assert_eq!(
            (answer.status(), answer.header("Allow")),
            (status, Some("GET, PURGE, HEAD, OPTIONS"))
        );
    }
    let answers =
        [("PURGE", "/a"), ("BREW", "/b"), ("PUT", "/b")].map(|(m, t)| summary(bench.request(m, t)));
    assert_eq!(answers, ["200 purge", "200 any", "200 put"]);
}

#[test]
fn set_up_mistakes_name_the_line_and_the_fix() {
    let line = line!() + 2;
    #[rustfmt::skip]
    let mistakes: [(fn(&mut App), _); 6] = [
        (|app| _ = app.get("/a/{id}", named("again")), "remove one"),
        (|app| _ = app.post("/a/{other}", named("renamed")), "use the same parameters"),
        (|app| _ = app.get("/b/:id", named("express")), "write a parameter as `{name}`"),
        (|app| app.nest("api", Router::new()), "begin it with `/`"),
        (|app| _ = app.get("/{*rest}/more", named("wildcard")), "bad route"),
        (|app| app.limits().idle_timeout = Duration::ZERO, "use `Duration::MAX`"),
    ];
    for ((mistake, advice), line) in mistakes.into_iter().zip(line + 1..) {
        let mut app = App::new();
        app.get("/a/{id}", named("first"));
        mistake(&mut app);
        let error = TestClient::new(app).err().unwrap();
        assert!(error.to_string().contains(advice), "{error}");
        assert_eq!((error.site().file(), error.site().line()), (file!(), line), "{error}");
    }
}

#[test]
fn state_is_shared_without_clones_and_dropped_when_run_returns() {
    let value = Rc::new(());
    let state = App::new().state(value.clone());
    on_error(|error, _| note(error));
    set_immediate(move || state.with(|_| state.with(|_| ())));
    let place = format!("panicked at {}:{}", file!(), line!() - 1);
    run_without_signals().unwrap();
    let notes = notes();
    assert!(notes.starts_with(&place) && notes.contains("already lent"), "{notes}");
    assert_eq!(Rc::strong_count(&value), 1);
}
