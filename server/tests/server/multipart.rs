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
