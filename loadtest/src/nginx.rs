//! Starting nginx.

use crate::process::Process;
use rondel::Result;
use std::path::Path;
use std::process::Command;

/// One process, so that its CPU time is all there is, and with all its files in its own folder.
const MAIN: &str =
    "daemon off; master_process off; pid nginx.pid; events { worker_connections 16384; }
    http { access_log off; client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;";

/// Runs `command`, which ends with nginx's name, in `folder` with this `http` block.
pub fn serve(mut command: Command, folder: &Path, http: &str, port: u16) -> Result<Process> {
    let name = format!("nginx-{port}.conf");
    std::fs::write(folder.join(&name), format!("{MAIN}\n{http}\n}}"))?;
    Process::serve(command.args(["-e", "stderr", "-c", &name, "-p"]).arg(folder), port)
}
