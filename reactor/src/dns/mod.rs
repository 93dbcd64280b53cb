//! Looking up names. The hosts file and the cache answer on the loop, and name servers are asked
//! from the pool.
//!
//! ```
//! let addresses = rondel_reactor::dns::lookup("127.0.0.1").wait()?;
//! assert_eq!(addresses, [std::net::Ipv4Addr::LOCALHOST]);
//! # Ok::<(), rondel_reactor::Error>(())
//! ```

mod client;

use crate::pool::{Admission, Lane, submit, submit_cancellable};
use crate::time::real_nanos;
use crate::{Error, ErrorKind, Promise, Result, lock, set_timeout};
use client::{Client, Source};
use std::net::{IpAddr, SocketAddr};
use std::panic::Location;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

/// Nanoseconds after which a look-up has the system's files read again. Containers and VPNs change
/// them while programs run.
const REREAD_AFTER: u64 = 5_000_000_000;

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

opaque_debug!(Resolver);

struct Shared {
    source: Source,
    /// Made on the pool by the first look-up, since that reads files. The loop takes this lock, so
    /// it is never held for long.
    client: Mutex<Option<Arc<Client>>>,
    /// Held while the source is read, so that look-ups that begin together share one client.
    reading: Mutex<()>,
    next_reading: AtomicU64,
}

impl Resolver {
    /// The process's resolver. Like glibc, it looks in the hosts file first, and then asks the name
    /// servers of `resolv.conf`. It notices changes to those files, and does not go through NSS.
    pub fn system() -> Self {
        static SYSTEM: LazyLock<Resolver> = LazyLock::new(|| {
            Resolver::new(Source::Files {
                hosts: "/etc/hosts".into(),
                resolv_conf: "/etc/resolv.conf".into(),
            })
        });
        SYSTEM.clone()
    }

    /// A resolver that asks only these name servers.
    pub fn with_servers(servers: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self::new(Source::Servers(servers.into_iter().collect()))
    }

    fn new(source: Source) -> Self {
        let shared = Shared {
            source,
            client: Mutex::default(),
            reading: Mutex::default(),
            next_reading: AtomicU64::new(0),
        };
        Self { shared: Arc::new(shared), deadline: Duration::from_secs(10) }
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
        let client = lock(&self.shared.client).clone();
        if let Some(client) = client {
            self.reread_if_due();
            if let Some(addresses) = client.known_addresses(name) {
                return Promise::ready(Ok(addresses));
            }
        }
        let (shared, limit, began) = (self.shared.clone(), self.deadline, Instant::now());
        let (query, doing) = (name.to_owned(), format!("cannot look up {name:?}"));
        let (addresses, job) = submit_cancellable(Lane::Dns, move || {
            shared.client()?.lookup(&query, limit.saturating_sub(began.elapsed()))
        });
        // A job that has begun keeps the deadline itself.
        let timer = set_timeout(limit, move || {
            job.cancel();
        });
        let site = Location::caller();
        addresses.map_result(move |result| {
            timer.clear();
            result.map_err(|error| {
                let error = if error.kind() == ErrorKind::Cancelled { timed_out() } else { error };
                error.context(doing).at(site)
            })
        })
    }

    /// The look-up that finds this due does not wait for it.
    fn reread_if_due(&self) {
        let shared = &self.shared;
        let has_files = matches!(shared.source, Source::Files { .. });
        if has_files && real_nanos() >= shared.next_reading.load(Relaxed) {
            shared.next_reading.store(real_nanos() + REREAD_AFTER, Relaxed);
            let shared = shared.clone();
            let (reread, _) = submit(Lane::File, Admission::Always, move || shared.read_source());
            // If the files cannot be read now, what they said before still serves.
            reread.then(drop);
        }
    }
}

fn timed_out() -> Error {
    Error::of_kind(ErrorKind::TimedOut, "no answer came in time")
}

impl Shared {
    fn client(&self) -> Result<Arc<Client>> {
        let client = lock(&self.client).clone();
        match client {
            Some(client) => Ok(client),
            None => self.read_source(),
        }
    }

    /// Gives a client for what the source says now. The present one stays, with its cache, unless
    /// that has changed.
    fn read_source(&self) -> Result<Arc<Client>> {
        let _reading = lock(&self.reading);
        let settings = self.source.read()?;
        self.next_reading.store(real_nanos() + REREAD_AFTER, Relaxed);
        let present = lock(&self.client).clone();
        if let Some(present) = present.filter(|present| present.settings == settings) {
            return Ok(present);
        }
        let client = Arc::new(Client::new(settings)?);
        let replaced = lock(&self.client).replace(client.clone());
        drop(replaced);
        Ok(client)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::pool::{JobKind, Pool};

    /// A search domain, and a name server at which nothing listens.
    const SILENT: &str = "search corp.test\nnameserver 127.0.0.153\n";

    fn resolver_of(folder: &std::path::Path, hosts: &[u8], resolv_conf: &str) -> Resolver {
        let paths = ["hosts", "resolv.conf"].map(|name| folder.join(name));
        std::fs::write(&paths[0], hosts).unwrap();
        std::fs::write(&paths[1], resolv_conf).unwrap();
        let [hosts, resolv_conf] = paths;
        Resolver::new(Source::Files { hosts, resolv_conf })
    }

    fn addresses(resolver: &Resolver, name: &str) -> String {
        format!("{:?}", resolver.lookup(name).wait().unwrap())
    }

    #[test]
    fn the_hosts_file_comes_first_whatever_resolv_conf_says() {
        let hosts =
            b"# caf\xe9\r\n127.0.0.7\tapp_db_1 Db.Test\r\n::7 six\n127.0.0.8 both\n::8 both\n";
        for resolv_conf in [SILENT, "", "search a..b\nnonsense\n"] {
            let folder = tempfile::tempdir().unwrap();
            let resolver = resolver_of(folder.path(), hosts, resolv_conf);
            assert_eq!(addresses(&resolver, "app_db_1"), "[127.0.0.7]");
            assert_eq!(addresses(&resolver, "DB.test."), "[127.0.0.7]");
            assert_eq!(addresses(&resolver, "six"), "[::7]");
            assert_eq!(addresses(&resolver, "both"), "[127.0.0.8, ::8]");
            assert_eq!(addresses(&resolver, "localhost"), "[127.0.0.1, ::1]");
            assert_eq!(addresses(&resolver, "app.LOCALHOST"), "[127.0.0.1, ::1]");
        }
    }

    #[test]
    fn the_hosts_file_needs_no_thread_once_it_is_read_and_a_change_is_noticed() {
        let pool = Pool::new(2, 8).unwrap();
        pool.clone().install().unwrap();
        let folder = tempfile::tempdir().unwrap();
        let resolver = resolver_of(folder.path(), b"127.0.0.7 db\n", SILENT);
        assert_eq!(addresses(&resolver, "db"), "[127.0.0.7]");

        std::fs::write(folder.path().join("hosts"), "127.0.0.8 db\n").unwrap();
        resolver.shared.next_reading.store(0, Relaxed);
        resolver.lookup("db");
        crate::run().unwrap();
        assert_eq!(addresses(&resolver, "db"), "[127.0.0.8]");
        assert_eq!(pool.stats(JobKind::Dns).wait.count, 1);
    }
}
