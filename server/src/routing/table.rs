//! Routers, flattened and checked at start-up.

use super::chain::{Endpoint, Middleware};
use super::router::{Nested, Route, Router};
use crate::codec::{Method, is_token};
use crate::message::{Params, RouteInfo};
use crate::metrics::LoopStats;
use crate::{Error, Limits, Result};
use foldhash::HashMap;
use ipnet::IpNet;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use rondel_reactor::origin::Label;

use std::panic::Location;
use std::rc::Rc;

pub(crate) struct Table {
    /// Patterns with no parameter, which are found several times faster by hash than in the tree.
    fixed: HashMap<Box<str>, Resource>,
    resources: matchit::Router<Rc<Resource>>,
    fallbacks: matchit::Router<Rc<Resource>>,
    not_found: Rc<Endpoint>,
}

/// What one pattern does for each method.
#[derive(Clone)]
struct Resource {
    by_method: [Rc<Endpoint>; Method::NAMES.len()],
    /// Routes for those that are [`Method::Other`].
    by_name: Vec<(String, Rc<Endpoint>)>,
}

impl Resource {
    fn of(endpoint: &Rc<Endpoint>) -> Self {
        Self { by_method: std::array::from_fn(|_| endpoint.clone()), by_name: Vec::new() }
    }

    #[inline]
    fn endpoint(&self, method: Method, name: &str) -> &Rc<Endpoint> {
        match method {
            Method::Other
                if let Some((_, named)) = self.by_name.iter().find(|(it, _)| it == name) =>
            {
                named
            }
            _ => &self.by_method[method as usize],
        }
    }
}

impl Table {
    pub fn new(
        router: Router,
        limits: &Limits,
        trusted_proxies: Rc<[(IpNet, crate::ProxyHeaders)]>,
    ) -> Result<Self> {
        let mut builder = Builder {
            limits,
            trusted_proxies,
            patterns: Vec::new(),
            positions: HashMap::default(),
            fallbacks: Vec::new(),
        };
        let not_found = Route::new(None, "", |_, _| Err(Error::with_status(404, "Not Found")));
        let not_found = builder.endpoint(not_found, "", &router.middleware);
        builder.add(router, "", &[])?;
        let mut fixed = HashMap::default();
        let (resources, fallbacks) = (builder.resources(&mut fixed)?, builder.fallbacks());
        Ok(Self { fixed, resources, fallbacks, not_found })
    }

    #[inline]
    pub fn find(
        &self,
        method: Method,
        name: &str,
        path: &str,
        params: &mut Params,
    ) -> &Rc<Endpoint> {
        match self.fixed.get(path).or_else(|| self.search(path, params)) {
            Some(resource) => resource.endpoint(method, name),
            None => &self.not_found,
        }
    }

    #[inline(never)]
    fn search(&self, path: &str, params: &mut Params) -> Option<&Resource> {
        let found = match self.resources.at(path) {
            Ok(found) => found,
            Err(_) if let Some(path) = with_upper_case_escapes(path) => {
                return self.search(&path, params);
            }
            Err(_) => return self.fallbacks.at(path).ok().map(|found| &**found.value),
        };
        for (_, value) in found.params.iter() {
            let start = value.as_ptr().addr() - path.as_ptr().addr();
            params.push((start as u32, (start + value.len()) as u32));
        }
        Some(found.value)
    }

    /// The endpoint under which requests that reach no route are counted.
    pub fn unmatched(&self) -> &Rc<Endpoint> {
        &self.not_found
    }
}

/// A route under its method; `None` is any.
type MethodRoute = (Option<String>, Rc<Endpoint>);

struct Builder<'a> {
    limits: &'a Limits,
    trusted_proxies: Rc<[(IpNet, crate::ProxyHeaders)]>,
    /// In the order of adding, so that a conflict is blamed on the later route.
    patterns: Vec<(String, Vec<MethodRoute>)>,
    positions: HashMap<String, usize>,
    fallbacks: Vec<(String, Rc<Endpoint>)>,
}

