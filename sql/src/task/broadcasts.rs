//! Broadcast rows, fetched once by each worker.

use std::collections::VecDeque;
use std::sync::Arc;

use arrow::array::RecordBatch;
use batchctl_bus::JobId;
use batchctl_shuffle_service::batch_bytes;
use batchctl_shuffle_service::protocol::Location;
use datafusion::common::Result;
use parking_lot::Mutex;
use tokio::sync::OnceCell;

/// The rows, and their size.
type Entry = Arc<OnceCell<(Vec<RecordBatch>, usize)>>;

pub(super) struct Broadcasts {
    budget: usize,
    /// Least recently used first. A location names the very attempts whose rows these are.
    entries: Mutex<VecDeque<(Arc<Location>, Entry)>>,
}

impl Broadcasts {
    pub(super) fn new(budget: usize) -> Self {
        Self { budget, entries: Mutex::default() }
    }

    pub(super) async fn get(
        &self,
        location: &Arc<Location>,
        fetch: impl Future<Output = Result<Vec<RecordBatch>>>,
    ) -> Result<Vec<RecordBatch>> {
        let entry = self.touch(location.clone());
        let sized = async {
            let batches = fetch.await?;
            let bytes = batches.iter().map(batch_bytes).sum();
            Result::<_>::Ok((batches, bytes))
        };
        let batches = entry.get_or_try_init(|| sized).await?.0.clone();
        let mut entries = self.entries.lock();
        let bytes = |entry: &Entry| entry.get().map_or(0, |(_, bytes)| *bytes);
        while entries.iter().map(|(_, entry)| bytes(entry)).sum::<usize>() > self.budget {
            entries.pop_front();
        }
        Ok(batches)
    }

    fn touch(&self, key: Arc<Location>) -> Entry {
        let mut entries = self.entries.lock();
        let known = entries.iter().position(|(known, _)| *known == key);
        let (_, entry) =
            known.and_then(|at| entries.remove(at)).unwrap_or((key.clone(), Entry::default()));
        entries.push_back((key, entry.clone()));
        entry
    }

    pub(super) fn forget(&self, job: JobId) {
        self.entries.lock().retain(|(location, _)| location.shuffle.job != job);
    }
}
