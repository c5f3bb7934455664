//! A read is a fixed stream of bytes over sealed attempts. Any range of it can be asked for
//! any number of times, so the reader alone keeps the credit and a retry needs no state.

use std::collections::HashMap;
use std::ops::Range;
use std::time::Instant;

use batchctl_bus::AttemptId;

use super::attempt::{Attempt, Place};
use super::disk::ExtentReader;
use crate::protocol::{Selection, Size};

pub(super) struct Read {
    /// Each block's attempt, its index there, and where it ends in the stream.
    blocks: Vec<(AttemptId, usize, u64)>,
    pub size: Size,
    pub last_used: Instant,
}

impl Read {
    /// Fails with the attempts that are not sealed here.
    pub(super) fn new(
        selection: &Selection,
        attempts: &HashMap<AttemptId, Attempt>,
    ) -> Result<Self, Vec<AttemptId>> {
        let mut read =
            Self { blocks: Vec::new(), size: Size::default(), last_used: Instant::now() };
        let (mut missing, mut end) = (Vec::new(), 0);
        for id in selection.accepted.iter().map(|accepted| accepted.attempt) {
            let selected = attempts
                .get(&id)
                .and_then(|attempt| Some((attempt, attempt.select(&selection.partitions)?)));
            let Some((attempt, (indices, size))) = selected else {
                missing.push(id);
                continue;
            };
            read.size += size;
            for index in indices {
                end += u64::from(attempt.blocks[index].length);
                read.blocks.push((id, index, end));
            }
        }
        if missing.is_empty() { Ok(read) } else { Err(missing) }
    }

    /// Copies a range of the stream. Fails with an attempt that cannot be read.
    pub(super) fn copy(
        &self,
        bytes: Range<u64>,
        attempts: &HashMap<AttemptId, Attempt>,
    ) -> Result<Vec<u8>, AttemptId> {
        let wanted = bytes.end.min(self.size.bytes).saturating_sub(bytes.start) as usize;
        // The envelope is appended in place.
        let mut body = Vec::with_capacity(wanted + 256);
        let mut files = ExtentReader::default();
        let first = self.blocks.partition_point(|(_, _, end)| *end <= bytes.start);
        for &(id, index, end) in &self.blocks[first..] {
            let filled = body.len();
            if filled == wanted {
                break;
            }
            let block =
                attempts.get(&id).and_then(|attempt| attempt.blocks.get(index)).ok_or(id)?;
            let left = (end - bytes.start) as usize - filled;
            let (skip, take) = (block.length as usize - left, left.min(wanted - filled));
            match &block.place {
                Place::Memory(frame) => body.extend_from_slice(&frame[skip..skip + take]),
                Place::Disk(extent) => {
                    body.resize(filled + take, 0);
                    files.read(extent, skip, &mut body[filled..]).map_err(|error| {
                        tracing::warn!(attempt = %id, %error, "cannot read a segment");
                        id
                    })?;
                }
            }
        }
        Ok(body)
    }
}
