//! The testbed as Prometheus and a browser see it.

use crate::{Instance, check};
use loadtest::http::get;
use loadtest::metrics::Metrics;
use loadtest::process::{Process, browse, free_port, output, wait_until, workspace};

use rondel::Result;
use serde_json::{Value, json};
use std::path::Path;
use std::process::{Command, Stdio};

pub fn prometheus(testbed: &Path) -> Result<()> {
    let (folder, deploy) = (tempfile::tempdir()?, workspace().join("docs/deploy"));
    output(Command::new("promtool").current_dir(&deploy).args([
        "test",
        "rules",
        "alerts.test.yml",
    ]))?;
    check(true, "the alert rules pass their tests")?;

    let instance = Instance::start(testbed, &[("LOOPS", "2")])?;
    let exercise = || {
        ["/block/120", "/work/1", "/delay/1", "/status/500"]
            .into_iter()
            .try_for_each(|target| get(instance.port, target).map(drop))
    };
    exercise()?;
    let page = folder.path().join("metrics");
    std::fs::write(&page, Metrics::scrape(instance.port)?.0)?;
    output(Command::new("promtool").args(["check", "metrics"]).stdin(std::fs::File::open(page)?))?;
    check(true, "promtool accepts /metrics")?;

    let targets = json!([{ "targets": [format!("127.0.0.1:{}", instance.admin)] }]);
    let configuration = json!({
        "global": { "scrape_interval": "1s" },
        "rule_files": [deploy.join("alerts.yml")],
        "scrape_configs": [{ "job_name": "rondel", "static_configs": targets }],
    });
    std::fs::write(folder.path().join("prometheus.yml"), configuration.to_string())?;
    let (port, mut command) = (free_port(), Command::new("prometheus"));
    command.args(["--config.file=prometheus.yml", "--storage.tsdb.path=data"]).current_dir(&folder);
    let _prometheus = Process::serve(
        command.arg(format!("--web.listen-address=127.0.0.1:{port}")).stderr(Stdio::null()),
        port,
    )?;

    let manual = std::fs::read_to_string(workspace().join("docs/metrics.md"))?;
    let blocks = manual.split("```promql\n").skip(1).filter_map(|rest| rest.split("```").next());
    for query in
        blocks.flat_map(str::lines).filter(|line| !line.is_empty() && !line.starts_with('#'))
    {
        let encoded: String = query.bytes().map(|byte| format!("%{byte:02X}")).collect();
        wait_until(&format!("{query} has a value"), || {
            exercise()?;
            let answer = get(port, &format!("/api/v1/query?query={encoded}"))?;
            let answer: Value = serde_json::from_slice(&answer.body).unwrap_or_default();
            let series = answer["data"]["result"].as_array();
            Ok(series.is_some_and(|all| all.iter().any(|series| series["value"][1] != "NaN")))
        })?;
        check(true, query)?;
    }
    Ok(())
}

pub fn page(testbed: &Path) -> Result<()> {
    let instance = Instance::start(testbed, &[])?;
    get(instance.port, "/block/150?in=timer")?;
    std::thread::scope(|scope| {
        scope.spawn(|| get(instance.port, "/block/600000"));
        let seen = browse(&["health", &format!("http://127.0.0.1:{}", instance.admin)]);
        instance.process.signal(rustix::process::Signal::KILL).and(seen)
    })?;
    check(true, "the page names the stall under way, and the earlier one's route, kind and line")
}
