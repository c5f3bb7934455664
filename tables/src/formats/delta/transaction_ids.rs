//! The transaction ids by which a Delta table remembers our jobs. They are a stored format.
//!
//! | Id, after `batchctl/v1/` | Version |
//! |---|---|
//! | `job/<job id>` | 0 |
//! | `key/<--id>` | The job's checksum |
//! | `day/<day>/<job name>`, `empty-day/<day>/<job name>` | The job's checksum |
//! | `partition/<folder>` | The backfill's day that wrote it, counted from the year 1 |

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::path::Path;

use batchctl_bus::JobId;
use batchctl_job::engine::Mark;
use chrono::{Datelike, NaiveDate};

use super::Log;
use super::log_writer::TransactionId;
use crate::files::listing::Entry;
use crate::transaction::{
    BackfillDays, CommitHistory, FormatDetails, NewFile, Operation, PendingCommit, job_in_name,
};
use crate::{Result, hive};

const JOB: &str = "batchctl/v1/job/";
const KEY: &str = "batchctl/v1/key/";
const DAY: &str = "batchctl/v1/day/";
const EMPTY_DAY: &str = "batchctl/v1/empty-day/";
const PARTITION: &str = "batchctl/v1/partition/";

/// The version of a backfill's id after an overwrite has removed its rows.
const WITHDRAWN: i64 = -1;

/// The latest version of each id that has not been withdrawn.
pub(super) struct TransactionIds {
    log: Option<Log>,
    versions: BTreeMap<String, i64>,
}

impl TransactionIds {
    /// There are none without a log.
    pub(super) fn read(log: Option<&Log>) -> Result<Self> {
        let mut versions = latest(log, "version")?;
        versions.retain(|_, version| *version != WITHDRAWN);
        Ok(Self { log: log.cloned(), versions })
    }

    /// New ids for the partitions whose day is known only from the names of `removed` files.
    pub(super) fn missing_partition_ids(
        &self,
        removed: &[&Entry],
    ) -> Result<BTreeMap<String, i64>> {
        let id = |(entry, day): (&&Entry, Option<NaiveDate>)| {
            Some((partition_id(&entry.folders), day?.num_days_from_ce().into()))
        };
        let ids = removed.iter().zip(self.days_of_files(removed)?).filter_map(id);
        Ok(ids.filter(|(id, _)| !self.versions.contains_key(id)).collect())
    }

    /// The ids that an overwrite of the whole table takes back.
    pub(super) fn withdrawals(&self) -> BTreeMap<String, i64> {
        let ids = self.versions.keys().filter(|id| is_of_backfill(id));
        ids.map(|id| (id.clone(), WITHDRAWN)).collect()
    }

    /// The ids that give a backfill the days and the partitions of `earlier` again.
    ///
    /// Jobs and keys stay, or a script that is run again would repeat what it has restored over.
    pub(super) fn reverted_to(&self, earlier: &Self) -> Result<BTreeMap<String, TransactionId>> {
        let (times, earlier_times) = (
            latest(self.log.as_ref(), "lastUpdated")?,
            latest(earlier.log.as_ref(), "lastUpdated")?,
        );
        let mut ids: BTreeMap<_, _> =
            self.withdrawals().into_iter().map(|(id, it)| (id, it.into())).collect();
        for (id, version) in earlier.versions.iter().filter(|it| is_of_backfill(it.0)) {
            // A day keeps its time, by which it is paired with its job.
            let time = earlier_times.get(id);
            match (self.versions.get(id), times.get(id)) == (Some(version), time) {
                true => ids.remove(id),
                false => {
                    ids.insert(id.clone(), TransactionId { version: *version, time: time.copied() })
                }
            };
        }
        Ok(ids)
    }

