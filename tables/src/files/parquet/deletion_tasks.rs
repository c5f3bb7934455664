//! Counting the live rows of files that have delete files, which takes reading those.

use batchctl_runtime::{ErrorClass, Failure};
use serde::{Deserialize, Serialize};

use super::KeyColumn;
use super::footer_tasks::is_transient;
use crate::files::deletions::deleted_rows;
use crate::files::listing::Entry;
use crate::files::metadata::{MetadataRunner, MetadataTask, Work, decode};
use crate::files::outline::Piece;
use crate::files::scan::Split;

const MAX_FILES_PER_TASK: usize = 256;

/// Counts the deleted rows of whole files.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct DeletionTask {
    files: Vec<Split>,
    keys: Vec<KeyColumn>,
}

impl DeletionTask {
    pub(crate) fn run(&self) -> Result<Vec<u64>, Failure> {
        let deleted = deleted_rows(&self.files, &self.keys).map_err(|error| {
            let class =
                if is_transient(&*error) { ErrorClass::Transient } else { ErrorClass::User };
            class.because(format!("cannot tell which rows are deleted: {error}"))
        })?;
        Ok(deleted.iter().map(|rows| rows.len()).collect())
    }
}

/// How many rows of each file are deleted, in any way.
pub(super) async fn count_deleted_rows(
    files: &[&Entry],
    keys: &[KeyColumn],
    runner: &dyn MetadataRunner,
) -> Result<Vec<u64>, Failure> {
    if files.is_empty() {
        return Ok(Vec::new());
    }
    let whole = |entry: &&Entry| Split::new(entry, &Piece::from(0..entry.file.size));
    let task = |share: &[&Entry]| {
        let files = share.iter().map(whole).collect();
        MetadataTask(Work::Deletions(DeletionTask { files, keys: keys.to_vec() }))
    };
    let share = files.len().div_ceil(runner.slots().max(1) as usize).min(MAX_FILES_PER_TASK);
    let mut counts = Vec::with_capacity(files.len());
    for answer in
        runner.run("count deleted rows".into(), files.chunks(share).map(task).collect()).await?
    {
        counts.extend(decode::<Vec<u64>>(&answer)?);
    }
    Ok(counts)
}
