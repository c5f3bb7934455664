//! Committing to a Delta table: the files are put in place, and one entry in the log names them.
//!
//! The entry carries the job's id as a transaction id, so that a repeated commit finds itself.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::Schema;
use arrow::json::ReaderBuilder;
use batchctl_bus::{FailurePoint, JobId};
use batchctl_job::engine::Mark;
use delta_kernel::committer::FileSystemCommitter;
use delta_kernel::engine::arrow_conversion::TryIntoArrow;
use delta_kernel::engine::arrow_data::ArrowEngineData;
use delta_kernel::engine_data::FilteredEngineData;
use delta_kernel::scan::state::ScanFile;
use delta_kernel::schema::{StructField, StructType};
use delta_kernel::table_features::ColumnMappingMode;
use delta_kernel::transaction::create_table::{CreateTableTransaction, create_table};
use delta_kernel::transaction::data_layout::DataLayout;
use delta_kernel::transaction::{CommitResult, Transaction, UpdateTableOperation};
use delta_kernel::{Engine, EngineData};
use object_store::memory::InMemory;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Map, json};
use url::Url;

use super::{CLAIM, LOG, Log, engine, engine_over};
use crate::commit::{Action, NewFile, Publication, Terms};
use crate::{Listing, Outcome, storage};

const ENGINE: &str = concat!("batchctl/", env!("CARGO_PKG_VERSION"));
const JOB_PREFIX: &str = "batchctl/v1/job/";
const MARK_PREFIX: &str = "batchctl/v1/day/";

/// The version of a backfill's day that an overwrite has removed.
const WITHDRAWN: i64 = -1;

const NO_SCHEMA: &str = "the job has no schema for its Delta table";

/// Delta's default.
const CHECKPOINT_INTERVAL: u64 = 10;

/// The log holds paths as URIs.
const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'_').remove(b'.').remove(b'=');

pub(crate) fn has_commit_of(log: &Log, job: JobId) -> Outcome<bool> {
    Ok(log
        .snapshot
        .get_app_id_version(&format!("{JOB_PREFIX}{job}"), log.engine.as_ref())?
        .is_some())
}

pub(crate) fn marks(log: &Log) -> Outcome<Vec<Mark>> {
    let mark = |(id, version): (String, i64)| {
        let (day, series) = id.strip_prefix(MARK_PREFIX)?.split_once('/')?;
        Some(Mark { series: series.into(), day: day.parse().ok()?, job_checksum: version as u32 })
    };
    Ok(standing_transactions(log)?.filter_map(mark).collect())
}

fn standing_transactions(log: &Log) -> Outcome<impl Iterator<Item = (String, i64)>> {
    Ok(log.actions("txn", "appId", "version")?.into_iter().filter(|it| it.1 != WITHDRAWN))
}

/// Fails if the kernel would not make this table, as for a column whose name has a space.
pub(crate) fn check_new(table: &Path, terms: &Terms) -> Outcome<()> {
    engine(&storage::resolved(table))?;
    // The kernel wants a local table's folder to be there already, and planning makes none.
    creation(engine_over(Arc::new(InMemory::new())).as_ref(), "memory:///".parse()?, terms)
        .map(drop)
}

fn creation(engine: &dyn Engine, url: Url, terms: &Terms) -> Outcome<CreateTableTransaction> {
    let schema = terms.delta_schema.clone().ok_or(NO_SCHEMA)?;
    let mut builder = create_table(url, Arc::new(schema), ENGINE, true);
    if !terms.partition_by.is_empty() {
        builder = builder.with_data_layout(DataLayout::partitioned(&terms.partition_by));
    }
    Ok(builder.build(engine, Box::new(FileSystemCommitter::new()))?)
}

