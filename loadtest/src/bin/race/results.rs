//! What the race found, as data and as tables.

use crate::contenders::Contender;
use crate::workloads::{Target, Workload};
use loadtest::process::workspace;
use loadtest::wrk::Report;
use rondel::{Error, Result};
use serde::{Deserialize, Serialize};
use std::fmt::{self, Display};
use std::path::PathBuf;

/// The manual's table stands between these lines.
const MARKS: [&str; 2] = ["<!-- race --publish writes from here -->\n", "<!-- to here -->\n"];

/// What one server did on one workload.
pub struct Run {
    pub contender: Contender,
    /// For each round.
    pub cpu_micros: Vec<f64>,
    pub alone: Report,
    pub rss: u64,
}

#[derive(Deserialize, Serialize)]
pub struct Row {
    pub group: String,
    pub name: String,
    about: String,
    connections: usize,
    rounds: usize,
    /// Rondel comes first.
    pub servers: Vec<Figures>,
    verdicts: Vec<Verdict>,
}

/// CPU time is the median of the rounds. Rate and latency are from a last turn with no pause.
#[derive(Deserialize, Serialize)]
pub struct Figures {
    pub server: Contender,
    cpu_micros: f64,
    cpu_least_most: [f64; 2],
    /// Rondel's CPU time divided by this one's, within each round.
    pub ratio: f64,
    per_second: f64,
    p50_p99_p999_millis: Option<[f64; 3]>,
    rss_mib: f64,
}

#[derive(Deserialize, Serialize)]
struct Verdict {
    ratio: f64,
    of: Contender,
    target: f64,
}

/// To three places, which is finer than any figure is true.
fn least_median_most(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sorted = Vec::from_iter(figures);
    sorted.sort_by(f64::total_cmp);
    [0, sorted.len() / 2, sorted.len() - 1].map(|index| (sorted[index] * 1e3).round() / 1e3)
}

impl Row {
    pub fn new(workload: &Workload, runs: Vec<Run>) -> Self {
        let ours = &runs[0].cpu_micros;
        let figures = |Run { contender, cpu_micros: rounds, alone, rss }: &Run| {
            let [least, cpu_micros, most] = least_median_most(rounds.iter().copied());
            Figures {
                server: *contender,
                cpu_micros,
                cpu_least_most: [least, most],
                ratio: least_median_most(
                    ours.iter().zip(rounds).map(|(ours, theirs)| ours / theirs),
                )[1],
                per_second: alone.rate.round(),
                p50_p99_p999_millis: alone
                    .latency
                    .map(|all| all.map(|time| time.as_micros() as f64 / 1e3)),
                rss_mib: (*rss as f64 * 10.0 / f64::from(1 << 20)).round() / 10.0,
            }
        };
        let servers = Vec::from_iter(runs.iter().map(figures));
        let verdict = |Target { ratio: target, of }: &Target| {
            let rivals = servers.iter().filter(|it| of.contains(&it.server));
            let best = rivals.max_by(|a, b| a.ratio.total_cmp(&b.ratio))?;
            Some(Verdict { ratio: best.ratio, of: best.server, target: *target })
        };
        let no_slower = Target { ratio: 1.0, of: &[Contender::Baseline] };
        let targets = workload.targets().iter().chain([&no_slower]);
        Self {
            group: workload.group.into(),
            name: workload.name.into(),
            about: workload.about.into(),
            connections: workload.connections,
            rounds: ours.len(),
            verdicts: targets.filter_map(verdict).collect(),
            servers,
        }
    }

    fn summary(&self) -> String {
        let (Self { name, about, connections, .. }, ours) = (self, &self.servers[0]);
        let mut peers = Vec::from_iter(&self.servers[1..]);
        peers.sort_by(|a, b| a.cpu_micros.total_cmp(&b.cpu_micros));
        let peers = Vec::from_iter(
            peers.iter().map(|it| format!("{} {}", it.server.name(), short(it.cpu_micros))),
        );
        let verdicts = Vec::from_iter(self.verdicts.iter().map(Verdict::to_string));
        let ([least, most], [_, p99, _]) = (ours.cpu_least_most.map(short), ours.latency());
        let (cpu, rate, peers, verdicts) =
            (short(ours.cpu_micros), ours.per_second, peers.join(", "), verdicts.join("; "));
        format!(
            "| `{name}` | {about} | {connections} | **{cpu}** ({least}–{most}) | {rate} | {p99} | {peers} | {verdicts} |\n"
        )
    }
}

