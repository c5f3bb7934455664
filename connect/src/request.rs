//! Describing a plan, and submitting it as a job.

use std::sync::Arc;
use std::sync::atomic::AtomicU32;

use batchctl_bus::ArtifactStore;
use batchctl_client::{Client, ErrorClass, JobError, JobHandle};
use batchctl_engine::{Bundles, ExplainedStage};
use batchctl_job::{JobSpec, Sink};
use batchctl_sql::plan::{Column, Description, Relation, RelationKind, Semantics};
use tokio_util::sync::CancellationToken;

use crate::error::{Error, Exception, Result};
use crate::session::Session;
use crate::session::caches::paths::{comparable, reads_from};

/// One request of a client. Its methods block, and fail once it is cancelled.
pub(crate) struct Request {
    pub session: Arc<Session>,
    pub client: Client,
    pub runtime: tokio::runtime::Handle,
    pub cancelled: CancellationToken,
    /// A client that sends a request again gives it the same id.
    pub operation_id: String,
    /// Its jobs are listed under this name, and show this text.
    pub name: String,
    pub text: String,
    pub writes_begun: AtomicU32,
}

impl Request {
    /// It starts no job.
    pub(crate) fn columns(&self, relation: &Relation) -> Result<Vec<Column>> {
        Ok(self.wait(self.session.describer.columns(&self.spec(relation, None)?))??)
    }

    /// It starts no job.
    pub(crate) fn describe(&self, relation: &Relation) -> Result<Description> {
        Ok(self.wait(self.session.describer.describe(&self.spec(relation, None)?))??)
    }

    /// What a view that is created now keeps for life.
    pub(crate) fn semantics(&self) -> Result<Semantics> {
        let settings = self.spec(&RelationKind::OneRow.into(), None)?.settings()?;
        Ok(Semantics { time_zone: settings.time_zone.clone(), is_ansi: settings.is_ansi })
    }

    /// The source of this name will be listed anew.
    pub(crate) fn forget_files(&self, source: &str) {
        self.session.reads.forget_listing(source);
        self.session.caches.listings.forget(source);
    }

    /// The stages that the job would have on this cluster, if every estimate came true.
    pub(crate) fn explain(&self, relation: &Relation) -> Result<String> {
        let mut spec = self.spec(relation, None)?;
        spec.is_explain = true;
        let nodes = self.wait(self.client.nodes())?.map_err(|it| Exception::Runtime.because(it))?;
        let slots = nodes.iter().map(|it| it.slots).sum::<u32>().max(1);
        let scratch = tempfile::tempdir().map_err(|it| Exception::Runtime.because(it))?;
        // A Python function declares its types, so planning runs none and needs no interpreter.
        let store = ArtifactStore::InProcess(spec.bundles());
        let bundles = Bundles::new(store, scratch.path().into(), Default::default());
        let stages = self.wait(batchctl_sql::explain(&spec, slots, bundles))??;
        let mut lines = vec!["== Physical Plan ==".to_owned()];
        for ExplainedStage { id, label, tasks, output, notes, plan, .. } in stages {
            lines.push(format!("stage {id}: {label}"));
            lines.push(format!("  {tasks} task{} -> {output}", if tasks == 1 { "" } else { "s" }));
            lines.extend(notes.iter().map(|note| format!("  {note}")));
            lines.extend(plan.lines().map(|line| format!("    {line}")));
        }
        Ok(lines.join("\n") + "\n")
    }

    /// The job for `relation`, with the session's settings.
    pub(crate) fn spec(&self, relation: &Relation, sink: Option<Sink>) -> Result<JobSpec> {
        self.in_session(relation.clone().into_job(&self.name, &self.text, sink)?)
    }

    /// The job with the session's settings, and with the files that its DataFrames have listed.
    pub(crate) fn in_session(&self, mut spec: JobSpec) -> Result<JobSpec> {
        let written = Vec::from_iter(spec.sinks().iter().map(|(_, it)| comparable(&it.path)));
        for (name, source) in &mut spec.sources {
            let is_written = written.iter().any(|path| reads_from(source, path));
            let first = || (!is_written).then(|| self.session.caches.listings.get(name)).flatten();
            let listing = self.session.reads.listing(name).or_else(first);
            if let Some(read) = &mut source.frame {
                read.listing = listing;
            }
        }
        self.session.settings.apply(&mut spec)?;
        spec.validate()?;
        Ok(spec)
    }

    /// Submits the job, and does not wait for it.
    pub(crate) fn start(&self, spec: &JobSpec, key: Option<String>) -> Result<JobHandle> {
        Ok(self.runtime.block_on(self.submitted(spec, key))?)
    }

    /// Drops `future` if the request is cancelled first.
    pub(crate) fn wait<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        let outcome = self.runtime.block_on(self.cancelled.run_until_cancelled(future));
        outcome.ok_or_else(Error::cancelled)
    }

    pub(crate) async fn submitted(
        &self,
        spec: &JobSpec,
        key: Option<String>,
    ) -> std::result::Result<JobHandle, JobError> {
        let (mut request, uploads) = (spec.request(key).map_err(JobError::Failed)?, spec.uploads());
        // A plan has ids and seeds that differ each time its program runs.
        request.identity = request.identity.or_else(|| Some(request.destinations.join("\n")));
        request.is_minor = request.destinations.is_empty();
        let prepared = self.cancelled.run_until_cancelled(self.client.prepare(request, &uploads));
        let cancelled = || ErrorClass::Cancelled.because(Error::cancelled().message);
        // A submit is not interrupted, since its job could then run with nobody to cancel it.
        prepared.await.ok_or_else(|| JobError::Failed(cancelled()))??.submit().await
    }
}
