//! A handler, the middleware around it, and a request's way through them.

use crate::message::RouteInfo;
use crate::{Error, Request, Response, Result};
use rondel_reactor::origin::{Context, Kind, Origin};
use std::cell::{Cell, OnceCell};
use std::panic::Location;
use std::rc::Rc;

pub(super) type Handler = Step<dyn Fn(&Request, Response) -> Result<()>>;
pub(super) type Middleware = Step<dyn Fn(&Request, Response, Next) -> Result<()>>;

/// Middleware that the server itself adds.
pub(crate) type OwnStep = fn(&Request, Response, Next) -> Result<()>;

/// A user's function, and the line that added it.
pub(super) struct Step<F: ?Sized> {
    pub site: &'static Location<'static>,
    pub run: Rc<F>,
}

impl<F: ?Sized> Clone for Step<F> {
    fn clone(&self) -> Self {
        Self { site: self.site, run: self.run.clone() }
    }
}

/// A handler with all the middleware around it.
#[derive(Clone)]
pub(crate) struct Endpoint {
    pub route: Rc<RouteInfo>,
    pub(super) middleware: Vec<Middleware>,
    /// How many of those are its routers'.
    pub(super) shared_middleware: usize,
    pub(super) handler: Handler,
}

impl Middleware {
    fn is_among(&self, others: &[Self]) -> bool {
        others.iter().any(|other| Rc::ptr_eq(&other.run, &self.run))
    }
}

/// Those of `middleware` that are not among `others`.
fn without(middleware: &[Middleware], others: &[Middleware]) -> Vec<Middleware> {
    middleware.iter().filter(|step| !step.is_among(others)).cloned().collect()
}

impl Endpoint {
    pub(super) fn has_all(&self, middleware: &[Middleware]) -> bool {
        middleware.iter().all(|step| step.is_among(&self.middleware))
    }

    /// The same, with what it lacks of another router's middleware inside that of its own routers.
    pub(super) fn also_inside(&self, middleware: &[Middleware]) -> Self {
        let missing = without(middleware, &self.middleware);
        let mut endpoint = self.clone();
        endpoint.shared_middleware += missing.len();
        endpoint.middleware.splice(self.shared_middleware..self.shared_middleware, missing);
        endpoint
    }

    /// The same, with all of `middleware` ahead of the rest of its own.
    pub(super) fn behind(&self, middleware: &[Middleware]) -> Self {
        let all = [middleware, &without(&self.middleware, middleware)].concat();
        Self { middleware: all, ..self.clone() }
    }

    /// The same, behind the middleware of the route that a preflight asks about. If its routers'
    /// middleware has allowed the origin, the route's own is left out: a preflight has no credentials,
    /// so a guard there would refuse it.
    pub(super) fn for_preflight_of(&self, asked: &Self) -> Self {
        let skip_if_allowed = |request: &Request, response: Response, mut next: Next| {
            let response = response.change(|reply| {
                if reply.header("access-control-allow-origin").is_some() {
                    next.index = next.endpoint.middleware.len();
                }
                Ok(())
            });
            next.run(request, response);
            Ok(())
        };
        let step = Middleware { site: self.handler.site, run: Rc::new(skip_if_allowed) };
        let mut endpoint = self.behind(&asked.middleware);
        endpoint.middleware.insert(asked.shared_middleware, step);
        endpoint
    }

    /// The same from its step at `index` on.
    pub fn starting_at(&self, index: usize) -> Self {
        Self { middleware: self.middleware[index..].into(), ..self.clone() }
    }

    /// The same, with a step of the server's own ahead of all middleware.
    pub fn after(&self, step: OwnStep) -> Self {
        self.behind(&[Step { site: self.handler.site, run: Rc::new(step) }])
    }

    /// The same middleware, around another handler.
    pub fn with_handler(
        &self,
        handler: impl Fn(&Request, Response) -> Result<()> + 'static,
    ) -> Self {
        let mut endpoint = self.clone();
        endpoint.handler.run = Rc::new(handler);
        endpoint
    }

    /// The same, with `position` set to the index of each step as that begins.
    pub fn tracking(&self, position: &Rc<Cell<usize>>) -> Self {
        let mut endpoint = self.clone();
        for (index, step) in endpoint.middleware.iter_mut().enumerate() {
            let (position, run) = (position.clone(), step.run.clone());
            step.run = Rc::new(move |request, response, next| {
                position.set(index);
                run(request, response, next)
            });
        }
        endpoint
    }

    pub fn middleware_count(&self) -> usize {
        self.middleware.len()
    }

    #[inline(always)]
    pub fn run(self: &Rc<Self>, request: &Request) {
        self.run_from(0, request, Response::new(request.exchange().clone()));
    }

    /// Each step is a callback of its own, so that its time and its errors are its own.
    #[inline(always)]
    fn run_from(self: &Rc<Self>, index: usize, request: &Request, response: Response) {
        let context = Context { label: self.route.label, owner: request.exchange().id() };
        match self.middleware.get(index) {
            Some(Step { site, run }) => {
                let next = Next { endpoint: self.clone(), index: index + 1 };
                Origin { kind: Kind::Middleware, site, context }
                    .call(|| run(request, response, next));
            }
            None => {
                let Step { site, run } = &self.handler;
                Origin { kind: Kind::Handler, site, context }.call(|| run(request, response));
            }
        }
    }
}

/// The rest of a request's middleware, and its handler. See [`Router::wrap`](crate::Router::wrap).
pub struct Next {
    endpoint: Rc<Endpoint>,
    index: usize,
}

opaque_debug!(Next);

impl Next {
    /// Passes the request on, now or from a later callback.
    ///
    /// Nothing runs if the request has been answered meanwhile, as by its timeout, or if it only reads
    /// and its client has gone.
    pub fn run(self, request: &Request, response: Response) {
        if response.is_open() || response.exchange.is_still_wanted() {
            self.endpoint.run_from(self.index, request, response);
        }
    }

    /// Passes the request through the remaining middleware, with `error` in place of the handler.
    pub(crate) fn refuse(self, request: &Request, response: Response, error: Error) {
        let error = Cell::new(Some(error));
        let endpoint = self.endpoint.with_handler(move |_, _| match error.take() {
            Some(error) => Err(error),
            None => Ok(()),
        });
        Self { endpoint: Rc::new(endpoint), ..self }.run(request, response);
    }
}

/// A route's way to the fallback that covers it, for requests that it turns out to have nothing for.
/// It is connected when the app starts, if there is such a fallback.
#[derive(Clone, Default)]
pub(crate) struct Fallback(Rc<OnceCell<Rc<Endpoint>>>);

impl Fallback {
    pub(super) fn connect(&self, from: &Endpoint, fallback: &Endpoint) {
        // By then the request has been through the route's middleware, and its body has been read.
        let route = RouteInfo { streams_body: false, ..RouteInfo::clone(&fallback.route) };
        let middleware = without(&fallback.middleware, &from.middleware);
        self.0.get_or_init(|| {
            Rc::new(Endpoint { route: route.into(), middleware, ..fallback.clone() })
        });
    }

    /// Keeps `request` for the fallback, if there is one.
    #[cfg(feature = "files")]
    pub fn prepare(&self, request: &Request) -> Option<(Request<'static>, Next)> {
        let endpoint = self.0.get()?.clone();
        // A path that could lead out of the route's prefix has not been checked against the guards there.
        super::path::loosen(request.path())?;
        Some((request.with_route(endpoint.route.clone()), Next { endpoint, index: 0 }))
    }
}
