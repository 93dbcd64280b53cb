//! The usual `process_*` metrics. They come from `/proc`, so other systems have none.

use super::text::{Labels, Page};
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};
use std::fs;
use std::sync::LazyLock;

static BOOT_TIME: LazyLock<Option<f64>> = LazyLock::new(|| {
    let stat = fs::read_to_string("/proc/stat").ok()?;
    stat.lines().find_map(|line| line.strip_prefix("btime ")?.parse().ok())
});

pub(super) fn write(page: &mut Page) {
    let stat = fs::read_to_string("/proc/self/stat").unwrap_or_default();
    let after_name: Vec<_> = stat.rsplit(") ").next().unwrap_or_default().split(' ').collect();
    // Numbered as in proc_pid_stat(5), where the name is the second.
    let field = |number: usize| after_name.get(number - 3)?.parse::<f64>().ok();
    let seconds = |number| Some(field(number)? / clock_ticks_per_second() as f64);
    let sum = |a: Option<f64>, b: Option<f64>| Some(a? + b?);
    let limit = getrlimit(Resource::Nofile).current.map(|limit| limit as f64);

    #[rustfmt::skip]
    let metrics = [
        ("counter", "process_cpu_seconds_total", "User and system CPU time.", sum(seconds(14), seconds(15))),
        ("gauge", "process_threads", "Threads.", field(20)),
        ("gauge", "process_start_time_seconds", "When the process began.", sum(*BOOT_TIME, seconds(22))),
        ("gauge", "process_virtual_memory_bytes", "Virtual memory.", field(23)),
        ("gauge", "process_resident_memory_bytes", "Resident memory.", field(24).map(|n| n * page_size() as f64)),
        ("gauge", "process_open_fds", "Open descriptors.", open_descriptors()),
        ("gauge", "process_max_fds", "The limit on descriptors.", limit),
    ];
    for (kind, name, help, value) in metrics {
        if let Some(value) = value {
            page.begin(kind, name, help).sample(&Labels::default(), value);
        }
    }
}

/// Since Linux 6.2 the folder's size is the count, which saves listing many thousands.
fn open_descriptors() -> Option<f64> {
    Some(match fs::metadata("/proc/self/fd").ok()?.len() {
        0 => fs::read_dir("/proc/self/fd").ok()?.count() as f64,
        count => count as f64,
    })
}
