//! The testbed as a process: real sockets, signals, descriptors and memory.

#![cfg(target_os = "linux")]

use loadtest::http::{Client, get, request};
use loadtest::metrics::Metrics;
use loadtest::process::{Process, free_port, raise_descriptor_limit, wait_until};
use rondel::Result;
use rustix::process::{Resource, Signal, getrlimit};
use std::io::Read;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::sync::{Mutex, MutexGuard};

const TESTBED: &str = env!("CARGO_BIN_EXE_testbed");
const SLOW: &str = "rondel_loop_slow_iterations_total";

struct Testbed {
    process: Process,
    port: u16,
    admin: u16,
    /// One at a time, so that no test's load makes another's iterations slow.
    _alone: MutexGuard<'static, ()>,
}

impl Testbed {
    fn start(settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_as(Command::new(TESTBED).envs(settings.iter().copied()))
    }

    fn start_as(command: &mut Command) -> Result<Self> {
        static ALONE: Mutex<()> = Mutex::new(());
        let _alone = ALONE.lock().unwrap_or_else(std::sync::PoisonError::into_inner);
        raise_descriptor_limit()?;
        let (port, admin) = (free_port(), free_port());
        command.env("ADMIN_PORT", admin.to_string()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let testbed = Self { process: Process::serve(command, port)?, port, admin, _alone };
        get(port, "/plaintext")?;
        wait_until("it is ready", || Ok(get(admin, "/readyz").is_ok_and(|it| it.status == 200)))?;
        testbed.wait_for("rondel_http_connections ", 0.0).map(|()| testbed)
    }

    fn send(&self, target: &str) -> Result<Client> {
        let mut client = Client::connect(self.port)?;
        client.send(request("GET", target, "", "")).map(|()| client)
    }

    fn metric(&self, prefix: &str) -> Result<f64> {
        Ok(Metrics::scrape(self.admin)?.sum(prefix))
    }

    fn wait_for(&self, prefix: &str, value: f64) -> Result<()> {
        wait_until(&format!("{prefix} is {value}"), || Ok(self.metric(prefix)? == value))
    }

    fn wait_for_stall(&self) -> Result<()> {
        wait_until("the loop is stuck", || {
            Ok(self.metric("rondel_loop_current_stall_seconds")? > 0.0)
        })
    }

    fn log(mut self) -> Result<String> {
        assert!(self.process.terminate()?.success());
        Ok(std::io::read_to_string(self.process.0.stderr.take().unwrap())?)
    }
}

/// The place in the testbed of the first line that has this text.
fn site(text: &str) -> String {
    let index = include_str!("../src/bin/testbed.rs").lines().position(|line| line.contains(text));
    format!("loadtest/src/bin/testbed.rs:{}", index.unwrap() + 1)
}

#[test]
fn only_blocking_past_the_threshold_is_a_slow_iteration() -> Result<()> {
    let testbed = Testbed::start(&[])?;
    for (target, slow) in
        [("/block/60", 0.0), ("/work/160", 0.0), ("/delay/160", 0.0), ("/block/130", 1.0)]
    {
        get(testbed.port, target)?;
        assert_eq!(Metrics::scrape(testbed.port)?.sum(SLOW), slow, "{target}");
    }
    let expected = format!("handler at {} for /block/{{ms}} took 1", site("\"/block/{ms}\""));
    assert!(testbed.log()?.contains(&expected));
    Ok(())
}

#[test]
fn each_kind_of_blocking_callback_is_counted_once_with_its_route_and_line() -> Result<()> {
    let testbed = Testbed::start(&[])?;
    for (query, kind, text) in [
        ("", "handler", "\"/block/{ms}\""),
        ("?in=immediate", "immediate", "Some(\"immediate\")"),
        ("?in=timer", "timer", "Some(\"timer\")"),
        ("?in=pool", "pool", "Some(\"pool\")"),
        ("?in=close", "close", "res.on_close("),
    ] {
        get(testbed.port, &format!("/block/120{query}"))?;
        let labels = format!("route=\"/block/{{ms}}\",kind=\"{kind}\",site=\"{}\"", site(text));
        testbed.wait_for(&format!("rondel_loop_slow_callbacks_total{{{labels}}}"), 1.0)?;
    }
    assert_eq!(
        [testbed.metric(SLOW)?, testbed.metric("rondel_loop_slow_callbacks_total")?],
        [5.0; 2]
    );
    let stalls: serde_json::Value = serde_json::from_slice(&get(testbed.admin, "/stalls")?.body)?;
    assert!(stalls["recent"][0]["phase_seconds"]["close"].as_f64() > Some(0.119));
    Ok(())
}

#[test]
fn a_stall_is_named_while_it_lasts_and_a_second_signal_ends_it() -> Result<()> {
    let mut testbed = Testbed::start(&[])?;
    let _stuck = testbed.send("/block/600000")?;
    testbed.wait_for_stall()?;
    let labels =
        format!("route=\"/block/{{ms}}\",kind=\"handler\",site=\"{}\"", site("\"/block/{ms}\""));
    assert!(testbed.metric(&format!("rondel_loop_current_callback_seconds{{{labels}}}"))? > 0.0);
    assert!(get(testbed.admin, "/stalls")?.text().contains(&site("\"/block/{ms}\"")));

    testbed.process.signal(Signal::TERM)?;
    assert_eq!(get(testbed.admin, "/livez")?.status, 200);
    wait_until("a later signal ends it", || {
        testbed.process.signal(Signal::INT)?;
        Ok(testbed.process.0.try_wait()?.is_some())
    })?;
    assert!(testbed.process.0.wait()?.signal().is_some());
    Ok(())
}

#[test]
fn a_signal_that_is_passed_on_twice_still_shuts_down_gracefully() -> Result<()> {
    let mut testbed = Testbed::start(&[])?;
    let mut client = testbed.send("/delay/300")?;
    testbed.wait_for("rondel_http_requests_in_flight ", 1.0)?;
    [Signal::TERM, Signal::INT]
        .into_iter()
        .try_for_each(|signal| testbed.process.signal(signal))?;
    assert_eq!(client.receive()?.text(), "300");
    assert!(testbed.process.0.wait()?.success());
    Ok(())
}

#[test]
fn hundreds_who_connect_during_a_stall_wait_in_the_backlog() -> Result<()> {
    let testbed = Testbed::start(&[])?;
    let _stuck = testbed.send("/block/2000")?;
    testbed.wait_for_stall()?;
    let clients: Vec<_> = (0..800).map(|_| testbed.send("/plaintext")).collect::<Result<_>>()?;
    assert_eq!(testbed.metric(SLOW)?, 0.0, "every connection was made before the stall ended");
    clients
        .into_iter()
        .try_for_each(|mut client| client.receive().map(|it| assert_eq!(it.status, 200)))
}

#[test]
fn sigterm_fails_readiness_finishes_requests_and_exits_with_zero() -> Result<()> {
    let mut testbed = Testbed::start(&[])?;
    let _silent = Client::connect(testbed.port)?;
    let [working, events] =
        ["/work/1500", "/events?n=9&every=600000"].map(|target| testbed.send(target));
    testbed.wait_for("rondel_pool_busy_threads", 1.0)?;
    testbed.wait_for("rondel_http_requests_total{route=\"/events\"", 1.0)?;

    testbed.process.signal(Signal::TERM)?;
    assert_eq!(events?.receive()?.text(), "data: 0\n\n");
    assert_eq!(get(testbed.admin, "/readyz")?.status, 503);
    assert!(Client::connect(testbed.port).is_err());
    let answer = working?.receive()?;
    assert!(answer.text() == "1500" && answer.head.contains("connection: close"));
    assert!(testbed.process.0.wait()?.success());
    Ok(())
}

#[test]
fn clients_queued_when_descriptors_ran_out_are_served_once_some_are_free() -> Result<()> {
    let testbed = Testbed::start(&[])?;
    let few = Some(testbed.process.descriptors()? as u64 + 10);
    let pid = rustix::process::Pid::from_child(&testbed.process.0);
    let limit = rustix::process::Rlimit { current: few, maximum: few };
    rustix::process::prlimit(Some(pid), Resource::Nofile, limit)?;
    let clients: Vec<_> = (0..60).map(|_| testbed.send("/delay/50")).collect::<Result<_>>()?;
    for mut client in clients {
        assert_eq!(client.receive()?.status, 200);
    }
    assert!(
        testbed.metric("rondel_loop_iteration_seconds_count")? < 5000.0,
        "the loop did not spin"
    );
    assert_eq!(testbed.log()?.matches("cannot accept").count(), 1);
    Ok(())
}

#[test]
fn a_low_soft_limit_on_descriptors_is_raised() -> Result<()> {
    let testbed =
        Testbed::start_as(Command::new("sh").args(["-c", "ulimit -Sn 64; exec $0", TESTBED]))?;
    assert_eq!(
        Some(testbed.metric("process_max_fds")? as u64),
        getrlimit(Resource::Nofile).maximum
    );
    Ok(())
}

#[test]
fn thousands_of_resets_leave_nothing_behind() -> Result<()> {
    let folder = tempfile::tempdir()?;
    std::fs::File::create(folder.path().join("large"))?.set_len(50 << 20)?;
    let testbed = Testbed::start(&[("STATIC_DIR", folder.path().to_str().unwrap())])?;
    let descriptors = testbed.process.descriptors()?;
    let round = || -> Result<u64> {
        for _ in 0..150 {
            for target in ["/static/large", "/stream/99999999", "/events?n=9&every=600000"] {
                let client = testbed.send(target)?;
                client.socket().read_exact(&mut [0; 20])?;
                client.reset()?;
            }
            for partial in [
                "GET /plain",
                "GET /work/0 HTTP/1.0\r\n\r\n",
                "POST /upload HTTP/1.0\r\nContent-Length: 9\r\n\r\nab",
                "POST /echo HTTP/1.0\r\nContent-Length: 99999\r\n\r\nab",
            ] {
                let mut client = Client::connect(testbed.port)?;
                client.send(partial).and_then(|()| client.reset())?;
            }
        }
        wait_until("descriptors are back", || Ok(testbed.process.descriptors()? <= descriptors))?;
        testbed.wait_for("rondel_http_requests_in_flight", 0.0)?;
        testbed.process.rss()
    };
    let [first, _, last] = [round()?, round()?, round()?];
    assert!(last < first + (8 << 20), "from {first} to {last} bytes");
    get(testbed.port, "/plaintext")?;
    testbed.wait_for("rondel_loop_handles{kind=\"task\"}", 0.0)?;
    testbed.wait_for("rondel_loop_handles{kind=\"timer\"}", 1.0)
}

#[test]
fn a_gigabyte_each_way_leaves_memory_flat() -> Result<()> {
    let testbed = Testbed::start(&[])?;
    let (before, block) = (testbed.process.rss()?, vec![0; 1 << 20]);
    let _deaf = testbed.send("/stream/1000000000")?;
    let mut client = Client::connect(testbed.port)?;
    client.send("POST /upload HTTP/1.1\r\nHost: a\r\nContent-Length: 1073741824\r\n\r\n")?;
    (0..1024).try_for_each(|_| client.send(&block))?;
    assert!(testbed.process.rss()? < before + (8 << 20));
    assert_eq!(client.receive()?.text(), "1073741824");
    Ok(())
}

#[test]
fn ten_thousand_clients_get_their_files_while_user_jobs_fill_the_pool() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let testbed = Testbed::start(&[("STATIC_DIR", folder.path().to_str().unwrap())])?;
    let count =
        getrlimit(Resource::Nofile).current.map_or(10_000, |limit| (limit * 2 / 3).min(10_000));
    (0..count)
        .try_for_each(|n| std::fs::write(folder.path().join(n.to_string()), n.to_string()))?;
    let mut jobs = Vec::new();
    for _ in 0..70 {
        jobs.push(Client::connect(testbed.port)?);
        jobs.last_mut().unwrap().send(request("GET", "/work/600000", "", "").repeat(16))?;
    }
    wait_until("jobs are refused", || Ok(testbed.metric("rondel_pool_refused_jobs_total")? > 0.0))?;

