//! A TCP echo server, on the reactor alone. It reads no faster than its client does.
//!
//!     cargo run --bin echo
//!
//! `PORT` changes its port.

use rondel::reactor::{Result, net, on_error, run};

fn main() -> Result<()> {
    let port = std::env::var("PORT").map_or(Ok(7000), |port| port.parse())?;
    let listener = net::listen(("127.0.0.1", port), |stream| {
        stream.connection.on_error(|error| eprintln!("a connection failed: {error}"));
        stream.reader.pipe(stream.writer);
    })?;
    println!("Echoing on {}", listener.local_addr()?);
    on_error(|error, origin| eprintln!("{origin} failed: {error:?}"));
    run()
}
