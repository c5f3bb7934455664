//! The journal in JetStream: one log for all jobs, with a subject for each.
//!
//! Each write names where the log ended, so a new leader's first write shuts out the old one.
//! A job's pages are removed only after a page that replaces them is stored.

use std::cell::Cell;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;
use std::time::Duration;

use batchctl_bus::{ClusterStore, Entry, JobId, Log, StoreError};
use bytesize::ByteSize;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use super::health::LastError;
use super::job_pages::JobPages;
use super::page::Page;
use crate::ErrorClass;
use crate::scheduler::{Event, Record};

const LEADER_KEY: &str = "leader";
const RETRY_PAUSE: Duration = Duration::from_millis(100);
const REMOVAL_RETRY_PAUSE: Duration = Duration::from_secs(1);

/// How long a finished task's record waits for others to share its write.
const BATCH_DELAY: Duration = Duration::from_millis(200);

/// The end of a stage waits this long for the next stage, so that it delays nothing and both take one write.
const STAGE_DELAY: Duration = Duration::from_millis(5);

/// A new leader reads this much of a job quickly, so less is not worth compacting.
const COMPACT_AFTER_BYTES: u64 = 512 << 10;

/// What the coordinator asks of its journal.
pub(super) enum Write {
    Record(JobId, Record),
    /// A shorter record of a job that has ended. The scheduler does not wait for it.
    Rewrite(JobId, Record),
    /// The job has dropped out of the history.
    Forget(JobId),
}

pub(super) enum OpenError {
    /// The store did not answer, or another leader is writing. The caller should try again.
    Busy,
    /// A later leader has written to the journal.
    Replaced,
    /// The journal cannot be decoded, and leading without it would lose users' jobs.
    Unreadable(String),
}

/// The log, decoded.
#[derive(Default)]
pub(super) struct Contents {
    /// The records in the order that they were written.
    pub records: Vec<(JobId, Record)>,
    unfinished: HashMap<JobId, JobPages>,
    /// For each job that has superseded pages, the position where those pages end.
    superseded: BTreeMap<String, u64>,
    /// The keys that have no page to start a replay from. An earlier leader may still be writing
    /// that page, so they are removed only after that leader has been fenced off.
    incomplete: Vec<String>,
    latest_epoch: u64,
    end: u64,
}

impl Contents {
    pub(super) async fn read(
        cluster_store: &ClusterStore,
        last_error: &LastError,
    ) -> Result<Self, OpenError> {
        let log = cluster_store.read().await;
        if log.is_err() {
            last_error.record(&log);
        }
        let log = log.map_err(|_| OpenError::Busy)?;
        off_thread(|| Self::decode(log)).await.map_err(OpenError::Unreadable)
    }

    fn decode(Log { entries, oldest, end }: Log) -> Result<Self, String> {
        let mut contents = Self { end, ..Self::default() };
        // For each job, where the log ended before the first page that a replay needs.
        let mut starts = HashMap::new();
        for (before, Entry { key, content }) in entries {
            let page = Page::decode(&content)
                .map_err(|cause| format!("cannot read the journal of job {key}: {cause}"))?;
            contents.latest_epoch = contents.latest_epoch.max(page.epoch);
            let Ok(job) = key.parse::<JobId>() else { continue };
            if page.has(|record| matches!(record, Record::Ended { .. })) {
                starts.insert(job, before);
                contents.unfinished.remove(&job);
            } else {
                if page.has(|record| matches!(record, Record::Submitted { .. })) {
                    starts.insert(job, before);
                    contents.unfinished.insert(job, JobPages::default());
                }
                if let Some(pages) = contents.unfinished.get_mut(&job) {
                    pages.add(&page, content);
                }
            }
            contents.records.extend(page.records.into_iter().map(|record| (job, record)));
        }
        for (key, oldest) in oldest {
            match key.parse().ok().and_then(|job: JobId| starts.get(&job).copied()) {
                Some(start) => contents.superseded.extend((oldest < start).then_some((key, start))),
                None => contents.incomplete.push(key),
            }
        }
        Ok(contents)
    }

    /// Frees space in a store that is too full for any leader to write.
    pub(super) async fn remove_superseded(
        &self,
        cluster_store: &ClusterStore,
    ) -> Result<(), StoreError> {
        for (key, end) in &self.superseded {
            cluster_store.forget(key, *end).await?;
        }
        Ok(())
    }

