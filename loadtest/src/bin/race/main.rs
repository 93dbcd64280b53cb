//! Races the testbed against its peers under wrk, and prints the CPU time of each for a request.

mod contenders;
mod workloads;

use clap::Parser;
use contenders::{Contender, Field};
use loadtest::http::Client;
use loadtest::process::{Process, pinned, raise_descriptor_limit};
use loadtest::wrk::{Load, Report};
use rondel::{Error, Result};
use workloads::{Target, Workload};

/// Each server runs on core 0 and wrk on core 1, in turns. The figure that counts is the server's
/// CPU time for a request. A machine's speed drifts, so turns are short, and a ratio is the median
/// of those within each round.
#[derive(Parser)]
struct Options {
    /// The workloads to run [default: all]
    workloads: Vec<String>,
    /// Run only these beside Rondel
    #[arg(long, value_delimiter = ',')]
    peers: Option<Vec<Contender>>,
    /// Turns that each server gets, after one to warm up
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Length of a turn
    #[arg(long, default_value_t = 1)]
    seconds: u64,
}

/// A server that is running one workload.
struct Runner {
    contender: Contender,
    server: Process,
    load: Load,
    /// CPU time for a request in microseconds, and what wrk saw.
    rounds: Vec<(f64, Report)>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let mut workloads = workloads::all();
    let names: Vec<_> = workloads.iter().map(|workload| workload.name).collect();
    if let Some(unknown) = options.workloads.iter().find(|name| !names.contains(&name.as_str())) {
        return Err(Error::new(format!("{unknown} is not one of: {}", names.join(" "))));
    }
    workloads
        .retain(|w| options.workloads.is_empty() || options.workloads.iter().any(|n| n == w.name));
    raise_descriptor_limit()?;
    let field = Field::prepare()?;
    workloads
        .iter()
        .try_for_each(|workload| print_table(workload, &race(&field, workload, &options)?))
}

fn race(field: &Field, workload: &Workload, options: &Options) -> Result<Vec<Runner>> {
    let is_chosen =
        |peer: &&Contender| options.peers.as_ref().is_none_or(|only| only.contains(peer));
    let mut runners = Vec::new();
    for &contender in
        [&Contender::Rondel].into_iter().chain(workload.peers.iter().filter(is_chosen))
    {
        match contender.missing() {
            Some(advice) => eprintln!("skipping {}: install it with `{advice}`", contender.name()),
            None => runners.push(Runner::start(field, contender, workload, options.seconds)?),
        }
    }
    for round in 1..=options.rounds {
        eprint!("{}, round {round}:", workload.name);
        for runner in &mut runners {
            let (cpu, report) = runner.take_turn()?;
            eprint!(" {} {cpu:.2}", runner.contender.name());
            runner.rounds.push((cpu, report));
        }
        eprintln!();
    }
    Ok(runners)
}

impl Runner {
    fn start(
        field: &Field,
        contender: Contender,
        workload: &Workload,
        seconds: u64,
    ) -> Result<Self> {
        let (server, port) = field.start(contender)?;
        let mut client = Client::connect(port)?;
        client.send(&workload.request)?;
        let answer = client.receive()?;
        // The floor gives one answer to everything.
        if answer.status != 200
            || (answer.text() != workload.expected && contender != Contender::Floor)
        {
            let (name, text) = (contender.name(), answer.text());
            return Err(Error::new(format!("{name} answered wrongly: {}{text:.200}", answer.head)));
        }
        // Opening the connections is counted too, so many of them get longer turns.
        let seconds = seconds * (1 + workload.connections as u64 / 2000);
        let requests = Some(workload.request.repeat(workload.pipeline));
        let load = Load { requests, ..Load::of(port, "/", workload.connections, seconds) };
        let runner = Self { contender, server, load, rounds: Vec::new() };
        runner.take_turn().map(|_| runner)
    }

    fn take_turn(&self) -> Result<(f64, Report)> {
        let before = self.server.cpu_time()?;
        let report = self.load.run_as(pinned(1, "wrk"))?;
        let cpu = (self.server.cpu_time()? - before).as_secs_f64() * 1e6 / report.requests as f64;
        match report.errors {
            0 => Ok((cpu, report)),
            errors => {
                Err(Error::new(format!("wrk saw {errors} errors from {}", self.contender.name())))
            }
        }
    }

    fn spread(&self, figure: impl Fn(&(f64, Report)) -> f64) -> [f64; 3] {
        least_median_most(self.rounds.iter().map(figure))
    }
}

fn least_median_most(figures: impl Iterator<Item = f64>) -> [f64; 3] {
    let mut sorted: Vec<_> = figures.collect();
    sorted.sort_by(f64::total_cmp);
    [sorted[0], sorted[sorted.len() / 2], sorted[sorted.len() - 1]]
}

fn print_table(workload: &Workload, runners: &[Runner]) -> Result<()> {
    let Workload { name, connections, pipeline, .. } = workload;
    println!("\n### {name}: {connections} connections, {pipeline} at a time on each\n");
    println!(
        "| server | CPU µs | least–most | requests/s | p50 ms | p99 ms | p99.9 ms | RSS MiB |"
    );
    println!("| --- | --: | --: | --: | --: | --: | --: | --: |");
    for runner in runners {
        let [least, cpu, most] = runner.spread(|(cpu, _)| *cpu);
        let rate = runner.spread(|(_, report)| report.rate)[1];
        // wrk's percentiles are wrong when requests are pipelined.
        let [p50, p99, p999] = [0, 1, 2].map(|index| match pipeline {
            1 => format!(
                "{:.2}",
                runner.spread(|(_, report)| report.latency[index].as_secs_f64())[1] * 1e3
            ),
            _ => String::new(),
        });
        let (name, rss) =
            (runner.contender.name(), runner.server.rss()? as f64 / f64::from(1 << 20));
        println!(
            "| {name} | {cpu:.2} | {least:.2}–{most:.2} | {rate:.0} | {p50} | {p99} | {p999} | {rss:.1} |"
        );
    }
    println!();
    for Target { ratio: target, of } in &workload.targets {
        let ratios = runners.iter().filter(|runner| of.contains(&runner.contender)).map(|rival| {
            let pairs = runners[0].rounds.iter().zip(&rival.rounds);
            (rival.contender, least_median_most(pairs.map(|(ours, theirs)| ours.0 / theirs.0))[1])
        });
        if let Some((best, ratio)) = ratios.max_by(|a, b| a.1.total_cmp(&b.1)) {
            let verdict = if ratio <= *target { "met" } else { "MISSED" };
            println!("- {ratio:.3} × {}, for a target of {target}: {verdict}", best.name());
        }
    }
    Ok(())
}
