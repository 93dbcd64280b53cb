//! Keeps a less specific route from being a way round middleware.
//!
//! Middleware on `/admin` may be all that protects it. A wildcard that serves files or forwards
//! requests matches `/admin/x` as well, and also `//admin/x`, which its file system or its upstream
//! takes for the same.

use super::chain::{Endpoint, Middleware};
use super::path::loosen;
use super::pattern::{self, Shape};
use crate::message::{Params, RouteInfo};
use std::rc::Rc;

/// A part of the app's paths, with the middleware that is around it.
pub(super) struct Guard {
    pub shape: Shape,
    pub middleware: Vec<Middleware>,
    /// Present for a router's prefix.
    prefix: Option<Prefix>,
    loose_paths: matchit::Router<()>,
}

struct Prefix {
    paths: matchit::Router<()>,
    param_names: Box<[Box<str>]>,
}

impl Guard {
    /// For a router, whose middleware runs for every path under its prefix.
    pub fn of_router(prefix: &str, middleware: &[Middleware]) -> Self {
        let paths = matcher(pattern::at_and_under(&pattern::normal(prefix)));
        Self {
            shape: Shape::of(prefix).up_to_last_fixed(),
            prefix: Some(Prefix { paths, param_names: pattern::param_names(prefix) }),
            ..Self::of_route(&format!("{prefix}/{{*rest}}"), middleware)
        }
    }

    pub fn of_route(pattern: &str, middleware: &[Middleware]) -> Self {
        let loose = loosen(pattern).unwrap_or_default();
        let mut shape = Shape::of(pattern);
        let mut patterns = vec![loose.clone()];
        // A wildcard also matches nothing, and a folder's path also gives its index.
        if let Some((before, _)) = loose.rsplit_once("/{*") {
            patterns.push(before.into());
        } else if let Some(folder) = loose.strip_suffix("/index.html") {
            patterns.push(folder.into());
            if shape.fixed_prefix == loose {
                shape.fixed_prefix = folder.into();
            }
        }
        Self { shape, middleware: middleware.into(), prefix: None, loose_paths: matcher(patterns) }
    }

    pub fn is_router(&self) -> bool {
        self.prefix.is_some()
    }

    /// Puts the middleware around `endpoint` if `path` is under the router's prefix. The prefix's
    /// parameters are added, since the middleware may read them.
    pub fn extend(&self, endpoint: Rc<Endpoint>, path: &str, params: &mut Params) -> Rc<Endpoint> {
        let Some(prefix) = &self.prefix else { return endpoint };
        let Ok(found) = prefix.paths.at(path) else { return endpoint };
        let mut extended = endpoint.also_inside(&self.middleware);
        if !prefix.param_names.is_empty() {
            let own = found.params.iter().take(prefix.param_names.len());
            params.insert_many(0, own.map(|(_, value)| super::table::place_in(path, value)));
            let param_names = [&*prefix.param_names, &*endpoint.route.param_names].concat().into();
            extended.route =
                Rc::new(RouteInfo { param_names, ..RouteInfo::clone(&endpoint.route) });
        }
        Rc::new(extended)
    }

    /// Whether `endpoint` would let a request with this loose path past the middleware.
    pub fn is_bypassed(&self, endpoint: &Endpoint, loose_path: &str) -> bool {
        loose_path.starts_with(&self.shape.fixed_prefix)
            && self.loose_paths.at(loose_path).is_ok()
            && !endpoint.has_all(&self.middleware)
    }
}

fn matcher(patterns: impl IntoIterator<Item = String>) -> matchit::Router<()> {
    let mut matcher = matchit::Router::new();
    for pattern in patterns {
        // A bad pattern is reported when its route is added to the table.
        let _ = matcher.insert(pattern, ());
    }
    matcher
}
