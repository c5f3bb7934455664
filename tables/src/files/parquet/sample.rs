//! Choosing the files whose footers give the columns of a folder that has too many to read.

use std::collections::BTreeSet;

use crate::files::listing::Entry;

/// A folder of up to this many files has the columns of all of them.
const MAX_MERGED_FILES: usize = 1000;

/// How many files are taken for each way in which columns tend to change.
const BY_PATH: usize = 192;
const BY_FOLDER: usize = 144;
const BY_TIME: usize = 144;
const NEWEST: usize = 32;

/// The indices of the files to read, in order. They depend only on the listing.
pub(crate) fn sample(entries: &[Entry]) -> Vec<usize> {
    let by_path: Vec<_> = (0..entries.len()).collect();
    if entries.len() <= MAX_MERGED_FILES {
        return by_path;
    }
    let mut by_folder = by_path.clone();
    by_folder.dedup_by_key(|index| entries[*index].file.path.parent());
    let mut by_time = by_path.clone();
    by_time.sort_by_cached_key(|index| entries[*index].file.modified());
    let newest = by_time.iter().rev().take(NEWEST).copied();
    let spreads = [(&by_path, BY_PATH), (&by_folder, BY_FOLDER), (&by_time, BY_TIME)];
    let spread = spreads.into_iter().flat_map(|(files, count)| evenly(files, count));
    BTreeSet::from_iter(spread.chain(newest)).into_iter().collect()
}

/// `count` of `files` at even distances, the first and the last among them. Some may repeat.
fn evenly(files: &[usize], count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |step| files[step * (files.len() - 1) / (count - 1)])
}
