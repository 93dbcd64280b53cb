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
        ("/json", "application/json; utf-8", json.into()),
        ("/json", "application/json; charset=; a b=é", json.into()),
        ("/json", "application/json;;charset=latin1", b"{\"name\":\"Zo\xeb\"}".into()),
        ("/json", "application/json; charset=utf8", json.into()),
        ("/json", "application/merge-patch+json", format!("\u{feff}{json}\r\n").into()),
        ("/json", JSON, utf16(json)),
        ("/json", "application/json; charset=ISO-8859-1", b"{\"name\":\"Zo\xeb\"}".into()),
        ("/form", FORM, "name=Zo%C3%AB&age=".into()),
        ("/form", FORM, "\u{feff}name=Zoë \r\n  ".into()),
        ("/form", FORM, utf16("name=Zo%C3%AB")),
        ("/form", "application/x-www-form-urlencoded; charset=ISO-8859-1", "name=Zo%EB".into()),
        ("/form", "application/x-www-form-urlencoded; x; charset=latin1", b"name=Zo\xeb".into()),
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

#[test]
fn a_query_and_both_kinds_of_form_follow_the_customs_of_their_senders() {
    #[derive(Debug, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Sort {
        New,
    }

    #[derive(Debug, Default, Deserialize)]
    #[serde(default)]
    struct Search {
        sort: Option<Sort>,
        from: Option<std::net::IpAddr>,
        note: Option<String>,
        ids: Vec<u32>,
        #[serde(rename = "tags[]")]
        tags: Vec<String>,
        flag: bool,
        agree: Option<bool>,
        page: u32,
    }

    let mut app = App::new();
    app.get("/", |req, res| req.query().map(|it: Search| res.send(format!("{it:?}"))));
    app.post("/", |req, res| req.form().map(|it: Search| res.send(format!("{it:?}"))));
    let bench = Bench::new(app);
    for (fields, expected) in [
        ("sort=&from=&note=", r#"sort: None, from: None, note: Some("")"#),
        ("sort=new", "sort: Some(New)"),
        ("ids[]=1&ids[]=2&ids=3", "ids: [1, 2, 3]"),
        ("ids[0]=1&ids[1]=2&tags[]=a", r#"ids: [1, 2], tags: ["a"]"#),
        ("flag=True&agree=0", "flag: true, agree: Some(false)"),
        ("flag=0&flag=1&agree=false&agree=true", "flag: true, agree: Some(true)"),
        ("flag=maybe", "flag: invalid value"),
        ("page=1&page=2", "page: it is repeated"),
        ("note=a&note=b", "note: it is repeated"),
        ("other=1&other=2&page=3", "page: 3"),
    ] {
        let mut answers =
            vec![bench.fetch(&format!("/?{fields}")), send(&bench, "/", FORM, fields.as_bytes())];
        if cfg!(feature = "multipart") {
            let parts =
                fields.split('&').filter_map(|pair| pair.split_once('=')).map(|(name, value)| {
                    format!(
                        "--b\r\nContent-Disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n"
                    )
                });
            let body = String::from_iter(parts) + "--b--";
            answers.push(send(&bench, "/", "multipart/form-data; boundary=b", body.as_bytes()));
        }
        for answer in answers {
            assert!(answer.contains(expected), "{fields}: {answer}");
        }
    }
}

#[test]
fn a_form_in_a_cjk_charset_is_decoded_whether_or_not_it_is_escaped() {
    let bench = bench();
    for (charset, name) in [("big5", &b"\xaaF%A8%CA"[..]), ("shift_jis", b"%93%8C\x8b\x9e")] {
        let (media_type, body) = (format!("{FORM}; charset={charset}"), [b"name=", name].concat());
        let answer = send(&bench, "/form", &media_type, &body);
        assert!(answer.starts_with(r#"200 {"name":"東京""#), "{answer}");
    }
}

#[test]
fn what_does_not_decode_is_not_taken_for_absent_or_for_other_text() {
    let mut app = App::new();
    app.get("/value", |req, res| res.json(&(req.query_value("q"), req.header("x-name"))));
    #[cfg(feature = "cookies")]
    app.get("/cookies", |req, res| res.json(&["s", "t", "u"].map(|name| req.cookie(name))));
    let own = Bench::new(app);
    let value = own.raw(b"GET /value?q=caf%E9 HTTP/1.1\r\nHost: a\r\nX-Name: Zo\xeb\r\n\r\n");
    assert_eq!(value.answers(), r#"200 ["caf%E9","Zoë"]"#);
    if cfg!(feature = "cookies") {
        let cookies = own
            .raw(b"GET /cookies HTTP/1.1\r\nHost: a\r\nCookie: s=a%dbz; t=\xe9; u=%C3%A9\r\n\r\n");
        assert_eq!(cookies.answers(), r#"200 ["a%dbz","é","é"]"#);
    }
}

#[test]
fn a_query_value_that_is_not_utf_8_fails_only_if_it_is_wanted() {
    let bench = bench();
    assert_eq!(bench.fetch("/query?name=Zo%EB"), "400 bad query: name: not UTF-8");
    assert_eq!(bench.fetch("/query?name=Zo%C3%AB&unused=%EB"), ZOE);
}

#[cfg(feature = "cookies")]
#[test]
fn a_cookie_is_removed_in_a_way_that_the_browser_accepts() {
    let mut app = App::new();
    app.trust_proxy("127.0.0.1", ProxyHeaders::XForwarded).unwrap();
    app.get("/{name}", |req, res| {
        let name: String = req.param("name")?;
        set_immediate(|| res.remove_cookie(name).end());
        Ok(())
    });
    let bench = Bench::new(app);
    for (target, scheme, is_secure) in
        [("/id", "https", true), ("/id", "http", false), ("/__Host-id", "http", true)]
    {
        let answer = bench.get(target).header("x-forwarded-proto", scheme).send().unwrap();
        assert_eq!(answer.header("set-cookie").unwrap().contains("Secure"), is_secure, "{target}");
    }
}

#[test]
fn a_trusted_proxy_is_believed_about_the_host_and_a_secure_websocket() {
    let seen = |proxy, kind, headers: &[(&str, &str)]| {
        let mut app = App::new();
        app.trust_proxy(proxy, kind).unwrap();
        app.get("/", |req, res| res.send(format!("{}://{}", req.scheme(), req.host().unwrap())));
        let client = TestClient::new(app).unwrap();
        summary(headers.iter().fold(client.get("/"), |it, (name, value)| it.header(name, value)))
    };
    let headers = [
        ("x-forwarded-for", "203.0.113.9"),
        ("x-forwarded-proto", "wss"),
        ("x-forwarded-host", "forged.test, app.test:8443"),
        ("forwarded", "for=203.0.113.9;host=\"other.test\""),
    ];
    let (x, standard) = (ProxyHeaders::XForwarded, ProxyHeaders::Forwarded);
    assert_eq!(seen("127.0.0.1", x, &headers), "200 https://app.test:8443");
    assert_eq!(seen("127.0.0.1", standard, &headers), "200 http://other.test");
    assert_eq!(seen("10.0.0.0/8", x, &headers), "200 http://localhost");
    assert_eq!(seen("127.0.0.1", x, &[("x-forwarded-host", "a/b")]), "200 http://localhost");
}
