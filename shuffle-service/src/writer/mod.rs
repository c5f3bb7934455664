//! The map side: buffers rows, sorts them by partition and key, and pushes them as blocks.

mod pusher;

use arrow::array::RecordBatch;
use arrow::datatypes::SchemaRef;
use batchctl_bus::{AttemptId, Bus, FailurePoint, NodeId, ShuffleId};

pub(crate) use self::pusher::Pusher;
use crate::block::{HEADER_BYTES, Header};
use crate::codec::Encoder;
use crate::gather::{Gatherer, RowRef, batch_bytes, rows_per_block};
use crate::order::{KeyEncoder, SortKey, sort_by_key};
use crate::protocol::Size;
use crate::{Reservation, ShuffleError};

/// Unsorted rows leave once the average partition would get this much: enough to compress
/// well, and little enough to gather from the CPU's cache.
const BUFFER_PER_PARTITION: usize = 256 << 10;
const MIN_BUFFER: usize = 2 << 20;

/// Sorted rows wait for the full buffer, since longer runs make the reader's merge cheaper.
const MAX_BUFFER: usize = 64 << 20;

/// Where an attempt's output goes.
#[derive(Clone)]
pub struct Destination {
    /// Reaches the home's data subject.
    pub bus: Bus,
    pub home: NodeId,
    pub shuffle: ShuffleId,
    pub map: u32,
    pub attempt: AttemptId,
    pub partitions: u32,
}

/// Writes one map attempt's output. Nobody can read any of it before [`ShuffleWriter::finish`].
pub struct ShuffleWriter {
    blocks: BlockWriter,
    keys: Option<KeyEncoder>,
    memory: Box<dyn Reservation>,
    buffer: Buffer,
    buffer_limit: usize,
}

#[derive(Default)]
struct Buffer {
    batches: Vec<RecordBatch>,
    /// The partition of every row of every batch.
    partitions: Vec<u32>,
    bytes: usize,
}

impl ShuffleWriter {
    /// With `order`, each partition is written as runs sorted by it.
    pub fn new(
        destination: Destination,
        schema: SchemaRef,
        order: &[SortKey],
        memory: Box<dyn Reservation>,
    ) -> Result<Self, ShuffleError> {
        let partitions = destination.partitions as usize;
        let keys = (!order.is_empty()).then(|| KeyEncoder::new(&schema, order)).transpose()?;
        let buffer_limit = match keys {
            Some(_) => MAX_BUFFER,
            None => (partitions * BUFFER_PER_PARTITION).clamp(MIN_BUFFER, MAX_BUFFER),
        };
        let blocks = BlockWriter {
            encoder: Encoder::new(schema)?,
            pusher: Pusher::new(destination.clone()),
            sizes: vec![Size::default(); partitions],
            run: 0,
            destination,
        };
        Ok(Self { blocks, keys, memory, buffer: Buffer::default(), buffer_limit })
    }

    /// Adds a batch, given each row's partition. Waits while the home has no credit left.
    pub async fn write(
        &mut self,
        batch: RecordBatch,
        partitions: &[u32],
    ) -> Result<(), ShuffleError> {
        assert_eq!(batch.num_rows(), partitions.len(), "one partition for each row");
        if batch.num_rows() == 0 {
            return Ok(());
        }
        self.buffer.bytes += batch_bytes(&batch);
        self.buffer.partitions.extend_from_slice(partitions);
        self.buffer.batches.push(batch);
        // Flushing needs an index entry for each row and, to sort, a copy of its key.
        let needed = match self.keys {
            Some(_) => 2 * self.buffer.bytes + 60 * self.buffer.partitions.len(),
            None => self.buffer.bytes + 20 * self.buffer.partitions.len(),
        };
        if needed >= 2 * self.buffer_limit || !self.memory.try_resize(needed) {
            self.flush().await?;
        }
        Ok(())
    }

    /// Pushes the rest and commits the attempt to its home. Gives the size of all of it.
    pub async fn finish(mut self) -> Result<Size, ShuffleError> {
        self.flush().await?;
        let stage = self.blocks.destination.shuffle.stage;
        FailurePoint::pass("push", stage).wait().await;
        let counts =
            (0..).zip(self.blocks.sizes.iter().copied()).filter(|(_, size)| size.blocks > 0);
        self.blocks.pusher.commit(counts.collect()).await?;
        Ok(self.blocks.sizes.into_iter().sum())
    }

    async fn flush(&mut self) -> Result<(), ShuffleError> {
        let buffer = std::mem::take(&mut self.buffer);
        if buffer.batches.is_empty() {
            return Ok(());
        }
        let (mut rows, ends) = buffer.group_by_partition(self.blocks.sizes.len());
        let encode = |keys: &KeyEncoder| {
            buffer.batches.iter().map(|batch| keys.encode(batch)).collect::<Result<Vec<_>, _>>()
        };
        let keys = self.keys.as_ref().map(encode).transpose()?;
        let block_rows = rows_per_block(rows.len(), buffer.bytes);
        let gatherer = Gatherer::new(&buffer.batches);
        let (mut start, mut gathered) = (0, Vec::new());
        for (partition, end) in (0..).zip(ends) {
            let rows = &mut rows[std::mem::replace(&mut start, end)..end];
            if let Some(keys) = &keys {
                sort_by_key(rows, keys);
            }
            for rows in rows.chunks(block_rows) {
                gatherer.gather(rows, &mut gathered)?;
                for batch in gathered.drain(..) {
                    self.blocks.write(partition, &batch).await?;
                }
            }
        }
        self.blocks.run += 1;
        self.memory.try_resize(0);
        Ok(())
    }
}

impl Buffer {
    /// A counting sort: the rows in partition order, and where each partition ends.
    fn group_by_partition(&self, partitions: usize) -> (Vec<RowRef>, Vec<usize>) {
        let mut next = vec![0; partitions];
        for partition in &self.partitions {
            next[*partition as usize] += 1;
        }
        let mut total = 0;
        for slot in &mut next {
            total += std::mem::replace(slot, total);
        }
        let mut rows = vec![(0, 0); total];
        let mut partitions = self.partitions.iter();
        for (index, batch) in self.batches.iter().enumerate() {
            for (row, partition) in (0..batch.num_rows()).zip(&mut partitions) {
                let slot = &mut next[*partition as usize];
                rows[*slot] = (index, row);
                *slot += 1;
            }
        }
        (rows, next)
    }
}

/// Frames batches and keeps the counts that the attempt commits.
struct BlockWriter {
    destination: Destination,
    encoder: Encoder,
    pusher: Pusher,
    sizes: Vec<Size>,
    run: u32,
}

impl BlockWriter {
    async fn write(&mut self, partition: u32, batch: &RecordBatch) -> Result<(), ShuffleError> {
        let Destination { shuffle, map, attempt, .. } = self.destination;
        let size = &mut self.sizes[partition as usize];
        let (payload, raw_bytes) = self.encoder.encode(batch)?;
        let (sequence, rows) = (size.blocks as u32, batch.num_rows() as u32);
        let header = Header { map, attempt, partition, sequence, run: self.run, rows, raw_bytes };
        *size += header.size(HEADER_BYTES + payload.len());
        self.pusher.append(&header.encode(shuffle, payload)).await?;
        self.pusher.append(payload).await
    }
}
