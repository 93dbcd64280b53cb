//! The kinds of load. wrk makes HTTP's; for the rest no usual tool is quick enough, so they are
//! blocking clients that work in waves. Each checks the server's answers.

use crate::contenders::Field;
use crate::drivers::{Driver, Unbroken, Waves, Wrk};
use loadtest::http::{Client, request};
use loadtest::process::{output, pinned};
use loadtest::wrk::{self, Report};
use rondel::{Error, Result, rustls};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;
use std::time::Duration;
use tungstenite::protocol::WebSocketConfig;
use tungstenite::{Message, WebSocket};

#[derive(Clone)]
pub enum Load {
    /// The requests are sent in turn, and each counts as `worth` of what is measured.
    Http { requests: Vec<String>, expected: String, pipeline: usize, worth: u64 },
    /// GETs of `/plaintext`, at this many a second whatever the server does.
    FixedRate(u32),
    /// A new TLS connection for each request, one at a time.
    Handshakes { resume: bool },
    /// WebSocket messages of `size` bytes, `burst` at a time on each connection.
    Echo { size: usize, burst: usize },
    /// The same, sent by one WebSocket to all. Each delivery counts.
    Broadcast { size: usize, burst: usize },
    /// Server-sent events to all.
    Feed,
}

pub struct Aim<'a> {
    pub field: &'a Field,
    pub port: u16,
    pub has_tls: bool,
    pub connections: usize,
    pub seconds: u64,
    /// The floor gives one answer to everything.
    pub checks_body: bool,
}

impl Load {
    pub fn prepare(&self, aim: &Aim) -> Result<Box<dyn Driver>> {
        match *self {
            Self::Http { ref requests, ref expected, pipeline, worth } => {
                check_answer(aim, &requests[0], expected)?;
                let scheme = if aim.has_tls { "https" } else { "http" };
                let load = wrk::Load {
                    url: format!("{scheme}://127.0.0.1:{}/", aim.port),
                    requests: requests.iter().map(|request| request.repeat(pipeline)).collect(),
                    connections: aim.connections,
                    seconds: aim.seconds,
                };
                Ok(Box::new(Wrk {
                    load,
                    worth,
                    has_latency: pipeline == 1 && worth == 1,
                    running: None,
                }))
            }
            Self::FixedRate(rate) => fixed_rate(aim, rate),
            Self::Handshakes { resume } => handshakes(aim, resume),
            Self::Echo { size, burst } => echo(aim, size, burst),
            Self::Broadcast { size, burst } => broadcast(aim, size, burst),
            Self::Feed => feed(aim),
        }
    }
}

fn require(is_right: bool, seen: impl FnOnce() -> String) -> Result<()> {
    if is_right { Ok(()) } else { Err(Error::new(format!("a wrong answer: {:.400}", seen()))) }
}

fn check_answer(aim: &Aim, request: &str, expected: &str) -> Result<()> {
    let answer = match aim.has_tls {
        true => Client::over(secure(aim.port, tls_config(aim, false)?)?).exchange(request)?,
        false => Client::connect(aim.port)?.exchange(request)?,
    };
    let mut body = String::new();
    match answer.head.contains("content-encoding: gzip") {
        true => _ = flate2::read::GzDecoder::new(&answer.body[..]).read_to_string(&mut body)?,
        false => body = answer.text(),
    }
    require(answer.status == 200 && (body == expected || !aim.checks_body), || answer.head + &body)
}

fn waves(worth: usize, wave: impl FnMut() -> Result<()> + 'static) -> Result<Box<dyn Driver>> {
    Ok(Box::new(Waves { wave, worth, done: Default::default() }))
}

fn fixed_rate(aim: &Aim, rate: u32) -> Result<Box<dyn Driver>> {
    check_answer(aim, &request("GET", "/plaintext", "", ""), "Hello, World!")?;
    let mut oha = pinned(1, "oha");
    oha.args([
        "--no-tui",
        "--output-format=json",
        "--latency-correction",
        "--wait-ongoing-requests-after-deadline",
    ]);
    oha.args([
        format!("-q{rate}"),
        format!("-c{}", aim.connections),
        format!("-z{}s", 2 * aim.seconds),
    ]);
    oha.arg(format!("http://127.0.0.1:{}/plaintext", aim.port));
    Ok(Box::new(Unbroken(move || {
        let figures: serde_json::Value = serde_json::from_str(&output(&mut oha)?)?;
        let number = |group: &str, name: &str| {
            figures[group][name]
                .as_f64()
                .ok_or_else(|| Error::new(format!("oha gave no {name}: {figures}")))
        };
        let latency = |name| number("latencyPercentiles", name).map(Duration::from_secs_f64);
        Ok(Report {
            requests: number("statusCodeDistribution", "200")? as u64,
            rate: number("summary", "requestsPerSec")?,
            errors: u64::from(number("summary", "successRate")? < 1.0),
            latency: Some([latency("p50")?, latency("p99")?, latency("p99.9")?]),
        })
    })))
}

