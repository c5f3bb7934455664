//! Running a plan to its end as a job, over the caches that it can use.

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use arrow::array::RecordBatch;
use arrow::datatypes::{Field, Schema};
use batchctl_bus::JobId;
use batchctl_client::{Bookmark, FindingKind, JobError, JobHandle, JobStatus, ResultSink};
use batchctl_functions::types::canonical;
use batchctl_job::engine::{KeyRecord, destination};
use batchctl_job::{JobSpec, Sink};
use batchctl_sql::plan::Relation;
use futures::TryStreamExt;

use crate::error::{Error, Exception, Result};
use crate::request::Request;
use crate::results::cast_batch;
use crate::session::script::StatementKey;
use crate::stored;

/// How long a cancelled request waits for its query to end.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(10);

type Ended = std::result::Result<JobStatus, JobError>;

impl Request {
    /// All of its rows, in canonical types, in at least one batch.
    pub(crate) fn collect(&self, relation: &Relation) -> Result<Vec<RecordBatch>> {
        let batches = stored::with_caches(self, relation, |relation| {
            let job = self.start(&self.spec(relation, None)?, None)?;
            self.cancelling(job.id(), || Ok(self.wait(job.collect())??))
        })?;
        let in_canonical_types = |batch: &RecordBatch| {
            let field = |it: &Arc<Field>| Field::new(it.name(), canonical(it.data_type()), true);
            let fields = Vec::from_iter(batch.schema_ref().fields().iter().map(field));
            cast_batch(batch, &Arc::new(Schema::new(fields)))
        };
        batches.iter().map(in_canonical_types).collect()
    }

    /// Hands over its rows as they arrive, in the layouts that the job gives them.
    pub(crate) fn stream(
        &self,
        relation: &Relation,
        mut take: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let bookmark = Bookmark::default();
        stored::with_caches(self, relation, |relation| {
            let job = self.start(&self.spec(relation, None)?, None)?;
            self.cancelling(job.id(), || {
                let mut batches = self.wait(job.into_stream_from(bookmark.clone()))??;
                while let Some(batch) = self.wait(batches.try_next())?? {
                    // Another job could not go on from here, so this is no failure of the job's.
                    if let Err(error) = take(batch) {
                        return Ok(Err(error));
                    }
                }
                batches.final_status().inspect(|it| warn_of_malformed_records(it));
                Ok(Ok(()))
            })
        })?
    }

    pub(crate) fn write(&self, relation: &Relation, sink: Sink) -> Result<()> {
        self.commit(&sink.path, relation, |it| self.spec(it, Some(sink.clone()))).map(drop)
    }

    /// Runs a job that commits to `table`. `spec` makes it from `relation`, with its cached parts replaced.
    pub(crate) fn commit(
        &self,
        table: &Path,
        relation: &Relation,
        spec: impl Fn(&Relation) -> Result<JobSpec>,
    ) -> Result<JobStatus> {
        // With the key of a later write, the job finds that it has nothing to do.
        let later = self.later_write(table)?;
        let mut turn = self.turn_for(table)?;
        let statement = self.session.script.as_ref().and_then(|it| it.key.lock().take());
        // A script asks the cluster how far it has come. A program asks only the table, which may
        // have been dropped since, so its key in the cluster just finds a job that is sent twice.
        let key = statement.as_ref().map(StatementKey::in_cluster).unwrap_or_else(|| {
            let count = self.writes_begun.fetch_add(1, Ordering::Relaxed) + 1;
            format!("operation/{}/{count}", self.operation_id)
        });
        let (listings, mut is_outcome_unknown) = (stored::listings_at(self, table), false);
        let outcome = stored::with_caches(self, relation, |relation| {
            let mut spec = spec(relation)?;
            if let Some(statement) = &statement {
                statement.apply(&mut spec);
            } else {
                let own = later.as_ref().or(turn.as_ref().map(|it| &it.key));
                let own = own.map(|it| spec.key_for(it)).transpose()?;
                spec.key_record = own.map_or(KeyRecord::Nothing, KeyRecord::Other);
            }
            let ended = self.run_to_end(&spec, Some(key.clone()));
            is_outcome_unknown = matches!(ended, Err(JobError::UnknownOutcome { .. }));
            self.succeeded(ended)
        });
        if outcome.is_ok() || is_outcome_unknown {
            self.session.reads.keep_listings(listings);
        }
        stored::written(self, table);
        if let Some(turn) = &mut turn {
            turn.has_failed = outcome.is_err() && !is_outcome_unknown;
        }
        outcome
    }

