use super::{TestRequest, TestResponse};
use crate::stream::Writer;
use crate::websocket::{Close, Message, Payload};
use crate::{Error, Result};
use bytes::{Buf, Bytes};
use std::io::{self, Read, Write};
use tungstenite::protocol::{CloseFrame, Role, WebSocketContext};

/// A client's end of a WebSocket. It answers pings while it receives.
///
/// ```
/// use rondel::{App, testing::TestClient};
///
/// let mut app = App::new();
/// app.get("/echo", |req, res| {
///     res.websocket(req)?.on_message(|socket, message| {
///         socket.send(message);
///     });
///     Ok(())
/// });
///
/// let client = TestClient::new(app)?;
/// let mut socket = client.get("/echo").websocket()?;
/// socket.send("hello")?;
/// assert_eq!(socket.receive()?, Ok("hello".into()));
/// # Ok::<(), rondel::Error>(())
/// ```
pub struct TestSocket {
    response: TestResponse,
    context: WebSocketContext,
}

impl TestRequest<'_> {
    /// Sends the request as a WebSocket's, and runs the loop until it is accepted.
    ///
    /// # Errors
    /// With the status and text of a refusal.
    pub fn websocket(self) -> Result<TestSocket> {
        let response = (self.header("connection", "upgrade").header("upgrade", "websocket"))
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", &tungstenite::handshake::client::generate_key())
            .send()?;
        match response.status {
            101 => Ok(TestSocket { response, context: WebSocketContext::new(Role::Client, None) }),
            status => Err(Error::with_status(status, String::from_utf8_lossy(&response.body))),
        }
    }
}

impl TestSocket {
    /// The first value of a header of the 101.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.response.header(name)
    }

    /// Sends a message, without running the loop.
    pub fn send(&mut self, message: impl Into<Message>) -> Result<()> {
        self.write(match message.into().0 {
            Payload::Text(text) => tungstenite::Message::Text(text),
            Payload::Binary(bytes) => tungstenite::Message::Binary(bytes),
        })
    }

    /// Begins to close. [`receive`](Self::receive) then gives the server's reply.
    pub fn close(&mut self, code: u16, reason: &str) -> Result<()> {
        self.write(tungstenite::Message::Close(Some(CloseFrame {
            code: code.into(),
            reason: reason.into(),
        })))
    }

    fn write(&mut self, message: tungstenite::Message) -> Result<()> {
        let wire = &mut Wire(&mut self.response.input, &self.response.writer);
        self.context.write(wire, message)?;
        Ok(self.context.flush(wire)?)
    }

    /// Runs the loop until the next message has come, or the socket has closed.
    pub fn receive(&mut self) -> Result<Result<Message, Close>> {
        loop {
            let wire = &mut Wire(&mut self.response.input, &self.response.writer);
            match self.context.read(wire) {
                Ok(tungstenite::Message::Text(text)) => {
                    return Ok(Ok(Message(Payload::Text(text))));
                }
                Ok(tungstenite::Message::Binary(bytes)) => return Ok(Ok(bytes.into())),
                Ok(tungstenite::Message::Close(frame)) => {
                    self.context.flush(wire)?;
                    return Ok(Err(Close::of(frame)));
                }
                Ok(_) => {}
                Err(tungstenite::Error::Io(_)) => match self.response.read() {
                    Ok(Some(chunk)) => self.response.input = chunk,
                    _ => return Ok(Err(Close::new(Close::LOST, ""))),
                },
                Err(error) => return Err(error.into()),
            }
        }
    }
}

struct Wire<'a>(&'a mut Bytes, &'a Writer);

impl Read for Wire<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.0.is_empty() {
            Err(io::ErrorKind::WouldBlock.into())
        } else {
            self.0.reader().read(buffer)
        }
    }
}

impl Write for Wire<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.1.write(bytes.to_vec());
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
