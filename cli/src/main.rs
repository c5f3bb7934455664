//! The `batchctl` command. It wires the other crates together, and is all that users see.
//!
//! - `args`: what users type. `job`: the job that it describes.
//! - `problem`, `terminal`: exit codes, and the two output streams.
//! - `network`: reaching the bus.
//! - `submit`, `run`: running a job on a cluster, or in this process.
//! - `dry_run`, `backfill`: planning it only, or running it for each day.
//! - `upkeep`: the commands about a table.
//! - `progress`, `result`: showing it as it runs, and printing its rows.
//! - `explain`, `reports`: the commands that only tell.
//! - `nodes`: the three kinds of node. `cluster`: all of them on one machine.

mod args;
mod backfill;
mod cluster;
mod dry_run;
mod explain;
mod job;
mod network;
mod nodes;
mod problem;
mod progress;
mod reports;
mod result;
mod run;
mod submit;
mod terminal;
mod upkeep;

use std::io::IsTerminal;
use std::process::ExitCode;

use batchctl_runtime::DEEP_STACK_BYTES;
use clap::Parser;
use tracing_subscriber::EnvFilter;

use self::args::{ClusterCommand, Command};
use self::problem::Problem;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = Command::parse();
    start_logging(&command);
    // Parsing SQL takes more stack than a main thread has.
    let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
    let started = thread.spawn(|| actix::System::new().block_on(dispatch(command)));
    let panicked = |_| Err(Problem::failed("internal error, please report it"));
    match started.map_err(Problem::failed).and_then(|thread| thread.join().unwrap_or_else(panicked))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(problem) => problem.report(),
    }
}

fn start_logging(command: &Command) {
    let default = match command {
        Command::Coordinator(_) | Command::Worker(_) | Command::Shuffle(_) => "warn,batchctl=info",
        _ => "off",
    };
    let filter = EnvFilter::try_from_env("BATCHCTL_LOG").unwrap_or_else(|_| default.into());
    tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .init();
}

async fn dispatch(command: Command) -> Result<(), Problem> {
    match command {
        Command::Run(args) => run::run(args).await,
        Command::Submit(args) => submit::submit(args).await,
        Command::Explain(args) => explain::explain(args).await,
        Command::Backfill(args) => backfill::backfill(args).await,
        Command::Inspect(args) => upkeep::inspect(args).await,
        Command::Compact(args) => upkeep::compact(args).await,
        Command::Vacuum(args) => upkeep::vacuum(args).await,
        Command::Cluster(ClusterCommand::Up(args)) => cluster::up(args).await,
        Command::Cluster(ClusterCommand::Status(args)) => cluster::status(&args),
        Command::Cluster(ClusterCommand::Down(args)) => cluster::down(&args).await,
        Command::Coordinator(args) => nodes::serve_coordinator(args).await,
        Command::Worker(args) => nodes::serve_worker(args).await,
        Command::Shuffle(args) => nodes::serve_shuffle(args).await,
        Command::Jobs(args) => reports::jobs(args).await,
        Command::Status(args) => reports::status(args).await,
        Command::Logs(args) => reports::logs(args).await,
        Command::Cancel(args) => reports::cancel(args).await,
        Command::Nodes(args) => reports::nodes(args).await,
        Command::Drain(args) => reports::drain(args).await,
    }
}
