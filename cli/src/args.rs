//! What users type. Every name here is a promise, and the doc comments are the `--help` text.

use std::path::PathBuf;

use batchctl_bus::NodeName;
use bytesize::ByteSize;
use chrono::NaiveDate;
use clap::{Args, Parser, Subcommand, ValueEnum, value_parser};

const MAX_SLOTS: i64 = 1024;
const MAX_LOCAL_NODES: i64 = 256;
const MIN_WORKER_MEMORY: ByteSize = ByteSize::mib(32);

const EXIT_CODES: &str = "Exit codes: 0 done, 1 job failed, 2 bad usage or job, 3 cluster unreachable and nothing submitted, 4 submitted but outcome unknown, 130 cancelled.";

/// A cluster batch engine for nightly SQL jobs
#[derive(Parser)]
#[command(name = "batchctl", version, after_help = EXIT_CODES)]
pub enum Command {
    /// Run a job inside this process, with no cluster
    Run(Run),
    /// Run a job on a cluster, and wait for it
    Submit(Submit),
    /// Show a job's stages without running it
    Explain(Explain),
    /// Run a job once for each day that its sinks do not have yet
    Backfill(Backfill),
    /// Show a table's columns, files and partitions, with advice
    Inspect(Inspect),
    /// Rewrite a table's small files as large ones, on a cluster
    Compact(Compact),
    /// Remove a table's abandoned staging and expired Delta files
    Vacuum(Vacuum),
    /// Start, inspect or stop a cluster on this machine
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Be a cluster's coordinator, or stand by while another leads
    Coordinator(Node),
    /// Be a worker, which runs tasks
    Worker(Worker),
    /// Be a shuffle node, which holds rows between stages
    Shuffle(Shuffle),
    /// List the cluster's jobs
    Jobs(Report),
    /// Show a job and its stages
    Status(AboutJob),
    /// Show what a job's operators logged and printed
    Logs(AboutJob),
    /// Stop a job, so that it publishes nothing
    Cancel(AboutJob),
    /// List the cluster's nodes
    Nodes(Report),
    /// Have a worker or a shuffle node finish or hand over its work, and wait until it has left
    Drain(Drain),
}

#[derive(Args)]
pub struct Job {
    /// A .toml job, or a .sql script: views, then one query
    #[arg(value_name = "JOB", required_unless_present = "sql", conflicts_with = "sql")]
    pub file: Option<PathBuf>,
    /// The SQL itself, in place of a file
    #[arg(short = 'e', value_name = "SQL", allow_hyphen_values = true)]
    pub sql: Option<String>,
    /// A table: a file, a folder or a glob
    #[arg(long, value_name = "NAME=PATH", value_parser = pair)]
    pub table: Vec<(String, String)>,
    /// A folder whose entries are tables
    #[arg(long, value_name = "DIR")]
    pub tables: Vec<PathBuf>,
    /// The value of $NAME in the SQL
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub param: Vec<(String, String)>,
    /// An engine setting, such as shuffle.partitions=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    /// Write the query's result to this new Parquet folder
    #[arg(long, value_name = "PATH", conflicts_with = "format")]
    pub output: Option<PathBuf>,
    /// Print the query's result like this [default: table]
    #[arg(long, ignore_case = true)]
    pub format: Option<Format>,
    /// Report as JSON. For a printed result, the same as --format json
    #[arg(long, conflicts_with = "format")]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    /// One object on each line
    Json,
}

#[derive(Args)]
pub struct Server {
    /// The cluster's NATS server
    #[arg(long = "server", env = "NATS_URL", hide_env_values = true)]
    #[arg(default_value = "nats://127.0.0.1:4222")]
    pub url: String,
}

#[derive(Args)]
pub struct Venue {
    #[command(flatten)]
    pub server: Server,
    /// Run inside this process, with no cluster
    #[arg(long)]
    pub local: bool,
}

