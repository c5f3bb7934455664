//! The `batchctl` command. It wires the other crates together, and is all that users see.
//!
//! - `args`: what users type. `job`: the job that it describes. `catalogs`: its tables' names.
//! - `error`, `terminal`: exit codes, and the two output streams.
//! - `network`: reaching the bus.
//! - `submit`: running a job. `session`: the client, with progress and Ctrl-C.
//! - `script`: running a script whose statements are jobs of their own.
//! - `connect`: serving Spark Connect. `program`: running a PySpark program against it.
//! - `in_process`, `local_nodes`: a cluster inside this process.
//! - `dry_run`, `backfill`: planning it only, or running it for each day.
//! - `upkeep`: the commands about a table.
//! - `progress`, `result`: showing it as it runs, and printing its rows.
//! - `explain`, `status`, `reports`, `ui`: the commands that only report.
//! - `nodes`: the three kinds of node. `cluster`: all of them on one machine.
//! - `host`: the machine and the build that a node runs on.
//! - `planner`: the child processes in which a coordinator plans its jobs.
//! - `http`: their metrics and health. `allocator`: their memory.

mod allocator;
mod args;
mod backfill;
mod catalogs;
mod cluster;
mod connect;
mod dry_run;
mod error;
mod explain;
mod host;
mod http;
mod in_process;
mod job;
mod local_nodes;
mod network;
mod nodes;
mod planner;
mod program;
mod progress;
mod reports;
mod result;
mod script;
mod session;
mod status;
mod submit;
mod terminal;
mod ui;
mod upkeep;

use std::io::IsTerminal;
use std::process::ExitCode;

use batchctl_runtime::DEEP_STACK_BYTES;
use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::fmt::writer::BoxMakeWriter;

use self::args::{ClusterCommand, Command, LogFormat};
use self::error::CommandError;

fn main() -> ExitCode {
    let command = Command::parse();
    if runs_many_jobs_itself(&command) {
        allocator::restart_to_keep_memory_longer();
    }
    start_logging(&command);
    // Parsing SQL takes more stack than a main thread has.
    let thread = std::thread::Builder::new().stack_size(DEEP_STACK_BYTES);
    let started = thread.spawn(|| actix::System::new().block_on(dispatch(command)));
    let panicked = |_| Err(CommandError::failed("internal error, please report it"));
    match started
        .map_err(CommandError::failed)
        .and_then(|thread| thread.join().unwrap_or_else(panicked))
    {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => error.report(),
    }
}

fn runs_many_jobs_itself(command: &Command) -> bool {
    match command {
        Command::Run(args) => args.job.program().is_some(),
        Command::Connect(args) => args.target.local,
        _ => false,
    }
}

fn start_logging(command: &Command) {
    let format = match command {
        Command::Coordinator(args) => Some(args.node.log_format),
        Command::Worker(args) => Some(args.node.log_format),
        Command::Shuffle(args) => Some(args.node.log_format),
        Command::Planner(args) => args.log_format,
        _ => None,
    };
    let for_users = "batchctl_connect=warn,batchctl_tables::upkeep=warn,batchctl_tables::commit::ownership=warn";
    let default = if format.is_some() { "warn,batchctl=info" } else { for_users };
    let filter = EnvFilter::try_from_env("BATCHCTL_LOG").unwrap_or_else(|_| default.into());
    let writer = match command {
        // Its coordinator copies these lines to its own log.
        Command::Planner(_) => BoxMakeWriter::new(std::io::stdout),
        _ => BoxMakeWriter::new(std::io::stderr),
    };
    let logs = tracing_subscriber::fmt().with_env_filter(filter).with_writer(writer);
    match format {
        Some(LogFormat::Json) => logs.json().flatten_event(true).with_span_list(false).init(),
        _ => logs.with_ansi(std::io::stderr().is_terminal()).init(),
    }
}

fn completions(shell: clap_complete::Shell) -> Result<(), CommandError> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "batchctl", &mut script);
    terminal::print(String::from_utf8_lossy(&script))
}

async fn dispatch(command: Command) -> Result<(), CommandError> {
    match command {
        Command::Run(args) => submit::run(args).await,
        Command::Submit(args) => submit::submit(args).await,
        Command::Connect(args) => connect::connect(args).await,
        Command::Explain(args) => explain::explain(args).await,
        Command::Backfill(args) => backfill::backfill(args).await,
        Command::Inspect(args) => upkeep::inspect(args).await,
        Command::Compact(args) => upkeep::compact(args).await,
        Command::Vacuum(args) => upkeep::vacuum(args).await,
        Command::Cluster(ClusterCommand::Up(args)) => cluster::up(args).await,
        Command::Cluster(ClusterCommand::Status(args)) => cluster::status(&args),
        Command::Cluster(ClusterCommand::Down(args)) => cluster::down(&args).await,
        Command::Cluster(ClusterCommand::Watch(args)) => cluster::watch(&args).await,
        Command::Coordinator(args) => nodes::serve_coordinator(args).await,
        Command::Planner(args) => planner::serve(args).await,
        Command::Worker(args) => nodes::serve_worker(args).await,
        Command::Shuffle(args) => nodes::serve_shuffle(args).await,
        Command::Jobs(args) => reports::jobs(args).await,
        Command::Status(args) => status::status(args).await,
        Command::Ui(args) => ui::ui(args).await,
        Command::Completions { shell } => completions(shell),
        Command::Logs(args) => reports::logs(args).await,
        Command::Cancel(args) => reports::cancel(args).await,
        Command::Nodes(args) => reports::nodes(args).await,
        Command::Drain(args) => reports::drain(args).await,
    }
}
