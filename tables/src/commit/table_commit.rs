//! One job's commit to one table, and the retry loop that all formats share.

use std::cell::Cell;
use std::path::Path;
use std::time::Duration;

use batchctl_bus::JobId;
use batchctl_job::engine::Mark;
use batchctl_runtime::Staged;

use super::finish_commit;
use super::ownership::{has_one_commit, mark_as_managed};
use super::queue::TableLease;
use crate::files::listing::Entry;
use crate::transaction::{
    CommitHistory, CommitResult, DayInput, FileDetail, NewFile, Operation, PendingCommit, Staging,
    Transaction, WriteSpec,
};
use crate::{Result, formats, hive};

/// Each lost race is another job's commit, so this is far more than any queue of them.
const MAX_LOST_RACES: u32 = 1000;

/// The loser of a race waits at random for up to this, times the races that it has lost.
const BACKOFF: Duration = Duration::from_millis(40);
const MAX_BACKOFF: Duration = Duration::from_secs(2);

/// An error is retried too: a rival may have been halfway through its commit, or the lost answer
/// may have been that of a success.
const MAX_ERRORS: u32 = 4;
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

pub(super) struct TableCommit {
    pending: PendingCommit,
    adds: Vec<NewFile>,
}

impl TableCommit {
    /// One for each of the job's destinations.
    pub(super) fn all(job: JobId, staged: &[Staged]) -> Result<Vec<Self>> {
        let mut commits = staged.iter().map(|it| Self::new(job, it)).collect::<Result<Vec<_>>>()?;
        // One sink may well be empty on a day for which the others have rows.
        let day_has_rows = commits.iter().any(|it| it.spec().mark.is_some() && it.has_rows());
        for commit in &mut commits {
            let day_input = commit.spec().day_input;
            let appends_rows = commit.spec().operation == Operation::Append && commit.has_rows();
            if appends_rows && day_input == DayInput::NoFiles {
                return Err(format!(
                    "the day has no input files, and rows made of none, such as a count of 0, could never be replaced in {}; wait for its input, leave such rows out, or use mode overwrite-partitions",
                    commit.table().display()
                ).into());
            }
            commit.pending.completes_day =
                appends_rows || day_has_rows && day_input == DayInput::Present;
        }
        Ok(commits)
    }

    fn new(job: JobId, Staged { destination, terms, files }: &Staged) -> Result<Self> {
        let spec = WriteSpec::decode(terms)?;
        // Every number is as long as the last, so that order by name is task order.
        let digits = files.len().to_string().len().max(5);
        let has_rows = files.iter().any(|file| file.rows > 0);
        let mut adds = Vec::new();
        let kept = files.iter().filter(|it| (it.rows > 0 || !has_rows) && !spec.ignores_rows());
        for (index, file) in kept.enumerate() {
            let detail: FileDetail = match file.detail.as_str() {
                "" => FileDetail::default(),
                json => serde_json::from_str(json)?,
            };
            let (staged, path) = if spec.in_place {
                (String::new(), file.name.clone())
            } else {
                let folder = hive::folder(&spec.partition_by, &detail.values)?;
                let suffix = formats::named(spec.format).file_suffix(&spec, job, detail.bucket);
                (file.name.clone(), format!("{folder}part-{index:0digits$}{suffix}"))
            };
            adds.push(NewFile { staged, path, rows: file.rows, bytes: file.bytes, detail });
        }
        let pending = PendingCommit {
            staging: Staging::new(job, Path::new(destination)),
            spec,
            completes_day: false,
            files_are_placed: false.into(),
        };
        Ok(Self { pending, adds })
    }

    pub(super) fn table(&self) -> &Path {
        self.pending.table()
    }

    fn spec(&self) -> &WriteSpec {
        &self.pending.spec
    }

    fn changes_rows(&self) -> bool {
        matches!(self.spec().operation, Operation::ChangeRows { .. })
    }

    fn has_rows(&self) -> bool {
        self.adds.iter().any(|file| file.rows > 0)
    }

    pub(super) fn is_published(&self) -> Result<bool> {
        let history = formats::named(self.spec().format).history(self.table())?;
        history.has_job(self.pending.job(), &self.spec().details)
    }

    /// Fails if the commit would, as far as that can be known without making it.
    pub(super) fn check(&self) -> Result<()> {
        self.with_retries(|transaction, removes| {
            transaction.check_conflicts(&self.spec().reads, removes)?;
            self.pending.check_files(&self.adds)?;
            Ok(CommitResult::Committed)
        })
    }

