//! What a shuffle node holds: in memory up to a budget, then on disk up to a quota.

use std::collections::{BTreeSet, HashMap};
use std::ops::Range;
use std::time::{Duration, Instant};

use batchctl_bus::{AttemptId, JobId, ShuffleId};
use bytes::Bytes;

use super::Usage;
use super::attempt::{Attempt, Place, State};
use super::disk::Disk;
use super::read::Read;
use crate::protocol::{Accepted, ControlReply, DataReply, Selection, Size};

/// Bounds how long one spill keeps the actor from answering.
const SEGMENT_BYTES: u64 = 32 << 20;
const READ_LIFETIME: Duration = Duration::from_secs(60);

pub(super) struct Store {
    shuffles: HashMap<ShuffleId, Shuffle>,
    memory_budget: u64,
    /// Of the frames in memory, and of the index of all blocks.
    memory_bytes: u64,
    index_bytes: u64,
    disk: Disk,
}

#[derive(Default)]
struct Shuffle {
    partitions: u32,
    is_offered: bool,
    attempts: HashMap<AttemptId, Attempt>,
    reads: HashMap<u128, Read>,
}

impl Shuffle {
    fn memory_bytes(&self) -> u64 {
        self.attempts.values().map(|attempt| attempt.memory_bytes).sum()
    }
}

impl Store {
    pub(super) fn new(memory_budget: u64, disk: Disk) -> Self {
        Self { shuffles: HashMap::new(), memory_budget, memory_bytes: 0, index_bytes: 0, disk }
    }

    pub(super) fn usage(&self) -> Usage {
        let jobs: BTreeSet<_> = self.shuffles.keys().map(|shuffle| shuffle.job).collect();
        Usage {
            memory_bytes: self.memory_bytes,
            disk_bytes: self.disk.used(),
            jobs: jobs.into_iter().collect(),
        }
    }

    pub(super) fn open(&mut self, shuffle: ShuffleId, partitions: u32) {
        // A leader that found the journal's tail lost may give an id to another stage.
        let shuffle = self.shuffles.entry(shuffle).or_default();
        shuffle.partitions = shuffle.partitions.max(partitions);
    }

    pub(super) fn offer(&mut self, shuffle: ShuffleId) {
        self.shuffles.entry(shuffle).and_modify(|shuffle| shuffle.is_offered = true);
    }

    /// Whether the node holds the shuffle, but has not been told that clients may read it.
    pub(super) fn is_hidden_from_clients(&self, shuffle: ShuffleId) -> bool {
        self.shuffles.get(&shuffle).is_some_and(|shuffle| !shuffle.is_offered)
    }

    pub(super) fn push(
        &mut self,
        shuffle: ShuffleId,
        id: AttemptId,
        number: u64,
        piece: Bytes,
        commit: Option<Vec<(u32, Size)>>,
    ) -> DataReply {
        let Some(open) = self.shuffles.get_mut(&shuffle) else {
            return DataReply::Refused("the shuffle is not open".into());
        };
        let (partitions, attempt) = (open.partitions, open.attempts.entry(id).or_default());
        let (before, index_before) = (attempt.memory_bytes, attempt.index_bytes());
        let mut outcome =
            if attempt.has(number) { Ok(()) } else { attempt.receive(number, piece, partitions) };
        self.memory_bytes += attempt.memory_bytes - before;
        self.index_bytes += attempt.index_bytes() - index_before;
        let committing = commit.is_some();
        if let Some(counts) = commit {
            outcome = outcome.and_then(|()| attempt.commit(counts));
        }
        let grew = attempt.memory_bytes > before;
        let refusal = match outcome {
            Err(cause) => Some(DataReply::Refused(cause)),
            Ok(()) if grew => self.spill_to_budget().err().map(DataReply::Full),
            Ok(()) => None,
        };
        match refusal {
            // The attempt cannot finish here, so its blocks make room for those that can.
            Some(refusal) => {
                self.drop_attempt(
                    shuffle,
                    id,
                    matches!(refusal, DataReply::Full(_)).then(|| refusal.clone()),
                );
                self.shuffles[&shuffle].attempts[&id].rejection().unwrap_or(refusal)
            }
            None if committing => DataReply::Committed,
            None => DataReply::Stored,
        }
    }

    pub(super) fn seal(&mut self, shuffle: ShuffleId, accepted: &[Accepted]) -> ControlReply {
        let ids = accepted.iter().map(|accepted| accepted.attempt);
        let Some(shuffle) = self.shuffles.get_mut(&shuffle) else {
            return ControlReply::Missing(ids.collect());
        };
        let (mut sizes, mut missing) =
            (vec![Size::default(); shuffle.partitions as usize], Vec::new());
        for id in ids {
            match shuffle.attempts.get_mut(&id).map(|attempt| &mut attempt.state) {
                Some(State::Committed { counts, sealed }) => {
                    *sealed = true;
                    counts.iter().for_each(|(partition, size)| sizes[*partition as usize] += *size);
                }
                _ => missing.push(id),
            }
        }
        if missing.is_empty() {
            ControlReply::Sealed(sizes)
        } else {
            ControlReply::Missing(missing)
        }
    }

