//! Refusing requests while the server is behind.

use crate::pool::{JobKind, Pool};
use crate::stats::{Limit, LoopStats};
use crate::{Error, ErrorKind, Next, Request, Response, Result, health};
use std::time::Duration;

/// Answers 503 with `Retry-After` while the loop's [lag](health::lag) is over `lag`, or the oldest
/// waiting user job has waited longer than `pool_wait`.
///
/// Refusing is quick, so the server recovers by itself. The metrics route and
/// [essential](crate::Route::essential) ones are exempt.
///
/// ```
/// use std::time::Duration;
///
/// # let mut app = rondel::App::new();
/// app.wrap(rondel::middleware::shed_load(Duration::from_millis(200), Duration::from_secs(1)));
/// ```
pub fn shed_load(
    lag: Duration,
    pool_wait: Duration,
) -> impl Fn(&Request, Response, Next) -> Result<()> {
    let stats = LoopStats::current();
    move |req, res, next| {
        let limit = if req.route_info().is_essential {
            None
        } else if health::lag() > lag {
            Some(Limit::Lag)
        } else {
            (Pool::current()?.longest_wait(JobKind::User) > pool_wait).then_some(Limit::PoolWait)
        };
        let Some(limit) = limit else {
            next.run(req, res);
            return Ok(());
        };
        stats.limit_fired(limit);
        Err(Error::of_kind(ErrorKind::Busy, "the server is overloaded"))
    }
}