fn tls_config(aim: &Aim, resume: bool) -> Result<Arc<rustls::ClientConfig>> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add(CertificateDer::from_pem_file(&aim.field.certificate.authority)?)?;
    let provider = rustls::crypto::aws_lc_rs::default_provider().into();
    let builder = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?;
    let mut config = builder.with_root_certificates(roots).with_no_client_auth();
    if !resume {
        config.resumption = rustls::client::Resumption::disabled();
    }
    Ok(config.into())
}

type Secure = rustls::StreamOwned<rustls::ClientConnection, TcpStream>;

fn secure(port: u16, config: Arc<rustls::ClientConfig>) -> Result<Secure> {
    let session = rustls::ClientConnection::new(config, Ipv4Addr::LOCALHOST.into())?;
    Ok(Secure::new(session, loadtest::http::socket(port)?))
}

fn handshakes(aim: &Aim, resume: bool) -> Result<Box<dyn Driver>> {
    let (port, config, mut is_first) = (aim.port, tls_config(aim, resume)?, true);
    waves(1, move || {
        let mut stream = secure(port, config.clone())?;
        let answer = Client::over(&mut stream).exchange(request("GET", "/plaintext", "", ""))?;
        let has_resumed = stream.conn.handshake_kind() == Some(rustls::HandshakeKind::Resumed);
        let should_resume = resume && !std::mem::take(&mut is_first);
        require(answer.status == 200 && has_resumed == should_resume, || {
            format!("resumed: {has_resumed}; {}", answer.head)
        })
    })
}

fn websockets(aim: &Aim, path: &str) -> Result<Vec<WebSocket<TcpStream>>> {
    let config = WebSocketConfig::default().read_buffer_size(if aim.connections > 100 {
        4 << 10
    } else {
        128 << 10
    });
    let open = |_| {
        let (url, socket) =
            (format!("ws://127.0.0.1:{}{path}", aim.port), loadtest::http::socket(aim.port)?);
        let opened = tungstenite::client::client_with_config(url, socket, Some(config));
        Ok(opened.map_err(|error| Error::new(error.to_string()))?.0)
    };
    (0..aim.connections).map(open).collect()
}

fn send(socket: &mut WebSocket<TcpStream>, message: &Message, burst: usize) -> Result<()> {
    (0..burst).try_for_each(|_| socket.write(message.clone()))?;
    Ok(socket.flush()?)
}

fn receive(sockets: &mut [WebSocket<TcpStream>], message: &Message, burst: usize) -> Result<()> {
    for socket in sockets {
        for _ in 0..burst {
            let mut heard = socket.read()?;
            while heard.is_ping() {
                heard = socket.read()?;
            }
            require(heard == *message, || heard.to_string())?;
        }
    }
    Ok(())
}

fn echo(aim: &Aim, size: usize, burst: usize) -> Result<Box<dyn Driver>> {
    let (mut sockets, message) =
        (websockets(aim, "/ws")?, Message::text(crate::contenders::file_contents(size)));
    waves(sockets.len() * burst, move || {
        sockets.iter_mut().try_for_each(|socket| send(socket, &message, burst))?;
        receive(&mut sockets, &message, burst)
    })
}

/// Read in the order of joining, they would make a server that writes in that order wake the reader
/// for each, and one that writes in reverse wake it once.
fn scattered<T>(mut subscribers: Vec<T>) -> Vec<T> {
    fastrand::Rng::with_seed(1).shuffle(&mut subscribers);
    subscribers
}

fn broadcast(aim: &Aim, size: usize, burst: usize) -> Result<Box<dyn Driver>> {
    let (mut sockets, message) = (
        scattered(websockets(aim, "/ws/room")?),
        Message::text(crate::contenders::file_contents(size)),
    );
    waves(sockets.len() * burst, move || {
        send(sockets.last_mut().expect("there are connections"), &message, burst)?;
        receive(&mut sockets, &message, burst)
    })
}

fn feed(aim: &Aim) -> Result<Box<dyn Driver>> {
    let subscribe = |_| {
        let mut socket = loadtest::http::socket(aim.port)?;
        socket.write_all(request("GET", "/feed", "", "").as_bytes())?;
        read_until(&mut socket, b"\r\n\r\n").map(|()| socket)
    };
    let mut sockets = scattered((0..aim.connections).map(subscribe).collect::<Result<_>>()?);
    let mut publisher = Client::connect(aim.port)?;
    waves(sockets.len(), move || {
        publisher.exchange(request("POST", "/feed", "", "the news"))?;
        sockets.iter_mut().try_for_each(|socket| read_until(socket, b"data: the news\n\n\r\n"))
    })
}

fn read_until(socket: &mut TcpStream, wanted: &[u8]) -> Result<()> {
    let (mut buffer, mut length) = ([0; 1024], 0);
    while !buffer[..length].windows(wanted.len()).any(|part| part == wanted) {
        let count = socket.read(&mut buffer[length..])?;
        require(count > 0, || String::from_utf8_lossy(&buffer[..length]).into())?;
        length += count;
    }
    Ok(())
}
