//! Large bodies that several queues hold, stored once.
//!
//! In RAM such a body is one buffer, which is recognised by its address. The first queue to write it to a segment puts
//! it in a lane of the journal's own, and each queue's page holds a [`Reference`] in its place. That lane is paged,
//! compacted and checkpointed like any other. Each segment lists the bodies that it refers to, and a checkpoint
//! settles those that no segment lists.

use std::io::{self, ErrorKind};
use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::engine::Engine;
use super::pager::Unwritten;
use super::segment::{Reader, Reference, Segment};
use super::store::Shelf;
use super::{Id, IdSet, Journal, LaneId, Store};
use crate::message::{Body, Entry, Message, Stamp};

/// No queue has this id.
pub const SHELF: Id = 0;
const LANE: LaneId = LaneId::new(0, true);

/// A buffer's start and length. While the buffer is alive, nothing else has both.
pub type Address = (usize, usize);

pub fn address(body: &Bytes) -> Address {
    (body.as_ptr().addr(), body.len())
}

#[derive(Default)]
pub struct Bodies {
    index: Arc<Mutex<Index>>,
    /// Shared from taking a reference until its segment is listed, and exclusive while unlisted bodies are settled.
    pub referring: RwLock<()>,
}

/// The shared bodies that are in RAM.
#[derive(Default)]
struct Index {
    by_address: foldhash::HashMap<Address, Slot>,
    by_id: foldhash::HashMap<u64, Address>,
    by_checksum: foldhash::HashMap<u32, Address>,
}

#[derive(Default)]
struct Slot {
    owner: Weak<Owner>,
    stored: Option<Reference>,
    /// Known once the body has been interned.
    checksum: Option<u32>,
}

/// Takes its body out of the index when the last queue or socket lets go of it.
struct Owner {
    body: Bytes,
    index: Arc<Mutex<Index>>,
}

struct Handle(Arc<Owner>);

impl AsRef<[u8]> for Handle {
    fn as_ref(&self) -> &[u8] {
        &self.0.body
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        let (index, address) = (&mut *self.index.lock(), address(&self.body));
        // The same buffer may have been shared anew since this owner's count reached zero.
        if index.by_address.get(&address).is_some_and(|slot| slot.owner.strong_count() == 0) {
            index.set_stored(address, None);
            let checksum = index.by_address.remove(&address).and_then(|slot| slot.checksum);
            if let Some(checksum) = checksum.filter(|checksum| index.by_checksum.get(checksum) == Some(&address)) {
                index.by_checksum.remove(&checksum);
            }
        }
    }
}

impl Index {
    fn set_stored(&mut self, address: Address, stored: Option<Reference>) {
        let Some(slot) = self.by_address.get_mut(&address) else { return };
        if let Some(old) = std::mem::replace(&mut slot.stored, stored) {
            self.by_id.remove(&old.id);
        }
        self.by_id.extend(stored.map(|new| (new.id, address)));
    }
}

impl Bodies {
    /// Returns the same buffer, which counts as shared for as long as a clone of the result lives.
    pub fn share(&self, body: Bytes) -> Bytes {
        let mut index = self.index.lock();
        let slot = index.by_address.entry(address(&body)).or_default();
        let owner =
            slot.owner.upgrade().unwrap_or_else(|| Arc::new(Owner { body: body.clone(), index: self.index.clone() }));
        slot.owner = Arc::downgrade(&owner);
        // Dropping `body` may drop an owner, which takes this lock.
        drop(index);
        Bytes::from_owner(Handle(owner))
    }

    /// Like `share`, but returns an equal body that has been interned, if one is in RAM.
    pub fn intern(&self, body: Bytes) -> Bytes {
        let body = self.share(body);
        if self.index.lock().by_address.get(&address(&body)).is_some_and(|slot| slot.checksum.is_some()) {
            return body;
        }
        let checksum = crc32fast::hash(&body);
        let candidate = {
            let index = &mut *self.index.lock();
            let known = index.by_checksum.get(&checksum).and_then(|known| index.by_address.get(known)?.owner.upgrade());
            if known.is_none() {
                index.by_checksum.insert(checksum, address(&body));
                index.by_address.entry(address(&body)).and_modify(|slot| slot.checksum = Some(checksum));
            }
            known
        };
        candidate.filter(|known| known.body == body).map_or(body, |known| Bytes::from_owner(Handle(known)))
    }

    pub fn is_shared(&self, body: &Bytes) -> bool {
        self.index.lock().by_address.contains_key(&address(body))
    }

