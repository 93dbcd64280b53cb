//! What the peers share: their port, and the testbed's data types.

use serde::{Deserialize, Serialize};
use socket2::{Domain, Socket, Type};
use std::net::{Ipv4Addr, SocketAddr, TcpListener};

pub const HELLO: &str = "Hello, World!";

pub fn address() -> SocketAddr {
    let port = std::env::var("PORT").map_or(8080, |port| port.parse().expect("PORT is a number"));
    (Ipv4Addr::LOCALHOST, port).into()
}

/// A listener set up as Rondel's is. Accepted sockets inherit `TCP_NODELAY`.
pub fn listener() -> std::io::Result<TcpListener> {
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address().into())?;
    socket.listen(4096)?;
    Ok(socket.into())
}

#[derive(Deserialize)]
pub struct Search {
    pub q: Option<String>,
}

#[derive(Serialize)]
pub struct Post {
    id: String,
    post: String,
    q: Option<String>,
}

impl Post {
    pub fn new((id, post): (String, String), Search { q }: Search) -> Self {
        Self { id, post, q }
    }
}

#[derive(Serialize)]
pub struct Item {
    pub route: u32,
    pub id: String,
}

#[derive(Deserialize)]
pub struct Order {
    customer: String,
    items: Vec<Line>,
}

#[derive(Deserialize)]
struct Line {
    #[expect(dead_code, reason = "an order without it must be refused")]
    sku: String,
    qty: i64,
    price: i64,
}

#[derive(Serialize)]
pub struct Receipt {
    customer: String,
    total: i64,
}

impl Order {
    pub fn receipt(self) -> Receipt {
        Receipt {
            total: self.items.iter().map(|line| line.qty * line.price).sum(),
            customer: self.customer,
        }
    }
}

pub fn work(ms: u64) -> String {
    std::thread::sleep(std::time::Duration::from_millis(ms));
    ms.to_string()
}

/// A number from the environment.
pub fn setting(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |text| text.parse().expect("the setting is a number"))
}

/// The headers that the five middlewares add, one each.
pub const LAYERS: [&str; 5] = ["x-one", "x-two", "x-three", "x-four", "x-five"];

/// TLS set up as Rondel's is, if the testbed's variables ask for it.
pub fn tls() -> Option<rustls::ServerConfig> {
    use rustls::crypto::aws_lc_rs::{Ticketer, default_provider};
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
    let chain = CertificateDer::from_pem_file(std::env::var_os("TLS_CERT")?).unwrap();
    let key = PrivateKeyDer::from_pem_file(std::env::var_os("TLS_KEY")?).unwrap();
    let builder = rustls::ServerConfig::builder_with_provider(default_provider().into());
    let builder = builder.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    let mut config = builder.with_single_cert(vec![chain], key).unwrap();
    (config.ticketer, config.send_tls13_tickets) = (Ticketer::new().unwrap(), 1);
    Some(config)
}
