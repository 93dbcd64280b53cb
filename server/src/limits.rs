//! The sizes and times that bound what a client can cost.

use rondel_reactor::plumbing::{descriptors, memory};
use std::time::Duration;

/// Sizes and times that bound what a client can cost. Change them with
/// [`App::limits`](crate::App::limits), and print them with `{:#?}`.
///
/// Each time that one fires it is counted in `rondel_http_limits_total`, under its field's name.
/// A timeout of [`Duration::MAX`] never fires.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Limits {
    /// The request line and header fields together: 32 KiB, then 414 or 431.
    pub head_size: usize,
    /// Header fields: 128, then 431.
    pub head_fields: usize,
    /// From a head's first byte to its last: 30 s, then 408.
    pub head_timeout: Duration,
    /// A buffered body, unless its route has a limit of its own: 1 MiB, then 413.
    pub body_size: u64,
    /// A request's body making no progress: 60 s, then 408.
    pub body_timeout: Duration,
    /// The least that a request's body must average: 240 bytes a second, or else 408. Time in which
    /// the server is not reading does not count. With 0 there is no such limit.
    pub min_body_rate: u32,
    /// How long a body may take before that rate applies: 5 s.
    pub min_body_rate_grace: Duration,
    /// From the end of a request to the start of its answer: 60 s, then 503.
    pub handler_timeout: Duration,
    /// A client taking none of its answer: 60 s, then the connection is reset.
    pub write_timeout: Duration,
    /// A connection with no request: 75 s, which outlasts a load balancer's usual 60.
    pub idle_timeout: Duration,
    /// Discarding input before a close, so that a reset does not wipe the last answer: 5 s.
    pub linger_timeout: Duration,
    /// A graceful shutdown: 25 s, then what remains is cut.
    pub shutdown_timeout: Duration,
    /// An idle connection during shutdown, in case a request is on its way: 500 ms.
    pub shutdown_grace: Duration,
    /// Connections that the system holds until they are accepted: 4,096.
    pub backlog: u32,
    /// Open connections, of all loops together. At the limit, the one that has been idle
    /// longest is closed for a newcomer. If none is idle, the newcomer gets 503. The default is the
    /// process's limit on descriptors, less a reserve of a quarter or 256, whichever is less. The first app
    /// raises that limit as far as it may go.
    pub connections: usize,
    /// All the memory that is held on clients' behalf, by all loops together: 512 MiB. Past it, the
    /// connections that have gone longest without progress get 503 or are reset, and large requests
    /// get 503. Servers on one loop share this limit.
    pub buffered_bytes: usize,
    /// From accepting a TLS connection to the end of its handshake: 10 s.
    pub handshake_timeout: Duration,
    /// TLS handshakes that are worked on in one turn of the loop: 32, or fewer if they take over
    /// 2 ms. The rest wait for the next turn.
    pub handshakes_per_turn: u32,
}

impl Default for Limits {
    fn default() -> Self {
        let descriptors = descriptors::raise_limit();
        Self {
            head_size: 32 << 10,
            head_fields: 128,
            head_timeout: Duration::from_secs(30),
            body_size: 1 << 20,
            body_timeout: Duration::from_secs(60),
            min_body_rate: 240,
            min_body_rate_grace: Duration::from_secs(5),
            handler_timeout: Duration::from_secs(60),
            write_timeout: Duration::from_secs(60),
            idle_timeout: Duration::from_secs(75),
            linger_timeout: Duration::from_secs(5),
            shutdown_timeout: Duration::from_secs(25),
            shutdown_grace: Duration::from_millis(500),
            backlog: 4096,
            connections: descriptors - (descriptors / 4).min(256),
            buffered_bytes: memory::DEFAULT_LIMIT,
            handshake_timeout: Duration::from_secs(10),
            handshakes_per_turn: 32,
        }
    }
}

impl Limits {
    /// What is wrong with these limits, if anything.
    pub(crate) fn fault(&self) -> Option<&'static str> {
        if !(1..=10_000).contains(&self.head_fields) {
            Some("set `head_fields` to between 1 and 10000")
        } else if !(1..=1 << 30).contains(&self.head_size) {
            Some("set `head_size` to between 1 byte and 1 GiB")
        } else if self.connections == 0 {
            Some("set `connections` to at least 1")
        } else if self.handshakes_per_turn == 0 {
            Some("set `handshakes_per_turn` to at least 1")
        } else {
            let Self { head_timeout, body_timeout, handler_timeout, write_timeout, .. } = *self;
            [
                head_timeout,
                body_timeout,
                handler_timeout,
                write_timeout,
                self.idle_timeout,
                self.handshake_timeout,
            ]
            .contains(&Duration::ZERO)
            .then_some("a timeout of zero would fire at once: for none, use `Duration::MAX`")
        }
    }
}
