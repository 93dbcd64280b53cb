//! A test's end of a WebSocket.

use super::{TestRequest, TestResponse};
use crate::websocket::{Close, Message};
use crate::{Error, ErrorKind, Result};
use bytes::{Buf, Bytes, BytesMut};
use std::io::Cursor;
use tungstenite::protocol::frame::coding::{Control, Data, OpCode};
use tungstenite::protocol::frame::{Frame, FrameHeader};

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
    input: BytesMut,
    has_closed: bool,
}

opaque_debug!(TestSocket);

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
            101 => {
                Ok(TestSocket { input: response.input.clone().into(), response, has_closed: false })
            }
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
        let message = message.into();
        let kind = if message.is_text() { Data::Text } else { Data::Binary };
        self.write(OpCode::Data(kind), message.bytes())
    }

    /// Begins to close. [`receive`](Self::receive) then gives the server's reply.
    pub fn close(&mut self, code: u16, reason: &str) -> Result<()> {
        self.write(
            OpCode::Control(Control::Close),
            &[&code.to_be_bytes(), reason.as_bytes()].concat(),
        )
    }

    fn write(&mut self, opcode: OpCode, payload: &[u8]) -> Result<()> {
        if self.has_closed {
            return Err(Error::of_kind(ErrorKind::Closed, "the socket is closed"));
        }
        self.has_closed = opcode == OpCode::Control(Control::Close);
        let header = FrameHeader { opcode, mask: Some(*b"test"), ..FrameHeader::default() };
        let mut bytes = Vec::new();
        Frame::from_payload(header, Bytes::copy_from_slice(payload)).format(&mut bytes)?;
        self.response.writer.write(bytes);
        Ok(())
    }

    /// Runs the loop until the next message has come, or the socket has closed.
    #[track_caller]
    pub fn receive(&mut self) -> Result<Result<Message, Close>> {
        let received = self.next_message();
        self.response.panics.check();
        received
    }

    /// The server sends each message as one frame.
    fn next_message(&mut self) -> Result<Result<Message, Close>> {
        loop {
            let Some((opcode, payload)) = self.take_frame()? else {
                match self.response.read() {
                    Ok(Some(chunk)) => self.input.extend_from_slice(&chunk),
                    _ => return Ok(Err(Close::new(Close::LOST, ""))),
                }
                continue;
            };
            match opcode {
                OpCode::Data(Data::Text) => return Ok(Ok(str::from_utf8(&payload)?.into())),
                OpCode::Data(_) => return Ok(Ok(payload.into())),
                OpCode::Control(Control::Close) => {
                    if !self.has_closed {
                        self.write(opcode, &payload)?;
                    }
                    return Ok(Err(Close::of(&payload)));
                }
                OpCode::Control(Control::Ping) if !self.has_closed => {
                    self.write(OpCode::Control(Control::Pong), &payload)?;
                }
                OpCode::Control(_) => {}
            }
        }
    }

    fn take_frame(&mut self) -> Result<Option<(OpCode, Bytes)>> {
        let mut cursor = Cursor::new(&self.input);
        let Some((header, length)) = FrameHeader::parse(&mut cursor)? else { return Ok(None) };
        let (start, length) = (cursor.position() as usize, length as usize);
        if self.input.len() < start + length {
            return Ok(None);
        }
        self.input.advance(start);
        Ok(Some((header.opcode, self.input.split_to(length).freeze())))
    }
}
