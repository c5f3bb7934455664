//! Cuts a [`Program`] into stages, and runs a stage's tasks. It knows no SQL text.
//!
//! DataFusion plans each output as if for one thread. We decide where its rows must meet, and
//! DataFusion optimises each stage on the worker. A module imports only those listed after it.
//!
//! - `session`: what a front end calls, to open tables, describe operators and run a program.
//! - `task`: what a worker calls.
//! - `sink`: planning a program's writes.
//! - `compile`: from logical plans to physical ones.
//! - `distribute`: cutting a physical plan into stages, one barrier at a time.
//! - `tables`: tables as DataFusion scans them, and the stages that read their metadata.
//! - `launcher`: running a stage on the cluster, or only explaining it.
//! - `program`: what a job asks for, and our logical nodes.
//! - `optimiser`: DataFusion's session, with our functions and rules.
//! - `wire`: a stage as it travels to a worker.
//! - `operators`: the steps that are not SQL.
//! - `physical`: our physical nodes. `sink_functions`: what a sink arranges its rows by.
//! - `payload`: a value with an Arrow schema, as bytes.
//! - `error`: carrying an error's class through DataFusion.

mod compile;
mod distribute;
mod error;
mod launcher;
mod operators;
mod optimiser;
mod payload;
mod physical;
mod program;
mod session;
mod sink;
mod sink_functions;
mod tables;
mod task;
mod wire;

pub use batchctl_shuffle_service::SortKey;
pub use batchctl_shuffle_service::protocol::Location;
pub use error::{planning_failure, to_failure};
pub use launcher::ExplainedStage;
pub use operators::*;
pub use optimiser::{outer_columns, subquery_of};
pub use physical::{RepartitionScheme, RowStore, StoredRows, nullable};
pub use program::{
    Arrangement, Loop, Node, NodeTable, Output, Program, Purpose, RoundPart, RowWrite, Write,
    is_worth_caching,
};
pub use session::Session;
pub use tables::{ChosenFiles, ComputedTable, PinnedTable, StoredTable};
pub use task::{Budget, Executor, fingerprint};
