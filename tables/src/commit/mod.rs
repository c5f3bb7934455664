//! Publishing a job's files exactly once.
//!
//! A commit is decided by creating the table's next numbered entry: a manifest, or an entry of
//! the Delta log. Only one job can create it. The other looks at the table again, and tries the
//! number after.
//!
//! - `staging`: where files wait. `terms`: what they replace, and when they must not.
//! - `manifest`: a plain folder's entries. `folder`: making one. `finish`: carrying one out.

mod finish;
mod folder;
mod manifest;
mod staging;
mod terms;

use std::path::Path;
use std::time::Duration;

use batchctl_bus::{FailurePoint, JobId};
use batchctl_job::engine::Mark;
use batchctl_runtime::{Committer, ErrorClass, Failure, Staged};
use serde::{Deserialize, Serialize};

pub(crate) use self::finish::finish_latest;
pub(crate) use self::manifest::{History, settled_files, settled_part};
pub(crate) use self::staging::Staging;
pub(crate) use self::terms::{Action, Terms, checksum, contents};
use crate::delta::{self, Log};
use crate::{Buckets, Format, Listing, Outcome, Values, hive};

/// Each lost race is another job's commit, so this is far more than any queue of them.
const MAX_RACES: usize = 1000;

/// A commit that meets an error looks at the table again, since a rival may have been at work.
const TRIES: u32 = 4;
const PAUSE: Duration = Duration::from_millis(100);

/// What a writer tells the committer about a file.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Detail {
    pub values: Values,
    pub bucket: Option<u32>,
    /// For a Delta table, as JSON.
    pub stats: Option<String>,
}

pub(crate) struct NewFile {
    pub staged: String,
    /// Within the table.
    pub path: String,
    pub rows: u64,
    pub bytes: u64,
    pub detail: Detail,
}

/// One job's files for one destination.
pub(crate) struct Publication {
    pub id: JobId,
    pub staging: Staging,
    pub terms: Terms,
    pub files: Vec<NewFile>,
}

/// Publishes to folders and Delta tables, here or on S3.
pub struct TableCommitter;

impl Committer for TableCommitter {
    fn begin(&self, job: JobId, destinations: &[String]) -> Result<(), Failure> {
        let made = destinations.iter().try_for_each(|it| Staging::new(job, Path::new(it)).make());
        made.map_err(|error| ErrorClass::Invalid.because(error))
    }

    fn commit(&self, job: JobId, staged: &[Staged]) -> Result<(), Failure> {
        let all = staged.iter().map(|staged| Publication::new(job, staged));
        let all = all.collect::<Outcome<Vec<_>>>().map_err(|it| ErrorClass::User.because(it))?;
        // An earlier leader may have published some.
        let failed = |error| {
            let published = all.iter().filter(|it| it.is_decided().unwrap_or(false));
            let published = published.map(|it| format!("; {} was published", it.table().display()));
            ErrorClass::User.because(format!("{error}{}", published.collect::<String>()))
        };
        // Whatever can be foreseen is found for every destination before the first is published.
        if all.len() > 1 {
            all.iter().try_for_each(|it| persist(|| it.decide().map(drop))).map_err(failed)?;
        }
        for (index, publication) in all.iter().enumerate() {
            FailurePoint::pass("commit", index).block();
            persist(|| publication.publish()).map_err(failed)?;
        }
        FailurePoint::pass("commit", all.len()).block();
        Ok(())
    }

    fn clean_up(&self, job: JobId, destinations: &[String]) {
        for destination in destinations {
            let staging = Staging::new(job, Path::new(destination));
            // Whoever comes to finish the job's commit will need its files.
            let removed = History::of(&staging.destination).and_then(|history| {
                match history.unfinished()? {
                    Some((_, manifest)) if manifest.job == job => {
                        Err("its commit is unfinished".into())
                    }
                    _ => Ok(staging.remove()?),
                }
            });
            if let Err(error) = removed {
                tracing::warn!(folder = %staging.root.display(), %error, "staged files were left");
            }
        }
    }
}