/// Three significant digits, or all of a large number's.
fn short(figure: f64) -> String {
    format!("{figure:.*}", [100.0, 10.0].iter().filter(|&&limit| figure < limit).count())
}

impl Figures {
    fn latency(&self) -> [String; 3] {
        self.p50_p99_p999_millis.map(|all| all.map(short)).unwrap_or_default()
    }
}

impl Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { ratio, of, target } = self;
        let outcome = match (ratio <= target, *ratio > 1.0 && *of != Contender::Floor) {
            (true, _) => "",
            (false, true) => ", **lost**",
            (false, false) => ", **missed**",
        };
        write!(f, "{ratio:.3} × {} ({target}{outcome})", of.name())
    }
}

/// Every figure of every server.
impl Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "\n### {}: {}; {} connections\n", self.name, self.about, self.connections)?;
        writeln!(
            f,
            "| server | CPU µs | least–most | a second | p50 ms | p99 ms | p99.9 ms | RSS MiB |"
        )?;
        writeln!(f, "| --- | --: | --: | --: | --: | --: | --: | --: |")?;
        for it in &self.servers {
            let (name, cpu, [least, most]) =
                (it.server.name(), short(it.cpu_micros), it.cpu_least_most.map(short));
            let (rate, latency, rss) = (it.per_second, it.latency().join(" | "), it.rss_mib);
            writeln!(f, "| {name} | {cpu} | {least}–{most} | {rate} | {latency} | {rss} |")?;
        }
        self.verdicts.iter().try_for_each(|verdict| write!(f, "\n- {verdict}"))
    }
}

/// A folder's results. A run replaces its own rows, and keeps the others.
pub struct Results {
    rows: Vec<Row>,
    folder: PathBuf,
    page: PathBuf,
}

impl Results {
    pub fn open(publish: bool) -> Result<Self> {
        let folder = workspace().join(if publish { "docs/race" } else { "target/race" });
        let page =
            if publish { workspace().join("docs/performance.md") } else { folder.join("table.md") };
        std::fs::create_dir_all(&folder)?;
        if !page.exists() {
            std::fs::write(&page, MARKS.concat())?;
        }
        let data = folder.join("results.jsonl");
        let text = if data.exists() { std::fs::read_to_string(data)? } else { String::new() };
        Ok(Self {
            rows: text.lines().map(serde_json::from_str).collect::<Result<_, _>>()?,
            folder,
            page,
        })
    }

    pub fn save(&mut self, row: Row, order: &[&str]) -> Result<()> {
        self.rows.retain(|old| old.name != row.name && order.contains(&&*old.name));
        self.rows.push(row);
        self.rows.sort_by_key(|row| order.iter().position(|&name| name == row.name));
        let lines = self.rows.iter().map(|row| serde_json::to_string(row).map(|line| line + "\n"));
        std::fs::write(self.folder.join("results.jsonl"), lines.collect::<Result<String, _>>()?)?;
        std::fs::write(self.folder.join("chart.svg"), crate::chart::draw(&self.rows))?;

        let page = std::fs::read_to_string(&self.page)?;
        let Some(((before, _), (_, after))) =
            page.split_once(MARKS[0]).zip(page.split_once(MARKS[1]))
        else {
            return Err(Error::new(format!("{} lacks the lines {MARKS:?}", self.page.display())));
        };
        Ok(std::fs::write(
            &self.page,
            [before, MARKS[0], &self.tables(), MARKS[1], after].concat(),
        )?)
    }

    fn tables(&self) -> String {
        let mut text = String::new();
        for rows in self.rows.chunk_by(|a, b| a.group == b.group) {
            text += &format!(
                "\n| {} | what | connections | Rondel, µs (least–most) | a second | p99 ms | peers, µs | ratio (target) |\n",
                rows[0].group
            );
            text += "| --- | --- | --: | --- | --: | --: | --- | --- |\n";
            text.extend(rows.iter().map(Row::summary));
        }
        text + "\n"
    }
}
