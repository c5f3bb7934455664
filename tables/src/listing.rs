//! Finding a table's files, and pinning each so that a later change is noticed.

use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use batchctl_runtime::{ErrorClass, Failure};
use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::Format;

/// Deeper than any real layout. A loop of symbolic links ends here.
const MAX_DEPTH: usize = 32;

const HIVE_NULL: &str = "__HIVE_DEFAULT_PARTITION__";

/// A file as it was when its job was planned.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PinnedFile {
    pub path: PathBuf,
    pub(crate) size: u64,
    modified: (i64, i64),
}

impl PinnedFile {
    fn new(path: PathBuf, metadata: &Metadata) -> Self {
        Self { path, size: metadata.len(), modified: (metadata.mtime(), metadata.mtime_nsec()) }
    }

    /// Fails if this machine sees no such file, or another one.
    pub fn check_unchanged(&self) -> Result<(), Failure> {
        let path = self.path.display();
        match fs::metadata(&self.path) {
            Ok(now) if Self::new(self.path.clone(), &now) == *self => Ok(()),
            Ok(_) => Err(format!("{path} has changed since the job was submitted")),
            Err(error) => Err(format!(
                "cannot see {path}: {error}; every node needs the same files at the same paths"
            )),
        }
        .map_err(|message| ErrorClass::User.because(message))
    }
}

/// The `key=value` folders above a file.
pub(crate) type Folders = Vec<(String, Option<String>)>;

/// A table's files as they were when its job was planned. Job journals store it.
#[derive(Debug, Serialize, Deserialize)]
pub struct Listing(pub(crate) Vec<(PinnedFile, Folders)>);

impl Listing {
    /// Blocks while it walks the folders.
    pub fn of(path: &Path) -> Result<Self, Failure> {
        list(path).map(Self).map_err(|problem| ErrorClass::Invalid.because(problem))
    }

    pub fn check_unchanged(&self) -> Result<(), Failure> {
        self.0.iter().try_for_each(|(file, _)| file.check_unchanged())
    }
}

/// The files at `path`, in order of name. Like Spark, skips names that start with `_` or `.`.
fn list(path: &Path) -> Result<Vec<(PinnedFile, Folders)>, String> {
    let pattern = path.to_str().filter(|text| text.contains(['*', '?', '[']) && !path.exists());
    let mut files = Vec::new();
    match pattern {
        None => walk(path, path, &mut files)?,
        Some(pattern) => {
            // Only what lies below the pattern's fixed start can be hidden, or be a partition.
            let is_fixed = |part: &&Path| !part.to_string_lossy().contains(['*', '?', '[']);
            let root = path.ancestors().find(|part| part.is_dir() || is_fixed(part));
            let root = root.unwrap_or(path);
            let rest = path.strip_prefix(root).unwrap_or(path);
            let escaped = Path::new(&glob::Pattern::escape(&root.to_string_lossy())).join(rest);
            let found = glob::glob(&escaped.to_string_lossy());
            for found in found.map_err(|error| format!("{pattern}: {}", error.msg))? {
                let found = found.map_err(|error| error.to_string())?;
                if !found.ancestors().take_while(|part| *part != root).any(is_hidden) {
                    walk(root, &found, &mut files)?;
                }
            }
        }
    }
    files.sort_by(|a, b| a.0.path.cmp(&b.0.path));
    // A pattern with `**` finds a file both by itself and through its folders.
    files.dedup_by(|a, b| a.0.path == b.0.path);
    if files.is_empty() {
        return Err(format!("there are no files at {}", path.display()));
    }
    Ok(files)
}

fn walk(root: &Path, path: &Path, files: &mut Vec<(PinnedFile, Folders)>) -> Result<(), String> {
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    let metadata = fs::metadata(path).map_err(unreadable)?;
    let below_root = path.strip_prefix(root).unwrap_or(path);
    if metadata.is_file() {
        let folders = below_root.parent().into_iter().flatten();
        let folders = folders.filter_map(|name| partition_folder(name.to_str()?)).collect();
        files.push((PinnedFile::new(path.to_owned(), &metadata), folders));
        return Ok(());
    }
    if !metadata.is_dir() {
        return Err(format!("{} is neither a file nor a folder", path.display()));
    }
    if below_root.iter().count() > MAX_DEPTH {
        return Err(format!("{} is more than {MAX_DEPTH} folders deep", path.display()));
    }
    // Its folder also holds deleted and replaced rows, which only its log tells apart.
    if path.join("_delta_log").exists() {
        return Err(format!("{} is a Delta table, which batchctl cannot read", path.display()));
    }
    for entry in fs::read_dir(path).map_err(unreadable)? {
        let entry = entry.map_err(unreadable)?.path();
        if !is_hidden(&entry) {
            walk(root, &entry, files)?;
        }
    }
    Ok(())
}

fn is_hidden(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with('.') || (name.starts_with('_') && !name.contains('='))
}

fn partition_folder(name: &str) -> Option<(String, Option<String>)> {
    let (key, value) = name.split_once('=').filter(|(key, _)| !key.is_empty())?;
    let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
    Some((decode(key), (value != HIVE_NULL).then(|| decode(value))))
}

/// Each folder and data file in `dir`, with the name that it has as a table.
pub fn tables_in(dir: &Path) -> std::io::Result<Vec<(String, PathBuf)>> {
    let mut tables = Vec::new();
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let name = match Format::of(&path) {
            _ if is_hidden(&path) => None,
            Some(_) => path.file_stem(),
            None => path.file_name().filter(|_| path.is_dir()),
        };
        tables.extend(name.map(|name| (name.to_string_lossy().into_owned(), path.clone())));
    }
    tables.sort();
    Ok(tables)
}
