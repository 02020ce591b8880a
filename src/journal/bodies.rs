//! The large bodies in RAM that several queues hold. Each is one buffer, which is recognised by its address.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use parking_lot::{Mutex, RwLock};

use super::ids::IdSet;
use super::segment::Reference;
use crate::resources::bulk_work;

/// At most this many stored bodies can be found again by their content.
const MOST_CHECKSUMS: usize = 50_000;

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
    /// Where interned bodies have been stored, whether or not they are still in RAM.
    stored_by_checksum: foldhash::HashMap<u32, Reference>,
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
        let checksum = bulk_work(body.len(), || crc32fast::hash(&body));
        let candidate = {
            let index = &mut *self.index.lock();
            let known = index.by_checksum.get(&checksum).and_then(|known| index.by_address.get(known)?.owner.upgrade());
            if known.is_none() {
                index.by_checksum.insert(checksum, address(&body));
                index.by_address.entry(address(&body)).and_modify(|slot| slot.checksum = Some(checksum));
            }
            known
        };
        candidate
            .filter(|known| bulk_work(body.len(), || known.body == body))
            .map_or(body, |known| Bytes::from_owner(Handle(known)))
    }

    pub fn is_shared(&self, body: &Bytes) -> bool {
        self.index.lock().by_address.contains_key(&address(body))
    }

    /// Where a shared body has been stored.
    pub fn reference(&self, body: &Bytes) -> Option<Reference> {
        self.index.lock().by_address.get(&address(body))?.stored
    }

    pub fn set_reference(&self, body: &Bytes, reference: Option<Reference>) {
        let index = &mut *self.index.lock();
        index.set_stored(address(body), reference);
        if index.stored_by_checksum.len() < MOST_CHECKSUMS {
            let checksum = index.by_address.get(&address(body)).and_then(|slot| slot.checksum);
            index.stored_by_checksum.extend(checksum.zip(reference));
        }
    }

    /// Where a body with the same checksum as this interned one has been stored.
    pub fn stored_alike(&self, body: &Bytes) -> Option<Reference> {
        let index = self.index.lock();
        index.stored_by_checksum.get(&index.by_address.get(&address(body))?.checksum?).copied()
    }

    pub fn forget_stored(&self, ids: &IdSet) {
        let stored = &mut self.index.lock().stored_by_checksum;
        stored.retain(|_, reference| !ids.contains(reference.id));
        stored.shrink_to(2 * stored.len());
    }

    pub fn in_memory(&self, id: u64) -> Option<Bytes> {
        let index = self.index.lock();
        let owner = index.by_address.get(index.by_id.get(&id)?)?.owner.upgrade()?;
        Some(Bytes::from_owner(Handle(owner)))
    }
}
