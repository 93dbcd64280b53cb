use crate::*;
use std::collections::BTreeMap;

const TYPE: &str = "multipart/form-data; boundary=\"a:b\"";

fn part(disposition: &str, value: &str) -> String {
    format!("--a:b\r\nContent-Disposition: form-data; {disposition}\r\n\r\n{value}\r\n")
}

fn bench(folder: &std::path::Path) -> Bench {
    let (mut app, folder) = (basic_app(), folder.to_owned());
    app.post("/fields", |req, res| {
        req.form().map(|fields: BTreeMap<String, String>| res.json(&fields))
    });
    app.post("/save", move |req, res| {
        let form = req.multipart({
            let folder = folder.clone();
            move |file| match &*file.field {
                "skipped" => Promise::ready(Ok(0)),
                _ => fs::save(folder.join(file.file_name), file.body),
            }
        });
        form.then(|form| {
            let form = form?;
            res.json(&(form.fields::<BTreeMap<String, String>>()?, form.files));
            Ok(())
        });
    })
    .stream_body(1 << 30);
    Bench::new(app)
}

fn send(bench: &Bench, target: &str, body: String) -> String {
    summary(bench.post(target).header("content-type", TYPE).body(body))
}

#[test]
fn files_stream_to_their_consumer_and_text_fields_are_gathered() {
    let folder = tempfile::tempdir().unwrap();
    let (bench, large) = (bench(folder.path()), "line\r\n--a:\r\n".repeat(400_000));
    let form = |contents| {
        part("name=\"title\"", "東 &=+")
            + &part("name=\"photo\"; filename=\"../../.é.txt\"", contents)
            + &part("name=\"skipped\"; filename=\"b\"", contents)
            + &part("name=\"empty\"; filename=\"\"", "")
            + &part("NAME=last", "")
            + "--a:b--\r\n"
    };
    assert_eq!(
        send(&bench, "/save", form(&large)),
        r#"200 [{"last":"","title":"東 &=+"},[4800000,0]]"#
    );
    assert!(std::fs::read_to_string(folder.path().join("é.txt")).unwrap() == large);
    assert_eq!(send(&bench, "/fields", form("small")), r#"200 {"last":"","title":"東 &=+"}"#);
}

#[test]
fn a_broken_form_names_its_cause_and_leaves_no_file() {
    let folder = tempfile::tempdir().unwrap();
    let bench = bench(folder.path());
    let unix_lines = (part("name=a", "1") + "--a:b--\r\n").replace('\r', "");
    for (body, expected) in [
        (part("name=a; filename=b", "cut short"), "400 the multipart form is malformed"),
        (unix_lines, "400 the multipart form is malformed"),
        (part("name=a", "1").repeat(1001) + "--a:b--", "413 the form has more than 1000 parts"),
        (part("name=a", &"x".repeat(2 << 20)) + "--a:b--", "413 the form has over"),
    ] {
        let answer = send(&bench, "/save", body);
        assert!(answer.starts_with(expected), "{answer}");
    }
    assert!(summary(bench.post("/save").json(&1)).starts_with("415"));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}

/// Responds with each file's field, name and length, and then the text fields.
fn describing() -> Bench {
    let mut app = App::new();
    app.post("/", |req, res| {
        let form = req.multipart(|file| {
            let name = format!("{}:{}", file.field, file.file_name);
            file.body.collect(usize::MAX).map(move |all| Ok(format!("{name}:{}", all.len())))
        });
        form.on_ok(|form| {
            let fields: Vec<(String, String)> = form.fields()?;
            res.send(format!("{} {fields:?}", form.files.join(" ")));
            Ok(())
        });
    })
    .stream_body(1 << 30);
    Bench::new(app)
}

#[test]
fn a_file_has_the_name_that_its_sender_meant() {
    let bench = describing();
    let (binary, large) = (&b"\x89PNG\x1a\0"[..], &b"\xff\0\0".repeat(1 << 20)[..]);
    let cases: [(&[u8], &[u8], &str); 19] = [
        (br#"name="f"; filename="30%deposit.csv""#, b"1", "200 f:30%deposit.csv:1 []"),
        (br#"name="f"; filename="a%20b""#, b"1", "200 f:a%20b:1 []"),
        (br#"name="%22f%22"; filename="a%22;b""#, b"1", r#"200 "f":a";b:1 []"#),
        (br#"name="f"; filename="a\"b""#, b"1", r#"200 f:a"b:1 []"#),
        (br#"name="f"; filename="C:\new\a.txt""#, b"1", "200 f:a.txt:1 []"),
        (b"name=f; filename=\"caf\xe9\"", b"1", "200 f:café:1 []"),
        (br#"name="f"; filename*="UTF-8''caf%C3%A9""#, b"1", "200 f:café:1 []"),
        (br#"name=f; filename*=iso-8859-1'fr'caf%E9; filename="x""#, b"1", "200 f:café:1 []"),
        (br#"filename="name=g"; name*=utf-8''%C3%A9"#, b"1", "200 é:name=g:1 []"),
        (br#"name="f"; filename="""#, b"1", "200 f:file:1 []"),
        (br#"name="f"; filename="""#, b"", "200  []"),
        (br#"name="f"; filename="empty""#, b"", "200 f:empty:0 []"),
        (b"name=f\r\nContent-Type: image/png", b"1", "200 f:file:1 []"),
        (b"name=f", binary, "200 f:file:6 []"),
        (b"name=f", large, "200 f:file:3145728 []"),
        (b"name=f\r\nContent-Type: application/json", b"1", r#"200  [("f", "1")]"#),
        (b"name=f", b"caf\xe9", "400 the field \"f\" is not valid UTF-8"),
        (b"name=f; filename=a\r\nContent-Transfer-Encoding: Binary", b"1", "200 f:a:1 []"),
        (b"name=f; filename=a\r\nContent-Transfer-Encoding: base64", b"MQ==", "400 the part \"f\""),
    ];
    for (headers, contents, expected) in cases {
        let start = b"--a:b\r\nContent-Disposition: form-data; ";
        let body = [start, headers, b"\r\n\r\n", contents, b"\r\n--a:b--\r\n"].concat();
        let answer = summary(bench.post("/").header("content-type", TYPE).body(body));
        assert!(answer.starts_with(expected), "{}: {answer}", headers.escape_ascii());
    }
}

#[test]
fn any_boundary_in_use_is_read_and_an_endless_head_is_refused() {
    let bench = describing();
    for boundary in ["a/b", "*****", "===1==", "----=_Part_0_1.2"] {
        let body = (part("name=a", "1") + "--a:b--").replace("a:b", boundary);
        let media_type = format!("multipart/form-data; odd; boundary={boundary}");
        let answer = summary(bench.post("/").header("content-type", &media_type).body(body));
        assert_eq!(answer, r#"200  [("a", "1")]"#, "{boundary}");
    }
    for start in ["", "--a:b\r\nX: "] {
        let answer = send(&bench, "/", start.to_owned() + &"x".repeat(5 << 20));
        assert!(answer.contains("came within"), "{answer}");
    }
}

#[test]
fn files_of_one_name_are_both_kept_and_a_failed_form_keeps_none() {
    let folder = tempfile::tempdir().unwrap();
    let (mut app, path) = (App::new(), folder.path().to_owned());
    app.post("/", move |req, res| {
        let path = path.clone();
        req.multipart(move |file| file.save_in(&path)).on_ok(|form| {
            let contents =
                form.files.iter().map(|file| std::fs::read_to_string(&file.path).unwrap());
            res.send(String::from_iter(contents));
        });
    })
    .stream_body(1 << 30);
    let bench = Bench::new(app);
    let parts = ["one", "two"].map(|text| part("name=a; filename=image.jpg", text)).concat();
    assert!(send(&bench, "/", parts.clone()).starts_with("400"));
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
    assert_eq!(send(&bench, "/", parts + "--a:b--"), "200 onetwo");
}
