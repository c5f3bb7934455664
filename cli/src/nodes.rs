//! The three kinds of node. Each runs on the current thread until it leaves or must exit.

use std::fs;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use batchctl_bus::{ArtifactStore, NodeId, NodeName};
use batchctl_engine::{Budget, Bundles, Executor};
use batchctl_runtime::{
    Capabilities, CoordinatorOptions, Identity, PlannerMode, Retention, Role, ShuffleNodeOptions,
    Shutdown, WorkerOptions, run_coordinator, run_shuffle_node, run_worker,
};
use batchctl_shuffle_service::{ServerOptions, ShuffleServer};
use batchctl_tables::TableCommitter;
use bytesize::ByteSize;
use tempfile::TempDir;
use tokio_util::sync::CancellationToken;

use crate::args::{self, Capacity};
use crate::error::CommandError;
use crate::host::{fingerprint, machine_memory};
use crate::network::{Network, on_new_thread};
use crate::terminal::Interrupts;
use crate::{allocator, http, planner, ui};

const SPILL_QUOTA: ByteSize = ByteSize::gib(100);

/// What a shuffle node takes besides its blocks: its code, and the messages under way.
const SHUFFLE_OVERHEAD: u64 = 64 << 20;

pub const PYTHON_VARIABLE: &str = "BATCHCTL_PYTHON";

/// The interpreter for `.py` bundles: a name on the `PATH`, or an absolute path.
pub fn python() -> PathBuf {
    let given = PathBuf::from(std::env::var_os(PYTHON_VARIABLE).unwrap_or("python3".into()));
    let is_path = given.components().count() > 1;
    std::path::absolute(&given).ok().filter(|_| is_path).unwrap_or(given)
}

pub fn cores() -> u32 {
    std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32)
}

/// The default memory for each of `nodes` shuffle nodes on one machine.
pub fn shuffle_memory(nodes: u32) -> u64 {
    machine_memory() / 8 / u64::from(nodes.max(1))
}

impl Capacity {
    /// The budget of each of `workers` workers on one machine.
    pub fn of_each(&self, workers: u32) -> Budget {
        let share = || ByteSize(machine_memory() / 2 / u64::from(workers.max(1)));
        let slots = self.slots.unwrap_or_else(|| (cores() / workers.max(1)).max(1));
        let spill = self.spill.unwrap_or(SPILL_QUOTA).as_u64();
        Budget { slots, memory: self.memory.unwrap_or_else(share).as_u64(), spill }
    }
}

pub fn identity(role: Role, name: Option<NodeName>) -> Identity {
    let (host, pid) =
        (gethostname::gethostname().to_string_lossy().into_owned(), std::process::id());
    let name = name.unwrap_or_else(|| NodeName::from_lossy(&format!("{role}-{pid}-{host}")));
    Identity { node: NodeId::new_incarnation(name), host, pid }
}

pub fn scratch() -> Result<TempDir, CommandError> {
    let made = TempDir::with_prefix("batchctl-");
    made.map_err(|error| CommandError::failed(format!("cannot make a temporary folder: {error}")))
}

pub fn coordinator_options(identity: Identity, planner: PlannerMode) -> CoordinatorOptions {
    CoordinatorOptions {
        identity,
        fingerprint: fingerprint(),
        planner,
        committer: Arc::new(TableCommitter),
        retention: Retention::default(),
    }
}

/// What a worker has.
pub struct WorkerConfig {
    pub budget: Budget,
    pub labels: Vec<String>,
    /// Where it fetches bundles from, or `None` if it runs none.
    pub artifacts: Option<ArtifactStore>,
    /// The folder for spill files and bundles.
    pub dir: PathBuf,
}

pub async fn worker(
    network: &Network,
    identity: Identity,
    WorkerConfig { budget, labels, artifacts, dir }: WorkerConfig,
    shutdown: Shutdown,
) -> Result<(), CommandError> {
    // A worker of this name that was killed may have left files.
    let spill = dir.join(format!("spill-{}", identity.node.name));
    fs::remove_dir_all(&spill).ok();
    let unusable = |error| CommandError::usage(format!("cannot use {}: {error}", spill.display()));
    fs::create_dir_all(&spill).map_err(unusable)?;
    let capabilities =
        Capabilities { labels: labels.into_iter().collect(), bundles: artifacts.is_some() };
    let bundles = artifacts.map(|artifacts| Bundles::new(artifacts, spill.clone(), python()));
    let slots = budget.slots;
    // Uploaded rows are data, so a worker that refuses bundles still reads them.
    let runner =
        Arc::new(Executor::new(budget, spill, bundles).with_artifacts(network.artifacts()));
    let (control, data) = (network.connect("worker").await?, network.data_plane().await?);
    let options = WorkerOptions {
        identity,
        slots,
        capabilities,
        fingerprint: fingerprint(),
        runner,
        shutdown,
    };
    run_worker(control, data, options).await.map_err(CommandError::failed)
}

