//! The one rule for a job that writes a table which it has read, in every format.
//!
//! What the job read must still be live and unchanged, and nothing that it would have read or is
//! about to replace may have appeared. A job that read nothing of the table never conflicts.

use std::collections::HashSet;

use super::{ReadSet, Reads, Transaction, checksum, fingerprint};
use crate::Result;
use crate::files::listing::Entry;
use crate::hive::{self, is_hidden};
use crate::path_glob::Glob;

/// Fails if the table has changed under a job that made these `reads` and is to remove these files.
pub(super) fn check(
    reads: &Reads,
    transaction: &dyn Transaction,
    removes: &[&Entry],
) -> Result<()> {
    let table = transaction.files();
    let path = table.root.display();
    if let Some(seen) = &reads.seen {
        let mut names = removes.iter().map(|entry| table.name(entry));
        if let Some(name) = names.find(|name| !seen.contains(&checksum(name.as_ref()))) {
            return Err(format!(
                "another job has written {name} to {path} since this one read it, and its rows would be lost; run this job again"
            ).into());
        }
    }
    if reads.sources.is_empty() {
        return Ok(());
    }
    let fingerprints = table.entries.iter().map(|it| fingerprint(table.name(it).as_ref(), it));
    let fingerprints = fingerprints.collect::<Result<Vec<_>>>()?;
    let live: HashSet<_> = fingerprints.iter().collect();
    if !reads.sources.iter().flat_map(|read| &read.files).all(|file| live.contains(file)) {
        return Err(format!(
            "another job has deleted or replaced rows of {path} since this one read them; run this job again"
        ).into());
    }
    for read in &reads.sources {
        if let Some(entry) = unread_file_in_scope(read, transaction, &fingerprints)? {
            return Err(format!(
                "another job has written {} to {path} since this one read it, and this one would have read those rows; run this job again",
                table.name(entry)
            ).into());
        }
    }
    Ok(())
}

/// A file that the scans would read now, and did not. `fingerprints` are those of the table's files.
fn unread_file_in_scope<'a>(
    read: &ReadSet,
    transaction: &'a dyn Transaction,
    fingerprints: &[u64],
) -> Result<Option<&'a Entry>> {
    let Some(scope) = &read.scope else { return Ok(None) };
    let table = transaction.files();
    let glob = scope.glob.as_deref().map(Glob::new).transpose()?;
    let is_whole_table = scope.root == scope.table && glob.is_none();
    let is_in_scope = |entry: &&Entry| {
        let path = scope.table.join(table.name(entry));
        let folders = match path.strip_prefix(&scope.root) {
            // A format with a log may keep a file anywhere, whatever its partition.
            _ if is_whole_table => entry.folders.clone(),
            Ok(name) if name.iter().any(is_hidden) => return false,
            Ok(name) if glob.as_ref().is_none_or(|it| it.matches(name)) => hive::folders_of(name),
            _ => return false,
        };
        scope.filter.may_match(&folders) && !scope.skipped.contains(&hive::values(&folders))
    };
    let may_match =
        scope.row_filter.as_deref().map(|it| transaction.files_matching(it)).transpose()?;
    let is_unread = |place: &usize| {
        !read.files.contains(&fingerprints[*place])
            && may_match.as_ref().is_none_or(|it| it[*place])
    };
    let unread = (0..table.entries.len()).filter(is_unread);
    Ok(unread.map(|place| &table.entries[place]).find(is_in_scope))
}
