//! What a request's route says about it.

use super::ProxyHeaders;
use crate::stats::RouteStats;
use ipnet::IpNet;
use rondel_reactor::origin::Label;
use std::cell::Cell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone)]
pub(crate) struct RouteInfo {
    /// Empty for a request that matched no route.
    pub pattern: Box<str>,
    pub label: Label,
    pub site: &'static std::panic::Location<'static>,
    pub param_names: Box<[Box<str>]>,
    pub body_limit: u64,
    pub min_body_rate: u32,
    /// Its middleware has been seen to read a body, and so cannot run before that has come.
    pub middleware_reads_body: Rc<Cell<bool>>,
    pub cancels_on_disconnect: bool,
    pub streams_body: bool,
    pub takes_raw_body: bool,
    pub allows_content_range: bool,
    pub timeout: Duration,
    pub is_essential: bool,
    pub trusted_proxies: Rc<[(IpNet, ProxyHeaders)]>,
    pub stats: Arc<RouteStats>,
}
