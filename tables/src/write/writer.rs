//! The files of one attempt.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, RecordBatch, new_null_array};
use arrow::compute::partition;
use arrow::datatypes::SchemaRef;
use batchctl_bus::{AttemptId, FailurePoint, JobId};
use batchctl_job::engine::FrameWrite;
use batchctl_runtime::{ErrorClass, Failure, StagedFile};
use serde::{Deserialize, Serialize};

use super::cast::cast_exactly;
use super::destination::Destination;
use super::file::{DataFile, EncodedFile};
use super::stored::as_stored;
use crate::partition_key::key_texts;
use crate::transaction::{FileDetail, FileRules, Staging, too_many_folders};
use crate::{Format, PartitionKey, Result, Values, bucket_numbers, hive};

/// How a task's rows become files. Columns are given by their index in the table's schema.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Layout {
    pub format: Format,
    /// For each column, its index in the task's rows. One that has none is NULL.
    pub sources: Vec<Option<usize>>,
    pub partition_by: Vec<usize>,
    pub bucket_by: Vec<usize>,
    pub buckets: Option<u32>,
    pub(super) bloom_filter: Vec<usize>,
    /// Queries are expected to skip most of it, which smaller row groups help.
    pub(super) is_for_lookups: bool,
    pub file_bytes: u64,
    pub(super) file_rows: u64,
    pub(super) max_folders: usize,
    pub(super) rules: FileRules,
    /// What a compaction keeps of the footers of the files that it replaces.
    pub(super) footer_keys: Vec<(String, String)>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) frame: Option<Box<FrameWrite>>,
}

impl Layout {
    /// Whether each task is to write just the rows that it has, in their order.
    pub fn keeps_tasks(&self) -> bool {
        self.frame.as_ref().is_some_and(|it| it.keeps_tasks)
    }

    /// The parts of a row's partition, if the table hides it. `partition_by` is then empty.
    pub fn partition_keys(&self) -> &[PartitionKey] {
        self.rules.hidden_partitioning.as_ref().map_or(&[], |it| &it.keys)
    }

    /// The format has made keys of whatever the sink partitions and buckets by.
    pub(super) fn defer_to_hidden_partitioning(&mut self) {
        if self.rules.hidden_partitioning.is_some() {
            (self.partition_by, self.bucket_by, self.buckets) = (Vec::new(), Vec::new(), None);
        }
    }
}

/// Rows that have one partition and one bucket.
type Run = (Range<usize>, Values, Option<u32>);

/// Writes one attempt's rows where no reader finds them. It has one file open at a time, so the
/// rows of each partition and bucket should come together.
pub struct StagedWriter {
    destination: Destination,
    layout: Layout,
    schema: SchemaRef,
    /// The columns that the files hold.
    stored: Vec<usize>,
    open: Option<OpenFile>,
    closed: Vec<StagedFile>,
    partitions: HashSet<Values>,
}

struct OpenFile {
    name: String,
    detail: FileDetail,
    data: DataFile,
}

impl StagedWriter {
    /// `task` is the index of the attempt's task within its stage.
    pub fn new(
        job: JobId,
        task: u32,
        attempt: AttemptId,
        table: &str,
        schema: SchemaRef,
        layout: Layout,
    ) -> Self {
        let (staging, rules) = (Staging::new(job, table.as_ref()), &layout.rules);
        let is_stored =
            |it: &usize| rules.stores_partition_columns || !layout.partition_by.contains(it);
        Self {
            destination: Destination::new(staging, rules.placement.clone(), task, attempt),
            stored: (0..schema.fields().len()).filter(is_stored).collect(),
            layout,
            schema,
            open: None,
            closed: Vec::new(),
            partitions: HashSet::new(),
        }
    }

    pub fn write(&mut self, batch: &RecordBatch) -> Result<(), Failure> {
        if batch.num_rows() == 0 {
            Ok(())
        } else {
            self.try_write(batch).map_err(|it| self.failure(it))
        }
    }

    /// Closes the last file. With no rows there is none, unless `even_if_empty`.
    pub fn finish(mut self, even_if_empty: bool) -> Result<Vec<StagedFile>, Failure> {
        self.try_finish(even_if_empty).map_err(|error| self.failure(error))?;
        if !self.closed.is_empty() {
            FailurePoint::pass("staged", 0).block();
        }
        Ok(self.closed)
    }

    fn try_finish(&mut self, even_if_empty: bool) -> Result<()> {
        // A table that is written in place has its columns in its log, and needs no empty file.
        if even_if_empty && self.open.is_none() && !self.destination.is_in_place() {
            let values = vec![None; self.layout.partition_by.len()];
            self.begin(FileDetail { values, bucket: self.layout.buckets.map(|_| 0), stats: None })?;
        }
        self.close()
    }

    fn try_write(&mut self, batch: &RecordBatch) -> Result<()> {
        let columns = self.layout.sources.iter().zip(self.schema.fields()).map(
            |(source, field)| match source {
                Some(source) => cast_exactly(batch.column(*source), field),
                None => Ok(new_null_array(field.data_type(), batch.num_rows())),
            },
        );
        let batch = RecordBatch::try_new(self.schema.clone(), columns.collect::<Result<_>>()?)?;
        self.check_lengths(&batch)?;
        let rows = as_stored(&batch, &self.layout.rules)?.project(&self.stored)?;
        let runs = match self.layout.partition_keys() {
            [] => self.runs(&batch)?,
            _ => self.hidden_runs(&batch)?,
        };
        if self.partitions.len() > self.layout.max_folders {
            return Err(too_many_folders(self.layout.max_folders).into());
        }
        for (run, values, bucket) in runs {
            let mut left = rows.slice(run.start, run.len());
            while left.num_rows() > 0 {
                let fits =
                    |it: &&mut OpenFile| it.detail.values == values && it.detail.bucket == bucket;
                let taken = match self.open.as_mut().filter(fits) {
                    Some(file) => file.data.write_some(&left, &self.layout)?,
                    None => 0,
                };
                if taken == 0 {
                    self.begin(FileDetail { values: values.clone(), bucket, stats: None })?;
                }
                left = left.slice(taken, left.num_rows() - taken);
            }
        }
        Ok(())
    }

