use crate::message::RouteInfo;
use crate::{Request, Response, Result};
use rondel_reactor::origin::{Context, Kind, Origin};
use std::panic::Location;
use std::rc::Rc;

pub(super) type Handler = Step<dyn Fn(&Request, Response) -> Result<()>>;
pub(super) type Middleware = Step<dyn Fn(&Request, Response, Next) -> Result<()>>;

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
pub(crate) struct Endpoint {
    pub route: Rc<RouteInfo>,
    pub(super) middleware: Vec<Middleware>,
    /// How many of those are its routers'.
    pub(super) shared_middleware: usize,
    pub(super) handler: Handler,
}

impl Endpoint {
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

impl Next {
    /// Passes the request on, now or from a later callback.
    pub fn run(self, request: &Request, response: Response) {
        self.endpoint.run_from(self.index, request, response);
    }
}
