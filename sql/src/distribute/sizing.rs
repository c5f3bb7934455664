//! How many tasks and partitions, from bytes and slots.

use std::ops::Range;

use crate::Settings;

/// A task costs a few milliseconds, so less than this is not worth a second one.
const MIN_TASK_BYTES: u64 = 1 << 20;

/// Of shuffled Arrow arrays.
const TASK_BYTES: u64 = 128 << 20;

/// Several partitions make a task, so that tasks are even although the estimate was wrong.
const PARTITIONS_PER_TASK: u64 = 4;
const MAX_CHOSEN_PARTITIONS: u64 = 4096;

#[derive(Clone, Copy)]
pub(super) struct Sizing<'a> {
    pub settings: &'a Settings,
    pub slots: u64,
}

impl Sizing<'_> {
    /// Enough tasks for none to be over `most` bytes, in whole waves of the cluster's slots.
    fn tasks(self, bytes: u64, most: u64) -> u64 {
        let needed = bytes.div_ceil(most).max(1);
        needed.next_multiple_of(self.slots).min(bytes / MIN_TASK_BYTES).max(needed)
    }

    pub(super) fn scan_tasks(self, stored_bytes: u64) -> u64 {
        self.tasks(stored_bytes, self.settings.split_bytes)
    }

    pub(super) fn partitions(self, expected_bytes: f64) -> u32 {
        let tasks =
            (expected_bytes as u64).div_ceil(TASK_BYTES).max(1).next_multiple_of(self.slots);
        let chosen = (tasks * PARTITIONS_PER_TASK).min(MAX_CHOSEN_PARTITIONS);
        self.settings.partitions.unwrap_or(chosen as u32)
    }

    /// The partitions of each task. They cover even the empty ones, which a recomputed input
    /// might fill.
    pub(super) fn coalesce(self, sizes: &[u64]) -> Vec<Range<u32>> {
        let total: u64 = sizes.iter().sum();
        let tasks = u128::from(self.tasks(total, TASK_BYTES));
        let (mut starts, mut before, mut last_task) = (vec![0], 0, None);
        for (partition, &size) in (0..).zip(sizes).filter(|(_, size)| **size > 0) {
            let task = match self.settings.partitions {
                Some(_) => u128::from(partition),
                None => u128::from(before + size / 2) * tasks / u128::from(total),
            };
            if last_task.replace(task).is_some_and(|last| last != task) {
                starts.push(partition);
            }
            before += size;
        }
        let ends = starts.iter().skip(1).copied().chain([sizes.len() as u32]);
        starts.iter().zip(ends).map(|(start, end)| *start..end).collect()
    }
}
