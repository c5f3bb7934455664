//! Cached DataFrames and checkpoints, large local rows that have been converted, and listings.

mod listings;
pub(crate) mod paths;
mod uploads;

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use batchctl_bus::JobId;
use batchctl_client::KeptResult;
use batchctl_sql::plan::{Column, Definition, Relation, RelationKind};
use parking_lot::Mutex;

use self::listings::Listings;
use self::uploads::Uploads;
use crate::error::Result;
use crate::proto::StorageLevel;

/// Each is a job, of which a cluster has a limited number. The others are computed when needed.
const MAX_HELD_CACHES: usize = 100;

/// After this, the coordinator ends a session's jobs by itself.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

/// What a plan is recognised by.
pub(crate) type Fingerprint = [u8; 32];

#[derive(Default)]
pub(crate) struct Caches {
    pub uploads: Uploads,
    pub listings: Listings,
    cached: Mutex<HashMap<Fingerprint, Arc<Cached>>>,
    /// Those that the client still has, by id.
    checkpoints: Mutex<HashMap<String, Relation>>,
}

/// A DataFrame whose rows are to be computed once.
pub(crate) struct Cached {
    pub purpose: Purpose,
    pub columns: Vec<Column>,
    /// The files and folders that it reads.
    pub paths: Vec<PathBuf>,
    state: Mutex<State>,
    /// Held while its job is submitted.
    starting: Mutex<()>,
}

pub(crate) enum Purpose {
    Cache(StorageLevel),
    /// Its rows are kept for as long as some plan has this definition of them.
    Checkpoint(Weak<Definition>),
}

struct State {
    plan: Relation,
    /// Until it has the rows, the job lasts only while some request waits for it.
    job: Weak<KeptResult>,
    held: Option<Arc<KeptResult>>,
    last_used: Option<Instant>,
    has_changed_input: bool,
}

impl Purpose {
    pub(crate) fn checkpoint(rows: &Relation) -> Self {
        let definition = match &*rows.kind {
            RelationKind::Shared(shared) => shared.definition.as_ref(),
            _ => None,
        };
        Self::Checkpoint(definition.map(Arc::downgrade).unwrap_or_default())
    }
}

impl Cached {
    pub(crate) fn new(
        purpose: Purpose,
        paths: Vec<PathBuf>,
        plan: Relation,
        columns: Vec<Column>,
    ) -> Self {
        let state =
            State { plan, job: Weak::new(), held: None, last_used: None, has_changed_input: false };
        Self { purpose, columns, paths, state: Mutex::new(state), starting: Mutex::default() }
    }

    pub(crate) fn plan(&self) -> Relation {
        self.state.lock().plan.clone()
    }

    pub(crate) fn change_plan(&self, change: impl FnOnce(&mut Relation)) {
        change(&mut self.state.lock().plan);
    }

    /// The one that has the rows, or is computing them.
    pub(crate) fn job(&self) -> Option<Arc<KeptResult>> {
        self.state.lock().job.upgrade()
    }

    /// Starts the job that takes the place of `ended`, unless another request just has.
    pub(crate) fn job_after(
        &self,
        ended: Option<JobId>,
        start: impl FnOnce() -> Result<KeptResult>,
    ) -> Result<Arc<KeptResult>> {
        let _starting = self.starting.lock();
        if let Some(job) = self.job().filter(|it| Some(it.id()) != ended) {
            return Ok(job);
        }
        let job = Arc::new(start()?);
        let mut state = self.state.lock();
        (state.job, state.held) = (Arc::downgrade(&job), None);
        Ok(job)
    }

    /// Keeps `job`, which has the rows, unless a write has made them stale since it began.
    pub(crate) fn hold(&self, job: &Arc<KeptResult>) {
        let mut state = self.state.lock();
        if state.job.ptr_eq(&Arc::downgrade(job)) {
            (state.held, state.last_used) = (Some(job.clone()), Some(Instant::now()));
        }
    }

    /// A cache forgets its rows. A checkpoint keeps them, and can no longer be computed afresh.
    pub(crate) fn note_changed_input(&self) {
        let mut state = self.state.lock();
        match self.purpose {
            Purpose::Cache(_) => (state.job, state.held) = (Weak::new(), None),
            Purpose::Checkpoint(_) => state.has_changed_input = state.last_used.is_some(),
        }
    }

    pub(crate) fn is_irreplaceable(&self) -> bool {
        self.state.lock().has_changed_input
    }
}

impl Caches {
    pub(crate) fn is_empty(&self) -> bool {
        self.cached.lock().is_empty()
    }

    pub(crate) fn all(&self) -> HashMap<Fingerprint, Arc<Cached>> {
        self.cached.lock().clone()
    }

    /// Gives the one that was there first, if any.
    pub(crate) fn add(&self, fingerprint: Fingerprint, cached: Cached) -> Arc<Cached> {
        self.cached.lock().entry(fingerprint).or_insert_with(|| Arc::new(cached)).clone()
    }

    /// It leaves the checkpoints.
    pub(crate) fn remove_caches(&self, is_unwanted: impl Fn(&Fingerprint) -> bool) {
        self.cached.lock().retain(|fingerprint, it| {
            !is_unwanted(fingerprint) || matches!(it.purpose, Purpose::Checkpoint(_))
        });
        self.trim();
    }

    pub(crate) fn add_checkpoint(&self, id: String, rows: Relation) {
        self.checkpoints.lock().insert(id, rows);
    }

    pub(crate) fn checkpoint(&self, id: &str) -> Option<Relation> {
        self.checkpoints.lock().get(id).cloned()
    }

    pub(crate) fn remove_checkpoint(&self, id: &str) {
        self.checkpoints.lock().remove(id);
        self.trim();
    }

    /// Lets go of the rows of unused checkpoints, and of the least recently used caches. Their
    /// plans stay, since a later checkpoint may have to be computed from them again.
    pub(crate) fn trim(&self) {
        let mut held = Vec::new();
        for cached in self.all().into_values() {
            let mut state = cached.state.lock();
            match &cached.purpose {
                Purpose::Checkpoint(rows) if rows.strong_count() == 0 => state.held = None,
                Purpose::Cache(_) if state.held.is_some() => {
                    held.push((state.last_used, cached.clone()));
                }
                _ => {}
            }
        }
        held.sort_by_key(|(last_used, _)| std::cmp::Reverse(*last_used));
        held.iter().skip(MAX_HELD_CACHES).for_each(|(_, it)| it.state.lock().held = None);
    }
}

/// The process may exit next, so this waits until the cluster has been told.
impl Drop for Caches {
    fn drop(&mut self) {
        let jobs = Vec::from_iter(self.cached.get_mut().values().filter_map(|it| it.job()));
        let Ok(runtime) = tokio::runtime::Handle::try_current() else { return };
        let (sender, released) = std::sync::mpsc::channel::<()>();
        for job in jobs {
            let sender = sender.clone();
            runtime.spawn(async move {
                job.release(RELEASE_TIMEOUT).await;
                drop(sender);
            });
        }
        drop(sender);
        released.recv_timeout(RELEASE_TIMEOUT).ok();
    }
}
