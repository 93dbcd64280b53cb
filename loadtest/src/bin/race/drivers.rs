//! Running a load, alone or in slices between those of the other servers.

use loadtest::process::pinned;
use loadtest::wrk::{self, Report};
use rondel::Result;
use std::time::{Duration, Instant};

pub trait Driver {
    /// Loads the server without a pause, so that its rate and latency mean something.
    fn alone(&mut self, seconds: u64) -> Result<Report>;

    /// Loads the server for about this long, and then leaves it quiet.
    fn slice(&mut self, length: Duration) -> Result<()>;

    /// Ends a run of slices.
    fn finish(&mut self) -> Result<Report>;
}

pub struct Wrk {
    pub load: wrk::Load,
    /// How many of what is measured each request counts as.
    pub worth: u64,
    /// wrk's percentiles are wrong when requests are pipelined.
    pub has_latency: bool,
    pub running: Option<wrk::Running>,
}

impl Wrk {
    fn scaled(&self, report: Report) -> Report {
        let (requests, rate) = (report.requests * self.worth, report.rate * self.worth as f64);
        Report { requests, rate, latency: report.latency.filter(|_| self.has_latency), ..report }
    }
}

impl Driver for Wrk {
    fn alone(&mut self, seconds: u64) -> Result<Report> {
        self.load.seconds = seconds;
        self.load.run_as(pinned(1, "wrk")).map(|report| self.scaled(report))
    }

    fn slice(&mut self, length: Duration) -> Result<()> {
        self.load.seconds = 600;
        let running = match self.running.take() {
            Some(running) => running,
            None => self.load.start(pinned(1, "wrk"))?,
        };
        self.running.insert(running).go_on_for(length)
    }

    fn finish(&mut self) -> Result<Report> {
        self.running
            .take()
            .expect("it has had a slice")
            .interrupt()
            .map(|report| self.scaled(report))
    }
}

/// Repeats a wave, which does `worth` of what is measured.
pub struct Waves<F> {
    pub wave: F,
    pub worth: usize,
    pub done: (u64, Duration),
}

impl<F: FnMut() -> Result<()>> Driver for Waves<F> {
    fn alone(&mut self, seconds: u64) -> Result<Report> {
        self.slice(Duration::from_secs(seconds))?;
        self.finish()
    }

    fn slice(&mut self, length: Duration) -> Result<()> {
        let began = Instant::now();
        while began.elapsed() < length {
            (self.wave)()?;
            self.done.0 += self.worth as u64;
        }
        self.done.1 += began.elapsed();
        Ok(())
    }

    fn finish(&mut self) -> Result<Report> {
        let (requests, time) = std::mem::take(&mut self.done);
        Ok(Report {
            requests,
            rate: requests as f64 / time.as_secs_f64(),
            errors: 0,
            latency: None,
        })
    }
}

/// A load that cannot be paused, and so takes its whole turn at the end of a round.
pub struct Unbroken<F>(pub F);

impl<F: FnMut() -> Result<Report>> Driver for Unbroken<F> {
    fn alone(&mut self, _: u64) -> Result<Report> {
        self.0()
    }

    fn slice(&mut self, _: Duration) -> Result<()> {
        Ok(())
    }

    fn finish(&mut self) -> Result<Report> {
        self.0()
    }
}
