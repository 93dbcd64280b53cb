//! Which route a path reaches, however it is spelled, and which middleware it passes.

use crate::*;
use rondel::middleware::Cors;

fn guard(req: &Request, res: Response, next: Next) {
    match req.header("key") {
        Some(_) => next.run(req, res),
        None => res.status(401).send("guarded"),
    }
}

fn say(what: &'static str) -> impl Fn(&Request, Response) {
    move |req, res| res.send(format!("{what} {}", req.path()))
}

/// Spellings of `/admin/x` that are equal to it, or that some server takes for it.
const RESPELLINGS: [&str; 20] = [
    "/admin/x",
    "/%61dmin/x",
    "/admin/%78",
    "/./admin/x",
    "/public/../admin/x",
    "/public/%2e%2E/admin/x",
    "/../admin/x",
    "http://a/%61dmin/x",
    "//admin/x",
    "/admin//x",
    "/admin%2Fx",
    "/%2fadmin/x",
    "/admin%5cx",
    "/admin\\x",
    "/ADMIN/x",
    "/admin;a=1/x",
    "/admin./x",
    "/%2561dmin/x",
    "/public/..%2Fadmin/x",
    "/admin/x/",
];

#[test]
fn no_spelling_of_a_guarded_path_reaches_a_catch_all() {
    let guarded: [fn(&mut App); 5] = [
        |app| _ = app.get("/admin/x", say("admin")).wrap(guard),
        |app| _ = app.any("/admin/{*rest}", say("admin")).wrap(guard),
        |app| app.nest("/admin", guarded_router("/x")),
        |app| app.nest("/admin", guarded_router("/other")),
        |app| app.nest("/", guarded_router("/admin/{page}")),
    ];
    let catch_alls: [fn(&mut App); 2] =
        [|app| _ = app.any("/{*rest}", say("all")), |app| _ = app.fallback(say("all"))];
    for (add_guarded, add_catch_all) in
        guarded.iter().flat_map(|it| catch_alls.map(|all| (it, all)))
    {
        let mut app = App::new();
        add_guarded(&mut app);
        add_catch_all(&mut app);
        let client = TestClient::new(app).unwrap();
        for target in RESPELLINGS {
            let answer = summary(client.get(target));
            assert!(["401 guarded", "404 Not Found"].contains(&&*answer), "{target}: {answer}");
        }
        assert_eq!(summary(client.get("/%61dmin/x")), "401 guarded");
        for public in ["/", "/administrator", "/a%2Fb", "//a", "/public/admin/x"] {
            assert_eq!(summary(client.get(public)), format!("200 all {public}"));
        }
    }
}

fn guarded_router(pattern: &str) -> Router {
    let mut router = Router::new();
    router.wrap(guard);
    router.get(pattern, say("admin"));
    router
}

#[test]
fn a_routers_middleware_runs_for_what_a_catch_all_serves_under_its_prefix() {
    let (mut app, mut team) = (App::new(), guarded_router("/members"));
    team.wrap(|req, res, next| {
        note(req.param_str("team")?);
        next.run(req, res);
        Ok(())
    });
    app.nest("/teams/{team}", team);
    app.get("/teams/{team}/logo", say("logo"));
    app.get("/{*rest}", |req, res| req.param_str("rest").map(|rest| res.send(rest)));
    let bench = Bench::new(app);
    assert_eq!(bench.fetch("/teams/7/page"), "401 guarded");
    assert_eq!(summary(bench.get("/teams/7/page").header("key", "1")), "200 teams/7/page");
    assert_eq!(notes(), "7");
    assert_eq!(bench.fetch("/teams/7/logo"), "200 logo /teams/7/logo");
}

#[test]
fn equal_spellings_are_one_path_for_routes_middleware_and_parameters() {
    let mut app = App::new();
    app.get("/~me", say("me"));
    app.get("/café", say("drink"));
    app.get("/%7Eyou/{id}", |req, res| req.param_str("id").map(|id| res.send(id)));
    app.get("/{name}", say("other"));
    let bench = Bench::new(app);
    for (target, expected) in [
        ("/%7Eme", "200 me /~me"),
        ("/a/../%7eme?b=/../c", "200 me /~me"),
        ("/caf%c3%a9", "200 drink /caf%C3%A9"),
        ("/café", "200 drink /caf%C3%A9"),
        ("/~you/a%2fb", "200 a/b"),
        ("/~you/%%36%31", "200 %61"),
    ] {
        assert_eq!(bench.fetch(target), expected, "{target}");
    }
}

