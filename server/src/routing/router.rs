//! Routers and routes, as a program sets them up.

use super::Next;
use super::chain::{Fallback, Handler, Middleware, Step};
use crate::{Outcome, Request, Response};
use std::panic::Location;
use std::rc::Rc;
use std::time::Duration;

/// Routes, and the middleware around them. An [`App`](crate::App) is one, and others can be
/// [nested](Self::nest) in it.
///
/// A pattern begins with `/`. `{name}` matches one segment and `{*name}` all the rest, even if that
/// is nothing. Fixed text wins over a parameter, whatever the order of adding. `/a` and `/a/` are
/// different paths, while spellings that are equal by RFC 3986, such as `/~a` and `/%7Ea`, are one.
/// Patterns that conflict fail at `listen`, with both their lines.
///
/// ```
/// use rondel::{App, Router};
///
/// let mut users = Router::new();
/// users.get("/{id}", |req, res| {
///     let id: u32 = req.param("id")?;
///     res.send(format!("user {id}"));
///     Ok(())
/// });
///
/// let mut app = App::new();
/// app.nest("/users", users);
/// ```
#[derive(Default)]
pub struct Router {
    pub(super) routes: Vec<Route>,
    pub(super) middleware: Vec<Middleware>,
    pub(super) fallback: Option<Route>,
    pub(super) nested: Vec<Nested>,
}

opaque_debug!(Router);

pub(super) struct Nested {
    pub prefix: String,
    pub router: Router,
    pub site: &'static Location<'static>,
}

/// A route that has been added, for setting its options.
pub struct Route {
    /// `None` for any.
    pub(super) method: Option<String>,
    pub(super) pattern: String,
    pub(super) handler: Handler,
    pub(super) middleware: Vec<Middleware>,
    pub(super) body_limit: Option<u64>,
    pub(super) min_body_rate: Option<u32>,
    pub(super) cancels_on_disconnect: bool,
    pub(super) streams_body: bool,
    pub(super) takes_raw_body: bool,
    pub(super) allows_content_range: bool,
    /// Present for a route that passes on the requests that it has nothing for.
    pub(crate) fallback: Option<Fallback>,
    pub(super) timeout: Option<Duration>,
    pub(super) is_essential: bool,
}

opaque_debug!(Route);

macro_rules! methods {
    ($($(#[$doc:meta])* $name:ident => $method:expr,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name<O: Outcome>(
            &mut self,
            pattern: &str,
            handler: impl Fn(&Request, Response) -> O + 'static,
        ) -> &mut Route {
            self.routes.push_mut(Route::new($method, pattern, handler))
        }
    )*};
}

impl Router {
    /// A router with no routes.
    pub fn new() -> Self {
        Self::default()
    }

    methods! {
        /// Adds a route for GET, which answers HEAD too.
        get => Some("GET"),
        /// Adds a route for POST.
        post => Some("POST"),
        /// Adds a route for PUT.
        put => Some("PUT"),
        /// Adds a route for PATCH.
        patch => Some("PATCH"),
        /// Adds a route for DELETE.
        delete => Some("DELETE"),
        /// Adds a route for every method that has none of its own at this pattern.
        any => None,
    }

    /// Adds a route for the method with this name.
    #[track_caller]
    pub fn route<O: Outcome>(
        &mut self,
        method: &str,
        pattern: &str,
        handler: impl Fn(&Request, Response) -> O + 'static,
    ) -> &mut Route {
        self.routes.push_mut(Route::new(Some(method), pattern, handler))
    }

    /// Sets the handler for paths under this router's prefix that match no route, and for those that
    /// a folder of files does not have. It wins over an outer route with a shorter fixed prefix.
    #[track_caller]
    pub fn fallback<O: Outcome>(
        &mut self,
        handler: impl Fn(&Request, Response) -> O + 'static,
    ) -> &mut Route {
        self.fallback.insert(Route::new(None, "", handler))
    }

    /// Adds another router's routes under `prefix`, which may have parameters or be `/`. Its route
    /// `/` is at the prefix itself. Its middleware runs inside this router's.
    #[track_caller]
    pub fn nest(&mut self, prefix: &str, router: Self) {
        self.nested.push(Nested { prefix: prefix.into(), router, site: Location::caller() });
    }