#[derive(Args, Default)]
pub struct Capacity {
    /// Tasks that a worker runs at once [default: its share of the cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_SLOTS))]
    pub slots: Option<u32>,
    /// Memory for all of a worker's tasks, such as 4GiB [default: its share of half the machine's]
    #[arg(long, value_name = "SIZE", value_parser = worker_memory)]
    pub memory: Option<ByteSize>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub capacity: Capacity,
    /// Check the job and say what it would replace. Write nothing
    #[arg(long)]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Submit {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub server: Server,
    /// Print the job's id and return at once. Needs an output
    #[arg(long)]
    pub detach: bool,
    /// Attach to the job with this key if it is running or has succeeded. Needs an output
    #[arg(long, value_name = "KEY", value_parser = key)]
    pub id: Option<String>,
    /// Check the job and say what it would replace. Write nothing
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Backfill {
    /// A .toml job whose sinks overwrite partitions, or append
    #[arg(value_name = "JOB")]
    pub file: PathBuf,
    /// The parameter that takes the day. Give any other as NAME=VALUE
    #[arg(long, value_name = "NAME", required = true)]
    pub param: Vec<String>,
    /// The first day, such as 2026-01-31
    #[arg(long, value_name = "DAY", value_parser = day, required_unless_present = "incremental")]
    pub from: Option<NaiveDate>,
    /// The last day [default with --incremental: yesterday, in UTC]
    #[arg(long, value_name = "DAY", value_parser = day, required_unless_present = "incremental")]
    pub to: Option<NaiveDate>,
    /// Go on from the latest day that the sinks have, their watermark
    #[arg(long)]
    pub incremental: bool,
    /// Also run again this many days, up to the watermark, for late data
    #[arg(long, value_name = "DAYS", default_value_t = 0, requires = "incremental")]
    pub lookback: u32,
    /// Also run the days that the sinks already have
    #[arg(long, conflicts_with = "incremental")]
    pub force: bool,
    /// How many days run at once
    #[arg(long, value_name = "N", default_value_t = 4, value_parser = value_parser!(u16).range(1..=256))]
    pub parallel: u16,
    /// Only say which days would run
    #[arg(long)]
    pub dry_run: bool,
    /// Another path for a source
    #[arg(long, value_name = "NAME=PATH", value_parser = pair)]
    pub table: Vec<(String, String)>,
    /// A folder whose entries are tables
    #[arg(long, value_name = "DIR")]
    pub tables: Vec<PathBuf>,
    /// An engine setting, such as shuffle.partitions=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    pub venue: Venue,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

impl Backfill {
    pub fn job(&self) -> Result<Job, crate::Problem> {
        let param = self.param.iter().map(|text| pair(text).map_err(crate::Problem::usage));
        Ok(Job {
            file: Some(self.file.clone()),
            sql: None,
            table: self.table.clone(),
            tables: self.tables.clone(),
            param: param.collect::<Result<_, _>>()?,
            set: self.set.clone(),
            output: None,
            format: None,
            json: false,
        })
    }
}

#[derive(Args)]
pub struct Inspect {
    /// A table: a file, a folder or a glob
    pub path: PathBuf,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Compact {
    /// A Parquet folder or a Delta table
    pub path: PathBuf,
    /// Only the partitions for which this SQL is true, such as "dt >= '2026-01-01'"
    #[arg(long = "where", value_name = "SQL")]
    pub filter: Option<String>,
    /// Rewrite every file, with its rows in this order
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub sort_by: Vec<String>,
    /// Rewrite every file, keeping rows together that are near in all these columns
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub zorder_by: Vec<String>,
    /// Rewrite every file, with Bloom filters on these columns [default: keep those there are]
    #[arg(long, value_name = "COLUMNS", value_delimiter = ',')]
    pub bloom_filter: Vec<String>,
    /// [default: 128MiB]
    #[arg(long, value_name = "SIZE")]
    pub target_file_size: Option<ByteSize>,
    /// An engine setting, such as shuffle.partitions=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    pub venue: Venue,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Vacuum {
    /// A table's folder
    pub path: PathBuf,
    /// Leave whatever is younger [default: 7d, or longer if a Delta table says so]
    #[arg(long, value_name = "TIME")]
    pub older_than: Option<humantime::Duration>,
    /// Allow an age under an hour
    #[arg(long)]
    pub force: bool,
    /// Only say what would be removed
    #[arg(long)]
    pub dry_run: bool,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub job: Job,
    /// Plan for a cluster with this many slots [default: this machine's cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub slots: Option<u32>,
    /// Taken so that a submit line can be explained as it is. No cluster is asked
    #[arg(long = "server", value_name = "URL")]
    pub _server: Option<String>,
}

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

#[derive(Args)]
pub struct Report {
    #[command(flatten)]
    pub server: Server,
    /// Report as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct AboutJob {
    /// The job's id, or the key that it was submitted with
    pub id: String,
    #[command(flatten)]
    pub report: Report,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let parts = text.split_once('=').filter(|(name, _)| !name.trim().is_empty());
    parts.map(|(name, value)| (name.trim().into(), value.into())).ok_or("expected a name, then =")
}

fn day(text: &str) -> Result<NaiveDate, &'static str> {
    text.parse().ok().filter(|_| text.len() == 10).ok_or("expected a date such as 2026-01-31")
}

fn key(text: &str) -> Result<String, &'static str> {
    (1..=256).contains(&text.len()).then(|| text.into()).ok_or("a key has 1 to 256 bytes")
}

fn label(text: &str) -> Result<String, &'static str> {
    let label = batchctl_job::engine::fold_case(text.trim());
    (1..=256).contains(&label.len()).then_some(label).ok_or("a label has 1 to 256 bytes")
}

fn worker_memory(text: &str) -> Result<ByteSize, String> {
    let size = text.parse().ok().filter(|size| *size >= MIN_WORKER_MEMORY);
    size.ok_or(format!("expected a size such as 4GiB, of at least {MIN_WORKER_MEMORY}"))
}
