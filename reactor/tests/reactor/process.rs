//! What belongs to the whole process, tried in a child: signals, the environment, standard error.

use crate::*;
use rondel_reactor::signal::{Signal, on_signal};
use rondel_reactor::*;
use rondel_reactor::{health, pool};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

/// In the parent, a command that runs the calling test again. In that child, runs `body` and exits.
fn in_child(body: impl FnOnce() -> Result<()>) -> Command {
    if std::env::var_os("IS_CHILD").is_some() {
        body().unwrap_or_else(|error| println!("error: {error}"));
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", "--nocapture", std::thread::current().name().unwrap()]);
    command.env("IS_CHILD", "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

fn text(bytes: &[u8]) -> &str {
    std::str::from_utf8(bytes).unwrap()
}

#[test]
fn a_signal_is_a_callback_until_its_handler_stops() {
    let terminate = || signal_hook::low_level::raise(signal_hook::consts::SIGTERM);
    let mut child = in_child(|| {
        let alive = set_timeout(ms(60_000), || ());
        let handler = on_signal(Signal::Terminate, move || {
            println!("heard");
            alive.clear();
        })?;
        terminate()?;
        run()?;
        handler.stop();
        Ok(terminate()?)
    });
    let output = child.output().unwrap();
    assert!(text(&output.stdout).contains("heard"));
    assert_eq!(output.status.signal(), Some(signal_hook::consts::SIGTERM));
}

#[test]
fn the_environment_sizes_the_pool() {
    let mut child =
        in_child(|| run().and(pool::Pool::current()).map(|p| println!("{}!", p.threads())));
    for (setting, expected) in [(" 7\r", "7!"), ("1", "is \"1\""), ("many", "from 2 to 1024")] {
        let output = child.env("RONDEL_POOL_SIZE", setting).output().unwrap();
        assert!(text(&output.stdout).contains(expected), "{output:?}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn pool_threads_start_on_first_use() {
    let pool_threads = || {
        let threads = std::fs::read_dir("/proc/self/task").unwrap();
        let names = threads.map(|task| std::fs::read(task.unwrap().path().join("comm")).unwrap());
        names.filter(|name| name == b"rondel-pool\n").count()
    };
    let mut child = in_child(|| {
        sleep(ms(1)).wait()?;
        let before = pool_threads();
        offload(|| Ok(())).wait().map(|()| println!("from {before} to {}", pool_threads()))
    });
    assert!(text(&child.output().unwrap().stdout).contains("from 0 to 1"));
}

#[test]
fn the_watchdog_names_a_callback_that_never_returns() {
    let line = line!() + 3;
    let mut command = in_child(|| {
        health::set_threshold(ms(10));
        set_immediate(|| std::io::stdin().lines().for_each(drop));
        run()
    });
    let mut child = command.stdin(Stdio::piped()).spawn().unwrap();
    let mut reports = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    let expected = format!("and still is: immediate at {}:{line} has run", file!());
    assert!(reports.any(|report| report.contains(&expected)));
    child.wait().unwrap();
}

#[test]
fn a_log_that_nobody_reads_drops_and_counts_lines() {
    let mut command = in_child(|| {
        let _service = net::Service::start();
        for _ in 0..5000 {
            set_immediate(|| -> () { panic!("{}", "x".repeat(1000)) });
        }
        run().map(|()| println!("dropped: {}", log::dropped_lines() > 0))
    });
    let mut child = command.spawn().unwrap();
    let output = std::io::read_to_string(child.stdout.take().unwrap()).unwrap();
    assert!(output.contains("dropped: true"), "{output}");
    child.wait().unwrap();
}

#[test]
fn a_logged_message_is_one_line_and_other_panics_reach_the_previous_hook() {
    let mut child = in_child(|| {
        log::warn(format_args!("a\r\nforged"));
        run()?;
        drop(std::thread::spawn(|| panic!("elsewhere")).join());
        Ok(std::io::stderr().flush()?)
    });
    let errors = child.output().unwrap().stderr;
    assert!(text(&errors).contains("rondel: warning: a\\r\\nforged\n"));
    assert!(text(&errors).contains("elsewhere"));
}

#[test]
#[cfg(feature = "tracing")]
fn a_tracing_subscriber_takes_the_place_of_standard_error() {
    let mut child = in_child(|| {
        tracing_subscriber::fmt().with_writer(std::io::stdout).init();
        log::warn(format_args!("for the subscriber"));
        run()
    });
    let output = child.output().unwrap();
    assert!(text(&output.stdout).contains("WARN rondel: for the subscriber"));
    assert_eq!(text(&output.stderr), "");
}
