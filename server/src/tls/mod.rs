//! What a TLS listener is set up with. The reactor's sockets do the rest.

mod pem;

#[cfg(feature = "client")]
pub(crate) use pem::certificates;

use crate::net::{Bound, Listener};
use crate::{App, Error, Promise, Result, Server};
use pem::PemFiles;
use rustls::ServerConfig;
use rustls::crypto::{CryptoProvider, aws_lc_rs};

use std::net::ToSocketAddrs;
use std::path::Path;
use std::sync::Arc;

/// A server's certificate and settings, for [`App::listen_tls`] or [`Bound::tls`]. Clones share them,
/// across loops too.
///
/// ```no_run
/// use rondel::{App, Tls};
///
/// let mut app = App::new();
/// app.get("/", |_req, res| res.send("Hello, World!"));
/// app.listen_tls("[::]:443", Tls::from_pem_files("fullchain.pem", "privkey.pem")?)?;
/// rondel::run()?;
/// # Ok::<(), rondel::Error>(())
/// ```
#[derive(Clone)]
pub struct Tls {
    config: Arc<ServerConfig>,
    files: Option<Arc<PemFiles>>,
}

opaque_debug!(Tls);

impl Tls {
    /// TLS 1.3 and 1.2 with session tickets, for the chain and the key in these files, which may be
    /// the same file. This thread's loop looks at them every 10 seconds, and takes up a new pair.
    ///
    /// # Errors
    /// With the file and the cause, if one cannot be read, or the key is not the certificate's.
    #[track_caller]
    pub fn from_pem_files(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> Result<Self> {
        let site = std::panic::Location::caller();
        let files =
            PemFiles::watch(chain.as_ref(), key.as_ref()).map_err(|error| error.at(site))?;
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_safe_default_protocol_versions()?
            .with_no_client_auth()
            .with_cert_resolver(files.clone());
        config.ticketer = aws_lc_rs::Ticketer::new()?;
        // Each connection leaves a ticket for the next, and every further one costs the loop time.
        config.send_tls13_tickets = 1;
        Ok(Self { files: Some(files), ..Self::from_config(config) })
    }

    /// Your own configuration, as for several names or client certificates. ALPN offers HTTP/1.1
    /// and 1.0 ahead of whatever else it lists, and never HTTP/2.
    pub fn from_config(mut config: ServerConfig) -> Self {
        config.alpn_protocols.retain(|name| name != b"h2" && !name.starts_with(b"http/1."));
        config.alpn_protocols.splice(..0, [b"http/1.1".into(), b"http/1.0".into()]);
        Self { config: Arc::new(config), files: None }
    }

    /// Reads the files now, on the pool. Open connections go on, and new ones get the new
    /// certificate. If the promise fails, the old one stays.
    #[track_caller]
    pub fn reload(&self) -> Promise<()> {
        match self.files.clone() {
            Some(files) => rondel_reactor::plumbing::offload_transfer(move || files.reload()),
            None => Promise::ready(Err(Error::new(
                "only `from_pem_files` can reload: give your configuration a resolver that does",
            ))),
        }
    }
}

impl From<Tls> for Arc<ServerConfig> {
    fn from(tls: Tls) -> Self {
        tls.config
    }
}

impl App {
    /// As [`listen`](Self::listen), with TLS.
    #[track_caller]
    pub fn listen_tls(self, address: impl ToSocketAddrs, tls: Tls) -> Result<Server> {
        self.listen_on(Bound::tcp(address)?.tls(tls))
    }
}

impl Server {
    /// As [`listen`](Self::listen), with TLS.
    #[track_caller]
    pub fn listen_tls(&self, address: impl ToSocketAddrs, tls: Tls) -> Result<Listener> {
        self.listen_on(Bound::tcp(address)?.tls(tls))
    }
}

/// The program's own provider, if it has installed one.
pub(crate) fn provider() -> Arc<CryptoProvider> {
    CryptoProvider::get_default().cloned().unwrap_or_else(|| aws_lc_rs::default_provider().into())
}
