//! Sorted runs waiting to be merged, still compressed: in memory while the task's budget
//! allows, and otherwise in a file that vanishes with the process.

use std::collections::VecDeque;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::Reservation;
use crate::block::{Block, Header};

/// Leaves the rest of the task's budget to the operators that the merge feeds.
const MAX_MEMORY_BYTES: usize = 256 << 20;

pub(super) enum Held {
    Memory(Block),
    File { file: Arc<File>, offset: u64, length: usize },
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
    spill_dir: PathBuf,
    spill: Option<(Arc<File>, u64)>,
    spilled: Arc<AtomicU64>,
}

impl Runs {
    pub(super) fn new(
        memory: Box<dyn Reservation>,
        spill_dir: PathBuf,
        spilled: Arc<AtomicU64>,
    ) -> Self {
        Self {
            runs: Vec::new(),
            largest_block: 0,
            last: None,
            memory,
            reserved: 0,
            spill_dir,
            spill: None,
            spilled,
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
        let (file, end) = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert((Arc::new(tempfile::tempfile_in(&self.spill_dir)?), 0)),
        };
        file.write_all_at(frame, *end)?;
        let offset = std::mem::replace(end, *end + frame.len() as u64);
        self.spilled.fetch_add(frame.len() as u64, Ordering::Relaxed);
        Ok(Held::File { file: file.clone(), offset, length: frame.len() })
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
                let mut frame = vec![0; length];
                file.read_exact_at(&mut frame, offset)?;
                let block = Block::from_frame(frame.into());
                block
                    .is_intact(shuffle)
                    .then_some(block)
                    .ok_or_else(|| io::Error::other("a spilled block fails its checksum"))
            }
        }
    }
}
