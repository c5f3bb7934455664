//! The commands that start and stop nodes.

use std::net::SocketAddr;
use std::path::PathBuf;

use batchctl_bus::NodeName;
use bytesize::ByteSize;
use clap::{Args, Subcommand, ValueEnum, value_parser};

use super::{Capacity, Price, Report, Server};

const MAX_LOCAL_NODES: i64 = 256;
const MIN_PLANNER_MEMORY: ByteSize = ByteSize::mib(64);

pub const PLANNER_MEMORY_VARIABLE: &str = "BATCHCTL_PLANNER_MEMORY";

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Start nats-server and every node, on loopback, and wait until they are ready
    Up(ClusterUp),
    /// Show the cluster's server and processes
    Status(Cluster),
    /// Stop the cluster's processes
    Down(Cluster),
    /// For `cluster up`: restart the cluster's nats-server if a full disk locks it
    #[command(hide = true)]
    Watch(Cluster),
}

#[derive(Args)]
pub struct Cluster {
    /// The folder for the cluster's state, logs and shuffle files
    #[arg(long)]
    pub dir: PathBuf,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ClusterUp {
    #[command(flatten)]
    pub cluster: Cluster,
    /// Coordinator processes. One leads, and the others stand by
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(1..=MAX_LOCAL_NODES))]
    pub coordinators: u32,
    /// Worker processes
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(0..=MAX_LOCAL_NODES))]
    pub workers: u32,
    #[command(flatten)]
    pub capacity: Capacity,
    #[command(flatten)]
    pub offer: Offer,
    /// Shuffle processes
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u32).range(0..=MAX_LOCAL_NODES))]
    pub shuffle_nodes: u32,
    /// Each one's memory [default: its share of an eighth of the machine's]
    #[arg(long, value_name = "SIZE")]
    pub shuffle_memory: Option<ByteSize>,
    /// Let in every user of this machine, with no token in the server's URL
    #[arg(long)]
    pub shared: bool,
}

#[derive(Args)]
pub struct Node {
    #[command(flatten)]
    pub server: Server,
    /// Unique in the cluster [default: from the role, host and process id]
    #[arg(long)]
    pub name: Option<NodeName>,
    /// The machine that it is on. A worker prefers a shuffle node of its own [default: the host name]
    #[arg(long, env = "BATCHCTL_HOST")]
    pub host: Option<String>,
    /// Serve /metrics, /healthz and /readyz here
    #[arg(long, value_name = "ADDRESS:PORT", env = "BATCHCTL_HTTP")]
    pub http: Option<SocketAddr>,
    /// How to write the log
    #[arg(long, env = "BATCHCTL_LOG_FORMAT", ignore_case = true, default_value = "text")]
    pub log_format: LogFormat,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    /// One object on each line
    Json,
}

#[derive(Args)]
pub struct Coordinator {
    #[command(flatten)]
    pub node: Node,
    /// How many NATS servers hold the journal, the lease and bundles, if those do not exist yet
    #[arg(long, value_name = "N", env = "BATCHCTL_REPLICAS", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u8).range(1..=5))]
    pub replicas: u8,
    /// How many ended jobs to keep
    #[arg(long, value_name = "N", env = "BATCHCTL_HISTORY_JOBS", default_value_t = 1000)]
    #[arg(value_parser = value_parser!(u32).range(1..=10_000))]
    pub history_jobs: u32,
    /// Keep none for longer than this, such as 30days
    #[arg(long, value_name = "TIME", env = "BATCHCTL_HISTORY_AGE")]
    pub history_age: Option<humantime::Duration>,
    /// The most memory that planning one job may take [default: a quarter of the machine's]
    #[arg(long, value_name = "SIZE", env = PLANNER_MEMORY_VARIABLE, value_parser = planner_memory)]
    pub planner_memory: Option<ByteSize>,
    /// For `cluster up`: standard input is a listening socket, to serve the web UI on
    #[arg(long, hide = true)]
    pub ui_on_stdin: bool,
    /// For that UI
    #[arg(long, hide = true, env = "BATCHCTL_PRICE", value_parser = super::price)]
    price: Option<f64>,
}

impl Coordinator {
    pub fn price(&self) -> Price {
        Price { price: self.price }
    }
}

#[derive(Args)]
pub struct Planner {
    /// The coordinator's build, which must be this one
    #[arg(long)]
    pub build: String,
    /// Log to standard output, as a node with this format logs
    #[arg(long)]
    pub log_format: Option<LogFormat>,
}

#[derive(Args)]
pub struct DrainTimeout {
    /// After SIGTERM or `drain`, leave within this time even if work is left
    #[arg(long, value_name = "TIME", default_value = "25s")]
    pub drain_timeout: humantime::Duration,
}

#[derive(Args)]
pub struct Drain {
    /// Its id in `batchctl nodes`
    pub node: NodeName,
    #[command(flatten)]
    pub report: Report,
}

#[derive(Args)]
pub struct Worker {
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    pub drain: DrainTimeout,
    #[command(flatten)]
    pub capacity: Capacity,
    #[command(flatten)]
    pub offer: Offer,
    /// The folder for spill files and bundles [default: a temporary one]
    #[arg(long)]
    pub dir: Option<PathBuf>,
}

#[derive(Args, Default)]
pub struct Offer {
    /// Something that a worker has, for the steps that name it in `requires`
    #[arg(long, value_name = "LABEL", value_delimiter = ',', value_parser = label)]
    pub label: Vec<String>,
    /// Refuse bundles, so that submitters cannot run their own code on a worker
    #[arg(long)]
    pub no_bundles: bool,
}

#[derive(Args)]
pub struct Shuffle {
    #[command(flatten)]
    pub node: Node,
    #[command(flatten)]
    pub drain: DrainTimeout,
    /// This node's own folder, for blocks that memory cannot hold [default: a temporary one]
    #[arg(long)]
    pub dir: Option<PathBuf>,
    /// Its memory, most of which is for blocks [default: an eighth of the machine's]
    #[arg(long, value_name = "SIZE")]
    pub memory: Option<ByteSize>,
    /// The most to keep on disk [default: until it is full]
    #[arg(long, value_name = "SIZE")]
    pub disk: Option<ByteSize>,
    /// Another NATS server to carry this node's blocks
    #[arg(long, value_name = "URL")]
    pub data_server: Option<String>,
}

fn label(text: &str) -> Result<String, &'static str> {
    let label = batchctl_job::engine::fold_case(text.trim());
    (1..=256).contains(&label.len()).then_some(label).ok_or("a label has 1 to 256 bytes")
}

pub fn planner_memory(text: &str) -> Result<ByteSize, String> {
    let size: ByteSize = text.parse()?;
    (size >= MIN_PLANNER_MEMORY)
        .then_some(size)
        .ok_or_else(|| format!("a planner needs at least {MIN_PLANNER_MEMORY}"))
}
