//! Objects in S3, Google Cloud Storage and Azure Storage, behind blocking calls.
//!
//! - `clients`: one client for each bucket. `s3`, `gcs`, `azure`: how each is configured.
//! - `aws_credentials`: fetching and refreshing AWS keys. `http`: the transport.
//! - `environment`: the variables that all of them read. `services`: requests to a catalog.

mod aws_credentials;
mod azure;
mod clients;
mod environment;
mod gcs;
mod http;
mod s3;
mod services;

use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use batchctl_bus::Progress;
use batchctl_job::engine::{Cloud, ObjectUrl, Place};
use bytes::{Buf, Bytes};
use futures::{StreamExt, TryStreamExt, future, stream};
use object_store::path::Path as Key;
use object_store::{Error, GetOptions, ObjectMeta, ObjectStore, ObjectStoreExt};

use self::clients::Purpose;
pub(crate) use self::environment::variable;
pub(crate) use self::http::RUNTIME;
pub(super) use self::http::wait;
pub(crate) use self::services::{AwsSigner, Http};
use super::PinnedFile;

const DOWNLOAD_BYTES: u64 = 8 << 20;

/// A copy may take this long, and a second more for each `SLOWEST_COPY_RATE` bytes.
const COPY_TIMEOUT: Duration = Duration::from_secs(300);
const SLOWEST_COPY_RATE: u64 = 2 << 20;

type Store = Arc<dyn ObjectStore>;

/// A key in a bucket, with the client for that bucket. The key may name an object or a folder.
#[derive(Clone)]
pub(super) struct Object {
    pub store: Store,
    pub key: Key,
    /// The bucket's URL.
    root: String,
}

impl Object {
    /// Gives `None` for a local path. Nothing is found at or below a locator.
    pub(super) fn at(path: &Path) -> io::Result<Option<Self>> {
        match Place::of(path) {
            Place::Local => Ok(None),
            Place::Object(url) => Self::new(url, Purpose::General).map(Some),
            Place::Catalog(_) => {
                Err(io::Error::new(ErrorKind::NotFound, "a table's name in a catalog is no folder"))
            }
        }
    }

    fn new(url: ObjectUrl, purpose: Purpose) -> io::Result<Self> {
        let key = Key::parse(url.key).map_err(io::Error::other)?;
        let store = clients::get(url, purpose)?;
        Ok(Self { store, key, root: url.root.into() })
    }

    /// Runs a request on the storage runtime, and blocks until it is answered.
    pub(super) fn request<T: Send + 'static, F>(
        &self,
        request: impl FnOnce(Store, Key) -> F,
    ) -> io::Result<T>
    where
        F: Future<Output = object_store::Result<T>> + Send + 'static,
    {
        let answer = request(self.store.clone(), self.key.clone());
        wait(async {
            answer.await.map_err(|error| match error {
                Error::AlreadyExists { .. } => ErrorKind::AlreadyExists.into(),
                Error::NotFound { .. } => ErrorKind::NotFound.into(),
                error => io::Error::other(error),
            })
        })
    }

    /// Fails with `NotFound` for a folder, also for one that Azure keeps as an empty blob.
    pub(super) fn stat(&self) -> io::Result<PinnedFile> {
        let head = GetOptions::new().with_head(true);
        let found = self.request(|store, key| async move { store.get_opts(&key, head).await })?;
        if found.meta.size == 0 && azure::is_folder_marker(&found.attributes) {
            return Err(ErrorKind::NotFound.into());
        }
        Ok(self.pin(found.meta))
    }

    /// Whether the credentials may not see this key. The error of a listing does not tell.
    pub(super) fn is_forbidden(&self) -> bool {
        let denied = self.request(|store, key| async move {
            let head = store.head(&key).await;
            Ok(matches!(head, Err(Error::PermissionDenied { .. } | Error::Unauthenticated { .. })))
        });
        denied.unwrap_or(false)
    }

    /// Pins an object of the same bucket.
    pub(super) fn pin(&self, meta: ObjectMeta) -> PinnedFile {
        PinnedFile::remote(format!("{}/{}", self.root, meta.location).into(), meta)
    }

    /// Deletes objects of the same bucket. For one that is missing, S3 reports success and the
    /// other stores an error, which must not stop the rest.
    pub(super) fn delete_all(&self, keys: Vec<Key>) -> io::Result<()> {
        self.request(|store, _| {
            let deleted = store.delete_stream(stream::iter(keys).map(Ok).boxed());
            let is_missing =
                |it: &object_store::Result<Key>| matches!(it, Err(Error::NotFound { .. }));
            deleted.filter(move |it| future::ready(!is_missing(it))).map_ok(drop).try_collect()
        })
    }
}

/// Copies an object of `size` bytes within its bucket, and returns once all of them have arrived.
pub(super) fn copy(from: ObjectUrl, to: Key, size: u64) -> io::Result<()> {
    let limit = COPY_TIMEOUT + Duration::from_secs(size / SLOWEST_COPY_RATE);
    let cloud = from.cloud;
    let is_done = Object::new(from, Purpose::Copy)?.request(|store, from| async move {
        match cloud {
            Cloud::Azure => azure::copy(&*store, &from, &to, size, limit).await,
            Cloud::S3 | Cloud::Gcs => {
                let copied = tokio::time::timeout(limit, store.copy(&from, &to)).await;
                Ok(copied.ok().transpose()?.is_some())
            }
        }
    })?;
    let timed_out = || format!("the store did not finish the copy in {} s", limit.as_secs());
    if is_done { Ok(()) } else { Err(io::Error::other(timed_out())) }
}

/// Fetches a range in chunks, since one long request would time out under a slow reader.
pub(super) struct Download {
    object: Object,
    remaining: Range<u64>,
    chunk: Bytes,
}

impl Download {
    pub(super) fn new(object: Object, range: Range<u64>) -> Self {
        Self { object, remaining: range, chunk: Bytes::new() }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.chunk.is_empty() && !self.remaining.is_empty() {
            let Range { start, end } = self.remaining;
            let next = start..end.min(start + DOWNLOAD_BYTES);
            let next_start = next.end;
            self.chunk = self
                .object
                .request(|store, key| async move { store.get_range(&key, next).await })?;
            self.remaining.start = next_start;
            Progress::note();
        }
        (&mut self.chunk).reader().read(buffer)
    }
}
