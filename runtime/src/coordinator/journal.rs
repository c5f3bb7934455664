//! The journal in JetStream: one log for all jobs, with a subject for each.
//!
//! Each write names where the log ended, so a new leader's first write shuts out the old one.

use std::collections::BTreeMap;
use std::time::Duration;

use batchctl_bus::{Entry, JobId, Ledger, LedgerError};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, sleep, timeout_at};

use crate::scheduler::Record;

const JOURNAL_VERSION: u32 = 1;
const LEADER_KEY: &str = "leader";
const RETRY_PAUSE: Duration = Duration::from_millis(100);

/// How long a finished task's record waits for others to share its write.
const LINGER: Duration = Duration::from_millis(200);

/// One entry of the log. A stored format.
#[derive(Serialize, Deserialize)]
struct Page {
    version: u32,
    epoch: u64,
    records: Vec<Record>,
}

/// What the coordinator asks of its journal.
#[expect(clippy::large_enum_variant, reason = "nearly every one is a record")]
pub(super) enum Write {
    Record(JobId, Record),
    /// The job has dropped out of the history.
    Forget(JobId),
}

pub(super) enum OpenError {
    /// Worth trying again.
    Busy(String),
    /// A later leader has written it.
    Replaced,
    /// Leading would lose what users have stored.
    Unreadable(String),
}

pub(super) struct Journal {
    ledger: Ledger,
    epoch: u64,
    end: u64,
}

impl Journal {
    /// Becomes the only writer. Gives every record, in the order written.
    pub(super) async fn open(
        ledger: &Ledger,
        epoch: u64,
    ) -> Result<(Self, Vec<(JobId, Record)>), OpenError> {
        let busy = |error: LedgerError| OpenError::Busy(error.to_string());
        let (entries, end) = ledger.read().await.map_err(busy)?;
        let mut records = Vec::new();
        for Entry { key, content } in entries {
            let page = decode(&content).map_err(|cause| {
                OpenError::Unreadable(format!("cannot read the journal of job {key}: {cause}"))
            })?;
            if page.epoch > epoch {
                return Err(OpenError::Replaced);
            }
            if let Ok(job) = key.parse::<JobId>() {
                records.extend(page.records.into_iter().map(|record| (job, record)));
            }
        }
        let mut journal = Self { ledger: ledger.clone(), epoch, end };
        journal.append(LEADER_KEY.into(), Vec::new(), true).await.map_err(busy)?;
        Ok((journal, records))
    }

    /// Writes what comes, and says how many records are stored so far. Ends when another
    /// leader has written, or when `writes` is closed and empty.
    pub(super) async fn write(
        mut self,
        mut writes: UnboundedReceiver<Write>,
        stored: impl Fn(u64),
    ) {
        let mut count = 0;
        while let Some(first) = writes.recv().await {
            let (mut batch, deadline) = (vec![first], Instant::now() + LINGER);
            while matches!(
                batch.last(),
                Some(Write::Record(
                    _,
                    Record::Ran(_) | Record::Accepted { .. } | Record::Logged(_)
                ))
            ) && let Ok(Some(next)) = timeout_at(deadline, writes.recv()).await
            {
                batch.push(next);
            }
            batch.extend(std::iter::from_fn(|| writes.try_recv().ok()));
            let (mut by_job, mut forgotten) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
            for write in batch {
                match write {
                    Write::Record(job, record) => by_job.entry(job).or_default().push(record),
                    Write::Forget(job) => forgotten.push(job),
                }
            }
            for (job, records) in by_job {
                count += records.len() as u64;
                let is_last = matches!(records.last(), Some(Record::Ended { .. }));
                if self.append(job.to_string(), records, is_last).await.is_err() {
                    return;
                }
            }
            stored(count);
            forgotten.into_iter().for_each(|job| self.forget(job.to_string(), self.end));
        }
    }

    /// Waits out any outage. With `replaces`, the key's earlier entries are no longer needed.
    async fn append(
        &mut self,
        key: String,
        records: Vec<Record>,
        replaces: bool,
    ) -> Result<(), LedgerError> {
        let page = Page { version: JOURNAL_VERSION, epoch: self.epoch, records };
        let content = serde_json::to_vec(&page).map_err(|_| LedgerError::Changed)?;
        let (entry, before) = (Entry { key, content }, self.end);
        self.end = loop {
            match self.ledger.append(self.epoch, before, &entry).await {
                Err(error @ LedgerError::Unavailable(_)) => {
                    tracing::warn!(%error, "cannot write the journal; still trying");
                    sleep(RETRY_PAUSE).await;
                }
                outcome => break outcome?,
            }
        };
        if replaces {
            self.forget(entry.key, before);
        }
        Ok(())
    }

    /// If this fails, the entries only take up room.
    fn forget(&self, key: String, end: u64) {
        let ledger = self.ledger.clone();
        actix::spawn(async move { ledger.forget(&key, end).await });
    }
}

fn decode(json: &[u8]) -> Result<Page, String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    match serde_json::from_slice(json).map_err(|error| error.to_string())? {
        Versioned { version: JOURNAL_VERSION } => {
            serde_json::from_slice(json).map_err(|error| error.to_string())
        }
        Versioned { version } => Err(format!("it has version {version}; use a newer batchctl")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every kind of record as first released, and those added since. They must always open.
    #[test]
    fn a_page_of_version_1_opens_whole() {
        for stored in [include_str!("journal-v1.json"), include_str!("journal-v1-more.json")] {
            let page = serde_json::to_value(decode(stored.as_bytes()).unwrap()).unwrap();
            assert_keeps(&page, &stored.parse().unwrap());
        }
    }

    /// `opened` may have more fields.
    fn assert_keeps(opened: &serde_json::Value, stored: &serde_json::Value) {
        use serde_json::Value::{Array, Object};
        match (opened, stored) {
            (Object(opened), Object(stored)) => {
                stored.iter().for_each(|(key, it)| assert_keeps(&opened[key], it))
            }
            (Array(opened), Array(stored)) if opened.len() == stored.len() => {
                opened.iter().zip(stored).for_each(|(opened, stored)| assert_keeps(opened, stored));
            }
            _ => assert_eq!(opened, stored),
        }
    }

    #[test]
    fn a_later_version_is_refused_by_number() {
        assert!(decode(br#"{"version": 2}"#).err().unwrap().contains("version 2"));
    }
}
