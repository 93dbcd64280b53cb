//! Every built-in metric. `docs/metrics.md` lists the same.

use super::text::{Labels, Page};
use crate::group::LoopGroup;
use crate::health::{OngoingStall, Phase, Place, Snapshot};
use crate::stats::{Ending, Limit, LoopStats, RouteStats};
use rondel_reactor::plumbing::Counter;

use crate::pool::{JobKind, JobStats, Pool};
use std::sync::Arc;

/// One loop's figures, read once for the whole page.
struct Reading {
    labels: Labels,
    stats: Arc<LoopStats>,
    health: Snapshot,
    stall: Option<OngoingStall>,
    routes: Vec<(Labels, Arc<RouteStats>)>,
}

/// Writes a metric that has samples for each of several sources.
struct Each<'a, T>(&'a mut Page, &'a [T]);

impl<T> Each<'_, T> {
    fn metric(&mut self, kind: &str, name: &str, help: &str, samples: impl Fn(&mut Page, &T)) {
        self.0.begin(kind, name, help);
        self.1.iter().for_each(|source| samples(self.0, source));
    }
}

pub(crate) fn render(group: &LoopGroup) -> String {
    let read = |(index, stats): (usize, Arc<LoopStats>)| {
        let labels =
            if group.size() > 1 { Labels::default().and("loop", index) } else { Labels::default() };
        let routes = stats.used_routes().into_iter();
        let routes = routes.map(|(pattern, route)| (labels.and("route", pattern), route)).collect();
        Reading {
            labels,
            health: stats.health.snapshot(),
            stall: stats.health.ongoing_stall(),
            routes,
            stats,
        }
    };
    let loops: Vec<_> = group.loops().into_iter().map(read).collect();
    let mut page = Page::default();
    event_loops(Each(&mut page, &loops));
    http(Each(&mut page, &loops));
    if let Some(shared) = loops.iter().find_map(|reading| reading.stats.pool.get()) {
        pool(&mut page, shared);
    }
    if let Some(first) = loops.first() {
        page.begin("gauge", "rondel_http_buffered_bytes", "Memory held on clients' behalf.")
            .sample(&Labels::default(), first.stats.ledger.used());
    }
    page.begin("counter", "rondel_log_dropped_lines_total", "Log lines that could not be written.")
        .sample(&Labels::default(), rondel_reactor::log::dropped_lines());
    super::process::write(&mut page);
    super::custom::write(&mut page);
    page.text
}

fn at(labels: &Labels, Place { label, kind, file, line }: &Place) -> Labels {
    labels.and("route", label.text()).and("kind", kind.name()).and("site", format!("{file}:{line}"))
}

#[rustfmt::skip] fn event_loops(mut each: Each<Reading>) {
    each.metric("histogram", "rondel_loop_iteration_seconds", "Busy time of each iteration.",
        |page, it| page.durations(&it.labels, &it.health.iterations));
    each.metric("gauge", "rondel_loop_recent_iteration_seconds", "Iteration time over the last minute.",
        |page, it| page.quantiles(&it.labels, it.health.recent));
    each.metric("counter", "rondel_loop_slow_iterations_total", "Iterations over the threshold.",
        |page, it| page.sample(&it.labels, it.health.slow_iterations));
    each.metric("counter", "rondel_loop_slow_callbacks_total", "Callbacks to blame for slow iterations.",
        |page, it| for (place, count) in &it.health.slow_callbacks {
            page.sample(&at(&it.labels, place), count);
        });
    each.metric("gauge", "rondel_loop_current_stall_seconds", "Length of the slow iteration under way.",
        |page, it| page.sample(&it.labels, it.stall.map_or(0.0, |stall| stall.duration.as_secs_f64())));
    each.metric("gauge", "rondel_loop_current_callback_seconds", "Run time of the callback that is blocking the loop.",
        |page, it| if let Some(culprit) = it.stall.and_then(|stall| stall.culprit) {
            page.sample(&at(&it.labels, &culprit.place()), culprit.duration.as_secs_f64());
        });
    each.metric("counter", "rondel_loop_busy_seconds_total", "Time spent outside the wait in poll.",
        |page, it| page.sample(&it.labels, it.health.iterations.sum.as_secs_f64()));
    each.metric("counter", "rondel_loop_stalled_seconds_total", "Time spent in slow iterations.",
        |page, it| page.sample(&it.labels, it.health.stalled.as_secs_f64()));
    each.metric("counter", "rondel_loop_phase_seconds_total", "Busy time by phase.",
        |page, it| for (phase, time) in Phase::NAMES.iter().zip(it.health.phases) {
            page.sample(&it.labels.and("phase", phase), time.as_secs_f64());
        });
    each.metric("counter", "rondel_loop_callbacks_total", "Callbacks run.",
        |page, it| page.sample(&it.labels, it.health.callbacks));
    each.metric("histogram", "rondel_loop_timer_lateness_seconds", "Time from a timer's deadline to its run.",
        |page, it| page.durations(&it.labels, &it.health.timer_lateness));
    each.metric("gauge", "rondel_loop_handles", "Live handles by kind.",
        |page, it| {
            let held = it.health.handles;
            let kinds = ["timer", "socket", "task", "remote"];
            for (kind, count) in kinds.iter().zip([held.timers, held.sockets, held.tasks, held.remotes]) {
                page.sample(&it.labels.and("kind", kind), count);
            }
        });
}

