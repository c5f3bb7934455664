//! What a Delta table asks of the jobs that write it.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use arrow::array::{AsArray, RecordBatch};
use arrow::datatypes::{DataType, Schema, TimeUnit};
use arrow::json::ReaderBuilder;
use batchctl_bus::JobId;
use batchctl_job::Format;
use chrono::{DateTime, Utc};
use delta_kernel::engine::arrow_conversion::{TryIntoArrow, TryIntoKernel};
use delta_kernel::engine::arrow_expression::evaluate_expression::to_json;
use delta_kernel::expressions::ColumnName;
use delta_kernel::schema::DataType as DeltaType;
use delta_kernel_default_engine::stats::FileStatsAccumulator;

use super::transaction::DeltaTransaction;
use super::transaction_ids::TransactionIds;
use super::{Delta, Log, commit_files, log_expiry, vacuum, with_retries};
use crate::files::types::map_leaves;
use crate::transaction::{
    CommitHistory, FileRules, FileStatistics, Transaction, VersionStatus, View, WriteSpec,
    WriteSupport,
};
use crate::{PinnedFile, Result};

impl WriteSupport for Delta {
    fn begin(&self, table: &Path, view: View) -> Result<Box<dyn Transaction>> {
        Ok(Box::new(with_retries(|| DeltaTransaction::begin(table, view))?))
    }

    fn history(&self, table: &Path) -> Result<Box<dyn CommitHistory>> {
        Ok(Box::new(with_retries(|| TransactionIds::read(Log::latest(table)?.as_ref()))?))
    }

    fn column_type(&self, _: Format, data_type: &DataType, _: bool) -> Option<DataType> {
        use DataType::*;
        let widened = map_leaves(data_type, &|leaf| match leaf {
            Timestamp(_, zone) => {
                Timestamp(TimeUnit::Microsecond, zone.as_ref().map(|_| "UTC".into()))
            }
            UInt8 => Int16,
            UInt16 => Int32,
            UInt32 => Int64,
            other => other.clone(),
        });
        let delta_type: DeltaType = (&widened).try_into_kernel().ok()?;
        (&delta_type).try_into_arrow().ok()
    }

    fn file_suffix(&self, _: &WriteSpec, job: JobId, _: Option<u32>) -> String {
        format!("-{job}.parquet")
    }

    fn file_statistics(
        &self,
        rules: &FileRules,
        schema: &Schema,
    ) -> Result<Option<Box<dyn FileStatistics>>> {
        let columns: Vec<_> = rules.statistics_columns.iter().map(ColumnName::new).collect();
        Ok(Some(Box::new(FileStatsAccumulator::new(&columns, &schema.try_into_kernel()?))))
    }

    fn version_status(&self, table: &Path, version: u64) -> Result<VersionStatus> {
        let Some(log) = Log::latest(table)?.filter(|log| log.version() >= version) else {
            return Ok(VersionStatus::Free);
        };
        let added = commit_files::added_by(&log, version)?;
        Ok(added.map_or(VersionStatus::Unknown, VersionStatus::Taken))
    }

    fn vacuum_age(
        &self,
        table: &Path,
        requested: Option<Duration>,
        force: bool,
    ) -> Result<Option<Duration>> {
        match Log::latest(table)? {
            Some(log) => vacuum::safe_age(&log, requested, force).map(Some),
            None => Ok(requested),
        }
    }

    fn expired_files(
        &self,
        table: &Path,
        cutoff: DateTime<Utc>,
        _dry_run: bool,
        running_jobs: &dyn Fn() -> Result<HashSet<JobId>>,
    ) -> Result<Vec<PinnedFile>> {
        Log::latest(table)?.map_or(Ok(Vec::new()), |it| vacuum::expired(&it, cutoff, running_jobs))
    }

    fn expire_history(
        &self,
        table: &Path,
        cutoff: DateTime<Utc>,
        dry_run: bool,
        removed: &[PathBuf],
    ) -> Result<Vec<PinnedFile>> {
        let Some(log) = Log::latest(table)? else { return Ok(Vec::new()) };
        if !dry_run {
            vacuum::remove_empty_folders(&log.root, removed);
        }
        log_expiry::expire(&log, cutoff, dry_run)
    }
}

impl FileStatistics for FileStatsAccumulator {
    fn add(&mut self, rows: &RecordBatch) -> Result<()> {
        Ok(self.merge(rows)?)
    }

    /// As the JSON of an `add` action. Statistics only save work, so they are left out if they do not
    /// read back, as with a date in the year 10000.
    fn finish(self: Box<Self>) -> Result<Option<String>> {
        let Some(statistics) = FileStatsAccumulator::finish(*self)? else { return Ok(None) };
        let Ok(json) = to_json(&statistics) else { return Ok(None) };
        let json = json.as_string::<i32>().value(0);
        let reader = ReaderBuilder::new(Schema::new(statistics.fields().clone()).into());
        let read = reader.build(json.as_bytes()).ok().and_then(|mut it| it.next());
        Ok(matches!(read, Some(Ok(_))).then(|| json.into()))
    }
}
