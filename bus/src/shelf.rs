//! Where bundles wait for workers: JetStream's object store, with each named by its hash.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::object_store::{Config, ObjectStore};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::NatsTransport;

const BUCKET: &str = "batchctl-default-bundles";

/// A bundle is uploaded again after half of this, so that none expires under a job.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The client waits for ever for chunks that have been purged or lost.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(10);

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Holds bundles by the SHA-256 of their bytes.
#[derive(Debug, Clone)]
pub enum Shelf {
    /// A server's URL. Each call has its own connection, so that no heartbeat waits behind it.
    Nats(String),
    InProcess(BTreeMap<String, Bytes>),
}

impl Shelf {
    /// In hexadecimal.
    pub fn hash(content: &[u8]) -> String {
        Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Uploads to the server at `url` whichever of `bundles` it lacks. Gives how many that was.
    pub async fn stock(url: &str, bundles: &BTreeMap<String, Bytes>) -> Result<usize, Error> {
        let mut uploaded = 0;
        for (hash, content) in bundles {
            let store = open(url).await?;
            let stored = store.info(hash).await.ok().filter(|it| !it.deleted);
            let age = stored.and_then(|it| it.modified).map(|at| SystemTime::from(at).elapsed());
            if age.is_none_or(|age| age.unwrap_or_default() > KEPT_FOR / 2) {
                if Self::hash(content) != *hash {
                    return Err("the job lacks a bundle's bytes; build the job again".into());
                }
                store.put(hash.as_str(), &mut &content[..]).await?;
                uploaded += 1;
            }
        }
        Ok(uploaded)
    }

    /// The bytes with this hash, checked against it.
    pub async fn get(&self, hash: &str) -> Result<Bytes, Error> {
        let content = match self {
            Self::InProcess(bundles) => bundles.get(hash).ok_or("it was not submitted")?.clone(),
            Self::Nats(url) => {
                let (mut object, mut content) = (open(url).await?.get(hash).await?, Vec::new());
                while timeout(CHUNK_TIMEOUT, object.read_buf(&mut content)).await?? > 0 {}
                content.into()
            }
        };
        (Self::hash(&content) == hash).then_some(content).ok_or("it does not match its hash".into())
    }
}

async fn open(url: &str) -> Result<ObjectStore, Error> {
    let transport = NatsTransport::connect(url, "batchctl bundles").await?;
    let jetstream = async_nats::jetstream::new(transport.client().clone());
    // Someone may have made the bucket with other limits, which then stand.
    if let Ok(store) = jetstream.get_object_store(BUCKET).await {
        return Ok(store);
    }
    let config = Config { bucket: BUCKET.into(), max_age: KEPT_FOR, ..Default::default() };
    Ok(jetstream.create_object_store(config).await?)
}
