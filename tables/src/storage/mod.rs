//! Files by path, on a file system or on S3. Every error names its path.
//!
//! - `local`: reading a file. `s3`: the connection.
//! - `tree`: listing a folder. `pinned`: noticing a change. `upload`: writing a large file.

mod local;
mod pinned;
mod s3;
mod tree;
mod upload;

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use batchctl_job::engine::bucket_and_key;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::local::LocalFileSystem;
use object_store::{ObjectStore, ObjectStoreExt, PutMode};
use url::Url;

pub use self::pinned::PinnedFile;
pub(crate) use self::s3::RUNTIME;
use self::s3::{Download, Object};
pub(crate) use self::tree::Tree;
pub(crate) use self::upload::Upload;

const REQUESTS_AT_ONCE: usize = 16;

pub(crate) fn is_remote(path: &Path) -> bool {
    bucket_and_key(path).is_some()
}

/// Keeps the error's kind.
pub(crate) fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> io::Error + 'a {
    move |it| io::Error::new(it.kind(), format!("cannot {verb} {}: {it}", path.display()))
}

/// `None` if there is no such file or folder.
pub(crate) fn found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Through symbolic links, if it exists.
pub(crate) fn resolved(path: &Path) -> PathBuf {
    (!is_remote(path)).then(|| path.canonicalize().ok()).flatten().unwrap_or_else(|| path.into())
}

/// The store that holds `path`, and the URL of that store's root.
pub(crate) fn store(path: &Path) -> io::Result<(Arc<dyn ObjectStore>, Url)> {
    let (store, root): (Arc<dyn ObjectStore>, _) = match bucket_and_key(path) {
        Some((bucket, _)) => (s3::store(bucket)?, format!("s3://{bucket}/")),
        None => (Arc::new(LocalFileSystem::new().with_fsync(true)), "file:///".into()),
    };
    Ok((store, root.parse().map_err(io::Error::other)?))
}

/// The store of [`store`] for local paths, as a task scans it.
pub(crate) fn in_place() -> Arc<dyn ObjectStore> {
    Arc::new(local::InPlace::default())
}

pub(crate) fn stat(path: &Path) -> io::Result<PinnedFile> {
    match Object::at(path)? {
        Some(object) => object
            .request(|store, key| async move { store.head(&key).await })
            .map(|meta| object.pin(meta)),
        None => fs::metadata(path).map(|metadata| PinnedFile::local(path.into(), &metadata)),
    }
    .map_err(cannot("read", path))
}

/// The files below `folder` in order of path, with or without the hidden ones.
/// A folder that is not there has none.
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
                // The folder's own marker is listed under the folder's name.
                let files = list.objects.into_iter().filter(|it| it.location != object.key);
                let files = files.map(|it| (it.location, false));
                let all = files.chain(list.common_prefixes.into_iter().map(|it| (it, true)));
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

/// As [`read`], without holding it all in memory.
pub(crate) fn open(path: &Path, range: Range<u64>) -> io::Result<Box<dyn Read + Send>> {
    if let Some(object) = Object::at(path)? {
        return Ok(Box::new(Download::new(object, range)));
    }
    let mut file = File::open(path).map_err(cannot("read", path))?;
    file.seek(SeekFrom::Start(range.start))?;
    Ok(Box::new(file.take(range.end - range.start)))
}

/// Makes the whole file at once, unless there is one: then it gives false. On a file system the
/// bytes are first written in `scratch`, so it fails once that folder is gone.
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

/// Makes an empty file.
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

/// Gives a file of `size` bytes a second name. If that is taken, it is by the same bytes.
pub(crate) fn link(from: &Path, to: &Path, size: u64) -> io::Result<()> {
    match (Object::at(from)?, Object::at(to)?) {
        // Each new try of a commit goes on from where the last one stopped.
        (Some(_), Some(_)) if found(stat(to))?.is_some_and(|it| it.size == size) => Ok(()),
        (Some(from), Some(to)) => from.copy(to, size),
        _ => fs::create_dir_all(parent(to)).and_then(|()| match fs::hard_link(from, to) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            linked => linked,
        }),
    }
    .map_err(cannot("write", to))
}

/// Those that are not there count as removed. All are in one store.
pub(crate) fn remove(paths: Vec<PathBuf>) -> io::Result<()> {
    let objects = paths.iter().filter_map(|path| Object::at(path).transpose());
    let objects = objects.collect::<io::Result<Vec<_>>>()?;
    let Some(first) = objects.first().cloned() else {
        let remove = |path: &PathBuf| found(fs::remove_file(path)).map_err(cannot("remove", path));
        return paths.iter().try_for_each(|path| remove(path).map(drop));
    };
    let keys = stream::iter(objects).map(|object| Ok(object.key)).boxed();
    let removed = first
        .request(|store, _| async move { store.delete_stream(keys).try_collect::<Vec<_>>().await });
    removed.map(drop).map_err(cannot("remove", &paths[0]))
}

pub(crate) fn parent(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

/// Has a local file, or a local folder's names, outlast a loss of power.
pub(crate) fn sync(path: &Path) -> io::Result<()> {
    if is_remote(path) { Ok(()) } else { File::open(path)?.sync_all() }
}

/// Does `work` for each item, on as many threads as suit the store that holds `near`.
pub(crate) fn for_each<A: Sync, B: Send, E: Send>(
    near: &Path,
    items: &[A],
    work: impl Fn(&A) -> Result<B, E> + Sync,
) -> Result<Vec<B>, E> {
    // Asking reads several files of the process's control group.
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    let threads = if is_remote(near) { REQUESTS_AT_ONCE } else { CORES.min(items.len() / 64) };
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
