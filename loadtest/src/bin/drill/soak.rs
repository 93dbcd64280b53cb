//! Many connections, for a long time.

use crate::{Instance, check};
use loadtest::http::{Client, request, socket};
use loadtest::metrics::Metrics;
use loadtest::process::wait_until;
use rondel::{Error, Result};
use std::path::Path;
use std::time::{Duration, Instant};
use tungstenite::client::client_with_config;
use tungstenite::protocol::WebSocketConfig;

const CONNECTIONS: usize = 10_000;
/// Requests in flight at once.
const WAVE: usize = 500;

fn connect(port: u16) -> Result<Client> {
    let mut client = Client::connect(port)?;
    client.get("/plaintext").map(|_| client)
}

pub fn idle(testbed: &Path) -> Result<()> {
    weigh(testbed, "connections", connect)?;
    weigh(testbed, "WebSockets", |port| {
        let config = WebSocketConfig::default().read_buffer_size(4 << 10);
        let url = format!("ws://127.0.0.1:{port}/ws");
        let (mut socket, _) = client_with_config(url, socket(port)?, Some(config))?;
        socket.send("x".repeat(20_000).into())?;
        Ok(socket.read().and_then(|_| socket.get_ref().try_clone().map_err(Into::into))?)
    })
}

fn weigh<T>(testbed: &Path, what: &str, open: impl Fn(u16) -> Result<T>) -> Result<()> {
    let instance = Instance::start(testbed, &[])?;
    let before = instance.process.rss()?;
    let _clients: Vec<_> = (0..CONNECTIONS).map(|_| open(instance.port)).collect::<Result<_>>()?;
    let each = (instance.process.rss()? - before) / CONNECTIONS as u64;
    println!("{each} bytes of RSS for each of {CONNECTIONS} idle {what}");
    Ok(())
}

/// A request, and the status and body that it must get. Most answers hold `number`, so one that
/// reached the wrong client would show.
fn exchange(number: u64) -> (String, u16, String) {
    let get = |target: String| request("GET", &target, "", "");
    let text = number.to_string();
    match number % 11 {
        0 => (get("/plaintext".into()), 200, "Hello, World!".into()),
        1 => {
            (get(format!("/r/7/items/{number}")), 200, format!(r#"{{"route":7,"id":"{number}"}}"#))
        }
        2 => (request("POST", "/echo", "", &text.repeat(900)), 200, text.repeat(900)),
        3 => (get("/defer".into()), 200, "deferred".into()),
        4 => (get(format!("/delay/{}", number % 7)), 200, (number % 7).to_string()),
        5 => (get("/work/0".into()), 200, "0".into()),
        6 => (get(format!("/stream/{}", number % 9000)), 200, "x".repeat(number as usize % 9000)),
        7 => (request("POST", "/upload", "", &text), 200, text.len().to_string()),
        8 => (get("/static/small".into()), 200, "small".into()),
        9 => (get("/events?n=2&every=1".into()), 200, "data: 0\n\ndata: 1\n\n".into()),
        _ => (get(format!("/nowhere/{number}")), 404, "Not Found".into()),
    }
}

/// Starts something on `client`, and resets the connection in the middle of it.
fn abort(mut client: Client, number: u64) -> Result<()> {
    let target = ["/static/large", "/stream/99999999", "/events?n=9&every=9999", "/delay/20"];
    let whole = request("GET", target[number as usize / 101 % 4], "", "");
    if number.is_multiple_of(3) {
        client.send(&whole[..20])?;
    } else {
        client.send(whole)?;
        client.socket().peek(&mut [0])?;
    }
    client.reset()
}

pub fn soak(testbed: &Path, seconds: u64) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("small"), "small")?;
    std::fs::File::create(folder.path().join("large"))?.set_len(20 << 20)?;
    let Instance { process, port, admin } =
        Instance::start(testbed, &[("STATIC_DIR", &folder.path().to_string_lossy())])?;
    let descriptors = process.descriptors()?;
    let mut clients: Vec<_> = (0..CONNECTIONS).map(|_| connect(port)).collect::<Result<_>>()?;

    let (began, length) = (Instant::now(), Duration::from_secs(seconds));
    let (mut number, mut aborts, mut memory) = (0, 0, Vec::new());
    while began.elapsed() < length {
        for wave in clients.chunks_mut(WAVE) {
            let numbers = number..number + wave.len() as u64;
            for (client, number) in wave.iter_mut().zip(numbers.clone()) {
                if number.is_multiple_of(101) {
                    abort(std::mem::replace(client, Client::connect(port)?), number)?;
                    aborts += 1;
                }
                client.send(exchange(number).0)?;
            }
            for (client, number) in wave.iter_mut().zip(numbers.clone()) {
                let (answer, (_, status, body)) = (client.receive()?, exchange(number));
                if (answer.status, answer.text()) != (status, body) {
                    return Err(Error::new(format!(
                        "request {number} got {}{}",
                        answer.head,
                        answer.text()
                    )));
                }
            }
            number = numbers.end;
        }
        memory.push(process.rss()?);
    }
    check(true, format!("{number} answers were right, beside {aborts} aborts"))?;

    let fifths: Vec<_> =
        memory.chunks(memory.len().div_ceil(5)).filter_map(|part| part.iter().max()).collect();
    let shown: Vec<_> =
        fifths.iter().map(|&&bytes| format!("{:.1}", bytes as f64 / f64::from(1 << 20))).collect();
    let is_flat = *fifths[fifths.len() - 1] <= fifths[1.min(fifths.len() - 1)] + (4 << 20);
    check(is_flat, format!("the most RSS in each fifth of the time was {} MiB", shown.join(", ")))?;

    drop(clients);
    wait_until("descriptors are back at their base", || Ok(process.descriptors()? <= descriptors))?;
    let metrics = Metrics::scrape(admin)?;
    let [in_flight, slow] = ["http_requests_in_flight", "loop_slow_iterations_total"]
        .map(|name| metrics.sum(&format!("rondel_{name}")));
    check(
        in_flight == 0.0,
        format!("no descriptor leaked; {in_flight} requests in flight; {slow} slow iterations"),
    )
}