fn persist(work: impl Fn() -> Outcome<()>) -> Outcome<()> {
    (1..TRIES).fold(work(), |outcome, tries| {
        outcome.or_else(|_| {
            std::thread::sleep(PAUSE * tries);
            work()
        })
    })
}

/// The days that backfills have committed to the table at `path`, the latest commit first.
pub fn marks(path: &Path) -> Result<Vec<Mark>, Failure> {
    let marks = Log::latest(path).and_then(|log| match log {
        Some(log) => delta::marks(&log),
        None => History::of(path)?.marks(),
    });
    marks.map_err(|error| ErrorClass::User.because(error))
}

impl Publication {
    fn new(id: JobId, Staged { destination, terms, files }: &Staged) -> Outcome<Self> {
        let terms = Terms::decode(terms)?;
        // Every name is as long as the last, so that order by name is task order.
        let digits = files.len().to_string().len().max(5);
        // A name is never used twice in a table, so that no late step of a commit hits a later file.
        let job = if terms.action == Action::Create { String::new() } else { format!("-{id}") };
        let has_rows = files.iter().any(|file| file.rows > 0);
        let mut named = Vec::new();
        for (index, file) in files.iter().filter(|it| it.rows > 0 || !has_rows).enumerate() {
            let detail: Detail = match file.detail.as_str() {
                "" => Detail::default(),
                json => serde_json::from_str(json)?,
            };
            let folder = hive::folder(&terms.partition_by, &detail.values)?;
            let bucket = detail.bucket.map(Buckets::suffix).unwrap_or_default();
            let path = match terms.format {
                Format::Delta => format!("{folder}part-{index:0digits$}-{id}.parquet"),
                format => format!("{folder}part-{index:0digits$}{job}{bucket}.{format}"),
            };
            let (staged, rows, bytes) = (file.name.clone(), file.rows, file.bytes);
            named.push(NewFile { staged, path, rows, bytes, detail });
        }
        Ok(Self { id, staging: Staging::new(id, Path::new(destination)), terms, files: named })
    }

    fn table(&self) -> &Path {
        &self.staging.destination
    }

    fn is_decided(&self) -> Outcome<bool> {
        match self.terms.format {
            Format::Delta => Log::latest(self.table())?
                .map_or(Ok(false), |log| delta::has_commit_of(&log, self.id)),
            _ => History::of(self.table())?.has_commit_of(self.id, self.terms.manifests),
        }
    }

    /// What is there, and which of it is to go. `None` if there is nothing left to do.
    fn decide(&self) -> Outcome<Option<(History, Listing, Vec<String>)>> {
        // Each is seen before the next, so a commit that slips between them wins the race later.
        let history = finish_latest(self.table())?;
        let present = contents(self.table(), self.terms.format);
        if self.is_decided()? {
            return finish_latest(self.table()).map(|_| None);
        }
        let present = present?;
        if let (Action::Append, Some(own)) = (&self.terms.action, &self.terms.mark)
            && let Some(theirs) = marks(self.table())?
                .iter()
                .find(|it| (&it.series, it.day) == (&own.series, own.day))
        {
            let conflict = || format!("another job named {} has appended {}", own.series, own.day);
            return Ok((theirs == own).then_some(None).ok_or_else(conflict)?);
        }
        let doomed = self.terms.doomed(&present, &self.files)?;
        self.staging.check_whole(&self.files)?;
        Ok(Some((history, present, doomed)))
    }

    fn publish(&self) -> Outcome<()> {
        for _ in 0..MAX_RACES {
            let Some((history, present, doomed)) = self.decide()? else { return Ok(()) };
            let has_won = match self.terms.format {
                Format::Delta => delta::publish(self, &present, &doomed)?,
                _ => folder::publish(self, &history, &present, doomed)?,
            };
            if has_won {
                return Ok(());
            }
        }
        Err(format!("other jobs keep committing to {} first", self.table().display()).into())
    }
}