    /// Runs a job that changes no row of `table`, and so needs no key.
    pub(crate) fn rewrite(&self, table: &Path, mut spec: JobSpec) -> Result<JobStatus> {
        self.session.settings.apply(&mut spec)?;
        spec.validate()?;
        let ended = self.run_to_end(&spec, None);
        stored::written(self, table);
        self.succeeded(ended)
    }

    /// Writes its rows to `sink`, which starts again if some are lost.
    pub(crate) fn read_into(&self, relation: &Relation, sink: &mut impl ResultSink) -> Result<()> {
        stored::with_caches(self, relation, |relation| {
            let job = self.runtime.block_on(self.submitted(&self.spec(relation, None)?, None));
            let job = job.map_err(|error| self.lost(error))?;
            self.cancelling(job.id(), || {
                self.succeeded(self.wait(job.read_result(sink, |it| self.show(it)))?).map(drop)
            })
        })
    }

    fn run_to_end(&self, spec: &JobSpec, key: Option<String>) -> Ended {
        self.runtime.block_on(async { self.end_of(self.submitted(spec, key).await?).await })
    }

    fn succeeded(&self, ended: Ended) -> Result<JobStatus> {
        let status = ended.map_err(|error| self.lost(error))?;
        warn_of_malformed_records(&status);
        status.error.clone().map_or(Ok(status), |failure| Err(failure.into()))
    }

    fn show(&self, status: &JobStatus) {
        self.session.script.iter().for_each(|script| (script.watcher)(status));
    }

    pub(crate) fn lost(&self, error: JobError) -> Error {
        match &self.session.script {
            Some(script) if !matches!(error, JobError::Failed(_)) => {
                Exception::Runtime.because(script.lost_job.lock().insert(error))
            }
            _ => error.into(),
        }
    }

    /// Whether a write may be one that an earlier run of the program has committed.
    pub(crate) fn has_program_key(&self) -> bool {
        self.session.writes.is_some()
    }

    /// Counts a write that is left out, so that the later ones have the same keys in every run.
    pub(crate) fn skip_write(&self, sink: &Sink) -> Result<()> {
        self.turn_for(&sink.path).map(drop)
    }

    /// The key of a write that `table` has, and that comes after the program's next. An earlier run
    /// has then made the next one, though perhaps to a table that it went on to drop.
    pub(crate) fn later_write(&self, table: &Path) -> Result<Option<String>> {
        let Some(writes) = &self.session.writes else { return Ok(None) };
        let keys = writes.later_keys(&destination(table)?.display().to_string());
        let checksums = batchctl_tables::checksums_of_keys(table, &keys)?;
        Ok(keys.into_iter().zip(checksums).find_map(|(key, checksum)| checksum.map(|_| key)))
    }

    fn turn_for(&self, table: &Path) -> Result<Option<crate::session::writes::Turn<'_>>> {
        let table = destination(table)?.display().to_string();
        self.session.writes.as_ref().map(|writes| writes.next(&table)).transpose()
    }

    /// A job that is already committing cannot be cancelled, and then the write succeeds.
    async fn end_of(&self, job: JobHandle) -> Ended {
        match self.cancelled.run_until_cancelled(job.wait(|it| self.show(it))).await {
            Some(ended) => ended,
            None => match job.cancel().await {
                Err(JobError::Refused(_)) => job.wait(|it| self.show(it)).await,
                ended => ended,
            },
        }
    }

    /// A dropped handle cancels its job only in the background, which an exit would cut short.
    fn cancelling<T>(&self, job: JobId, read: impl FnOnce() -> Result<T>) -> Result<T> {
        let outcome = read();
        if self.cancelled.is_cancelled() {
            let ended = self.client.cancel_and_wait(job);
            self.runtime.block_on(async { tokio::time::timeout(CANCEL_TIMEOUT, ended).await }).ok();
        }
        outcome
    }
}

/// A program has no other way to learn that a permissive read has nulled or dropped records.
fn warn_of_malformed_records(job: &JobStatus) {
    for finding in job.findings.iter().filter(|it| it.kind == FindingKind::Malformed) {
        tracing::warn!("{}: {}", job.name, finding.message);
    }
}
