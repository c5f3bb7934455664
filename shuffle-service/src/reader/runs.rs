//! Sorted runs waiting to be merged, still compressed: in memory while the task's budget
//! allows, and otherwise in a spill file.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use crate::block::Block;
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
    memory: Box<dyn Reservation>,
    reserved: usize,
    space: SpillSpace,
    spill: Option<Arc<SpillFile>>,
}

impl Runs {
    pub(super) fn new(memory: Box<dyn Reservation>, space: SpillSpace) -> Self {
        Self { runs: Vec::new(), largest_block: 0, memory, reserved: 0, space, spill: None }
    }

    pub(super) fn hold(&mut self, block: Block) -> io::Result<Held> {
        self.largest_block = self.largest_block.max(block.header.raw_bytes as usize);
        let fits = self.reserved < MAX_MEMORY_BYTES && self.reserve(block.frame.len());
        if fits { Ok(Held::Memory(block)) } else { self.spill(&block.frame) }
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