    /// The ids that name a partition which `log` no longer has, and so hold values of its rows.
    pub(super) fn obsolete(log: &Log) -> Result<HashSet<String>> {
        let ids = latest(Some(log), "version")?.into_keys();
        let mut ids: HashSet<_> = ids.filter(|id| id.starts_with(PARTITION)).collect();
        if !ids.is_empty() {
            for entry in log.listing()?.entries {
                ids.remove(&partition_id(&entry.folders));
            }
        }
        Ok(ids)
    }
}

impl CommitHistory for TransactionIds {
    fn has_job(&self, job: JobId, _: &FormatDetails) -> Result<bool> {
        Ok(self.versions.contains_key(&format!("{JOB}{job}")))
    }

    fn checksum_of_key(&self, key: &str) -> Result<Option<u32>> {
        Ok(self.versions.get(&format!("{KEY}{key}")).map(|version| *version as u32))
    }

    fn backfill_days(&self) -> Result<BackfillDays> {
        let marks = |prefix| {
            let mark = |(id, version): (&String, &i64)| {
                let (day, series) = day_in(id, prefix)?;
                Some(Mark { series: series.into(), day, job_checksum: *version as u32 })
            };
            self.versions.iter().filter_map(mark).collect()
        };
        Ok(BackfillDays { done: marks(DAY), empty: marks(EMPTY_DAY) })
    }

    fn days_of_files(&self, files: &[&Entry]) -> Result<Vec<Option<NaiveDate>>> {
        // A partition with no id of its own is traced by the job in its file's name. The ids of
        // one commit share their time.
        let times = latest(self.log.as_ref(), "lastUpdated")?;
        let current = times.iter().filter(|(id, _)| self.versions.contains_key(*id));
        let days: HashMap<_, _> =
            current.filter_map(|(id, time)| Some((time, day_in(id, DAY)?.0))).collect();
        let day = |entry: &&Entry| match self.versions.get(&partition_id(&entry.folders)) {
            Some(day) => NaiveDate::from_num_days_from_ce_opt(*day as i32),
            None => {
                let job = job_in_name(&entry.file.path)?;
                days.get(times.get(&format!("{JOB}{job}"))?).copied()
            }
        };
        Ok(files.iter().map(day).collect())
    }
}

/// The ids that a job's commit of `files` carries, with their versions.
pub(super) fn of_commit(commit: &PendingCommit, files: &[&NewFile]) -> Vec<(String, i64)> {
    let mut ids = vec![(format!("{JOB}{}", commit.job()), 0)];
    let key = commit.spec.key.iter();
    ids.extend(key.map(|it| (format!("{KEY}{}", it.key), it.job_checksum.into())));
    let Some(Mark { series, day, job_checksum }) = &commit.spec.mark else { return ids };
    let prefix = if commit.completes_day { DAY } else { EMPTY_DAY };
    ids.push((format!("{prefix}{day}/{series}"), (*job_checksum).into()));
    if commit.spec.operation == Operation::OverwritePartitions {
        let partition = |file: &&NewFile| partition_id(&hive::folders_of(Path::new(&file.path)));
        let partitions: BTreeSet<_> = files.iter().map(partition).collect();
        ids.extend(partitions.into_iter().map(|id| (id, day.num_days_from_ce().into())));
    }
    ids
}

fn is_of_backfill(id: &str) -> bool {
    [DAY, EMPTY_DAY, PARTITION].iter().any(|prefix| id.starts_with(prefix))
}

fn partition_id(folders: &hive::Folders) -> String {
    format!("{PARTITION}{}", hive::label(folders))
}

fn day_in<'a>(id: &'a str, prefix: &str) -> Option<(NaiveDate, &'a str)> {
    let (day, series) = id.strip_prefix(prefix)?.split_once('/')?;
    Some((day.parse().ok()?, series))
}

/// For each id, this field of its latest action.
fn latest(log: Option<&Log>, field: &str) -> Result<BTreeMap<String, i64>> {
    let mut latest = BTreeMap::new();
    let Some(log) = log else { return Ok(latest) };
    for (id, value) in log.actions("txn", "appId", field)? {
        latest.entry(id).or_insert(value);
    }
    Ok(latest)
}
