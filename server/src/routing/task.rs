//! Handlers that are async closures.

use crate::{Outcome, Request, Response};
use rondel_reactor::origin::{Kind, Origin};
use std::rc::Rc;

/// Makes a handler of an async closure, which then runs as a [task](crate::spawn) for each request.
///
/// It costs a copy of the request's head. A handler that needs only a few values from it can take
/// them and call `spawn` itself.
///
/// ```
/// use rondel::{App, async_handler, offload};
///
/// let mut app = App::new();
/// app.get("/square/{n}", async_handler(async |req, res| {
///     let n: u32 = req.param("n")?;
///     res.json(&offload(move || Ok(u64::from(n).pow(2))).await?);
///     Ok(())
/// }));
/// ```
#[track_caller]
pub fn async_handler<O: Outcome>(
    handler: impl AsyncFn(&Request, Response) -> O + 'static,
) -> impl Fn(&Request, Response) {
    let (handler, site) = (Rc::new(handler), std::panic::Location::caller());
    move |req, res| {
        let (handler, req) = (handler.clone(), req.to_owned());
        Origin { site, ..Origin::here(Kind::Task) }.spawn(async move { handler(&req, res).await });
    }
}
