//! A table's versions and their times, for time travel and for `DESCRIBE`.

use std::collections::BTreeMap;

use batchctl_job::engine::{AsOf, PartitionField, Transform};
use chrono::{DateTime, Utc};
use serde_json::Value;

use super::commit_files::{self, LogFiles};
use super::properties::ENABLEMENT_VERSION;
use super::{Log, columns, mapping};
use crate::description::{CommitRecord, TableDescription};
use crate::{Format, PinnedFile, Result, storage};

/// A commit, with the time of its file in milliseconds. Those are made to rise, as in Spark.
struct Commit {
    version: u64,
    file: PinnedFile,
    file_time: i64,
}

impl Log {
    /// The version of the same table that `as_of` means. `self` is its latest.
    pub(super) fn version_as_of(&self, as_of: &AsOf) -> Result<u64> {
        let (table, files) = (self.root.display(), LogFiles::list(&self.root)?);
        let (first, last) = (files.versions().map_or(self.version(), |it| it.0), self.version());
        match as_of {
            AsOf::Version(version) => match u64::try_from(*version) {
                Ok(version) if (first..=last).contains(&version) => Ok(version),
                Ok(version) if version < first => Err(format!(
                    "version {version} of {table} is gone, since its log has been cleaned up; it has the versions {first} to {last}"
                ).into()),
                _ => Err(format!("{table} has no version {version}; it has the versions {first} to {last}").into()),
            },
            AsOf::Reference(name) => Err(format!(
                "{table} is a Delta table, which has no branch or tag such as '{name}'; give a version's number"
            ).into()),
            AsOf::Instant(microseconds) => {
                let mut commits = self.commits_in(files);
                commits.retain(|commit| commit.version >= first);
                self.version_at(microseconds.div_euclid(1000), &commits)
            }
        }
    }

    fn version_at(&self, time: i64, commits: &[Commit]) -> Result<u64> {
        let table = self.root.display();
        let (Some(first), Some(last)) = (commits.first(), commits.last()) else {
            return Err(format!("the log of {table} has no commits left, and so no times").into());
        };
        // The times of files say nothing about the commits that have their own, and the reverse.
        let (by_file, stamped) =
            commits.split_at(commits.partition_point(|it| !self.is_stamped(it)));
        let mut left = match stamped.first() {
            Some(commit) if self.time_of(commit)? <= time => stamped,
            _ => by_file,
        };
        let mut found = None;
        while let Some(middle) = left.get(left.len() / 2) {
            if self.time_of(middle)? <= time {
                (found, left) = (Some(middle.version), &left[left.len() / 2 + 1..]);
            } else {
                left = &left[..left.len() / 2];
            }
        }
        let shown = |time| instant(time).format("%Y-%m-%d %H:%M:%S%.3f UTC");
        let (asked, latest) = (shown(time), self.time_of(last)?);
        match found {
            None => Err(format!(
                "{asked} is before the earliest version that {table} has a time for, {} of {}",
                first.version,
                shown(self.time_of(first)?)
            ).into()),
            Some(version) if version == last.version && time > latest => Err(format!(
                "{asked} is after the latest version of {table}, {version} of {}; give an earlier time, or that version",
                shown(latest)
            ).into()),
            Some(version) => Ok(version),
        }
    }

    /// Those up to this version, in order.
    fn commits_in(&self, files: LogFiles) -> Vec<Commit> {
        let mut file_time = i64::MIN;
        let commit = |(version, file): (u64, PinnedFile)| {
            file_time = file.modified().timestamp_millis().max(file_time + 1);
            Commit { version, file, file_time }
        };
        files.commits.into_iter().filter(|it| it.0 <= self.version()).map(commit).collect()
    }

    /// Whether its time is an in-commit timestamp.
    fn is_stamped(&self, commit: &Commit) -> bool {
        let since = self.definition.property(ENABLEMENT_VERSION).and_then(|it| it.parse().ok());
        self.definition.has_in_commit_timestamps() && commit.version >= since.unwrap_or(0)
    }

    fn time_of(&self, commit: &Commit) -> Result<i64> {
        let info = self.is_stamped(commit).then(|| commit_files::info(&commit.file)).transpose()?;
        Ok(self.time_in(commit, &info.unwrap_or_default()))
    }

    fn time_in(&self, commit: &Commit, info: &BTreeMap<String, Value>) -> i64 {
        let stamp = info.get("inCommitTimestamp").filter(|_| self.is_stamped(commit));
        stamp.and_then(Value::as_i64).unwrap_or(commit.file_time)
    }

    /// Up to `limit` commits, the latest first.
    pub(super) fn commits(&self, limit: usize) -> Result<Vec<CommitRecord>> {
        let commits = self.commits_in(LogFiles::list(&self.root)?);
        let latest: Vec<_> = commits.into_iter().rev().take(limit).collect();
        storage::for_each(&self.root, &latest, |commit| {
            let info = commit_files::info(&commit.file)?;
            let text = |key| info.get(key).and_then(Value::as_str).map(String::from);
            Ok(CommitRecord {
                version: commit.version.try_into()?,
                at: instant(self.time_in(commit, &info)),
                operation: text("operation"),
                parameters: texts(info.get("operationParameters")),
                metrics: texts(info.get("operationMetrics")),
                read_version: info.get("readVersion").and_then(Value::as_i64),
                is_blind_append: info.get("isBlindAppend").and_then(Value::as_bool),
                user_metadata: text("userMetadata"),
                engine: text("engineInfo"),
            })
        })
    }

    pub(super) fn describe(&self) -> Result<TableDescription> {
        let (table, segment) = (&self.definition, self.snapshot.log_segment());
        let mut columns = table.columns.clone();
        mapping::strip(&mut columns);
        let field = |name: &String| PartitionField {
            column: vec![name.clone()],
            transform: Transform::Identity,
        };
        let checkpointed =
            segment.listed.checkpoint_parts.first().map(|it| it.location.last_modified);
        let modified = self.snapshot.get_timestamp(self.engine.as_ref()).ok().or(checkpointed);
        let (protocol, mut features) = (&table.protocol, table.protocol.features());
        features.sort();
        Ok(TableDescription {
            format: Format::Delta,
            id: table.id.clone(),
            location: self.root.to_string_lossy().into(),
            columns: columns::to_json(&columns)?,
            partitioning: table.partition_by.iter().map(field).collect(),
            comment: table.comment.clone(),
            properties: table.properties.clone(),
            created: table.created.map(instant),
            modified: instant(modified.or(table.created).unwrap_or(0)),
            protocol: Some((protocol.min_reader_version, protocol.min_writer_version, features)),
        })
    }
}

fn instant(milliseconds: i64) -> DateTime<Utc> {
    let bound = if milliseconds < 0 { DateTime::<Utc>::MIN_UTC } else { DateTime::<Utc>::MAX_UTC };
    DateTime::from_timestamp_millis(milliseconds).unwrap_or(bound)
}

/// Spark writes each value as text, and delta-rs writes numbers too.
fn texts(object: Option<&Value>) -> BTreeMap<String, String> {
    let text = |(key, value): (&String, &Value)| {
        (key.clone(), value.as_str().map_or_else(|| value.to_string(), String::from))
    };
    object
        .and_then(Value::as_object)
        .into_iter()
        .flatten()
        .filter(|it| !it.1.is_null())
        .map(text)
        .collect()
}
