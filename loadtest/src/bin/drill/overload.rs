//! More work than the server can do.

use crate::{Instance, check};
use loadtest::http::{self, Client, stalled_clients};
use loadtest::process::output;
use rondel::Result;
use rondel::rustls::crypto::aws_lc_rs;
use rondel::rustls::{ClientConfig, ClientConnection, RootCertStore};
use std::path::Path;
use std::process::Command;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

const GIVE_UP_AFTER: Duration = Duration::from_secs(2);
const DURATION: Duration = Duration::from_secs(12);

pub fn overload(testbed: &Path) -> Result<()> {
    for target in ["/work/30", "/block/5"] {
        let server = Instance::start(testbed, &[])?;
        let capacity = capacity(server.port, target)?;
        let share = goodput(server.port, target, 3.0 * capacity) / capacity;
        let seen = format!("{target}: {:.0}% of {capacity:.0} a second succeed", share * 100.0);
        check(share >= 0.8, seen)?;
    }
    handshakes(testbed)
}

/// Requests a second, from 600 patient clients at once. All of them must be served.
fn capacity(port: u16, target: &str) -> Result<f64> {
    let mut clients = Result::<Vec<_>>::from_iter((0..600).map(|_| Client::connect(port)))?;
    let began = Instant::now();
    for client in &mut clients {
        client.send(http::request("GET", target, "", ""))?;
    }
    let mut served = 0;
    for client in &mut clients {
        served += u32::from(client.receive()?.status == 200);
    }
    let took = began.elapsed();
    check(served == 600, format_args!("{target}: {served} of 600 patient clients in {took:.1?}"))?;
    Ok(f64::from(served) / took.as_secs_f64())
}

/// Successes a second, from clients that arrive at `rate` whatever became of the earlier ones.
fn goodput(port: u16, target: &str, rate: f64) -> f64 {
    let began = Instant::now();
    let succeeds = || {
        let sent = Instant::now();
        let mut client = Client::connect(port).ok()?;
        client.socket().set_read_timeout(Some(GIVE_UP_AFTER)).ok()?;
        let status = client.get(target).ok()?.status;
        (status == 200 && sent.elapsed() < GIVE_UP_AFTER && began.elapsed() < DURATION)
            .then_some(())
    };
    let successes = scope(|scope| {
        let mut clients = Vec::new();
        while began.elapsed() < DURATION {
            let due = Duration::from_secs_f64(clients.len() as f64 / rate);
            sleep(due.saturating_sub(began.elapsed()));
            clients.push(scope.spawn(succeeds));
        }
        clients.into_iter().filter_map(|client| client.join().unwrap()).count()
    });
    successes as f64 / DURATION.as_secs_f64()
}

fn handshakes(testbed: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let [chain, key] = ["chain", "key"].map(|name| folder.path().join(name).display().to_string());
    let options = "req -x509 -newkey rsa:4096 -nodes -subj /CN=drill -addext subjectAltName=IP:127.0.0.1 \
        -addext basicConstraints=critical,CA:FALSE";
    output(
        Command::new("openssl").args(options.split(' ')).args(["-out", &chain, "-keyout", &key]),
    )?;
    let server = Instance::start(testbed, &[("TLS_CERT", &chain), ("TLS_KEY", &key)])?;
    let client = rondel::client::Client::new().trust_pem_file(&chain)?;
    let url = format!("https://127.0.0.1:{}/delay/1", server.port);
    client.get(&url).send().wait()?;

    let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
        .with_safe_default_protocol_versions()?
        .with_root_certificates(RootCertStore::empty());
    let mut hello = Vec::new();
    ClientConnection::new(config.with_no_client_auth().into(), "127.0.0.1".try_into()?)?
        .write_tls(&mut hello)?;
    let _flood = stalled_clients(server.port, 1500, &hello)?;
    let (began, mut slowest) = (Instant::now(), Duration::ZERO);
    while began.elapsed() < Duration::from_secs(4) {
        let sent = Instant::now();
        client.get(&url).send().wait()?;
        slowest = slowest.max(sent.elapsed());
    }
    let seen = format!("during 1,500 RSA-4096 handshakes, an open connection waits {slowest:.0?}");
    check(slowest < Duration::from_millis(250), seen)
}