#[rustfmt::skip]
fn http(mut each: Each<Reading>) {
    let by_name = |page: &mut Page, it: &Reading, label, names: &[&str], counts: &[Counter]| {
        for (name, count) in names.iter().zip(counts) {
            page.sample(&it.labels.and(label, name), count.get());
        }
    };
    each.metric("counter", "rondel_http_requests_total", "Requests answered or abandoned.",
        |page, it| for (labels, route) in &it.routes {
            for outcome in route.outcomes() {
                let labels = labels.and("method", outcome.method.name()).and("status", outcome.status);
                page.sample(&labels, outcome.count.get());
            }
        });
    each.metric("histogram", "rondel_http_request_duration_seconds", "Time from a request's head to its answer's.",
        |page, it| for (labels, route) in &it.routes {
            page.durations(labels, &route.durations.buckets());
        });
    each.metric("gauge", "rondel_http_recent_request_seconds", "Request time over the last minute.",
        |page, it| page.quantiles(&it.labels, it.stats.recent_durations.quantiles()));
    each.metric("gauge", "rondel_http_requests_in_flight", "Requests whose answer has not begun.",
        |page, it| page.sample(&it.labels, it.stats.in_flight()));
    each.metric("counter", "rondel_http_received_bytes_total", "Bytes read from clients.",
        |page, it| page.sample(&it.labels, it.stats.bytes_received.get()));
    each.metric("counter", "rondel_http_sent_bytes_total", "Bytes written to clients.",
        |page, it| page.sample(&it.labels, it.stats.bytes_sent.get()));
    each.metric("gauge", "rondel_http_connections", "Open connections.",
        |page, it| page.sample(&it.labels, it.stats.open_connections()));
    each.metric("counter", "rondel_http_connections_opened_total", "Connections accepted.",
        |page, it| page.sample(&it.labels, it.stats.connections_opened.get()));
    each.metric("counter", "rondel_http_connections_closed_total", "Connections closed, by reason.",
        |page, it| by_name(page, it, "reason", &Ending::NAMES, &it.stats.connections_closed));
    each.metric("counter", "rondel_http_limits_total", "Times that each limit fired.",
        |page, it| by_name(page, it, "limit", &Limit::NAMES, &it.stats.limits_fired));
}

#[rustfmt::skip]
fn pool(page: &mut Page, pool: &Pool) {
    page.begin("gauge", "rondel_pool_threads", "Threads that files and user jobs share.")
        .sample(&Labels::default(), pool.threads());
    let kinds = JobKind::ALL.map(|kind| (Labels::default().and("kind", kind.name()), pool.stats(kind)));
    let mut each = Each::<(Labels, JobStats)>(page, &kinds);
    each.metric("histogram", "rondel_pool_wait_seconds", "Time that jobs waited for a thread.",
        |page, (labels, jobs)| page.durations(labels, &jobs.wait));
    each.metric("histogram", "rondel_pool_run_seconds", "Time that jobs ran.",
        |page, (labels, jobs)| page.durations(labels, &jobs.run));
    each.metric("gauge", "rondel_pool_waiting_jobs", "Jobs in the queue.",
        |page, (labels, jobs)| page.sample(labels, jobs.waiting));
    each.metric("gauge", "rondel_pool_busy_threads", "Threads running a job.",
        |page, (labels, jobs)| page.sample(labels, jobs.running));
    each.metric("counter", "rondel_pool_refused_jobs_total", "Jobs refused because the queue was full.",
        |page, (labels, jobs)| page.sample(labels, jobs.refused));
}