    pub(super) fn fetch(
        &mut self,
        shuffle: ShuffleId,
        id: u128,
        selection: Option<Selection>,
        bytes: Range<u64>,
    ) -> Result<(Size, Vec<u8>), DataReply> {
        let shuffle = self
            .shuffles
            .get_mut(&shuffle)
            .ok_or_else(|| DataReply::Refused("it does not hold the shuffle".into()))?;
        let mut read = match (shuffle.reads.remove(&id), selection) {
            (Some(read), _) => read,
            (None, Some(selection)) => {
                Read::new(&selection, &shuffle.attempts).map_err(DataReply::Missing)?
            }
            (None, None) => return Err(DataReply::UnknownRead),
        };
        let (size, more) = (read.size, bytes.end < read.size.bytes);
        let body =
            read.copy(bytes, &shuffle.attempts).map_err(|id| DataReply::Missing(vec![id]))?;
        if more {
            read.last_used = Instant::now();
            shuffle.reads.insert(id, read);
        }
        Ok((size, body))
    }

    pub(super) fn forget_idle_reads(&mut self) {
        for shuffle in self.shuffles.values_mut() {
            shuffle.reads.retain(|_, read| read.last_used.elapsed() < READ_LIFETIME);
        }
    }

    pub(super) fn drop_attempts(&mut self, shuffle: ShuffleId, ids: &[AttemptId]) {
        ids.iter().for_each(|id| self.drop_attempt(shuffle, *id, None));
    }

    fn drop_attempt(&mut self, shuffle: ShuffleId, id: AttemptId, rejection: Option<DataReply>) {
        let Some(shuffle) = self.shuffles.get_mut(&shuffle) else { return };
        let attempt = shuffle.attempts.entry(id).or_default();
        self.memory_bytes -= attempt.memory_bytes;
        self.index_bytes -= attempt.index_bytes();
        let state = State::Dropped(attempt.rejection().or(rejection));
        *attempt = Attempt { state, ..Attempt::default() };
    }

    pub(super) fn drop_job(&mut self, job: JobId) {
        for (_, shuffle) in self.shuffles.extract_if(|shuffle, _| shuffle.job == job) {
            self.memory_bytes -= shuffle.memory_bytes();
            self.index_bytes -= shuffle.attempts.values().map(Attempt::index_bytes).sum::<u64>();
        }
    }

    /// Writes segments from the largest shuffle in memory. The error says why the node is full.
    fn spill_to_budget(&mut self) -> Result<(), String> {
        // However large the index is, segments must not become tiny.
        let for_index = self.index_bytes.min(self.memory_budget / 4 * 3);
        while self.memory_bytes > self.memory_budget - for_index {
            let Some(shuffle) =
                self.shuffles.values_mut().max_by_key(|shuffle| shuffle.memory_bytes())
            else {
                break;
            };
            let (mut chosen, mut room) = (Vec::new(), self.disk.room());
            let stop_at = room.saturating_sub(SEGMENT_BYTES);
            for (id, attempt) in
                shuffle.attempts.iter().filter(|(_, attempt)| attempt.memory_bytes > 0)
            {
                let mut last_push = None;
                for index in attempt.in_memory() {
                    let block = &attempt.blocks[index];
                    // Memory is freed only when all the blocks of a push have left it.
                    if room <= stop_at && last_push != Some(block.push) {
                        break;
                    }
                    if let Place::Memory(frame) = &block.place
                        && room >= u64::from(block.length)
                    {
                        room -= u64::from(block.length);
                        last_push = Some(block.push);
                        chosen.push(((block.partition, *id, index), frame.clone()));
                    }
                }
                if room <= stop_at {
                    break;
                }
            }
            if chosen.is_empty() {
                let (memory, disk) = (self.memory_budget, self.disk.quota());
                return Err(format!(
                    "it may hold {memory} bytes in memory (--memory) and {disk} on disk (--disk)"
                ));
            }
            chosen.sort_unstable_by_key(|(place, _)| *place);
            let (places, frames): (Vec<_>, Vec<_>) = chosen.into_iter().unzip();
            let extents = self
                .disk
                .write(&frames)
                .map_err(|error| format!("it cannot write a segment: {error}"))?;
            for ((_, id, index), extent) in places.into_iter().zip(extents) {
                let Some(attempt) = shuffle.attempts.get_mut(&id) else { continue };
                let block = &mut attempt.blocks[index];
                block.place = Place::Disk(extent);
                attempt.memory_bytes -= u64::from(block.length);
                self.memory_bytes -= u64::from(block.length);
            }
        }
        Ok(())
    }
}
