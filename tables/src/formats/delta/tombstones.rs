//! When a Delta table removed each file that it no longer has.
//!
//! A checkpoint drops the tombstones that are past the table's retention, whether or not their
//! files are gone. So the commits behind the checkpoint are read too.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use chrono::{DateTime, Utc};

use super::Log;
use super::commit_files::{self, LogFiles};
use crate::transaction::DEFAULT_VACUUM_AGE;
use crate::{Result, storage};

pub(crate) struct Tombstones {
    /// The latest removal of each file.
    pub removed: HashMap<PathBuf, DateTime<Utc>>,
    /// Any other file may have been removed as late as this, by a commit that is no longer there.
    pub forgotten_until: Option<DateTime<Utc>>,
}

impl Log {
    /// How long the table wants removed files kept, if it says.
    pub(crate) fn retention(&self) -> Option<Duration> {
        self.snapshot.table_properties().deleted_file_retention_duration
    }

    /// Those of the latest checkpoint, and of every commit that the log still has.
    pub(crate) fn tombstones(&self) -> Result<Tombstones> {
        let mut removals = self.actions("remove", "path", "deletionTimestamp")?;
        let commits = LogFiles::list(&self.root)?.commits;
        removals.extend(
            storage::for_each(&self.root, &commits, |it| commit_files::removed_by(&it.1))?.concat(),
        );
        let mut removed = HashMap::new();
        for (path, milliseconds) in removals {
            let time = DateTime::from_timestamp_millis(milliseconds);
            let time = time.ok_or_else(|| format!("the log's time for {path} is no time"))?;
            let latest = removed.entry(self.path_or_url(&path)).or_insert(time);
            *latest = time.max(*latest);
        }
        let forgotten_until = match commits.first() {
            Some((0, _)) => None,
            first => first.map(|it| it.1.modified()).into_iter().chain(self.dropped_until()).min(),
        };
        Ok(Tombstones { removed, forgotten_until })
    }

    /// The latest checkpoint has every tombstone after this.
    fn dropped_until(&self) -> Option<DateTime<Utc>> {
        let checkpoint = self.snapshot.log_segment().listed.checkpoint_parts.first()?;
        let retention = chrono::Duration::from_std(self.retention().unwrap_or(DEFAULT_VACUUM_AGE));
        DateTime::from_timestamp_millis(checkpoint.location.last_modified)?
            .checked_sub_signed(retention.ok()?)
    }
}
