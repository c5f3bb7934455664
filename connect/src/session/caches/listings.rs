//! The files that each `spark.read` found.

use std::collections::VecDeque;

use parking_lot::Mutex;

/// Each job of a read carries its listing, so the files of a longer one are listed by each job.
const MOST_BYTES: usize = 32 << 20;

const BYTES_KEPT: usize = 256 << 20;
const LISTINGS_KEPT: usize = 1024;

/// The pin of each source, by its name. The least recently used is first.
#[derive(Default)]
pub(crate) struct Listings(Mutex<VecDeque<(String, Option<String>)>>);

impl Listings {
    pub(crate) fn get(&self, source: &str) -> Option<String> {
        let mut all = self.0.lock();
        let place = all.iter().rposition(|(name, _)| name == source)?;
        let found = all.remove(place)?;
        all.push_back_mut(found).1.clone()
    }

    /// Calls `list` unless the source has been listed.
    pub(crate) fn note(&self, source: &str, list: impl FnOnce() -> Option<String>) {
        if self.0.lock().iter().any(|(name, _)| name == source) {
            return;
        }
        let Some(pin) = list() else { return };
        let mut all = self.0.lock();
        if all.iter().all(|(name, _)| name != source) {
            all.push_back((source.into(), Some(pin).filter(|it| it.len() <= MOST_BYTES)));
        }
        let bytes = |(_, pin): &(String, Option<String>)| pin.as_ref().map_or(0, String::len);
        while all.len() > LISTINGS_KEPT || all.iter().map(bytes).sum::<usize>() > BYTES_KEPT {
            all.pop_front();
        }
    }

    pub(crate) fn forget(&self, source: &str) {
        self.0.lock().retain(|(name, _)| name != source);
    }
}
