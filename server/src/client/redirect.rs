//! Following a redirect (RFC 9110 15.4).

use super::plan::{Outgoing, Plan};
use crate::http::Method;
use crate::message::Headers;
use crate::{Error, Result};
use bytes::Bytes;
use percent_encoding::{CONTROLS, percent_encode};
use url::{Position, Url};

impl Plan {
    /// Becomes the request that this answer asks for, and returns whether it did.
    pub fn follow(&mut self, status: u16, headers: &Headers) -> Result<bool> {
        let keeps_body = match status {
            301 | 302 => &*self.method != "POST",
            303 => false,
            307 | 308 => true,
            _ => return Ok(false),
        };
        let can_follow =
            self.redirects > 0 && (!keeps_body || matches!(self.body, Outgoing::Whole(_)));
        if !can_follow {
            return Ok(false);
        }
        let Some(location) = headers.get_all("location").next() else {
            return Ok(false);
        };
        if self.followed == self.redirects {
            return Err(Error::new(format!("there are more than {} redirects", self.followed)));
        }
        let url = resolve(&self.url, location)
            .map_err(|error| Error::new(error).context("bad redirect"))?;
        if !["https", self.url.scheme()].contains(&url.scheme()) {
            let (from, to) = (self.url.scheme(), url.scheme());
            return Err(Error::new(format!("a redirect from {from} to {to} is not followed")));
        }

        if &url[..Position::AfterPort] != self.origin() {
            self.headers.retain(cannot_be_a_credential);
            self.trailers = None;
        }
        if !keeps_body {
            if !Method::of(&self.method).is_safe() {
                // They were conditions on the change, which has been made, and not on this reading.
                self.headers.retain(|name| !name.starts_with("if-"));
            }
            self.headers.retain(|name| !name.starts_with("content-"));
            self.body = Outgoing::Whole(Bytes::new());
            self.trailers = None;
            self.method = if &*self.method == "HEAD" { "HEAD" } else { "GET" }.into();
        }
        self.url = url;
        self.forwarded = None;
        self.followed += 1;
        self.take_credentials_from_url();
        Ok(true)
    }
}

/// The URL that a `Location` names. Bytes outside ASCII are escaped as they are, whatever their
/// charset, since the server will expect those same bytes back.
pub(super) fn resolve(base: &Url, location: &[u8]) -> Result<Url, url::ParseError> {
    base.join(&percent_encode(location, CONTROLS).to_string())
}

/// Keys go by many names, so it is the harmless fields that are listed.
fn cannot_be_a_credential(name: &str) -> bool {
    matches!(name, "accept" | "cache-control" | "idempotency-key" | "range" | "user-agent")
        || name.starts_with("if-")
        || name.starts_with("accept-")
        || name.starts_with("content-")
}
