//! The testbed against the kernel and a name server.

use crate::{Instance, check};
use loadtest::http::{Client, get, request};
use loadtest::process::{Process, free_port};
use rondel::Result;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

pub fn syscalls(testbed: &Path) -> Result<()> {
    let instance = Instance::start(testbed, &[])?;
    let mut client = Client::connect(instance.port)?;
    client.get("/plaintext")?;

    let calls = trace(&instance.process, || {
        for _ in 0..100 {
            client.send(request("GET", "/plaintext", "", "").repeat(16))?;
            (0..16).try_for_each(|_| client.receive().map(drop))?;
        }
        Ok(())
    })?;
    let [reads, writes, changes] =
        [" recvfrom(", " sendto(", " epoll_ctl("].map(|call| calls.matches(call).count());
    let seen =
        format!("100 batches of 16 took {reads} reads, {writes} writes and {changes} epoll_ctl");
    check((reads, writes, changes) == (100, 100, 0), seen)?;

    let rest = || {
        std::thread::sleep(Duration::from_secs(2));
        Ok(())
    };
    let finished = trace(&instance.process, rest)?.matches(" = ").count();
    check(finished == 0, format!("two idle seconds took {finished} system calls"))
}

/// The system calls of all the server's threads during `work`.
fn trace(server: &Process, work: impl FnOnce() -> Result<()>) -> Result<String> {
    let file = tempfile::NamedTempFile::new()?;
    let mut strace = Command::new("strace");
    strace.args([
        "--follow-forks",
        "--successful-only",
        "--attach",
        &server.0.id().to_string(),
        "--output",
    ]);
    let mut strace = Process::start(strace.arg(file.path()).stderr(Stdio::piped()))?;
    let mut messages = BufReader::new(strace.0.stderr.take().expect("it is piped"));
    messages.read_line(&mut String::new())?;
    // Attaching interrupts the loop's wait, and so causes a turn of its own.
    std::thread::sleep(Duration::from_millis(1500));
    let noise = file.as_file().metadata()?.len() as usize;
    work()?;
    strace.terminate()?;
    Ok(std::fs::read_to_string(file)?.split_off(noise))
}

pub fn dns(testbed: &Path) -> Result<()> {
    let port = free_port();
    let mut dnsmasq = Command::new("dnsmasq");
    dnsmasq.args([
        "--keep-in-foreground",
        "--pid-file",
        "--conf-file=/dev/null",
        "--no-resolv",
        "--no-hosts",
        "--local=/test/",
    ]);
    dnsmasq.args(["--bind-interfaces", "--listen-address=127.0.0.1", &format!("--port={port}")]);
    dnsmasq.args((1..=200).map(|n| format!("--host-record=many.test,127.0.1.{n}")));
    let dnsmasq = Process::serve(
        dnsmasq.arg("--host-record=one.test,127.0.0.7").stderr(Stdio::null()),
        port,
    )?;

    let instance = Instance::start(testbed, &[("DNS_SERVER", &format!("127.0.0.1:{port}"))])?;
    let resolve = |name| get(instance.port, &format!("/resolve/{name}"));
    let one = resolve("one.test")?.text();
    check(one == r#"["127.0.0.7"]"#, format!("one.test is {one}"))?;
    let many = resolve("many.test")?.text().matches("127.").count();
    check(many == 200, format!("many.test, too long for UDP, has {many} addresses"))?;
    let missing = resolve("missing.test")?.status;
    check(missing == 404, format!("missing.test gives {missing}"))?;
    drop(dnsmasq);
    let failed = resolve("other.test")?.status;
    check(failed == 502, format!("with the name server gone, a look-up gives {failed}"))
}
