//! Looking up names, on the pool.
//!
//! ```
//! let addresses = rondel_reactor::dns::lookup("127.0.0.1").wait()?;
//! assert_eq!(addresses, [std::net::Ipv4Addr::LOCALHOST]);
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

use crate::pool::{JobKind, submit_cancellable};
use crate::{Error, ErrorKind, Promise, Result, lock, set_timeout};
use std::net::{IpAddr, SocketAddr};
use std::panic::Location;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use trust_dns_resolver::TokioResolver;
use trust_dns_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig};
use trust_dns_resolver::net::{DnsError, NetError};
use trust_dns_resolver::proto::op::ResponseCode;

/// Looks `name` up with [`Resolver::system`].
#[track_caller]
pub fn lookup(name: &str) -> Promise<Vec<IpAddr>> {
    Resolver::system().lookup(name)
}

/// Finds the addresses of names. Clones share one cache, which honours TTLs, across threads too.
#[derive(Clone)]
pub struct Resolver {
    shared: Arc<Shared>,
    deadline: Duration,
}

struct Shared {
    /// `None` for the system's.
    servers: Option<Vec<SocketAddr>>,
    /// Made by the first look-up that succeeds in doing so, since it reads files.
    client: Mutex<Option<Arc<Client>>>,
}

/// The runtime has no thread of its own: the pool threads that wait on it drive it.
struct Client {
    resolver: TokioResolver,
    runtime: Runtime,
}

impl Resolver {
    /// The process's resolver, which follows `resolv.conf` and the hosts file. It reads them once,
    /// at its first look-up, and does not go through NSS.
    pub fn system() -> Self {
        static SYSTEM: LazyLock<Resolver> = LazyLock::new(|| Resolver::new(None));
        SYSTEM.clone()
    }

    /// A resolver that asks only these name servers.
    pub fn with_servers(servers: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self::new(Some(servers.into_iter().collect()))
    }

    fn new(servers: Option<Vec<SocketAddr>>) -> Self {
        let shared = Arc::new(Shared { servers, client: Mutex::default() });
        Self { shared, deadline: Duration::from_secs(10) }
    }

    /// Sets the limit on a whole look-up, with its retries and its wait for the pool. It is 10
    /// seconds unless set.
    #[must_use]
    pub fn deadline(self, deadline: Duration) -> Self {
        Self { deadline, ..self }
    }

    /// The addresses of `name`, of which there is at least one. An IP address needs no look-up.
    ///
    /// # Errors
    /// [`ErrorKind::NotFound`] if there is no such name or it has no address;
    /// [`ErrorKind::TimedOut`] at the deadline; [`ErrorKind::Busy`] if the pool's queue is full.
    #[track_caller]
    pub fn lookup(&self, name: &str) -> Promise<Vec<IpAddr>> {
        if let Some(address) = crate::net::ip_literal(name) {
            return Promise::ready(Ok(vec![address]));
        }
        let (shared, limit, began) = (self.shared.clone(), self.deadline, Instant::now());
        let (query, doing) = (name.to_owned(), format!("cannot look up {name:?}"));
        let (addresses, job) = submit_cancellable(JobKind::Dns, move || {
            shared.client()?.lookup(&query, limit.saturating_sub(began.elapsed()))
        });
        // A job that has begun keeps the deadline itself.
        let timer = set_timeout(limit, move || _ = job.cancel());
        let site = Location::caller();
        addresses.map_result(move |result| {
            timer.clear();
            result.map_err(|error| {
                let error = if error.kind() == ErrorKind::Cancelled { timed_out() } else { error };
                error.context(doing).at(site)
            })
        })
    }
}

fn timed_out() -> Error {
    Error::of_kind(ErrorKind::TimedOut, "no answer came in time")
}

impl Shared {
    fn client(&self) -> Result<Arc<Client>> {
        let mut client = lock(&self.client);
        if let Some(client) = &*client {
            return Ok(client.clone());
        }
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let builder = match &self.servers {
            None => TokioResolver::builder_tokio()?,
            Some(servers) => {
                let config =
                    ResolverConfig::from_name_servers(servers.iter().map(server).collect());
                let mut builder = TokioResolver::builder_with_config(config, Default::default());
                builder.options_mut().use_hosts_file = ResolveHosts::Never;
                builder
            }
        };
        Ok(client.insert(Arc::new(Client { resolver: builder.build()?, runtime })).clone())
    }
}

fn server(address: &SocketAddr) -> NameServerConfig {
    let mut config = NameServerConfig::udp_and_tcp(address.ip());
    config.connections.iter_mut().for_each(|connection| connection.port = address.port());
    config
}

impl Client {
    async fn addresses(&self, name: &str) -> Result<Vec<IpAddr>, NetError> {
        let found = match self.resolver.lookup_ip(name).await {
            // When both queries fail only the IPv6 error is given, and "no IPv6 address" must not
            // hide that the IPv4 query broke.
            Err(error) if error.is_no_records_found() && !error.is_nx_domain() => {
                self.resolver.ipv4_lookup(name).await?.into()
            }
            found => found?,
        };
        Ok(found.iter().collect())
    }

    fn lookup(&self, name: &str, limit: Duration) -> Result<Vec<IpAddr>> {
        let lookup = async { tokio::time::timeout(limit, self.addresses(name)).await };
        match self.runtime.block_on(lookup) {
            Ok(Ok(addresses)) => Ok(addresses),
            Ok(Err(NetError::Dns(DnsError::NoRecordsFound(none)))) => {
                let exists = none.response_code != ResponseCode::NXDomain;
                let why = if exists { "it has no address" } else { "there is no such name" };
                Err(Error::of_kind(ErrorKind::NotFound, why))
            }
            Ok(Err(NetError::Timeout)) | Err(_) => Err(timed_out()),
            Ok(Err(error)) => Err(Error::new(error)),
        }
    }
}
