use crate::{Request, Response};
use cookie::{Cookie, SameSite};

impl Request<'_> {
    /// A cookie's value, percent-decoded and without surrounding quotes.
    pub fn cookie(&self, name: &str) -> Option<String> {
        // Other software's cookies may be in any encoding, and must not hide this one.
        (self.header_values("cookie").map(String::from_utf8_lossy))
            .flat_map(|header| Cookie::split_parse_encoded(header).flatten())
            .find(|cookie| cookie.name() == name)
            .map(|cookie| cookie.value_trimmed().into())
    }
}

impl Response {
    /// Sets a cookie, whose name and value are percent-encoded.
    ///
    /// Unless it says otherwise it is `HttpOnly`, `Secure`, `SameSite=Lax` and for `Path=/`.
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
        cookie.set_http_only(cookie.http_only().unwrap_or(true));
        cookie.set_secure(cookie.secure().unwrap_or(true));
        cookie.set_same_site(cookie.same_site().unwrap_or(SameSite::Lax));
        if cookie.path().is_none() {
            cookie.set_path("/");
        }
        self.append_header("set-cookie", cookie.encoded().to_string())
    }

    /// Tells the client to forget a cookie. Give the path and domain that it was set with, if any.
    #[track_caller]
    #[must_use = "nothing is sent until `send` or the like is called"]
    pub fn remove_cookie<'c>(self, cookie: impl Into<Cookie<'c>>) -> Self {
        let mut cookie = cookie.into();
        cookie.make_removal();
        self.cookie(cookie)
    }
}
