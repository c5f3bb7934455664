//! The keys of a program's writes, by which a rerun skips those that were committed.
//!
//! Writes are counted for each table apart, so that a key does not depend on what the program
//! writes elsewhere, or on the order of its threads.

use std::collections::HashMap;

use batchctl_bus::ArtifactStore;
use parking_lot::Mutex;

use crate::error::{Error, Result};

/// What a job's key leaves for a program's, after the table and the count.
pub(crate) const MAX_KEY_BYTES: usize = 224;

/// How far past its next write a table is asked for a later one.
const LATER_WRITES: u32 = 1000;

/// All the sessions of a program share one.
pub(crate) struct Writes {
    key: String,
    by_destination: Mutex<HashMap<String, Count>>,
}

#[derive(Default)]
struct Count {
    done: u32,
    is_writing: bool,
}

/// The right to write a table. The write counts when this is dropped.
pub(crate) struct Turn<'a> {
    pub key: String,
    /// Set if nothing was committed, so that the program's next try has the same key.
    pub has_failed: bool,
    writes: &'a Writes,
    destination: String,
}

impl Writes {
    pub(crate) fn new(key: String) -> Self {
        Self { key, by_destination: Mutex::default() }
    }

    pub(crate) fn next(&self, destination: &str) -> Result<Turn<'_>> {
        let mut counts = self.by_destination.lock();
        let count = counts.entry(destination.to_owned()).or_default();
        if std::mem::replace(&mut count.is_writing, true) {
            // A rerun could start them in another order, and skip the wrong one.
            return Err(Error::unsupported(format!(
                "with --id, writing {destination} twice at once"
            )));
        }
        let key = self.key_of(destination, count.done + 1);
        Ok(Turn { key, has_failed: false, writes: self, destination: destination.to_owned() })
    }

    /// Those of the writes after the next.
    pub(crate) fn later_keys(&self, destination: &str) -> Vec<String> {
        let next = self.by_destination.lock().get(destination).map_or(0, |it| it.done) + 1;
        (1..=LATER_WRITES).map(|it| self.key_of(destination, next + it)).collect()
    }

    fn key_of(&self, destination: &str, number: u32) -> String {
        format!("{}/{:.16}/{number}", self.key, ArtifactStore::hash(destination.as_bytes()))
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        if let Some(count) = self.writes.by_destination.lock().get_mut(&self.destination) {
            *count = Count { done: count.done + u32::from(!self.has_failed), is_writing: false };
        }
    }
}