    let clients: Vec<_> =
        (0..count).map(|n| testbed.send(&format!("/static/{n}"))).collect::<Result<_>>()?;
    for (n, mut client) in clients.into_iter().enumerate() {
        assert_eq!(client.receive()?.text(), n.to_string());
    }
    Ok(())
}

#[test]
fn logs_that_nobody_reads_are_dropped_and_counted() -> Result<()> {
    let testbed = Testbed::start(&[("ACCESS_LOG", "1")])?;
    let (mut client, long) = (Client::connect(testbed.port)?, format!("/{}", "a".repeat(20_000)));
    for _ in 0..200 {
        assert_eq!(client.get(&long)?.status, 404);
    }
    assert!(testbed.metric("rondel_log_dropped_lines_total")? > 0.0);
    Ok(())
}

#[test]
fn a_500_is_logged_with_its_place_and_shows_the_client_nothing() -> Result<()> {
    let testbed = Testbed::start(&[])?;
    for target in ["/panic", "/drop"] {
        assert_eq!(get(testbed.port, target)?.text(), "Internal Server Error");
    }
    let log = testbed.log()?;
    assert!(
        log.contains(&format!("for /panic failed: panicked at {}", site("always panics"))),
        "{log}"
    );
    assert!(log.contains(&format!("handler at {} for /drop failed", site("\"/drop\""))), "{log}");
    Ok(())
}