    pub(super) fn unfinished_specs(&self) -> impl Iterator<Item = &str> {
        self.records.iter().filter_map(|(job, record)| match record {
            Record::Submitted { spec, .. } if self.unfinished.contains_key(job) => Some(&**spec),
            _ => None,
        })
    }
}

pub(super) struct Journal {
    cluster_store: ClusterStore,
    epoch: u64,
    end: u64,
    last_error: LastError,
    /// How many bytes of JetStream's store the journal may use. A quarter of that is for the
    /// history.
    capacity: Rc<Cell<u64>>,
    unfinished: HashMap<JobId, JobPages>,
    /// Each key's pages up to that end of the log are removed in the background.
    removals: UnboundedSender<(String, u64)>,
    _remover: AbortOnDropHandle<()>,
}

impl Journal {
    /// Becomes the only writer, and returns every record in the order that it was written.
    pub(super) async fn open(
        cluster_store: &ClusterStore,
        epoch: u64,
        last_error: &LastError,
        capacity: &Rc<Cell<u64>>,
    ) -> Result<(Self, Vec<(JobId, Record)>), OpenError> {
        let Contents { records, unfinished, superseded, incomplete, latest_epoch, end } =
            Contents::read(cluster_store, last_error).await?;
        if latest_epoch > epoch {
            return Err(OpenError::Replaced);
        }
        let (removals, queue) = unbounded_channel();
        let _remover = AbortOnDropHandle::new(actix::spawn(remove(cluster_store.clone(), queue)));
        let (cluster_store, last_error, capacity) =
            (cluster_store.clone(), last_error.clone(), capacity.clone());
        let mut journal = Self {
            cluster_store,
            epoch,
            end,
            last_error,
            capacity,
            unfinished,
            removals,
            _remover,
        };
        let content = Page::new(epoch, Vec::new()).encode();
        let first = Entry { key: LEADER_KEY.into(), content };
        journal.append(&first).await.map_err(|_| OpenError::Busy)?;
        // Only now is it certain that no earlier leader will finish an entry that it had begun.
        let removals = superseded.into_iter().chain(incomplete.into_iter().map(|key| (key, end)));
        removals.for_each(|removal| drop(journal.removals.send(removal)));
        Ok((journal, records))
    }

    /// Stores each write, and calls `notify` with what has been stored. Returns when another leader
    /// has written, or when `writes` is closed and empty.
    pub(super) async fn write(
        mut self,
        mut writes: UnboundedReceiver<Write>,
        notify: impl Fn(Event),
    ) -> Result<(), StoreError> {
        let mut count = 0;
        while let Some(batch) = next_batch(&mut writes).await {
            let (mut by_job, mut forgotten) = (HashMap::<_, (_, Vec<_>)>::new(), Vec::new());
            for (place, write) in batch.into_iter().enumerate() {
                count += u64::from(matches!(write, Write::Record(..)));
                match write {
                    Write::Record(job, record) | Write::Rewrite(job, record) => {
                        let (last, records) = by_job.entry(job).or_default();
                        *last = place;
                        records.push(record);
                    }
                    Write::Forget(job) => forgotten.push(job),
                }
            }
            // The history is in the order that jobs' ends were stored.
            let mut by_job = Vec::from_iter(by_job);
            by_job.sort_unstable_by_key(|(_, (last, _))| *last);
            let jobs: Vec<_> = by_job.iter().map(|(job, _)| *job).collect();
            for (job, (_, records)) in by_job {
                self.store(job, records, &notify).await?;
            }
            notify(Event::Recorded(count));
            for job in forgotten {
                self.removals.send((job.to_string(), self.end)).ok();
            }
            let least_growth = COMPACT_AFTER_BYTES.min(self.capacity.get() / 16);
            for job in jobs {
                if self.unfinished.get(&job).is_some_and(|it| it.has_doubled(least_growth)) {
                    self.compact(job).await?;
                }
            }
        }
        Ok(())
    }

    /// Stores a job's records, or fails the job if they are more than its share of the store.
    async fn store(
        &mut self,
        job: JobId,
        mut records: Vec<Record>,
        notify: impl Fn(Event),
    ) -> Result<(), StoreError> {
        if let Some(ended) = records.pop_if(|last| matches!(last, Record::Ended { .. })) {
            records = vec![ended];
        }
        let (mut page, mut content) = encode(Page::new(self.epoch, records)).await;
        if !page.replaces_earlier() && !self.fits(job, content.len() as u64).await? {
            let share = ByteSize(self.share(job));
            let pages = self.unfinished.entry(job).or_default();
            if !std::mem::replace(&mut pages.has_overflowed, true) {
                let failure = ErrorClass::OverLimit.because(format!(
                    "the job needs more than the {share} that it may have of the journal; submit less text, read or write fewer files, or raise the NATS server's max_file_store"
                ));
                notify(Event::Overflowed { job, failure });
            }
            page.records.retain(|record| matches!(record, Record::Settled { .. }));
            if page.records.is_empty() {
                return Ok(());
            }
            content = page.encode();
        }
        self.store_page(job, &page, content).await
    }

