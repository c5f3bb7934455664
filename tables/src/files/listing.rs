//! The live files of a table.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::constant::Constant;
use super::delete_files::DeleteFile;
use super::deletions::DeletionVector;
use crate::hive::{self, Folders};
use crate::{Buckets, PinnedFile, Result};

/// A table's files as they were when its job was planned. Job journals store it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Listing {
    /// The folder that partition folders are in.
    pub(crate) root: PathBuf,
    /// In order of path.
    pub(crate) entries: Vec<Entry>,
    pub(crate) buckets: Option<Buckets>,
    /// The partition columns, if a log names them. Otherwise the files' folders do.
    #[serde(skip)]
    pub(crate) declared_keys: Option<Vec<String>>,
    /// It comes from a journal, so its files may have changed since.
    #[serde(skip)]
    pub(crate) is_from_journal: bool,
}

/// One data file of a table.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Entry {
    pub file: PinnedFile,
    /// Its partition.
    pub folders: Folders,
    /// The file's deletion vector. Its `extras` may delete more rows.
    #[serde(skip)]
    pub deletions: Option<DeletionVector>,
    #[serde(skip)]
    pub extras: Option<Arc<Extras>>,
}

/// What a table with hidden partitions and delete files knows of a data file besides.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Extras {
    /// Its whole partition, of which its folders have only the parts that are columns.
    #[serde(skip)]
    pub partition: Folders,
    /// The table's id for the way of partitioning that it was written in.
    #[serde(skip)]
    pub partitioning_id: i32,
    /// What its partition says of fields that it may lack, by their ids.
    pub constants: Vec<(i32, Option<Constant>)>,
    /// Those that may delete some of its rows.
    pub delete_files: Vec<Arc<DeleteFile>>,
    /// How those name it. This and the next are set only if there are any.
    pub location: String,
    pub sequence_number: i64,
}

/// A file that a scan must read.
#[derive(Debug, Clone, Copy)]
pub struct PlannedFile {
    /// Its index in the listing.
    pub(crate) index: usize,
    /// How many rows it stores, deleted ones included, if the table's log says so.
    pub(crate) rows: Option<u64>,
}

impl Entry {
    /// Those that its deletion vector has. Only a task can count what its delete files add.
    pub(crate) fn deleted_rows(&self) -> u64 {
        self.deletions.as_ref().map_or(0, |it| it.cardinality)
    }

    pub(crate) fn delete_files(&self) -> &[Arc<DeleteFile>] {
        self.extras.as_ref().map_or(&[], |it| &it.delete_files)
    }

    /// False only if every row that the file stores is live.
    pub(crate) fn has_deletions(&self) -> bool {
        self.deletions.is_some() || !self.delete_files().is_empty()
    }

    /// Its partition, the hidden parts included.
    pub(crate) fn partition(&self) -> &Folders {
        self.extras.as_ref().map_or(&self.folders, |it| &it.partition)
    }
}

impl Listing {
    /// Takes each file's partition from the folders between `root` and the file.
    pub(crate) fn new(root: &Path, files: Vec<PinnedFile>, buckets: Option<Buckets>) -> Self {
        let entry = |file: PinnedFile| {
            let folders = file.path.strip_prefix(root).map(hive::folders_of).unwrap_or_default();
            Entry { file, folders, deletions: None, extras: None }
        };
        Self {
            root: root.into(),
            entries: files.into_iter().map(entry).collect(),
            buckets,
            declared_keys: None,
            is_from_journal: false,
        }
    }

    /// Only the files at these indices. They may not fill every bucket, so it has no buckets.
    pub(crate) fn with_files(&self, files: &[usize]) -> Self {
        Self {
            root: self.root.clone(),
            entries: files.iter().map(|file| self.entries[*file].clone()).collect(),
            buckets: None,
            declared_keys: self.declared_keys.clone(),
            is_from_journal: self.is_from_journal,
        }
    }

    /// The files at these indices.
    pub(crate) fn files(&self, indices: impl IntoIterator<Item = usize>) -> Vec<PinnedFile> {
        indices.into_iter().map(|index| self.entries[index].file.clone()).collect()
    }

    /// A file's path within the table.
    pub(crate) fn name(&self, entry: &Entry) -> String {
        let path = &entry.file.path;
        path.strip_prefix(&self.root).unwrap_or(path).to_string_lossy().into_owned()
    }

    /// The partition columns, as the table spells them.
    pub(crate) fn keys(&self) -> Result<Vec<String>> {
        if let Some(keys) = &self.declared_keys {
            return Ok(keys.clone());
        }
        let Some((first, rest)) = self.entries.split_first() else { return Ok(Vec::new()) };
        let keys: Vec<_> = first.folders.iter().map(|(key, _)| key.clone()).collect();
        match rest.iter().find(|other| !other.folders.iter().map(|(key, _)| key).eq(&keys)) {
            None => Ok(keys),
            Some(other) => {
                let (first, other) = (first.file.path.display(), other.file.path.display());
                Err(format!("{first} and {other} are in different kinds of partition folder")
                    .into())
            }
        }
    }
}
