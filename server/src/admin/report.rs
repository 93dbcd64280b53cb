//! Loop health as JSON. Times are in seconds.

use crate::health::{CallbackTime, Phase, Quantiles, Stall};

use crate::group::LoopGroup;
use crate::pool::JobKind;
use crate::stats::LoopStats;
use serde_json::{Value, json};
use std::time::Duration;

pub(super) fn stalls(group: &LoopGroup) -> Value {
    let (mut ongoing, mut recent) = (Vec::new(), Vec::new());
    for (index, stats) in group.loops() {
        ongoing.extend(stats.health.ongoing_stall().map(|stall| {
            let culprit = stall.culprit.as_ref().map(callback);
            json!({ "loop": index, "seconds": stall.duration.as_secs_f64(), "culprit": culprit })
        }));
        recent.extend(stats.health.stalls().into_iter().map(|stall| (index, stall)));
    }
    recent.sort_by_key(|(_, stall)| std::cmp::Reverse(stall.began));
    json!({ "ongoing": ongoing, "recent": Value::from_iter(recent.iter().map(stall)) })
}

fn stall((index, stall): &(usize, Stall)) -> Value {
    json!({
        "loop": index,
        "began": humantime::format_rfc3339_millis(stall.began).to_string(),
        "seconds": stall.duration.as_secs_f64(),
        "cpu_seconds": stall.cpu.as_secs_f64(),
        "phase_seconds": Value::from_iter(Phase::NAMES.into_iter().zip(seconds(stall.phases))),
        "callbacks": stall.callbacks,
        "longest": stall.longest.as_ref().map(callback),
        "culprits": Value::from_iter(stall.culprits.iter().map(callback)),
    })
}

fn callback(CallbackTime { origin, duration, calls, .. }: &CallbackTime) -> Value {
    json!({
        "kind": origin.kind.name(),
        "route": origin.context.label.text(),
        "site": format!("{}:{}", origin.site.file(), origin.site.line()),
        "seconds": duration.as_secs_f64(),
        "calls": calls,
    })
}

fn seconds<const N: usize>(times: [Duration; N]) -> Vec<f64> {
    times.iter().map(Duration::as_secs_f64).collect()
}

/// All that the live page shows.
pub(super) fn live(group: &LoopGroup) -> Value {
    let loops = group.loops();
    let pool = loops.iter().find_map(|(_, stats)| stats.pool.get());
    let lanes = pool.into_iter().flat_map(|pool| {
        JobKind::ALL.map(|kind| {
            let (jobs, oldest) = (pool.stats(kind), pool.longest_wait(kind).as_secs_f64());
            json!({ "started": jobs.wait.count, "waited": jobs.wait.sum.as_secs_f64(), "waiting": jobs.waiting, "oldest": oldest })
        })
    });
    json!({
        "phases": Phase::NAMES,
        "loops": Value::from_iter(loops.iter().map(|(_, stats)| one_loop(stats))),
        "pool": Value::from_iter(lanes),
        "stalls": stalls(group),
    })
}

fn one_loop(stats: &LoopStats) -> Value {
    let history = stats.health.history().into_iter().map(|second| {
        json!({ "age": second.age, "longest": second.longest.as_secs_f64(), "phases": seconds(second.phases) })
    });
    let Quantiles { p50, p99, .. } = stats.recent_durations.quantiles();
    json!({
        "threshold": stats.health.threshold().as_secs_f64(),
        "slow": stats.health.snapshot().slow_iterations,
        "history": Value::from_iter(history),
        "requests": stats.requests_ended(),
        "connections": stats.open_connections(),
        "p50": p50.as_secs_f64(),
        "p99": p99.as_secs_f64(),
    })
}
