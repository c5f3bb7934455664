//! Sorted runs waiting to be merged, still compressed: in memory while the task's budget
//! allows, and otherwise in a spill file.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crate::block::{Block, Header};
use crate::{Reservation, SpillFile, SpillSpace};

/// Leaves the rest of the task's budget to the operators that the merge feeds.
const MAX_MEMORY_BYTES: usize = 256 << 20;

pub(super) enum Held {
    Memory(Block),
    File { file: Arc<SpillFile>, offset: u64, length: usize },
}

/// The blocks of one run, in order.
pub(super) type Run = VecDeque<Held>;

pub(super) struct Runs {
    /// In map order, which breaks ties between equal keys.
    pub runs: Vec<Run>,
    /// The most that any block takes once decoded.
    pub largest_block: usize,
    last: Option<(u32, u32, u32)>,
    memory: Box<dyn Reservation>,
    reserved: usize,
    space: SpillSpace,
    spill: Option<Arc<SpillFile>>,
}

impl Runs {
    pub(super) fn new(memory: Box<dyn Reservation>, space: SpillSpace) -> Self {
        Self {
            runs: Vec::new(),
            largest_block: 0,
            last: None,
            memory,
            reserved: 0,
            space,
            spill: None,
        }
    }

    /// Takes the blocks of a read in their order.
    pub(super) fn add(&mut self, block: Block) -> io::Result<()> {
        let Header { map, partition, run, raw_bytes, .. } = block.header;
        self.largest_block = self.largest_block.max(raw_bytes as usize);
        let fits = self.reserved < MAX_MEMORY_BYTES && self.reserve(block.frame.len());
        let held = if fits { Held::Memory(block) } else { self.spill(&block.frame)? };
        match self.runs.last_mut() {
            Some(current) if self.last == Some((map, partition, run)) => current.push_back(held),
            _ => self.runs.push(Run::from([held])),
        }
        self.last = Some((map, partition, run));
        Ok(())
    }

    /// Asks the budget for `bytes` more.
    pub(super) fn reserve(&mut self, bytes: usize) -> bool {
        let granted = self.memory.try_resize(self.reserved + bytes);
        self.reserved += if granted { bytes } else { 0 };
        granted
    }

    pub(super) fn spill(&mut self, frame: &[u8]) -> io::Result<Held> {
        let file = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Arc::new(self.space.file()?)),
        };
        Ok(Held::File { file: file.clone(), offset: file.append(frame)?, length: frame.len() })
    }

    /// Later spills go to a new file, so that this one is freed once its runs are merged.
    pub(super) fn start_pass(&mut self) -> Vec<Run> {
        self.spill = None;
        std::mem::take(&mut self.runs)
    }
}

impl Held {
    pub(super) fn load(self, shuffle: batchctl_bus::ShuffleId) -> io::Result<Block> {
        match self {
            Self::Memory(block) => Ok(block),
            Self::File { file, offset, length } => {
                let block = Block::from_frame(file.read(offset, length)?.into());
                block
                    .is_intact(shuffle)
                    .then_some(block)
                    .ok_or_else(|| io::Error::other("a spilled block fails its checksum"))
            }
        }
    }
}
