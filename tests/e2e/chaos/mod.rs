//! Any node may die mid-job: the answer is the same, at the cost of only the lost work.
//!
//! Each fault is made while some process is held at a failure point, which proves that it
//! landed there and mid-job.
//!
//! - `arena`, `proxy`: the job, its right answer, and the ways to hurt its cluster.
//! - `kills`, `freezes`, `failover`, `leaving`, `storage`: one fault or two at a chosen point.
//! - `commits`: a fault at each step of publishing a table.
//! - `random`: any number at random. `measure`: a benchmark of what faults cost.

pub mod arena;
mod commits;
mod failover;
mod freezes;
mod kills;
mod leaving;
mod measure;
mod operators;
mod proxy;
mod random;
mod storage;
