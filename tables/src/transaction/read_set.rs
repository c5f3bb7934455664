//! What a job has read of a table that it also writes.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::PartitionFilter;
use crate::files::listing::Entry;
use crate::{Listing, Result, Values};

/// All that a job's commit depends on in its table. It is empty for a blind write.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub(crate) struct Reads {
    /// One for each source of the job whose path leads into the table.
    #[serde(rename = "reads", default, skip_serializing_if = "Vec::is_empty")]
    pub sources: Vec<ReadSet>,
    /// If the job also replaces files: the [`checksum`] of each name that the table had.
    pub seen: Option<BTreeSet<u32>>,
}

/// What the scans of one source read.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct ReadSet {
    /// The [`fingerprint`] of each file.
    pub files: BTreeSet<u64>,
    /// `None` if the source names its files, and so would have read no other.
    pub scope: Option<Scope>,
}

/// The files that a source's scans would read, if they were planned again.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Scope {
    /// The source's folder and the table's, spelt so that one starts with the other.
    pub root: PathBuf,
    pub table: PathBuf,
    /// The source's glob, below its folder.
    pub glob: Option<PathBuf>,
    pub filter: PartitionFilter,
    /// The partitions that the scans skipped, and that `filter` cannot rule out.
    pub skipped: BTreeSet<Values>,
    /// All the scans' filters, if the table's format can judge a file by them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub row_filter: Option<String>,
}

/// Stands for a file's path within its table.
pub(crate) fn checksum(name: &Path) -> u32 {
    crc32fast::hash(name.as_os_str().as_encoded_bytes())
}

/// Changes when the file does, and when rows of it are deleted.
pub(crate) fn fingerprint(name: &Path, entry: &Entry) -> Result<u64> {
    let state = (name, entry.file.size, entry.file.modified(), &entry.deletions);
    // Summed, since a table may list its delete files in any order.
    let delete_files = entry.delete_files().iter().map(|it| checksum(&it.file.path));
    let state = delete_files.fold(crc32fast::hash(&serde_json::to_vec(&state)?), u32::wrapping_add);
    Ok(u64::from(checksum(name)) << 32 | u64::from(state))
}

impl ReadSet {
    /// Just the files of `listing`, as a compaction reads them.
    pub(crate) fn of_files(listing: &Listing) -> Result<Self> {
        let files = listing.entries.iter().map(|it| fingerprint(listing.name(it).as_ref(), it));
        Ok(Self { files: files.collect::<Result<_>>()?, scope: None })
    }
}
