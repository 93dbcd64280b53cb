//! The manual's deployments. Restarts under load must lose no request.

use crate::{Instance, check};
use loadtest::http::{Client, get, request, socket};
use loadtest::metrics::Metrics;
use loadtest::process::{Process, free_port, wait_until, workspace};
use loadtest::wrk::Load;
use rondel::Result;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::process::{Command, Stdio};
use tungstenite::client::IntoClientRequest;

const SECONDS: u64 = 10;

/// Runs `deploy` under GETs that take a while and POSTs, which no balancer may retry.
fn under_load(port: u16, deploy: impl FnOnce() -> Result<()>) -> Result<()> {
    let gets = Load::of(port, "/work/1", 16, SECONDS);
    let posts = Load {
        requests: vec![request("POST", "/echo", "", "body")],
        ..Load::of(port, "/", 48, SECONDS)
    };
    std::thread::scope(|scope| {
        let loads = [gets, posts].map(|load| scope.spawn(move || load.run()));
        deploy()?;
        check(loads.iter().all(|load| !load.is_finished()), "every restart came during the load")?;
        loads.into_iter().try_for_each(|load| {
            let report = load.join().expect("running wrk does not panic")?;
            check(
                report.errors == 0,
                format!("{} of {} requests failed", report.errors, report.requests),
            )
        })
    })
}

fn wait_for_traffic(admin: u16) -> Result<()> {
    let answered =
        || Metrics::scrape(admin).map_or(0.0, |page| page.sum("rondel_http_requests_total"));
    wait_until("the instance has traffic", || Ok(answered() > 2000.0))
}

fn stop(process: &mut Process) -> Result<()> {
    let status = process.terminate()?;
    check(status.success(), format!("an instance ended with {status}"))
}

pub fn rolling(testbed: &Path) -> Result<()> {
    let mut instances = [Instance::start(testbed, &[])?, Instance::start(testbed, &[])?];
    let port = free_port();
    let mut configuration = std::fs::read_to_string(workspace().join("docs/deploy/haproxy.cfg"))?
        .replace("bind :80", &format!("bind 127.0.0.1:{port}"));
    for (instance, number) in instances.iter().zip(1..) {
        let ours = format!(":{} check port {}", instance.port, instance.admin);
        configuration =
            configuration.replace(&format!(":808{number} check port 909{number}"), &ours);
    }
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, configuration)?;
    let _haproxy =
        Process::serve(Command::new("haproxy").args(["-q", "-f"]).arg(file.path()), port)?;

    check_privacy(port)?;
    restart_in_turn(testbed, &mut instances, port)
}

/// Checks that a proxy keeps the metrics, however they are spelled, and a forged host to itself.
fn check_privacy(port: u16) -> Result<()> {
    let spellings = [
        "/metrics",
        "/metrics?x",
        "/%6detrics",
        "//metrics",
        "/x/../metrics",
        "/x/%2E%2e/metrics",
        "/./metrics",
        "/%zz/../metrics",
        "/a%2Fb/../metrics",
        "/a//../../metrics",
        "http://localhost/metrics",
    ];
    for target in spellings {
        let status = get(port, target)?.status;
        check(matches!(status, 400 | 404), format!("{target} gets {status}"))?;
    }
    let forged = request("GET", "/header/x-forwarded-host", "X-Forwarded-Host: forged\r\n", "");
    let host = Client::connect(port)?.exchange(forged)?.text();
    check(host != "forged", "a client's X-Forwarded-Host does not pass")
}

fn restart_in_turn(testbed: &Path, instances: &mut [Instance], port: u16) -> Result<()> {
    under_load(port, || {
        wait_for_traffic(instances[0].admin)?;
        for instance in instances {
            stop(&mut instance.process)?;
            *instance = Instance::start_on(testbed, &[], instance.port, instance.admin)?;
            wait_for_traffic(instance.admin)?;
        }
        Ok(())
    })
}

pub fn inherited(testbed: &Path) -> Result<()> {
    let (socket, admin) = (TcpListener::bind("127.0.0.1:0")?, free_port());
    let start = || {
        // The shell moves the socket to descriptor 3, where systemd puts it.
        let mut shell = Command::new("sh");
        shell.args(["-c", "LISTEN_PID=$$ LISTEN_FDS=1 exec \"$0\" 3<&0 </dev/null"]).arg(testbed);
        shell
            .env("ADMIN_PORT", admin.to_string())
            .stdin(Stdio::from(OwnedFd::from(socket.try_clone()?)));
        Process::start(&mut shell)
    };
    let mut process = start()?;
    under_load(socket.local_addr()?.port(), || {
        for _ in 0..3 {
            wait_for_traffic(admin)?;
            stop(&mut process)?;
            process = start()?;
        }
        wait_for_traffic(admin)
    })
}

pub fn nginx(testbed: &Path) -> Result<()> {
    let mut instances = [Instance::start(testbed, &[])?, Instance::start(testbed, &[])?];
    let (port, folder) = (free_port(), tempfile::tempdir()?);
    let block = std::fs::read_to_string(workspace().join("docs/deploy/nginx.conf"))?
        .replace(":8081 ", &format!(":{} ", instances[0].port))
        .replace(":8082 ", &format!(":{} ", instances[1].port))
        .replace("listen 80;", &format!("listen 127.0.0.1:{port};"));
    let _nginx = loadtest::nginx::serve(Command::new("nginx"), folder.path(), &block, port)?;
    let client = get(port, "/header/x-forwarded-for")?.text();
    check(client == "127.0.0.1", format!("nginx reports the client as {client}"))?;
    let events = get(port, "/events?n=2&every=5")?.text();
    check(events == "data: 0\n\ndata: 1\n\n", "events pass through")?;
    let uploaded =
        Client::connect(port)?.exchange(request("POST", "/upload", "", &"x".repeat(5_000_000)))?;
    check(uploaded.text() == "5000000", "and a large upload")?;

    let mut upgrade = format!("ws://127.0.0.1:{port}/ws").into_client_request()?;
    upgrade.headers_mut().insert("origin", format!("http://127.0.0.1:{port}").parse()?);
    let (mut socket, _) = tungstenite::client(upgrade, socket(port)?)?;
    socket.send("hello".into())?;
    check(socket.read()? == "hello".into(), "and a WebSocket of the site's own page")?;
    drop(socket);

    check_privacy(port)?;
    restart_in_turn(testbed, &mut instances, port)
}
