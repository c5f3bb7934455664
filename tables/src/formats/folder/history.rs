//! What a folder's manifests remember of earlier jobs.
//!
//! Each day of a backfill needs the days of all commits before it. So that it need not read every
//! manifest, a backfill now and then stores a checkpoint of those days beside them.

use std::cell::OnceCell;
use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use batchctl_bus::JobId;
use chrono::NaiveDate;
use serde::{Deserialize, Serialize};

use super::manifest::{End, Manifest, Manifests, committed_files};
use crate::files::listing::Entry;
use crate::transaction::{BackfillDays, CommitHistory, FormatDetails};
use crate::{Result, Values, hive, storage};

/// The key in a write's details for how many manifests the folder had when it was planned.
pub(super) const PLANNED_MANIFESTS: &str = "manifests";

const CHECKPOINT_EXTENSION: &str = "days";
const CHECKPOINT_VERSION: u32 = 1;

/// A backfill stores a checkpoint once this many manifests have followed the last.
const CHECKPOINT_INTERVAL: u64 = 10;

pub(super) struct FolderHistory {
    pub manifests: Manifests,
    days: OnceCell<Days>,
}

/// The backfills' days since the folder was last replaced whole.
#[derive(Default)]
struct Days {
    run: BackfillDays,
    /// The day that last wrote each partition.
    partitions: BTreeMap<Values, NaiveDate>,
}

/// The [`Days`] up to and including the manifest of the same number. It is a stored format. It only
/// repeats what the manifests say, so one that cannot be read is passed over.
#[derive(Serialize, Deserialize)]
struct Checkpoint {
    version: u32,
    /// That manifest's job, which shows that the folder has not been removed and made again since.
    job: JobId,
    #[serde(flatten)]
    run: BackfillDays,
    partitions: Vec<(Values, NaiveDate)>,
}

impl FolderHistory {
    pub(super) fn new(manifests: Manifests) -> Self {
        Self { manifests, days: OnceCell::new() }
    }

    fn days(&self) -> Result<&Days> {
        if let Some(days) = self.days.get() {
            return Ok(days);
        }
        let (first, mut days) = self.read_checkpoint().unwrap_or_default();
        let mut later = BackfillDays::default();
        for manifest in self.manifests.since(first)?.into_iter().rev() {
            if manifest.replaces_all {
                (days, later) = (Days::default(), BackfillDays::default());
            }
            if let Some(mark) = manifest.mark.as_ref().or(manifest.empty_day.as_ref()) {
                let paths = manifest.adds.iter().filter(|add| add.rows > 0).map(|add| &add.path);
                let partitions = paths.map(|path| hive::values(&hive::folders_of(path.as_ref())));
                days.partitions.extend(partitions.map(|partition| (partition, mark.day)));
            }
            later.done.extend(manifest.mark);
            later.empty.extend(manifest.empty_day);
        }
        days.run.done.splice(..0, later.done.into_iter().rev());
        days.run.empty.splice(..0, later.empty.into_iter().rev());
        Ok(self.days.get_or_init(|| days))
    }

    /// The number of the first manifest after the latest checkpoint, and the days before it.
    fn read_checkpoint(&self) -> Option<(u64, Days)> {
        let number = self.manifests.numbers_with(CHECKPOINT_EXTENSION).max()?;
        let path = Manifests::path(&self.manifests.table, number, CHECKPOINT_EXTENSION);
        let Checkpoint { version, job, run, partitions } =
            serde_json::from_slice(&storage::read_all(&path).ok()?).ok()?;
        let is_valid = version == CHECKPOINT_VERSION
            && number < self.manifests.next_number()
            && self.manifests.read(number).ok()?.job == job;
        is_valid.then(|| (number + 1, Days { run, partitions: partitions.into_iter().collect() }))
    }

    /// Replaces the checkpoint if it is due. Every commit of this history must have ended.
    pub(super) fn write_checkpoint(&self, scratch: &Path) -> Result<()> {
        let earlier: Vec<_> = self.manifests.numbers_with(CHECKPOINT_EXTENSION).collect();
        let covered = earlier.iter().max().map_or(0, |number| number + 1);
        if self.manifests.next_number().saturating_sub(covered) < CHECKPOINT_INTERVAL {
            return Ok(());
        }
        let (number, days) = (self.manifests.next_number() - 1, self.days()?);
        let checkpoint = Checkpoint {
            version: CHECKPOINT_VERSION,
            job: self.manifests.read(number)?.job,
            run: days.run.clone(),
            partitions: days.partitions.clone().into_iter().collect(),
        };
        let path = |number| Manifests::path(&self.manifests.table, number, CHECKPOINT_EXTENSION);
        storage::create(&path(number), serde_json::to_vec(&checkpoint)?, scratch)?;
        Ok(storage::remove(earlier.into_iter().map(path).collect())?)
    }
}

impl CommitHistory for FolderHistory {
    fn has_job(&self, job: JobId, planned: &FormatDetails) -> Result<bool> {
        let first = planned.get(PLANNED_MANIFESTS)?.unwrap_or(0);
        Ok(self.manifests.since(first)?.iter().any(|manifest| manifest.job == job))
    }

    fn checksum_of_key(&self, key: &str) -> Result<Option<u32>> {
        self.manifests.checksum_of_key(key)
    }

    fn backfill_days(&self) -> Result<BackfillDays> {
        Ok(self.days()?.run.clone())
    }

    fn days_of_files(&self, files: &[&Entry]) -> Result<Vec<Option<NaiveDate>>> {
        let partitions = &self.days()?.partitions;
        Ok(files.iter().map(|file| partitions.get(&hive::values(&file.folders)).copied()).collect())
    }
}

/// The number that the next commit to the folder will have.
pub(crate) fn next_commit(table: &Path) -> Result<u64> {
    Ok(Manifests::list(table)?.next_number())
}

/// The commits from the number `first` on whose files readers see, the latest first.
fn visible_since(table: &Path, first: impl Fn(&Manifests) -> u64) -> Result<Vec<Manifest>> {
    let manifests = Manifests::list(table)?;
    let mut commits = manifests.since(first(&manifests))?;
    if let Some((_, unfinished)) = manifests.unfinished()?
        && let Ok((tree, _)) = committed_files(table)
    {
        let seen = HashSet::<_>::from_iter(tree.files.into_iter().map(|it| it.path));
        if !unfinished.adds.iter().all(|it| seen.contains(&table.join(&it.path))) {
            commits.retain(|it| it.job != unfinished.job);
        }
    }
    Ok(commits)
}

/// Whether a commit from the number `first` on has replaced all the folder's files.
pub(crate) fn was_replaced_since(table: &Path, first: u64) -> Result<bool> {
    Ok(visible_since(table, |_| first)?.iter().any(|it| it.replaces_all))
}

/// Whether the latest commit to the folder was of Parquet files, which alone have their types noted.
pub(crate) fn is_parquet_table(table: &Path) -> Result<bool> {
    let last_done = |all: &Manifests| {
        all.ends.iter().rev().find(|it| *it.1 == Some(End::Done)).map_or(0, |it| *it.0)
    };
    Ok(visible_since(table, last_done)?.first().is_some_and(|it| !it.columns.is_empty()))
}
