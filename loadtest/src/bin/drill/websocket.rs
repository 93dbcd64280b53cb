//! WebSocket as Python's websockets and Chromium see it.

use crate::{Instance, check};
use loadtest::certificate::Certificate;
use loadtest::process::{browse, output, workspace};
use rondel::Result;
use std::path::Path;
use std::process::Command;

pub fn websocket(testbed: &Path) -> Result<()> {
    let folder = tempfile::tempdir()?;
    let certificate = Certificate::write_in(folder.path())?;
    for (secure, settings) in [("", &[][..]), ("s", &certificate.settings())] {
        let instance = Instance::start(testbed, settings)?;
        let mut python = Command::new("python3");
        python.arg(workspace().join("loadtest/outside/websocket_client.py"));
        python.arg(format!("ws{secure}://127.0.0.1:{}/ws", instance.port));
        let cases =
            output(python.args((secure == "s").then_some(&certificate.authority)))?.lines().count();
        check(cases > 0, format!("Python agrees on {cases} cases over ws{secure}"))?;
        browse(&["websocket", &format!("http{secure}://127.0.0.1:{}", instance.port)])?;
        check(true, format!("Chromium agrees over ws{secure}"))?;
    }
    Ok(())
}
