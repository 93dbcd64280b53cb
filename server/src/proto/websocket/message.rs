//! What a WebSocket carries: messages, and the reason for closing.

use crate::{Error, Result};
use bytes::Bytes;
use tungstenite::Utf8Bytes;
use tungstenite::protocol::frame::coding::CloseCode;

/// A whole message. Text converts into a text message, and bytes into a binary one. Clones share
/// their contents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message(pub(crate) Payload);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Payload {
    Text(Utf8Bytes),
    Binary(Bytes),
}

impl Message {
    /// Whether it is text.
    pub fn is_text(&self) -> bool {
        matches!(self.0, Payload::Text(_))
    }

    /// The contents, of either kind.
    pub fn bytes(&self) -> &[u8] {
        match &self.0 {
            Payload::Text(text) => text.as_bytes(),
            Payload::Binary(bytes) => bytes,
        }
    }

    /// The contents, to keep.
    pub fn into_bytes(self) -> Bytes {
        match self.0 {
            Payload::Text(text) => text.into(),
            Payload::Binary(bytes) => bytes,
        }
    }

    /// The text.
    ///
    /// # Errors
    /// If the message is binary. Returned from `on_message`, that closes the socket with 1003.
    #[track_caller]
    pub fn text(&self) -> Result<&str> {
        match &self.0 {
            Payload::Text(text) => Ok(text),
            Payload::Binary(_) => Err(Error::with_status(415, "the message must be text")),
        }
    }
}

macro_rules! message_from {
    ($($from:ty => $kind:ident($convert:expr),)*) => {$(
        impl From<$from> for Message {
            fn from(contents: $from) -> Self {
                Self(Payload::$kind($convert(contents)))
            }
        }
    )*};
}

message_from! {
    &str => Text(Utf8Bytes::from),
    &String => Text(Utf8Bytes::from),
    String => Text(Utf8Bytes::from),
    &[u8] => Binary(Bytes::copy_from_slice),
    Vec<u8> => Binary(Bytes::from),
    Bytes => Binary(std::convert::identity),
}

/// How a WebSocket ended: what the side that closed first said.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Close {
    /// A code of RFC 6455 7.4. It is 1005 if none was given, and 1006 if the connection was lost,
    /// timed out or was cut, or never opened.
    pub code: u16,
    /// The reason, which may be empty.
    pub reason: String,
}

impl Close {
    pub(crate) const NO_CODE: u16 = 1005;
    pub(crate) const LOST: u16 = 1006;
    /// It was registered after RFC 6455, and tungstenite does not know it.
    pub(crate) const BAD_GATEWAY: u16 = 1014;

    pub(crate) fn new(code: u16, reason: impl Into<String>) -> Self {
        Self { code, reason: reason.into() }
    }

    /// Whether the protocol allows `code` in a frame.
    pub(crate) fn may_be_sent(code: u16) -> bool {
        code == Self::BAD_GATEWAY || CloseCode::from(code).is_allowed()
    }

    /// Reads the payload of a close frame.
    pub(crate) fn of(payload: &[u8]) -> Self {
        let Some((&code, reason)) = payload.split_first_chunk() else {
            return Self::new(Self::NO_CODE, "");
        };
        match u16::from_be_bytes(code) {
            code if Self::may_be_sent(code) => Self::new(code, String::from_utf8_lossy(reason)),
            code => Self::new(1002, format!("{code} cannot be a close code")),
        }
    }
}