pub async fn shuffle(
    network: &Network,
    identity: Identity,
    store: ServerOptions,
    data_server: Option<String>,
    shutdown: Shutdown,
) -> Result<(), CommandError> {
    let control = network.connect("shuffle").await?;
    let data =
        data_server.as_ref().map_or(network.clone(), |url| Network::Nats(network.access().at(url)));
    // The server's thread may wait for the disk, so the connection has another.
    let data = on_new_thread(async move || data.connect("data").await).await?;
    let (node, orders) = (identity.node.clone(), control.clone());
    let server = on_new_thread(async move || {
        let started = ShuffleServer::start(&node, &orders, &data, &store).await;
        started.map_err(|e| CommandError::usage(format!("cannot use {}: {e}", store.dir.display())))
    });
    let data_server = data_server.map(|url| network.access().for_others(&url));
    let options = ShuffleNodeOptions { identity, server: server.await?, data_server, shutdown };
    run_shuffle_node(control, network.data_plane().await?, options)
        .await
        .map_err(CommandError::failed)
}

/// SIGTERM drains the node. Ctrl-C, or a second SIGTERM, stops it at once.
fn shutdown_on_signal(drain_timeout: Duration) -> Result<Shutdown, CommandError> {
    let (shutdown, mut interrupts) =
        (Shutdown { drain_timeout, ..Shutdown::default() }, Interrupts::catch()?);
    let Shutdown { drain, stop, .. } = shutdown.clone();
    actix::spawn(async move {
        if interrupts.next_is_term().await {
            drain.cancel();
            interrupts.next().await;
        }
        stop.cancel();
    });
    Ok(shutdown)
}

/// Returns the given folder, or else a temporary one that is removed when its guard is dropped.
fn folder(given: Option<PathBuf>) -> Result<(PathBuf, Option<TempDir>), CommandError> {
    match given {
        Some(dir) => Ok((dir, None)),
        None => scratch().map(|scratch| (scratch.path().to_owned(), Some(scratch))),
    }
}

/// Starts the background services that every node has, such as its metrics endpoint.
fn prepare_node(role: Role, node: &args::Node) -> Result<(Identity, Network), CommandError> {
    allocator::keep_returning_memory().map_err(CommandError::failed)?;
    let own = identity(role, node.name.clone());
    let identity = Identity { host: node.host.clone().unwrap_or(own.host), ..own };
    node.http.map(|address| http::serve_node(address, role, &identity)).transpose()?;
    Ok((identity, Network::Nats(node.server.access().for_node())))
}

pub async fn serve_coordinator(args: args::Coordinator) -> Result<(), CommandError> {
    let (stop, mut interrupts) = (CancellationToken::new(), Interrupts::catch()?);
    let (identity, network) = prepare_node(Role::Coordinator, &args.node)?;
    let (bus, cluster_store) = network.connect_with_cluster_store(args.replicas.into()).await?;
    if args.ui_on_stdin {
        let socket = std::io::stdin().as_fd().try_clone_to_owned().map_err(CommandError::failed)?;
        let prefix = std::env::var(ui::SECRET_VARIABLE).map(|secret| format!("/{secret}"));
        ui::start(socket.into(), &args.node.server, args.price(), prefix.unwrap_or_default())
            .await?;
    }
    let on_signal = stop.clone().drop_guard();
    actix::spawn(async move {
        interrupts.next().await;
        drop(on_signal);
    });
    let retention =
        Retention { jobs: args.history_jobs as usize, age: args.history_age.map(Into::into) };
    let planner = planner::in_child_processes(args.planner_memory, Some(args.node.log_format))?;
    let options = CoordinatorOptions { retention, ..coordinator_options(identity, planner) };
    run_coordinator(bus, cluster_store, options, stop).await.map_err(CommandError::failed)
}

pub async fn serve_worker(args: args::Worker) -> Result<(), CommandError> {
    let ((identity, network), (dir, _guard)) =
        (prepare_node(Role::Worker, &args.node)?, folder(args.dir)?);
    let artifacts = (!args.offer.no_bundles).then(|| network.artifacts());
    let shutdown = shutdown_on_signal(args.drain.drain_timeout.into())?;
    let config =
        WorkerConfig { budget: args.capacity.of_each(1), labels: args.offer.label, artifacts, dir };
    worker(&network, identity, config, shutdown).await
}

pub async fn serve_shuffle(args: args::Shuffle) -> Result<(), CommandError> {
    let ((identity, network), (dir, _guard)) =
        (prepare_node(Role::Shuffle, &args.node)?, folder(args.dir)?);
    let memory = args.memory.map_or_else(|| shuffle_memory(1), |size| size.as_u64());
    let store = ServerOptions {
        dir,
        memory_bytes: memory.saturating_sub(SHUFFLE_OVERHEAD).max(memory.min(SHUFFLE_OVERHEAD)),
        disk_bytes: args.disk.map_or(u64::MAX, |size| size.as_u64()),
    };
    let shutdown = shutdown_on_signal(args.drain.drain_timeout.into())?;
    shuffle(&network, identity, store, args.data_server, shutdown).await
}
