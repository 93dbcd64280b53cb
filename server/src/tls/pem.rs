//! A certificate and its key, kept up to date with their files.

use crate::{Error, Result, lock, set_interval};
use rondel_reactor::log;
use rondel_reactor::plumbing::offload_transfer;
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const LOOK_EVERY: Duration = Duration::from_secs(10);

#[derive(Debug)]
pub(super) struct PemFiles {
    chain: PathBuf,
    key: PathBuf,
    current: Mutex<Arc<CertifiedKey>>,
    /// The last failure that was logged. Its lock also keeps an older reading from replacing a newer.
    complaint: Mutex<String>,
}

impl PemFiles {
    #[track_caller]
    pub fn watch(chain: &Path, key: &Path) -> Result<Arc<Self>> {
        let files = Arc::new(Self {
            current: Mutex::new(load(chain, key)?),
            chain: std::path::absolute(chain)?,
            key: std::path::absolute(key)?,
            complaint: Mutex::default(),
        });
        let watched = Arc::downgrade(&files);
        let look = set_interval(LOOK_EVERY, move |timer| match watched.upgrade() {
            Some(files) => {
                offload_transfer(move || files.reload().or_else(|error| files.complain(&error)));
            }
            None => timer.clear(),
        });
        look.unref();
        Ok(files)
    }

    pub fn reload(&self) -> Result<()> {
        let mut complaint = lock(&self.complaint);
        let loaded = load(&self.chain, &self.key)?;
        *lock(&self.current) = loaded;
        complaint.clear();
        Ok(())
    }

    fn complain(&self, error: &Error) -> Result<()> {
        let text = error.to_string();
        if std::mem::replace(&mut *lock(&self.complaint), text.clone()) != text {
            log::warn(format_args!("keeping the old certificate: {text}"));
        }
        Ok(())
    }
}

impl ResolvesServerCert for PemFiles {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        Some(lock(&self.current).clone())
    }
}

fn load(chain: &Path, key: &Path) -> Result<Arc<CertifiedKey>> {
    let certificates = certificates(chain)?;
    let secret = PrivateKeyDer::from_pem_slice(text(key)?.as_bytes())
        .map_err(|error| explain(error, "private key without a password").context(using(key)))?;
    let signer = super::provider().key_provider.load_private_key(secret);
    let signer = signer.map_err(|error| Error::new(error).context(using(key)))?;
    let pair = CertifiedKey::new(certificates, signer);
    let fault = match pair.keys_match() {
        Ok(()) => return Ok(Arc::new(pair)),
        Err(rustls::Error::InconsistentKeys(_)) => {
            Error::new(format!("its first certificate is not for the key in {}", key.display()))
        }
        Err(rustls::Error::InvalidCertificate(fault)) => {
            Error::new(format!("its first certificate is not valid X.509 version 3: {fault}"))
        }
        Err(error) => Error::new(error),
    };
    Err(fault.context(using(chain)))
}

/// All the certificates in a PEM file, of which there is at least one.
pub(crate) fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let text = text(path)?;
    let fault = |error| explain(error, "certificate").context(using(path));
    let all = CertificateDer::pem_slice_iter(text.as_bytes()).collect::<Result<Vec<_>, _>>();
    let all = all.map_err(fault)?;
    if all.is_empty() {
        return Err(fault(pem::Error::NoItemsFound));
    }
    // The parser passes over what it does not know, and a chain with a gap fails only some clients.
    let markers = text.matches("CERTIFICATE-").count();
    if markers != 2 * all.len() {
        let why = "a certificate in it does not begin with `-----BEGIN CERTIFICATE-----`";
        return Err(Error::new(why).context(using(path)));
    }
    Ok(all)
}

/// A file's text, with each marker on a line of its own. Chains are made by joining files, which may
/// lack their last line end, be indented, or each have a byte-order mark.
fn text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path).map_err(|error| Error::new(error).context(using(path)))?;
    // PEM is ASCII, so this removes the marks, and makes UTF-16 readable.
    let ascii = bytes.into_iter().filter(|&byte| byte.is_ascii() && byte != 0).map(char::from);
    let text = String::from_iter(ascii).replace("-----BEGIN", "\n-----BEGIN");
    let lines = text.split(['\r', '\n']).map(str::trim).filter(|line| !line.is_empty());
    Ok(lines.flat_map(|line| [line, "\n"]).collect())
}

fn explain(error: pem::Error, wanted: &str) -> Error {
    match error {
        pem::Error::NoItemsFound => Error::new(format!("it has no {wanted} in PEM form")),
        error => Error::new(error),
    }
}

fn using(path: &Path) -> String {
    format!("cannot use {}", path.display())
}
