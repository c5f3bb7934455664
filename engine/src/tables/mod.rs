//! A job's tables.
//!
//! - `provider`: a table as DataFusion scans it. `stored`: rows that are in no table.
//! - `computed`: rows that a job has computed while it was being planned.
//! - `metadata`: the stages that read footers and infer types.

mod computed;
mod metadata;
mod provider;
mod stored;

use std::sync::Arc;

use arrow::datatypes::{Schema, SchemaRef};
use batchctl_runtime::Failure;
use datafusion::error::Result;

pub use self::computed::ComputedTable;
pub(crate) use self::metadata::{metadata_runner, run_metadata_task};
pub(crate) use self::provider::BadRowTable;
pub use self::provider::{ChosenFiles, PinnedTable};
pub use self::stored::StoredTable;
use crate::error::invalid;

/// The columns that a scan asks for, which are all unless it has a `projection`, and their schema.
fn projected(schema: &Schema, projection: Option<&[usize]>) -> Result<(Vec<usize>, SchemaRef)> {
    let columns =
        projection.map_or_else(|| (0..schema.fields().len()).collect(), <[usize]>::to_vec);
    let schema = Arc::new(schema.project(&columns)?);
    Ok((columns, schema))
}

/// Runs work that waits for storage, so that the job's other stages are still planned meanwhile.
pub(crate) async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await.map_err(invalid)?
}
