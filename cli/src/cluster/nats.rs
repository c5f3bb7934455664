//! A local cluster's nats-server.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::folder::Folder;
use super::wait_for;
use crate::problem::Problem;

const PROGRAM: &str = "nats-server";

pub fn find() -> Result<PathBuf, Problem> {
    let found = match std::env::var_os("BATCHCTL_NATS_SERVER") {
        Some(given) => which::which(given),
        // Debian puts it in /usr/sbin, which is not on most users' PATH.
        None => {
            which::which(PROGRAM).or_else(|_| which::which(Path::new("/usr/sbin").join(PROGRAM)))
        }
    };
    found.map_err(|_| {
        Problem::usage(
            "cannot find nats-server; install it with `sudo apt install nats-server` or `brew install nats-server`, or set BATCHCTL_NATS_SERVER to its path",
        )
    })
}

/// Gives the server's URL. It picks a free port itself, so that no other process can take it first.
pub async fn start(
    folder: &mut Folder,
    program: &Path,
    token: Option<String>,
) -> Result<String, Problem> {
    let ports = folder.scratch().join("ports");
    std::fs::create_dir_all(&ports).map_err(Problem::failed)?;
    let mut command = Command::new(program);
    command.args(["--addr", "127.0.0.1", "--port", "-1", "--jetstream", "--store_dir"]);
    command.arg(folder.path.join("nats")).arg("--ports_file_dir").arg(&ports);
    if let Some(token) = &token {
        // Other users can read a process's arguments.
        let config = folder.scratch().join("nats.conf");
        let written = std::fs::write(&config, format!("authorization {{ token: \"{token}\" }}\n"));
        written.map_err(Problem::failed)?;
        command.arg("--config").arg(config);
    }
    // Its heap is small and each block is garbage, so by default it would collect without pause.
    command.env("GOGC", "off").env("GOMEMLIMIT", "256MiB");
    command.stdin(Stdio::null());
    folder.start("nats", "nats", command)?;
    let listening = async |_: &Folder| {
        let file = std::fs::read_dir(&ports).ok()?.next()?.ok()?.path();
        let ports: serde_json::Value = serde_json::from_slice(&std::fs::read(file).ok()?).ok()?;
        Some(ports["nats"][0].as_str()?.to_owned())
    };
    let server = wait_for(folder, listening).await?;
    Ok(token.iter().fold(server, |url, token| url.replacen("//", &format!("//{token}@"), 1)))
}
