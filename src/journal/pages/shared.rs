//! The lane of the shared bodies.
//!
//! The first queue to write a shared body to a segment puts it in this lane, and each queue's page holds a [`Reference`]
//! in its place. The lane is paged, compacted and checkpointed like any other. Each segment lists the bodies that it
//! refers to, and a checkpoint settles those that no segment lists.

use std::io::{self, ErrorKind};
use std::sync::Arc;

use bytes::Bytes;

use super::{Reader, Unwritten};
use crate::journal::engine::Engine;
use crate::journal::ids::IdSet;
use crate::journal::lane::LaneId;
use crate::journal::queue_store::{QueueStore, SHARED_BODIES};
use crate::journal::segment::{Reference, Segment};
use crate::message::{Body, Entry, Message, Stamp};

const LANE: LaneId = LaneId::new(0, true);

/// `None` until a shared body has been stored.
pub fn queue_store(engine: &Engine) -> Option<Arc<QueueStore>> {
    engine.queue_stores.lock().get(&SHARED_BODIES).cloned()
}

/// Writes `body` to the shared lane unless it is there already. Returns `None` for one that is not shared.
pub fn store(engine: &Engine, body: &Bytes) -> io::Result<Option<Reference>> {
    if !engine.bodies.is_shared(body) {
        return Ok(None);
    }
    let queue_store = engine.queue_store(SHARED_BODIES);
    let _writing = queue_store.writing.lock();
    let known = engine.bodies.reference(body).or_else(|| find_equal(engine, body));
    let mut lanes = queue_store.lock(engine);
    if known.is_some_and(|known| lanes.summary(LANE).live.contains(known.id)) {
        return Ok(known);
    }
    let (lane, mut head) = (lanes.contents.lane_or_new(LANE), Vec::new());
    let (id, before) = (lane.summary.next, lane.segments.back().map(|last| (last.number, last.size)));
    Entry::encode_apart(&Message { body: Body::Shared(body), ..Message::default() }, &mut head);
    lane.append(&Entry::new(&head, Some(body)), Stamp::default(), 0);
    // The log has the body in the queues' own records.
    lane.unlogged.clear();
    lane.list();
    let unwritten = Unwritten::take(lane);
    drop(lanes);

    let written = unwritten.write(engine, &queue_store);
    let mut lanes = queue_store.lock(engine);
    let lane = lanes.contents.lane_or_new(LANE);
    lane.forget_pages();
    written.inspect_err(|_| _ = lane.settle(id..id + 1, body.len() as u64))?;
    let segment = lane.segments.back().map_or(0, |last| last.number);
    let offset = before.filter(|&(number, _)| number == segment).map_or(0, |(_, size)| size);
    let reference = Some(Reference { id, segment, offset });
    drop(lanes);
    engine.bodies.set_reference(body, reference);
    Ok(reference)
}

/// A snapshot or a move brings a body again for each queue, perhaps long after the last copy has left RAM.
fn find_equal(engine: &Engine, body: &Bytes) -> Option<Reference> {
    let reference = engine.bodies.stored_alike(body)?;
    let is_equal = matches!(load(engine, reference), Ok(Loaded::Body(stored)) if stored == *body);
    is_equal.then_some(reference).inspect(|_| engine.bodies.set_reference(body, Some(reference)))
}

pub enum Loaded {
    Body(Bytes),
    /// Every message that had it is settled.
    Settled,
    /// It cannot be read from the segment with this number.
    Damaged(u64),
}

/// Queues that want a body while another has it in RAM get the same buffer.
pub fn load(engine: &Engine, reference: Reference) -> io::Result<Loaded> {
    let Reference { id, segment: first_segment, offset } = reference;
    if let Some(body) = engine.bodies.in_memory(id) {
        return Ok(Loaded::Body(body));
    }
    let mut failed = None;
    while let Some(mut segment) = holder(engine, id) {
        // If it is in another segment by now, a checkpoint has copied it there during the read.
        if failed.replace(segment.number) == Some(segment.number) {
            return match segment.suspect {
                true => Err(io::Error::other("a body was lost by a failed sync")),
                false => Ok(Loaded::Damaged(segment.number)),
            };
        }
        segment.bookmark = (id, if segment.number == first_segment { offset } else { 0 });
        if let Some(body) = read(engine, &segment, id)? {
            let body = engine.bodies.share(body);
            engine.bodies.set_reference(&body, Some(reference));
            return Ok(Loaded::Body(body));
        }
    }
    Ok(Loaded::Settled)
}

fn holder(engine: &Engine, id: u64) -> Option<Segment> {
    let queue_store = queue_store(engine)?;
    let mut lanes = queue_store.lock(engine);
    let lane = lanes.contents.lane(LANE).filter(|lane| lane.summary.live.contains(id))?;
    lane.segment_from(id).cloned()
}

fn read(engine: &Engine, segment: &Segment, id: u64) -> io::Result<Option<Bytes>> {
    let mut reader = match Reader::open(engine, segment, id) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
        reader => reader?,
    };
    let Some((_, page)) = reader.next(|ids| ids.contains(&id))? else { return Ok(None) };
    Ok(page.iter().find(|entry| entry.id() == id).map(|entry| entry.message().body.to_bytes()))
}

/// Settles the bodies that no segment refers to. The log must be synced before their segments are deleted.
pub fn collect(engine: &Engine, queue_store: &Arc<QueueStore>) {
    let _exclusive = engine.bodies.referring.write();
    let mut unlisted: IdSet = queue_store.lock(engine).summary(LANE).live.clone();
    if unlisted.is_empty() {
        return;
    }
    for queue in engine.all_queue_stores() {
        for segment in queue.lock(engine).contents.lanes.iter().flat_map(|lane| &lane.segments) {
            segment.bodies.ranges().for_each(|ids| _ = unlisted.remove(ids));
        }
    }
    // A backup reads segments that their queues may have dropped. Its end brings on another checkpoint.
    if engine.pins.lock().is_empty() {
        let mut lanes = queue_store.lock(engine);
        let lane = lanes.contents.lane_or_new(LANE);
        unlisted.ranges().for_each(|ids| _ = lane.settle(ids, 0));
        engine.bodies.forget_stored(&unlisted);
    }
}
