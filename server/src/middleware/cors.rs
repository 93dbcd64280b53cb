//! Letting pages of other origins call the server.

use crate::input::origin::checked_origins;
use crate::{Error, Next, Request, Response, Result};
use std::time::Duration;

/// Lets pages of other origins call the routes that it wraps.
///
/// Put it ahead of middleware that checks credentials, since a preflight request has none.
///
/// ```
/// # let mut app = rondel::App::new();
/// let cors = rondel::middleware::Cors::allow(["https://app.example"]);
/// app.wrap(cors.credentials().expose(["x-request-id"]).middleware());
/// ```
#[derive(Clone, Debug)]
pub struct Cors {
    /// `None` for any.
    origins: Option<Vec<String>>,
    credentials: bool,
    exposed: String,
    max_age: Duration,
}

impl Cors {
    /// Allows these origins to use any method and header.
    ///
    /// # Panics
    /// If one is not a scheme and a host, with perhaps a port.
    #[track_caller]
    pub fn allow<S: AsRef<str>>(origins: impl IntoIterator<Item = S>) -> Self {
        Self { origins: Some(checked_origins(origins, "Cors::allow_any")), ..Self::allow_any() }
    }

    /// Allows every origin, without credentials.
    pub fn allow_any() -> Self {
        Self {
            origins: None,
            credentials: false,
            exposed: String::new(),
            max_age: Duration::from_secs(600),
        }
    }

    /// Lets those pages send cookies.
    ///
    /// # Panics
    /// With [`allow_any`](Self::allow_any), where every site could then act as the user.
    #[track_caller]
    #[must_use]
    pub fn credentials(self) -> Self {
        assert!(self.origins.is_some(), "credentials need named origins: use `Cors::allow`");
        Self { credentials: true, ..self }
    }

    /// Lets those pages read these response headers.
    #[must_use]
    pub fn expose<'a>(self, headers: impl IntoIterator<Item = &'a str>) -> Self {
        Self { exposed: Vec::from_iter(headers).join(", "), ..self }
    }

    /// Sets how long a browser may keep the answer to a preflight: 10 minutes unless set.
    #[must_use]
    pub fn max_age(self, max_age: Duration) -> Self {
        Self { max_age, ..self }
    }

    /// The middleware.
    pub fn middleware(self) -> impl Fn(&Request, Response, Next) -> Result<()> {
        move |req, mut res, next| {
            if self.origins.is_some() {
                // In a hook, so that a handler's own `Vary` cannot replace it.
                res.on_send(|reply| reply.vary("origin"));
            }
            let allowed = self.allowed(req.header("origin"));
            if let Some(origin) = allowed {
                res = res.header("access-control-allow-origin", origin);
                if self.credentials {
                    res = res.header("access-control-allow-credentials", "true");
                }
                if !self.exposed.is_empty() {
                    res = res.header("access-control-expose-headers", &self.exposed);
                }
            }
            match req.header("access-control-request-method").filter(|_| req.method() == "OPTIONS")
            {
                None => next.run(req, res),
                Some(method) if allowed.is_some() => self.answer_preflight(method, req, res),
                Some(_) => return Err(Error::with_status(403, "this origin is not allowed")),
            }
            Ok(())
        }
    }

    fn allowed<'a>(&self, origin: Option<&'a str>) -> Option<&'a str> {
        let Some(origins) = &self.origins else { return Some("*") };
        origin.filter(|origin| origins.iter().any(|allowed| allowed.eq_ignore_ascii_case(origin)))
    }

    fn answer_preflight(&self, method: &str, req: &Request, mut res: Response) {
        if let Some(headers) = req.header("access-control-request-headers") {
            res = res.header("access-control-allow-headers", headers);
        }
        res.status(204)
            .header("access-control-allow-methods", method)
            .header("access-control-max-age", self.max_age.as_secs().to_string())
            .header("vary", "access-control-request-method, access-control-request-headers")
            .end();
    }
}
