//! A TLS client's certificate, from its connection to its requests.

use super::Request;
use rustls::pki_types::CertificateDer;

#[derive(Clone)]
pub(crate) struct ClientCertificate(pub CertificateDer<'static>);

impl Request<'_> {
    /// The certificate that the client proved to hold, if [the configuration](crate::Tls::from_config)
    /// asks for one.
    pub fn client_certificate(&self) -> Option<CertificateDer<'static>> {
        self.exchange().value().map(|ClientCertificate(certificate)| certificate)
    }
}
