//! The loop's primitives beside tokio's current-thread runtime and Node.

use crate::{nanos_each, on_rondel, on_tokio};
use rondel::Result;
use std::process::Command;
use tokio::runtime::{Builder, Runtime};

type OnRondel = fn(usize) -> Result<()>;
type OnTokio = fn(&Runtime, usize);

macro_rules! cases {
    ($($name:ident: $counts:expr,)*) => {
        [$((stringify!($name), $counts, on_rondel::$name as OnRondel, on_tokio::$name as OnTokio)),*]
    };
}

pub fn report(only: &str) -> Result<()> {
    let cases = cases! {
        immediates: [1_000, 1_000_000],
        immediate_chain: [1_000, 100_000],
        timers_cleared: [1_000, 1_000_000],
        timers_fired: [50_000, 1_000_000],
        promise_chain: [1_000, 1_000_000],
        awaits: [1_000, 1_000_000],
        pool_one_by_one: [100, 10_000],
        pool_512_at_once: [1_024, 102_400],
        wake_one_by_one: [100, 10_000],
        wake_in_a_flood: [10_000, 1_000_000],
        bridge_one_by_one: [100, 10_000],
        bridge_512_at_once: [1_024, 102_400],
    };
    // As many blocking threads as Rondel and Node have, and I/O on, as in any server.
    let runtime = Builder::new_current_thread().enable_all().max_blocking_threads(4).build()?;

    println!("| ns for each | count | Rondel | tokio | Node | better peer ÷ Rondel |");
    println!("| --- | --: | --: | --: | --: | --: |");
    for (name, counts, on_rondel, on_tokio) in
        cases.into_iter().filter(|case| case.0.contains(only))
    {
        for count in counts {
            let ours = nanos_each(count, || on_rondel(count))?;
            let tokio = nanos_each(count, || {
                on_tokio(&runtime, count);
                Ok(())
            })?;
            let node = on_node(name, count);
            let ratio = node.map_or(tokio, |node| node.min(tokio)) / ours;
            let node = node.map_or_else(String::new, |node| format!("{node:.0}"));
            println!(
                "| {} | {count} | {ours:.0} | {tokio:.0} | {node} | {ratio:.1} |",
                name.replace('_', " ")
            );
        }
    }
    Ok(())
}

/// `None` if Node is not installed, or has no such case.
fn on_node(name: &str, count: usize) -> Option<f64> {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/on_node.mjs");
    let output = Command::new("node").args([script, name, &count.to_string()]).output().ok()?;
    String::from_utf8_lossy(&output.stdout).trim().parse().ok()
}
