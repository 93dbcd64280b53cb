//! Work that a graceful shutdown waits for.

use crate::Promise;
use crate::message::Exchange;
use rondel_reactor::origin::Origin;
use rondel_reactor::plumbing::cancel::shield;
use std::rc::Rc;

thread_local! {
    /// Each delay holds a clone, which counts them.
    static DELAYS: Rc<()> = Rc::new(());
}

/// Delays this loop's shutdown until it is dropped.
pub(crate) struct ShutdownDelay {
    _counted: Rc<()>,
}

impl ShutdownDelay {
    pub fn begin() -> Self {
        Self { _counted: DELAYS.with(Rc::clone) }
    }

    pub fn unfinished() -> usize {
        DELAYS.with(Rc::strong_count) - 1
    }
}

/// Makes a graceful shutdown wait for `work`, within [its limit](crate::Limits::shutdown_timeout).
/// That suits what goes on after its request has been answered. The work is also not cancelled when
/// that request's client leaves.
///
/// ```
/// use rondel::{delay_shutdown, fs, sleep, spawn};
///
/// # let mut app = rondel::App::new();
/// app.post("/reports", |_req, res| {
///     res.status(202).end();
///     delay_shutdown(spawn(async {
///         sleep(std::time::Duration::from_secs(3)).await?;
///         fs::write("report.txt", "done").await
///     }));
/// });
/// ```
#[track_caller]
pub fn delay_shutdown<T: 'static>(work: Promise<T>) -> Promise<T> {
    let shielded = shield(&work);
    if let Some(exchange) = Exchange::find(Origin::current().context.owner) {
        exchange.exempt(shielded);
    }
    let delay = ShutdownDelay::begin();
    work.map_result(|result| {
        drop(delay);
        result
    })
}
