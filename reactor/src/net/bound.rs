//! A socket that is bound, and not yet accepted from.

use crate::{Error, Result};
use socket2::{Domain, SockAddr, SockRef, Type};
use std::io::{self, ErrorKind};
use std::net::{SocketAddr, ToSocketAddrs};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::FileTypeExt;
use std::os::unix::net::UnixListener;
use std::path::Path;

pub(super) const BACKLOG: u32 = 4096;

/// A listening socket that no loop accepts from yet. Connections wait in its backlog of 4,096.
pub struct Bound {
    pub(super) socket: socket2::Socket,
    pub(super) security: Security,
}

opaque_debug!(Bound);

/// What accepted connections speak.
#[derive(Clone, Default)]
pub(super) struct Security {
    #[cfg(feature = "tls")]
    pub tls: Option<std::sync::Arc<rustls::ServerConfig>>,
}

impl Bound {
    /// Binds the first of these addresses that can be bound. A host name is resolved on the spot,
    /// which blocks, so this belongs in set-up.
    #[track_caller]
    pub fn tcp(address: impl ToSocketAddrs) -> Result<Self> {
        let site = std::panic::Location::caller();
        let failed = |error, doing| Error::new(error).context(doing).at(site);
        let advice = "cannot listen: expected an address such as \"127.0.0.1:8080\"";
        let mut outcome = Err(Error::new(advice));
        for address in address.to_socket_addrs().map_err(|error| failed(error, advice.into()))? {
            outcome = Self::bind(&address.into())
                .map_err(|error| failed(error, format!("cannot listen on {address}")));
            // Moving on from an address in use would let a second copy start by mistake.
            let in_use = |error: &Error| {
                error.downcast_ref().is_some_and(|e: &io::Error| e.kind() == ErrorKind::AddrInUse)
            };
            if outcome.as_ref().err().is_none_or(in_use) {
                break;
            }
        }
        outcome
    }

    /// Binds a Unix socket. A socket file that nobody listens on any more is replaced.
    #[track_caller]
    pub fn unix(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let bind = || {
            let is_socket = path.symlink_metadata().is_ok_and(|file| file.file_type().is_socket());
            let refused = |error: io::Error| error.kind() == ErrorKind::ConnectionRefused;
            if is_socket && mio::net::UnixStream::connect(path).is_err_and(refused) {
                std::fs::remove_file(path)?;
            }
            Self::bind(&SockAddr::unix(path)?)
        };
        match bind() {
            Ok(bound) => Ok(bound),
            Err(error) => {
                Err(Error::new(error).context(format!("cannot listen on {}", path.display())))
            }
        }
    }

    fn bind(address: &SockAddr) -> io::Result<Self> {
        let socket = socket2::Socket::new(address.domain(), Type::STREAM, None)?;
        if address.domain() == Domain::IPV6 {
            socket.set_only_v6(false)?;
        }
        socket.set_reuse_address(true)?;
        socket.bind(address)?;
        let bound = Self::plain(socket);
        bound.set_backlog(BACKLOG)?;
        Ok(bound)
    }

    fn plain(socket: socket2::Socket) -> Self {
        Self { socket, security: Security::default() }
    }

    /// Makes every connection to this socket speak TLS.
    #[cfg(feature = "tls")]
    #[must_use]
    pub fn tls(self, config: impl Into<std::sync::Arc<rustls::ServerConfig>>) -> Self {
        Self { security: Security { tls: Some(config.into()) }, ..self }
    }

    /// Sets how many connections may wait to be accepted. The system may allow fewer.
    pub fn set_backlog(&self, backlog: u32) -> io::Result<()> {
        self.socket.listen(backlog.try_into().unwrap_or(i32::MAX))
    }

    /// The same socket again, for another loop to accept from.
    pub fn try_clone(&self) -> io::Result<Self> {
        Ok(Self { socket: self.socket.try_clone()?, security: self.security.clone() })
    }

    /// The TCP address, with the port that the system chose if 0 was asked for.
    pub fn local_addr(&self) -> Result<SocketAddr> {
        tcp_address(self.socket.as_fd())
    }
}

/// Takes a socket that is already listening, such as one inherited from a service manager.
impl From<std::net::TcpListener> for Bound {
    fn from(listener: std::net::TcpListener) -> Self {
        Self::plain(listener.into())
    }
}

/// Takes a socket that is already listening.
impl From<UnixListener> for Bound {
    fn from(listener: UnixListener) -> Self {
        Self::plain(OwnedFd::from(listener).into())
    }
}

pub(super) fn tcp_address(fd: BorrowedFd<'_>) -> Result<SocketAddr> {
    let address = SockRef::from(&fd).local_addr()?.as_socket();
    address.ok_or_else(|| Error::new("a Unix socket has no TCP address"))
}
