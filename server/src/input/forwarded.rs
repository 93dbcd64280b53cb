//! The client behind a proxy.
//!
//! A proxy maintains either `X-Forwarded-*` or `Forwarded`, and passes the other on as the client
//! wrote it. Nothing in a request says which, so each proxy is trusted for one of them.

use crate::http::is_host;
use crate::{ProxyHeaders, Request};
use ipnet::IpNet;
use smallvec::SmallVec;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

/// One proxy's report of who connected to it.
#[derive(Clone, Copy, Default)]
struct Hop<'a> {
    address: Option<IpAddr>,
    scheme: Option<&'a str>,
    host: Option<&'a str>,
}

/// A request seldom passes more proxies than fit here without an allocation.
type List<T> = SmallVec<[T; 4]>;

impl Request<'_> {
    /// The client's address: the peer's, or what [trusted proxies](crate::App::trust_proxy) report.
    /// `None` on a Unix socket with no such report, or if a proxy withholds it.
    pub fn client_ip(&self) -> Option<IpAddr> {
        self.client().address
    }

    /// `https` or `http`: as the client connected to this server, or to a
    /// [trusted proxy](crate::App::trust_proxy) that reports it.
    pub fn scheme(&self) -> &'static str {
        match self.client().scheme {
            Some(scheme) if scheme.eq_ignore_ascii_case("https") => "https",
            // Traefik and others report a WebSocket's own scheme.
            Some(scheme) if scheme.eq_ignore_ascii_case("wss") => "https",
            None if self.peer().has_tls => "https",
            _ => "http",
        }
    }

    /// The host that the client asked for, with its port if it gave one: of this server, or of a
    /// [trusted proxy](crate::App::trust_proxy) that reports it.
    pub fn host(&self) -> Option<&str> {
        let is_valid = |host: &&str| !host.is_empty() && is_host(host.as_bytes());
        self.client().host.filter(is_valid).or_else(|| self.direct_host())
    }

    /// Follows the reports back from the peer, for as long as their authors are trusted.
    fn client(&self) -> Hop<'_> {
        let trusted = |address: IpAddr| {
            let covers = |(range, _): &&(IpNet, _)| range.contains(&address);
            self.route_info().trusted_proxies.iter().find(covers).map(|&(_, headers)| headers)
        };
        let mut client = Hop { address: self.peer_addr().map(|peer| peer.ip()), ..Hop::default() };
        let mut hops: List<Hop> =
            match trusted(client.address.unwrap_or(Ipv4Addr::LOCALHOST.into())) {
                None => return client,
                Some(ProxyHeaders::Forwarded) => {
                    self.members("forwarded").map(forwarded_hop).collect()
                }
                Some(ProxyHeaders::XForwarded) => {
                    let mut schemes: List<_> = self.members("x-forwarded-proto").collect();
                    let mut hosts: List<_> = self.members("x-forwarded-host").collect();
                    client.scheme = schemes.last().copied();
                    client.host = hosts.last().copied();
                    let mut hops: List<_> = (self.members("x-forwarded-for"))
                        .map(|node| Hop { address: node_address(node), ..Hop::default() })
                        .collect();
                    for hop in hops.iter_mut().rev() {
                        hop.scheme = schemes.pop();
                        hop.host = hosts.pop();
                    }
                    hops
                }
            };
        while let Some(Hop { address, scheme, host }) = hops.pop() {
            client = Hop { address, scheme: scheme.or(client.scheme), host: host.or(client.host) };
            if address.and_then(trusted).is_none() {
                break;
            }
        }
        client
    }

    fn members(&self, name: &'static str) -> impl Iterator<Item = &str> {
        let members = self.header_values(name).flat_map(crate::http::list);
        members.map(|member| str::from_utf8(member).unwrap_or("unknown"))
    }
}

fn forwarded_hop(element: &str) -> Hop<'_> {
    let value = |wanted| {
        let mut pairs = element.split(';').filter_map(|pair| pair.trim().split_once('='));
        pairs
            .find(|(name, _)| name.eq_ignore_ascii_case(wanted))
            .map(|(_, value)| value.trim_matches('"'))
    };
    Hop {
        address: value("for").and_then(node_address),
        scheme: value("proto"),
        host: value("host"),
    }
}

/// An address with or without a port or brackets.
fn node_address(node: &str) -> Option<IpAddr> {
    let with_port = node.parse().ok().map(|address: SocketAddr| address.ip());
    with_port.or_else(|| node.trim_matches(['[', ']']).parse().ok()).map(|ip| ip.to_canonical())
}
