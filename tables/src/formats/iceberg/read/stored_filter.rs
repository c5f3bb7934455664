//! The filters of a job's scans, by which its commit judges the files that others have added.
//!
//! Partitions may be hidden, so it is the filters on the rows that are kept.

use std::sync::Arc;

use iceberg::spec::{Schema, TableMetadata};
use serde::{Deserialize, Serialize};

use super::bounds::FileFilter;
use super::files::LoggedFile;
use super::listing::logged;
use crate::Result;
use crate::formats::iceberg::manifests::LiveFiles;
use crate::pruning::FilePruner;

/// Job journals store it.
#[derive(Serialize, Deserialize)]
pub(super) struct StoredFilter {
    /// That of the columns which the scans are over.
    pub schema_id: i32,
    pub scans: Vec<FilePruner>,
}

impl StoredFilter {
    /// For each file, whether any of the scans would read it.
    pub(super) fn verdicts(self, schema: &Schema, files: &[Arc<LoggedFile>]) -> Vec<bool> {
        let scans = Vec::from_iter(self.scans.into_iter().map(|it| FileFilter::new(it, schema)));
        files.iter().map(|file| scans.iter().any(|scan| scan.may_match(file))).collect()
    }
}

/// The verdicts of a stored `filter` on the data files of `live`.
pub(in crate::formats::iceberg) fn files_matching(
    table: &TableMetadata,
    live: &LiveFiles,
    filter: &str,
) -> Result<Vec<bool>> {
    let filter: StoredFilter = serde_json::from_str(filter)?;
    Ok(match table.schema_by_id(filter.schema_id) {
        Some(schema) => filter.verdicts(schema, &logged(table, &live.data)?),
        None => vec![true; live.data.len()],
    })
}
