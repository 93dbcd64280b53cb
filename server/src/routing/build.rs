//! Flattening an app's routers into its table, and checking them, at start-up.

use super::chain::{Endpoint, Fallback, Middleware};
use super::guard::Guard;
use super::pattern::{self, Shape};
use super::router::{Nested, Route, Router};
use super::table::{Resource, Table};
use crate::http::{Method, is_token};
use crate::message::RouteInfo;
use crate::stats::LoopStats;
use crate::{Error, Limits, ProxyHeaders, Result};
use foldhash::HashMap;
use ipnet::IpNet;
use rondel_reactor::origin::Label;
use std::rc::Rc;

impl Table {
    pub fn new(
        router: Router,
        limits: &Limits,
        trusted_proxies: Rc<[(IpNet, ProxyHeaders)]>,
    ) -> Result<Self> {
        let mut builder = Builder {
            limits,
            trusted_proxies,
            app_middleware: router.middleware.len(),
            patterns: Vec::new(),
            positions: HashMap::default(),
            fallbacks: Vec::new(),
            guards: Vec::new(),
        };
        let not_found = Route::new(None, "", |_, _| Err(Error::with_status(404, "Not Found")));
        let mut table = Self {
            fixed: HashMap::default(),
            resources: matchit::Router::new(),
            fallbacks: matchit::Router::new(),
            not_found: builder.endpoint(not_found, "", &router.middleware),
        };
        builder.add(router, "", &[])?;
        builder.guards.sort_by(|a, b| a.shape.rank.cmp(&b.shape.rank));
        builder.insert_fallbacks(&mut table);
        builder.insert_resources(&mut table)?;
        Ok(table)
    }
}

/// One of the routes of a pattern.
struct MethodRoute {
    /// `None` for any.
    method: Option<String>,
    endpoint: Rc<Endpoint>,
    fallback: Option<Fallback>,
}

struct Builder<'a> {
    limits: &'a Limits,
    trusted_proxies: Rc<[(IpNet, ProxyHeaders)]>,
    /// How much middleware every endpoint has, because it is the app's own.
    app_middleware: usize,
    /// In the order of adding, so that a conflict is blamed on the later route.
    patterns: Vec<(String, Vec<MethodRoute>)>,
    positions: HashMap<String, usize>,
    /// With their prefixes. Inner routers come first.
    fallbacks: Vec<(String, Shape, Rc<Endpoint>)>,
    guards: Vec<Rc<Guard>>,
}

