//! A cluster of real processes on this machine, kept in one folder.
//!
//! - `folder`: its state file, and starting and stopping its processes.
//! - `nats`: its nats-server. `watchdog`: restarting that.

mod folder;
mod nats;
mod watchdog;

use std::os::fd::OwnedFd;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use batchctl_bus::Access;
use batchctl_runtime::Role;
use rand::distr::{Alphanumeric, SampleString};

use self::folder::{Folder, Process};
pub use self::watchdog::watch;
use crate::args::{Cluster, ClusterUp, Server};
use crate::error::CommandError;
use crate::network::Network;
use crate::nodes::{PYTHON_VARIABLE, python, shuffle_memory};
use crate::terminal::{Interrupts, columns, print, print_json, tell};
use crate::{allocator, http, ui};

const START_TIMEOUT: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

pub async fn up(args: ClusterUp) -> Result<(), CommandError> {
    let nats = nats::find()?;
    let mut folder = Folder::lock(&args.cluster.dir)?;
    if !folder.running().is_empty() {
        let dir = args.cluster.dir.display();
        return Err(CommandError::usage(format!(
            "a cluster is running in {dir}; stop it with `batchctl cluster down --dir {dir}`"
        )));
    }
    folder.stop_all().await?;
    let mut interrupts = Interrupts::catch()?;
    let started = tokio::select! {
        started = start(&mut folder, &nats, &args) => started,
        () = interrupts.next() => Err(CommandError::cancelled("the cluster was not started")),
    };
    if started.is_err() {
        folder.stop_all().await?;
    }
    started?;
    report(&folder, args.cluster.json)?;
    if !args.cluster.json {
        tell(format_args!("\nTo use it: export NATS_URL={}", folder.server()));
    }
    Ok(())
}

async fn start(
    folder: &mut Folder,
    nats: &std::path::Path,
    args: &ClusterUp,
) -> Result<(), CommandError> {
    let secret = || (!args.shared).then(|| Alphanumeric.sample_string(&mut rand::rng(), 24));
    if !args.shared {
        folder.make_private()?;
    }
    let (server, ui_secret) = (nats::start(folder, nats, secret()).await?, secret());
    let ui = http::listen(([127, 0, 0, 1], 0).into())?;
    let address = ui.local_addr().map_err(CommandError::failed)?;
    let path: String = ui_secret.iter().map(|secret| format!("{secret}/")).collect();
    folder.set_urls(&server, format!("http://{address}/{path}"))?;
    let (client, mut ui) = (Network::Nats(Access::new(&server)).client().await?, Some(ui));
    let batchctl = std::env::current_exe().map_err(CommandError::failed)?;
    let mut start_node = |folder: &mut Folder, role: Role, number: u32, flags: &[String]| {
        let (id, mut command) = (format!("{role}-{number}"), Command::new(&batchctl));
        command.arg(role.to_string()).args(["--name", &id]).args(flags).stdin(Stdio::null());
        // The user's values of these variables are meant for another cluster.
        for name in Server::VARIABLES.into_iter().chain([
            "BATCHCTL_HTTP",
            "BATCHCTL_REPLICAS",
            ui::SECRET_VARIABLE,
        ]) {
            command.env_remove(name);
        }
        // Other users can read a process's arguments.
        command.env("NATS_URL", &server);
        if let Some(socket) = ui.take() {
            command.arg("--ui-on-stdin").stdin(OwnedFd::from(socket));
            command.envs(ui_secret.iter().map(|secret| (ui::SECRET_VARIABLE, secret)));
        }
        // A node has another working folder.
        command.env(PYTHON_VARIABLE, python());
        if role == Role::Worker {
            allocator::keep_memory_longer(&mut command);
        }
        if role != Role::Coordinator {
            command.arg("--dir").arg(folder.scratch().join(&id));
        }
        folder.start(&id, &role.to_string(), command)
    };
    start_node(folder, Role::Coordinator, 1, &[])?;
    let joined = async |folder: &Folder| {
        let nodes = client.nodes().await.ok()?;
        let is_listed = |it: &&Process| nodes.iter().any(|node| node.pid == it.pid);
        (folder.processes().iter().filter(is_listed).count() + 1 == folder.processes().len())
            .then_some(())
    };
    wait_for(folder, joined).await?;
    for number in 2..=args.coordinators {
        start_node(folder, Role::Coordinator, number, &[])?;
    }
    let batchctl_engine::Budget { slots, memory, spill } = args.capacity.of_each(args.workers);
    let mut flags =
        vec![format!("--slots={slots}"), format!("--memory={memory}"), format!("--spill={spill}")];
    flags.extend(args.offer.label.iter().map(|label| format!("--label={label}")));
    flags.extend(args.offer.no_bundles.then(|| "--no-bundles".into()));
    for number in 1..=args.workers {
        start_node(folder, Role::Worker, number, &flags)?;
    }
    for number in 1..=args.shuffle_nodes {
        start_node(
            folder,
            Role::Shuffle,
            number,
            &[format!(
                "--memory={}",
                args.shuffle_memory
                    .map_or_else(|| shuffle_memory(args.shuffle_nodes), |it| it.as_u64())
            )],
        )?;
    }
    watchdog::start(folder, nats).await?;
    wait_for(folder, joined).await
}

