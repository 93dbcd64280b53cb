//! An HTTP server framework on its own event loop. Handlers are callbacks, run in Node's order on
//! one thread, and the loop can name the line that blocked it.
//!
//! ```no_run
//! use rondel::{App, offload, set_immediate};
//!
//! fn main() -> rondel::Result<()> {
//!     let mut app = App::new();
//!     let hits = app.state(0_u64);
//!
//!     app.get("/", |_req, res| res.send("Hello, World!"));
//!
//!     app.get("/hits", move |_req, res| {
//!         hits.with(|hits| *hits += 1);
//!         set_immediate(move || res.json(&hits.get()));
//!     });
//!
//!     app.get("/sum/{n}", |req, res| {
//!         let n: u32 = req.param("n")?;
//!         offload(move || Ok((1..=u64::from(n)).sum::<u64>())).on_ok(|sum| res.json(&sum));
//!         Ok(())
//!     });
//!
//!     app.metrics("/metrics");
//!     app.listen("127.0.0.1:8080")?;
//!     rondel::run()
//! }
//! ```
//!
//! Start at [`App`] and [`Router`]; a handler gets a [`Request`] and a [`Response`].
//!
//! # Features
//!
//! | feature | default | adds |
//! | --- | --- | --- |
//! | `access-log` | on | `middleware::access_log` |
//! | `admin` | on | the admin listener |
//! | `compression` | on | gzip: the middleware, and compressed request bodies |
//! | `cookies` | on | reading and setting cookies |
//! | `dns` | on | looking up names, and connecting by name |
//! | `files` | on | static files and downloads |
//! | `forms` | on | forms and queries as structs |
//! | `json` | on | JSON in and out |
//! | `multipart` | on | multipart forms |
//! | `text` | on | bodies as text in any charset; `forms` and `json` need it |
//! | `tracing` | on | log lines go to a `tracing` subscriber, if there is one |
//! | `tls` | | `Tls`, by rustls |
//! | `websocket` | | the module `websocket` |
//! | `client` | | the module `client`, with `tls`, `dns` and `compression` |
//! | `tokio` | | `on_tokio`, for libraries that need tokio |

#![forbid(unsafe_code)]
#![warn(missing_debug_implementations)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[macro_use]
mod debug;
#[macro_use]
mod named_enum;

#[cfg(feature = "admin")]
pub mod admin;
#[cfg(feature = "client")]
pub mod client;
mod dispatch;
#[cfg(feature = "files")]
mod files;
mod group;
#[cfg(feature = "compression")]
mod gzip;
mod http;
mod input;
mod limits;
mod message;
pub mod metrics;
pub mod middleware;
mod proto;
mod push;
mod routing;
mod server;
mod state;
mod stats;
pub mod testing;
#[cfg(feature = "tls")]
mod tls;
mod transport;
#[cfg(feature = "websocket")]
pub mod websocket;

pub use bytes::Bytes;
#[cfg(feature = "cookies")]
pub use cookie::{Cookie, SameSite};
pub use dispatch::delay_shutdown;
#[cfg(feature = "files")]
pub use files::Files;
#[cfg(feature = "multipart")]
pub use input::multipart::{Multipart, SavedFile, Upload};
pub use limits::Limits;
pub use message::{Body, CloseReason, Failure, ProxyHeaders, Reply, Request, Response, Trailers};
pub use push::{Broadcast, Event, EventStream};
#[cfg(feature = "tokio")]
pub use rondel_reactor::bridge::{self, on_tokio};
#[cfg(feature = "dns")]
pub use rondel_reactor::dns;
pub use rondel_reactor::{
    AbortHandle, Emitter, Error, ErrorKind, Immediate, Outcome, Promise, Remote, Resolver, Result,
    Settler, Timer, fs, health, net, next_tick, offload, on_error, pool, queue_microtask,
    set_immediate, set_interval, set_timeout, signal, sleep, spawn, stream, time,
};
pub use routing::{Next, Route, Router, async_handler};
pub use server::{App, Server, run, run_loops, run_without_signals, shut_down};
pub use state::State;
#[cfg(feature = "tls")]
pub use {rustls, tls::Tls};

pub mod reactor {
    //! The event loop's API, of which the common parts are also at the top level.

    #[cfg(feature = "tokio")]
    pub use rondel_reactor::bridge;
    #[cfg(feature = "dns")]
    pub use rondel_reactor::dns;
    pub use rondel_reactor::{
        AbortHandle, Emitter, Error, ErrorKind, Hook, Immediate, ListenerId, Outcome, Promise,
        Remote, Resolver, Result, Settler, Timer, fs, health, log, net, next_tick, offload,
        on_check, on_error, on_idle, on_prepare, origin, pool, queue_close, queue_microtask, run,
        run_nowait, run_once, set_immediate, set_interval, set_timeout, signal, sleep, spawn, stop,
        stream, time,
    };
}

/// Locks a mutex whose data stays sound even if a holder panicked.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