#[test]
fn two_loops_share_the_port_the_clients_and_the_metrics() -> Result<()> {
    let mut testbed = Testbed::start(&[("LOOPS", "2")])?;
    let mut clients: Vec<_> =
        (0..200).map(|_| testbed.send("/plaintext")).collect::<Result<_>>()?;
    clients.iter_mut().try_for_each(|client| client.receive().map(drop))?;
    let metrics = Metrics::scrape(testbed.port)?;
    for index in 0..2 {
        assert!(
            metrics.sum(&format!("rondel_http_connections{{loop=\"{index}\"}}")) > 20.0,
            "{}",
            metrics.0
        );
    }
    let second =
        Command::new(TESTBED).env("PORT", testbed.port.to_string()).env("LOOPS", "2").output()?;
    assert!(
        !second.status.success() && String::from_utf8(second.stderr)?.contains("already in use")
    );
    assert!(testbed.process.terminate()?.success());
    Ok(())
}

#[test]
fn the_manual_lists_every_metric() -> Result<()> {
    let (testbed, manual) = (Testbed::start(&[])?, include_str!("../../docs/metrics.md"));
    let page = Metrics::scrape(testbed.admin)?.0;
    for name in page.lines().filter_map(|line| line.strip_prefix("# TYPE ")?.split(' ').next()) {
        assert!(manual.contains(&format!("`{name}`")), "{name}");
    }
    Ok(())
}
