//! What users type. Every name here is a promise, and the doc comments are the `--help` text.

mod catalogs;
mod nodes;
mod server;
mod spark;
mod tables;

use std::net::SocketAddr;
use std::path::PathBuf;

use batchctl_runtime::MAX_SLOTS;
use bytesize::ByteSize;
use clap::{Args, Parser, ValueEnum, value_parser};

pub use self::catalogs::*;
pub use self::nodes::*;
pub use self::server::*;
pub use self::spark::*;
pub use self::tables::*;

const MIN_WORKER_MEMORY: ByteSize = ByteSize::mib(32);

const EXIT_CODES: &str = "Exit codes: 0 done, 1 job failed, 2 bad usage or job, 3 cluster unreachable and nothing submitted, 4 submitted but outcome unknown, 130 cancelled. A PySpark program's exit code is its own.";

/// A cluster batch engine for nightly SQL jobs
#[derive(Parser)]
#[command(name = "batchctl", version, after_help = EXIT_CODES)]
pub enum Command {
    /// Run a job inside this process, with no cluster
    Run(Run),
    /// Run a job on a cluster, and wait for it
    Submit(Submit),
    /// Serve Spark Connect, for notebooks and other PySpark clients
    Connect(Connect),
    /// Show a job's stages, as estimates predict them or as they ran
    Explain(Explain),
    /// Run a job once for each day that its sinks do not have yet
    Backfill(Backfill),
    /// Show a table's columns, files and partitions, with advice
    Inspect(Inspect),
    /// Rewrite a table's small files as large ones, on a cluster
    Compact(Compact),
    /// Remove a table's abandoned staging and expired files
    Vacuum(Vacuum),
    /// Start, inspect or stop a cluster on this machine
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Start a coordinator, which leads the cluster or stands by
    Coordinator(Coordinator),
    /// For a coordinator: plan one of its jobs
    #[command(hide = true)]
    Planner(Planner),
    /// Start a worker, which runs tasks
    Worker(Worker),
    /// Start a shuffle node, which holds rows between stages
    Shuffle(Shuffle),
    /// List the cluster's jobs
    Jobs(Report),
    /// Show a job, its stages and what slowed it
    Status(Status),
    /// Show what a job's operators logged and printed
    Logs(AboutJob),
    /// Stop a job, so that it publishes nothing
    Cancel(AboutJob),
    /// List the cluster's nodes
    Nodes(Report),
    /// Make a worker or a shuffle node finish or hand over its work, and wait until it has left
    Drain(Drain),
    /// Serve a read-only web page of the cluster's jobs and nodes
    Ui(Ui),
    /// Print a shell completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Job {
    /// A .toml job, a .sql script, or for run and submit a PySpark program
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
    #[command(flatten)]
    pub catalogs: CatalogFlags,
    /// The value of $NAME in the SQL
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub param: Vec<(String, String)>,
    /// An engine setting, such as shuffle.partitions=200
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair)]
    pub set: Vec<(String, String)>,
    #[command(flatten)]
    pub limits: JobLimits,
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

#[derive(Args, Clone)]
pub struct JobLimits {
    /// The job's priority for slots: low, normal or high [default: normal, and for a backfill low]
    #[arg(long)]
    pub priority: Option<String>,
    /// Fail the job unless it is committing this long after its submit, such as 2h
    #[arg(long, value_name = "TIME")]
    pub timeout: Option<String>,
    /// Fail the job once its tasks have held slots for this many seconds in all
    #[arg(long, value_name = "SLOT_SECONDS")]
    pub budget: Option<String>,
}

#[derive(Args, Clone, Copy)]
pub struct Price {
    /// What one slot costs for an hour, in any currency
    #[arg(long, env = "BATCHCTL_PRICE", value_parser = price)]
    pub price: Option<f64>,
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    pub job: AboutJob,
    /// Also show what each worker did when, and each stage's plan
    #[arg(long)]
    pub detail: bool,
    #[command(flatten)]
    pub price: Price,
}

#[derive(Args)]
pub struct Ui {
    /// Whoever can reach this address sees every job. Port 0 is any free one
    #[arg(long, value_name = "ADDRESS:PORT", default_value = "127.0.0.1:4040")]
    pub listen: SocketAddr,
    #[command(flatten)]
    pub price: Price,
    #[command(flatten)]
    pub server: Server,
}

// Where a job runs: on a cluster, or inside this process.
#[derive(Args)]
pub struct Target {
    #[command(flatten)]
    pub server: Server,
    /// Run inside this process, with no cluster
    #[arg(long)]
    pub local: bool,
}

#[derive(Args, Default)]
pub struct Capacity {
    /// Tasks that a worker runs at once [default: its share of the cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SLOTS)))]
    pub slots: Option<u32>,
    /// Memory for all of a worker's tasks, such as 4GiB [default: its share of half the machine's]
    #[arg(long, value_name = "SIZE", value_parser = worker_memory)]
    pub memory: Option<ByteSize>,
    /// The most that a worker's spill files may take [default: 100GiB]
    #[arg(long, value_name = "SIZE")]
    pub spill: Option<ByteSize>,
}

#[derive(Args)]
pub struct Run {
    #[command(flatten)]
    pub job: Job,
    #[command(flatten)]
    pub program: Program,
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
    pub program: Program,
    #[command(flatten)]
    pub server: Server,
    /// Print the job's id and return at once. Needs an output
    #[arg(long)]
    pub detach: bool,
    /// Attach to the job with this key if it is running or has succeeded. Needs an output.
    /// A script or a PySpark program skips the changes that it has committed under this key
    #[arg(long, value_name = "KEY", value_parser = key)]
    pub id: Option<String>,
    /// Check the job and say what it would replace. Write nothing
    #[arg(long, conflicts_with = "detach")]
    pub dry_run: bool,
}

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub job: Job,
    /// Plan for a cluster with this many slots [default: this machine's cores]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub slots: Option<u32>,
    /// Run the job, publish nothing, and show what each operator did
    #[arg(long)]
    pub analyze: bool,
    /// The cluster that --analyze runs on [default: one inside this process]
    #[arg(long, value_name = "URL")]
    pub server: Option<String>,
    #[command(flatten)]
    pub login: Login,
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

fn price(text: &str) -> Result<f64, &'static str> {
    let price = text.parse().ok().filter(|price: &f64| price.is_finite() && *price >= 0.0);
    price.ok_or("expected a plain number, such as 0.05")
}

fn key(text: &str) -> Result<String, &'static str> {
    (1..=256).contains(&text.len()).then(|| text.into()).ok_or("a key has 1 to 256 bytes")
}

fn worker_memory(text: &str) -> Result<ByteSize, String> {
    let size = text.parse().ok().filter(|size| *size >= MIN_WORKER_MEMORY);
    size.ok_or(format!("expected a size such as 4GiB, of at least {MIN_WORKER_MEMORY}"))
}
