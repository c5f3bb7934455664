//! Work on a table's files that planning needs, and that grows with their number or their bytes.
//!
//! This crate knows no engine. It describes the work as tasks, and a [`MetadataRunner`] runs them.

use async_trait::async_trait;
use batchctl_runtime::{ErrorClass, Failure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::avro::AvroTask;
use super::parquet::{DeletionTask, FooterTask, RewriteTask};
use super::text::TextTask;

/// One task's share of the work. It is the same bytes whenever its job is planned again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct MetadataTask(pub(super) Work);

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Work {
    Deletions(DeletionTask),
    Footers(FooterTask),
    Rewrite(RewriteTask),
    Text(Box<TextTask>),
    AvroHeaders(AvroTask),
}

impl From<TextTask> for MetadataTask {
    fn from(task: TextTask) -> Self {
        Self(Work::Text(Box::new(task)))
    }
}

impl MetadataTask {
    /// Blocks while it reads. The answer is small and deterministic JSON, which the journal keeps.
    /// A task that can take long gives up once `is_cancelled` is true.
    pub fn run(&self, is_cancelled: &dyn Fn() -> bool) -> Result<String, Failure> {
        match &self.0 {
            Work::Deletions(task) => encode(&task.run()?),
            Work::Footers(task) => encode(&task.run()?),
            Work::Rewrite(task) => encode(&task.run()?),
            Work::AvroHeaders(task) => encode(&task.run()?),
            Work::Text(task) => task.run(is_cancelled),
        }
    }
}

fn encode(answer: &impl Serialize) -> Result<String, Failure> {
    serde_json::to_string(answer).map_err(|error| ErrorClass::User.because(error))
}

pub(crate) fn decode<T: DeserializeOwned>(answer: &str) -> Result<T, Failure> {
    serde_json::from_str(answer).map_err(|error| {
        ErrorClass::Invalid.because(format!("cannot read a metadata task's answer: {error}"))
    })
}

/// Runs metadata tasks. On a cluster, each call is a stage.
#[async_trait]
pub trait MetadataRunner: Send + Sync {
    /// How many tasks can run at once. It must be the same whenever the job is planned again.
    fn slots(&self) -> u32;

    /// Gives each task's answer, in the order of `tasks`. Users see `label` as the stage's name.
    async fn run(&self, label: String, tasks: Vec<MetadataTask>) -> Result<Vec<String>, Failure>;
}

/// Runs the tasks on the caller's thread, for commands that start no job.
#[derive(Debug, Clone, Copy)]
pub struct InPlace;

#[async_trait]
impl MetadataRunner for InPlace {
    fn slots(&self) -> u32 {
        1
    }

    async fn run(&self, _: String, tasks: Vec<MetadataTask>) -> Result<Vec<String>, Failure> {
        tasks.iter().map(|task| task.run(&|| false)).collect()
    }
}
