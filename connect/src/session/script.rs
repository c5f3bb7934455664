//! What a script's session has besides: someone who watches its jobs, and the keys of its statements.

use batchctl_client::{JobError, JobStatus};
use batchctl_job::JobSpec;
use batchctl_job::engine::{JobKey, KeyRecord};
use parking_lot::Mutex;

pub(crate) struct ScriptState {
    /// It sees each job several times a second, and again when that has ended.
    pub watcher: Box<dyn Fn(&JobStatus) + Send + Sync>,
    /// The key of the statement that is running, until its commit takes it.
    pub key: Mutex<Option<StatementKey>>,
    /// Why the latest job was not followed to its end. A script's exit code tells these apart.
    pub lost_job: Mutex<Option<JobError>>,
}

/// How tables and clusters remember one statement of a script that has an `--id`.
#[derive(Clone)]
pub(crate) struct StatementKey {
    pub in_table: JobKey,
}

impl StatementKey {
    /// It has the checksum, so that a statement whose job has failed may be mended and run again.
    pub(crate) fn in_cluster(&self) -> String {
        format!("{}#{:08x}", self.in_table.key, self.in_table.job_checksum)
    }

    pub(crate) fn apply(&self, spec: &mut JobSpec) {
        spec.key_record = KeyRecord::Other(self.in_table.clone());
        spec.identity = Some(self.in_cluster());
    }
}
