//! What a job has planned to do to a table, and the rules of its sink's mode.
//!
//! Planning checks these rules so that a job fails early, and the commit checks them again.

use std::collections::{BTreeMap, BTreeSet};

use batchctl_job::engine::{JobKey, Mark, RowOperation, TableChange, fold_case};
use batchctl_job::{Format, Mode};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{NewFile, Partitioning, Reads, Transaction, View};
use crate::files::listing::Entry;
use crate::{Buckets, Listing, Result, Values, hive};

const VERSION: u32 = 1;

/// What a commit does with the files that the table has.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Operation {
    Create,
    Append,
    Overwrite,
    OverwritePartitions,
    /// The same `rows` take the place of these files, each given with its count of deleted rows.
    Rewrite {
        files: BTreeMap<String, u64>,
        rows: u64,
    },
    /// Other rows take the place of these files, which are given as for `Rewrite`.
    ChangeRows {
        statement: RowOperation,
        files: BTreeMap<String, u64>,
        counts: RowCounts,
    },
}

/// What becomes of a table's rows when a statement changes some.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RowCounts {
    pub updated: u64,
    pub deleted: u64,
    pub inserted: u64,
    /// Those that stay as they are, in files that are replaced.
    pub copied: u64,
}

impl RowCounts {
    fn written(self) -> u64 {
        self.updated + self.inserted + self.copied
    }
}

impl From<Mode> for Operation {
    fn from(mode: Mode) -> Self {
        match mode {
            Mode::Append => Self::Append,
            Mode::Overwrite => Self::Overwrite,
            Mode::OverwritePartitions => Self::OverwritePartitions,
            _ => Self::Create,
        }
    }
}

/// What a backfill's day found to read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DayInput {
    #[default]
    Present,
    /// The partitions that it chose by date have no files.
    OnlyOtherFiles,
    NoFiles,
}

/// What the planner tells the committer about one destination.
///
/// Job journals store it as a stage's `terms`. A field may be added with a default, but never
/// changed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct WriteSpec {
    version: u32,
    pub format: Format,
    #[serde(rename = "action")]
    pub operation: Operation,
    /// The partition columns, as the folders spell them.
    pub partition_by: Vec<String>,
    pub buckets: Option<Buckets>,
    pub allow_empty: bool,
    pub max_folders: usize,
    /// The tasks have written their files under their final names, and not in staging.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub in_place: bool,
    /// What the names of a DataFrame's files end in, such as `csv.gz`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub extension: Option<String>,
    pub mark: Option<Mark>,
    #[serde(default)]
    pub day_input: DayInput,
    #[serde(default)]
    pub key: Option<JobKey>,
    /// What the commit does to the table besides.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub change: Option<TableChange>,
    /// The table gains the fields that only the new files have.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub merges_schema: bool,
    /// The table gets the columns and the partitioning of the new files.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub overwrites_schema: bool,
    /// There was no table, and the job has asked for one by its name in a warehouse.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub creates_managed_table: bool,
    #[serde(flatten)]
    pub reads: Reads,
    /// It must come last, since it takes every key that no other field has.
    #[serde(flatten)]
    pub details: FormatDetails,
}

/// The keys of a [`WriteSpec`] that only the table's format understands.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct FormatDetails(BTreeMap<String, serde_json::Value>);

impl FormatDetails {
    pub(crate) fn set(&mut self, key: &str, value: &impl Serialize) -> Result<()> {
        let mut value = serde_json::to_value(value)?;
        // A stage keeps its finished tasks after a failover only if it is the same in every byte.
        value.sort_all_objects();
        self.0.insert(key.into(), value);
        Ok(())
    }

    pub(crate) fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        Ok(self.0.get(key).map(Option::deserialize).transpose()?.flatten())
    }
}

pub(crate) fn too_many_folders(limit: usize) -> String {
    format!(
        "`partition_by` would make more than {limit} folders; partition by a coarser column, such as a day, and use `sort_by` or `bucket_by` for this one, or raise the sink's `max_folders`"
    )
}

