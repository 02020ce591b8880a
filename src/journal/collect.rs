//! Frees disk space: drops segments that are settled, and rewrites those that mostly are.

use std::sync::Arc;

use super::engine::Engine;
use super::error::Failure;
use super::ids::IdSet;
use super::lane::LaneId;
use super::pager::keep_aside;
use super::pages;
use super::queue_store::QueueStore;
use super::segment::Segment;

/// Neighbouring segments whose live messages are to be copied into a new one.
struct Rewrite {
    lane: LaneId,
    segments: Vec<Segment>,
    live: IdSet,
    /// About how large the copy will be.
    size: u64,
}

/// Takes the segments without a live message off the queue store's lists, and adds them to `settled`.
pub fn drop_settled(engine: &Engine, queue_store: &Arc<QueueStore>, settled: &mut Vec<u64>) {
    let _writing = queue_store.writing.lock();
    let mut lanes = queue_store.lock(engine);
    // Whatever changes from here on puts the queue store on the next checkpoint's list.
    lanes.contents.dirty = false;
    for lane in &mut lanes.contents.lanes {
        lane.segments.retain(|segment| {
            let live = lane.summary.live.overlaps(segment.ids.clone());
            settled.extend((!live).then_some(segment.number));
            live
        });
    }
}

/// Copies the live messages out of sparse and suspect segments, and adds those to `replaced`.
pub fn rewrite(engine: &Engine, queue_store: &Arc<QueueStore>, replaced: &mut Vec<u64>) -> Result<(), Failure> {
    for rewrite in plan(engine, queue_store) {
        let numbers: Vec<_> = rewrite.segments.iter().map(|segment| segment.number).collect();
        let needed = rewrite.segments.iter().any(|segment| segment.suspect);
        match rewrite.run(engine, queue_store) {
            Ok(()) => replaced.extend(numbers),
            // On a full disk, the checkpoint that frees the log matters more.
            Err(Failure::Retry(error)) if !needed => {
                tracing::warn!(%error, queue = queue_store.label(), "cannot rewrite a segment");
            }
            Err(failure) => return Err(failure),
        }
    }
    Ok(())
}

fn plan(engine: &Engine, queue_store: &Arc<QueueStore>) -> Vec<Rewrite> {
    let _writing = queue_store.writing.lock();
    let mut lanes = queue_store.lock(engine);
    let (mut rewrites, mut look_again) = (Vec::<Rewrite>::new(), false);
    for lane in &mut lanes.contents.lanes {
        let (id, all_live) = (lane.summary.id, &lane.summary.live);
        let mut follows_rewrite = false;
        for segment in &mut lane.segments {
            let live = all_live.count_within(segment.ids.clone());
            let sparse = live <= segment.messages / 2 && segment.weight() > engine.sizes.inline as u64;
            // One that is being drained will soon be free without any copying.
            let stalled = std::mem::replace(&mut segment.live_before, live) == live;
            look_again |= sparse && !stalled;
            let chosen = sparse && stalled || segment.suspect;
            if chosen {
                segment.open = false;
                let size = segment.weight() / segment.messages.max(1) * live;
                if !follows_rewrite || rewrites.last().is_none_or(|last| last.size + size > engine.sizes.segment) {
                    rewrites.push(Rewrite { lane: id, segments: Vec::new(), live: IdSet::default(), size: 0 });
                }
                if let Some(rewrite) = rewrites.last_mut() {
                    all_live.within(segment.ids.clone()).for_each(|ids| rewrite.live.insert(ids));
                    rewrite.segments.push(segment.clone());
                    rewrite.size += size;
                }
            }
            follows_rewrite = chosen;
        }
    }
    if look_again {
        lanes.mark_dirty();
        engine.collect_soon();
    }
    rewrites
}

impl Rewrite {
    fn run(self, engine: &Engine, queue_store: &Arc<QueueStore>) -> Result<(), Failure> {
        let mut writer = pages::Writer::new(engine, queue_store.id, self.lane, None);
        let mut lost = Vec::new();
        for segment in &self.segments {
            let missing = pages::read_all(engine, segment, &self.live, |page| writer.add(page, &self.live))?;
            if segment.suspect && !missing.ids.is_empty() {
                return Err(Failure::Fatal(std::io::Error::other(
                    "a failed sync has cost pages that only the log has",
                )));
            }
            lost.extend(missing.ids.ranges().map(|ids| (ids, missing.segment)));
        }
        let mut copies = writer.finish()?;
        copies.iter_mut().for_each(|copy| copy.open = false);
        lost.iter().for_each(|(_, number)| keep_aside(engine, *number));

        let mut lanes = queue_store.lock(engine);
        let still_listed = |listed: &Segment| self.segments.iter().any(|old| old.number == listed.number);
        if !lanes.contents.lane(self.lane).is_some_and(|lane| lane.segments.iter().any(still_listed)) {
            // The store has been cleared meanwhile.
            engine.changes.lock().settled.extend(copies.iter().map(|copy| copy.number));
            return Ok(());
        }
        lost.into_iter().for_each(|(ids, number)| lanes.lose(self.lane, ids, Some(number)));
        let listed = &mut lanes.contents.lane_or_new(self.lane).segments;
        listed.retain(|segment| self.segments.iter().all(|old| old.number != segment.number));
        for copy in copies {
            listed.insert(listed.partition_point(|segment| segment.ids.start < copy.ids.start), copy);
        }
        Ok(())
    }
}