    /// A job may use half of what the other jobs leave free. The rest is for its compacted copy and
    /// for later jobs.
    fn share(&self, job: JobId) -> u64 {
        let others = self.unfinished.iter().filter(|(other, _)| **other != job);
        let others: u64 = others.map(|(_, pages)| pages.bytes).sum();
        (self.capacity.get() / 4 * 3).saturating_sub(others) / 2
    }

    async fn fits(&mut self, job: JobId, more: u64) -> Result<bool, StoreError> {
        let share = self.share(job);
        let pages = self.unfinished.entry(job).or_default();
        if pages.bytes + more > share && pages.may_shrink() {
            self.compact(job).await?;
        }
        let pages = self.unfinished.entry(job).or_default();
        Ok(pages.is_committing || (!pages.has_overflowed && pages.bytes + more <= share))
    }

    async fn compact(&mut self, job: JobId) -> Result<(), StoreError> {
        let (mut pages, epoch) = (self.unfinished.remove(&job).unwrap_or_default(), self.epoch);
        match off_thread(move || pages.compacted(job, epoch).ok_or(pages)).await {
            Ok((page, content)) => self.store_page(job, &page, content).await?,
            Err(unchanged) => drop(self.unfinished.insert(job, unchanged)),
        }
        Ok(())
    }

    async fn store_page(
        &mut self,
        job: JobId,
        page: &Page,
        content: Vec<u8>,
    ) -> Result<(), StoreError> {
        let (entry, before) = (Entry { key: job.to_string(), content }, self.end);
        self.append(&entry).await?;
        if page.replaces_earlier() {
            self.unfinished.remove(&job);
            self.removals.send((entry.key, before)).ok();
        }
        if !page.has(|record| matches!(record, Record::Ended { .. })) {
            self.unfinished.entry(job).or_default().add(page, entry.content);
        }
        Ok(())
    }

    /// Retries through any outage, and fails only if another leader has written to the log.
    async fn append(&mut self, entry: &Entry) -> Result<(), StoreError> {
        loop {
            let outcome = self.cluster_store.append(self.epoch, self.end, entry).await;
            self.last_error.record(&outcome);
            match outcome {
                Ok(_) | Err(StoreError::Changed) => return outcome.map(|end| self.end = end),
                Err(_) => sleep(RETRY_PAUSE).await,
            }
        }
    }
}

async fn next_batch(writes: &mut UnboundedReceiver<Write>) -> Option<Vec<Write>> {
    let (mut batch, mut deadline) = (vec![writes.recv().await?], Instant::now() + BATCH_DELAY);
    while let Some(Write::Record(_, last)) = batch.last() {
        match last {
            Record::Ran(_) | Record::Accepted { .. } | Record::Logged(_) => {}
            Record::Passed { .. } | Record::Freed { .. } => {
                deadline = deadline.min(Instant::now() + STAGE_DELAY);
            }
            _ => break,
        }
        let Ok(Some(next)) = timeout_at(deadline, writes.recv()).await else { break };
        batch.push(next);
    }
    batch.extend(std::iter::from_fn(|| writes.try_recv().ok()));
    Some(batch)
}

/// Removes old pages. The next leader finds any that this does not get to.
async fn remove(cluster_store: ClusterStore, mut queue: UnboundedReceiver<(String, u64)>) {
    while let Some((key, end)) = queue.recv().await {
        while let Err(error) = cluster_store.forget(&key, end).await {
            if let StoreError::Refused(_) = error {
                tracing::warn!(%error, key, "cannot remove old entries of the journal");
                break;
            }
            sleep(REMOVAL_RETRY_PAUSE).await;
        }
    }
}

async fn encode(page: Page) -> (Page, Vec<u8>) {
    off_thread(|| {
        let content = page.encode();
        (page, content)
    })
    .await
}

/// A page may be hundreds of megabytes, and this thread has a lease to renew.
async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down.
        Err(Err(_)) => std::future::pending().await,
    }
}
