//! A job's tables.
//!
//! - `provider`: a table as DataFusion scans it. `stored`: rows that are in no table.
//! - `computed`: rows that a job has computed while it was being planned.
//! - `metadata`: the stages that read footers and infer types.

mod computed;
mod metadata;
mod provider;
mod stored;

use batchctl_runtime::Failure;

pub use self::computed::ComputedTable;
pub(crate) use self::metadata::{metadata_runner, run_metadata_task};
pub(crate) use self::provider::BadRowTable;
pub use self::provider::{ChosenFiles, PinnedTable};
pub use self::stored::StoredTable;
use crate::error::invalid;

/// Runs work that waits for storage, so that the job's other stages are still planned meanwhile.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(invalid)?
}
