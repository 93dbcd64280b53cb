//! Giving each request an id.

use crate::message::RequestId;
use crate::{Next, Request, Response};
use std::cell::Cell;
use std::hash::{BuildHasher, RandomState};

/// Gives each request an id, which is sent as `X-Request-Id` and shown in the logs.
///
/// One that comes with the request is kept, if it is up to 128 letters, digits or `-_.:=+/`.
/// Ids are unique, and are not secrets.
pub fn request_ids() -> impl Fn(&Request, Response, Next) {
    let (prefix, count) = (RandomState::new().hash_one(0), Cell::new(0_u64));
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:=+/".contains(&byte);
    move |req, res, next| {
        let id = RequestId(match req.header("x-request-id") {
            Some(id) if (1..=128).contains(&id.len()) && id.bytes().all(is_plain) => id.into(),
            _ => format!("{prefix:016x}-{:x}", count.replace(count.get() + 1)).into(),
        });
        let res = res.header("x-request-id", id.as_str());
        req.attach(id);
        next.run(req, res);
    }
}
