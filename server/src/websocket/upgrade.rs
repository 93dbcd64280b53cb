//! The opening handshake (RFC 6455 4.2).

use super::WebSocket;
use super::driver::Driver;
use crate::http::{is_token, list};
use crate::input::origin::{checked_origins, is_same_origin};
use crate::proto::websocket::Settings;
use crate::transport::Upgraded;
use crate::{Error, Request, Response, Result};
use rondel_reactor::origin::Context;
use std::time::Duration;

/// How requests become WebSockets, where [`Response::websocket`]'s defaults will not do.
///
/// ```
/// use rondel::websocket::Upgrade;
///
/// let upgrade = Upgrade::new()
///     .protocols(["chat.v2", "chat.v1"])
///     .allow_origins(["https://app.example"])
///     .message_size(4 << 10);
///
/// let mut app = rondel::App::new();
/// app.get("/chat", move |req, res| {
///     let socket = upgrade.accept(req, res)?;
///     socket.send(format!("speaking {:?}", socket.protocol()));
///     Ok(())
/// });
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct Upgrade {
    protocols: Vec<String>,
    /// Those besides the request's own; `None` for any.
    origins: Option<Vec<String>>,
    settings: Settings,
}

impl Default for Upgrade {
    fn default() -> Self {
        let (ping_after, idle_timeout) = (Duration::from_secs(30), Duration::from_secs(60));
        let settings = Settings { message_size: 1 << 20, ping_after, idle_timeout };
        Self { protocols: Vec::new(), origins: Some(Vec::new()), settings }
    }
}

impl Upgrade {
    /// The defaults.
    pub fn new() -> Self {
        Self::default()
    }

    /// The subprotocols that are spoken, best first. A client that offers none of them is accepted
    /// with [none](WebSocket::protocol).
    ///
    /// # Panics
    /// If a name has a space, a comma or the like.
    #[track_caller]
    pub fn protocols<S: Into<String>>(self, names: impl IntoIterator<Item = S>) -> Self {
        let protocols = Vec::from_iter(names.into_iter().map(Into::into));
        if let Some(name) = protocols.iter().find(|name| !is_token(name)) {
            panic!("{name:?} cannot be a subprotocol: give each name alone, such as \"chat.v1\"");
        }
        Self { protocols, ..self }
    }

    /// Lets pages of these origins connect, such as `https://app.example`.
    ///
    /// A browser sends a site's cookies whichever page asks, so by default only the site's own
    /// pages may. Clients that are not browsers send no `Origin`, and are let in.
    ///
    /// # Panics
    /// If one is not an origin.
    #[track_caller]
    pub fn allow_origins<S: AsRef<str>>(self, origins: impl IntoIterator<Item = S>) -> Self {
        Self { origins: Some(checked_origins(origins, "allow_any_origin")), ..self }
    }

    /// Lets any page connect, which is safe only if cookies and the client's address grant nothing.
    pub fn allow_any_origin(self) -> Self {
        Self { origins: None, ..self }
    }

    /// The largest message that a client may send: 1 MiB unless set. A larger one closes with 1009.
    pub fn message_size(mut self, bytes: usize) -> Self {
        self.settings.message_size = bytes;
        self
    }

    /// How long a client may be silent before it is pinged: 30 s unless set.
    pub fn ping_after(mut self, silence: Duration) -> Self {
        self.settings.ping_after = silence;
        self
    }

    /// How long a client may be silent, pongs included, before it is dropped: 60 s unless set.
    pub fn idle_timeout(mut self, silence: Duration) -> Self {
        self.settings.idle_timeout = silence;
        self
    }

    /// Answers with 101. The socket can be used at once; if the answer is never sent, as when the
    /// handler then fails, it closes with 1006.
    ///
    /// # Errors
    /// 426 or 400 if the request is not a WebSocket's; 403 if it is from another site's page.
    #[track_caller]
    pub fn accept(&self, req: &Request, res: Response) -> Result<WebSocket> {
        let members = |name| req.header_values(name).flat_map(list);
        let res = res.header("connection", "upgrade").header("upgrade", "websocket");
        let asks = members("upgrade").any(|name| name.eq_ignore_ascii_case(b"websocket"));
        if !asks || !res.may_upgrade() || req.header("sec-websocket-version") != Some("13") {
            drop(res.header("sec-websocket-version", "13"));
            return Err(Error::with_status(426, "this route takes only WebSockets, of version 13"));
        }
        let is_key = |key: &&str| {
            data_encoding::BASE64.decode(key.as_bytes()).is_ok_and(|key| key.len() == 16)
        };
        let Some(key) = req.header("sec-websocket-key").filter(is_key) else {
            return Err(Error::with_status(400, "Sec-WebSocket-Key must be 16 bytes in base 64"));
        };
        self.check_origin(req)?;

        let is_offered =
            |name: &&str| members("sec-websocket-protocol").any(|it| it == name.as_bytes());
        let protocol = self.protocols.iter().map(String::as_str).find(is_offered);
        let socket = WebSocket::new(Context { label: req.route_info().label, owner: 0 }, protocol);
        let accept = tungstenite::handshake::derive_accept_key(key.as_bytes());
        let fields = [("sec-websocket-accept", &*accept)];
        let fields =
            fields.into_iter().chain(protocol.map(|name| ("sec-websocket-protocol", name)));
        res.upgrade(fields, Upgraded::wrap(Driver::new(socket.clone(), self.settings)));
        Ok(socket)
    }

    #[track_caller]
    fn check_origin(&self, req: &Request) -> Result<()> {
        let (Some(allowed), Some(origin)) = (&self.origins, req.header_values("origin").next())
        else {
            return Ok(());
        };
        let (origin, host) = (String::from_utf8_lossy(origin), req.host().unwrap_or_default());
        if is_same_origin(&origin, req) || allowed.iter().any(|it| it.eq_ignore_ascii_case(&origin))
        {
            return Ok(());
        }
        let advice = "name it in `Upgrade::allow_origins`";
        Err(Error::with_status(
            403,
            format!("a page of {origin} may not connect to {host}: {advice}"),
        ))
    }
}

impl Response {
    /// Makes the request a WebSocket, as [`Upgrade::accept`] does with its defaults.
    #[track_caller]
    pub fn websocket(self, request: &Request) -> Result<WebSocket> {
        Upgrade::new().accept(request, self)
    }
}
