//! A blocking HTTP client that shares no code with the server that it checks.

use rondel::{Error, Result};
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::time::Duration;

/// A response, read whole.
#[derive(Debug)]
pub struct Answer {
    /// The status code.
    pub status: u16,
    /// The head as it came, in lower case.
    pub head: String,
    /// The body, without chunk framing.
    pub body: Vec<u8>,
}

impl Answer {
    /// The body as text.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).into()
    }
}

/// One connection to a port of 127.0.0.1.
pub struct Client<S = TcpStream>(BufReader<S>);

/// Connects to a port of 127.0.0.1. Any later wait of 30 seconds is an error.
pub fn socket(port: u16) -> Result<TcpStream> {
    let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    stream.set_write_timeout(Some(Duration::from_secs(30)))?;
    stream.set_nodelay(true)?;
    Ok(stream)
}

/// Opens `count` connections that send `bytes`, as far as the server takes them, and read nothing.
pub fn stalled_clients(port: u16, count: usize, bytes: &[u8]) -> Result<Vec<TcpStream>> {
    let address = std::net::SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    let mut clients = Vec::new();
    for _ in 0..count {
        let socket = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
        // These leave the system little room, so that what is unread stays in the server.
        socket.set_recv_buffer_size(4096)?;
        socket.set_tcp_mss(1400)?;
        socket.connect_timeout(&address.into(), Duration::from_secs(10))?;
        socket.set_write_timeout(Some(Duration::from_secs(2)))?;
        let mut client = TcpStream::from(socket);
        // The server is within its rights to cut such a client.
        let _ = client.write_all(bytes);
        clients.push(client);
    }
    Ok(clients)
}

impl Client {
    /// Connects, as [`socket`] does.
    pub fn connect(port: u16) -> Result<Self> {
        socket(port).map(Self::over)
    }

    /// The socket.
    pub fn socket(&self) -> &TcpStream {
        self.0.get_ref()
    }

    /// Closes the connection with a reset.
    pub fn reset(self) -> Result<()> {
        Ok(socket2::SockRef::from(self.socket()).set_linger(Some(Duration::ZERO))?)
    }
}

impl<S: Read + Write> Client<S> {
    /// Speaks over any stream.
    pub fn over(stream: S) -> Self {
        Self(BufReader::with_capacity(4096, stream))
    }

    /// Sends these bytes.
    pub fn send(&mut self, bytes: impl AsRef<[u8]>) -> Result<()> {
        Ok(self.0.get_mut().write_all(bytes.as_ref())?)
    }

    /// Sends a request, and reads its answer.
    pub fn exchange(&mut self, request: impl AsRef<[u8]>) -> Result<Answer> {
        self.send(request)?;
        self.receive()
    }

    /// Sends a GET, and reads its answer.
    pub fn get(&mut self, target: &str) -> Result<Answer> {
        self.exchange(request("GET", target, "", ""))
    }

    /// Reads the next answer.
    pub fn receive(&mut self) -> Result<Answer> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            head += &self.line()?.to_lowercase();
        }
        let status = head.get(9..12).unwrap_or_default().parse()?;
        let mut body = Vec::new();
        if let Some(length) = head.lines().find_map(|line| line.strip_prefix("content-length:")) {
            self.append(&mut body, length.trim().parse()?)?;
        } else if head.contains("transfer-encoding: chunked") {
            while let size @ 1.. = usize::from_str_radix(self.line()?.trim(), 16)? {
                self.append(&mut body, size)?;
                self.line()?;
            }
            self.line()?;
        }
        Ok(Answer { status, head, body })
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        match self.0.read_line(&mut line)? {
            0 => Err(Error::new("the server closed the connection")),
            _ => Ok(line),
        }
    }

    fn append(&mut self, body: &mut Vec<u8>, length: usize) -> Result<()> {
        let start = body.len();
        body.resize(start + length, 0);
        Ok(self.0.read_exact(&mut body[start..])?)
    }
}

/// A GET on a connection of its own.
pub fn get(port: u16, target: &str) -> Result<Answer> {
    Client::connect(port)?.get(target)
}

/// A whole request. `fields` are lines that end with CRLF.
pub fn request(method: &str, target: &str, fields: &str, body: &str) -> String {
    let length =
        if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
    format!("{method} {target} HTTP/1.1\r\nHost: 127.0.0.1\r\n{fields}{length}\r\n{body}")
}
