//! Files by path, on a file system or in an object store. Every error names its path.
//!
//! Paths are canonical, as `batchctl_job::engine::absolute` gives them. All calls block.
//!
//! - `remote`: the object stores and their credentials. `local`: reading a local file.
//! - `urls`: paths as the URLs that table formats store, and back.
//! - `tree`: listing a folder. `pinned`: detecting a changed file. `upload`: writing a large file.

mod local;
mod pinned;
mod remote;
mod tree;
mod upload;
mod urls;

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use batchctl_job::engine::{Cloud, ObjectUrl, Place};
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

pub use self::pinned::PinnedFile;
pub(crate) use self::remote::{AwsSigner, Http, RUNTIME, variable};
use self::remote::{Download, Object};
pub(crate) use self::tree::Tree;
pub(crate) use self::upload::Upload;
pub(crate) use self::urls::{path_in, url};

const CONCURRENT_REQUESTS: usize = 16;

/// Whether `path` is in an object store or a catalog.
pub(crate) fn is_remote(path: &Path) -> bool {
    Place::of(path) != Place::Local
}

/// Whether files can be at or below `path`. Every call here finds nothing at any other.
pub(crate) fn can_hold_files(path: &Path) -> bool {
    !matches!(Place::of(path), Place::Catalog(_))
}

/// Adds the action and the path to an error's message, and keeps its kind.
pub(crate) fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |it| io::Error::new(it.kind(), format!("cannot {verb} {}: {it}", path.display()))
}

/// Turns the error for a missing file or folder into `None`.
pub(crate) fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Follows the symbolic links in a local path that exists. Any other path is returned as it is.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    (!is_remote(path)).then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.into())
}

/// The store that holds `path`, and the URL of that store's root.
pub(crate) fn store(path: &Path) -> io::Result<(Arc<dyn ObjectStore>, Url)> {
    let store: Arc<dyn ObjectStore> = match Object::at(path)? {
        Some(object) => object.store,
        None => Arc::new(LocalFileSystem::new().with_fsync(true)),
    };
    Ok((store, urls::root(path)?))
}

/// The local store for scans, which reads on the calling thread.
pub(crate) fn in_place() -> Arc<dyn ObjectStore> {
    Arc::new(local::SameThreadStore::default())
}

/// The file's present size and version.
pub(crate) fn stat(path: &Path) -> io::Result<PinnedFile> {
    match Object::at(path)? {
        Some(object) => object.stat(),
        None => fs::metadata(path).map(|metadata| PinnedFile::local(path.into(), &metadata)),
    }
    .map_err(cannot("read", path))
}

/// The files below `folder` in order of path, with or without the hidden ones.
/// A missing folder has none.
pub(crate) fn files(folder: &Path, with_hidden: bool) -> io::Result<Vec<PinnedFile>> {
    Ok(Tree::below(folder, with_hidden)?.files)
}

/// The names in `folder` in order, each with whether it is a folder.
pub(crate) fn entries(folder: &Path) -> io::Result<Vec<(String, bool)>> {
    let listed = match Object::at(folder)? {
        Some(object) => {
            let list = object
                .request(|store, key| async move { store.list_with_delimiter(Some(&key)).await });
            list.map(|list| {
                // Folder markers are listed as files: this folder's, and on Azure its subfolders'.
                let folders: HashSet<_> = list.common_prefixes.iter().collect();
                let files = list.objects.iter().filter(|it| {
                    it.location != object.key && (it.size > 0 || !folders.contains(&it.location))
                });
                let files = files.map(|it| (&it.location, false));
                let all = files.chain(list.common_prefixes.iter().map(|it| (it, true)));
                all.filter_map(|(key, is_folder)| Some((key.filename()?.into(), is_folder)))
                    .collect()
            })
        }
        None => fs::read_dir(folder).and_then(|entries| {
            let named =
                |it: fs::DirEntry| (it.file_name().to_string_lossy().into(), it.path().is_dir());
            entries.map(|entry| entry.map(named)).collect()
        }),
    };
    let mut entries: Vec<_> = listed.map_err(cannot("list", folder))?;
    entries.sort();
    Ok(entries)
}

pub(crate) fn read(path: &Path, range: Range<u64>) -> io::Result<bytes::Bytes> {
    match Object::at(path)? {
        Some(object) => {
            object.request(|store, key| async move { store.get_range(&key, range).await })
        }
        None => File::open(path).and_then(|file| local::read(&file, &range)),
    }
    .map_err(cannot("read", path))
}

pub(crate) fn read_all(path: &Path) -> io::Result<bytes::Bytes> {
    match Object::at(path)? {
        Some(object) => {
            object.request(|store, key| async move { store.get(&key).await?.bytes().await })
        }
        None => fs::read(path).map(Into::into),
    }
    .map_err(cannot("read", path))
}

/// Streams a range of a file, where [`read`] would hold all of it in memory.
pub(crate) fn open(path: &Path, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
    if let Some(object) = Object::at(path)? {
        return Ok(Box::new(Download::new(object, range)));
    }
    let mut file = File::open(path).map_err(cannot("read", path))?;
    file.seek(SeekFrom::Start(range.start))?;
    Ok(Box::new(file.take(range.end - range.start)))
}

