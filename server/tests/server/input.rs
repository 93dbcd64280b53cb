use crate::*;
use serde::{Deserialize, Serialize};

#[derive(Deserialize, Serialize)]
struct Person {
    name: String,
    age: Option<u8>,
    #[serde(default)]
    tags: Vec<String>,
}

const ZOE: &str = r#"200 {"name":"Zoë","age":null,"tags":[]}"#;
const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";

fn bench() -> Bench {
    let mut app = App::new();
    app.post("/json", |req, res| req.json().map(|person: Person| res.json(&person)));
    app.post("/form", |req, res| req.form().map(|person: Person| res.json(&person)));
    app.get("/query", |req, res| req.query().map(|person: Person| res.json(&person)));
    app.get("/age/{age}", |req, res| req.param("age").map(|age: u8| res.json(&age)));
    app.post("/borrowed", |req, res| {
        let [name]: [&str; 1] = req.json()?;
        res.json(&req.body().as_ptr_range().contains(&name.as_ptr()));
        Ok(())
    });
    Bench::new(app)
}

fn send(bench: &Bench, target: &str, media_type: &str, body: &[u8]) -> String {
    summary(bench.post(target).header("content-type", media_type).body(body.to_vec()))
}

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn bodies_as_tools_really_send_them_give_the_clean_result() {
    let (bench, json) = (bench(), r#"{"name":"Zoë"}"#);
    for (target, media_type, body) in [
        ("/json", "Application/JSON ; Charset=\"UTF-8\"", json.into()),
        ("/json", "application/json;", json.into()),
        ("/json", "application/json; charset=utf8", json.into()),
        ("/json", "application/merge-patch+json", format!("\u{feff}{json}\r\n").into()),
        ("/json", JSON, utf16(json)),
        ("/json", "application/json; charset=ISO-8859-1", b"{\"name\":\"Zo\xeb\"}".into()),
        ("/form", FORM, "name=Zo%C3%AB&age=".into()),
        ("/form", FORM, "\u{feff}name=Zoë \r\n  ".into()),
        ("/form", FORM, utf16("name=Zo%C3%AB")),
        ("/form", "application/x-www-form-urlencoded; charset=ISO-8859-1", "name=Zo%EB".into()),
    ] {
        assert_eq!(send(&bench, target, media_type, &body), ZOE, "{media_type} {body:?}");
    }
    assert_eq!(send(&bench, "/borrowed", JSON, br#"["a"]"#), "200 true");
}

#[test]
fn bad_bodies_name_the_field_and_the_cause() {
    let bench = bench();
    for (target, media_type, body, expected) in [
        ("/json", FORM, &b"{}"[..], "415 Content-Type must be application/json, and is \"app"),
        ("/json", "application/json; charset=elvish", b"{}", "415 the charset \"elvish\""),
        ("/json", JSON, b"", "400 the body is not valid JSON: EOF"),
        ("/json", JSON, br#"{"name":"a"} x"#, "400 the body is not valid JSON: trailing"),
        ("/json", JSON, b"{\"name\":\"Zo\xeb\"}", "400 the body is not valid UTF-8"),
        ("/json", JSON, b"{}", "422 the JSON does not fit: missing field `name`"),
        (
            "/json",
            JSON,
            br#"{"name":"a","tags":["b",3]}"#,
            "422 the JSON does not fit: tags[1]: invalid type",
        ),
        ("/form", JSON, b"", "415 Content-Type must be"),
        ("/form", FORM, b"name=Zo%EB", "400 the form is not valid UTF-8"),
        ("/form", FORM, b"name=a&age=old", "422 the form does not fit: age: invalid digit"),
    ] {
        let answer = send(&bench, target, media_type, body);
        assert!(answer.starts_with(expected), "{answer}");
    }
    let gzipped = bench.post("/json").json(&1).header("content-encoding", "gzip");
    assert!(summary(gzipped).starts_with("415 Content-Encoding"));
}

#[test]
fn the_path_and_the_query_are_typed() {
    let bench = bench();
    assert_eq!(
        bench.fetch("/query?tags=a+b&name=%26&tags=c&age=7"),
        r#"200 {"name":"&","age":7,"tags":["a b","c"]}"#
    );
    assert_eq!(bench.fetch("/query"), "400 bad query: missing field `name`");
    assert!(
        bench.fetch("/query?name=a&age=300").starts_with("400 bad query: age: number too large")
    );
    assert!(bench.fetch("/age/x").starts_with("400 bad path parameter: age: invalid digit"));
    assert_eq!(bench.fetch("/age/%FF"), "400 bad path parameter: age: not UTF-8");
}

#[test]
fn a_redirect_keeps_its_target_as_one_url() {
    let mut app = App::new();
    app.get("/", |_, res| res.redirect("/a b/é?x=%20\r\ny: 1"));
    app.get("/moved", |_, res| res.status(308).redirect("/"));
    app.get("/page", |_, res| res.html("<p>"));
    let bench = Bench::new(app);
    let [found, moved, page] =
        ["/", "/moved", "/page"].map(|target| bench.get(target).send().unwrap());
    assert_eq!(
        (found.status(), found.header("location")),
        (302, Some("/a%20b/%C3%A9?x=%20%0D%0Ay:%201"))
    );
    assert_eq!(
        (moved.status(), page.header("content-type")),
        (308, Some("text/html; charset=utf-8"))
    );
}

#[cfg(feature = "cookies")]
#[test]
fn a_cookie_is_safe_by_default_and_comes_back_as_it_was_set() {
    let mut app = App::new();
    app.get("/set", |_, res| res.cookie(("id", "é; Domain=evil")).end());
    app.get("/bad", |_, res| res.cookie(Cookie::build(("id", "1")).path("/; Domain=evil")).end());
    app.get("/remove", |_, res| res.remove_cookie("id").end());
    app.get("/read", |req, res| res.json(&req.cookie("id")));
    let bench = Bench::new(app);
    let set = bench.get("/set").send().unwrap();
    let (pair, attributes) = set.header("set-cookie").unwrap().split_once("; ").unwrap();
    assert_eq!(attributes, "HttpOnly; SameSite=Lax; Secure; Path=/");
    let read = bench.get("/read").header("cookie", "junk; uid=1").header("cookie", pair);
    assert_eq!(summary(read), r#"200 "é; Domain=evil""#);
    assert!(!bench.get("/bad").send().unwrap().header("set-cookie").unwrap().contains("evil"));
    assert!(
        bench.get("/remove").send().unwrap().header("set-cookie").unwrap().contains("Max-Age=0")
    );
}

#[test]
fn only_named_proxies_are_believed_and_only_in_their_own_headers() {
    let client_as = |proxies: &[&str], kind, headers: &[(&str, &str)]| {
        let mut app = App::new();
        proxies.iter().for_each(|proxy| app.trust_proxy(proxy, kind).unwrap());
        app.get("/", |req, res| res.send(format!("{:?} {}", req.client_ip(), req.scheme())));
        let client = TestClient::new(app).unwrap();
        summary(
            headers
                .iter()
                .fold(client.get("/"), |request, (name, value)| request.header(name, value)),
        )
    };
    let headers = [
        ("x-forwarded-for", "6.6.6.6, 203.0.113.9:4000"),
        ("X-Forwarded-For", "10.1.2.3"),
        ("x-forwarded-proto", "HTTPS"),
        ("forwarded", "for=7.7.7.7;proto=https, For=\"[2001:db8::1]:80\";proto=http"),
    ];
    let (x, standard, local) = (ProxyHeaders::XForwarded, ProxyHeaders::Forwarded, "127.0.0.1");
    assert_eq!(client_as(&[], x, &headers), "200 None http");
    assert_eq!(client_as(&["10.0.0.0/8"], x, &headers), "200 None http");
    assert_eq!(client_as(&[local], x, &headers), "200 Some(10.1.2.3) https");
    assert_eq!(client_as(&[local, "10.0.0.0/8"], x, &headers), "200 Some(203.0.113.9) https");
    assert_eq!(client_as(&[local], standard, &headers), "200 Some(2001:db8::1) http");
    assert_eq!(client_as(&[local], x, &headers[3..]), "200 None http");
}
