//! The choice of which fields to believe from a proxy.

/// The fields in which a proxy reports its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ProxyHeaders {
    /// `X-Forwarded-For`, `-Proto` and `-Host`, as nginx, HAProxy and cloud balancers are usually
    /// set up to send. The proxy must remove any of the three that it does not set.
    XForwarded,
    /// `Forwarded` (RFC 7239).
    Forwarded,
}
