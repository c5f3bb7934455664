//! Whether a write may change what a source reads.

use std::path::{Component, Path, PathBuf};

use batchctl_job::Source;

/// `path` is [`comparable`].
pub(crate) fn reads_from(source: &Source, path: &Path) -> bool {
    paths_of(source).any(|it| overlaps(&it, path))
}

pub(crate) fn paths_of(source: &Source) -> impl Iterator<Item = PathBuf> {
    let more = source.frame.iter().flat_map(|it| &it.more_paths);
    more.chain([&source.path]).map(|path| comparable(path))
}

pub(crate) fn overlaps(one: &Path, other: &Path) -> bool {
    one.starts_with(other) || other.starts_with(one)
}

/// The part of `path` before any glob, with no links in it.
pub(crate) fn comparable(path: &Path) -> PathBuf {
    let is_plain =
        |it: &Component| !it.as_os_str().to_string_lossy().contains(['*', '?', '[', '{']);
    let plain: PathBuf = path.components().take_while(is_plain).collect();
    plain.canonicalize().unwrap_or(plain)
}
