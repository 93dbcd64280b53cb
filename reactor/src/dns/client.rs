//! One reading of a resolver's settings, and the look-ups that follow them.

use super::timed_out;
use crate::{Error, ErrorKind, Result, lock};
use std::collections::HashMap;
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tokio::runtime::Runtime;
use trust_dns_resolver::config::{NameServerConfig, ResolveHosts, ResolverConfig, ResolverOpts};
use trust_dns_resolver::lookup_ip::LookupIp;
use trust_dns_resolver::net::{DnsError, NetError};
use trust_dns_resolver::proto::op::{Query, ResponseCode};
use trust_dns_resolver::proto::rr::{Name, RecordType};
use trust_dns_resolver::{Hosts, TokioResolver, system_conf};

const CACHED_NAMES: usize = 8192;

/// Where a resolver's settings come from.
pub(super) enum Source {
    Files { hosts: PathBuf, resolv_conf: PathBuf },
    Servers(Vec<SocketAddr>),
}

/// What a [`Source`] said when it was read.
#[derive(PartialEq)]
pub(super) enum Settings {
    Files { hosts: String, resolv_conf: String },
    Servers(Vec<SocketAddr>),
}

impl Source {
    pub fn read(&self) -> Result<Settings> {
        Ok(match self {
            Self::Files { hosts, resolv_conf } => {
                Settings::Files { hosts: text_of(hosts)?, resolv_conf: text_of(resolv_conf)? }
            }
            Self::Servers(servers) => Settings::Servers(servers.clone()),
        })
    }
}

/// As for glibc, a file that is missing or forbidden is an empty one.
fn text_of(path: &Path) -> Result<String> {
    use io::ErrorKind::{NotFound, PermissionDenied};
    match std::fs::read(path) {
        Ok(bytes) => Ok(String::from_utf8_lossy(&bytes).into()),
        Err(error) if matches!(error.kind(), NotFound | PermissionDenied) => Ok(String::new()),
        Err(error) => Err(Error::new(error).context(format!("cannot read {}", path.display()))),
    }
}

pub(super) struct Client {
    pub settings: Settings,
    hosts: Hosts,
    /// The resolver has a cache too, but only its runtime can ask it.
    cache: Mutex<HashMap<Box<str>, Cached>>,
    /// Or why `resolv.conf` is of no use, which does not concern names in the hosts file.
    resolver: Result<TokioResolver, NetError>,
    /// It has no thread of its own: the pool threads that wait on it drive it.
    runtime: Runtime,
}

struct Cached {
    addresses: Vec<IpAddr>,
    expiry: Instant,
}

impl Client {
    pub fn new(settings: Settings) -> Result<Self> {
        let mut hosts = Hosts::default();
        let configuration = match &settings {
            Settings::Files { hosts: text, resolv_conf } => {
                hosts.read_hosts_conf(text.as_bytes())?;
                system_configuration(resolv_conf)
            }
            Settings::Servers(servers) => {
                let servers = servers.iter().map(server).collect();
                Ok((ResolverConfig::from_name_servers(servers), ResolverOpts::default()))
            }
        };
        let resolver = configuration.and_then(|(config, mut options)| {
            // It would try the search domains first, and ask for the family that the file lacks.
            options.use_hosts_file = ResolveHosts::Never;
            let builder = TokioResolver::builder_with_config(config, Default::default());
            builder.with_options(options).build()
        });
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { settings, hosts, cache: Mutex::default(), resolver, runtime })
    }

    /// The addresses of `name`, if they can be had without waiting.
    pub fn known_addresses(&self, name: &str) -> Option<Vec<IpAddr>> {
        if let Some(Cached { addresses, expiry }) = lock(&self.cache).get(name)
            && Instant::now() < *expiry
        {
            return Some(addresses.clone());
        }
        let name = Name::from_str_relaxed(name).ok()?;
        let mut addresses = Vec::new();
        for family in [RecordType::A, RecordType::AAAA] {
            if let Some(found) = self.hosts.lookup_static_host(&Query::query(name.clone(), family))
            {
                addresses.extend(LookupIp::from(found).iter());
            }
        }
        if !addresses.is_empty() {
            Some(addresses)
        } else if name.is_localhost() {
            Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
        } else {
            None
        }
    }

    /// Blocks for at most `limit`.
    pub fn lookup(&self, name: &str, limit: Duration) -> Result<Vec<IpAddr>> {
        if let Some(addresses) = self.known_addresses(name) {
            return Ok(addresses);
        }
        let lookup = async { tokio::time::timeout(limit, self.ask_servers(name)).await };
        match self.runtime.block_on(lookup) {
            Ok(Ok(found)) => Ok(self.remember(name, &found)),
            Ok(Err(NetError::Dns(DnsError::NoRecordsFound(none)))) => {
                let exists = none.response_code != ResponseCode::NXDomain;
                let why = if exists { "it has no address" } else { "there is no such name" };
                Err(Error::of_kind(ErrorKind::NotFound, why))
            }
            Ok(Err(NetError::Timeout)) | Err(_) => Err(timed_out()),
            Ok(Err(error)) => Err(Error::new(error)),
        }
    }

    async fn ask_servers(&self, name: &str) -> Result<LookupIp, NetError> {
        let resolver = self.resolver.as_ref().map_err(NetError::clone)?;
        // Host names may not have underscores, but those of containers do, and glibc allows them.
        let name = Name::from_str_relaxed(name)?;
        match resolver.lookup_ip(name.clone()).await {
            // When both queries fail only the IPv6 error is given, and "no IPv6 address" must not
            // hide that the IPv4 query broke.
            Err(error) if error.is_no_records_found() && !error.is_nx_domain() => {
                Ok(resolver.ipv4_lookup(name).await?.into())
            }
            found => found,
        }
    }

    fn remember(&self, name: &str, found: &LookupIp) -> Vec<IpAddr> {
        let addresses = Vec::from_iter(found.iter());
        let mut cache = lock(&self.cache);
        if cache.len() >= CACHED_NAMES {
            // Those that are still in use come back from the resolver's own cache.
            cache.clear();
        }
        cache.insert(
            name.into(),
            Cached { addresses: addresses.clone(), expiry: found.valid_until() },
        );
        addresses
    }
}

fn server(address: &SocketAddr) -> NameServerConfig {
    let mut config = NameServerConfig::udp_and_tcp(address.ip());
    config.connections.iter_mut().for_each(|connection| connection.port = address.port());
    config
}

#[cfg(not(target_vendor = "apple"))]
fn system_configuration(resolv_conf: &str) -> Result<(ResolverConfig, ResolverOpts), NetError> {
    // With no name server, glibc asks this machine.
    system_conf::parse_resolv_conf(resolv_conf)
        .or_else(|_| system_conf::parse_resolv_conf(format!("{resolv_conf}\nnameserver 127.0.0.1")))
}

/// On macOS the file is only a copy of a part of the system's settings.
#[cfg(target_vendor = "apple")]
fn system_configuration(_: &str) -> Result<(ResolverConfig, ResolverOpts), NetError> {
    Ok(system_conf::read_system_conf()?)
}