impl Builder<'_> {
    fn add(&mut self, router: Router, prefix: &str, outer: &[Middleware]) -> Result<()> {
        let middleware = [outer, &router.middleware].concat();
        for mut route in router.routes {
            let site = route.handler.site;
            check_pattern(&route.pattern, site)?;
            let pattern = match &*route.pattern {
                "/" if !prefix.is_empty() => prefix.into(),
                pattern => format!("{prefix}{pattern}"),
            };
            let method = route.method.take();
            if let Some(method) = method.as_ref().filter(|method| !is_token(method)) {
                return Err(Error::new(format!("{method:?} cannot be a method")).at(site));
            }
            let endpoint = self.endpoint(route, &pattern, &middleware);
            let position = *self.positions.entry(pattern.clone()).or_insert_with(|| {
                self.patterns.push((pattern, Vec::new()));
                self.patterns.len() - 1
            });
            let (_, siblings) = &mut self.patterns[position];
            if let Some((_, earlier)) = siblings.iter().find(|(other, _)| *other == method) {
                return Err(conflict(&endpoint, earlier, "remove one, or give it another method"));
            }
            siblings.push((method, endpoint));
        }
        for Nested { prefix: inner, router, site } in router.nested {
            check_pattern(&inner, site)?;
            self.add(router, &format!("{prefix}{}", inner.trim_end_matches('/')), &middleware)?;
        }
        if let Some(route) = router.fallback {
            let endpoint = self.endpoint(route, "", &middleware);
            self.fallbacks.push((prefix.into(), endpoint));
        }
        Ok(())
    }

    fn endpoint(&self, route: Route, pattern: &str, middleware: &[Middleware]) -> Rc<Endpoint> {
        let unescaped = pattern.replace("{{", "");
        let names = unescaped.split('{').skip(1).filter_map(|rest| rest.split('}').next());
        let label = Label::new(if pattern.is_empty() { "unmatched" } else { pattern });
        let info = RouteInfo {
            pattern: pattern.into(),
            label,
            site: route.handler.site,
            param_names: names.map(|name| name.trim_start_matches('*').into()).collect(),
            body_limit: route.body_limit.unwrap_or(self.limits.body_size),
            streams_body: route.streams_body,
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

    fn resources(
        &self,
        fixed: &mut HashMap<Box<str>, Resource>,
    ) -> Result<matchit::Router<Rc<Resource>>> {
        let mut resources = matchit::Router::new();
        let mut wildcards = Vec::new();
        for (pattern, routes) in &self.patterns {
            let (resource, first) = (Rc::new(self.resource(pattern, routes)), &routes[0].1);
            resources.insert(as_sent(pattern), resource.clone()).map_err(|error| {
                let earlier = match &error {
                    matchit::InsertError::Conflict { with } => self.positions.get(with),
                    _ => None,
                };
                match earlier {
                    Some(&earlier) => conflict(
                        first,
                        &self.patterns[earlier].1[0].1,
                        "use the same parameters in both",
                    ),
                    None => Error::new(error)
                        .context(format!("bad route {pattern}"))
                        .at(first.handler.site),
                }
            })?;
            if !pattern.contains(['{', '}']) {
                fixed.insert(as_sent(pattern).into(), Resource::clone(&resource));
            }
            wildcards
                .extend(pattern.rsplit_once("{*").map(|(before, _)| (as_sent(before), resource)));
        }
        for (before, resource) in wildcards {
            // A wildcard also matches nothing, unless another route has that path.
            let _ = resources.insert(before, resource);
        }
        Ok(resources)
    }

    fn resource(&self, pattern: &str, routes: &[MethodRoute]) -> Resource {
        let of = |name: Option<&str>| routes.iter().find(|(method, _)| method.as_deref() == name);
        let head = of(Some("GET")).filter(|_| of(Some("HEAD")).is_none());
        let named: Vec<_> = (routes.iter())
            .filter_map(|(method, endpoint)| Some((method.as_deref()?, endpoint)))
            .chain(head.map(|(_, endpoint)| ("HEAD", endpoint)))
            .collect();
        let otherwise = of(None).map(|(_, endpoint)| endpoint.clone()).unwrap_or_else(|| {
            let mut allowed: Vec<_> = named.iter().map(|&(name, _)| name).collect();
            allowed.extend(of(Some("OPTIONS")).is_none().then_some("OPTIONS"));
            // Inside its router's middleware, so that CORS sees preflight requests.
            let Endpoint { middleware, shared_middleware, .. } = &*routes[0].1;
            self.endpoint(
                not_allowed(allowed.join(", ")),
                pattern,
                &middleware[..*shared_middleware],
            )
        });
        let mut resource = Resource::of(&otherwise);
        for (name, endpoint) in named {
            match Method::of(name) {
                Method::Other => resource.by_name.push((name.into(), endpoint.clone())),
                method => resource.by_method[method as usize] = endpoint.clone(),
            }
        }
        resource
    }

    fn fallbacks(&self) -> matchit::Router<Rc<Resource>> {
        let mut fallbacks = matchit::Router::new();
        for (prefix, endpoint) in &self.fallbacks {
            let resource = Rc::new(Resource::of(endpoint));
            for rest in ["", "/", "/{*rest}"] {
                // Inner routers come first, and so win where prefixes are the same.
                let _ = fallbacks.insert(as_sent(prefix) + rest, resource.clone());
            }
        }
        fallbacks
    }
}

fn not_allowed(allowed: String) -> Route {
    Route::new(None, "", move |req, res| match (req.method(), res.header("allow", &allowed)) {
        ("OPTIONS", res) => res.status(204).end(),
        (_, res) => res.fail(Error::with_status(405, "Method Not Allowed")),
    })
}

/// A pattern as clients send it. Paths are matched before they are decoded.
fn as_sent(pattern: &str) -> String {
    const ENCODED: &AsciiSet = &CONTROLS.add(b' ');
    utf8_percent_encode(pattern, ENCODED).to_string()
}

/// The path with its escapes as patterns have them, unless they already are.
fn with_upper_case_escapes(path: &str) -> Option<String> {
    let mut upper = path.contains('%').then(|| path.to_owned())?;
    for (index, _) in path.match_indices('%') {
        upper.get_mut(index + 1..index + 3).map(str::make_ascii_uppercase);
    }
    (upper != path).then_some(upper)
}

fn check_pattern(pattern: &str, site: &'static Location<'static>) -> Result<()> {
    let advice = if !pattern.starts_with('/') {
        "begin it with `/`"
    } else if pattern.contains("/:") || pattern.contains("/*") {
        "write a parameter as `{name}` and a wildcard as `{*name}`"
    } else if pattern.contains(['?', '#']) {
        "a pattern has only the path; read the query with `req.query()`"
    } else {
        return Ok(());
    };
    Err(Error::new(format!("bad route {pattern:?}: {advice}")).at(site))
}

fn conflict(later: &Endpoint, earlier: &Endpoint, advice: &str) -> Error {
    let (site, pattern, other) =
        (earlier.handler.site, &later.route.pattern, &earlier.route.pattern);
    let place = format!("{}:{}", site.file(), site.line());
    Error::new(format!("the route {pattern} conflicts with {other} at {place}: {advice}"))
        .at(later.handler.site)
}
