//! An HTTP/1.1 client on the loop.
//!
//! ```
//! use rondel::client;
//!
//! #[derive(serde::Deserialize, serde::Serialize)]
//! struct User {
//!     name: String,
//! }
//!
//! let mut app = rondel::App::new();
//! app.get("/users/{id}", |req, res| {
//!     let request = client::get("https://users.example/v1").segment(req.param_str("id")?);
//!     request.fetch().on_ok(|user: User| res.json(&user));
//!     Ok(())
//! });
//! app.any("/legacy/{*rest}", |req, res| client::forward(req, "http://10.0.0.7").relay(res))
//!     .stream_body(1 << 30);
//! ```
//!
//! An upstream's failure is an error with the status 502, or 504 at a deadline. So one that a
//! handler passes on becomes the right answer, and its detail goes to the log.

mod answer;
mod call;
mod connection;
mod plan;
mod pool;
mod proxy;
mod redirect;
mod request;
mod round_trip;
mod trust;

pub use answer::Answer;

pub use request::ClientRequest;

use crate::net::Connector;
use crate::{Request, Result, dns};
use pool::Pool;
use std::cell::RefCell;
use std::path::Path;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;
use trust::Trust;

thread_local! {
    static DEFAULT: RefCell<Option<Client>> = const { RefCell::new(None) };
}

/// Begins a GET with this loop's [default client](Client::install).
#[track_caller]
pub fn get(url: impl AsRef<str>) -> ClientRequest {
    Client::current().get(url)
}

/// Begins a POST with this loop's default client.
#[track_caller]
pub fn post(url: impl AsRef<str>) -> ClientRequest {
    Client::current().post(url)
}

/// Begins a request of any method with this loop's default client.
#[track_caller]
pub fn request(method: &str, url: impl AsRef<str>) -> ClientRequest {
    Client::current().request(method, url)
}

/// [Forwards](Client::forward) a request with this loop's default client.
#[track_caller]
pub fn forward(request: &Request, upstream: impl AsRef<str>) -> ClientRequest {
    Client::current().forward(request, upstream)
}

/// Settings, and the connections that are kept alive. Clones share both. It belongs to one loop.
///
/// ```no_run
/// use rondel::client::Client;
/// use std::time::Duration;
///
/// Client::new().timeout(Duration::from_secs(5)).trust_pem_file("internal-ca.pem")?.install();
/// # Ok::<(), rondel::Error>(())
/// ```
#[derive(Clone, Default)]
#[must_use]
pub struct Client(Rc<Pool>);

opaque_debug!(Client);

#[derive(Clone)]
struct Settings {
    timeout: Duration,
    idle_timeout: Duration,
    connections: usize,
    waiting: usize,
    connector: Connector,
    trust: Arc<Trust>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(30),
            connections: 256,
            waiting: 4096,
            connector: Connector::new(),
            trust: Trust::system(),
        }
    }
}

impl Client {
    /// A client with the default settings, and no connections yet.
    pub fn new() -> Self {
        Self::default()
    }

    fn current() -> Self {
        DEFAULT.with_borrow_mut(|client| client.get_or_insert_default().clone())
    }

    /// Makes this the client that [`get`] and the like use on this thread's loop.
    pub fn install(self) {
        DEFAULT.set(Some(self));
    }

    fn with(self, change: impl FnOnce(&mut Settings)) -> Self {
        let mut settings = self.0.settings.clone();
        change(&mut settings);
        Self(Rc::new(Pool::new(settings)))
    }

    /// The [deadline](ClientRequest::timeout) of requests that set none: 30 s unless set.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.timeout = timeout)
    }

    /// How long an unused connection is kept: 30 s unless set, or less if its server says so.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.with(|settings| settings.idle_timeout = timeout)
    }

    /// How many connections an origin may have, and how many requests may wait for one of them
    /// before the next fails as [busy](crate::ErrorKind::Busy): 256 and 4,096 unless set. A connection
    /// does not count while its response is an open stream, of `open` or `relay`.
    ///
    /// # Panics
    /// If `connections` is 0.
    #[track_caller]
    pub fn limits(self, connections: usize, waiting: usize) -> Self {
        assert!(connections > 0, "a client needs at least one connection to an origin");
        self.with(|settings| (settings.connections, settings.waiting) = (connections, waiting))
    }

    /// Looks names up with `resolver`.
    pub fn resolver(self, resolver: dns::Resolver) -> Self {
        self.with(|settings| settings.connector = Connector::new().resolver(resolver))
    }

    /// Trusts the certificate authorities in a file, besides the system's. It reads the file on the
    /// spot, so this belongs in set-up.
    #[track_caller]
    pub fn trust_pem_file(self, path: impl AsRef<Path>) -> Result<Self> {
        let site = std::panic::Location::caller();
        let trust =
            self.0.settings.trust.and_file(path.as_ref()).map_err(|error| error.at(site))?;
        Ok(self.with(|settings| settings.trust = trust))
    }

    /// Uses your own TLS configuration, as for a client certificate. Its ALPN is set to HTTP/1.1.
    /// It alone says which authorities are trusted.
    pub fn tls_config(self, config: rustls::ClientConfig) -> Self {
        self.with(|settings| settings.trust = Trust::of(config))
    }

    /// Begins a GET.
    #[track_caller]
    pub fn get(&self, url: impl AsRef<str>) -> ClientRequest {
        self.request("GET", url)
    }

    /// Begins a POST.
    #[track_caller]
    pub fn post(&self, url: impl AsRef<str>) -> ClientRequest {
        self.request("POST", url)
    }

    /// Begins a request of any method. A user and password in the URL are sent as `Authorization`.
    #[track_caller]
    pub fn request(&self, method: &str, url: impl AsRef<str>) -> ClientRequest {
        ClientRequest::new(self.0.clone(), method, url.as_ref())
    }
}