impl WriteSpec {
    pub(crate) fn new(format: Format, operation: Operation) -> Self {
        Self {
            version: VERSION,
            format,
            operation,
            partition_by: Vec::new(),
            buckets: None,
            allow_empty: false,
            max_folders: usize::MAX,
            in_place: false,
            extension: None,
            mark: None,
            day_input: DayInput::Present,
            key: None,
            change: None,
            merges_schema: false,
            overwrites_schema: false,
            creates_managed_table: false,
            reads: Reads::default(),
            details: FormatDetails::default(),
        }
    }

    /// An empty text stands for a new Parquet folder.
    pub(crate) fn decode(json: &str) -> Result<Self> {
        if json.is_empty() {
            return Ok(Self::new(Format::Parquet, Operation::Create));
        }
        let spec = serde_json::from_str::<Self>(json).ok().filter(|it| it.version == VERSION);
        Ok(spec.ok_or("a later batchctl planned this commit")?)
    }

    /// How much of the table the write depends on. A blind append depends on none of its files.
    pub(crate) fn view(&self) -> View {
        let is_blind_append = self.operation == Operation::Append && self.reads.sources.is_empty();
        if is_blind_append { View::Metadata } else { View::Files }
    }

    /// Fails unless the job may write to the table. Gives the partitioning that it must keep.
    pub(crate) fn check_table(&self, table: &dyn Transaction) -> Result<Option<Partitioning>> {
        let path = table.files().root.display();
        if !table.table_exists() {
            return Ok(None);
        } else if self.operation == Operation::Create {
            return Err(format!(
                "{path} already exists; remove it, choose another output, or give a sink another `mode`"
            ).into());
        }
        let Some(required) = table.required_partitioning(self)? else { return Ok(None) };
        let folded = |names: &[String]| names.iter().map(|it| fold_case(it)).collect::<Vec<_>>();
        if folded(&required.columns) != folded(&self.partition_by) {
            let columns = required.columns;
            return Err(format!("{path} needs a sink with partition_by = {columns:?}").into());
        }
        let comparable = |it: &Buckets| (folded(&it.columns), it.count, it.hash.clone());
        if required.buckets.as_ref().map(comparable) == self.buckets.as_ref().map(comparable) {
            return Ok(Some(required));
        }
        Err(match required.buckets {
            Some(Buckets { columns, count, .. }) => {
                format!("{path} needs a sink with bucket_by = {columns:?} and buckets = {count}")
            }
            None => format!("{path} has no buckets; only an overwrite can give it some"),
        }
        .into())
    }

    /// For the table's history, if the commit of `adds` changes rows.
    pub(crate) fn row_counts(&self, adds: &[NewFile]) -> Option<RowCounts> {
        let Operation::ChangeRows { statement, mut counts, .. } = self.operation else {
            return None;
        };
        let rows = adds.iter().map(|file| file.rows).sum::<u64>();
        // Its new rows go straight to their files, so nothing has counted them before.
        if statement == RowOperation::ReplaceWhere {
            counts.inserted = rows.saturating_sub(counts.copied);
        }
        Some(counts)
    }

