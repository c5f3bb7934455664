//! The table properties by which an Iceberg table remembers our jobs. They are a stored format.
//!
//! Snapshots cannot do that, since any program may expire them. Times are in ms since 1970.
//!
//! | Key, after `batchctl.v1.` | Value |
//! |---|---|
//! | `job.<job id>` | When it committed |
//! | `vacuumed-job.<job id>` | When a vacuum removed its files, so that it must never commit |
//! | `forgotten-jobs` | When the latest job was submitted whose key has since been dropped |
//! | `key.<--id>` | The job's checksum, and when it committed |
//! | `day.<day>.<job name>`, `empty-day.<day>.<job name>` | [`Event`]s of the job's checksum and id |
//! | `partition.<hash of its values>` | [`Event`]s of the backfill's day that wrote it |

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use batchctl_bus::JobId;
use batchctl_job::engine::Mark;
use chrono::{NaiveDate, Utc};
use iceberg::spec::{Snapshot, SnapshotRef, TableMetadata, TableMetadataBuilder};
use uuid::Uuid;

use super::properties::Properties;
use super::retention::ancestors;
use super::snapshot;
use crate::files::listing::Entry;
use crate::formats::iceberg::metadata::Metadata;
use crate::partition_key::murmur3;
use crate::transaction::{
    BackfillDays, CommitHistory, DEFAULT_VACUUM_AGE, FormatDetails, NewFile, Operation,
    PendingCommit, job_in_name,
};
use crate::{Result, Values, hive};

/// Every version's keys start so.
pub(super) const PREFIX: &str = "batchctl.v";

const VERSION: &str = "batchctl.v1.";
const JOB: &str = "batchctl.v1.job.";
const VACUUMED_JOB: &str = "batchctl.v1.vacuumed-job.";
const FORGOTTEN_JOBS: &str = "batchctl.v1.forgotten-jobs";
const KEY: &str = "batchctl.v1.key.";
const DAY: &str = "batchctl.v1.day.";
const EMPTY_DAY: &str = "batchctl.v1.empty-day.";
const PARTITION: &str = "batchctl.v1.partition.";

/// The key of a DataFrame's write guards only against its client's retries.
const OPERATION_KEY: &str = "batchctl.v1.key.operation/";

/// The id and the time of a snapshot, and the value from then on. A list of these gives the value
/// at any snapshot that the table may be taken back to, by us or by another program.
type Event = (i64, i64, Option<String>);

/// What backfills had done as of one snapshot: each key's value, and the time since when.
type State = BTreeMap<String, (String, i64)>;

#[derive(Default)]
pub(super) struct History {
    table: Option<Arc<TableMetadata>>,
    events: BTreeMap<String, Vec<Event>>,
}

impl History {
    pub(super) fn of(current: Option<&Metadata>) -> Result<Self> {
        let Some(Metadata { table, .. }) = current else { return Ok(Self::default()) };
        let mut events = BTreeMap::new();
        for (key, value) in table.properties() {
            let unreadable = || format!("a later batchctl has set the table's property {key}");
            if key.starts_with(PREFIX) && !key.starts_with(VERSION) {
                return Err(unreadable().into());
            } else if [DAY, EMPTY_DAY, PARTITION].iter().any(|it| key.starts_with(it)) {
                events.insert(key.clone(), serde_json::from_str(value).map_err(|_| unreadable())?);
            }
        }
        Ok(Self { table: Some(table.clone()), events })
    }

    fn get(&self, key: &str) -> Option<&String> {
        self.table.as_ref()?.properties().get(key)
    }

    fn snapshots(&self) -> impl Iterator<Item = &SnapshotRef> {
        self.table.iter().flat_map(|table| table.snapshots())
    }

    fn current_state(&self) -> State {
        self.state_at(self.table.as_ref().and_then(|table| table.current_snapshot_id()))
    }

    /// An event counts if its snapshot is an ancestor, or came before all that have not expired.
    fn state_at(&self, snapshot: Option<i64>) -> State {
        let Some((table, id)) = self.table.as_ref().zip(snapshot) else { return State::new() };
        let line: Vec<_> = ancestors(table, id).collect();
        let ids: HashSet<_> = line.iter().map(|it| it.snapshot_id()).collect();
        let earliest = line.last().map_or(i64::MIN, |it| it.timestamp_ms());
        let value = |(key, events): (&String, &Vec<Event>)| {
            let (_, time, value) =
                events.iter().rfind(|it| ids.contains(&it.0) || it.1 < earliest)?;
            Some((key.clone(), (value.clone()?, *time)))
        };
        self.events.iter().filter_map(value).collect()
    }

