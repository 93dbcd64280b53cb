//! A request's id.

use super::Exchange;
use rondel_reactor::origin::Origin;
use std::fmt;
use std::rc::Rc;

/// A request's id, as [`request_ids`](crate::middleware::request_ids) attaches it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestId(pub(crate) Rc<str>);

impl RequestId {
    /// The id of the request that the running callback works for, however it was deferred, up to
    /// and including the response's close callbacks.
    pub fn current() -> Option<Self> {
        Exchange::find(Origin::current().context.owner)?.value()
    }

    /// The id as text.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for RequestId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
