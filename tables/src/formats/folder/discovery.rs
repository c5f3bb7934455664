//! Finding a DataFrame's files and their partitions, by Spark's rules.
//!
//! Each match of a glob counts as a path of its own, so only the folders below it are partitions.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::{error, fmt};

use batchctl_job::engine::FrameRead;

use super::listing::{is_pattern, list_any};
use crate::files::listing::{Entry, Listing};
use crate::path_glob::Glob;
use crate::{Format, Result, Source, hive, storage};

/// A pattern with more alternatives than this is more likely a mistake.
const MAX_ALTERNATIVES: usize = 10_000;

#[derive(Debug)]
pub(crate) struct PathNotFound(pub PathBuf);

impl fmt::Display for PathNotFound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the path {} does not exist", self.0.display())
    }
}

impl error::Error for PathNotFound {}

/// A file, with the path or the glob's match that led to it.
struct Found {
    entry: Entry,
    start: PathBuf,
}

/// The listing may be empty. A file that two paths lead to is in it twice, unless folders are searched.
pub(super) fn list(source: &Source, read: &FrameRead) -> Result<Listing> {
    let (mut found, mut listings) = (Vec::new(), Vec::new());
    for path in [&source.path].into_iter().chain(&read.more_paths) {
        let mut exists = read.may_be_absent;
        for pattern in spellings(path)? {
            let mut listing = list_any(&pattern)?;
            exists |= !listing.entries.is_empty() || !is_pattern(&pattern) && is_there(&pattern)?;
            found.extend(with_starts(&pattern, &mut listing));
            listings.push(listing);
        }
        if !exists {
            return Err(PathNotFound(path.clone()).into());
        }
    }
    let filters = read.name_filter.iter().map(|it| spellings(it.as_ref()));
    let filters = filters.collect::<Result<Vec<_>>>()?.concat();
    let filters = filters.iter().map(|it| Glob::new(it)).collect::<Result<Vec<_>>>()?;
    found.retain(|Found { entry, .. }| {
        let name = Path::new(entry.file.path.file_name().unwrap_or_default());
        (filters.is_empty() || filters.iter().any(|it| it.matches(name)))
            && !hive::is_hidden(name.as_os_str())
            && !name.to_string_lossy().ends_with("._COPYING_")
            && (entry.file.size > 0 || source.format != Some(Format::Parquet))
    });
    let mut entries = match read.is_recursive {
        true => found.into_iter().map(|it| Entry { folders: Vec::new(), ..it.entry }).collect(),
        false => in_partitions(found, read.base_path.as_deref())?,
    };
    if read.is_recursive || entries.iter().any(|it| !it.folders.is_empty()) {
        let mut seen = HashSet::new();
        entries.retain(|it| seen.insert(it.file.path.clone()));
    }
    let is_whole_table = listings.len() == 1 && read.name_filter.is_none();
    let first = listings.into_iter().next().ok_or("there is no path")?;
    Ok(Listing { entries, buckets: first.buckets.clone().filter(|_| is_whole_table), ..first })
}

/// Whether a file or a folder has this path, even an empty one.
pub(crate) fn is_there(path: &Path) -> Result<bool> {
    Ok(match storage::is_remote(path) {
        true => {
            !storage::entries(path)?.is_empty() || storage::found(storage::stat(path))?.is_some()
        }
        false => path.exists(),
    })
}

/// Takes the entries out of `listing`.
fn with_starts(pattern: &Path, listing: &mut Listing) -> Vec<Found> {
    // No wildcard matches a slash, so a match is as deep as its pattern.
    let depth = pattern.components().count();
    let found = |entry: Entry| {
        let path = &entry.file.path;
        let start = path.ancestors().nth(path.components().count().saturating_sub(depth));
        let start = start.filter(|it| it != path).unwrap_or(storage::parent(path)).to_owned();
        Found { entry, start }
    };
    std::mem::take(&mut listing.entries).into_iter().map(found).collect()
}

/// Gives each file its partition, and leaves out those that Spark passes over: where there are
/// partitions, the files beside their folders, and otherwise the files in any subfolder.
fn in_partitions(mut found: Vec<Found>, base: Option<&Path>) -> Result<Vec<Entry>> {
    let mut partitioned = HashSet::new();
    for Found { entry, start } in &mut found {
        if let Some(base) = base.filter(|it| !start.starts_with(it)) {
            let (base, start) = (base.display(), start.display());
            return Err(format!("the basePath {base} does not hold {start}").into());
        }
        entry.folders = hive::folders_of(entry.file.path.strip_prefix(base.unwrap_or(start))?);
        if !entry.folders.is_empty() && !partitioned.contains(start) {
            partitioned.insert(start.clone());
        }
    }
    found.retain(|Found { entry, start }| match storage::parent(&entry.file.path) == start {
        _ if !entry.folders.is_empty() => true,
        true => !partitioned.contains(start),
        // It stays, so that the table is refused for having two kinds of folder.
        false => !partitioned.is_empty(),
    });
    Ok(found.into_iter().map(|it| it.entry).collect())
}

/// The globs of ours that together mean one of Hadoop's, which has `{a,b}` and `[^a]`, and no `**`.
fn spellings(path: &Path) -> Result<Vec<PathBuf>> {
    if !storage::is_remote(path) && path.is_absolute() && path.exists() {
        return Ok(vec![path.into()]);
    }
    let mut text = path.to_string_lossy().replace("[^", "[!");
    while text.contains("**") {
        text = text.replace("**", "*");
    }
    let (mut pending, mut done) = (vec![text], Vec::<PathBuf>::new());
    while let Some(text) = pending.pop() {
        let innermost = text.split_once('}').and_then(|(start, after)| {
            start.rsplit_once('{').map(|(before, choices)| (before, choices, after))
        });
        match innermost {
            Some((before, choices, after)) => {
                pending.extend(choices.rsplit(',').map(|it| [before, it, after].concat()));
            }
            None if done.iter().any(|it| *it == Path::new(&text)) => {}
            None => done.push(text.into()),
        }
        if pending.len() + done.len() > MAX_ALTERNATIVES {
            let path = path.display();
            return Err(format!("{path} has over {MAX_ALTERNATIVES} alternatives").into());
        }
    }
    Ok(done)
}
