//! Where bundles wait for workers: JetStream's object store, with each named by its hash.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use async_nats::jetstream::object_store::{Config, ObjectStore};
use bytes::Bytes;
use sha2::{Digest, Sha256};
use tokio::io::AsyncReadExt;
use tokio::time::timeout;

use crate::{Access, NatsTransport};

/// A bundle is uploaded again after half of this, so that none expires under a job.
const KEPT_FOR: Duration = Duration::from_secs(30 * 24 * 3600);

/// The client waits for ever for chunks that have been purged or lost.
const CHUNK_TIMEOUT: Duration = Duration::from_secs(10);

type Error = Box<dyn std::error::Error + Send + Sync>;

/// Holds bundles by the SHA-256 of their bytes.
#[derive(Debug, Clone)]
pub enum Shelf {
    /// Each call has its own connection, so that no heartbeat waits behind it.
    Nats(Access),
    InProcess(BTreeMap<String, Bytes>),
}

impl Shelf {
    /// In hexadecimal.
    pub fn hash(content: &[u8]) -> String {
        Sha256::digest(content).iter().map(|byte| format!("{byte:02x}")).collect()
    }

    /// Makes the bucket with so many copies, unless it exists. Otherwise the first upload does.
    pub async fn create(transport: &NatsTransport, replicas: usize) -> Result<(), Error> {
        open(transport, replicas).await.map(drop)
    }

    /// Uploads whichever of `bundles` the cluster lacks. Gives how many that was.
    pub async fn stock(access: &Access, bundles: &BTreeMap<String, Bytes>) -> Result<usize, Error> {
        if bundles.is_empty() {
            return Ok(0);
        }
        let (transport, any) = (connect(access).await?, [String::new()]);
        tokio::select! {
            uploaded = Self::upload(&transport, bundles) => uploaded,
            denial = transport.denial_with(&any) => Err(denial.into()),
        }
    }

    async fn upload(
        transport: &NatsTransport,
        bundles: &BTreeMap<String, Bytes>,
    ) -> Result<usize, Error> {
        let (store, mut uploaded) = (open(transport, 1).await?, 0);
        for (hash, content) in bundles {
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
            Self::Nats(access) => {
                let store = open(&connect(access).await?, 1).await?;
                let (mut object, mut content) = (store.get(hash).await?, Vec::new());
                while timeout(CHUNK_TIMEOUT, object.read_buf(&mut content)).await?? > 0 {}
                content.into()
            }
        };
        (Self::hash(&content) == hash).then_some(content).ok_or("it does not match its hash".into())
    }
}

async fn connect(access: &Access) -> Result<NatsTransport, Error> {
    Ok(NatsTransport::connect(access, "batchctl bundles").await?)
}

async fn open(transport: &NatsTransport, num_replicas: usize) -> Result<ObjectStore, Error> {
    let bucket = format!("batchctl-{}-bundles", transport.cluster);
    let jetstream = async_nats::jetstream::new(transport.client().clone());
    // Someone may have made the bucket with other limits, which then stand.
    if let Ok(store) = jetstream.get_object_store(&bucket).await {
        return Ok(store);
    }
    let config = Config { bucket, num_replicas, max_age: KEPT_FOR, ..Default::default() };
    Ok(jetstream.create_object_store(config).await?)
}
