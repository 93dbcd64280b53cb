//! Reading and setting cookies.

use crate::message::latin1;
use crate::{Request, Response};
use cookie::{Cookie, SameSite};
use rondel_reactor::log;
use std::borrow::Cow;
use std::panic::Location;
use std::sync::Once;

impl Request<'_> {
    /// A cookie's value, percent-decoded and without surrounding quotes. Other software may not have
    /// encoded its cookies, so a value that does not decode is given as it is.
    pub fn cookie(&self, name: &str) -> Option<String> {
        let mut pairs = self.header_values("cookie").flat_map(|all| all.split(|&it| it == b';'));
        pairs.find_map(|pair| {
            let pair = str::from_utf8(pair).map_or_else(|_| latin1(pair).into(), Cow::from);
            let cookie = Cookie::parse_encoded(&*pair).or_else(|_| Cookie::parse(&*pair)).ok()?;
            (cookie.name() == name).then(|| cookie.value_trimmed().into())
        })
    }

    /// A response can outlive its request, and its cookies depend on the scheme.
    #[inline(never)]
    pub(crate) fn note_scheme(&self) {
        self.exchange().is_https.set(self.scheme() == "https");
    }
}

impl Response {
    /// Sets a cookie, whose name and value are percent-encoded.
    ///
    /// Unless it says otherwise it is `HttpOnly`, `Secure`, `SameSite=Lax` and for `Path=/`. Browsers
    /// ignore a `Secure` cookie that comes over plain HTTP, so the first such one is logged.
    ///
    /// ```
    /// use rondel::Cookie;
    ///
    /// # let mut app = rondel::App::new();
    /// app.get("/", |_req, res| {
    ///     let theme = Cookie::build(("theme", "dark")).http_only(false).permanent();
    ///     res.cookie(("session", "abc")).cookie(theme).end();
    /// });
    /// ```
    #[track_caller]
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn cookie<'c>(self, cookie: impl Into<Cookie<'c>>) -> Self {
        let mut cookie = cookie.into();
        let is_secure = cookie.secure().unwrap_or(true);
        if is_secure && !self.exchange.is_https.get() {
            hint_at_plain_http(cookie.name(), Location::caller());
        }
        cookie.set_secure(is_secure);
        self.set_cookie(cookie)
    }

    /// Tells the client to forget a cookie. Give the path and domain that it was set with, if any.
    #[track_caller]
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn remove_cookie<'c>(self, cookie: impl Into<Cookie<'c>>) -> Self {
        let mut cookie = cookie.into();
        cookie.make_removal();
        // Over plain HTTP a browser would ignore a `Secure` removal, and keep the cookie.
        cookie.set_secure(self.exchange.is_https.get() || must_be_secure(&cookie));
        self.set_cookie(cookie)
    }

    #[track_caller]
    fn set_cookie(self, mut cookie: Cookie) -> Self {
        cookie.set_http_only(cookie.http_only().unwrap_or(true));
        cookie.set_same_site(cookie.same_site().unwrap_or(SameSite::Lax));
        if cookie.path().is_none() {
            cookie.set_path("/");
        }
        self.append_header("set-cookie", cookie.encoded().to_string())
    }
}

/// Whether browsers refuse this cookie unless it is `Secure`.
fn must_be_secure(cookie: &Cookie) -> bool {
    let name = cookie.name().to_ascii_lowercase();
    ["__host-", "__secure-", "__http-"].iter().any(|prefix| name.starts_with(prefix))
        || cookie.same_site() == Some(SameSite::None)
        || cookie.partitioned() == Some(true)
}

fn hint_at_plain_http(name: &str, site: &Location) {
    static HINT: Once = Once::new();
    HINT.call_once(|| {
        log::warn(format_args!(
            "the cookie {name:?}, set at {site}, is Secure, and browsers ignore such a cookie over \
             plain HTTP: use HTTPS, call `trust_proxy` if a proxy provides it, or set `secure(false)`"
        ));
    });
}
