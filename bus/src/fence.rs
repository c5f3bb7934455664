//! Keeps a node from obeying a leader that has been replaced.

use std::sync::atomic::{AtomicU64, Ordering};

/// The latest epoch that a node has heard of.
#[derive(Debug, Default)]
pub struct Fence(AtomicU64);

impl Fence {
    /// Whether to obey the leader of `epoch`. From then on, no earlier one is obeyed.
    pub fn admits(&self, epoch: u64) -> bool {
        self.0.fetch_max(epoch, Ordering::Relaxed) <= epoch
    }
}