impl Builder<'_> {
    fn add(&mut self, router: Router, prefix: &str, outer: &[Middleware]) -> Result<()> {
        let middleware = [outer, &router.middleware].concat();
        if middleware.len() > self.app_middleware {
            self.guards.push(Rc::new(Guard::of_router(prefix, &middleware)));
        }
        for route in router.routes {
            self.add_route(route, prefix, &middleware)?;
        }
        for Nested { prefix: inner, router, site } in router.nested {
            pattern::check(&inner, site)?;
            self.add(router, &format!("{prefix}{}", inner.trim_end_matches('/')), &middleware)?;
        }
        if let Some(route) = router.fallback {
            let endpoint = self.endpoint(route, "", &middleware);
            self.guard(&format!("{prefix}/{{*rest}}"), &endpoint);
            self.fallbacks.push((prefix.into(), Shape::of(prefix).up_to_last_fixed(), endpoint));
        }
        Ok(())
    }

    fn add_route(&mut self, mut route: Route, prefix: &str, outer: &[Middleware]) -> Result<()> {
        let site = route.handler.site;
        pattern::check(&route.pattern, site)?;
        let pattern = match &*route.pattern {
            "/" if !prefix.is_empty() => prefix.into(),
            pattern => format!("{prefix}{pattern}"),
        };
        let (method, fallback) = (route.method.take(), route.fallback.take());
        if let Some(method) = method.as_ref().filter(|method| !is_token(method)) {
            return Err(Error::new(format!("{method:?} cannot be a method")).at(site));
        }
        let endpoint = self.endpoint(route, &pattern, outer);
        self.guard(&pattern, &endpoint);
        let position = *self.positions.entry(pattern::normal(&pattern)).or_insert_with(|| {
            self.patterns.push((pattern, Vec::new()));
            self.patterns.len() - 1
        });
        let (_, siblings) = &mut self.patterns[position];
        if let Some(earlier) = siblings.iter().find(|other| other.method == method) {
            let advice = "remove one, or give it another method";
            return Err(conflict(&endpoint, &earlier.endpoint, advice));
        }
        siblings.push(MethodRoute { method, endpoint, fallback });
        Ok(())
    }

    fn guard(&mut self, pattern: &str, endpoint: &Endpoint) {
        if endpoint.middleware.len() > self.app_middleware {
            self.guards.push(Rc::new(Guard::of_route(pattern, &endpoint.middleware)));
        }
    }

    fn endpoint(&self, route: Route, pattern: &str, middleware: &[Middleware]) -> Rc<Endpoint> {
        let label = Label::new(if pattern.is_empty() { "unmatched" } else { pattern });
        let info = RouteInfo {
            pattern: pattern.into(),
            label,
            site: route.handler.site,
            param_names: pattern::param_names(pattern),
            body_limit: route.body_limit.unwrap_or(self.limits.body_size),
            min_body_rate: route.min_body_rate.unwrap_or(self.limits.min_body_rate),
            middleware_reads_body: Rc::default(),
            cancels_on_disconnect: route.cancels_on_disconnect,
            streams_body: route.streams_body,
            takes_raw_body: route.takes_raw_body,
            allows_content_range: route.allows_content_range,
            timeout: route.timeout.unwrap_or(self.limits.handler_timeout),
            is_essential: route.is_essential,
            trusted_proxies: self.trusted_proxies.clone(),
            stats: LoopStats::current().route(label.text()),
        };
        Rc::new(Endpoint {
            route: Rc::new(info),
            middleware: [middleware, &route.middleware].concat(),
            shared_middleware: middleware.len(),
            handler: route.handler,
        })
    }

    fn insert_fallbacks(&self, table: &mut Table) {
        for (prefix, _, endpoint) in &self.fallbacks {
            let resource = Rc::new(self.uniform_resource(&format!("{prefix}/{{*rest}}"), endpoint));
            for pattern in pattern::at_and_under(&pattern::normal(prefix)) {
                // Inner routers come first, and so win where prefixes are the same.
                let _ = table.fallbacks.insert(pattern, resource.clone());
            }
        }
    }

    fn insert_resources(&self, table: &mut Table) -> Result<()> {
        let mut wildcards = Vec::new();
        for (pattern, routes) in &self.patterns {
            let normal = pattern::normal(pattern);
            let resource = Rc::new(self.resource(pattern, routes, table));
            if let Err(error) = table.resources.insert(&normal, resource.clone()) {
                return Err(self.explain(error, &routes[0].endpoint));
            }
            if let Some((before, _)) = normal.rsplit_once("{*") {
                wildcards.push((before.to_owned(), resource));
            } else if !normal.contains(['{', '}']) {
                table.fixed.insert(normal.into(), Resource::clone(&resource));
            }
        }
        for (before, resource) in wildcards {
            // A wildcard also matches nothing, unless another route has that path.
            let _ = table.resources.insert(before, resource);
        }
        Ok(())
    }

    fn explain(&self, error: matchit::InsertError, endpoint: &Endpoint) -> Error {
        if let matchit::InsertError::Conflict { with } = &error
            && let Some(&earlier) = self.positions.get(with)
        {
            let (_, routes) = &self.patterns[earlier];
            return conflict(endpoint, &routes[0].endpoint, "use the same parameters in both");
        }
        let doing = format!("bad route {}", endpoint.route.pattern);
        Error::new(error).context(doing).at(endpoint.handler.site)
    }

    /// A resource that has one endpoint for every method.
    fn uniform_resource(&self, pattern: &str, endpoint: &Rc<Endpoint>) -> Resource {
        let shape = Shape::of(pattern);
        let mut guards = Vec::new();
        let mut guards_of_slashes = Vec::new();
        let mut is_contested = false;
        if pattern.contains('{') {
            // A parameter is one name, so `/users/{id}` need not fear being taken for `/users/me`.
            let is_catch_all = pattern.contains("{*");
            for guard in &self.guards {
                if is_catch_all || guard.is_router() {
                    if guard.shape.may_outrank(&shape) {
                        guards.push(guard.clone());
                    }
                } else if guard.shape.up_to_last_fixed().may_outrank(&shape) {
                    guards_of_slashes.push(guard.clone());
                }
            }
            is_contested = !guards.is_empty()
                || self.fallbacks.iter().any(|(_, fallback, _)| fallback.may_outrank(&shape));
        }
        Resource {
            by_method: std::array::from_fn(|_| endpoint.clone()),
            by_name: Vec::new(),
            has_options_route: false,
            rank: shape.up_to_last_fixed().rank,
            guards_of_slashes,
            guards,
            is_contested,
        }
    }

    fn resource(&self, pattern: &str, routes: &[MethodRoute], table: &Table) -> Resource {
        let of = |name: Option<&str>| routes.iter().find(|route| route.method.as_deref() == name);
        let mut named = Vec::new();
        for MethodRoute { method, endpoint, .. } in routes {
            named.extend(method.as_deref().map(|name| (name, endpoint)));
        }
        if let (Some(get), None) = (of(Some("GET")), of(Some("HEAD"))) {
            named.push(("HEAD", &get.endpoint));
        }
        let has_options_route = of(Some("OPTIONS")).is_some();

        let fallback = connect_fallback(pattern, routes, table);
        let any = of(None).map(|route| route.endpoint.clone());
        let otherwise = any.or(fallback).unwrap_or_else(|| {
            let mut allowed = Vec::from_iter(named.iter().map(|&(name, _)| name));
            if !has_options_route {
                allowed.push("OPTIONS");
            }
            let Endpoint { middleware, shared_middleware, .. } = &*routes[0].endpoint;
            let route = not_allowed(allowed.join(", "));
            self.endpoint(route, pattern, &middleware[..*shared_middleware])
        });

        let mut resource = self.uniform_resource(pattern, &otherwise);
        resource.has_options_route = has_options_route;
        for (name, endpoint) in named {
            match Method::of(name) {
                Method::Other => resource.by_name.push((name.into(), endpoint.clone())),
                method => resource.by_method[method as usize] = endpoint.clone(),
            }
        }
        resource
    }
}

