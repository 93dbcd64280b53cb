//! Each example, run as a user would run it.

use loadtest::http::{Client, get, request, socket};
use loadtest::metrics::Metrics;
use loadtest::process::{Process, browse, free_port, output};
use rondel::Result;
use std::io::{Read, Write};
use std::process::Command;

#[test]
fn the_readme_shows_the_hello_program() {
    let program = include_str!("../src/bin/hello.rs").split_once("\n\n").unwrap().1;
    assert!(include_str!("../../README.md").contains(&format!("```rust\n{program}```")));
}

fn start(command: &mut Command) -> Result<(Process, u16)> {
    let port = free_port();
    Process::serve(command, port).map(|process| (process, port))
}

#[test]
fn the_stall_is_traced_to_its_line_and_the_fix_has_none() -> Result<()> {
    let (_server, port) = start(&mut Command::new(env!("CARGO_BIN_EXE_stall")))?;
    assert_eq!(
        [get(port, "/fixed/price/100")?.text(), get(port, "/price/100")?.text()],
        ["125.0"; 2]
    );
    let line = 1 + include_str!("../src/bin/stall.rs")
        .lines()
        .position(|line| line.contains("\"/price/{cents}\""))
        .unwrap();
    let culprit = format!(
        r#"{{route="/price/{{cents}}",kind="handler",site="examples/src/bin/stall.rs:{line}"}}"#
    );
    let metrics = Metrics::scrape(port)?;
    let culprits = Vec::from_iter(
        metrics.series("rondel_loop_slow_callbacks_total").map(|(series, _)| series),
    );
    assert_eq!(culprits, [format!("rondel_loop_slow_callbacks_total{culprit}")]);
    assert!(include_str!("../../docs/metrics.md").contains(&culprit[1..culprit.len() - 1]));
    Ok(())
}

#[test]
fn chat_tells_a_room_who_comes_speaks_and_goes() -> Result<()> {
    let (mut server, port) = start(&mut Command::new(env!("CARGO_BIN_EXE_chat")))?;
    let join = |name| {
        let url = format!("ws://127.0.0.1:{port}/rooms/one?name={name}");
        socket(port).map(|socket| tungstenite::client(url, socket).unwrap().0)
    };
    let (mut first, mut second) = (join("A")?, join("B")?);
    second.send("hi".into())?;
    second.close(None)?;
    for heard in [
        r#""joined","name":"A""#,
        r#""joined","name":"B""#,
        r#""said","name":"B","text":"hi""#,
        r#""left","name":"B""#,
    ] {
        assert_eq!(first.read()?.to_text()?, format!(r#"{{"kind":{heard}}}"#));
    }
    assert!(server.terminate()?.success());
    assert!(
        matches!(first.read()?, tungstenite::Message::Close(Some(close)) if u16::from(close.code) == 1001)
    );
    Ok(())
}

#[test]
#[ignore = "needs Chromium"]
fn the_chat_page_works_in_a_browser() -> Result<()> {
    let (_server, port) = start(&mut Command::new(env!("CARGO_BIN_EXE_chat")))?;
    browse(&["chat", &format!("http://127.0.0.1:{port}")])
}

#[test]
#[ignore = "needs PostgreSQL: run it under pg_virtualenv"]
fn counters_are_kept_in_postgres() -> Result<()> {
    let [port, user, password] = ["PGPORT", "PGUSER", "PGPASSWORD"].map(std::env::var);
    let mut command = Command::new(env!("CARGO_BIN_EXE_postgres"));
    command.env(
        "DATABASE_URL",
        format!("postgres://{}:{}@127.0.0.1:{}/postgres", user?, password?, port?),
    );
    let (mut server, port) = start(&mut command)?;
    let mut clients: Vec<_> = (0..50).map(|_| Client::connect(port)).collect::<Result<_>>()?;
    clients
        .iter_mut()
        .try_for_each(|client| client.send(request("POST", "/counters/it's", "", "")))?;
    let mut counts: Vec<u32> = clients
        .iter_mut()
        .map(|client| Ok(client.receive()?.text().parse()?))
        .collect::<Result<_>>()?;
    counts.sort_unstable();
    assert_eq!(counts, Vec::from_iter(1..=50));
    assert!(server.terminate()?.success());

    let (_server, port) = start(&mut command)?;
    assert_eq!(get(port, "/counters")?.text(), r#"{"it's":50}"#);
    Ok(())
}

#[test]
fn phases_are_printed_in_order() -> Result<()> {
    let text = output(&mut Command::new(env!("CARGO_BIN_EXE_phases")))?;
    let phases = Vec::from_iter(text.lines().map(|line| line.split(':').next().unwrap().trim()));
    let expected = "timers,then its tick,then its microtask,idle,prepare,poll,check,check,close";
    assert_eq!(phases.join(","), expected);
    Ok(())
}

#[test]
fn echo_sends_back_what_it_gets() -> Result<()> {
    let (_server, port) = start(&mut Command::new(env!("CARGO_BIN_EXE_echo")))?;
    let (client, mut echoed) = (Client::connect(port)?, String::new());
    client.socket().write_all(b"hello")?;
    client.socket().shutdown(std::net::Shutdown::Write)?;
    client.socket().read_to_string(&mut echoed)?;
    assert_eq!(echoed, "hello");
    Ok(())
}
