//! Finding a folder's files, and pinning each so that a later change is noticed.

use std::path::{Path, PathBuf};

use super::layouts::{self, Access};
use super::manifest::{committed_files, committed_subset};
use crate::files::listing::Listing;
use crate::hive::{self, is_hidden};
use crate::path_glob::Glob;
use crate::storage::Tree;
use crate::transaction::METADATA_FOLDER;
use crate::{Format, PinnedFile, Result, storage};

const WILDCARDS: [char; 3] = ['*', '?', '['];

/// The files at `path`, which is a file, a folder or a glob. Fails if there are none.
pub(super) fn list(path: &Path) -> Result<Listing> {
    let listing = list_any(path)?;
    match listing.entries[..] {
        [] => Err(format!("there are no files at {}", path.display()).into()),
        _ => Ok(listing),
    }
}

/// The same, but there may be none.
pub(super) fn list_any(path: &Path) -> Result<Listing> {
    if is_pattern(path) {
        list_matches(path)
    } else if path.is_file() {
        Ok(Listing::new(storage::parent(path), vec![storage::stat(path)?], None))
    } else {
        list_folder(path)
    }
}

fn list_folder(path: &Path) -> Result<Listing> {
    let (tree, buckets) = match table_around(path) {
        table if table == path => committed_files(path)?,
        table => {
            let list = || Ok(Tree::below(path, false)?);
            (committed_subset(table, list, |file| file.starts_with(path))?, None)
        }
    };
    if tree.files.is_empty() {
        // An object store tells an object from a folder only by having nothing below it.
        let object = storage::stat(path).ok().filter(|_| storage::is_remote(path));
        return Ok(Listing::new(storage::parent(path), object.into_iter().collect(), None));
    }
    Ok(Listing::new(path, readable_files(path, tree, |_| true)?, buckets))
}

/// Only what lies below the pattern's fixed start can be hidden, or be a partition.
fn list_matches(pattern: &Path) -> Result<Listing> {
    let root = pattern.ancestors().find(|part| part.is_dir() || !has_wildcard(part));
    let root = root.unwrap_or(pattern);
    let glob = Glob::new(pattern.strip_prefix(root)?)?;
    let matches = |file: &Path| file.strip_prefix(root).is_ok_and(|name| glob.matches(name));
    let tree = committed_subset(table_around(root), || glob.find(root), matches)?;
    Ok(Listing::new(root, readable_files(root, tree, matches)?, None))
}

/// Whether `path` is a glob, and not the name of something that is there.
pub(crate) fn is_pattern(path: &Path) -> bool {
    has_wildcard(path) && !path.exists()
}

fn has_wildcard(path: &Path) -> bool {
    path.to_string_lossy().contains(WILDCARDS)
}

/// The table that a partition folder belongs to, or else `folder` itself.
pub(crate) fn table_around(folder: &Path) -> &Path {
    let is_partition = |it: &Path| it.file_name().and_then(hive::parse).is_some();
    folder.ancestors().find(|it| !is_partition(it)).unwrap_or(folder)
}

/// The files of `tree`, unless they are another format's. Any of our own tables below `root` is
/// listed again by its manifests, so that no commit is half seen.
fn readable_files(
    root: &Path,
    tree: Tree,
    is_chosen: impl Fn(&Path) -> bool,
) -> Result<Vec<PinnedFile>> {
    layouts::check(root, &tree, Access::Read)?;
    let mut inner = Vec::<PathBuf>::new();
    for folder in layouts::folders_around(root, &tree) {
        let is_new = folder != root && folder.starts_with(root);
        let is_new = is_new && !inner.last().is_some_and(|table| folder.starts_with(table));
        if is_new && tree.names(&folder.join(METADATA_FOLDER))?.is_some() {
            inner.push(folder);
        }
    }
    let mut files = tree.files;
    if !inner.is_empty() {
        let is_inner =
            |folder: &Path| inner.binary_search_by(|it| it.as_path().cmp(folder)).is_ok();
        files.retain(|file| !file.path.ancestors().any(is_inner));
        for (tree, _) in storage::for_each(root, &inner, |table| committed_files(table))? {
            files.extend(tree.files.into_iter().filter(|file| is_chosen(&file.path)));
        }
        files.sort_by(|a, b| a.path.cmp(&b.path));
    }
    Ok(files)
}

/// Each folder and data file in `dir`, with the name that it has as a table.
pub fn tables_in(dir: &Path) -> std::io::Result<Vec<(String, PathBuf)>> {
    let table = |(name, is_folder): (String, bool)| {
        let mut stem = Path::new(&name);
        while Format::of(stem).is_some() {
            stem = Path::new(stem.file_stem()?);
        }
        let is_table = !is_hidden(name.as_ref()) && (is_folder || stem != Path::new(&name));
        is_table.then(|| (stem.to_string_lossy().into_owned(), dir.join(&name)))
    };
    Ok(storage::entries(dir)?.into_iter().filter_map(table).collect())
}
