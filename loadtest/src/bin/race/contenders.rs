//! The servers in the race, and how each is started.

use loadtest::process::{Process, build, build_testbed, free_port, pinned, workspace};
use rondel::Result;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use tempfile::TempDir;

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Contender {
    Rondel,
    Floor,
    Hyper,
    May,
    Actix,
    Axum,
    Ntex,
    Bun,
    Nginx,
}

pub const FRAMEWORKS: &[Contender] =
    &[Contender::Actix, Contender::Axum, Contender::Ntex, Contender::Bun];

impl Contender {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    /// How to install it, if it is missing.
    pub fn missing(self) -> Option<&'static str> {
        let advice = match self {
            Self::Nginx => "apt-get install nginx-light",
            Self::Bun => "npm install --global bun",
            _ => return None,
        };
        Command::new(self.name()).arg("-v").output().is_err().then_some(advice)
    }
}

/// The built servers, and the files that they serve.
pub struct Field {
    testbed: PathBuf,
    peers: PathBuf,
    folder: TempDir,
}

pub fn file_contents(length: usize) -> String {
    ('a'..='z').cycle().take(length).collect()
}

impl Field {
    pub fn prepare() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        std::fs::create_dir(folder.path().join("static"))?;
        for (name, length) in [("4k.txt", 4 << 10), ("1m.txt", 1 << 20), ("32m.txt", 32 << 20)] {
            std::fs::write(folder.path().join("static").join(name), file_contents(length))?;
        }
        let peers = build("loadtest/peers/Cargo.toml", "target/peers", &[])?;
        Ok(Self { testbed: build_testbed()?, peers, folder })
    }

    /// Starts a server on core 0, and gives its port.
    pub fn start(&self, contender: Contender) -> Result<(Process, u16)> {
        let (port, folder) = (free_port(), self.folder.path());
        let mut command = match contender {
            Contender::Rondel => pinned(0, &self.testbed),
            Contender::Nginx => {
                let configuration = include_str!("nginx.conf").replace("PORT", &port.to_string());
                std::fs::write(folder.join("nginx.conf"), configuration)?;
                let mut nginx = pinned(0, "nginx");
                nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(folder);
                nginx
            }
            Contender::Bun => {
                let mut bun = pinned(0, "bun");
                bun.arg(workspace().join("loadtest/peers/bun.mjs"));
                bun
            }
            peer => pinned(0, self.peers.join(peer.name())),
        };
        command.env("STATIC_DIR", folder.join("static")).stdout(Stdio::null());
        Ok((Process::serve(&mut command, port)?, port))
    }
}
