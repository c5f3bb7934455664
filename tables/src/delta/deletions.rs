//! Deletion vectors: the rows of a data file that a Delta table has deleted.

use std::ops::Range;

use delta_kernel::scan::state::DvInfo;

use super::Log;
use crate::Outcome;

impl Log {
    /// As runs, in order.
    pub(crate) fn deleted_rows(&self, deletions: &DvInfo) -> Outcome<Vec<Range<u64>>> {
        let rows = deletions.get_row_indexes(self.engine.as_ref(), self.snapshot.table_root())?;
        let rows = rows.unwrap_or_default();
        Ok(rows.chunk_by(|a, b| a + 1 == *b).map(|run| run[0]..run[0] + run.len() as u64).collect())
    }
}
