//! The pages that the journal holds of one unfinished job, and when to compact them.

use batchctl_bus::JobId;

use super::page::Page;
use crate::scheduler::{Record, compact};

/// Reading a page costs as much as reading this many more bytes of one.
const PAGE_OVERHEAD: u64 = 1024;

#[derive(Default)]
pub(super) struct Backlog {
    /// As stored. Compaction replays these, so it holds exactly what a new leader would find.
    pages: Vec<Vec<u8>>,
    pub bytes: u64,
    /// The bytes that compaction is known not to shrink.
    settled: u64,
    /// The cost of the other pages.
    growth: u64,
    /// Its commit is decided, so it is neither compacted nor failed for its size.
    pub is_committing: bool,
    /// It did not fit. What is stored stays a prefix of its records, so only its end may follow.
    pub has_overflowed: bool,
}

impl Backlog {
    /// `content` is `page`, encoded.
    pub(super) fn add(&mut self, page: &Page, content: Vec<u8>) {
        let bytes = content.len() as u64;
        self.bytes += bytes;
        match page.has(|it| matches!(it, Record::Submitted { .. } | Record::Pinned { .. })) {
            true => self.settled += bytes,
            false => self.growth += bytes + PAGE_OVERHEAD,
        }
        self.is_committing |= page.has(|it| matches!(it, Record::Committing { .. }));
        if !page.records.is_empty() {
            self.pages.push(content);
        }
    }

    /// Waiting until the pages have doubled keeps the work in proportion to what is written.
    pub(super) fn has_doubled(&self, least_growth: u64) -> bool {
        self.can_compact() && self.growth > self.settled.max(least_growth)
    }

    /// For a job that is about to outgrow its share of the store.
    pub(super) fn may_shrink(&self) -> bool {
        self.can_compact() && self.growth > self.settled / 4
    }

    fn can_compact(&self) -> bool {
        !self.is_committing && !self.has_overflowed
    }

    /// One page that stands for all, unless the job is ending. This computes, so it may block.
    pub(super) fn compacted(&mut self, job: JobId, epoch: u64) -> Option<(Page, Vec<u8>)> {
        (self.settled, self.growth) = (self.bytes, 0);
        let mut is_whole = true;
        let pages = self.pages.iter().map(|content| Page::decode(content).ok());
        let pages = pages.inspect(|page| is_whole &= page.is_some()).flatten();
        let records = compact(job, pages.flat_map(|page| page.records))?;
        let page = Page::new(epoch, records);
        let content = page.encode();
        is_whole.then_some((page, content))
    }
}
