//! TLS as curl and OpenSSL see it.

use crate::{Instance, check};
use loadtest::certificate::Certificate;
use loadtest::process::{output, wait_until};
use rondel::Result;
use std::path::Path;
use std::process::Command;

pub fn tls(testbed: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (certificate, file) = (Certificate::write_in(folder.path())?, folder.path().join("large"));
    let contents = String::from_iter((0..3_000_000).map(|number| format!("{number}\n")));
    std::fs::write(&file, &contents)?;
    let files = [("STATIC_DIR", &*folder.path().to_string_lossy())];
    let Instance { port, process: _process, .. } =
        Instance::start(testbed, &[&certificate.settings()[..], &files].concat())?;

    let curl = |path: &str, options: &[&str]| {
        let mut curl = Command::new("curl");
        curl.args([
            "-sS",
            "--noproxy",
            "*",
            "--max-time",
            "60",
            "--cacert",
            &certificate.authority,
        ]);
        output(curl.args(options).arg(format!("https://127.0.0.1:{port}{path}")))
    };
    for version in ["--tlsv1.3", "--tls-max 1.2", "--http2", "--http1.0"] {
        let hello = curl("/plaintext", &Vec::from_iter(version.split(' ')))?;
        check(hello == "Hello, World!", format!("curl {version} is answered"))?;
    }
    check(curl("/static/large", &[])? == contents, "a file of 22 MB comes whole")?;
    check(curl("/static/large", &["--limit-rate", "10M"])? == contents, "and to a slow reader")?;
    check(
        curl("/stream/50000000", &["--http1.0"])?.len() == 50_000_000,
        "a stream that ends at the close",
    )?;
    let uploaded = curl("/upload", &["--data-binary", &format!("@{}", file.display())])?;
    check(uploaded == contents.len().to_string(), "an upload")?;
    check(curl("/events?n=2&every=5", &[])? == "data: 0\n\ndata: 1\n\n", "events")?;
    let plain = loadtest::http::get(port, "/plaintext")?;
    check(plain.status == 400, format!("plain HTTP gets {}: {}", plain.status, plain.text()))?;

    let request = folder.path().join("request");
    std::fs::write(&request, "GET /plaintext HTTP/1.0\r\n\r\n")?;
    let s_client = |options: &str| {
        let mut openssl = Command::new("openssl");
        openssl.args([
            "s_client",
            "-ign_eof",
            "-verify_return_error",
            "-CAfile",
            &certificate.authority,
        ]);
        openssl.args(["-connect", &format!("127.0.0.1:{port}")]).args(options.split(' '));
        output(openssl.current_dir(&folder).stdin(std::fs::File::open(&request)?))
    };
    for version in ["-tls1_3", "-tls1_2"] {
        let first = s_client(&format!("{version} -alpn h2,http/1.1 -sess_out session"))?;
        let is_right = ["ALPN protocol: http/1.1", "New, TLS", "World!", "closed\n"]
            .map(|it| first.contains(it));
        check(
            is_right == [true; 4],
            format!("s_client {version} agrees on HTTP/1.1, and sees a clean end"),
        )?;
        check(
            s_client(&format!("{version} -sess_in session"))?.contains("Reused, TLS"),
            "and resumes",
        )?;
    }
    check(s_client("-alpn h2").is_err(), "a client of HTTP/2 alone is refused")?;

    Certificate::write_in(folder.path())?;
    wait_until("the new certificate is served", || Ok(curl("/plaintext", &[]).is_ok()))?;
    check(true, "a renewed certificate is taken up")
}
