//! One request's life, whatever protocol carries it: routing, its body, its response, its limits and
//! its counters.
//!
//! A protocol gives each head to [`Dispatcher::begin`]. It then feeds the [`RequestBody`], if there
//! is one, and polls the [`Inflight`] for the response. The two are apart because either may end first.

mod background;
mod carrier;
mod dispatcher;
mod held;
mod inflight;
mod overload;
mod rate;
mod request_body;

pub(crate) use background::ShutdownDelay;
pub use background::delay_shutdown;
pub(crate) use carrier::{Admission, Carrier};
pub(crate) use dispatcher::{Begun, Dispatcher};
pub(crate) use inflight::{Inflight, ResponseBody};
pub(crate) use request_body::RequestBody;
