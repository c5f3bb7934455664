//! What tasks write for their job's users. Only the latest is kept, of an attempt and of a job.

use std::collections::VecDeque;
use std::sync::Arc;

use batchctl_bus::{NodeName, StageId};
use parking_lot::Mutex;
use rkyv::{Archive, Deserialize, Serialize};

const LINE_BYTES: usize = 1000;
const ATTEMPT_LINES: usize = 100;
const JOB_BYTES: usize = 128 << 10;

/// What a line costs besides its text.
const LINE_OVERHEAD: usize = 32;

/// The log of one attempt. It reaches the coordinator when the attempt ends, however that is.
#[derive(Debug, Clone, Default)]
pub struct TaskLog(Arc<Mutex<(VecDeque<String>, u64)>>);

impl TaskLog {
    pub fn write(&self, line: &str) {
        let (lines, dropped) = &mut *self.0.lock();
        lines.push_back(line[..line.floor_char_boundary(LINE_BYTES)].to_owned());
        if lines.len() > ATTEMPT_LINES {
            lines.pop_front();
            *dropped += 1;
        }
    }

    pub(crate) fn take(&self) -> Vec<String> {
        let (lines, dropped) = std::mem::take(&mut *self.0.lock());
        let gap = (dropped > 0).then(|| format!("({dropped} earlier lines were not kept)"));
        gap.into_iter().chain(lines).collect()
    }
}

/// One line of a job's log. Its JSON form is a promise.
#[derive(Debug, Clone, PartialEq, Eq)]
#[derive(Archive, Serialize, Deserialize, serde::Serialize, serde::Deserialize)]
pub struct LogLine {
    pub stage: StageId,
    pub task: u32,
    pub worker: NodeName,
    pub text: String,
}

/// The log of a job, in the order that its attempts ended.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[derive(Archive, Serialize, Deserialize, serde::Serialize, serde::Deserialize)]
pub struct JobLog {
    /// How many earlier lines there were.
    pub dropped: u64,
    pub lines: Vec<LogLine>,
}

impl JobLog {
    pub(crate) fn add(&mut self, lines: Vec<LogLine>) {
        self.lines.extend(lines);
        let mut bytes = 0;
        let last_dropped = self.lines.iter().rposition(|line| {
            bytes += line.text.len() + LINE_OVERHEAD;
            bytes > JOB_BYTES
        });
        self.dropped += self.lines.drain(..last_dropped.map_or(0, |last| last + 1)).len() as u64;
    }
}
