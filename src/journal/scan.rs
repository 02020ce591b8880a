//! Reads a lane from a place of one's own. Pages from disk stay out of the lane, so readers do not evict each other's.
//! The store is locked only to share pages that are in RAM, and once for each segment.

use std::io;
use std::task::{Context, Poll};

use super::lane::{LaneId, Read};
use super::pages;
use super::segment::Segment;
use super::store::Store;
use crate::message::Entries;

/// About how much one step brings.
const STEP: usize = 384 * 1024;

pub struct Scan {
    store: Store,
    lane: LaneId,
    /// As it was when it was looked up, with a bookmark of this reader's.
    segment: Option<Segment>,
}

pub enum Located {
    /// The first of them holds the id.
    Pages(Vec<Entries>),
    GoneUntil(u64),
    OnDisk,
}

impl Scan {
    pub fn new(Store { engine, queue_store }: &Store, lane: LaneId) -> Self {
        Self { store: Store { engine: engine.clone(), queue_store: queue_store.clone() }, lane, segment: None }
    }

    pub fn locate(&mut self, id: u64) -> Located {
        if self.segment.as_ref().is_some_and(|segment| segment.ids.contains(&id)) {
            return Located::OnDisk;
        }
        let mut lanes = self.store.lock();
        let summary = lanes.summary(self.lane);
        let live = summary.live.within(id..u64::MAX).next().map_or(summary.next, |ids| ids.start);
        if live > id {
            return Located::GoneUntil(live);
        }
        lanes.contents.note_read();
        let lane = lanes.contents.lane_or_new(self.lane);
        if !lane.is_only_on_disk(id) {
            return Located::Pages(lane.share_pages(id, STEP));
        }
        let earlier = std::mem::replace(&mut self.segment, lane.segment_from(id).cloned());
        if let Some((segment, earlier)) =
            self.segment.as_mut().zip(earlier).filter(|(new, old)| new.number == old.number)
        {
            segment.bookmark = earlier.bookmark;
        }
        Located::OnDisk
    }

    /// After [`Located::OnDisk`]. It blocks. Returns no pages if the file has gone, is damaged or cannot be read.
    pub fn read(&mut self, id: u64) -> Vec<Entries> {
        let mut pages = Vec::new();
        // The pager meets the same fault, and reports it.
        _ = self.read_into(id, &mut pages);
        self.segment.take_if(|_| pages.is_empty());
        pages
    }

    fn read_into(&mut self, id: u64, pages: &mut Vec<Entries>) -> io::Result<()> {
        let Some(segment) = &mut self.segment else { return Ok(()) };
        let (mut reader, mut size) = (pages::Reader::open(&self.store.engine, segment, id)?, 0);
        let mut bookmark = (id, 0);
        while size < STEP
            && let Some((ids, page)) = reader.next(|ids| ids.end > id)?
            && ids.start <= bookmark.0
        {
            (size, bookmark) = (size + page.size(), (ids.end, reader.offset));
            pages.push(page);
        }
        drop(reader);
        segment.bookmark = bookmark;
        Ok(())
    }

    /// For when [`Scan::read`] has found nothing. The pager knows damage from a file that was rewritten, and tries again.
    pub fn poll_pager(&self, id: u64, context: &mut Context<'_>) -> Poll<Located> {
        let mut lanes = self.store.lock();
        match lanes.read(self.lane, id) {
            Read::Page(page) => Poll::Ready(Located::Pages(vec![page])),
            Read::GoneUntil(next) => Poll::Ready(Located::GoneUntil(next)),
            Read::Loading => {
                lanes.wake_on_load(context.waker());
                Poll::Pending
            }
        }
    }
}