    /// Commits, unless the table has this commit already.
    pub(super) fn publish(&self) -> Result<()> {
        let _lease = TableLease::acquire(self.table());
        // It stays `None` if an earlier leader has made the commit.
        let found_table = Cell::new(None);
        self.with_retries(|transaction, removes| {
            found_table.set(Some(transaction.table_exists()));
            transaction.commit(&self.pending, &self.spec().reads, &self.adds, removes)
        })?;
        // Another job may have written a table at the same path since this one was planned.
        let is_creator =
            || found_table.get().map_or_else(|| has_one_commit(self.table()), |it| !it);
        if self.spec().creates_managed_table && is_creator() {
            mark_as_managed(self.table());
        }
        Ok(())
    }

    /// Runs `step` in one new transaction after another, until it or another process has committed.
    fn with_retries(
        &self,
        step: impl Fn(&(dyn Transaction + 'static), &[&Entry]) -> Result<CommitResult>,
    ) -> Result<()> {
        let try_once = || {
            let Some(transaction) = self.begin()? else {
                // Whoever made the commit may not have applied all of it.
                formats::named(self.spec().format).finish_commit(self.table())?;
                return Ok(CommitResult::Committed);
            };
            step(transaction.as_ref(), &self.removes(transaction.as_ref())?)
        };
        let (mut lost_races, mut errors) = (0, 0);
        loop {
            let pause = match try_once() {
                Ok(CommitResult::Committed) => return Ok(()),
                Ok(CommitResult::Stale) if lost_races == MAX_LOST_RACES => {
                    let table = self.table().display();
                    return Err(format!("other jobs keep committing to {table} first").into());
                }
                Ok(CommitResult::Stale) => {
                    lost_races += 1;
                    (BACKOFF * lost_races).min(MAX_BACKOFF).mul_f64(rand::random())
                }
                Err(error) if errors + 1 == MAX_ERRORS => return Err(error),
                Err(_) => {
                    errors += 1;
                    PAUSE_AFTER_ERROR * errors
                }
            };
            std::thread::sleep(pause);
        }
    }

    /// A transaction on the table as it is now, or `None` if the table has this commit already.
    fn begin(&self) -> Result<Option<Box<dyn Transaction>>> {
        let table = self.table();
        finish_commit(table)?;
        match formats::named(self.spec().format).begin(table, self.spec().view()) {
            Ok(transaction) if self.is_recorded(transaction.history()?)? => Ok(None),
            Ok(transaction) => Ok(Some(transaction)),
            // The table may have become unwritable since an earlier leader committed to it.
            Err(_) if self.is_recorded(formats::at(table)?.history(table)?.as_ref())? => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Whether `history` has this commit, from this job or from a repeat of it.
    fn is_recorded(&self, history: &dyn CommitHistory) -> Result<bool> {
        let spec = self.spec();
        if history.has_job(self.pending.job(), &spec.details)? {
            return Ok(true);
        } else if let Some(key) = &spec.key {
            let with_table = |error| format!("{}: {error}", self.table().display());
            return Ok(history.has_key(key).map_err(with_table)?);
        }
        let deletes_rows =
            matches!(&spec.operation, Operation::ChangeRows { files, .. } if !files.is_empty());
        let is_empty_day = !self.pending.completes_day && !self.has_rows() && !deletes_rows;
        let is_append = spec.operation == Operation::Append;
        let Some(own) = spec.mark.as_ref().filter(|_| is_append || is_empty_day) else {
            return Ok(false);
        };
        let days = history.backfill_days()?;
        let is_same_day = |it: &&Mark| (&it.series, it.day) == (&own.series, own.day);
        match days.done.iter().find(is_same_day).filter(|_| is_append) {
            Some(theirs) if theirs != own => {
                Err(format!("another job named {} has appended {}", own.series, own.day).into())
            }
            Some(_) => Ok(true),
            // A day that stays empty is run every night, and needs no commit each time.
            None => Ok(is_empty_day && days.empty.contains(own)),
        }
    }

    /// The files that the commit removes. Fails if the sink or a backfill forbids the commit.
    fn removes<'a>(&self, transaction: &'a dyn Transaction) -> Result<Vec<&'a Entry>> {
        self.spec().check_table(transaction)?;
        let removes = self.spec().removes(transaction.files(), &self.adds)?;
        // A statement that changes rows keeps those of other days in the files that it rewrites.
        let loses_rows = !removes.is_empty() && !self.changes_rows();
        let Some(own) = self.spec().mark.as_ref().filter(|_| loses_rows) else {
            return Ok(removes);
        };
        for (entry, day) in removes.iter().zip(transaction.history()?.days_of_files(&removes)?) {
            if let Some(day) = day.filter(|day| *day != own.day) {
                return Err(format!(
                    "it has rows for the partition {} of {}, and would replace those that the day {day} wrote there; have each day write only partitions of its own, and take late rows in with --lookback",
                    hive::label(entry.partition()),
                    self.table().display()
                ).into());
            }
        }
        Ok(removes)
    }
}
