//! What a DataFrame must know of its files before it has a plan. It starts no job.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use arrow::datatypes::{Field, Schema};
use batchctl_job::engine::{LineOptions, invalid};
use batchctl_runtime::Failure;

use crate::files::parquet::ParquetTable;
use crate::files::{GivenColumns, lines};
use crate::formats::folder::discovery::{PathNotFound, is_there};
use crate::{InPlace, Snapshot, Source, formats, storage};

/// A source's files as they are now.
pub struct Survey(Arc<dyn Snapshot>);

pub enum SurveyError {
    PathNotFound(String),
    Other(Failure),
}

impl Survey {
    /// It blocks, and must not be called on a thread that runs async tasks.
    pub fn of(source: &Source) -> Result<Self, SurveyError> {
        let snapshot = formats::listed_snapshot(source);
        snapshot.map(Self).map_err(|error| match error.is::<PathNotFound>() {
            true => SurveyError::PathNotFound(error.to_string()),
            false => SurveyError::Other(invalid(error)),
        })
    }

    pub fn is_empty(&self) -> bool {
        self.0.listing().entries.is_empty()
    }

    /// How many files it has, and how many bytes they hold.
    pub fn size(&self) -> (usize, u64) {
        let entries = &self.0.listing().entries;
        (entries.len(), entries.iter().map(|entry| entry.file.size).sum())
    }

    /// What opens the same files again.
    pub fn pin(&self) -> Result<String, Failure> {
        self.0.pin()
    }

    pub fn urls(&self) -> Result<Vec<String>, Failure> {
        let urls = self.0.listing().entries.iter().map(|entry| {
            Ok(storage::url(&entry.file.path)
                .map_err(invalid)?
                .as_str()
                .trim_end_matches('/')
                .into())
        });
        urls.collect()
    }

    /// Each partition column, with its values other than NULL.
    pub fn partitions(&self) -> Result<Vec<(String, BTreeSet<&str>)>, Failure> {
        let listing = self.0.listing();
        let values = |level: usize| {
            listing.entries.iter().filter_map(|it| it.folders.get(level)?.1.as_deref()).collect()
        };
        Ok(listing.keys().map_err(invalid)?.into_iter().zip((0..).map(values)).collect())
    }

    /// Those of the first Parquet file by path, or with `merges`, of them all.
    pub fn parquet_columns(&self, merges: bool) -> Result<Vec<Field>, Failure> {
        let listing = self.0.listing();
        let mut files = Vec::from_iter(0..listing.entries.len());
        files.sort_by_key(|it| listing.entries[*it].file.path.as_os_str());
        files.truncate(if merges { files.len() } else { 1 });
        let chosen = listing.with_files(&files);
        Ok(futures::executor::block_on(ParquetTable::infer(&chosen, true, &InPlace))?.1)
    }

    /// The first row of the largest file that has any, which is the row that Spark reads first.
    pub fn first_line(&self, options: &LineOptions) -> Result<Option<String>, Failure> {
        let entries = self.0.listing().entries.iter();
        let mut files = Vec::from_iter(entries.map(|it| &it.file).filter(|it| it.size > 0));
        files.sort_by_key(|file| Reverse(file.size));
        files.into_iter().find_map(|it| lines::first_line(options, it).transpose()).transpose()
    }
}

/// Makes every job read `source` as these columns. One of a partition folder's name has its value.
pub fn set_columns(source: &mut Source, columns: Vec<Field>) -> Result<(), Failure> {
    let encoded = serde_json::to_string(&GivenColumns(Arc::new(Schema::new(columns))));
    source.frame.get_or_insert_default().columns = Some(encoded.map_err(invalid)?);
    Ok(())
}

/// Whether a file or a folder has this path, even an empty one.
pub fn path_exists(path: &Path) -> Result<bool, Failure> {
    is_there(path).map_err(invalid)
}
