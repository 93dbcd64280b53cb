//! Running wrk.

use crate::process::{Process, wait_until};
use rondel::{Error, Result};
use rustix::process::Signal;
use std::io::{BufRead, BufReader};
use std::process::{ChildStdout, Command, Stdio};
use std::time::Duration;

/// What wrk is to do, on one thread.
#[derive(Clone)]
pub struct Load {
    /// Where it connects.
    pub url: String,
    /// The bytes of each write in turn, which may be several requests; none for a GET of the URL.
    pub requests: Vec<String>,
    /// How many connections it keeps.
    pub connections: usize,
    /// For how long.
    pub seconds: u64,
}

/// What wrk saw.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    /// Answers received.
    pub requests: u64,
    /// Answers a second.
    pub rate: f64,
    /// Socket errors, timeouts and statuses from 400 up.
    pub errors: u64,
    /// Latency at 50, 99 and 99.9 percent.
    pub latency: Option<[Duration; 3]>,
}

const ANNOUNCE_START: &str = "init = function() print('ready') io.stdout:flush() end\n";
/// wrk's own report rounds its figures, and has no 99.9th percentile.
const PRINT_FIGURES: &str = "done = function(s, l) local e = s.errors print('figures', s.requests, \
    s.duration, e.connect + e.read + e.write + e.status + e.timeout, \
    l:percentile(50), l:percentile(99), l:percentile(99.9)) end\n";

impl Load {
    /// GETs of `target` on a port of 127.0.0.1.
    pub fn of(port: u16, target: &str, connections: usize, seconds: u64) -> Self {
        Self {
            url: format!("http://127.0.0.1:{port}{target}"),
            requests: Vec::new(),
            connections,
            seconds,
        }
    }

    /// Runs wrk.
    pub fn run(&self) -> Result<Report> {
        self.run_as(Command::new("wrk"))
    }

    /// Runs wrk through this command, which ends with its name.
    pub fn run_as(&self, wrk: Command) -> Result<Report> {
        self.start(wrk)?.report()
    }

    /// As [`run_as`](Self::run_as), returning once wrk has read its script and is about to connect.
    pub fn start(&self, mut wrk: Command) -> Result<Running> {
        let mut script = [ANNOUNCE_START, PRINT_FIGURES].concat();
        script += &match &self.requests[..] {
            [] => String::new(),
            // Replacing `format` keeps the request fixed, so wrk does not call Lua for each.
            [only] => format!("wrk.format = function() return {only:?} end\n"),
            many => {
                let all = String::from_iter(many.iter().map(|request| format!("{request:?},")));
                format!(
                    "all, n = {{{all}}}, 0 request = function() n = n % #all + 1 return all[n] end\n"
                )
            }
        };
        let file = tempfile::NamedTempFile::new()?;
        std::fs::write(&file, script)?;
        wrk.args(["--threads=1", "--timeout=30s", "--script"]).arg(file.path());
        wrk.args([format!("-c{}", self.connections), format!("-d{}s", self.seconds)])
            .arg(&self.url);

        let mut process = Process::start(wrk.stdout(Stdio::piped()))?;
        let mut output = BufReader::new(process.0.stdout.take().expect("it is piped"));
        output.read_line(&mut String::new())?;
        Ok(Running { process, output })
    }
}

/// A run of wrk that has begun.
pub struct Running {
    process: Process,
    output: BufReader<ChildStdout>,
}

impl Running {
    /// Lets it run for this long, and then stops it where it is.
    pub fn go_on_for(&self, length: Duration) -> Result<()> {
        self.process.signal(Signal::CONT)?;
        std::thread::sleep(length);
        self.process.signal(Signal::STOP)
    }

    /// Ends it early. If it has been stopped, only the report's counts mean anything.
    pub fn interrupt(mut self) -> Result<Report> {
        self.process.signal(Signal::CONT)?;
        // It ends only once the signal reaches its main thread.
        wait_until("wrk ends", || {
            self.process.signal(Signal::INT)?;
            Ok(self.process.0.try_wait()?.is_some())
        })?;
        self.report()
    }

    fn report(self) -> Result<Report> {
        let text = std::io::read_to_string(self.output)?;
        let line = text.lines().find_map(|line| line.strip_prefix("figures")).unwrap_or_default();
        let figures: Vec<f64> =
            line.split_whitespace().map(str::parse).collect::<Result<_, _>>()?;
        let [requests, micros, errors, p50, p99, p999] = figures[..] else {
            return Err(Error::new(format!("wrk gave no figures: {text}")));
        };
        Ok(Report {
            requests: requests as u64,
            rate: requests / micros * 1e6,
            errors: errors as u64,
            latency: Some([p50, p99, p999].map(|micros| Duration::from_micros(micros as u64))),
        })
    }
}
