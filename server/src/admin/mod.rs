//! A second listener, on a thread and loop of its own, that answers even while the service is stuck.
//!
//! | path | answer |
//! | --- | --- |
//! | `/` | a live page of loop health |
//! | `/metrics` | the [metrics](crate::metrics) |
//! | `/stalls` | the stalls under way and the recent ones, as JSON |
//! | `/livez` | 503 while a loop has been stuck for over 10 seconds |
//! | `/readyz` | 503 then too, and before listening, and from the start of shutdown |
//!
//! ```no_run
//! let admin = rondel::admin::Admin::new().listen(9090)?;
//! println!("loop health at http://{admin}");
//! # Ok::<(), rondel::Error>(())
//! ```

mod report;

use crate::group::LoopGroup;
use crate::net::Bound;
use crate::{App, Error, Response, Result};
use rondel_reactor::log;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

const PAGE: &str = concat!(
    include_str!("page.html"),
    "<style>\n",
    include_str!("page.css"),
    "</style>\n<script type=\"module\">\n",
    include_str!("page.js"),
    "</script>\n"
);

/// Sets up the admin listener. It reports on the calling thread's loop, and on any others that
/// [`run_loops`](crate::run_loops) starts from it. It runs until the process ends.
#[derive(Clone, Debug)]
pub struct Admin {
    stuck_after: Duration,
}

impl Default for Admin {
    fn default() -> Self {
        Self { stuck_after: Duration::from_secs(10) }
    }
}

impl Admin {
    /// The default settings.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets how long one iteration may last before `/livez` and `/readyz` fail.
    #[must_use]
    pub fn stuck_after(self, stuck_after: Duration) -> Self {
        Self { stuck_after }
    }

    /// Listens on this port of 127.0.0.1, and returns the address.
    #[track_caller]
    pub fn listen(self, port: u16) -> Result<SocketAddr> {
        self.listen_on((Ipv4Addr::LOCALHOST, port))
    }

    /// Listens on any address. It shows routes and source lines, and asks for no credentials.
    #[track_caller]
    pub fn listen_on(self, address: impl std::net::ToSocketAddrs) -> Result<SocketAddr> {
        let (socket, group) = (Bound::tcp(address)?, LoopGroup::current());
        let address = socket.local_addr()?;
        std::thread::Builder::new().name("rondel-admin".into()).spawn(move || {
            let served = self.app(group).listen_on(socket).and_then(|_| rondel_reactor::run());
            served.unwrap_or_else(|error| {
                log::error(format_args!("the admin listener failed: {error:?}"))
            });
        })?;
        Ok(address)
    }

    fn app(self, group: Arc<LoopGroup>) -> App {
        let mut app = App::new();
        app.limits().connections = 64;
        // The routes are essential, so that they answer when the process has no room for connections.
        app.get("/", |_, res| res.html(PAGE)).essential();
        app.get("/metrics", crate::metrics::scrape::handler(group.clone())).essential();
        let group = app.state(group);
        app.get("/stalls", move |_, res| res.json(&report::stalls(&group.get()))).essential();
        app.get("/live.json", move |_, res| res.json(&report::live(&group.get()))).essential();
        let limit = self.stuck_after;
        app.get("/livez", move |_, res| verdict(res, check_alive(&group.get(), limit))).essential();
        app.get("/readyz", move |_, res| {
            verdict(res, check_alive(&group.get(), limit).and_then(|()| check_ready(&group.get())));
        })
        .essential();
        app
    }
}

fn verdict(res: Response, check: Result<()>) {
    match check {
        Ok(()) => res.send("ok\n"),
        Err(why) => res.status(503).send(format!("{why}\n")),
    }
}

fn check_alive(group: &LoopGroup, limit: Duration) -> Result<()> {
    let mut stalls =
        group.loops().into_iter().filter_map(|(_, stats)| stats.health.ongoing_stall());
    stalls
        .find(|stall| stall.duration > limit)
        .map_or(Ok(()), |stall| Err(Error::new(stall.to_string())))
}

fn check_ready(group: &LoopGroup) -> Result<()> {
    let ready = group.loops().iter().filter(|(_, stats)| stats.is_ready()).count();
    if ready == group.size() { Ok(()) } else { Err(Error::new("not accepting connections")) }
}
