//! A to-do list as a JSON API, with changes sent as events, a pool job, and loop health.
//!
//!     cargo run --release --bin todos
//!
//! `PORT` and `ADMIN_PORT` change its ports.

use rondel::admin::Admin;
use rondel::{App, Broadcast, Error, Event, Result, offload};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Deserialize, Serialize)]
struct Todo {
    title: String,
    #[serde(default)]
    done: bool,
}

fn app() -> App {
    let mut app = App::new();
    let todos = app.state(BTreeMap::<u64, Todo>::new());
    let last_id = app.state(0);
    let changes = app.state(Broadcast::new());

    app.get("/", |_req, res| res.send("Try /todos, /changes, /primes/1000000 or /metrics\n"));

    app.get("/todos", move |_req, res| todos.with(|todos| res.json(todos)));

    app.post("/todos", move |req, res| {
        let (id, todo): (u64, Todo) = (last_id.get() + 1, req.json()?);
        last_id.set(id);
        changes.get().send(Event::json(&todo)?.name("added").id(&id.to_string()));
        res.status(201).header("location", format!("/todos/{id}")).json(&todo);
        todos.with(|todos| todos.insert(id, todo));
        Ok(())
    });

    app.get("/todos/{id}", move |req, res| {
        let id = req.param("id")?;
        let sent = todos.with(|todos| todos.get(&id).map(|todo| res.json(todo)));
        sent.ok_or_else(|| Error::with_status(404, "no such to-do"))
    });

    app.get("/changes", move |_req, res| changes.get().subscribe(res.events()));

    // Counting takes a while, so it goes to the pool and the loop stays free.
    app.get("/primes/{below}", |req, res| {
        let below = req.param("below")?;
        offload(move || count_primes(below)).then(|count| {
            res.json(&count?);
            Ok(())
        });
        Ok(())
    });

    app.metrics("/metrics");
    app
}

fn count_primes(below: u32) -> Result<usize> {
    if below > 10_000_000 {
        return Err(Error::with_status(400, "ask for ten million at most"));
    }
    Ok((2..below).filter(|&n| (2..=n.isqrt()).all(|divisor| n % divisor != 0)).count())
}

fn main() -> Result<()> {
    let port = |name, default| std::env::var(name).map_or(Ok(default), |port| port.parse());
    let address = app().listen(("127.0.0.1", port("PORT", 8080)?))?.local_addr()?;
    let admin = Admin::new().listen(port("ADMIN_PORT", 0)?)?;
    println!("Listening on http://{address}, with loop health at http://{admin}");
    println!("Load it with: wrk -t1 -c64 -d10s http://{address}/todos");
    rondel::run()
}
