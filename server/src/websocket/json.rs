//! Messages as JSON.

use super::Message;
use crate::{Error, Result};
use serde::{Deserialize, Serialize};

impl Message {
    /// A text message of `value` as JSON.
    #[track_caller]
    pub fn from_json<T: Serialize + ?Sized>(value: &T) -> Result<Self> {
        Ok(serde_json::to_string(value)?.into())
    }

    /// The contents as JSON.
    ///
    /// # Errors
    /// With the field and the cause. Returned from `on_message`, that closes the socket with 1008.
    #[track_caller]
    pub fn json<'s, T: Deserialize<'s>>(&'s self) -> Result<T> {
        match self.text().or_else(|_| str::from_utf8(self.bytes())) {
            Ok(text) => crate::input::from_json(text),
            Err(_) => Err(Error::with_status(400, "the message is not valid UTF-8")),
        }
    }
}
