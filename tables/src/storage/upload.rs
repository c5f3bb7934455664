//! Writing a new file from its start to its end.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use batchctl_bus::Progress;
use object_store::buffered;
use tokio::io::AsyncWriteExt;

use super::s3::{Object, RUNTIME, wait};

/// S3 wants parts of at least 5 MiB.
const PART_BYTES: usize = 8 << 20;
const PARTS_AT_ONCE: usize = 2;
const BUFFER_BYTES: usize = 256 << 10;
const WRITE_BEHIND_BYTES: u64 = 16 << 20;

pub(crate) struct Upload {
    sink: BufWriter<Sink>,
    pub written: u64,
}

enum Sink {
    Local(File),
    /// Empty while a request has it, and once it has ended.
    Remote(Option<Box<buffered::BufWriter>>),
}

impl Upload {
    /// Never makes the folder: an attempt that outlives its job must leave nothing.
    pub(crate) fn new(path: &Path) -> io::Result<Self> {
        let sink = match Object::at(path)? {
            Some(Object { store, key, .. }) => {
                let writer = buffered::BufWriter::with_capacity(store, key, PART_BYTES);
                Sink::Remote(Some(writer.with_max_concurrency(PARTS_AT_ONCE).into()))
            }
            None => Sink::Local(File::create_new(path)?),
        };
        Ok(Self { sink: BufWriter::with_capacity(BUFFER_BYTES, sink), written: 0 })
    }

    /// Gives its size, once it is safely stored.
    pub(crate) fn finish(mut self) -> io::Result<u64> {
        self.sink.flush()?;
        match self.sink.get_mut() {
            Sink::Local(file) => file.sync_all()?,
            Sink::Remote(writer) => {
                let mut writer = writer.take().ok_or(io::ErrorKind::BrokenPipe)?;
                wait(async move { writer.shutdown().await })?;
            }
        }
        Ok(self.written)
    }
}

/// Has the disk work while the task does, and frees the pages that it has stored for the next bytes.
fn write_behind(_file: &File) {
    #[cfg(target_os = "linux")]
    rustix::fs::fadvise(_file, 0, None, rustix::fs::Advice::DontNeed).ok();
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (before, taken) = (self.written, self.sink.write(bytes)?);
        self.written += taken as u64;
        Progress::note();
        if let Sink::Local(file) = self.sink.get_ref()
            && self.written / WRITE_BEHIND_BYTES > before / WRITE_BEHIND_BYTES
        {
            write_behind(file);
        }
        Ok(taken)
    }

    /// Nobody reads the file before it is finished.
    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Write for Sink {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let slot = match self {
            Self::Local(file) => return file.write(bytes),
            Self::Remote(slot) => slot,
        };
        let (mut writer, owned) = (slot.take().ok_or(io::ErrorKind::BrokenPipe)?, bytes.to_vec());
        let (put, writer) = wait(async move { Ok((writer.put(owned.into()).await, writer)) })?;
        *slot = Some(writer);
        put.map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// S3 charges for the parts of an upload until it is aborted.
impl Drop for Sink {
    fn drop(&mut self) {
        if let Self::Remote(slot) = self
            && let Some(mut writer) = slot.take()
        {
            RUNTIME.spawn(async move { writer.abort().await });
        }
    }
}
