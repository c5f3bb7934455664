//! Batches that wait their turn: in memory while the task's budget allows, and otherwise on disk.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;

use arrow::array::RecordBatch;

use crate::codec::{Decoder, Encoder};
use crate::gather::{batch_bytes, rows_per_block};
use crate::{Reservation, ShuffleError, SpillFile, SpillSpace};

/// Leaves the rest of the task's budget to the operators that cannot spill.
const MAX_MEMORY_BYTES: usize = 256 << 20;

enum Waiting {
    Memory(RecordBatch, usize),
    File { spill: Arc<SpillFile>, offset: u64, length: usize, rows: usize, checksum: u32 },
}

/// First in, first out. The batches have one schema, and a spilled one may come back in pieces.
pub struct BatchQueue {
    waiting: VecDeque<Waiting>,
    memory: Box<dyn Reservation>,
    reserved: usize,
    space: SpillSpace,
    spill: Option<Arc<SpillFile>>,
    codec: Option<(Encoder, Decoder)>,
}

impl BatchQueue {
    pub fn new(memory: Box<dyn Reservation>, space: SpillSpace) -> Self {
        Self { waiting: VecDeque::new(), memory, reserved: 0, space, spill: None, codec: None }
    }

    pub fn push(&mut self, batch: RecordBatch) -> Result<(), ShuffleError> {
        let bytes = batch_bytes(&batch);
        if self.reserved < MAX_MEMORY_BYTES && self.memory.try_resize(self.reserved + bytes) {
            self.reserved += bytes;
            self.waiting.push_back(Waiting::Memory(batch, bytes));
            return Ok(());
        }
        let spill = match &mut self.spill {
            Some(spill) => spill,
            none => none.insert(Arc::new(self.space.file()?)),
        };
        let (encoder, _) = match &mut self.codec {
            Some(codec) => codec,
            none => none.insert((Encoder::new(batch.schema())?, Decoder::new(&batch.schema())?)),
        };
        let most = rows_per_block(batch.num_rows(), bytes);
        for start in (0..batch.num_rows()).step_by(most) {
            let rows = most.min(batch.num_rows() - start);
            let (payload, _) = encoder.encode(&batch.slice(start, rows))?;
            self.waiting.push_back(Waiting::File {
                spill: spill.clone(),
                offset: spill.append(payload)?,
                length: payload.len(),
                rows,
                checksum: crc32fast::hash(payload),
            });
        }
        Ok(())
    }

    pub fn pop(&mut self) -> Result<Option<RecordBatch>, ShuffleError> {
        match (self.waiting.pop_front(), &mut self.codec) {
            (Some(Waiting::Memory(batch, bytes)), _) => {
                self.reserved -= bytes;
                self.memory.try_resize(self.reserved);
                Ok(Some(batch))
            }
            (Some(Waiting::File { spill, offset, length, rows, checksum }), Some((_, decoder))) => {
                let payload = spill.read(offset, length)?;
                if crc32fast::hash(&payload) != checksum {
                    return Err(io::Error::other("a spilled block fails its checksum").into());
                }
                Ok(Some(decoder.decode_payload(&payload, rows)?))
            }
            _ => {
                // The file has been read to its end, and its space is given back.
                self.spill = None;
                Ok(None)
            }
        }
    }
}