    pub(super) fn is_vacuumed(&self, job: JobId) -> bool {
        self.get(&format!("{VACUUMED_JOB}{job}")).is_some()
    }

    /// Whether `job` may be one of ours that is still to commit.
    pub(super) fn may_commit(&self, job: JobId) -> bool {
        submitted_at(job).is_some()
            && !self.is_vacuumed(job)
            && self.has_job(job, &FormatDetails::default()).is_ok_and(|has| !has)
    }

    /// Makes the commits of `jobs` fail from now on.
    pub(super) fn fence(jobs: &HashSet<JobId>) -> Properties {
        let now = Utc::now().timestamp_millis().to_string();
        jobs.iter().map(|job| (format!("{VACUUMED_JOB}{job}"), now.clone())).collect()
    }

    /// Adds a job's commit, which makes `snapshot` if it changes the table's files.
    pub(super) fn record(
        &self,
        builder: TableMetadataBuilder,
        commit: &PendingCommit,
        (adds, removes): (&[NewFile], &[&Entry]),
        snapshot: Option<&Snapshot>,
    ) -> Result<TableMetadataBuilder> {
        let now = Utc::now().timestamp_millis();
        let (mut set, mut unset) = self.forget_jobs(now - DEFAULT_VACUUM_AGE.as_millis() as i64);
        set.insert(format!("{JOB}{}", commit.job()), now.to_string());
        let key = commit.spec.key.iter();
        set.extend(
            key.map(|it| (format!("{KEY}{}", it.key), format!("{} {now}", it.job_checksum))),
        );
        if let Some(snapshot) = snapshot {
            let state = self.state_after(commit, adds, removes, snapshot.parent_snapshot_id())?;
            for (key, events) in self.changed_events(&state, snapshot) {
                match events[..] {
                    [] => unset.push(key),
                    _ => drop(set.insert(key, serde_json::to_string(&events)?)),
                }
            }
        }
        Ok(builder.remove_properties(&unset)?.set_properties(set)?)
    }

    /// The properties to set and to remove, so that those of jobs do not pile up.
    fn forget_jobs(&self, before: i64) -> (Properties, Vec<String>) {
        let (mut unset, mut latest) = (Vec::new(), None);
        for (key, value) in self.table.iter().flat_map(|table| table.properties()) {
            let job = key.strip_prefix(JOB).or(key.strip_prefix(VACUUMED_JOB));
            let time = value.rsplit(' ').next().and_then(|it| it.parse::<i64>().ok());
            if (job.is_some() || key.starts_with(OPERATION_KEY))
                && time.is_some_and(|it| it < before)
            {
                unset.push(key.clone());
                latest = latest.max(job.and_then(|it| submitted_at(it.parse().ok()?)));
            }
        }
        let latest = latest.filter(|it| Some(*it) > self.forgotten_until());
        (latest.iter().map(|it| (FORGOTTEN_JOBS.into(), it.to_string())).collect(), unset)
    }

    fn forgotten_until(&self) -> Option<i64> {
        self.get(FORGOTTEN_JOBS)?.parse().ok()
    }

    fn state_after(
        &self,
        commit: &PendingCommit,
        adds: &[NewFile],
        removes: &[&Entry],
        parent: Option<i64>,
    ) -> Result<BTreeMap<String, String>> {
        let (spec, mut state) = (&commit.spec, BTreeMap::new());
        if spec.operation != Operation::Overwrite {
            state.extend(self.state_at(parent).into_iter().map(|(key, (value, _))| (key, value)));
            // The day of a file that is rewritten can no longer be told from its name.
            for (entry, day) in removes.iter().zip(self.days_of_files(removes)?) {
                let key = || partition_key(&hive::values(entry.partition()));
                state.extend(day.map(|day| (key(), day.to_string())));
            }
        }
        if let Some(Mark { series, day, job_checksum }) = &spec.mark {
            let prefix = if commit.completes_day { DAY } else { EMPTY_DAY };
            state.insert(
                format!("{prefix}{day}.{series}"),
                format!("{job_checksum} {}", commit.job()),
            );
            if spec.operation == Operation::OverwritePartitions {
                let files = adds.iter().filter(|file| file.rows > 0);
                state.extend(files.map(|it| (partition_key(&it.detail.values), day.to_string())));
            }
        }
        Ok(state)
    }

