//! Races the testbed against its peers, or loads a service of your own.

mod chart;
mod contenders;
mod drivers;
mod loads;
mod results;
mod service;
mod workloads;

use clap::Parser;
use contenders::{Contender, Field, Setup, lacks};
use drivers::Driver;
use loads::{Aim, Load};
use loadtest::process::{Process, raise_descriptor_limit, stay_on_core};
use loadtest::wrk::Report;
use results::{Results, Row, Run};
use rondel::{Error, Result};
use std::path::PathBuf;
use std::time::Duration;
use workloads::Workload;

/// A virtual machine's speed can change by a third within seconds, so servers take turns this short.
const SLICE: Duration = Duration::from_millis(50);

/// Races Rondel against its peers, or with --url loads a service of your own.
///
/// Each server runs on core 0 and the load on core 1, in turns. The figure that counts is the
/// server's CPU time for a request. The data, a table and a chart are written to target/race.
#[derive(Parser)]
struct Options {
    /// The workloads to run, or their groups: requests, protocols, width [default: all]
    workloads: Vec<String>,
    /// Run only these beside Rondel
    #[arg(long, value_delimiter = ',')]
    peers: Option<Vec<Contender>>,
    /// Race another build of the testbed, such as an earlier commit's, in place of the peers
    #[arg(long, value_name = "TESTBED", conflicts_with_all = ["peers", "publish"])]
    baseline: Option<PathBuf>,
    /// Rounds, after one to warm up
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The load that each server gets in a round [default: 1, or 10 with --url]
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
    driver: Box<dyn Driver>,
    server: Process,
    cpu_micros: Vec<f64>,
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
    let (field, mut results) =
        (Field::prepare(options.baseline.clone())?, Results::open(options.publish)?);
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
    let rivals = match options.baseline {
        Some(_) => vec![Contender::Baseline],
        None => workload.peers.iter().filter(is_chosen).copied().collect(),
    };
    let mut runners = Vec::new();
    for contender in [Contender::Rondel].into_iter().chain(rivals) {
        match contender.missing() {
            Some(advice) => eprintln!("skipping {}: install it with `{advice}`", contender.name()),
            None => {
                let runner =
                    Runner::start(field, contender, workload, options.seconds.unwrap_or(1));
                runners.push(runner.map_err(|error| error.context(contender.name()))?);
            }
        }
    }
    // Opening the connections is counted too, so many of them get longer rounds.
    let seconds = options.seconds.unwrap_or(1) * (1 + workload.connections as u64 / 5000);
    run_round(&mut runners, Duration::from_secs(seconds) / 2)?;
    for round in 1..=options.rounds {
        eprint!("{progress}, round {round}:");
        for (cpu_micros, runner) in
            run_round(&mut runners, Duration::from_secs(seconds))?.into_iter().zip(&mut runners)
        {
            eprint!(" {} {cpu_micros:.2}", runner.contender.name());
            runner.cpu_micros.push(cpu_micros);
        }
        eprintln!();
    }
    let finish = |Runner { contender, mut driver, server, cpu_micros }| {
        let alone = checked(contender, driver.alone(seconds))?;
        Ok(Run { contender, cpu_micros, alone, rss: server.rss()? })
    };
    Ok(Row::new(workload, runners.into_iter().map(finish).collect::<Result<_>>()?))
}

/// Gives each server load for `length` in all, and returns its CPU time for a request.
fn run_round(runners: &mut [Runner], length: Duration) -> Result<Vec<f64>> {
    let before: Vec<_> =
        runners.iter().map(|runner| runner.server.cpu_time()).collect::<Result<_>>()?;
    for _ in 0..length.as_millis() / SLICE.as_millis() {
        for Runner { contender, driver, .. } in &mut *runners {
            driver.slice(SLICE).map_err(|error| error.context(contender.name()))?;
        }
    }
    let figure = |(runner, before): (&mut Runner, _)| {
        let report = checked(runner.contender, runner.driver.finish())?;
        let spent: Duration = runner.server.cpu_time()? - before;
        Ok(spent.as_secs_f64() * 1e6 / report.requests as f64)
    };
    runners.iter_mut().zip(before).map(figure).collect()
}

fn checked(contender: Contender, report: Result<Report>) -> Result<Report> {
    let report = report.and_then(|report| match report {
        Report { errors: 0, requests: 1.., .. } => Ok(report),
        Report { errors, requests, .. } => {
            Err(Error::new(format!("{errors} errors in {requests} requests")))
        }
    });
    report.map_err(|error| error.context(contender.name()))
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
        Ok(Self { contender, driver: workload.load.prepare(&aim)?, server, cpu_micros: Vec::new() })
    }
}
