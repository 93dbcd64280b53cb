//! A web service being set up.

use crate::dispatch::Dispatcher;
use crate::group::LoopGroup;
use crate::message::ErrorHandler;
use crate::net::Bound;
use crate::routing::Table;
use crate::stats::LoopStats;
use crate::transport::{Capacity, OnDisconnect};
use crate::{
    CloseReason, Error, Failure, Limits, Outcome, ProxyHeaders, Response, Result, Route, Router,
    Server, State,
};
use ipnet::IpNet;
use rondel_reactor::origin::{Kind, Origin};
use rondel_reactor::plumbing::memory::{self, Ledger};
use std::net::{IpAddr, SocketAddr, ToSocketAddrs};
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::Arc;

/// A web service being set up: a [`Router`], with limits and an error handler.
#[derive(Default)]
pub struct App {
    router: Router,
    limits: Limits,
    limits_site: Option<&'static Location<'static>>,
    trusted_proxies: Vec<(IpNet, ProxyHeaders)>,
    error_handler: Option<ErrorHandler>,
    on_disconnect: Option<OnDisconnect>,
}

opaque_debug!(App);

impl App {
    /// An app with no routes and the default [`Limits`].
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps `value` for handlers to share.
    pub fn state<T: 'static>(&self, value: T) -> State<T> {
        State::new(value)
    }

    /// The limits, to change or to print.
    ///
    /// ```
    /// # let mut app = rondel::App::new();
    /// app.limits().body_size = 8 << 20;
    /// println!("{:#?}", app.limits());
    /// ```
    #[track_caller]
    pub fn limits(&mut self) -> &mut Limits {
        self.limits_site = Some(Location::caller());
        &mut self.limits
    }

    /// Serves the [metrics](crate::metrics) at `path`, in Prometheus's text format.
    #[track_caller]
    pub fn metrics(&mut self, path: &str) -> &mut Route {
        self.get(path, crate::metrics::scrape::handler(LoopGroup::current())).essential()
    }

    /// Replaces the plain-text answer to errors, panics, 404s and refusals. The response has the
    /// failure's status. Errors of 500 and above are logged either way.
    ///
    /// ```
    /// # let mut app = rondel::App::new();
    /// app.on_error(|failure, res| res.json(&serde_json::json!({ "error": failure.message() })));
    /// ```
    #[track_caller]
    pub fn on_error<O: Outcome>(&mut self, handler: impl Fn(&Failure, Response) -> O + 'static) {
        self.error_handler = Some(ErrorHandler {
            site: Location::caller(),
            run: Box::new(move |failure, res| handler(failure, res).into_result()),
        });
    }

    /// Runs `callback` in the close phase for each connection that has closed, with its peer.
    #[track_caller]
    pub fn on_disconnect<O: Outcome>(
        &mut self,
        callback: impl Fn(Option<SocketAddr>, CloseReason) -> O + 'static,
    ) {
        self.on_disconnect = Some(OnDisconnect {
            origin: Origin::detached(Kind::Close),
            run: Box::new(move |peer, reason| callback(peer, reason).into_result()),
        });
    }

    /// Believes what a proxy says of the client, for [`Request::client_ip`](crate::Request::client_ip)
    /// and [`Request::scheme`](crate::Request::scheme). `proxy` is an address, or a range such as
    /// `10.0.0.0/8`. The peer of a Unix socket counts as `127.0.0.1`.
    ///
    /// Only the `headers` that the proxy maintains are read, since a client can forge the others.
    #[track_caller]
    pub fn trust_proxy(&mut self, proxy: &str, headers: ProxyHeaders) -> Result<()> {
        let text = proxy.trim();
        let Some(range) = text.parse().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from)) else {
            return Err(Error::new(format!(
                "{proxy:?} is not an IP address, or a range like 10.0.0.0/8"
            )));
        };
        self.trusted_proxies.push((range, headers));
        Ok(())
    }

    /// Listens on a TCP address. Requests are served once [`run`](crate::run) is called.
    ///
    /// # Errors
    /// If the address cannot be bound, or a route or limit is wrong; the error has that line.
    #[track_caller]
    pub fn listen(self, address: impl ToSocketAddrs) -> Result<Server> {
        self.listen_on(Bound::tcp(address)?)
    }

    /// Listens on a socket of your own: [`Bound::unix`], or a listener from the standard library,
    /// such as one inherited from a service manager.
    #[track_caller]
    pub fn listen_on(self, socket: impl Into<Bound>) -> Result<Server> {
        let server = self.start()?;
        server.listen_on(socket)?;
        Ok(server)
    }

    #[track_caller]
    pub(crate) fn start(self) -> Result<Server> {
        self.start_sharing(Capacity::for_loops(1))
    }

    /// Starts a server whose connections are counted with those of other loops.
    #[track_caller]
    pub(super) fn start_sharing(self, capacity: Arc<Capacity>) -> Result<Server> {
        let Self { router, limits, error_handler, on_disconnect, .. } = self;
        let site = Location::caller();
        if let Some(advice) = limits.fault() {
            return Err(Error::new(advice).at(self.limits_site.unwrap_or(site)));
        }
        let pool = crate::pool::Pool::current()?;
        LoopStats::current().pool.get_or_init(|| pool);
        let table = Table::new(router, &limits, self.trusted_proxies.into())?;
        // The ledger is the loop's, so a second server with the default must not undo the first's choice.
        if limits.buffered_bytes != memory::DEFAULT_LIMIT {
            Ledger::current().set_limit(limits.buffered_bytes);
        }
        let dispatcher = Dispatcher::new(table, crate::input::prepare_body, error_handler, limits);
        let origin = Origin { site, ..Origin::detached(Kind::Io) };
        Ok(Server::start(dispatcher, capacity, origin, on_disconnect))
    }
}

impl Deref for App {
    type Target = Router;

    fn deref(&self) -> &Router {
        &self.router
    }
}

impl DerefMut for App {
    fn deref_mut(&mut self) -> &mut Router {
        &mut self.router
    }
}
