//! Whose certificates a client believes.

use crate::pool::offload_transfer;
use crate::{Error, Promise, Result, tls};
use rustls::{ClientConfig, RootCertStore};
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

pub(super) struct Trust {
    added: RootCertStore,
    /// Made on the pool for the first HTTPS request, since it reads the system's files.
    config: OnceLock<Arc<ClientConfig>>,
}

impl Trust {
    pub fn system() -> Arc<Self> {
        static SYSTEM: LazyLock<Arc<Trust>> =
            LazyLock::new(|| Trust::adding(RootCertStore::empty()));
        SYSTEM.clone()
    }

    fn adding(added: RootCertStore) -> Arc<Self> {
        Arc::new(Self { added, config: OnceLock::new() })
    }

    pub fn of(config: ClientConfig) -> Arc<Self> {
        Arc::new(Self { added: RootCertStore::empty(), config: for_http_1(config).into() })
    }

    pub fn and_file(&self, path: &Path) -> Result<Arc<Self>> {
        let mut added = self.added.clone();
        for certificate in tls::certificates(path)? {
            let doing = format_args!("cannot use {}", path.display());
            added.add(certificate).map_err(|error| Error::new(error).context(doing))?;
        }
        Ok(Self::adding(added))
    }

    pub fn config(self: &Arc<Self>) -> Promise<Arc<ClientConfig>> {
        let trust = self.clone();
        match self.config.get() {
            Some(config) => Promise::ready(Ok(config.clone())),
            // Connections are bounded, and so these jobs are.
            None => offload_transfer(move || trust.build()),
        }
    }

    fn build(&self) -> Result<Arc<ClientConfig>> {
        static SYSTEM_ROOTS: LazyLock<RootCertStore> = LazyLock::new(|| {
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
            roots
        });
        let roots = RootCertStore { roots: [&SYSTEM_ROOTS.roots[..], &self.added.roots].concat() };
        if roots.is_empty() {
            let advice =
                "install ca-certificates, set SSL_CERT_FILE, or use `Client::trust_pem_file`";
            return Err(Error::new(format!("no certificate authority is trusted: {advice}")));
        }
        let config = ClientConfig::builder_with_provider(tls::provider())
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_no_client_auth();
        Ok(self.config.get_or_init(|| for_http_1(config)).clone())
    }
}

fn for_http_1(mut config: ClientConfig) -> Arc<ClientConfig> {
    config.alpn_protocols = vec![b"http/1.1".into()];
    Arc::new(config)
}