    fn in_memory(&self, id: u64) -> Option<Bytes> {
        let index = self.index.lock();
        let owner = index.by_address.get(index.by_id.get(&id)?)?.owner.upgrade()?;
        Some(Bytes::from_owner(Handle(owner)))
    }
}

impl Store {
    /// Marks a body that is about to go to several queues. They must be given the result.
    pub fn share(&self, body: Bytes) -> Bytes {
        self.engine.bodies.share(body)
    }

    pub fn is_shared(&self, body: &Bytes) -> bool {
        self.engine.bodies.is_shared(body)
    }
}

impl Journal {
    pub fn is_shared(&self, body: &Bytes) -> bool {
        self.engine.bodies.is_shared(body)
    }

    /// For a shared body from another node, which may arrive several times. Equal bodies become one buffer.
    pub fn intern(&self, body: Bytes) -> Bytes {
        self.engine.bodies.intern(body)
    }

    /// Like [`Store::share`].
    pub fn share(&self, body: Bytes) -> Bytes {
        self.engine.bodies.share(body)
    }

    /// `None` for a body that is not shared, and otherwise where it is stored, if it has been.
    pub fn find_shared(&self, body: &Bytes) -> Option<Option<Reference>> {
        self.engine.bodies.index.lock().by_address.get(&address(body)).map(|slot| slot.stored)
    }

    /// Shares a body among queues that get it at different times, without keeping it in RAM in between. `stored`
    /// remembers it from one call to the next. `read` supplies it unless the journal still has it. It blocks.
    pub fn share_stored(
        &self,
        stored: &mut Option<Reference>,
        read: impl FnOnce() -> io::Result<Bytes>,
    ) -> io::Result<Bytes> {
        let body = match stored.map(|reference| load(&self.engine, reference)).transpose()? {
            Some(Loaded::Body(body)) => body,
            _ => self.share(read()?),
        };
        let _referring = self.engine.bodies.referring.read_recursive();
        *stored = store(&self.engine, &body)?;
        Ok(body)
    }
}

/// `None` until a shared body has been stored.
pub fn shelf(engine: &Engine) -> Option<Arc<Shelf>> {
    engine.shelves.lock().get(&SHELF).cloned()
}

/// Writes `body` to the shared lane unless it is there already. Returns `None` for one that is not shared.
pub fn store(engine: &Engine, body: &Bytes) -> io::Result<Option<Reference>> {
    let stored = || engine.bodies.index.lock().by_address.get(&address(body)).map(|slot| slot.stored);
    if stored().is_none() {
        return Ok(None);
    }
    let shelf = engine.shelf(SHELF);
    let (_writing, known) = (shelf.writing.lock(), stored().flatten());
    let mut lanes = shelf.lock(engine);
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

    let written = unwritten.write(engine, &shelf);
    let mut lanes = shelf.lock(engine);
    let lane = lanes.contents.lane_or_new(LANE);
    lane.forget_pages();
    written.inspect_err(|_| _ = lane.settle(id..id + 1, body.len() as u64))?;
    let segment = lane.segments.back().map_or(0, |last| last.number);
    let offset = before.filter(|&(number, _)| number == segment).map_or(0, |(_, size)| size);
    let reference = Some(Reference { id, segment, offset });
    drop(lanes);
    engine.bodies.index.lock().set_stored(address(body), reference);
    Ok(reference)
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
            engine.bodies.index.lock().set_stored(address(&body), Some(reference));
            return Ok(Loaded::Body(body));
        }
    }
    Ok(Loaded::Settled)
}

fn holder(engine: &Engine, id: u64) -> Option<Segment> {
    let shelf = shelf(engine)?;
    let mut lanes = shelf.lock(engine);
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
pub fn collect(engine: &Engine, shelf: &Arc<Shelf>) {
    let _exclusive = engine.bodies.referring.write();
    let mut unlisted: IdSet = shelf.lock(engine).summary(LANE).live.clone();
    if unlisted.is_empty() {
        return;
    }
    for queue in engine.all_shelves() {
        for segment in queue.lock(engine).contents.lanes.iter().flat_map(|lane| &lane.segments) {
            segment.bodies.ranges().for_each(|ids| _ = unlisted.remove(ids));
        }
    }
    // A backup reads segments that their queues may have dropped. Its end brings on another checkpoint.
    if engine.pins.lock().is_empty() {
        let mut lanes = shelf.lock(engine);
        let lane = lanes.contents.lane_or_new(LANE);
        unlisted.ranges().for_each(|ids| _ = lane.settle(ids, 0));
    }
}
