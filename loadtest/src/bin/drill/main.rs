//! Checks of the release testbed that need outside programs or a long time.

mod adoption;
mod crowding;
mod memory;
mod monitoring;
mod overload;
mod restarts;
mod soak;
mod system;
mod tls;
mod upstreams;
mod websocket;

use clap::Parser;
use loadtest::process::{Process, build_testbed, free_port, raise_descriptor_limit};
use rondel::{Error, Result};
use std::path::Path;
use std::process::Command;

/// Runs one drill against the release testbed, on loopback.
#[derive(Parser)]
enum Drill {
    /// One read and one write for a batch, and none when idle (strace)
    Syscalls,
    /// `/resolve` against a real name server (dnsmasq)
    Dns,
    /// Versions, ALPN, resumption, large bodies and renewal (curl, openssl)
    Tls,
    /// Fragments, control frames, limits and close codes (Python's websockets, chromium)
    Websocket,
    /// The client against other servers (node, nginx)
    Upstreams,
    /// The metrics, alert rules and dashboard queries (prometheus)
    Prometheus,
    /// The live page in a browser (chromium)
    Page,
    /// The manual's configuration for a proxy, with restarts under load (nginx, wrk)
    Nginx,
    /// Two instances restarted in turn behind a balancer, under load (haproxy, wrk)
    Rolling,
    /// One instance restarted on an inherited socket, under load (wrk)
    Inherited,
    /// The README's program in a new project, on a git dependency and on the packaged crates
    Package,
    /// Build time, crates and binary size for hello world, beside axum's
    Footprint,
    /// Memory for an idle connection, and for a WebSocket that has echoed 20 kB
    Idle,
    /// Clients that make the server hold memory, each kind alone and then all at once
    Memory,
    /// Newcomers and health checks at the limits on connections and descriptors
    Crowding,
    /// Three times the capacity of the pool and of the loop, and a flood of handshakes (openssl)
    Overload,
    /// Mixed requests and aborts on 10,000 connections
    Soak {
        /// For how long
        #[arg(long, default_value_t = 300)]
        seconds: u64,
    },
}

fn main() -> Result<()> {
    let drill = Drill::parse();
    raise_descriptor_limit()?;
    let testbed = &build_testbed()?;
    match drill {
        Drill::Syscalls => system::syscalls(testbed),
        Drill::Dns => system::dns(testbed),
        Drill::Tls => tls::tls(testbed),
        Drill::Websocket => websocket::websocket(testbed),
        Drill::Upstreams => upstreams::upstreams(testbed),
        Drill::Prometheus => monitoring::prometheus(testbed),
        Drill::Page => monitoring::page(testbed),
        Drill::Nginx => restarts::nginx(testbed),
        Drill::Rolling => restarts::rolling(testbed),
        Drill::Inherited => restarts::inherited(testbed),
        Drill::Package => adoption::package(),
        Drill::Footprint => adoption::footprint(),
        Drill::Idle => soak::idle(testbed),
        Drill::Memory => memory::memory(testbed),
        Drill::Crowding => crowding::crowding(testbed),
        Drill::Overload => overload::overload(testbed),
        Drill::Soak { seconds } => soak::soak(testbed, seconds),
    }
}

/// A running testbed.
struct Instance {
    process: Process,
    port: u16,
    admin: u16,
}

impl Instance {
    fn start(testbed: &Path, settings: &[(&str, &str)]) -> Result<Self> {
        Self::start_on(testbed, settings, free_port(), free_port())
    }

    fn start_on(testbed: &Path, settings: &[(&str, &str)], port: u16, admin: u16) -> Result<Self> {
        Self::run(Command::new(testbed), settings, port, admin)
    }

    /// `limit` is an option of the shell's `ulimit`, with its value.
    fn start_limited(testbed: &Path, settings: &[(&str, &str)], limit: &str) -> Result<Self> {
        let mut shell = Command::new("sh");
        shell.arg("-c").arg(format!("ulimit {limit} && exec \"$0\"")).arg(testbed);
        Self::run(shell, settings, free_port(), free_port())
    }

    fn run(mut command: Command, settings: &[(&str, &str)], port: u16, admin: u16) -> Result<Self> {
        command.envs(settings.iter().copied()).env("ADMIN_PORT", admin.to_string());
        let process = Process::serve(&mut command, port)?;
        loadtest::http::get(port, "/plaintext").map(|_| Self { process, port, admin })
    }
}

/// Prints what was seen, and fails unless it was as it should be.
#[track_caller]
fn check(is_right: bool, seen: impl std::fmt::Display) -> Result<()> {
    println!("{}: {seen}", if is_right { "ok" } else { "WRONG" });
    if is_right { Ok(()) } else { Err(Error::new("the drill failed")) }
}
