//! Whose certificates a client believes.

use crate::{Error, Promise, Result, tls};
use rondel_reactor::plumbing::offload_transfer;
use rustls::{ClientConfig, RootCertStore};
use std::path::Path;
use std::sync::{Arc, LazyLock, OnceLock};

pub(super) struct Trust {
    /// Besides the system's; `None` with a user's own configuration.
    added: Option<RootCertStore>,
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
        Arc::new(Self { added: Some(added), config: OnceLock::new() })
    }

    pub fn of(config: ClientConfig) -> Arc<Self> {
        Arc::new(Self { added: None, config: for_http_1(config).into() })
    }

    pub fn and_file(&self, path: &Path) -> Result<Arc<Self>> {
        let advice = "`tls_config` has been given: add the authority to that configuration's roots";
        let mut added = self.added.clone().ok_or_else(|| Error::new(advice))?;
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
        // Another job may have been ahead of this one.
        if let Some(config) = self.config.get() {
            return Ok(config.clone());
        }
        let mut system = rustls_native_certs::load_native_certs();
        if let Some(error) = system.errors.pop().filter(|_| system.certs.is_empty()) {
            return Err(
                Error::new(error).context("cannot read the system's certificate authorities")
            );
        }
        let mut roots = self.added.clone().unwrap_or_else(RootCertStore::empty);
        roots.add_parsable_certificates(system.certs);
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
