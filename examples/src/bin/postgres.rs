//! Counters in PostgreSQL, through the tokio bridge.
//!
//!     DATABASE_URL=postgres://user:password@127.0.0.1/database cargo run --bin postgres
//!     curl -X POST 127.0.0.1:8080/counters/visits
//!
//! `PORT` changes its port.

use deadpool_postgres::{Manager, Pool, Runtime};
use rondel::{App, Error, Result};
use std::collections::BTreeMap;
use std::time::Duration;

const SCHEMA: &str =
    "CREATE TABLE IF NOT EXISTS counters (name text PRIMARY KEY, count bigint NOT NULL)";
const COUNT: &str = "INSERT INTO counters VALUES ($1, 1)
    ON CONFLICT (name) DO UPDATE SET count = counters.count + 1 RETURNING count";

async fn count(pool: Pool, name: String) -> Result<i64> {
    if name.len() > 100 || name.contains('\0') {
        return Err(Error::with_status(400, "name: it may have 100 bytes, and no NUL"));
    }
    Ok(pool.get().await?.query_one(COUNT, &[&name]).await?.get(0))
}

async fn highest(pool: Pool) -> Result<BTreeMap<String, i64>> {
    let rows = pool
        .get()
        .await?
        .query("SELECT * FROM counters ORDER BY count DESC LIMIT 100", &[])
        .await?;
    Ok(rows.iter().map(|row| (row.get("name"), row.get("count"))).collect())
}

/// Without deadlines, work would gather behind a stuck database and be done after its request failed.
fn pool_for(url: &str) -> Result<Pool> {
    let mut config: tokio_postgres::Config = url.parse()?;
    config.options(format!("-c statement_timeout=5s {}", config.get_options().unwrap_or_default()));
    let pool = Pool::builder(Manager::new(config, tokio_postgres::NoTls)).runtime(Runtime::Tokio1);
    let patience = Some(Duration::from_secs(5));
    Ok(pool.create_timeout(patience).wait_timeout(patience).build()?)
}

fn main() -> Result<()> {
    let url = std::env::var("DATABASE_URL").map_err(|_| Error::new("set DATABASE_URL"))?;
    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;

    let mut app = App::new();
    let pool = app.state(pool_for(&url)?);
    pool.on_tokio(async |pool| Ok(pool.get().await?.batch_execute(SCHEMA).await?)).wait()?;

    app.get("/counters", move |_req, res| pool.on_tokio(highest).on_ok(|all| res.json(&all)));
    app.post("/counters/{name}", move |req, res| {
        let name = req.param("name")?;
        pool.on_tokio(|pool| count(pool, name)).on_ok(|count| res.json(&count));
        Ok(())
    });
    println!("Counting on http://{}/counters", app.listen(("127.0.0.1", port))?.local_addr()?);
    rondel::run()
}