#[test]
fn the_longest_fixed_prefix_wins_between_a_fallback_and_a_route() {
    let (mut app, mut api) = (App::new(), Router::new());
    api.get("/notes/{id}", say("note"));
    api.fallback(say("api"));
    app.nest("/api", api);
    app.get("/{a}/{b}", say("pair"));
    app.get("/api/outer/{*rest}", say("outer"));
    app.fallback(say("app"));
    let bench = Bench::new(app);
    assert_eq!(summary(bench.post("/api/typo")), "200 api /api/typo");
    for (target, expected) in [
        ("/api/typo", "api"),
        ("/api/notes/7", "note"),
        ("/api/outer/7", "outer"),
        ("/apiary/typo", "pair"),
        ("/a/b/c", "app"),
    ] {
        assert_eq!(bench.fetch(target), format!("200 {expected} {target}"));
    }
}

#[test]
fn a_preflight_runs_the_middleware_of_the_route_that_it_asks_about() {
    let cors = || Cors::allow(["https://app.test"]).middleware();
    let (mut app, mut open) = (App::new(), Router::new());
    app.put("/one", say("put")).wrap(cors());
    app.any("/any", say("any")).wrap(guard);
    app.put("/any", say("put")).wrap(cors());
    app.nest("/", guarded_router("/shared"));
    open.wrap(cors());
    open.put("/shared", say("put"));
    app.nest("/", open);
    app.route("OPTIONS", "/own", say("own"));
    app.put("/own", say("put")).wrap(guard);
    let bench = Bench::new(app);
    for (target, method, status, is_allowed) in [
        ("/one", "PUT", 204, true),
        ("/one", "DELETE", 204, false),
        ("/any", "PUT", 204, true),
        ("/any", "GET", 401, false),
        ("/shared", "PUT", 204, true),
        ("/shared", "GET", 401, false),
        ("/own", "PUT", 200, false),
    ] {
        let request = bench.request("OPTIONS", target).header("origin", "https://app.test");
        let answer = request.header("access-control-request-method", method).send().unwrap();
        assert_eq!(answer.status(), status, "{method} {target}");
        assert_eq!(answer.header("access-control-allow-origin").is_some(), is_allowed);
    }
}

#[test]
fn a_guard_holds_whether_its_pattern_ends_in_a_parameter_or_an_index() {
    let mut app = App::new();
    app.get("/users/{id}", say("user")).wrap(guard);
    app.nest("/{tenant}/in", guarded_router("/{doc}"));
    app.get("/secret/index.html", say("index")).wrap(guard);
    app.get("/docs/secret", say("secret")).wrap(guard);
    app.get("/docs/{name}", say("doc"));
    let mut users = Router::new();
    users.fallback(say("all"));
    app.nest("/users", users);
    app.fallback(say("all"));
    let client = TestClient::new(app).unwrap();
    for target in ["/users/42/", "/users//42", "//a/in/42", "/secret/", "/docs/.%2Fsecret"] {
        assert_eq!(summary(client.get(target)), "404 Not Found", "{target}");
    }
    assert_eq!(summary(client.get("/docs/a%2Fb")), "200 doc /docs/a%2Fb");
    assert_eq!(summary(client.get("/users/42/x")), "200 all /users/42/x");
}

#[test]
fn a_folder_does_not_hand_its_fallback_a_path_that_could_lead_out() {
    let mut app = App::new();
    app.files("/static", rondel::Files::new("src").unwrap());
    app.fallback(say("all"));
    let client = TestClient::new(app).unwrap();
    assert_eq!(summary(client.get("/static/%252e%252e/admin")), "404 Not Found");
    assert_eq!(summary(client.get("/static/none")), "200 all /static/none");
}

#[test]
fn a_preflight_that_a_router_has_allowed_skips_the_routes_own_guard() {
    let mut app = App::new();
    app.wrap(|req, res, next| next.run(req, res.header("access-control-allow-origin", "*")));
    app.post("/p", say("posted")).wrap(guard);
    let client = TestClient::new(app).unwrap();
    let preflight = client.request("OPTIONS", "/p").header("access-control-request-method", "POST");
    assert_eq!(preflight.send().unwrap().status(), 204);
}