    /// The files of `table` that new rows in `partitions` would replace.
    pub(crate) fn replaced<'a>(
        &self,
        table: &'a Listing,
        partitions: &BTreeSet<&Values>,
    ) -> Vec<&'a Entry> {
        let is_replaced = |entry: &&Entry| match &self.operation {
            Operation::Create | Operation::Append => false,
            Operation::Overwrite => true,
            Operation::OverwritePartitions => partitions.contains(&hive::values(entry.partition())),
            Operation::Rewrite { files, .. } | Operation::ChangeRows { files, .. } => {
                files.get(&table.name(entry)) == Some(&entry.deleted_rows())
            }
        };
        table.entries.iter().filter(is_replaced).collect()
    }

    /// The files of `table` that a commit of `adds` removes. Fails if the sink forbids that.
    pub(crate) fn removes<'a>(
        &self,
        table: &'a Listing,
        adds: &[NewFile],
    ) -> Result<Vec<&'a Entry>> {
        let with_rows = adds.iter().filter(|file| file.rows > 0);
        let partitions: BTreeSet<_> = with_rows.map(|file| &file.detail.values).collect();
        if partitions.len() > self.max_folders {
            return Err(too_many_folders(self.max_folders).into());
        }
        let removes = self.replaced(table, &partitions);
        let (path, rows) = (table.root.display(), adds.iter().map(|file| file.rows).sum::<u64>());
        let problem = match &self.operation {
            Operation::Overwrite if rows == 0 && !removes.is_empty() && !self.allow_empty => Some(format!(
                "there are no rows to overwrite {path} with; to empty it, set the sink's allow_empty = true"
            )),
            Operation::OverwritePartitions => ambiguous_partition(table, &partitions).map(|folder| format!(
                "{path} has the folder {folder}, and new rows for NULL or for '' could be meant to replace it; overwrite the whole table once"
            )),
            Operation::Rewrite { files, .. } if files.len() != removes.len() => Some(format!(
                "another job has replaced files of {path} that were being compacted; nothing was changed"
            )),
            Operation::Rewrite { rows: read, .. } if *read != rows => Some(format!(
                "the files of {path} hold {read} rows, but {rows} were written; nothing was changed"
            )),
            Operation::ChangeRows { files, .. } if files.len() != removes.len() => Some(format!(
                "another job has deleted or replaced rows of {path} since this one read them; run this job again"
            )),
            Operation::ChangeRows { counts, .. } if self.row_counts(adds).map(RowCounts::written) != Some(rows) => Some(format!(
                "the change leaves {} rows in the files of {path} that it replaces, but {rows} were written; nothing was changed",
                counts.written()
            )),
            Operation::ChangeRows { statement: RowOperation::ReplaceWhere, counts, .. } if rows == counts.copied && counts.deleted > 0 && !self.allow_empty => Some(format!(
                "there are no rows to replace {} of {path} with; to delete those, set the sink's allow_empty = true",
                counts.deleted
            )),
            _ => None,
        };
        problem.map_or(Ok(removes), |problem| Err(problem.into()))
    }
}

/// A partition of the empty string that new rows would land beside, since we write that as NULL.
fn ambiguous_partition(table: &Listing, written: &BTreeSet<&Values>) -> Option<String> {
    let is_ambiguous = |entry: &&Entry| {
        let as_written = entry.folders.iter().map(|it| it.1.clone().filter(|it| !it.is_empty()));
        // A table with hidden partitions keeps the two apart.
        entry.extras.is_none()
            && entry.folders.iter().any(|it| it.1.as_deref() == Some(""))
            && written.contains(&as_written.collect::<Values>())
    };
    table.entries.iter().find(is_ambiguous).map(|entry| hive::label(&entry.folders))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// As the first release stored it for a job that was committing. It must always open.
    const FIRST_RELEASE: &str = r#"{"version": 1, "format": "delta", "action": "overwrite_partitions",
        "partition_by": ["p"], "buckets": null, "columns": {"k": "Int64"},
        "delta_schema": {"type": "struct", "fields": []}, "allow_empty": true,
        "max_folders": 18446744073709551615, "seen": [7, 4294967295], "manifests": 3,
        "mark": {"series": "night", "day": "2026-01-31", "job_checksum": 7}}"#;

    #[test]
    fn a_spec_of_the_first_release_opens_whole() {
        let spec = WriteSpec::decode(FIRST_RELEASE).unwrap();
        assert_eq!(spec.reads.seen, Some([7, u32::MAX].into()));
        assert_eq!(spec.details.get("manifests").unwrap(), Some(3));
        assert!(!spec.in_place);

        let mut expected: Value = FIRST_RELEASE.parse().unwrap();
        (expected["day_input"], expected["key"]) = (json!("present"), Value::Null);
        let encoded = serde_json::to_string(&spec).unwrap();
        assert_eq!(encoded.matches("\"seen\"").count(), 1);
        assert_eq!(encoded.parse::<Value>().unwrap(), expected);
    }
}
