//! The commits of one process to one table wait their turn.
//!
//! All but one of those that raced would lose and look at the table again, so the work would grow
//! with the square of their number. Nothing's safety rests on this queue.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

/// A commit that takes longer loses its turn, so that one that is stuck holds up no other.
const LONGEST_TURN: Duration = Duration::from_secs(5);

/// When the present turn at each table began.
static TURNS: Mutex<BTreeMap<PathBuf, Instant>> = Mutex::new(BTreeMap::new());
static ENDED: Condvar = Condvar::new();

/// Ends when it is dropped.
pub(super) struct Turn {
    table: PathBuf,
    began: Instant,
}

impl Turn {
    pub(super) fn wait_for(table: &Path) -> Self {
        let mut turns = TURNS.lock();
        while let Some(began) = turns.get(table).copied().filter(|it| it.elapsed() < LONGEST_TURN) {
            ENDED.wait_until(&mut turns, began + LONGEST_TURN);
        }
        let began = Instant::now();
        turns.insert(table.into(), began);
        Self { table: table.into(), began }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let mut turns = TURNS.lock();
        if turns.get(&self.table) == Some(&self.began) {
            turns.remove(&self.table);
            ENDED.notify_all();
        }
    }
}
