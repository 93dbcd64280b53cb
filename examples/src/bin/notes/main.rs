//! Notes: a JSON API on SQLite, with attachments, a live page, metrics and a graceful shutdown.
//!
//!     cargo run --release --bin notes
//!
//! | variable | meaning | default |
//! | --- | --- | --- |
//! | `PORT`, `ADMIN_PORT` | ports on 127.0.0.1 | 8080, and any that is free |
//! | `NOTES_DIR` | where the notes are kept | `notes-data` |
//! | `NOTES_TOKEN` | what a client must send to change them | a random one, which is printed |

mod api;
mod store;

use rondel::admin::Admin;
use rondel::{App, Files, Result, middleware};
use std::env::var;
use store::Store;

fn main() -> Result<()> {
    let port = |name, default| var(name).map_or(Ok(default), |port| port.parse());
    let store = Store::open(var("NOTES_DIR").unwrap_or("notes-data".into()).as_ref())?;
    let given_token = var("NOTES_TOKEN").ok().filter(|token| !token.is_empty());
    let token = given_token.clone().map_or_else(store::random_name, Ok)?;

    let mut app = App::new();
    app.wrap(middleware::compression());
    app.on_error(|failure, res| res.json(&serde_json::json!({ "error": failure.message() })));
    let notes = api::routes(&app, store, token.clone())?;
    app.nest("/notes", notes);
    app.files("/", Files::new(concat!(env!("CARGO_MANIFEST_DIR"), "/public/notes"))?);
    app.metrics("/metrics");

    let address = app.listen(("127.0.0.1", port("PORT", 8080)?))?.local_addr()?;
    let admin = Admin::new().listen(port("ADMIN_PORT", 0)?)?;
    println!("Notes        http://{address}");
    println!("Loop health  http://{admin}");
    println!("Token        {}", if given_token.is_some() { "from NOTES_TOKEN" } else { &token });
    println!("Load it      wrk -t1 -c64 -d10s http://{address}/notes");
    rondel::run()
}
