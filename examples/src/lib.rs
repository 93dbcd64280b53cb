//! The programs are in `src/bin`. This library only has the tests compile the manual's code.

#[cfg(doctest)]
#[doc = include_str!("../../docs/handlers.md")]
#[doc = include_str!("../../docs/streams.md")]
#[doc = include_str!("../../docs/websocket.md")]
#[doc = include_str!("../../docs/client.md")]
#[doc = include_str!("../../docs/loop.md")]
#[doc = include_str!("../../docs/metrics.md")]
#[doc = include_str!("../../docs/deployment.md")]
struct Manual;
