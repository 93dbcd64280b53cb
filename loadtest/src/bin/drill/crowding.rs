//! Newcomers and health checks, while other clients hold every connection or descriptor.

use crate::{Instance, check};
use loadtest::http::{Client, request, stalled_clients};
use rondel::Result;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

const PATIENCE: Duration = Duration::from_secs(2);

pub fn crowding(testbed: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::write(folder.path().join("large"), vec![0; 32 << 20])?;
    let folder = folder.path().display().to_string();
    let download = request("GET", "/static/large", "", "");
    let trickle = "POST /echo HTTP/1.1\r\nHost: a\r\nContent-Length: 9999\r\n\r\nx";
    let loads = [
        ("2,000 idle connections", 2000, String::new()),
        ("2,000 unfinished heads", 2000, "GET / HT".into()),
        ("2,000 trickled bodies", 2000, trickle.into()),
        ("2,000 slow handlers", 2000, request("GET", "/delay/20000", "", "")),
        ("455 downloads", 455, download.clone()),
        ("1,000 downloads", 1000, download.clone()),
        ("55 clients that pipeline 16 files", 55, download.repeat(16)),
    ];
    for loops in ["1", "4"] {
        for (name, count, bytes) in &loads {
            let settings = [("STATIC_DIR", &*folder), ("LOOPS", loops)];
            let server = Instance::start_limited(testbed, &settings, "-n 1024")?;
            let _clients = stalled_clients(server.port, *count, bytes.as_bytes())?;
            let _on_admin = stalled_clients(server.admin, 100, b"")?;
            visit(&server, &format!("{name}, on {loops}"))?;
        }
    }
    Ok(())
}

fn visit(server: &Instance, name: &str) -> Result<()> {
    let (mut statuses, mut slowest, mut is_alive) = (Vec::new(), Duration::ZERO, true);
    let mut timed = |port, request: String| {
        let began = Instant::now();
        let answer = Client::connect(port)?.exchange(request);
        slowest = slowest.max(began.elapsed());
        answer.map(|answer| answer.status)
    };
    for _ in 0..5 {
        statuses.push(timed(server.port, request("POST", "/upload", "", "hello"))?);
        is_alive &= timed(server.admin, request("GET", "/livez", "", ""))? == 200;
        sleep(Duration::from_millis(200));
    }
    let is_right =
        is_alive && slowest < PATIENCE && statuses.iter().all(|it| [200, 503].contains(it));
    check(is_right, format_args!("{name}: newcomers got {statuses:?}, all within {slowest:.0?}"))
}
