//! WebSocket (RFC 6455), from an ordinary route and after its middleware.
//!
//! ```
//! use rondel::websocket::Topics;
//!
//! static ROOMS: Topics = Topics::new();
//!
//! let mut app = rondel::App::new();
//! app.get("/echo", |req, res| {
//!     res.websocket(req)?.on_message(|socket, message| {
//!         socket.send(message);
//!     });
//!     Ok(())
//! });
//! app.get("/rooms/{room}", |req, res| {
//!     let room: String = req.param("room")?;
//!     let socket = res.websocket(req)?;
//!     ROOMS.subscribe(&room, &socket);
//!     socket.on_message(move |_socket, message| ROOMS.publish(&room, message));
//!     Ok(())
//! });
//! ```

mod driver;
mod early;
mod json;
mod socket;
mod topics;
mod upgrade;

pub use crate::proto::websocket::{Close, Message};
pub use socket::{SocketEvent, WebSocket};
pub use topics::Topics;
pub use upgrade::Upgrade;