/// Fails as soon as one of the cluster's processes has ended.
async fn wait_for<T>(
    folder: &Folder,
    ready: impl AsyncFn(&Folder) -> Option<T>,
) -> Result<T, CommandError> {
    let deadline = Instant::now() + START_TIMEOUT;
    loop {
        if let Some(ended) = folder.processes().iter().find(|it| !folder.is_running(it)) {
            return Err(CommandError::failed(format!(
                "{} did not start: {}",
                ended.id,
                folder.last_log_line(ended)
            )));
        }
        if let Some(value) = ready(folder).await {
            return Ok(value);
        }
        if Instant::now() > deadline {
            let logs = folder.logs();
            return Err(CommandError::failed(format!(
                "the cluster is still not ready; see {}",
                logs.display()
            )));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

pub fn status(args: &Cluster) -> Result<(), CommandError> {
    let (folder, dir) = (Folder::read(&args.dir)?, args.dir.display());
    if folder.running().is_empty() {
        return Err(CommandError::unreachable(format!(
            "no cluster is running in {dir}; start one with `batchctl cluster up --dir {dir}`"
        )));
    }
    report(&folder, args.json)
}

fn report(folder: &Folder, json: bool) -> Result<(), CommandError> {
    let (running, stopped): (Vec<_>, Vec<_>) =
        folder.processes().iter().partition(|process| folder.is_running(process));
    if json {
        // The id of a process that has ended may belong to another by now.
        let stopped: Vec<_> = stopped.iter().map(|process| &process.id).collect();
        let (server, ui) = (folder.server(), folder.ui());
        return print_json(
            &serde_json::json!({ "server": server, "ui": ui, "nodes": running, "stopped": stopped }),
        );
    }
    let row = |process: &Process, pid: String| [process.id.clone(), process.role.clone(), pid];
    let running = running.iter().map(|process| row(process, process.pid.to_string()));
    let rows = running.chain(stopped.iter().map(|process| row(process, "stopped".into())));
    let table = columns(["ID", "ROLE", "PID"], rows);
    print(format_args!("server {}\n{table}\nui {}", folder.server(), folder.ui()))
}

pub async fn down(args: &Cluster) -> Result<(), CommandError> {
    let mut stopped = Vec::new();
    if !Folder::read(&args.dir)?.processes().is_empty() {
        let mut folder = Folder::lock(&args.dir)?;
        stopped.extend(folder.running().into_iter().map(|process| process.id.clone()));
        folder.stop_all().await?;
    }
    match &stopped[..] {
        _ if args.json => return print_json(&serde_json::json!({ "stopped": stopped })),
        [] => tell(format_args!("no cluster is running in {}", args.dir.display())),
        stopped => tell(format_args!("stopped {}", stopped.join(", "))),
    }
    Ok(())
}