impl Log {
    /// Fails if the table asks of its writers what we do not do.
    pub(crate) fn begin(&self, action: &Action) -> Outcome<Transaction> {
        let cannot =
            |why| format!("cannot write to the Delta table {}: {why}", self.root.display());
        if self.mapping() != ColumnMappingMode::None {
            return Err(cannot("it uses column mapping".into()).into());
        }
        // The kernel would only say so when it commits.
        let (is_rewrite, asked) =
            (matches!(action, Action::Rewrite { .. }), self.snapshot.table_properties());
        let forbids_removal = [
            ("delta.appendOnly", asked.append_only.filter(|_| !is_rewrite)),
            ("delta.enableChangeDataFeed", asked.enable_change_data_feed.filter(|_| !is_rewrite)),
            ("delta.enableRowTracking", asked.enable_row_tracking),
        ];
        if let Some((name, _)) =
            forbids_removal.iter().find(|it| it.1 == Some(true) && *action != Action::Append)
        {
            return Err(cannot(format!("with {name}, batchctl can only append to it")).into());
        }
        let operation =
            if is_rewrite { UpdateTableOperation::Optimize } else { UpdateTableOperation::Write };
        let builder = self.snapshot.clone().update_table(operation, ENGINE, !is_rewrite);
        let built = builder.build(self.engine.as_ref(), Box::new(FileSystemCommitter::new()));
        Ok(built.map_err(|error| cannot(error.to_string()))?)
    }

    /// The kernel's rows for these files.
    fn rows_of(&self, files: &BTreeSet<PathBuf>) -> Outcome<Vec<FilteredEngineData>> {
        let mut chosen = Vec::new();
        for batch in self.scan()? {
            let mut live = batch.visit_scan_files(Vec::new(), Vec::<ScanFile>::push)?.into_iter();
            let (rows, mut selected) = batch.scan_files.into_parts();
            selected.resize(rows.len(), true);
            for is_selected in selected.iter_mut().filter(|it| **it) {
                let file = live.next().ok_or("the log's rows do not match its files")?;
                *is_selected = files.contains(&self.path_of(&file.path)?);
            }
            if selected.contains(&true) {
                chosen.push(FilteredEngineData::try_new(rows, selected)?);
            }
        }
        Ok(chosen)
    }
}

/// Commits on top of `present`. Gives false if another commit came first.
pub(crate) fn publish(job: &Publication, present: &Listing, doomed: &[String]) -> Outcome<bool> {
    let (table, terms) = (job.staging.destination.as_path(), &job.terms);
    let schema = terms.delta_schema.clone().ok_or(NO_SCHEMA)?;
    let files: Vec<_> = job.files.iter().filter(|file| file.rows > 0).collect();
    // From here on, no reader takes the folder for one of plain files.
    if !storage::is_remote(table) {
        std::fs::create_dir_all(table.join(LOG)).map_err(storage::cannot("write", table))?;
    } else if present.log.is_none() {
        storage::touch(&table.join(CLAIM))?;
    }
    let place = |file: &&NewFile| {
        storage::link(&job.staging.attempts().join(&file.staged), &table.join(&file.path))
    };
    storage::for_each(table, &files, place)?;
    let folders = files.iter().flat_map(|file| Path::new(&file.path).ancestors().skip(1));
    folders.collect::<BTreeSet<_>>().iter().try_for_each(|it| storage::sync(&table.join(it)))?;
    FailurePoint::pass("commit-step", "placed").block();
    // A vacuum removes a job's staging before the files that the job has placed.
    job.staging.check_whole(&job.files)?;
    let Some(log) = &present.log else {
        let (engine, url) = engine(&storage::resolved(table))?;
        return match creation(engine.as_ref(), url, terms) {
            // A rival has made the table.
            Err(_) if Log::latest(table)?.is_some() => Ok(false),
            transaction => commit(transaction?, engine.as_ref(), job, &files),
        };
    };
    let is_kept = |field: &StructField| {
        let now = log.schema().field(field.name()).cloned();
        now.is_some_and(|it| it.data_type == field.data_type && (it.nullable || !field.nullable))
    };
    if let Some(field) = schema.fields().find(|field| !is_kept(field)) {
        return Err(format!("another job has changed the table's column {}", field.name()).into());
    }
    let mut transaction = log.begin(&terms.action)?;
    if terms.action == Action::Overwrite {
        for (id, _) in standing_transactions(log)?.filter(|it| it.0.starts_with(MARK_PREFIX)) {
            transaction = transaction.with_transaction_id(id, WITHDRAWN);
        }
    }
    let doomed = doomed.iter().map(|name| present.root.join(name)).collect();
    log.rows_of(&doomed)?.into_iter().for_each(|rows| transaction.remove_files(rows));
    commit(transaction, log.engine.as_ref(), job, &files)
}

