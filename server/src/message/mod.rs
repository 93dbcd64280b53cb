//! What handlers see, and the exchange that joins a request to its answer. Handlers see nothing of
//! how a message is framed.

mod body;
#[cfg(feature = "tls")]
mod certificate;
mod exchange;
mod failure;
mod framed;
mod headers;
mod id;
mod protocol;
mod reply;
mod request;
mod response;

pub use body::Body;
pub(crate) use body::Content;
#[cfg(feature = "tls")]
pub(crate) use certificate::keep_client_certificate;
pub use exchange::CloseReason;
pub(crate) use exchange::{ABANDONED, Exchange, Stage};
pub use failure::Failure;
pub(crate) use failure::{ErrorHandler, install_error_router};
pub(crate) use framed::{read_data_directly, write_chunk, write_end};
#[cfg(feature = "cookies")]
pub(crate) use headers::latin1;
pub(crate) use headers::{Headers, Latin1Values};
pub use id::RequestId;
#[cfg(feature = "websocket")]
pub(crate) use protocol::Protocol;
pub(crate) use protocol::{Account, Switched, Turn};
pub use reply::Reply;
pub use request::Request;
pub(crate) use request::{Decoded, Lent, Params, Peer, RouteInfo};
pub use response::Response;
