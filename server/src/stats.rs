//! What one loop's servers count. Only that loop writes; any thread reads.

use crate::health::Health;
use crate::http::Method;
use crate::lock;
use crate::pool::Pool;
use foldhash::HashMap;
use rondel_reactor::plumbing::memory::Ledger;
use rondel_reactor::plumbing::{Counter, Histogram, Recent};

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

named_enum! {
    /// Why a connection closed.
    pub(crate) enum Ending {
        Client = "client",
        Reset = "reset",
        Finished = "finished",
        Refused = "refused",
        IdleTimeout = "idle_timeout",
        HeadTimeout = "head_timeout",
        BodyTimeout = "body_timeout",
        WriteTimeout = "write_timeout",
        StreamFailed = "stream_failed",
        Memory = "memory",
        Shutdown = "shutdown",
        TlsFailed = "tls_failed",
        HandshakeTimeout = "handshake_timeout",
        MadeRoom = "made_room",
    }
}

impl Ending {
    /// A TLS client that does not announce its end has still only left.
    pub fn of_read(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::Client,
            std::io::ErrorKind::InvalidData => Self::TlsFailed,
            _ => Self::Reset,
        }
    }
}

named_enum! {
    pub(crate) enum Limit {
        HeadSize = "head_size",
        HeadFields = "head_fields",
        HeadTimeout = "head_timeout",
        BodySize = "body_size",
        BodyTimeout = "body_timeout",
        HandlerTimeout = "handler_timeout",
        WriteTimeout = "write_timeout",
        IdleTimeout = "idle_timeout",
        LingerTimeout = "linger_timeout",
        ShutdownTimeout = "shutdown_timeout",
        ShutdownGrace = "shutdown_grace",
        Connections = "connections",
        BufferedBytes = "buffered_bytes",
        HandshakeTimeout = "handshake_timeout",
        HandshakesPerTurn = "handshakes_per_turn",
        #[cfg_attr(not(feature = "websocket"), expect(dead_code))]
        MessageSize = "message_size",
        SlowSubscriber = "slow_subscriber",
        Lag = "lag",
        PoolWait = "pool_wait",
        MinBodyRate = "min_body_rate",
        #[cfg_attr(not(feature = "files"), expect(dead_code))]
        Descriptors = "descriptors",
        Overload = "overload",
    }
}

pub(crate) struct LoopStats {
    pub health: Health,
    pub pool: OnceLock<Pool>,
    pub ledger: Ledger,
    /// How many of its servers are listening, and not shutting down.
    listening: AtomicUsize,
    pub requests_begun: Counter,
    pub bytes_received: Counter,
    pub bytes_sent: Counter,
    pub connections_opened: Counter,
    pub connections_closed: [Counter; Ending::NAMES.len()],
    pub limits_fired: [Counter; Limit::NAMES.len()],
    pub recent_durations: Recent,
    routes: Mutex<HashMap<&'static str, Arc<RouteStats>>>,
}

impl LoopStats {
    pub fn current() -> Arc<Self> {
        thread_local! {
                    static STATS: Arc<LoopStats> = Arc::new(LoopStats {
                        health: Health::current(),
                        pool: OnceLock::new(),
        ledger: Ledger::current(),
                        listening: AtomicUsize::new(0),
                        requests_begun: Counter::default(),
                        bytes_received: Counter::default(),
                        bytes_sent: Counter::default(),
                        connections_opened: Counter::default(),
                        connections_closed: Default::default(),
                        limits_fired: Default::default(),
                        recent_durations: Recent::default(),
                        routes: Mutex::default(),
                    });
                }
        STATS.with(Arc::clone)
    }

    pub fn route(&self, pattern: &'static str) -> Arc<RouteStats> {
        lock(&self.routes).entry(pattern).or_default().clone()
    }

    /// The routes that have had a request.
    pub fn used_routes(&self) -> Vec<(&'static str, Arc<RouteStats>)> {
        let routes = lock(&self.routes);
        let used = routes.iter().filter(|(_, stats)| stats.outcomes.get().is_some());
        let mut used = Vec::from_iter(used.map(|(&pattern, stats)| (pattern, stats.clone())));
        used.sort_unstable_by_key(|&(pattern, _)| pattern);
        used
    }

    pub fn limit_fired(&self, limit: Limit) {
        self.limits_fired[limit as usize].add(1);
    }

    pub fn requests_ended(&self) -> u64 {
        lock(&self.routes)
            .values()
            .flat_map(|route| route.outcomes())
            .map(|outcome| outcome.count.get())
            .sum()
    }

    pub fn in_flight(&self) -> u64 {
        self.requests_begun.get().saturating_sub(self.requests_ended())
    }

    pub fn open_connections(&self) -> u64 {
        let closed: u64 = self.connections_closed.iter().map(Counter::get).sum();
        self.connections_opened.get().saturating_sub(closed)
    }

    pub fn is_ready(&self) -> bool {
        self.listening.load(Ordering::Relaxed) > 0
    }

    pub fn server_began_listening(&self) {
        self.listening.fetch_add(1, Ordering::Relaxed);
    }

    pub fn server_stopped_listening(&self) {
        self.listening.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Default)]
pub(crate) struct RouteStats {
    pub durations: Histogram,
    /// A list that only grows, so that it is read and counted in without a lock. The first outcome
    /// that a route had is nearly always the one that it has again.
    outcomes: OnceLock<Box<Outcome>>,
}

pub(crate) struct Outcome {
    pub method: Method,
    pub status: u16,
    pub count: Counter,
    next: OnceLock<Box<Self>>,
}

impl RouteStats {
    #[inline(always)]
    pub fn record(&self, method: Method, status: u16, nanos: u64) {
        self.durations.record(nanos);
        let first = self.outcomes.get().filter(|it| (it.method, it.status) == (method, status));
        first.map_or_else(|| self.outcome(method, status), Box::as_ref).count.add(1);
    }

    #[inline(never)]
    fn outcome(&self, method: Method, status: u16) -> &Outcome {
        let new = || {
            Box::new(Outcome { method, status, count: Counter::default(), next: OnceLock::new() })
        };
        let mut outcome = self.outcomes.get_or_init(new);
        while (outcome.method, outcome.status) != (method, status) {
            outcome = outcome.next.get_or_init(new);
        }
        outcome
    }

    pub fn outcomes(&self) -> impl Iterator<Item = &Outcome> {
        std::iter::successors(self.outcomes.get(), |outcome| outcome.next.get()).map(Box::as_ref)
    }
}
