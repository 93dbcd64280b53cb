//! What a request needs to know of the connection that carries it.

use crate::message::Peer;
use rondel_reactor::plumbing::SocketWaker;

/// It holds for one turn of that connection.
pub(crate) struct Carrier {
    pub peer: Peer,
    /// Gives the connection another turn.
    pub waker: SocketWaker,
    /// The client has sent FIN. It may have left, or may only have finished sending.
    pub has_finished: bool,
    /// It has sent FIN while the loop is far behind, and so has probably left.
    pub has_given_up: bool,
    pub admission: Admission,
    #[cfg(feature = "tls")]
    pub certificate: Option<Box<crate::message::ClientCertificate>>,
}

/// Which new requests may run. An essential route's always may.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Admission {
    All,
    /// Memory is short, so none with a large body to buffer.
    Small,
    /// Memory has run out.
    NoMemory,
    /// The connection is over the limit, and was accepted only to be told so.
    NoRoom,
    /// The server is overloaded and this client has probably left, so only those that change something.
    Unsafe,
}
