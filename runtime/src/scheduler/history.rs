//! The jobs that have ended, and for how long they are kept.

use std::time::{Duration, SystemTime};

use batchctl_bus::JobId;

use super::{Effect, Scheduler};
use crate::{JobDetail, JobLog, JobStatus};

/// Which ended jobs a coordinator keeps. A job's key is forgotten with it.
#[derive(Debug, Clone, Copy)]
pub struct Retention {
    pub jobs: usize,
    /// Since the job ended.
    pub age: Option<Duration>,
}

impl Default for Retention {
    fn default() -> Self {
        Self { jobs: 1000, age: None }
    }
}

/// Whatever the retention, its client is to hear how a job ended.
const GRACE: Duration = Duration::from_secs(10);

/// In all timelines, at 32 bytes each. Older jobs keep their figures.
const MAX_ATTEMPTS: usize = 2_000_000;

#[derive(Clone)]
pub(super) struct Past {
    pub status: JobStatus,
    /// Tells a rerun under the same key from another job.
    pub spec_hash: String,
    pub log: JobLog,
    pub detail: JobDetail,
}

impl Past {
    /// Since the Unix epoch, and at most a second late.
    fn ended(&self) -> Duration {
        let submitted = humantime::parse_rfc3339(&self.status.submitted_at).ok();
        let submitted = submitted.and_then(|it| it.duration_since(SystemTime::UNIX_EPOCH).ok());
        submitted.unwrap_or_default() + Duration::from_millis(self.status.elapsed_ms + 1000)
    }
}

impl Scheduler {
    pub(super) fn past(&self, id: JobId) -> Option<&Past> {
        self.past.iter().rfind(|past| past.status.id == id)
    }

    pub(super) fn trim_history(&mut self) {
        let mut attempts = 0;
        for timeline in self.past.iter_mut().rev().map(|past| &mut past.detail.timeline) {
            attempts += timeline.attempts.len();
            if attempts > MAX_ATTEMPTS {
                timeline.omitted += std::mem::take(&mut timeline.attempts).len() as u64;
            }
        }
        while let Some(oldest) = self.past.front() {
            let age = self.now.saturating_sub(oldest.ended());
            let is_over = self.past.len() > self.retention.jobs
                || self.retention.age.is_some_and(|most| age > most);
            if !is_over || age < GRACE {
                return;
            }
            self.effects.extend(self.past.pop_front().map(|past| Effect::Forget(past.status.id)));
        }
    }
}
