//! Chat rooms over WebSocket, on every core.
//!
//!     cargo run --release --bin chat
//!
//! `PORT` changes its port.

use rondel::net::Bound;
use rondel::websocket::{Message, SocketEvent, Topics, Upgrade};
use rondel::{App, Error, Files, Request, Response, Result};
use serde::Serialize;

static ROOMS: Topics = Topics::new();

#[derive(Serialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
enum Happening<'a> {
    Joined { name: &'a str },
    Said { name: &'a str, text: &'a str },
    Left { name: &'a str },
}

fn tell(room: &str, happening: Happening) -> Result<()> {
    ROOMS.publish(room, Message::from_json(&happening)?);
    Ok(())
}

fn join(req: &Request, res: Response) -> Result<()> {
    let (room, name): (String, String) =
        (req.param("room")?, req.query_value("name").unwrap_or_default().into());
    if !(1..=40).contains(&name.chars().count()) {
        return Err(Error::with_status(400, "give a `name` of 1 to 40 characters"));
    }
    let socket = Upgrade::new().message_size(4 << 10).accept(req, res)?;
    ROOMS.subscribe(&room, &socket);
    tell(&room, Happening::Joined { name: &name })?;
    socket.on_event(move |_socket, event| match event {
        SocketEvent::Message(message) => {
            tell(&room, Happening::Said { name: &name, text: message.text()? })
        }
        SocketEvent::Closed(_) => tell(&room, Happening::Left { name: &name }),
    });
    Ok(())
}

fn main() -> Result<()> {
    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let socket = Bound::tcp(("127.0.0.1", port))?;
    println!("Open http://{}/?room=lobby&name=you in two windows", socket.local_addr()?);
    rondel::run_loops(std::thread::available_parallelism()?.get(), socket, || {
        let mut app = App::new();
        app.get("/rooms/{room}", join);
        app.files("/", Files::new(concat!(env!("CARGO_MANIFEST_DIR"), "/public/chat"))?);
        app.metrics("/metrics");
        Ok(app)
    })
}