fn commit<State>(
    transaction: Transaction<State>,
    engine: &dyn Engine,
    job: &Publication,
    files: &[&NewFile],
) -> Outcome<bool> {
    let mut transaction = transaction.with_transaction_id(format!("{JOB_PREFIX}{}", job.id), 0);
    if let Some(Mark { series, day, job_checksum }) = &job.terms.mark {
        let id = format!("{MARK_PREFIX}{day}/{series}");
        transaction = transaction.with_transaction_id(id, (*job_checksum).into());
    }
    if !files.is_empty() {
        let (plain, stats) = (transaction.add_files_schema(), transaction.stats_schema()?);
        transaction.add_files(additions(files, &job.terms.partition_by, plain, &stats)?);
    }
    let committed = match transaction.commit(engine)? {
        CommitResult::Committed(committed) => committed,
        CommitResult::Conflicted(_) => return Ok(false),
        CommitResult::Retryable(failed) => return Err(failed.error.into()),
    };
    FailurePoint::pass("commit-step", "log").block();
    if let Some(snapshot) = committed.post_commit_snapshot() {
        let interval = snapshot.table_properties().checkpoint_interval;
        let version = snapshot.version();
        if version > 0
            && version % interval.map_or(CHECKPOINT_INTERVAL, u64::from) == 0
            && let Err(error) = snapshot.checkpoint(engine, None)
        {
            tracing::warn!(%error, "could not write a Delta checkpoint");
        }
    }
    Ok(true)
}

fn additions(
    files: &[&NewFile],
    keys: &[String],
    schema: &StructType,
    stats: &StructType,
) -> Outcome<Box<dyn EngineData>> {
    let decode = |schema: StructType, lines: String| -> Outcome<RecordBatch> {
        let schema: Schema = (&schema).try_into_arrow()?;
        let reader = ReaderBuilder::new(schema.into()).with_batch_size(files.len());
        Ok(reader.build(lines.as_bytes())?.next().ok_or("there are no files")??)
    };
    let now = chrono::Utc::now().timestamp_millis();
    let line = |file: &&NewFile| {
        let values = keys.iter().cloned().zip(file.detail.values.iter().map(|it| json!(it)));
        let path = utf8_percent_encode(&file.path, ESCAPED).to_string();
        json!({"path": path, "partitionValues": Map::from_iter(values), "size": file.bytes, "modificationTime": now})
            .to_string()
    };
    let plain = StructType::try_new(schema.fields().filter(|it| it.name() != "stats").cloned())?;
    let plain = decode(plain, files.iter().map(line).collect())?;
    let count = |file: &&NewFile| json!({ "numRecords": file.rows }).to_string();
    let full = files.iter().map(|file| file.detail.stats.clone().unwrap_or_else(|| count(file)));
    // Statistics only save work, and a date such as the year 10000 does not read back.
    let stats = decode(stats.clone(), full.collect())
        .or_else(|_| decode(stats.clone(), files.iter().map(count).collect()))?;
    let names = plain.schema_ref().fields().iter().map(|field| field.name().as_str());
    let stats = ("stats", Arc::new(arrow::array::StructArray::from(stats)) as ArrayRef);
    let columns = names.zip(plain.columns().iter().cloned()).chain([stats]);
    Ok(Box::new(ArrowEngineData::new(RecordBatch::try_from_iter(columns)?)))
}
