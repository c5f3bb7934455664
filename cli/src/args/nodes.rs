//! The commands that start and stop nodes.

use std::path::PathBuf;

use batchctl_bus::NodeName;
use bytesize::ByteSize;
use clap::{Args, Subcommand, value_parser};

use super::{Capacity, Report, Server};

const MAX_LOCAL_NODES: i64 = 256;

#[derive(Subcommand)]
pub enum ClusterCommand {
    /// Start nats-server and every node, on loopback, and wait until they are ready
    Up(ClusterUp),
    /// Show the cluster's server and processes
    Status(Cluster),
    /// Stop the cluster's processes
    Down(Cluster),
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
    /// Memory for each one's blocks [default: its share of an eighth of the machine's]
    #[arg(long, value_name = "SIZE")]
    pub shuffle_memory: Option<ByteSize>,
}

#[derive(Args)]
pub struct Node {
    #[command(flatten)]
    pub server: Server,
    /// Unique in the cluster [default: from the role, host and process id]
    #[arg(long)]
    pub name: Option<NodeName>,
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
    /// Memory for blocks [default: an eighth of the machine's]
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
