//! Each example, run as a user would run it.

use loadtest::http::{Client, get, request};
use loadtest::process::{Process, free_port, output};
use rondel::Result;
use std::io::{Read, Write};
use std::process::Command;

#[test]
fn the_readme_shows_the_hello_program() {
    let program = include_str!("../src/bin/hello.rs").split_once("\n\n").unwrap().1;
    assert!(include_str!("../../README.md").contains(&format!("```rust\n{program}```")));
}

#[test]
fn todos_are_added_announced_and_read() -> Result<()> {
    let port = free_port();
    let mut server = Process::serve(&mut Command::new(env!("CARGO_BIN_EXE_todos")), port)?;
    let (mut client, mut listener) = (Client::connect(port)?, Client::connect(port)?);
    listener.send(request("GET", "/changes", "", ""))?;
    listener.socket().peek(&mut [0])?;

    client.send(request(
        "POST",
        "/todos",
        "Content-Type: application/json\r\n",
        r#"{"title":"milk"}"#,
    ))?;
    assert_eq!(client.receive()?.status, 201);
    assert_eq!(client.get("/todos/1")?.text(), r#"{"title":"milk","done":false}"#);
    assert_eq!(client.get("/todos/2")?.status, 404);
    assert_eq!(get(port, "/primes/100")?.text(), "25");
    assert!(server.terminate()?.success());
    assert!(listener.receive()?.text().starts_with("id: 1\nevent: added\ndata: {"));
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
    let port = free_port();
    let _server = Process::serve(&mut Command::new(env!("CARGO_BIN_EXE_echo")), port)?;
    let (client, mut echoed) = (Client::connect(port)?, String::new());
    client.socket().write_all(b"hello")?;
    client.socket().shutdown(std::net::Shutdown::Write)?;
    client.socket().read_to_string(&mut echoed)?;
    assert_eq!(echoed, "hello");
    Ok(())
}
