//! Lists a folder recursively.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use futures::TryStreamExt;

use super::remote::Object;
use super::{PinnedFile, cannot, entries, for_each, found, is_remote, stat};
use crate::Format;
use crate::hive::is_hidden;

/// Deeper than any real layout. A loop of symbolic links ends here.
const MAX_DEPTH: usize = 32;

/// The files of a listing. It also tells what else is in their folders, such as a table's log.
#[derive(Default)]
pub(crate) struct Tree {
    /// In order of path.
    pub files: Vec<PinnedFile>,
    /// In an object store, the listed folder and every path below it, which saves later requests.
    listed: Option<(PathBuf, BTreeSet<PathBuf>)>,
}

impl Tree {
    /// Local files that were found in some other way.
    pub(crate) fn of(files: Vec<PinnedFile>) -> Self {
        Self { files, listed: None }
    }

    /// The files below `folder`, with or without the hidden ones. A missing folder has none.
    pub(crate) fn below(folder: &Path, with_hidden: bool) -> io::Result<Self> {
        let mut tree = Self::default();
        let Some(object) = found(Object::at(folder))? else { return Ok(tree) };
        if let Some(object) = object {
            let list = object.request(|store, key| async move {
                store.list(Some(&key)).try_collect::<Vec<_>>().await
            });
            let list = list.map_err(cannot("list", folder))?;
            tree.files.extend(list.into_iter().map(|it| object.pin(it)));
            tree.listed =
                Some((folder.into(), tree.files.iter().map(|it| it.path.clone()).collect()));
            if !with_hidden {
                tree.files.retain(|it| {
                    !it.path.strip_prefix(folder).into_iter().flatten().any(is_hidden)
                });
                tree.drop_folder_markers(folder)?;
            }
        } else if folder.symlink_metadata().is_ok() {
            walk(folder, with_hidden, 0, &mut tree.files)?;
        }
        tree.files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(tree)
    }

    /// Consoles, Hadoop and pyarrow mark a folder with an empty object: `NAME/`, `NAME_$folder$`, or
    /// on Azure `NAME`. The client drops the slash, so a name that a data file could have is looked up.
    fn drop_folder_markers(&mut self, folder: &Path) -> io::Result<()> {
        self.files.retain(|file| file.size > 0 || Format::of(&file.path).is_some());
        let empty = self.files.iter().filter(|file| file.size == 0);
        let empty: Vec<_> = empty.map(|file| file.path.clone()).collect();
        let marker =
            |path: &PathBuf| found(stat(path)).map(|it| it.is_none().then(|| path.clone()));
        let markers: BTreeSet<_> =
            for_each(folder, &empty, marker)?.into_iter().flatten().collect();
        self.files.retain(|file| !markers.contains(&file.path));
        Ok(())
    }

    /// The names in `folder`, or `None` if there is no such folder or we may not look into it.
    pub(crate) fn names(&self, folder: &Path) -> io::Result<Option<BTreeSet<String>>> {
        let names: BTreeSet<String> = match &self.listed {
            Some((root, paths)) if folder.starts_with(root) => {
                let below =
                    paths.range(folder.to_owned()..).map_while(|it| it.strip_prefix(folder).ok());
                below.filter_map(|it| Some(it.iter().next()?.to_string_lossy().into())).collect()
            }
            _ => match entries(folder) {
                Ok(entries) => entries.into_iter().map(|(name, _)| name).collect(),
                Err(error) => {
                    use ErrorKind::{NotADirectory, NotFound, PermissionDenied};
                    let is_absent =
                        matches!(error.kind(), NotFound | NotADirectory | PermissionDenied);
                    let is_absent =
                        is_absent || Object::at(folder)?.is_some_and(|it| it.is_forbidden());
                    return if is_absent { Ok(None) } else { Err(error) };
                }
            },
        };
        // An object store lists nothing for a missing folder, and reports no error.
        Ok(Some(names).filter(|it| !it.is_empty() || !is_remote(folder)))
    }

    pub(crate) fn has_file(&self, path: &Path) -> bool {
        match &self.listed {
            Some((root, paths)) if path.starts_with(root) => paths.contains(path),
            _ if is_remote(path) => stat(path).is_ok(),
            _ => path.is_file(),
        }
    }
}

fn walk(
    path: &Path,
    with_hidden: bool,
    depth: usize,
    files: &mut Vec<PinnedFile>,
) -> io::Result<()> {
    let metadata = fs::metadata(path).map_err(cannot("read", path))?;
    let refuse = |why: String| Err(io::Error::other(format!("{} is {why}", path.display())));
    if metadata.is_file() {
        files.push(PinnedFile::local(path.to_owned(), &metadata));
        return Ok(());
    } else if !metadata.is_dir() {
        return refuse("neither a file nor a folder".into());
    } else if depth > MAX_DEPTH {
        return refuse(format!("more than {MAX_DEPTH} folders deep"));
    }
    for entry in fs::read_dir(path).map_err(cannot("read", path))? {
        let entry = entry.map_err(cannot("read", path))?;
        if with_hidden || !is_hidden(&entry.file_name()) {
            walk(&entry.path(), with_hidden, depth + 1, files)?;
        }
    }
    Ok(())
}
