//! A certificate for loopback, made for one run.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rondel::Result;
use std::path::Path;

/// The paths of PEM files.
pub struct Certificate {
    /// The authority that signed it.
    pub authority: String,
    /// The certificate, for 127.0.0.1 and localhost.
    pub chain: String,
    /// Its key, on the curve P-256.
    pub key: String,
}

impl Certificate {
    /// Writes a new one into `folder`, in place of any that is there.
    pub fn write_in(folder: &Path) -> Result<Self> {
        let mut parameters = CertificateParams::new([])?;
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.distinguished_name.push(DnType::CommonName, "Rondel's test authority");
        let (authority, key) =
            (CertifiedIssuer::self_signed(parameters, KeyPair::generate()?)?, KeyPair::generate()?);
        let chain = CertificateParams::new(["127.0.0.1".into(), "localhost".into()])?
            .signed_by(&key, &authority)?;
        let write = |name, text: String| {
            let path = folder.join(name);
            std::fs::write(&path, text).map(|()| path.display().to_string())
        };
        Ok(Self {
            authority: write("authority.pem", authority.pem())?,
            chain: write("chain.pem", chain.pem())?,
            key: write("key.pem", key.serialize_pem())?,
        })
    }

    /// The testbed's variables for it.
    pub fn settings(&self) -> [(&'static str, &str); 2] {
        [("TLS_CERT", &self.chain), ("TLS_KEY", &self.key)]
    }
}
