//! The gateway, between a client and upstreams that it knows by name.

use loadtest::http::{Client, get, request};
use loadtest::process::{Process, free_port};
use rondel::{App, Response, Result};
use std::net::{SocketAddr, UdpSocket};
use std::process::Command;

/// Answers every question for an IPv4 address with 127.0.0.1.
fn name_server() -> Result<SocketAddr> {
    let socket = UdpSocket::bind("127.0.0.1:0")?;
    let address = socket.local_addr()?;
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((_, asker)) = socket.recv_from(&mut query) {
            let end = 12 + query[12..].iter().position(|&byte| byte == 0).unwrap() + 5;
            let count = u8::from(query[end - 3] == 1);
            let record =
                [0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 60, 0, 4, 127, 0, 0, 1].repeat(count.into());
            let reply =
                [&query[..2], &[0x81, 0x80, 0, 1, 0, count, 0, 0, 0, 0], &query[12..end], &record];
            socket.send_to(&reply.concat(), asker).unwrap();
        }
    });
    Ok(address)
}

/// Answers for the id 7 only once both have been asked for, and never for 8.
fn upstreams() -> Result<u16> {
    let socket = rondel::net::Bound::tcp("127.0.0.1:0")?;
    let port = socket.local_addr()?.port();
    std::thread::spawn(|| {
        let mut app = App::new();
        let (asked, ignored) = (app.state(Vec::<(Response, &str)>::new()), app.state(Vec::new()));
        app.get("/7", move |req, res| {
            let json = if req.host().unwrap().starts_with("users.test") {
                r#"{"name":"A"}"#
            } else {
                "[1,2]"
            };
            asked.with(|asked| {
                asked.push((res, json));
                if asked.len() == 2 {
                    asked.drain(..).for_each(|(res, json)| res.send(json));
                }
            });
        });
        app.get("/8", move |_, res| ignored.with(|all| all.push(res)));
        app.put("/echo", |req, res| res.status(201).send(req.bytes())).body_limit(1 << 30);
        app.listen_on(socket).and_then(|_| rondel::run_without_signals())
    });
    Ok(port)
}

#[test]
fn it_merges_in_parallel_gives_up_at_the_deadline_and_relays() -> Result<()> {
    let (port, upstream, mut command) =
        (free_port(), upstreams()?, Command::new(env!("CARGO_BIN_EXE_gateway")));
    command
        .env("USERS", format!("http://users.test:{upstream}"))
        .env("ORDERS", format!("http://orders.test:{upstream}"));
    let _gateway = Process::serve(command.env("DNS_SERVER", name_server()?.to_string()), port)?;
    let mut client = Client::connect(port)?;
    for route in ["/profile", "/async/profile"] {
        let mut ask = |id| {
            client.exchange(request(
                "POST",
                route,
                "Content-Type: application/json\r\n",
                &format!(r#"{{"id":{id}}}"#),
            ))
        };
        assert_eq!(ask(7)?.text(), r#"{"user":{"name":"A"},"orders":[1,2]}"#);
        assert_eq!([ask(-1)?.status, ask(8)?.status, ask(9)?.status], [422, 504, 502]);
    }
    let body = "0123456789".repeat(1_000_000);
    let echoed = client.exchange(request("PUT", "/orders/echo", "", &body))?;
    assert!(echoed.status == 201 && echoed.text() == body);
    assert_eq!(get(port, "/orders/nowhere")?.status, 404);
    Ok(())
}
