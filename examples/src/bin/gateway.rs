//! A gateway: one answer merged from two upstreams, in both styles, and a streaming reverse proxy.
//!
//!     USERS=http://users.internal ORDERS=http://orders.internal cargo run --bin gateway
//!     curl --json '{"id": 7}' 127.0.0.1:8080/profile
//!
//! It asks for `$USERS/7` and `$ORDERS/7`, and passes `/orders/…` on to `$ORDERS/…`. `PORT` changes
//! its port, and `DNS_SERVER`, an `ip:port`, its name server.

use rondel::client::{self, Client};
use rondel::{App, Error, Result, async_handler, dns};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::env::var;
use std::time::Duration;

const DEADLINE: Duration = Duration::from_secs(1);

#[derive(Deserialize)]
struct Wanted {
    id: u64,
}

#[derive(Serialize)]
struct Profile {
    user: Value,
    orders: Vec<Value>,
}

fn routes(app: &mut App, users: &'static str, orders: &'static str) {
    app.post("/profile", move |req, res| {
        let Wanted { id } = req.json()?;
        let user = client::get(users).segment(id).timeout(DEADLINE).fetch();
        let orders = client::get(orders).segment(id).timeout(DEADLINE).fetch();
        user.join(orders).on_ok(|(user, orders)| res.json(&Profile { user, orders }));
        Ok(())
    });

    let profile = async_handler(async move |req, res| {
        let Wanted { id } = req.json()?;
        let user = client::get(users).segment(id).timeout(DEADLINE).fetch();
        let orders = client::get(orders).segment(id).timeout(DEADLINE).fetch();
        res.json(&Profile { user: user.await?, orders: orders.await? });
        Ok(())
    });
    app.post("/async/profile", profile);

    app.any("/orders/{*rest}", move |req, res| {
        client::forward(req, orders).strip_prefix("/orders").relay(res);
    })
    .stream_body(1 << 30);
}

fn main() -> Result<()> {
    let upstream =
        |name| var(name).map(String::leak).map_err(|_| Error::new(format!("set {name} to a URL")));
    let port = var("PORT").map_or(Ok(8080), |port| port.parse())?;
    if let Ok(server) = var("DNS_SERVER") {
        Client::new().resolver(dns::Resolver::with_servers([server.parse()?])).install();
    }
    let mut app = App::new();
    routes(&mut app, upstream("USERS")?, upstream("ORDERS")?);
    app.metrics("/metrics");
    println!("Listening on http://{}", app.listen(("127.0.0.1", port))?.local_addr()?);
    rondel::run()
}
