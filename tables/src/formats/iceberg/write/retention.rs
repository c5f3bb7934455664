//! Which snapshots, branches and tags a vacuum keeps.

use std::collections::HashSet;
use std::time::Duration;

use chrono::Utc;
use iceberg::spec::{MAIN_BRANCH, SnapshotRef, SnapshotRetention, TableMetadata};

use super::properties::{self, GC_ENABLED, MAX_REF_AGE, MAX_SNAPSHOT_AGE, MIN_SNAPSHOTS};
use crate::Result;
use crate::formats::iceberg::metadata::Metadata;
use crate::transaction::DEFAULT_VACUUM_AGE;

/// The age to vacuum with. Fails if the table forbids the vacuum.
pub(super) fn safe_age(
    table: &TableMetadata,
    requested: Option<Duration>,
    force: bool,
) -> Result<Duration> {
    properties::check(table.properties())?;
    if properties::get(table.properties(), GC_ENABLED)? == Some(false) {
        return Err(
            format!("its {GC_ENABLED} is false, so other tables may share its files").into()
        );
    }
    let retention = properties::get(table.properties(), MAX_SNAPSHOT_AGE)?;
    let retention = Duration::from_millis(retention.unwrap_or(0));
    match requested {
        Some(age) if age < retention && !force => Err(format!(
            "its {MAX_SNAPSHOT_AGE} keeps snapshots for {} hours; give a longer --older-than, or add --force",
            retention.as_secs().div_ceil(3600)
        ).into()),
        age => Ok(age.unwrap_or(DEFAULT_VACUUM_AGE.max(retention))),
    }
}

/// The snapshot with this id and those before it, as far as none has expired.
pub(in crate::formats::iceberg) fn ancestors(
    table: &TableMetadata,
    id: i64,
) -> impl Iterator<Item = &SnapshotRef> {
    let parent = |child: &&SnapshotRef| table.snapshot_by_id(child.parent_snapshot_id()?);
    std::iter::successors(table.snapshot_by_id(id), parent).take(table.snapshots().len())
}

#[derive(Default)]
pub(super) struct Retained {
    pub snapshots: HashSet<i64>,
    pub expired_refs: Vec<String>,
}

impl Retained {
    /// It keeps what was the head of a branch at any time since `cutoff`, in ms since 1970.
    pub(super) fn of(current: &Metadata, cutoff: i64) -> Result<Self> {
        let (table, now) = (&current.table, Utc::now().timestamp_millis());
        let least: Option<i32> = properties::get(table.properties(), MIN_SNAPSHOTS)?;
        let ref_age: Option<i64> = properties::get(table.properties(), MAX_REF_AGE)?;
        let recent = table.snapshots().filter(|it| it.timestamp_ms() > cutoff);
        let mut kept =
            Self { snapshots: recent.map(|it| it.snapshot_id()).collect(), ..Self::default() };
        let replaced = table.history().windows(2).filter(|pair| pair[1].timestamp_ms > cutoff);
        kept.snapshots.extend(replaced.flatten().map(|entry| entry.snapshot_id));
        for (name, reference) in &current.refs {
            let (count, age, own_ref_age) = match reference.retention {
                SnapshotRetention::Tag { max_ref_age_ms } => (None, None, max_ref_age_ms),
                SnapshotRetention::Branch {
                    min_snapshots_to_keep,
                    max_snapshot_age_ms,
                    max_ref_age_ms,
                } => (min_snapshots_to_keep.or(least), max_snapshot_age_ms, max_ref_age_ms),
            };
            let line: Vec<_> = ancestors(table, reference.snapshot_id).collect();
            let is_too_old =
                |age: i64| line.first().is_some_and(|it| now - it.timestamp_ms() > age);
            if name != MAIN_BRANCH && own_ref_age.or(ref_age).is_some_and(is_too_old) {
                kept.expired_refs.push(name.clone());
                continue;
            } else if name != MAIN_BRANCH {
                kept.snapshots.insert(reference.snapshot_id);
            }
            let cutoff = age.map_or(cutoff, |age| cutoff.min(now.saturating_sub(age)));
            for (place, pair) in line.windows(2).enumerate().filter(|_| reference.is_branch()) {
                if (place as i32 + 1) < count.unwrap_or(1) || pair[0].timestamp_ms() > cutoff {
                    kept.snapshots.extend(pair.iter().map(|it| it.snapshot_id()));
                }
            }
        }
        kept.snapshots.extend(table.current_snapshot_id());
        Ok(kept)
    }
}
