//! The client, through the testbed's `/fetch` and `/proxy`, with Node and nginx as its upstreams.

use crate::{Instance, check};
use loadtest::certificate::Certificate;
use loadtest::http::{Client, get, request};
use loadtest::process::{Process, free_port, workspace};
use rondel::Result;
use std::path::Path;
use std::process::Command;

pub fn upstreams(testbed: &Path) -> Result<()> {
    node(testbed)?;
    nginx(testbed)
}

/// The status and body, or `cut` for an answer that is seen to be incomplete.
fn outcome(gateway: &Instance, target: &str) -> String {
    get(gateway.port, target)
        .map_or("cut".into(), |answer| format!("{} {}", answer.status, answer.text()))
}

fn node(testbed: &Path) -> Result<()> {
    let port = free_port();
    let _node = Process::serve(
        Command::new("node").arg(workspace().join("loadtest/outside/upstream.mjs")),
        port,
    )?;
    let gateway = Instance::start(
        testbed,
        &[("UPSTREAM", &format!("http://127.0.0.1:{port}")), ("TIMEOUT_MS", "2000")],
    )?;
    let cases = [
        ("chunked", "200 hello", "200 hello"),
        ("close-delimited", "200 hello", "200 hello"),
        ("informational", "200 hello", "200 hello"),
        ("redirect", "200 hello", "302 moved"),
        ("closed-at-once", "502 Bad Gateway", "502 Bad Gateway"),
        ("closed-midway", "502 Bad Gateway", "cut"),
        ("silent", "504 Gateway Timeout", "504 Gateway Timeout"),
    ];
    for (path, fetched, relayed) in cases {
        let seen = ["fetch", "proxy"].map(|route| outcome(&gateway, &format!("/{route}/{path}")));
        check(seen == [fetched, relayed], format!("Node, {path}: {seen:?}"))?;
    }
    let counts =
        ["", "?times=1000"].map(|query| outcome(&gateway, &format!("/fetch/connections{query}")));
    check(counts[0] == counts[1], "a thousand requests share one connection")?;

    let (mut client, body) = (Client::connect(gateway.port)?, "0123456789".repeat(10_000_000));
    let mut sending = client.socket().try_clone()?;
    let echoed = std::thread::scope(|scope| {
        scope.spawn(|| {
            std::io::Write::write_all(
                &mut sending,
                request("POST", "/proxy/echo", "", &body).as_bytes(),
            )
        });
        client.receive()
    })?;
    let memory = gateway.process.rss()? >> 20;
    check(
        echoed.body == body.as_bytes() && memory < 32,
        format!("100 MB pass both ways at once, in {memory} MiB"),
    )
}

fn nginx(testbed: &Path) -> Result<()> {
    let (folder, port) = (tempfile::tempdir()?, free_port());
    let (certificate, contents) =
        (Certificate::write_in(folder.path())?, "0123456789".repeat(1_000_000));
    std::fs::write(folder.path().join("large"), &contents)?;
    // The filter for server-side includes hides the length.
    let http = format!(
        "server {{ listen 127.0.0.1:{port} ssl; ssl_certificate chain.pem; ssl_certificate_key key.pem;
            root .; keepalive_requests 3; client_max_body_size 1k; ssi_types *;
            location /chunked {{ ssi on; alias large; }}
            location /close-delimited {{ ssi on; chunked_transfer_encoding off; alias large; }}
            location /closed-at-once {{ return 444; }} }}"
    );
    let _nginx = loadtest::nginx::serve(Command::new("nginx"), folder.path(), &http, port)?;
    let upstream = ("UPSTREAM", &*format!("https://127.0.0.1:{port}"));
    let wary = Instance::start(testbed, &[upstream])?;
    check(
        get(wary.port, "/fetch/large")?.status == 502,
        "nginx's certificate is not trusted unasked",
    )?;

    for trust in ["UPSTREAM_CA", "SSL_CERT_FILE"] {
        let gateway = Instance::start(testbed, &[upstream, (trust, &certificate.authority)])?;
        for target in [
            "fetch/large?times=7",
            "fetch/chunked",
            "fetch/close-delimited",
            "proxy/chunked",
            "proxy/close-delimited",
        ] {
            let is_whole = outcome(&gateway, &format!("/{target}")) == format!("200 {contents}");
            check(is_whole, format!("nginx over TLS, trusted by {trust}: {target}"))?;
        }
        check(
            get(gateway.port, "/fetch/closed-at-once")?.status == 502,
            "nginx closes unanswered",
        )?;
        let mut client = Client::connect(gateway.port)?;
        client.send(request("POST", "/proxy/large", "", &contents))?;
        check(client.receive()?.status == 413, "nginx refuses an upload midway")?;
    }
    Ok(())
}
