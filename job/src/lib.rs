//! Describe a batchctl job in Rust, and run it on a cluster.
//!
//! ```no_run
//! use batchctl_job::{Cluster, Job, Sink, Source, Step};
//!
//! # async fn example() -> Result<(), batchctl_job::Error> {
//! let job = Job::new("words")
//!     .source("books", Source::new("lake/books"))
//!     .step("words", Step::operator("tokenize").input("books"))
//!     .step("counts", Step::sql("select word, count(*) as n from words group by word"))
//!     .sink("out", Sink::new("counts", "lake/word_counts"))
//!     .build()?;
//! let cluster = Cluster::connect("nats://127.0.0.1:4222").await?;
//! let status = cluster.submit(&job).await?.wait().await?;
//! println!("wrote {} rows", status.outputs[0].rows);
//! # Ok(())
//! # }
//! ```
//!
//! To get rows back as Arrow batches, run a [`Query`].
//!
//! Job files, scripts and this builder all make one [`JobSpec`]. The crate imports the client,
//! and never DataFusion, so it leaves the SQL for the cluster to check.
//!
//! - `builder`, `step`, `source`, `sink`: a job as its author gives it. `file`: the same from TOML.
//! - `spec`, `names`, `params`, `paths`, `settings`, `rules`, `bundle`: what the cluster is sent.
//! - `frame_files`: what a DataFrame adds to a source or a sink. `table_change`: what a statement does.
//! - `format_traits`: what a job may ask of each format.
//! - `cluster`: submitting. `query`: getting rows back. `error`: what can go wrong.

mod builder;
mod bundle;
mod cluster;
mod error;
mod file;
mod format_traits;
mod frame_files;
mod names;
mod params;
mod paths;
mod query;
mod rules;
mod settings;
mod sink;
mod source;
mod spec;
mod step;
mod table_change;

pub use arrow;
pub use batchctl_bus::Access;
pub use batchctl_client::JobStatus;
pub use builder::Job;
pub use cluster::{Cluster, Submitted};
pub use error::Error;
pub use query::{Query, Rows};
pub use sink::{Mode, Sink};
pub use source::{Format, Source, TextOptions};
pub use spec::JobSpec;
pub use step::Step;

/// What batchctl itself reads of a job. None of it is promised.
#[doc(hidden)]
pub mod engine {
    pub use crate::bundle::Bundle;
    pub use crate::error::{invalid, unknown};
    pub use crate::format_traits::FormatTraits;
    pub use crate::frame_files::*;
    pub use crate::names::fold_case;
    pub use crate::params::Param;
    pub use crate::paths::{Cloud, LOCATOR_PREFIX, ObjectUrl, Place, absolute, destination};
    pub use crate::rules::Rule;
    pub use crate::settings::Settings;
    pub use crate::sink::{JobKey, Mark};
    pub use crate::spec::{KeyRecord, Work};
    pub use crate::step::{CachePolicy, LoopStep, OperatorStep, Repartitioning, StepSpec};
    pub use crate::table_change::*;
}
