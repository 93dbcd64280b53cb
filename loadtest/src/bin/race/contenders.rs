//! The servers in the race, and how each is started.

use loadtest::certificate::Certificate;
use loadtest::nginx;
use loadtest::process::{Process, build, build_testbed, free_port, pinned, workspace};
use rondel::Result;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Contender {
    Rondel,
    /// Another build of the testbed.
    #[value(skip)]
    Baseline,
    Floor,
    Hyper,
    May,
    Actix,
    Axum,
    Ntex,
    Tungstenite,
    Bun,
    Fastify,
    Nginx,
}

impl Contender {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// How to install it, if it is missing.
    pub fn missing(self) -> Option<&'static str> {
        match self {
            Self::Nginx => lacks("nginx").then_some("apt-get install nginx-light"),
            Self::Bun => lacks("bun").then_some("npm install --global bun"),
            Self::Fastify => {
                let is_there = workspace().join("loadtest/node_modules/fastify").exists();
                (!is_there || lacks("node")).then_some("npm ci --prefix loadtest")
            }
            _ => None,
        }
    }
}

pub fn lacks(program: &str) -> bool {
    Command::new(program).arg("--version").output().is_err()
}

/// What a workload needs of a server besides its usual routes.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Setup {
    #[default]
    Usual,
    Tls,
    /// nginx on the load's core is its upstream, by this scheme.
    Upstream(&'static str),
    /// One of the testbed's variables, which the peers read too.
    Variable(&'static str, &'static str),
}

/// The built servers, and the files that they serve.
pub struct Field {
    testbed: PathBuf,
    baseline: Option<PathBuf>,
    peers: PathBuf,
    folder: TempDir,
    pub certificate: Certificate,
    upstream: Option<(Process, u16, u16)>,
}

pub const MANY_FILES: usize = 10_000;

pub fn file_contents(length: usize) -> String {
    ('a'..='z').cycle().take(length).collect()
}

impl Field {
    pub fn prepare(baseline: Option<PathBuf>) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let files = folder.path().join("static");
        std::fs::create_dir_all(files.join("many"))?;
        let named = [("4k", 4 << 10), ("1m", 1 << 20), ("32m", 32 << 20)]
            .map(|(name, size)| (name.into(), size));
        for (name, size) in
            (0..MANY_FILES).map(|number| (format!("many/{number}"), 4 << 10)).chain(named)
        {
            std::fs::write(files.join(name + ".txt"), file_contents(size))?;
        }
        let peers = build("loadtest/peers/Cargo.toml", "target/peers", &[])?;
        let certificate = Certificate::write_in(folder.path())?;
        let mut field = Self {
            testbed: build_testbed()?,
            baseline,
            peers,
            folder,
            certificate,
            upstream: None,
        };
        if Contender::Nginx.missing().is_none() {
            let (plain, secure) = (free_port(), free_port());
            let listen =
                format!("listen 127.0.0.1:{plain} backlog=4096; listen 127.0.0.1:{secure} ssl;");
            field.upstream = Some((field.nginx(1, &listen, plain)?, plain, secure));
        }
        Ok(field)
    }

    /// Starts a server on core 0, and gives its port.
    pub fn start(&self, contender: Contender, setup: Setup) -> Result<(Process, u16)> {
        let port = free_port();
        let script = |program, name| {
            let mut command = pinned(0, program);
            command.arg(workspace().join("loadtest/peers").join(name));
            command
        };
        let mut command = match contender {
            Contender::Rondel => pinned(0, &self.testbed),
            Contender::Baseline => {
                pinned(0, self.baseline.as_ref().expect("it races only if given"))
            }
            Contender::Nginx => {
                return Ok((self.nginx(0, &self.nginx_server(setup, port), port)?, port));
            }
            Contender::Bun => script("bun", "bun.mjs"),
            Contender::Fastify => script("node", "fastify.mjs"),
            peer => pinned(0, self.peers.join(peer.name())),
        };
        command.env("STATIC_DIR", self.folder.path().join("static")).stdout(Stdio::null());
        match setup {
            Setup::Usual => &mut command,
            Setup::Tls => command.envs(self.certificate.settings()),
            Setup::Upstream(scheme) => command
                .env("UPSTREAM", format!("{scheme}://{}", self.upstream(scheme)))
                .env("UPSTREAM_CA", &self.certificate.authority),
            Setup::Variable(name, value) => command.env(name, value),
        };
        Ok((Process::serve(&mut command, port)?, port))
    }

    fn upstream(&self, scheme: &str) -> String {
        let (_, plain, secure) =
            self.upstream.as_ref().expect("without nginx, these rows are skipped");
        format!("127.0.0.1:{}", if scheme == "https" { secure } else { plain })
    }

    fn nginx_server(&self, setup: Setup, port: u16) -> String {
        let more = match setup {
            Setup::Variable("ACCESS_LOG", _) => "access_log /dev/null combined buffer=64k;",
            _ => "",
        };
        format!(
            "listen 127.0.0.1:{port} backlog=4096 {}; {more}",
            if setup == Setup::Tls { "ssl" } else { "" }
        )
    }

    /// It has no open-file cache, because with one it could serve a stale file, and Rondel never does.
    fn nginx(&self, core: usize, server: &str, port: u16) -> Result<Process> {
        let http = format!(
            "sendfile on; tcp_nopush on; keepalive_requests 1000000000; default_type text/plain;
            ssl_certificate chain.pem; ssl_certificate_key key.pem; ssl_protocols TLSv1.3;
            server {{ {server} root .; location = /plaintext {{ return 200 \"Hello, World!\"; }} }}"
        );
        nginx::serve(pinned(core, "nginx"), self.folder.path(), &http, port)
    }
}
