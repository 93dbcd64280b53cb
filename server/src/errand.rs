//! Work that a graceful shutdown waits for.

use crate::Promise;
use std::rc::Rc;

thread_local! {
    /// Each errand holds a clone, which counts them.
    static ERRANDS: Rc<()> = Rc::new(());
}

/// Delays this loop's shutdown until it is dropped.
pub(crate) struct Errand {
    _counted: Rc<()>,
}

impl Errand {
    pub fn begin() -> Self {
        Self { _counted: ERRANDS.with(Rc::clone) }
    }

    pub fn unfinished() -> usize {
        ERRANDS.with(Rc::strong_count) - 1
    }
}

/// Makes a graceful shutdown wait for `work`, within [its limit](crate::Limits::shutdown_timeout).
/// That suits what goes on after its request has been answered.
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
    let errand = Errand::begin();
    work.map_result(|result| {
        drop(errand);
        result
    })
}
