//! The README's first program.

use rondel::{App, set_immediate};

#[derive(serde::Serialize)]
struct Greeting {
    hello: String,
    visit: u64,
}

fn main() -> rondel::Result<()> {
    let mut app = App::new();
    let visits = app.state(0); // a Copy handle: no Arc, no Mutex

    app.get("/", |_req, res| res.send("Hello, World!"));
    app.get("/hello/{name}", move |req, res| {
        let hello = req.param("name")?;
        visits.with(|visits| *visits += 1);
        set_immediate(move || res.json(&Greeting { hello, visit: visits.get() }));
        Ok(())
    });

    app.metrics("/metrics");
    app.listen("127.0.0.1:8080")?;
    rondel::run()
}
