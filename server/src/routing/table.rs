//! Finding the endpoint for a request.

use super::chain::Endpoint;
use super::guard::Guard;
use super::path;
use super::pattern::Rank;
use crate::http::Method;
use crate::http::RequestHead;
use crate::message::Params;
use foldhash::HashMap;
use std::borrow::Cow;
use std::rc::Rc;

/// An app's routers, flattened.
pub(crate) struct Table {
    /// Patterns with no parameter, which are found several times faster by hash than in the tree.
    pub(super) fixed: HashMap<Box<str>, Resource>,
    pub(super) resources: matchit::Router<Rc<Resource>>,
    pub(super) fallbacks: matchit::Router<Rc<Resource>>,
    pub(super) not_found: Rc<Endpoint>,
}

/// What one pattern does for each method.
#[derive(Clone)]
pub(super) struct Resource {
    pub by_method: [Rc<Endpoint>; Method::NAMES.len()],
    /// Routes for those that are [`Method::Other`].
    pub by_name: Vec<(String, Rc<Endpoint>)>,
    pub has_options_route: bool,
    pub rank: Rank,
    /// Those that may cover some of its paths, outermost first.
    pub guards: Vec<Rc<Guard>>,
    /// Those that concern it only if a parameter has an escaped slash, and so is not one name.
    pub guards_of_slashes: Vec<Rc<Guard>>,
    /// Whether it has guards, or a router's fallback may take some of its paths.
    pub is_contested: bool,
}

impl Resource {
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

    /// A preflight request runs the middleware of the route that it asks about, since that is where
    /// CORS may be set up. A route that was added for OPTIONS handles preflights by itself.
    fn endpoint_or_preflight(&self, head: &RequestHead) -> Rc<Endpoint> {
        let endpoint = self.endpoint(head.method, head.method_name);
        if head.method != Method::Options || self.has_options_route {
            return endpoint.clone();
        }
        let mut fields = head.fields.iter();
        let asked = fields.find(|it| it.name.eq_ignore_ascii_case("access-control-request-method"));
        let Some(asked) = asked.and_then(|field| str::from_utf8(field.value).ok()) else {
            return endpoint.clone();
        };
        Rc::new(endpoint.for_preflight_of(self.endpoint(Method::of(asked), asked)))
    }
}

/// Where a request goes.
pub(crate) struct Routed<'a> {
    pub endpoint: Rc<Endpoint>,
    /// The path in normal form.
    pub path: Cow<'a, str>,
    pub params: Params,
}

impl Table {
    /// The quick way for the usual request, whose path is in normal form and matches a route that
    /// nothing else has a claim on. For any other, call [`route`](Self::route).
    #[inline]
    pub fn find(&self, head: &RequestHead, params: &mut Params) -> Option<&Rc<Endpoint>> {
        let path = head.target.path(head.target_text);
        let resource = self.fixed.get(path).or_else(|| self.search(path, params))?;
        Some(resource.endpoint(head.method, head.method_name))
    }

    #[inline(never)]
    fn search(&self, path: &str, params: &mut Params) -> Option<&Resource> {
        let found = self.resources.at(path).ok()?;
        if found.value.is_contested {
            return None;
        }
        for (_, value) in found.params.iter() {
            // The rest of the path is the pattern's own text, which is in normal form.
            if !path::is_plain(value) {
                return None;
            }
            params.push(place_in(path, value));
        }
        Some(found.value)
    }

    /// Routes any request.
    pub fn route<'a>(&self, head: &RequestHead<'a>) -> Routed<'a> {
        let path = path::normalize(head.target.path(head.target_text));
        let mut params = Params::new();
        let endpoint = match self.most_specific(&path, &mut params) {
            Some(resource) => self.guarded(resource, head, &path, &mut params),
            None => self.not_found.clone(),
        };
        Routed { endpoint, path, params }
    }

    /// A router's fallback wins over a route only if its fixed prefix is longer.
    fn most_specific(&self, path: &str, params: &mut Params) -> Option<&Resource> {
        let fallback = self.fallbacks.at(path).ok().map(|found| &**found.value);
        let Ok(found) = self.resources.at(path) else { return fallback };
        if fallback.is_some_and(|fallback| fallback.rank > found.value.rank) {
            return fallback;
        }
        params.extend(found.params.iter().map(|(_, value)| place_in(path, value)));
        Some(found.value)
    }

    fn guarded(
        &self,
        resource: &Resource,
        head: &RequestHead,
        path: &str,
        params: &mut Params,
    ) -> Rc<Endpoint> {
        let mut endpoint = resource.endpoint_or_preflight(head);
        if ["%2F", "%5C"].iter().any(|slash| path.contains(slash))
            && let Some(loose) = path::loosen(path)
            && resource.guards_of_slashes.iter().any(|guard| guard.is_bypassed(&endpoint, &loose))
        {
            return self.not_found.clone();
        }
        if resource.guards.is_empty() {
            return endpoint;
        }
        let Some(loose_path) = path::loosen(path) else { return self.not_found.clone() };
        for guard in &resource.guards {
            endpoint = guard.extend(endpoint, path, params);
        }
        if resource.guards.iter().any(|guard| guard.is_bypassed(&endpoint, &loose_path)) {
            return self.not_found.clone();
        }
        endpoint
    }

    /// The endpoint under which requests that reach no route are counted.
    pub fn unmatched(&self) -> &Rc<Endpoint> {
        &self.not_found
    }
}

/// Where `part`, which is a slice of `path`, lies in it.
#[inline]
pub(super) fn place_in(path: &str, part: &str) -> (u32, u32) {
    let start = part.as_ptr().addr() - path.as_ptr().addr();
    (start as u32, (start + part.len()) as u32)
}
