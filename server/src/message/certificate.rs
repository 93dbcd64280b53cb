//! A TLS client's certificate, from its connection to its requests.

use super::{Exchange, Request};
use rondel_reactor::plumbing::Socket;
use rustls::pki_types::CertificateDer;

#[derive(Clone)]
struct ClientCertificate(CertificateDer<'static>);

impl Request<'_> {
    /// The certificate that the client proved to hold, if [the configuration](crate::Tls::from_config)
    /// asks for one.
    pub fn client_certificate(&self) -> Option<CertificateDer<'static>> {
        self.exchange().value().map(|ClientCertificate(certificate)| certificate)
    }
}

#[inline(never)]
pub(crate) fn keep_client_certificate(socket: &Socket, exchange: &Exchange) {
    if let Some([certificate, ..]) = socket.tls().and_then(|session| session.peer_certificates()) {
        exchange.attach(ClientCertificate(certificate.clone()));
    }
}