/// Creates a whole file atomically, and gives false if the path is taken. On a file system the
/// bytes are first written in `scratch`, so this fails once that folder is gone.
///
/// An object store may also give false when the client retried a request that had succeeded, or when
/// a rival's request was under way and then failed. After false, read the path to learn who won.
pub(crate) fn create(path: &Path, bytes: Vec<u8>, scratch: &Path) -> io::Result<bool> {
    let made = match Object::at(path)? {
        Some(object) => object.request(|store, key| async move {
            store.put_opts(&key, bytes.into(), PutMode::Create.into()).await.map(drop)
        }),
        None => {
            let draft = scratch.join(uuid::Uuid::now_v7().to_string());
            File::create(&draft)
                .and_then(|mut file| file.write_all(&bytes).and_then(|()| file.sync_all()))
                .and_then(|()| fs::create_dir_all(parent(path)))
                .and_then(|()| fs::hard_link(&draft, path))
                .and_then(|()| sync(parent(path)))
        }
    };
    match made {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => made.map(|()| true).map_err(cannot("write", path)),
    }
}

/// Puts other bytes in a file, so that a reader sees all of the old ones or all of the new. On a file
/// system they are first written to `draft`, and the file then has the time `modified`.
pub(crate) fn replace(
    path: &Path,
    bytes: &[u8],
    draft: &Path,
    modified: SystemTime,
) -> io::Result<()> {
    if let Some(object) = Object::at(path)? {
        let bytes = bytes.to_vec();
        let put = object.request(|store, key| async move { store.put(&key, bytes.into()).await });
        return put.map(drop).map_err(cannot("write", path));
    }
    let write = || {
        let mut file = File::create(draft)?;
        file.write_all(bytes)?;
        file.set_modified(modified)?;
        file.sync_all()?;
        // Hadoop would find that its checksum of the old bytes no longer fits.
        let name = path.file_name().unwrap_or_default().display();
        found(fs::remove_file(path.with_file_name(format!(".{name}.crc"))))?;
        fs::rename(draft, path)
    };
    write().map_err(cannot("write", path))
}

/// Creates an empty file.
pub(crate) fn touch(path: &Path) -> io::Result<()> {
    match Object::at(path)? {
        Some(object) => {
            object.request(|store, key| async move { store.put(&key, "".into()).await.map(drop) })
        }
        None if path.exists() => Ok(()),
        None => File::create(path).and_then(|_| sync(parent(path))),
    }
    .map_err(cannot("write", path))
}

/// Gives a file of `size` bytes a second name: a hard link, or a copy in an object store.
/// If that name is taken, it must be by an earlier call with the same file.
pub(crate) fn link(from: &Path, to: &Path, size: u64) -> io::Result<()> {
    match (ObjectUrl::of(from), Object::at(to)?) {
        // A commit that is retried goes on from where it stopped.
        (Some(_), Some(_)) if found(stat(to))?.is_some_and(|it| it.size == size) => Ok(()),
        (Some(from), Some(to)) => remote::copy(from, to.key, size),
        _ => fs::create_dir_all(parent(to)).and_then(|()| match fs::hard_link(from, to) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }),
    }
    .map_err(cannot("write", to))
}

/// Deletes files, which are all in one bucket or all local. A missing file is not an error.
pub(crate) fn remove(paths: Vec<PathBuf>) -> io::Result<()> {
    let objects = paths.iter().filter_map(|path| Object::at(path).transpose());
    let objects = objects.collect::<io::Result<Vec<_>>>()?;
    let Some(first) = objects.first().cloned() else {
        let remove = |path: &PathBuf| found(fs::remove_file(path)).map_err(cannot("remove", path));
        return paths.iter().try_for_each(|path| remove(path).map(drop));
    };
    let keys = objects.into_iter().map(|object| object.key).collect();
    first.delete_all(keys).map_err(cannot("remove", &paths[0]))
}

/// Deletes all that is below a folder in an object store.
pub(crate) fn remove_remote_folder(folder: &Path) -> io::Result<()> {
    remove(files(folder, true)?.into_iter().map(|file| file.path).collect())?;
    // An Azure account with a hierarchical namespace has real folders, which outlive their files.
    if ObjectUrl::of(folder).is_some_and(|url| url.cloud == Cloud::Azure)
        && let Err(error) = remove_empty_folders(folder)
    {
        tracing::debug!(%error, "an empty folder was left behind");
    }
    Ok(())
}

fn remove_empty_folders(folder: &Path) -> io::Result<()> {
    for (name, _) in entries(folder)?.iter().filter(|(_, is_folder)| *is_folder) {
        remove_empty_folders(&folder.join(name))?;
    }
    remove(vec![folder.into()])
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Flushes a local file, or a local folder's entries, to disk.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    if is_remote(path) { Ok(()) } else { File::open(path)?.sync_all() }
}

/// Does `work` for each item, on as many threads as suit the store that holds `near`.
pub(crate) fn for_each<A: Sync, B: Send, E: Send>(
    near: &Path,
    items: &[A],
    work: impl Fn(&A) -> Result<B, E> + Sync,
) -> Result<Vec<B>, E> {
    // Cached, since each call reads several files of the process's control group.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    let threads = if is_remote(near) { CONCURRENT_REQUESTS } else { CORES.min(items.len() / 64) };
    let share = |items: &[A]| items.iter().map(&work).collect::<Result<Vec<_>, _>>();
    if threads.min(items.len()) < 2 {
        return share(items);
    }
    std::thread::scope(|scope| {
        let shares = items.chunks(items.len().div_ceil(threads));
        let running: Vec<_> = shares.map(|items| scope.spawn(|| share(items))).collect();
        let mut done = Vec::new();
        for thread in running {
            done.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        Ok(done)
    })
}
