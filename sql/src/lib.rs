//! The front end: turns a script, a job file or a DataFrame's plan into the engine's
//! [`Program`](batchctl_engine::Program). Its SQL is Spark's.
//!
//! Imports `job`, `functions` and `engine`. A module imports only those after it.
//!
//! - `planner`: what the coordinator and `explain` call.
//! - `resolve`: a job's sources, steps and views, each when it is first read.
//! - `query`: from an unresolved query to a logical plan.
//! - `syntax`: from SQL text to an unresolved query.
//! - `plan`: the unresolved query.

pub mod plan;
mod planner;
mod query;
mod resolve;
pub mod syntax;

pub use planner::{SqlPlanner, explain};
pub use resolve::{Describer, row_counter, validate};
