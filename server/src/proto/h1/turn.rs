//! What the machine is given to work with.

use super::DateLine;
use crate::dispatch::{Carrier, Dispatcher};
use crate::time::Time;
use rondel_reactor::plumbing::WriteQueue;

pub(crate) struct Turn<'a> {
    pub dispatcher: &'a Dispatcher,
    pub carrier: &'a Carrier,
    pub output: &'a mut WriteQueue,
    /// How much has left the output since the machine was new.
    pub flushed: u64,
    /// No more of a stream is taken once the output holds this much.
    pub stream_limit: usize,
    pub date: &'a DateLine,
    pub now: Time,
}