    /// The lists that change if `state` is that of `snapshot`, less events that no snapshot needs.
    fn changed_events(
        &self,
        state: &BTreeMap<String, String>,
        snapshot: &Snapshot,
    ) -> Vec<(String, Vec<Event>)> {
        let earliest = self.snapshots().map(|it| it.timestamp_ms()).min().unwrap_or(i64::MIN);
        let inherited = self.state_at(snapshot.parent_snapshot_id());
        let new_keys = state.keys().filter(|key| !self.events.contains_key(*key));
        let changed = |key: &String| {
            let (before, value) = (self.events.get(key).map_or(&[][..], |it| it), state.get(key));
            let mut events = before.to_vec();
            if value != events.last().and_then(|it| it.2.as_ref())
                || value != inherited.get(key).map(|it| &it.0)
            {
                events.push((snapshot.snapshot_id(), snapshot.timestamp_ms(), value.cloned()));
            }
            if let Some(first) = events.iter().rposition(|it| it.1 < earliest) {
                events.drain(..first + usize::from(events[first].2.is_none()));
            }
            (events != before).then(|| (key.clone(), events))
        };
        self.events.keys().chain(new_keys).filter_map(changed).collect()
    }
}

impl CommitHistory for History {
    fn has_job(&self, job: JobId, _: &FormatDetails) -> Result<bool> {
        let id = job.to_string();
        let is_own =
            |it: &SnapshotRef| it.summary().additional_properties.get(snapshot::JOB) == Some(&id);
        if self.get(&format!("{JOB}{id}")).is_some() || self.snapshots().any(is_own) {
            Ok(true)
        } else if submitted_at(job).is_some_and(|time| Some(time) <= self.forgotten_until()) {
            Err("the job is so old that the table no longer says whether it has committed".into())
        } else {
            Ok(false)
        }
    }

    fn checksum_of_key(&self, key: &str) -> Result<Option<u32>> {
        let value = self.get(&format!("{KEY}{key}"));
        Ok(value.map(|it| it.split(' ').next().unwrap_or_default().parse()).transpose()?)
    }

    fn backfill_days(&self) -> Result<BackfillDays> {
        let mut state = Vec::from_iter(self.current_state());
        state.sort_by_key(|(_, (_, time))| std::cmp::Reverse(*time));
        let marks = |prefix| {
            state.iter().filter_map(|(key, it)| Some(mark(prefix, key, &it.0)?.0)).collect()
        };
        Ok(BackfillDays { done: marks(DAY), empty: marks(EMPTY_DAY) })
    }

    fn days_of_files(&self, files: &[&Entry]) -> Result<Vec<Option<NaiveDate>>> {
        let state = self.current_state();
        let marks = state.iter().filter_map(|(key, (value, _))| mark(DAY, key, value));
        let days: HashMap<_, _> = marks.map(|(mark, job)| (job, mark.day)).collect();
        // A partition that was appended to has no key, and is traced by the job in a file's name.
        let day = |entry: &&Entry| match state.get(&partition_key(&hive::values(entry.partition())))
        {
            Some((day, _)) => day.parse().ok(),
            None => days.get(&job_in_name(&entry.file.path)?).copied(),
        };
        Ok(files.iter().map(day).collect())
    }
}

fn mark(prefix: &str, key: &str, value: &str) -> Option<(Mark, JobId)> {
    let ((day, series), (checksum, job)) =
        (key.strip_prefix(prefix)?.split_once('.')?, value.split_once(' ')?);
    let mark = Mark {
        series: series.into(),
        day: day.parse().ok()?,
        job_checksum: checksum.parse().ok()?,
    };
    Some((mark, job.parse().ok()?))
}

/// It has no value in it, since those may have to be erased.
fn partition_key(values: &Values) -> String {
    let text = serde_json::Value::from(values.clone()).to_string();
    format!("{PARTITION}{:08x}{:08x}", murmur3(text.as_bytes()), crc32fast::hash(text.as_bytes()))
}

/// `None` for a UUID that has no time in it, as those of most other writers have not.
fn submitted_at(job: JobId) -> Option<i64> {
    let (seconds, nanos) = Uuid::from_bytes(*job.as_bytes()).get_timestamp()?.to_unix();
    Some(seconds as i64 * 1000 + i64::from(nanos / 1_000_000))
}
