//! Deduplication: the ids that a queue has accepted within its window.
//!
//! Those of stored messages are stored too, in a lane of their own and in the same atomic record. So they are
//! replicated, copied and recovered as messages are, and are settled when the window has passed.

use std::collections::VecDeque;
use std::io;

use sha2::{Digest, Sha256};

use super::spec::arguments::{Deduplication, IdSource};
use super::spec::mqtt::PUBLISH_ID;
use crate::journal::{LaneId, Lanes};
use crate::message::{Body, Entry, Format, LARGE_BODY, Message, Millis};

/// Half of an id's SHA-256, which no other id will share by chance or by design.
pub type Fingerprint = [u8; 16];

/// The timer comes this long after an id has run out, so that it forgets many at once.
const SWEEP: u64 = 1000;
/// How long a disk that has failed a read is left alone.
const REREAD: u64 = 500;

pub enum Novelty {
    /// With the id to remember, unless it has none.
    New(Option<Fingerprint>),
    Duplicate,
    /// Its id is new and there is no room for another, or the ids that could not be read may include it.
    Refused,
}

/// Ids that came in one millisecond.
struct Cohort {
    time: Millis,
    count: usize,
    /// They and all earlier ones are in the lane before this.
    end: u64,
}

#[derive(Default)]
pub struct IdCache {
    pub settings: Deduplication,
    known: foldhash::HashSet<Fingerprint>,
    order: VecDeque<Fingerprint>,
    cohorts: VecDeque<Cohort>,
    unstored: Vec<Fingerprint>,
    pub duplicates: u64,
    /// When to read the stored ids again, if the disk has failed to give them all.
    pub reread_at: Option<Millis>,
}

fn by_message_id(message: &Message<'_>) -> Option<Fingerprint> {
    let id = message.message_id().filter(|id| !id.is_empty() && !message.moved)?;
    Sha256::digest(id).first_chunk().copied()
}

/// An AMQP client may pass the header on with another message, so the key and the body count too.
#[inline]
fn by_publish_id(message: &Message<'_>) -> Option<Fingerprint> {
    if message.properties.len() < PUBLISH_ID.len() || message.moved || message.format != Format::Amqp091 {
        return None;
    }
    let id = message.text_header(PUBLISH_ID)?;
    let body = crc32fast::hash(message.body.bytes()).to_le_bytes();
    Sha256::new_with_prefix(id).chain_update(body).chain_update(message.routing_key).finalize().first_chunk().copied()
}

impl IdCache {
    pub const LANE: LaneId = LaneId::MESSAGE_IDS;

    /// Reads the stored ids. It waits for the disk, and until that has given them all, no new id is accepted.
    pub fn read(&mut self, lanes: &mut Lanes<'_>, now: Millis) -> io::Result<()> {
        *self = Self { settings: self.settings.clone(), duplicates: self.duplicates, ..Self::default() };
        lanes.read_all(Self::LANE, |entry| self.recover(entry)).inspect_err(|_| self.reread_at = Some(now.plus(REREAD)))
    }

    /// Takes up one of the entries in [`IdCache::LANE`]. They come in order.
    fn recover(&mut self, entry: &Entry<'_>) {
        let (ids, _) = entry.message().body.bytes().as_chunks();
        ids.iter().for_each(|&id| self.remember(id, entry.stamp().time(), false));
        self.stored_until(entry.id() + 1);
    }

    pub fn len(&self) -> u64 {
        self.known.len() as u64
    }

    #[inline]
    pub fn screen(&self, entry: &Entry<'_>) -> Novelty {
        let id = match self.settings.source {
            IdSource::MessageId => by_message_id(&entry.message()),
            IdSource::PublishId if entry.persistent() => by_publish_id(&entry.message()),
            IdSource::PublishId => None,
        };
        match id {
            Some(id) if self.known.contains(&id) => Novelty::Duplicate,
            Some(_) if self.refuses_at(self.len()) => Novelty::Refused,
            id => Novelty::New(id),
        }
    }

    /// Whether a new id is refused when there are so many.
    pub fn refuses_at(&self, count: u64) -> bool {
        self.reread_at.is_some() || self.settings.source == IdSource::MessageId && count >= self.settings.max_ids
    }

    /// An id must not outlast a restart that its message does not: the publisher's repeat would be dropped.
    pub fn remember(&mut self, id: Fingerprint, time: Millis, durable: bool) {
        if !self.known.insert(id) {
            return;
        }
        self.order.push_back(id);
        self.unstored.extend(durable.then_some(id));
        match self.cohorts.back_mut() {
            Some(last) if last.time >= time => last.count += 1,
            last => {
                let end = last.map_or(0, |last| last.end);
                self.cohorts.push_back(Cohort { time, count: 1, end });
            }
        }
    }

    /// Hands `append` the entries that hold the new ids. It returns each one's id in [`IdCache::LANE`].
    pub fn store(&mut self, mut append: impl FnMut(&Entry<'_>) -> u64) {
        for ids in std::mem::take(&mut self.unstored).chunks(LARGE_BODY / 2 / size_of::<Fingerprint>()) {
            let mut encoded = Vec::new();
            Entry::encode(&Message { body: Body::Borrowed(ids.as_flattened()), ..Message::default() }, &mut encoded);
            self.stored_until(append(&Entry::new(&encoded, None)) + 1);
        }
    }

    fn stored_until(&mut self, end: u64) {
        self.cohorts.back_mut().into_iter().for_each(|last| last.end = end);
    }

    pub fn forget_old(&mut self, lanes: &mut Lanes<'_>, now: Millis) {
        let mut end = None;
        let Deduplication { window, max_ids, source } = self.settings;
        let is_crowded = |ids: usize| source == IdSource::PublishId && ids as u64 > max_ids;
        while let Some(old) =
            self.cohorts.pop_front_if(|first| first.time.plus(window) < now || is_crowded(self.order.len()))
        {
            self.order.drain(..old.count).for_each(|id| _ = self.known.remove(&id));
            end = Some(old.end);
        }
        let Some(end) = end else { return };
        lanes.settle(Self::LANE, 0..end, 0);
        if self.order.len() <= self.order.capacity() / 4 {
            self.known.shrink_to_fit();
            self.order.shrink_to_fit();
            self.cohorts.shrink_to_fit();
        }
    }

    pub fn next_due(&self) -> Option<Millis> {
        self.cohorts.front().map(|first| first.time.plus(self.settings.window + SWEEP))
    }
}
