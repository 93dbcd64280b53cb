//! The notes service, run as a user would run it.

use loadtest::http::{Answer, Client, get, request};
use loadtest::process::{Process, browse, free_port};
use rondel::Result;
use serde_json::{Value, json};
use std::path::Path;
use std::process::Command;

const FIELDS: &str = "Authorization: bearer sesame\r\nContent-Type: application/json\r\n";

struct Notes {
    process: Process,
    port: u16,
}

impl Notes {
    fn start(folder: &Path) -> Result<Self> {
        let (port, mut command) = (free_port(), Command::new(env!("CARGO_BIN_EXE_notes")));
        let process =
            Process::serve(command.env("NOTES_DIR", folder).env("NOTES_TOKEN", "sesame"), port)?;
        Ok(Self { process, port })
    }

    fn call(&self, method: &str, target: &str, body: &str) -> Result<Answer> {
        Client::connect(self.port)?.exchange(request(method, target, FIELDS, body))
    }

    fn json(&self, target: &str) -> Result<Value> {
        Ok(serde_json::from_slice(&get(self.port, target)?.body)?)
    }
}

#[test]
fn notes_are_checked_paged_changed_and_announced() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let mut notes = Notes::start(folder.path())?;
    let mut listener = Client::connect(notes.port)?;
    listener.send(request("GET", "/notes/changes", "", ""))?;
    listener.socket().peek(&mut [0])?;

    for fields in ["", "Authorization: Bearer sesam\r\n"] {
        assert_eq!(
            Client::connect(notes.port)?
                .exchange(request("DELETE", "/notes/1", fields, ""))?
                .status,
            401
        );
    }
    let blank = notes.call("POST", "/notes", r#"{"title":" "}"#)?;
    assert!(blank.status == 422 && blank.text().starts_with(r#"{"error":"title: "#));
    for title in ["a", "'); DROP TABLE notes; --", "c"] {
        assert_eq!(
            notes.call("POST", "/notes", &json!({ "title": title }).to_string())?.status,
            201
        );
    }
    let first = notes.json("/notes?limit=2")?;
    assert_eq!(
        (&first["notes"][1]["title"], &first["next"]),
        (&json!("'); DROP TABLE notes; --"), &json!(2))
    );
    assert_eq!(notes.call("PUT", "/notes/1", r#"{"title":"A","body":"b"}"#)?.status, 200);
    let last = json!({ "notes": [{ "id": 1, "title": "A", "body": "b", "attachments": [] }], "next": null });
    assert_eq!(notes.json("/notes?limit=2&before=2")?, last);
    assert_eq!(get(notes.port, "/notes?limit=101")?.status, 400);
    assert_eq!(
        [notes.call("DELETE", "/notes/2", "")?.status, get(notes.port, "/notes/2")?.status],
        [204, 404]
    );
    assert!(get(notes.port, "/")?.text().contains("<h1>Notes</h1>"));

    assert!(notes.process.terminate()?.success());
    let events =
        listener.receive()?.text().replace("event: changed\ndata: ", "").replace(['\n', ':'], "");
    assert_eq!(events, "12312");
    Ok(())
}

#[test]
fn what_was_acknowledged_survives_a_kill_and_nothing_else_is_left() -> Result<()> {
    let (folder, contents) = (tempfile::tempdir()?, "0123456789".repeat(500_000));
    let (notes, target) =
        (Notes::start(folder.path())?, "/notes/1/attachments/..%2F%C3%A9t%C3%A9.txt");
    let files =
        || Ok::<_, rondel::Error>(std::fs::read_dir(folder.path().join("attachments"))?.count());
    assert_eq!(notes.call("PUT", target, "early")?.status, 404);
    notes.call("POST", "/notes", r#"{"title":"first"}"#)?;
    for body in ["replaced", &contents] {
        assert_eq!(notes.call("PUT", target, body)?.status, 200);
    }
    let mut unfinished = Client::connect(notes.port)?;
    unfinished.send(&request("PUT", "/notes/1/attachments/half", FIELDS, &contents)[..100_000])?;
    loadtest::process::wait_until("the upload has begun", || Ok(files()? == 2))?;

    let mut busy = Client::connect(notes.port)?;
    busy.send(request("POST", "/notes", FIELDS, r#"{"title":"more"}"#).repeat(500))?;
    (0..50).try_for_each(|_| busy.receive().map(drop))?;
    drop(notes);
    let acknowledged = 51 + std::iter::from_fn(|| busy.receive().ok()).count();

    let notes = Notes::start(folder.path())?;
    assert_eq!(notes.json(&format!("/notes/{acknowledged}"))?["title"], "more");
    assert!(get(notes.port, target)?.text() == contents);
    assert_eq!(files()?, 1);
    notes.call("DELETE", "/notes/1", "")?;
    assert_eq!(files()?, 0);
    Ok(())
}

#[test]
#[ignore = "needs Chromium"]
fn the_page_shows_another_pages_changes() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let notes = Notes::start(folder.path())?;
    browse(&["notes", &format!("http://127.0.0.1:{}", notes.port), "sesame"])
}

#[test]
fn files_that_are_not_its_own_are_left_alone() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (database, theirs) =
        (folder.path().join("notes.sqlite"), folder.path().join("attachments/a.txt"));
    drop(Notes::start(folder.path())?);
    std::fs::write(&theirs, "kept")?;
    drop(Notes::start(folder.path())?);
    assert!(theirs.exists());

    std::fs::remove_file(&database)?;
    assert!(Notes::start(folder.path()).is_err() && !database.exists());
    Ok(())
}
