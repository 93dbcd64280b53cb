//! What belongs to the whole process, tried in a child: signals, the environment, standard error.

use crate::*;
use rondel_reactor::signal::{Signal, on_signal};
use rondel_reactor::*;
use rondel_reactor::{health, pool};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

/// In the parent, a command that runs the calling test again. In that child, runs `body` and exits.
pub fn in_child(body: impl FnOnce() -> Result<()>) -> Command {
    if std::env::var_os("IS_CHILD").is_some() {
        body().unwrap_or_else(|error| println!("error: {error}"));
        std::process::exit(0);
    }
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([
        "--exact",
        "--include-ignored",
        "--nocapture",
        std::thread::current().name().unwrap(),
    ]);
    command.env("IS_CHILD", "1").stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

pub fn text(bytes: &[u8]) -> &str {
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
        let _service = plumbing::Service::start();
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

#[test]
fn a_thread_that_never_ran_its_loop_says_what_was_left() {
    let line = line!() + 2;
    let mut child = in_child(|| {
        std::thread::spawn(|| _ = set_timeout(ms(1), || ())).join().unwrap();
        std::thread::spawn(|| sleep(ms(1)).wait()).join().unwrap()
    });
    let errors = child.output().unwrap().stderr;
    let expected = format!("the timer at {}:{line} and 0 more never ran", file!());
    assert!(text(&errors).contains(&expected), "{}", text(&errors));
    assert_eq!(text(&errors).lines().count(), 1);
}

struct Bomb;

impl Drop for Bomb {
    fn drop(&mut self) {
        panic!("in the destructor");
    }
}

#[test]
fn a_panic_during_a_panic_prints_both_before_the_abort() {
    let mut child = in_child(|| {
        set_immediate(|| -> () {
            let _bomb = Bomb;
            panic!("in the callback");
        });
        run()
    });
    let output = child.output().unwrap();
    assert_eq!(output.status.signal(), Some(signal_hook::consts::SIGABRT));
    assert!(text(&output.stderr).contains("in the callback"));
    assert!(text(&output.stderr).contains("in the destructor"));
}

#[test]
fn destructors_that_panic_as_a_thread_ends_do_not_abort_the_process() {
    let mut child = in_child(|| {
        let leave_work = || {
            for bomb in [Bomb, Bomb] {
                set_timeout(ms(60_000), || drop(bomb));
            }
            let bomb = Bomb;
            spawn(async { sleep(ms(60_000)).await.map(|()| drop(bomb)) });
            run_nowait()
        };
        std::thread::spawn(leave_work).join().unwrap().map(drop)
    });
    let output = child.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

#[test]
fn rust_backtrace_gives_a_callbacks_backtrace() {
    #[inline(never)]
    fn deep_inside() {
        panic!("boom");
    }

    let mut child = in_child(|| {
        set_immediate(deep_inside);
        let outcome = run();
        // The parent closes this once it has seen enough.
        std::io::stdin().lines().for_each(drop);
        outcome
    });
    let without = child.env("RUST_BACKTRACE", "0").output().unwrap();
    assert_eq!(text(&without.stderr), "");

    let mut with = child.env("RUST_BACKTRACE", "1").stdin(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(with.stderr.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.contains("deep_inside")));
    with.wait().unwrap();
}

#[test]
fn a_save_that_lacks_descriptors_fails_and_leaves_the_old_file() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let mut child = in_child(|| {
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("file");
        fs::write(&path, "old").wait()?;
        setrlimit(Resource::Nofile, Rlimit { current: Some(64), maximum: Some(64) })?;
        let mut held = Vec::from_iter(std::iter::from_fn(|| std::fs::File::open("/dev/null").ok()));
        held.pop();
        let is_saved = fs::write(&path, "new").wait().is_ok();
        drop(held);
        let count = std::fs::read_dir(&folder)?.count();
        println!("saved {is_saved}, {} in {count} file", std::fs::read_to_string(path)?);
        Ok(())
    });
    let output = child.output().unwrap();
    assert!(text(&output.stdout).contains("saved false, old in 1 file"), "{output:?}");
}

#[test]
fn an_append_that_fills_the_disk_leaves_no_half_line() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    let mut child = in_child(|| {
        let file = tempfile::NamedTempFile::new()?;
        // With a handler for this signal, a write past the limit fails as it does on a full disk.
        signal_hook::flag::register(signal_hook::consts::SIGXFSZ, std::sync::Arc::default())?;
        setrlimit(Resource::Fsize, Rlimit { current: Some(10), maximum: Some(10) })?;
        let outcomes = ["one\n", "much too long\n", "two\n"]
            .map(|line| fs::append(file.path(), line).wait().is_ok());
        println!("{outcomes:?} {:?}", std::fs::read_to_string(&file)?);
        Ok(())
    });
    let output = child.output().unwrap();
    assert!(text(&output.stdout).contains(r#"[true, false, true] "one\ntwo\n""#), "{output:?}");
}