/// Tells a route that may lack what is asked for, as a folder of files may, which fallback covers
/// it. Returns that fallback, which also takes the methods that the route does not have.
fn connect_fallback(pattern: &str, routes: &[MethodRoute], table: &Table) -> Option<Rc<Endpoint>> {
    let (route, link) = routes.iter().find_map(|route| Some((route, route.fallback.as_ref()?)))?;
    let resource = table.fallbacks.at(&pattern::normal(pattern)).ok()?.value;
    let fallback = &resource.by_method[Method::Get as usize];
    link.connect(&route.endpoint, fallback);
    Some(fallback.clone())
}

fn not_allowed(allowed: String) -> Route {
    Route::new(None, "", move |req, res| match (req.method(), res.header("allow", &allowed)) {
        ("OPTIONS", res) => res.status(204).end(),
        (_, res) => res.fail(Error::with_status(405, "Method Not Allowed")),
    })
}

fn conflict(later: &Endpoint, earlier: &Endpoint, advice: &str) -> Error {
    let (site, pattern, other) =
        (earlier.handler.site, &later.route.pattern, &earlier.route.pattern);
    let place = format!("{}:{}", site.file(), site.line());
    Error::new(format!("the route {pattern} conflicts with {other} at {place}: {advice}"))
        .at(later.handler.site)
}
