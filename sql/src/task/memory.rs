//! A worker's one budget, and its spill files as DataFusion uses them.

use std::io::{self, Write};
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use batchctl_runtime::{ErrorClass, Failure, Leanness};
use batchctl_shuffle_service::{Reservation, SpillFile, SpillSpace};
use bytes::Bytes;
use datafusion::common::Result;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use datafusion::execution::{self, SpillWriter, TaskContext, TempFileFactory};
use futures::{Stream, stream};
use tokio::sync::{Semaphore, SemaphorePermit};

/// How long a task that needs the whole worker waits for the others to end.
const PATIENCE: Duration = Duration::from_secs(600);

/// Far more than slots, since an attempt that never ends keeps its own.
const PERMITS: u32 = 1 << 20;

const READ_BYTES: usize = 256 << 10;

/// What a worker may use.
#[derive(Debug, Clone, Copy)]
pub struct Budget {
    pub slots: u32,
    pub memory: u64,
    pub spill: u64,
}

/// The memory that is not for broadcasts, in one share for each slot.
pub(super) struct Shares {
    free: Semaphore,
    slots: u32,
    pub bytes_each: u64,
}

impl Budget {
    pub(super) fn for_broadcasts(self) -> u64 {
        self.memory / 8
    }

    pub(super) fn shares(self) -> Shares {
        let slots = self.slots.max(1);
        let bytes_each = (self.memory - self.for_broadcasts()) / u64::from(slots);
        Shares { free: Semaphore::new(PERMITS as usize), slots, bytes_each }
    }
}

impl Shares {
    /// A task's bytes, which are its own until the permit is dropped.
    pub(super) async fn take(
        &self,
        leanness: Leanness,
    ) -> Result<(u64, Option<SemaphorePermit<'_>>), Failure> {
        if leanness != Leanness::Alone || self.slots == 1 {
            return Ok((self.bytes_each, self.free.acquire().await.ok()));
        }
        let taken = self.free.acquire_many(PERMITS);
        let waited = |_| {
            ErrorClass::Transient
                .because("a task needs all of its worker's memory, and others do not end")
        };
        let permit = tokio::time::timeout(PATIENCE, taken).await.map_err(waited)?;
        Ok((self.bytes_each * u64::from(self.slots), permit.ok()))
    }
}

/// The shuffle's share of a task's memory.
pub(super) struct ShuffleMemory(MemoryReservation);

impl ShuffleMemory {
    pub(super) fn boxed(name: &str, context: &TaskContext) -> Box<dyn Reservation> {
        let consumer = MemoryConsumer::new(name).with_can_spill(true);
        Box::new(Self(consumer.register(context.memory_pool())))
    }
}

impl Reservation for ShuffleMemory {
    fn try_resize(&mut self, bytes: usize) -> bool {
        self.0.try_resize(bytes).is_ok()
    }
}

pub(super) struct Spills(pub SpillSpace);

impl TempFileFactory for Spills {
    fn create_temp_file(&self, _: &str) -> Result<Arc<dyn execution::SpillFile>> {
        Ok(Arc::new(Spill(Arc::new(self.0.file()?))))
    }
}

#[derive(Clone)]
struct Spill(Arc<SpillFile>);

impl execution::SpillFile for Spill {
    fn size(&self) -> Option<u64> {
        Some(self.0.size())
    }

    fn read_stream(&self) -> Result<Pin<Box<dyn Stream<Item = Result<Bytes>> + Send>>> {
        let (file, mut offset) = (self.0.clone(), 0);
        Ok(Box::pin(stream::iter(std::iter::from_fn(move || {
            let (start, length) = (offset, (file.size() - offset).min(READ_BYTES as u64));
            offset += length;
            (length > 0).then(|| Ok(file.read(start, length as usize)?.into()))
        }))))
    }

    fn open_writer(&self) -> Result<Box<dyn SpillWriter>> {
        Ok(Box::new(self.clone()))
    }
}

impl Write for Spill {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.append(bytes).map(|_| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl SpillWriter for Spill {
    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}