    fn check_lengths(&self, batch: &RecordBatch) -> Result<()> {
        for (column, limit) in &self.layout.rules.max_characters {
            let texts = batch.column(*column).as_string_opt::<i32>().into_iter().flatten();
            if texts.flatten().any(|text| text.chars().count() > *limit) {
                let name = self.schema.field(*column).name();
                return Err(format!(
                    "column {name} has a value of over {limit} characters, and the table allows none"
                ).into());
            }
        }
        Ok(())
    }

    fn runs(&mut self, batch: &RecordBatch) -> Result<Vec<Run>> {
        let pick = |columns: &[usize]| {
            columns.iter().map(|it| batch.column(*it).clone()).collect::<Vec<_>>()
        };
        let (folders, hashed) = (pick(&self.layout.partition_by), pick(&self.layout.bucket_by));
        let buckets =
            self.layout.buckets.map(|count| bucket_numbers(&hashed, count)).transpose()?;
        let keys: Vec<_> = folders
            .iter()
            .cloned()
            .chain(buckets.clone().map(|it| Arc::new(it) as ArrayRef))
            .collect();
        if keys.is_empty() {
            return Ok(vec![(0..batch.num_rows(), Vec::new(), None)]);
        }
        let mut runs = Vec::new();
        for run in partition(&keys)?.ranges() {
            let texts =
                folders.iter().map(|column| hive::partition_texts(&column.slice(run.start, 1)));
            let values = texts.collect::<Result<Vec<_>, _>>()?.concat();
            if self.partitions.insert(values.clone()) {
                let fields = self.layout.partition_by.iter().map(|it| self.schema.field(*it));
                if let Some((field, _)) = fields
                    .zip(&values)
                    .find(|(field, value)| value.is_none() && !field.is_nullable())
                {
                    return Err(format!(
                        "column {} has an empty string, which is NULL in a partition, and the table allows none",
                        field.name()
                    ).into());
                }
            }
            runs.push((run.clone(), values, buckets.as_ref().map(|it| it.value(run.start))));
        }
        Ok(runs)
    }

    fn hidden_runs(&mut self, batch: &RecordBatch) -> Result<Vec<Run>> {
        let keys = self.layout.partition_keys();
        let columns = keys.iter().map(|key| key.of(batch.column(key.column)));
        let columns = columns.collect::<Result<Vec<_>, _>>()?;
        let mut runs = Vec::new();
        for run in partition(&columns)?.ranges() {
            let texts = keys.iter().zip(&columns);
            let texts = texts.map(|(key, all)| key_texts(key.transform, &all.slice(run.start, 1)));
            let values = texts.collect::<Result<Vec<_>, _>>()?.concat();
            self.partitions.insert(values.clone());
            runs.push((run, values, None));
        }
        Ok(runs)
    }

    fn begin(&mut self, detail: FileDetail) -> Result<()> {
        self.close()?;
        let column_name = |column: &usize| self.schema.field(*column).name();
        let keys: Vec<_> = self.layout.partition_by.iter().map(column_name).cloned().collect();
        let folder = match &self.layout.rules.hidden_partitioning {
            Some(hidden) => hidden.folder.clone(),
            None => hive::folder(&keys, &detail.values)?,
        };
        let name = self.destination.name(self.closed.len(), &folder);
        let path = self.destination.prepare(&name)?;
        let whole = as_stored(&RecordBatch::new_empty(self.schema.clone()), &self.layout.rules)?;
        let whole = whole.schema();
        let schema = Arc::new(whole.project(&self.stored)?);
        let bloom_filters = self.layout.bloom_filter.iter().map(|it| whole.field(*it).name());
        let data = DataFile::create(&path, schema, &self.layout, bloom_filters)?;
        self.open = Some(OpenFile { name, detail, data });
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        if let Some(OpenFile { name, detail, data }) = self.open.take() {
            let EncodedFile { upload, rows, stats } = data.finish()?;
            let bytes = self.destination.store(&name, || upload.finish())?;
            let detail = serde_json::to_string(&FileDetail { stats, ..detail })?;
            self.closed.push(StagedFile { name, rows, bytes, detail });
        }
        Ok(())
    }

    fn failure(&self, error: Box<dyn std::error::Error + Send + Sync>) -> Failure {
        let mut causes =
            std::iter::successors(Some(error.as_ref() as &dyn std::error::Error), |it| it.source());
        let folder = self.destination.folder();
        let folder = folder.display();
        match causes.find_map(|cause| cause.downcast_ref::<std::io::Error>()).map(|it| it.kind()) {
            Some(std::io::ErrorKind::NotFound) => ErrorClass::Transient.because(format!(
                "cannot write in {folder}: {error}; every node needs the same output folder"
            )),
            Some(_) => ErrorClass::Transient.because(format!("cannot write in {folder}: {error}")),
            None => ErrorClass::User.because(error),
        }
    }
}
