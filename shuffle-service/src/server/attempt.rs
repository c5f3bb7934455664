//! One attempt's output on its home: first a stream being received, then an index.

use std::collections::BTreeMap;
use std::ops::Range;

use bytes::Bytes;

use super::disk::Extent;
use crate::block::{Block, Splitter};
use crate::protocol::{DataReply, PUSH_CREDIT, Size};

/// What the index takes for a block, wherever its frame is: its entry, and at most one count.
const INDEX_BYTES: usize = size_of::<StoredBlock>() + size_of::<(u32, Size)>();

/// Where a block's frame is kept.
pub(super) enum Place {
    Memory(Bytes),
    Disk(Extent),
}

pub(super) struct StoredBlock {
    pub partition: u32,
    pub length: u32,
    /// The blocks that one push completed share an allocation. This is the number of that push.
    pub push: u64,
    pub place: Place,
}

#[derive(Default)]
pub(super) struct Attempt {
    /// In order of arrival; once committed, by partition and sequence.
    pub blocks: Vec<StoredBlock>,
    /// The bytes of the blocks in memory.
    pub memory_bytes: u64,
    pub state: State,
}

pub(super) enum State {
    Receiving(Stream),
    /// The writer's counts, by partition. They matched what had arrived.
    Committed {
        counts: Vec<(u32, Size)>,
        sealed: bool,
    },
    /// Remembered so that a late push cannot start the attempt again.
    /// If the node itself dropped the attempt, this holds the reply to such pushes.
    Dropped(Option<DataReply>),
}

impl Default for State {
    fn default() -> Self {
        Self::Receiving(Stream::default())
    }
}

#[derive(Default)]
pub(super) struct Stream {
    next: u64,
    /// Pieces that overtook a lost one.
    early: BTreeMap<u64, Bytes>,
    splitter: Splitter,
    arrived: BTreeMap<u32, Size>,
}

impl Attempt {
    /// Whether piece `number` has arrived before.
    pub(super) fn has(&self, number: u64) -> bool {
        match &self.state {
            State::Receiving(stream) => number < stream.next || stream.early.contains_key(&number),
            State::Committed { .. } => true,
            State::Dropped(_) => false,
        }
    }

    pub(super) fn index_bytes(&self) -> u64 {
        (self.blocks.len() * INDEX_BYTES) as u64
    }

    /// The places of the blocks in memory, with those of each push together.
    pub(super) fn in_memory(&self) -> Vec<usize> {
        let is_in_memory = |index: &usize| matches!(self.blocks[*index].place, Place::Memory(_));
        let mut indices: Vec<_> = (0..self.blocks.len()).filter(is_in_memory).collect();
        indices.sort_by_key(|index| self.blocks[*index].push);
        indices
    }

    /// Why this node dropped the attempt. A repeated push must get the same reply.
    pub(super) fn rejection(&self) -> Option<DataReply> {
        match &self.state {
            State::Dropped(reply) => reply.clone(),
            _ => None,
        }
    }

    /// Takes a piece that has not arrived before.
    pub(super) fn receive(
        &mut self,
        number: u64,
        piece: Bytes,
        partitions: u32,
    ) -> Result<(), String> {
        let State::Receiving(stream) = &mut self.state else {
            return Err("the attempt was dropped".into());
        };
        if stream.early.values().map(Bytes::len).sum::<usize>() > PUSH_CREDIT {
            return Err("the attempt sent more than its credit".into());
        }
        stream.early.insert(number, piece);
        let mut blocks = Vec::new();
        while let Some(piece) = stream.early.remove(&stream.next) {
            stream.next += 1;
            stream.splitter.feed(piece, &mut blocks).map_err(|error| error.to_string())?;
        }
        // A message lies in its connection's buffer, and keeping a part would keep all of that.
        let frames: Vec<_> = blocks.iter().map(|block| &block.frame[..]).collect();
        let mut copy = Bytes::from(frames.concat());
        for Block { header, frame } in blocks {
            let frame = copy.split_to(frame.len());
            if header.partition >= partitions {
                return Err(format!("the shuffle has no partition {}", header.partition));
            }
            *stream.arrived.entry(header.partition).or_default() += header.size(frame.len());
            self.memory_bytes += frame.len() as u64;
            let (partition, length) = (header.partition, frame.len() as u32);
            let place = Place::Memory(frame);
            self.blocks.push(StoredBlock { partition, length, push: number, place });
        }
        Ok(())
    }

    pub(super) fn commit(&mut self, counts: Vec<(u32, Size)>) -> Result<(), String> {
        match &self.state {
            State::Committed { .. } => Ok(()),
            State::Receiving(stream)
                if stream.splitter.is_between_blocks()
                    && stream
                        .arrived
                        .iter()
                        .map(|(partition, size)| (*partition, *size))
                        .eq(counts.iter().copied()) =>
            {
                self.blocks.sort_by_key(|block| block.partition);
                self.blocks.shrink_to_fit();
                self.state = State::Committed { counts, sealed: false };
                Ok(())
            }
            _ => Err("the blocks that arrived do not match the writer's counts".into()),
        }
    }

    /// The indices of the blocks of `partitions` and their committed size, if sealed.
    pub(super) fn select(&self, partitions: &Range<u32>) -> Option<(Range<usize>, Size)> {
        let State::Committed { counts, sealed: true } = &self.state else { return None };
        let block = |bound| self.blocks.partition_point(|block| block.partition < bound);
        let first = counts.partition_point(|(partition, _)| *partition < partitions.start);
        let sizes = counts[first..].iter().take_while(|(partition, _)| *partition < partitions.end);
        Some((block(partitions.start)..block(partitions.end), sizes.map(|(_, size)| *size).sum()))
    }
}
