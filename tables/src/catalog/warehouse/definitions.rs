//! What a folder cannot say of its table, its view or its database.
//!
//! The warehouse stores these, so a field may be added with a default, but never changed.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use batchctl_job::engine::{FrameRead, PartitionField, SparkJson, Transform, invalid};
use batchctl_job::{Mode, Sink};
use batchctl_runtime::Failure;
use serde::{Deserialize, Serialize};

use crate::formats::folder;
use crate::formats::{describe, listed_snapshot};
use crate::{Format, Source, hive};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TableRecord {
    pub format: Format,
    /// Set for an external table, whose files outlive it.
    pub location: Option<PathBuf>,
    /// The warehouse has none for a table with a log, which defines itself.
    pub columns: Option<SparkJson>,
    pub partitioning: Vec<PartitionField>,
    pub bucket_by: Vec<String>,
    pub buckets: Option<u32>,
    pub sort_by: Vec<String>,
    /// Those of Spark's readers and writers.
    pub options: BTreeMap<String, String>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ViewRecord {
    pub query: String,
    /// The catalog and the database in which its names are looked up.
    pub home: Vec<String>,
    pub columns: SparkJson,
    /// The names that its query's columns had.
    pub selected: Vec<String>,
    /// As in Spark, it keeps these two settings of the session that made it.
    pub time_zone: String,
    pub is_ansi: bool,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct DatabaseRecord {
    /// The folder of its tables, if that is not in the warehouse.
    pub location: Option<PathBuf>,
    pub comment: Option<String>,
    pub properties: BTreeMap<String, String>,
}

/// Whether a table of this format keeps its own definition and history.
pub fn has_log(format: Format) -> bool {
    format.traits().has_log
}

/// The partitions that have files and all the `wanted` values, as `a=1/b=2`.
pub fn partitions_at(
    path: &Path,
    format: Format,
    wanted: &[(String, Option<String>)],
) -> Result<BTreeSet<String>, Failure> {
    let snapshot = listed_snapshot(&any_files(path, format)).map_err(invalid)?;
    let name = |folders: &hive::Folders| {
        let (keys, values): (Vec<_>, Vec<_>) = folders.iter().cloned().unzip();
        Ok(hive::folder(&keys, &values).map_err(invalid)?.trim_end_matches('/').to_owned())
    };
    let all = snapshot.listing().entries.iter().map(|it| &it.folders);
    all.filter(|it| folder::has_values(it, wanted)).map(name).collect()
}

/// A source that may have no files.
pub(in crate::catalog) fn any_files(path: &Path, format: Format) -> Source {
    let mut source = Source::new(path);
    source.format = Some(format);
    source.frame = (!has_log(format))
        .then(|| Box::new(FrameRead { may_be_absent: true, ..FrameRead::default() }));
    source
}

impl TableRecord {
    pub fn new(format: Format) -> Self {
        Self {
            format,
            location: None,
            columns: None,
            partitioning: Vec::new(),
            bucket_by: Vec::new(),
            buckets: None,
            sort_by: Vec::new(),
            options: BTreeMap::new(),
            comment: None,
            properties: BTreeMap::new(),
        }
    }

    /// What the log at `path` says, if there is one.
    pub fn of_log(path: &Path) -> Result<Option<Self>, Failure> {
        Ok(describe(path)?.map(|it| Self {
            columns: Some(it.columns),
            partitioning: it.partitioning,
            comment: it.comment,
            properties: it.properties,
            ..Self::new(it.format)
        }))
    }

    /// What the plain files at `path` show, which is not their columns. With no `format`, there
    /// must be some.
    pub fn of_files(path: &Path, format: Option<Format>) -> Result<Self, Failure> {
        let source = format.map_or_else(|| Source::new(path), |it| any_files(path, it));
        let snapshot = listed_snapshot(&source).map_err(invalid)?;
        let (listing, mut table) = (snapshot.listing(), Self::new(snapshot.format()));
        table.set_partition_columns(listing.keys().map_err(invalid)?);
        if let Some(buckets) = &listing.buckets {
            (table.bucket_by, table.buckets) = (buckets.columns.clone(), Some(buckets.count));
        }
        Ok(table)
    }

    pub fn set_partition_columns(&mut self, columns: impl IntoIterator<Item = String>) {
        let field = |it| PartitionField { column: vec![it], transform: Transform::Identity };
        self.partitioning = columns.into_iter().map(field).collect();
    }

    /// The columns whose own values choose a row's partition.
    pub fn partition_columns(&self) -> Vec<String> {
        let plain = self.partitioning.iter().filter(|it| it.transform == Transform::Identity);
        plain.filter(|it| it.column.len() == 1).map(|it| it.column[0].clone()).collect()
    }

    /// Whether a sink's `partition_by` cannot say how it is partitioned.
    pub fn has_transforms(&self) -> bool {
        self.partition_columns().len() < self.partitioning.len()
    }

    /// It appends to the table, and keeps its partitioning and its buckets.
    pub fn sink(&self, path: &Path) -> Sink {
        let mut sink = Sink::new("", path);
        (sink.format, sink.mode) = (Some(self.format), Mode::Append);
        (sink.allow_empty, sink.max_folders) = (true, Some(usize::MAX));
        (sink.bucket_by, sink.buckets) = (self.bucket_by.clone(), self.buckets);
        sink.sort_by = self.sort_by.clone();
        if !self.has_transforms() {
            sink.partition_by = self.partition_columns();
        }
        sink
    }
}
