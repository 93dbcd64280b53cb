//! What handlers see, and the exchange that joins a request to its response. Handlers see nothing of
//! how a message is framed.

mod awaited;
mod body;
mod buffer;
#[cfg(feature = "tls")]
mod certificate;
#[cfg(feature = "files")]
mod conditions;
mod departure;
mod exchange;
mod failure;
mod headers;
mod id;
mod proxy_headers;
mod reply;
mod request;
mod response;
mod route;
mod stream;
mod trailers;
mod upgrade;

pub(crate) use awaited::AwaitedBody;
pub use body::Body;
pub(crate) use body::Content;
pub(crate) use buffer::BodyBuffer;
#[cfg(feature = "tls")]
pub(crate) use certificate::ClientCertificate;
#[cfg(feature = "files")]
pub(crate) use conditions::Conditions;
pub use exchange::CloseReason;
pub(crate) use exchange::{ABANDONED, Exchange, Stage};
pub use failure::Failure;
pub(crate) use failure::{ErrorHandler, install_error_router};
#[cfg(feature = "cookies")]
pub(crate) use headers::latin1;
pub(crate) use headers::{Headers, Latin1Values};
pub use id::RequestId;
pub use proxy_headers::ProxyHeaders;
pub use reply::Reply;
pub use request::Request;
pub(crate) use request::{Decoded, Lent, Params, Peer, UnreadBody};
pub use response::Response;
pub(crate) use route::RouteInfo;
pub(crate) use stream::{BodyStream, Piece};
pub use trailers::Trailers;
pub(crate) use trailers::{RequestTrailers, ResponseTrailers};
pub(crate) use upgrade::{MayUpgrade, Upgrade};