    /// Runs `middleware` around every route of this router, added before or after, and around its
    /// 405s and its fallback. The first to be added is the outermost.
    ///
    /// It also runs for a path under this router's prefix that a less specific route takes, such as
    /// `/{*path}`. A path that only another server would read as being under the prefix, such as
    /// `//admin/x` or `/admin%2Fx`, does not reach that route, and gets 404.
    ///
    /// It can answer, pass the request on with [`Next::run`], or do either from a later callback.
    /// To see the answer, use [`Response::on_send`].
    ///
    /// ```
    /// use rondel::{App, Error, offload};
    ///
    /// #[derive(Clone)]
    /// struct User(String);
    /// # fn find_user(token: &str) -> rondel::Result<User> { Ok(User(token.into())) }
    ///
    /// let mut app = App::new();
    /// app.wrap(|req, res, next| {
    ///     let Some(token) = req.header("authorization").map(String::from) else {
    ///         return Err(Error::with_status(401, "send a token"));
    ///     };
    ///     let req = req.to_owned();
    ///     offload(move || find_user(&token)).then(move |user| {
    ///         req.attach(user?);
    ///         next.run(&req, res);
    ///         Ok(())
    ///     });
    ///     Ok(())
    /// });
    /// ```
    #[track_caller]
    pub fn wrap<O: Outcome>(
        &mut self,
        middleware: impl Fn(&Request, Response, Next) -> O + 'static,
    ) {
        self.middleware.push(step(middleware));
    }
}

#[track_caller]
fn step<O: Outcome>(middleware: impl Fn(&Request, Response, Next) -> O + 'static) -> Middleware {
    Step {
        site: Location::caller(),
        run: Rc::new(move |req, res, next| middleware(req, res, next).into_result()),
    }
}

impl Route {
    #[track_caller]
    pub(super) fn new<O: Outcome>(
        method: Option<&str>,
        pattern: &str,
        handler: impl Fn(&Request, Response) -> O + 'static,
    ) -> Self {
        Self {
            method: method.map(str::to_ascii_uppercase),
            pattern: pattern.into(),
            handler: Step {
                site: Location::caller(),
                run: Rc::new(move |req, res| handler(req, res).into_result()),
            },
            middleware: Vec::new(),
            body_limit: None,
            min_body_rate: None,
            cancels_on_disconnect: false,
            streams_body: false,
            takes_raw_body: false,
            allows_content_range: false,
            fallback: None,
            timeout: None,
            is_essential: false,
        }
    }

    /// Runs `middleware` around this route alone, inside that of its [routers](Router::wrap).
    #[track_caller]
    pub fn wrap<O: Outcome>(
        &mut self,
        middleware: impl Fn(&Request, Response, Next) -> O + 'static,
    ) -> &mut Self {
        self.middleware.push(step(middleware));
        self
    }

    /// Buffers bodies of up to this many bytes, in place of the app's limit.
    pub fn body_limit(&mut self, bytes: u64) -> &mut Self {
        self.body_limit = Some(bytes);
        self
    }

    /// Calls the handler as soon as the head has come, and lets it read a body of up to this many
    /// bytes through [`Request::stream`].
    pub fn stream_body(&mut self, bytes: u64) -> &mut Self {
        self.streams_body = true;
        self.body_limit(bytes)
    }

    /// Sets the least rate of a body, in bytes a second, in place of the [app's](crate::Limits). Use 0
    /// for a two-way stream, whose client may have nothing to say for a while.
    pub fn min_body_rate(&mut self, bytes_per_second: u32) -> &mut Self {
        self.min_body_rate = Some(bytes_per_second);
        self
    }

    /// Drops a request's tasks, bridged futures, outgoing requests and waiting pool jobs when its
    /// client sends FIN or a reset, or it times out. They may stop at any `await`, so use this only
    /// where half-done work does no harm. Work given to [`delay_shutdown`](crate::delay_shutdown) goes on.
    pub fn cancel_on_disconnect(&mut self) -> &mut Self {
        self.cancels_on_disconnect = true;
        self
    }

    /// Gives the handler the body as it was sent, whatever its `Content-Encoding`. Otherwise gzip is
    /// decompressed, and any other coding is refused with 415.
    pub fn raw_body(&mut self) -> &mut Self {
        self.takes_raw_body = true;
        self
    }

    /// Accepts a PUT with `Content-Range`, whose body is only a part of the resource. The handler
    /// must put that part in its place. Otherwise such a request is refused with 400.
    pub fn allow_content_range(&mut self) -> &mut Self {
        self.allows_content_range = true;
        self
    }

    /// Gives the handler this long to begin its answer, in place of the app's limit.
    pub fn timeout(&mut self, timeout: Duration) -> &mut Self {
        self.timeout = Some(timeout);
        self
    }

    /// Exempts the route from [load shedding](crate::middleware::shed_load), and from the 503 of a
    /// server that is out of connections or memory. That suits a health check.
    pub fn essential(&mut self) -> &mut Self {
        self.is_essential = true;
        self
    }
}
