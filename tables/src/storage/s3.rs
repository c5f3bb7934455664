//! The connection to S3. Each process takes its keys from its own environment, so that they are
//! never in a job or its journal.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use batchctl_bus::Progress;
use batchctl_job::engine::bucket_and_key;
use bytes::{Buf, Bytes};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::SpawnedReqwestConnector;
use object_store::path::Path as Key;
use object_store::{ClientConfigKey, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use super::PinnedFile;

const INSTANCE_CREDENTIALS: &str = "BATCHCTL_INSTANCE_CREDENTIALS";
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
const DOWNLOAD_BYTES: u64 = 8 << 20;

/// S3 answers a copy only once it is done. It gets this long, and a second more for each
/// `SLOWEST_COPY` bytes.
const COPY_TIMEOUT: Duration = Duration::from_secs(300);
const SLOWEST_COPY: u64 = 2 << 20;

/// Requests run here, so that a task that is busy computing holds up no shared connection.
pub(crate) static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let built = Builder::new_multi_thread().thread_name("storage").enable_all().build();
    built.expect("the system has threads to give")
});

type Store = Arc<dyn ObjectStore>;

/// The client has one time limit for all of its requests, so copies need a client of their own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Client {
    Usual,
    ForCopies,
}

pub(super) fn store(bucket: &str) -> io::Result<Store> {
    connect(bucket, Client::Usual)
}

fn connect(bucket: &str, client: Client) -> io::Result<Store> {
    static STORES: LazyLock<Mutex<HashMap<(String, Client), Store>>> =
        LazyLock::new(Mutex::default);
    let (mut stores, name) = (STORES.lock(), (bucket.to_owned(), client));
    if let Some(store) = stores.get(&name) {
        return Ok(store.clone());
    }
    let mut builder = AmazonS3Builder::from_env()
        .with_bucket_name(bucket)
        .with_retry(RetryConfig { retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() })
        .with_http_connector(SpawnedReqwestConnector::new(RUNTIME.handle().clone()));
    if client == Client::ForCopies {
        builder = builder.with_config(AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "1day");
    }
    let setting = |key| builder.get_config_value(&key);
    // With no keys, the client would go and ask the machine's metadata service.
    if setting(AmazonS3ConfigKey::AccessKeyId).is_none()
        && setting(AmazonS3ConfigKey::SkipSignature).as_deref() != Some("true")
        && std::env::var(INSTANCE_CREDENTIALS).as_deref() != Ok("true")
    {
        return Err(io::Error::other(format!(
            "there are no keys for s3://{bucket}; on every node set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or {INSTANCE_CREDENTIALS}=true to use the machine's role"
        )));
    }
    let endpoint = setting(AmazonS3ConfigKey::Endpoint);
    let is_plain = endpoint.is_some_and(|it| it.starts_with("http://"));
    let builder = if is_plain { builder.with_allow_http(true) } else { builder };
    Ok(stores.entry(name).or_insert(Arc::new(builder.build()?)).clone())
}

/// Blocks until `work` is done.
pub(super) fn wait<T: Send + 'static>(
    work: impl Future<Output = io::Result<T>> + Send + 'static,
) -> io::Result<T> {
    let (sender, receiver) = std::sync::mpsc::channel();
    RUNTIME.spawn(async move { sender.send(work.await).ok() });
    receiver.recv().map_err(io::Error::other)?
}

#[derive(Clone)]
pub(super) struct Object {
    pub store: Store,
    pub key: Key,
    bucket: String,
}

impl Object {
    /// `None` for a local path.
    pub(super) fn at(path: &Path) -> io::Result<Option<Self>> {
        let Some((bucket, key)) = bucket_and_key(path) else { return Ok(None) };
        let key = Key::parse(key).map_err(io::Error::other)?;
        Ok(Some(Self { store: store(bucket)?, key, bucket: bucket.into() }))
    }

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
                object_store::Error::AlreadyExists { .. } => ErrorKind::AlreadyExists.into(),
                object_store::Error::NotFound { .. } => ErrorKind::NotFound.into(),
                error => io::Error::other(error),
            })
        })
    }

    /// Copies its `size` bytes to an object of the same bucket.
    pub(super) fn copy(self, to: Self, size: u64) -> io::Result<()> {
        let limit = COPY_TIMEOUT + Duration::from_secs(size / SLOWEST_COPY);
        let from = Self { store: connect(&self.bucket, Client::ForCopies)?, ..self };
        let copied = from.request(|store, from| async move {
            tokio::time::timeout(limit, store.copy(&from, &to.key)).await.ok().transpose()
        });
        let late = || io::Error::other(format!("S3 did not copy it in {} s", limit.as_secs()));
        copied?.ok_or_else(late)
    }

    /// Whether our keys are denied a look at it. The client does not say so of a listing.
    pub(super) fn is_forbidden(&self) -> bool {
        let denied = self.request(|store, key| async move {
            Ok(matches!(store.head(&key).await, Err(object_store::Error::PermissionDenied { .. })))
        });
        denied.unwrap_or(false)
    }

    /// An object of the same bucket.
    pub(super) fn pin(&self, meta: ObjectMeta) -> PinnedFile {
        PinnedFile::remote(format!("s3://{}/{}", self.bucket, meta.location).into(), meta)
    }
}

/// Fetches a range piece by piece, since one long request would time out under a slow reader.
pub(super) struct Download {
    object: Object,
    left: Range<u64>,
    piece: Bytes,
}

impl Download {
    pub(super) fn new(object: Object, left: Range<u64>) -> Self {
        Self { object, left, piece: Bytes::new() }
    }
}

impl Read for Download {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.piece.is_empty() && !self.left.is_empty() {
            let next = self.left.start..self.left.end.min(self.left.start + DOWNLOAD_BYTES);
            self.left.start = next.end;
            self.piece = self
                .object
                .request(|store, key| async move { store.get_range(&key, next).await })?;
            Progress::note();
        }
        (&mut self.piece).reader().read(buffer)
    }
}
