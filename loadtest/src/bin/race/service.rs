//! Loading a user's own service: what wrk saw, beside what the loop saw meanwhile.

use loadtest::metrics::Metrics;
use loadtest::wrk::Load;
use rondel::{Result, client};
use std::collections::BTreeMap;
use std::process::Command;
use std::time::Instant;

#[derive(clap::Args)]
#[group(id = "service")]
#[command(next_help_heading = "Your own service")]
pub struct Options {
    /// Load this URL with wrk, and show the loop's figures for the same interval
    #[arg(long, conflicts_with_all = ["workloads", "peers", "publish"])]
    pub url: Option<url::Url>,
    /// Where its metrics are [default: /metrics at the same address]
    #[arg(long, requires = "url")]
    metrics: Option<url::Url>,
    /// How many connections wrk keeps
    #[arg(long, default_value_t = 64, requires = "url")]
    connections: usize,
    /// A header for every request, such as "Authorization: Bearer …"
    #[arg(long = "header", short = 'H', requires = "url")]
    headers: Vec<String>,
}

pub fn load(options: &Options, seconds: u64) -> Result<()> {
    let url = options.url.as_ref().expect("there is a URL to load");
    let address = options.metrics.clone().map_or_else(|| url.join("/metrics"), Ok)?;
    let scrape = || {
        let page =
            client::get(&address).send().map(|it| Ok(it.require_success()?.text()?.into())).wait();
        let advice = "cannot read the metrics: add `app.metrics(\"/metrics\")`, or give --metrics";
        page.map(Metrics).map_err(|error| error.context(advice))
    };
    let (before, began) = (scrape()?, Instant::now());
    eprintln!("loading {url} for {seconds} s");
    let mut wrk = Command::new("wrk");
    wrk.args(options.headers.iter().flat_map(|header| ["--header", header]));
    let load = Load {
        url: url.to_string(),
        requests: Vec::new(),
        connections: options.connections,
        seconds,
    };
    let report = load.run_as(wrk)?;
    let (change, length) = (scrape()?.since(&before), began.elapsed().as_secs_f64());

    println!(
        "wrk          {:.0} requests a second; {} of {} failed",
        report.rate, report.errors, report.requests
    );
    if let Some([p50, p99, p999]) = report.latency {
        println!("  latency    p50 {p50:.1?}, p99 {p99:.1?}, p99.9 {p999:.1?}");
    }
    let loops = change.series("rondel_loop_busy_seconds_total").count();
    let busy = change.sum("rondel_loop_busy_seconds_total") / length / loops as f64;
    let cpu = change.sum("process_cpu_seconds_total") * 1e6 / report.requests.max(1) as f64;
    println!(
        "the service  {:.0}% busy on {loops} loop(s); {cpu:.1} µs of CPU for a request",
        busy * 100.0
    );
    for (label, name) in [
        ("iterations", "loop_iteration"),
        ("requests", "http_request_duration"),
        ("pool wait", "pool_wait"),
    ] {
        spread(&change, name).inspect(|spread| println!("  {label:10} {spread}"));
    }
    let (stalls, stalled) = (
        change.sum("rondel_loop_slow_iterations_total"),
        change.sum("rondel_loop_stalled_seconds_total"),
    );
    println!("  stalls     {stalls}, lasting {stalled:.2} s together");
    for name in ["rondel_loop_slow_callbacks_total", "rondel_http_limits_total"] {
        for (series, count) in change.series(name).filter(|(_, count)| *count > 0.0) {
            println!("  {count:>8} × {}", series[name.len()..].trim_matches(['{', '}']));
        }
    }
    Ok(())
}

/// A histogram's count and mean, and the edges under which its percentiles lie.
fn spread(change: &Metrics, name: &str) -> Option<String> {
    let [count, sum, bucket] =
        ["count", "sum", "bucket"].map(|part| format!("rondel_{name}_seconds_{part}"));
    let count = Some(change.sum(&count)).filter(|&count| count > 0.0)?;
    let mut by_edge = BTreeMap::<u64, f64>::new();
    for (series, below) in change.series(&bucket) {
        let edge: f64 = series.split("le=\"").last()?.split('"').next()?.parse().ok()?;
        *by_edge.entry((edge * 1e6).round() as u64).or_default() += below;
    }
    let [p50, p99, most] = [0.5, 0.99, 1.0].map(|share| {
        match by_edge.iter().find(|(_, below)| **below >= count * share) {
            Some((&micros, _)) if micros < u64::MAX => format!("≤ {} ms", micros as f64 / 1e3),
            _ => "over 10 s".into(),
        }
    });
    Some(format!(
        "{count}, mean {:.3} ms, p50 {p50}, p99 {p99}, longest {most}",
        change.sum(&sum) / count * 1e3
    ))
}
