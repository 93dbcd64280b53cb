//! A service with one accidental blocking call, beside its fix. `docs/metrics.md` walks from wrk's
//! figures to the line.
//!
//!     cargo run --release --bin stall
//!
//! `PORT` changes its port.

use rondel::{App, Result, offload, set_interval};
use std::time::{Duration, Instant};

const FRESH_FOR: Duration = Duration::from_secs(1);

/// Stands for a vendor's library, whose signature does not show that it waits on the network.
fn exchange_rate() -> Result<f64> {
    std::thread::sleep(Duration::from_millis(150));
    Ok(1.25)
}

fn main() -> Result<()> {
    let mut app = App::new();

    // Nearly every request finds the rate in the cache, so the mean looks healthy.
    let cache = app.state(None::<(f64, Instant)>);
    app.get("/price/{cents}", move |req, res| {
        let rate = match cache.get() {
            Some((rate, fetched)) if fetched.elapsed() < FRESH_FOR => rate,
            _ => exchange_rate().inspect(|&rate| cache.set(Some((rate, Instant::now()))))?,
        };
        res.json(&(req.param::<f64>("cents")? * rate));
        Ok(())
    });

    // The fix: the call runs on the pool, and no request waits for it.
    let rate = app.state(exchange_rate()?);
    set_interval(FRESH_FOR, move |_| offload(exchange_rate).on_ok(move |new| rate.set(new)));
    app.get("/fixed/price/{cents}", move |req, res| {
        res.json(&(req.param::<f64>("cents")? * rate.get()));
        Ok(())
    });

    app.metrics("/metrics");
    let port = std::env::var("PORT").map_or(Ok(8080), |port| port.parse())?;
    let address = app.listen(("127.0.0.1", port))?.local_addr()?;
    println!("Load it with: wrk -t1 -c64 -d10s --latency http://{address}/price/100");
    rondel::run()
}
