//! Races the testbed against its peers, or loads a service of your own.

mod chart;
mod contenders;
mod loads;
mod results;
mod service;
mod workloads;

use clap::Parser;
use contenders::{Contender, Field, Setup, lacks};
use loads::{Aim, Load, Turn};
use loadtest::process::{Process, raise_descriptor_limit, stay_on_core};
use results::{Results, Round, Row};
use rondel::{Error, Result};
use workloads::Workload;

/// Races Rondel against its peers, or with --url loads a service of your own.
///
/// Each server runs on core 0 and the load on core 1, in turns. The figure that counts is the
/// server's CPU time for a request. A machine's speed drifts, so turns are short, and a ratio is the
/// median of those within each round. The data, a table and a chart are written to target/race.
#[derive(Parser)]
struct Options {
    /// The workloads to run, or their groups: requests, protocols, width [default: all]
    workloads: Vec<String>,
    /// Run only these beside Rondel
    #[arg(long, value_delimiter = ',')]
    peers: Option<Vec<Contender>>,
    /// Turns that each server gets, after one to warm up
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Length of a turn [default: 1, or 10 with --url]
    #[arg(long, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: Option<u64>,
    /// Put the rows into docs/performance.md, in place of their old ones
    #[arg(long)]
    publish: bool,
    #[command(flatten)]
    service: service::Options,
}

/// A server that is running one workload.
struct Runner {
    contender: Contender,
    turn: Turn,
    server: Process,
    rounds: Vec<Round>,
}

fn main() -> Result<()> {
    let options = Options::parse();
    raise_descriptor_limit()?;
    if lacks("wrk") {
        return Err(Error::new("wrk is missing: install it with `apt-get install wrk`"));
    } else if options.service.url.is_some() {
        return service::load(&options.service, options.seconds.unwrap_or(10));
    }

    let mut workloads = workloads::all();
    let order = Vec::from_iter(workloads.iter().map(|workload| workload.name));
    let names =
        |workload: &Workload, name: &String| [workload.name, workload.group].contains(&&**name);
    if let Some(unknown) =
        options.workloads.iter().find(|name| !workloads.iter().any(|it| names(it, name)))
    {
        return Err(Error::new(format!("{unknown} is not one of: {}", order.join(" "))));
    }
    workloads.retain(|it| {
        options.workloads.is_empty() || options.workloads.iter().any(|name| names(it, name))
    });
    let (field, mut results) = (Field::prepare()?, Results::open(options.publish)?);
    stay_on_core(1)?;
    for (workload, number) in workloads.iter().zip(1..) {
        let progress = format!("[{number}/{}] {}", workloads.len(), workload.name);
        if let Some(advice) = missing_tool(workload) {
            eprintln!("{progress}: skipped; install what it needs with `{advice}`");
            continue;
        }
        let row = race(&field, workload, &options, &progress)
            .map_err(|error| error.context(workload.name))?;
        println!("{row}");
        results.save(row, &order)?;
    }
    Ok(())
}

fn missing_tool(workload: &Workload) -> Option<&'static str> {
    match (&workload.load, workload.setup) {
        (Load::FixedRate(_), _) => lacks("oha").then_some("cargo install oha"),
        (_, Setup::Upstream(_)) => Contender::Nginx.missing(),
        _ => None,
    }
}

fn race(field: &Field, workload: &Workload, options: &Options, progress: &str) -> Result<Row> {
    let is_chosen =
        |peer: &&Contender| options.peers.as_ref().is_none_or(|only| only.contains(peer));
    let mut runners = Vec::new();
    for &contender in
        [&Contender::Rondel].into_iter().chain(workload.peers.iter().filter(is_chosen))
    {
        match contender.missing() {
            Some(advice) => eprintln!("skipping {}: install it with `{advice}`", contender.name()),
            None => {
                let runner =
                    Runner::start(field, contender, workload, options.seconds.unwrap_or(1));
                runners.push(runner.map_err(|error| error.context(contender.name()))?);
            }
        }
    }
    for round in 1..=options.rounds {
        eprint!("{progress}, round {round}:");
        for runner in &mut runners {
            let round =
                runner.take_turn().map_err(|error| error.context(runner.contender.name()))?;
            eprint!(" {} {:.2}", runner.contender.name(), round.cpu_micros);
            runner.rounds.push(round);
        }
        eprintln!();
    }
    let finish = |runner: Runner| Ok((runner.contender, runner.server.rss()?, runner.rounds));
    Ok(Row::new(workload, runners.into_iter().map(finish).collect::<Result<_>>()?))
}

impl Runner {
    fn start(
        field: &Field,
        contender: Contender,
        workload: &Workload,
        seconds: u64,
    ) -> Result<Self> {
        let (server, port) = field.start(contender, workload.setup)?;
        let (has_tls, checks_body) = (workload.setup == Setup::Tls, contender != Contender::Floor);
        let aim =
            Aim { field, port, has_tls, connections: workload.connections, seconds, checks_body };
        let mut runner =
            Self { contender, turn: workload.load.prepare(&aim)?, server, rounds: Vec::new() };
        runner.take_turn().map(|_| runner)
    }

    fn take_turn(&mut self) -> Result<Round> {
        let before = self.server.cpu_time()?;
        let report = (self.turn)()?;
        if report.errors > 0 || report.requests == 0 {
            return Err(Error::new(format!(
                "{} errors in {} requests",
                report.errors, report.requests
            )));
        }
        Ok(Round {
            cpu_micros: (self.server.cpu_time()? - before).as_secs_f64() * 1e6
                / report.requests as f64,
            per_second: report.rate,
            latency_millis: report.latency.map(|all| all.map(|time| time.as_secs_f64() * 1e3)),
        })
    }
}
