//! Clients that make the server hold memory, under its default limit.

use crate::{Instance, check};
use loadtest::http::{self, Client, request, stalled_clients};
use rondel::Result;
use std::net::TcpStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::{scope, sleep};
use std::time::Duration;

const CEILING_MIB: u64 = 768;
const MIB: usize = 1 << 20;
const UPGRADE: &str = "GET /ws HTTP/1.1\r\nHost: a\r\nConnection: upgrade\r\nUpgrade: websocket\r\n\
    Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n";

type Load = fn(u16) -> Result<Vec<TcpStream>>;

const LOADS: [(&str, Load); 6] = [
    ("150 clients that pipeline 16 streams", pipelined_streams),
    ("2,000 stalled subscribers", subscribers),
    ("300 forms with 1 MB of accented text", forms),
    ("700 unfinished WebSocket messages", fragments),
    ("1,500 bodies of 1 MiB that handlers keep", kept_bodies),
    ("80 upstream responses of 16 MB", upstream_responses),
];

pub fn memory(testbed: &Path) -> Result<()> {
    let upstream = Instance::start(testbed, &[])?;
    let url = format!("http://127.0.0.1:{}", upstream.port);
    for loops in ["1", "4"] {
        let settings = [("LOOPS", loops), ("UPSTREAM", &url)];
        let all = LOADS.map(|(_, load)| load);
        withstand(
            &Instance::start(testbed, &settings)?,
            &format!("all at once, on {loops}"),
            &all,
        )?;
        for (name, load) in LOADS {
            withstand(
                &Instance::start(testbed, &settings)?,
                &format!("{name}, on {loops}"),
                &[load],
            )?;
        }
    }
    let server = Instance::start_limited(testbed, &[], "-v 2097152")?;
    withstand(&server, "4,400 declared lengths of 1 MiB, in 2 GiB of addresses", &[declared])?;
    shared_between_loops(testbed)
}

fn withstand(server: &Instance, name: &str, loads: &[Load]) -> Result<()> {
    let (port, is_over) = (server.port, AtomicBool::new(false));
    let (clients, (served, failed)) = scope(|scope| {
        let well_behaved = scope.spawn(|| behave(port, &is_over));
        let running = Vec::from_iter(loads.iter().map(|load| scope.spawn(move || load(port))));
        let clients = Result::<Vec<_>>::from_iter(running.into_iter().map(|it| it.join().unwrap()));
        sleep(Duration::from_secs(3));
        is_over.store(true, Relaxed);
        (clients, well_behaved.join().unwrap())
    });
    let (_still_open, peak) = (clients?, server.process.peak_rss()? >> 20);
    let seen = format!("{name}: peak {peak} MiB; {served} ordinary requests served, {failed} not");
    check(peak < CEILING_MIB && served > 0 && failed == 0, seen)
}

/// Sends small requests until it is told to stop, and counts those that succeed and fail.
fn behave(port: u16, is_over: &AtomicBool) -> (u32, u32) {
    let (mut served, mut failed) = (0, 0);
    while !is_over.load(Relaxed) {
        let answer = Client::connect(port)
            .and_then(|mut it| it.exchange(request("POST", "/echo", "", "hi")));
        match answer {
            Ok(answer) if answer.body == b"hi" => served += 1,
            _ => failed += 1,
        }
        sleep(Duration::from_millis(20));
    }
    (served, failed)
}

fn pipelined_streams(port: u16) -> Result<Vec<TcpStream>> {
    stalled_clients(port, 150, request("GET", "/events?n=999999999", "", "").repeat(16).as_bytes())
}

fn subscribers(port: u16) -> Result<Vec<TcpStream>> {
    let clients = stalled_clients(port, 2000, request("GET", "/feed", "", "").as_bytes())?;
    let mut publisher = Client::connect(port)?;
    let event = request("POST", "/feed", "", &"x".repeat(248));
    for _ in 0..2 * MIB / 256 {
        publisher.exchange(&event)?;
    }
    Ok(clients)
}

fn forms(port: u16) -> Result<Vec<TcpStream>> {
    let start = "POST /multipart HTTP/1.1\r\nHost: a\r\nContent-Length: 9999999\r\n\
        Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n\
        Content-Disposition: form-data; name=a\r\nContent-Type: text/plain; charset=windows-1252\r\n\r\n";
    stalled_clients(port, 300, &[start.as_bytes(), &vec![0xe9; 1_000_000], b"\r\n--b\r\n"].concat())
}

/// The start of a masked binary frame that is not its message's last.
fn fragment(declared: usize, sent: usize) -> Vec<u8> {
    let length = (declared as u64).to_be_bytes();
    [UPGRADE.as_bytes(), &[0x02, 0xff], &length, b"mask", &vec![1; sent]].concat()
}

fn fragments(port: u16) -> Result<Vec<TcpStream>> {
    stalled_clients(port, 700, &fragment(1_000_000, 1_000_000))
}

fn kept_bodies(port: u16) -> Result<Vec<TcpStream>> {
    stalled_clients(port, 1500, request("POST", "/keep/50000", "", &"x".repeat(MIB)).as_bytes())
}

fn upstream_responses(port: u16) -> Result<Vec<TcpStream>> {
    stalled_clients(port, 80, request("GET", "/fetch/stream/16000000", "", "").as_bytes())
}

fn declared(port: u16) -> Result<Vec<TcpStream>> {
    let head = format!("POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: {MIB}\r\n\r\nx");
    let mut clients = stalled_clients(port, 2200, head.as_bytes())?;
    clients.extend(stalled_clients(port, 2200, &fragment(MIB, 1))?);
    Ok(clients)
}

fn shared_between_loops(testbed: &Path) -> Result<()> {
    let server = Instance::start(testbed, &[("LOOPS", "16")])?;
    let upload = request("POST", "/keep/1000", "", &"x".repeat(20_000_000));
    let send = || Client::over(http::socket(server.port)?).exchange(&upload);
    let succeeded = scope(|scope| {
        let answers = [(); 12].map(|()| scope.spawn(send)).map(|it| it.join().unwrap());
        answers.iter().flatten().filter(|answer| answer.status == 200).count()
    });
    check(succeeded == 12, format_args!("{succeeded} of 12 uploads of 20 MB succeed on 16 loops"))
}
