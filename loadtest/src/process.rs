//! Starting servers, measuring them through `/proc`, and ending them.

use rondel::{Error, Result};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, kill_process, setrlimit};
use socket2::{Domain, Socket, Type};
use std::net::{Ipv4Addr, SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

/// A child process, which is killed on drop.
pub struct Process(pub Child);

impl Process {
    /// Starts `command`.
    pub fn start(command: &mut Command) -> Result<Self> {
        let doing = format!("cannot start {}", command.get_program().display());
        command.spawn().map(Self).map_err(|error| Error::new(error).context(doing))
    }

    /// Starts `command`, and waits until it accepts connections on `port`.
    pub fn serve(command: &mut Command, port: u16) -> Result<Self> {
        let mut process = Self::start(command.env("PORT", port.to_string()))?;
        wait_until("the server listens", || match process.0.try_wait()? {
            Some(status) => Err(Error::new(format!("{command:?} ended: {status}"))),
            None => Ok(TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok()),
        })?;
        Ok(process)
    }

    /// User and system time so far, of all its threads.
    #[cfg(target_os = "linux")]
    pub fn cpu_time(&self) -> Result<Duration> {
        // The same figure as in `/proc/PID/stat`, where it is rounded to 10 ms.
        let clock = nix::time::clock_getcpuclockid(nix::unistd::Pid::from_raw(self.0.id() as i32))?;
        Ok(clock.now()?.into())
    }

    /// Only Linux tells one process the CPU time of another.
    #[cfg(not(target_os = "linux"))]
    pub fn cpu_time(&self) -> Result<Duration> {
        Err(Error::new("measuring a server's CPU time needs Linux"))
    }

    /// Resident memory, in bytes.
    pub fn rss(&self) -> Result<u64> {
        // `stat` has only a running estimate; this file counts the pages.
        let rollup = std::fs::read_to_string(format!("/proc/{}/smaps_rollup", self.0.id()))?;
        let line = rollup.lines().find_map(|line| line.strip_prefix("Rss:")).unwrap_or_default();
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    /// The most resident memory that it has had, in bytes.
    pub fn peak_rss(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap_or_default();
        Ok(line.trim_end_matches("kB").trim().parse::<u64>()? * 1024)
    }

    /// How many descriptors it has open.
    pub fn descriptors(&self) -> Result<usize> {
        Ok(std::fs::read_dir(format!("/proc/{}/fd", self.0.id()))?.count())
    }

    /// Sends it a signal.
    pub fn signal(&self, signal: Signal) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }

    /// Sends SIGTERM, and waits for it to end.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        Ok(self.0.wait()?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has already ended.
        let _ = (self.0.kill(), self.0.wait());
    }
}

/// Asks until `is_so`, for at most a minute. For what another process does and does not announce.
pub fn wait_until(what: &str, mut is_so: impl FnMut() -> Result<bool>) -> Result<()> {
    let began = Instant::now();
    while !is_so()? {
        if began.elapsed() > Duration::from_secs(60) {
            return Err(Error::new(format!("gave up waiting until {what}")));
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    Ok(())
}

/// A port that is free now. It is below the range from which connections get theirs.
pub fn free_port() -> u16 {
    static NEXT: std::sync::atomic::AtomicU32 = std::sync::atomic::AtomicU32::new(0);
    let candidates = std::iter::repeat_with(|| {
        let step = NEXT.fetch_add(1, std::sync::atomic::Ordering::Relaxed);
        10_000 + ((std::process::id() * 97 + step) % 20_000) as u16
    });
    // It must not listen: a child that another thread is starting would hold it for a moment.
    let bind = |port| {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
        socket.set_reuse_address(true)?;
        socket.bind(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into())
    };
    let mut free = candidates.filter(|&port| bind(port).is_ok());
    free.next().expect("the candidates never end")
}

/// Lets this process and its children have as many descriptors as the system allows.
pub fn raise_descriptor_limit() -> Result<()> {
    let maximum = getrlimit(Resource::Nofile).maximum;
    Ok(setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })?)
}

/// The workspace's folder.
pub fn workspace() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in the workspace")
}

/// Runs `command` to its end, and gives its standard output.
pub fn output(command: &mut Command) -> Result<String> {
    let name = command.get_program().display().to_string();
    let output = command
        .output()
        .map_err(|error| Error::new(error).context(format!("cannot run {name}")))?;
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    if output.status.success() {
        Ok(stdout)
    } else {
        Err(Error::new(format!("{name} failed: {stdout}{stderr}")))
    }
}

/// Builds the release binaries of a manifest into `target_dir`, and gives their folder.
pub fn build(manifest: &str, target_dir: &str, which: &[&str]) -> Result<PathBuf> {
    let mut cargo = Command::new("cargo");
    cargo.current_dir(workspace()).args(["build", "--release", "--manifest-path", manifest]);
    match cargo.args(["--target-dir", target_dir]).args(which).status()?.success() {
        true => Ok(workspace().join(target_dir).join("release")),
        false => Err(Error::new(format!("cannot build {manifest}"))),
    }
}

/// Builds the testbed for release, and gives its path.
pub fn build_testbed() -> Result<PathBuf> {
    Ok(build("loadtest/Cargo.toml", "target", &["--bin", "testbed"])?.join("testbed"))
}

/// Runs a scenario of `outside/browser.mjs` in Chromium.
pub fn browse(arguments: &[&str]) -> Result<()> {
    output(
        Command::new("node").arg(workspace().join("loadtest/outside/browser.mjs")).args(arguments),
    )
    .map(drop)
}

/// Keeps this thread on one core.
pub fn stay_on_core(core: usize) -> Result<()> {
    output(Command::new("taskset").args([
        "--pid",
        "--cpu-list",
        &core.to_string(),
        &std::process::id().to_string(),
    ]))
    .map(drop)
}

/// A command that runs `program` on one core.
pub fn pinned(core: usize, program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("taskset");
    command.args(["--cpu-list", &core.to_string()]).arg(program);
    command
}
