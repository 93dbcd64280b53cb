//! Races the testbed against its peers under wrk, and prints the CPU time of each for a request.

mod contenders;
mod workloads;

use clap::Parser;
use contenders::{Contender, Field};
use loadtest::http::Client;
use loadtest::process::{pinned, raise_descriptor_limit};
use loadtest::wrk::{Load, Report};
use rondel::{Error, Result};
use workloads::{Target, Workload};

/// Each server runs on core 0 and wrk on core 1, in turns. The figure that counts is the server's
/// CPU time for a request, as the median of the rounds.
#[derive(Parser)]
struct Options {
    /// The workloads to run [default: all]
    workloads: Vec<String>,
    /// Run only these beside Rondel
    #[arg(long, value_delimiter = ',')]
    peers: Option<Vec<Contender>>,
    /// Turns that each server gets
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// Length of a turn, after a second of warming up
    #[arg(long, default_value_t = 3)]
    seconds: u64,
}

struct Round {
    /// In microseconds for a request.
    cpu: f64,
    rss: u64,
    report: Report,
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
    for workload in &workloads {
        print_table(workload, &race(&field, workload, &options)?);
    }
    Ok(())
}

/// Each contender's rounds, from the cheapest to the dearest.
fn race(
    field: &Field,
    workload: &Workload,
    options: &Options,
) -> Result<Vec<(Contender, Vec<Round>)>> {
    let mut results = vec![(Contender::Rondel, Vec::new())];
    for &peer in
        workload.peers.iter().filter(|p| options.peers.as_ref().is_none_or(|only| only.contains(p)))
    {
        match peer.missing() {
            Some(advice) => eprintln!("skipping {}: install it with `{advice}`", peer.name()),
            None => results.push((peer, Vec::new())),
        }
    }
    for round in 1..=options.rounds {
        eprint!("{}, round {round}:", workload.name);
        for (contender, rounds) in &mut results {
            let result = measure(field, *contender, workload, options.seconds);
            let round = result.map_err(|error| error.context(contender.name()))?;
            eprint!(" {} {:.2}", contender.name(), round.cpu);
            rounds.push(round);
        }
        eprintln!();
    }
    results.iter_mut().for_each(|(_, rounds)| rounds.sort_by(|a, b| a.cpu.total_cmp(&b.cpu)));
    Ok(results)
}

fn measure(
    field: &Field,
    contender: Contender,
    workload: &Workload,
    seconds: u64,
) -> Result<Round> {
    let (server, port) = field.start(contender)?;
    let mut client = Client::connect(port)?;
    client.send(&workload.request)?;
    let answer = client.receive()?;
    // The floor gives one answer to everything.
    if answer.status != 200 || (answer.text() != workload.expected && contender != Contender::Floor)
    {
        return Err(Error::new(format!("wrong answer: {}{:.200}", answer.head, answer.text())));
    }

    let requests = Some(workload.request.repeat(workload.pipeline));
    let load = Load { requests, ..Load::of(port, "/", workload.connections, seconds) };
    Load { seconds: 1, ..load.clone() }.run_as(pinned(1, "wrk"))?;
    let before = server.cpu_time()?;
    let report = load.run_as(pinned(1, "wrk"))?;
    let cpu = (server.cpu_time()? - before).as_secs_f64() * 1e6 / report.requests as f64;
    match report.errors {
        0 => Ok(Round { cpu, rss: server.rss()?, report }),
        errors => Err(Error::new(format!("wrk saw {errors} errors"))),
    }
}

fn print_table(workload: &Workload, results: &[(Contender, Vec<Round>)]) {
    let Workload { name, connections, pipeline, .. } = workload;
    println!("\n### {name}: {connections} connections, {pipeline} at a time on each\n");
    println!(
        "| server | CPU µs | least–most | requests/s | p50 ms | p99 ms | p99.9 ms | RSS MiB |"
    );
    println!("| --- | --: | --: | --: | --: | --: | --: | --: |");
    let median = |rounds: &[Round]| rounds[rounds.len() / 2].cpu;
    for (contender, rounds) in results {
        let Round { cpu, rss, report } = &rounds[rounds.len() / 2];
        let (least, most, rate) = (rounds[0].cpu, rounds[rounds.len() - 1].cpu, report.rate);
        let [p50, p99, p999] = report.latency.map(|latency| latency.as_secs_f64() * 1e3);
        let (name, rss) = (contender.name(), *rss as f64 / f64::from(1 << 20));
        println!(
            "| {name} | {cpu:.2} | {least:.2}–{most:.2} | {rate:.0} | {p50:.2} | {p99:.2} | {p999:.2} | {rss:.1} |"
        );
    }
    println!();
    for Target { ratio, of } in &workload.targets {
        let rivals = results.iter().filter(|(contender, _)| of.contains(contender));
        if let Some((best, rounds)) = rivals.min_by(|a, b| median(&a.1).total_cmp(&median(&b.1))) {
            let ours = median(&results[0].1) / median(rounds);
            let verdict = if ours <= *ratio { "met" } else { "MISSED" };
            println!("- {ours:.2} × {}, for a target of {ratio}: {verdict}", best.name());
        }
    }
}
