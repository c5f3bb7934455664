//! Submitting from Rust.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use batchctl_bus::{Access, Bus, BusError, JobId, NatsTransport};
use batchctl_runtime::{Client, ClientError, Upload, persist};

use crate::{Error, JobSpec, JobStatus};

/// A connection to a cluster. It needs a tokio runtime.
#[derive(Clone)]
pub struct Cluster {
    access: Access,
    client: Client,
}

/// A job that a cluster has taken on. It goes on if this is dropped.
#[derive(Clone)]
pub struct Submitted {
    client: Client,
    id: JobId,
    patience: Duration,
}

fn unreachable(error: impl std::fmt::Display) -> Error {
    Error::Unreachable(format!("cannot reach the cluster: {error}"))
}

impl JobSpec {
    /// Its bundles, each once.
    #[doc(hidden)]
    pub fn uploads(&self) -> Vec<Upload> {
        let bundles = self.operators().filter_map(|step| step.bundle.as_ref());
        let by_hash: BTreeMap<_, _> = bundles.map(|bundle| (&bundle.hash, bundle)).collect();
        let bundles = by_hash.into_values().cloned();
        bundles.map(|it| Upload { name: it.name, hash: it.hash, content: it.content }).collect()
    }
}

impl Cluster {
    /// Takes the URL that `--server` does.
    pub async fn connect(url: &str) -> Result<Self, Error> {
        Self::connect_with(Access::new(url)).await
    }

    /// For a cluster that has a name, or a server that wants a key or a certificate.
    pub async fn connect_with(access: Access) -> Result<Self, Error> {
        let transport =
            NatsTransport::connect(&access, "batchctl client").await.map_err(unreachable)?;
        let bus = Bus::new(Arc::new(transport)).await.map_err(unreachable)?;
        Ok(Self { access, client: Client::new(bus) })
    }

    /// Uploads the job's bundles, and returns once the cluster has stored the job.
    pub async fn submit(&self, job: &JobSpec) -> Result<Submitted, Error> {
        self.send(job, None).await
    }

    /// As `submit --id`: attaches to the job with this key if it is running or has succeeded.
    pub async fn submit_as(&self, key: &str, job: &JobSpec) -> Result<Submitted, Error> {
        self.send(job, Some(key.to_owned())).await
    }

    async fn send(&self, job: &JobSpec, key: Option<String>) -> Result<Submitted, Error> {
        let request = job.request(key)?;
        self.client.nodes().await.map_err(unreachable)?;
        let bundles = job.uploads();
        let reservation = self.client.upload_bundles(&self.access, request.id, &bundles).await;
        let _until_submitted = reservation
            .map_err(|error| Error::Unreachable(format!("cannot upload a bundle: {error}")))?;
        let job =
            Submitted { client: self.client.clone(), id: request.id, patience: request.node_wait };
        let status = job.ask(|| self.client.submit(request.clone())).await?;
        Ok(Submitted { id: status.id, ..job })
    }
}

impl Submitted {
    /// What `batchctl status` takes.
    pub fn id(&self) -> String {
        self.id.to_string()
    }

    /// How far the job has come.
    pub async fn status(&self) -> Result<JobStatus, Error> {
        let id = self.id();
        self.ask(|| self.client.status(&id)).await
    }

    /// Waits through any failover until the job has succeeded, or gives why it has not.
    pub async fn wait(&self) -> Result<JobStatus, Error> {
        loop {
            let (status, _) = self.ask(|| self.client.watch(self.id)).await?;
            if status.state.has_ended() {
                return status.error.clone().map_or(Ok(status), |failure| Err(failure.into()));
            }
        }
    }

    /// Stops the job, and waits until it has ended. Fails if it is committing or has ended.
    pub async fn cancel(&self) -> Result<(), Error> {
        self.ask(|| self.client.cancel_and_wait(self.id)).await.map(drop)
    }

    async fn ask<T, F>(&self, ask: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, ClientError>>,
    {
        persist(self.patience, ask).await.map_err(|error| match error {
            ClientError::Refused(_) | ClientError::Bus(BusError::TooLarge(_)) => {
                Error::Invalid(error.to_string())
            }
            _ => {
                Error::UnknownOutcome(format!("the outcome of job {} is unknown: {error}", self.id))
            }
        })
    }
}
