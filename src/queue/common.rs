//! What a work queue, a stream and a delay wheel all have.

use super::consumers::ConsumerSet;
use super::deduplication::{IdCache, Novelty};
use super::spec::arguments::Settings;
use super::turn::Turn;
use crate::journal::{LaneId, Lanes};
use crate::message::{Entry, Millis};
use crate::metrics::{DropReason, Drops};

#[derive(Clone, Copy, PartialEq)]
pub enum Admission {
    Taken,
    /// Confirmed and dropped.
    Duplicate,
    Refused,
    /// Refused, but stored to be dead-lettered.
    DeadLettered,
}

impl Admission {
    pub fn is_refused(self) -> bool {
        matches!(self, Self::Refused | Self::DeadLettered)
    }

    pub fn is_stored(self) -> bool {
        matches!(self, Self::Taken | Self::DeadLettered)
    }
}

/// Whether the message's source keeps it if it is refused: an operator has redriven it, or it comes with the time at
/// which it was due here.
pub fn is_offered_again(entry: &Entry<'_>) -> bool {
    entry.is_redriven() || entry.message().due.is_some()
}

pub struct Common<C> {
    pub settings: Settings,
    pub consumers: ConsumerSet<C>,
    /// How many messages have been given out, and await a settlement.
    pub unacked: u64,
    /// What has been dropped since the caller last took this.
    pub drops: Option<Box<Drops>>,
    /// Reading it may wait for the disk, so the caller provides it: see [`Common::lacks_id_cache`].
    pub id_cache: Option<Box<IdCache>>,
    /// Whether the cache has been given the current settings.
    is_configured: bool,
    pub(super) last_used: Millis,
}

impl<C> Common<C> {
    pub fn new(settings: Settings, now: Millis) -> Self {
        let consumers = ConsumerSet::default();
        Self { settings, consumers, unacked: 0, drops: None, id_cache: None, is_configured: false, last_used: now }
    }

    pub(super) fn configure(&mut self, settings: Settings) {
        self.settings = Settings { excess: self.settings.excess.take(), ..settings };
        self.is_configured = false;
    }

    /// Whether the stored ids must be read before the rules run.
    #[inline]
    pub fn lacks_id_cache(&self, now: Millis) -> bool {
        self.settings.deduplication.is_some()
            && self.id_cache.as_ref().is_none_or(|cache| cache.reread_at.is_some_and(|due| due <= now))
    }

    /// Has the cache read again from its lane, which has no ids of transient messages.
    pub(super) fn forget_transient_ids(&mut self) {
        (self.id_cache, self.is_configured) = (None, false);
    }

    #[inline]
    pub(super) fn advance_clock(&mut self, turn: &mut Turn<'_, C>) {
        if !self.is_configured {
            self.configure_id_cache(&mut turn.lanes);
        }
        if let Some(cache) = &mut self.id_cache {
            cache.forget_old(&mut turn.lanes, turn.now);
        }
    }

    #[cold]
    fn configure_id_cache(&mut self, lanes: &mut Lanes<'_>) {
        self.is_configured = true;
        match self.settings.deduplication.as_deref() {
            Some(settings) => self.id_cache.get_or_insert_default().settings = settings.clone(),
            None => {
                self.id_cache = None;
                lanes.settle(IdCache::LANE, 0..u64::MAX, 0);
            }
        }
    }

    /// Decides about a message for `lane`, given what the queue's limits alone would make of it. Its id is remembered
    /// if it is taken, and the caller then has the cache [store](IdCache::store) it.
    pub(super) fn admit(
        &mut self,
        turn: &mut Turn<'_, C>,
        lane: LaneId,
        entry: &Entry<'_>,
        by_limits: Admission,
    ) -> Admission {
        let admission = match self.id_cache.as_deref_mut().map(|cache| (cache.screen(entry), cache)) {
            Some((Novelty::Duplicate, cache)) => {
                cache.duplicates += 1;
                turn.note_duplicate(entry);
                Admission::Duplicate
            }
            Some((Novelty::Refused, _)) => Admission::Refused,
            Some((Novelty::New(Some(id)), cache)) if by_limits == Admission::Taken => {
                cache.remember(id, turn.now, lane.durable());
                Admission::Taken
            }
            Some((Novelty::New(_), _)) | None => by_limits,
        };
        // What the broker itself has brought stays where it was, or is counted there.
        if admission == Admission::Refused && !is_offered_again(entry) && !entry.message().moved {
            self.count_drops(turn.now, DropReason::Refused, 1);
        }
        admission
    }

    /// Whether there would be no room for the message's id, if this many others came first with ids of their own.
    pub(super) fn lacks_room_for_id(&self, entry: &Entry<'_>, coming: u64) -> bool {
        self.id_cache.as_deref().is_some_and(|cache| match cache.screen(entry) {
            Novelty::Refused => true,
            Novelty::New(Some(_)) => cache.refuses_at(cache.len() + coming),
            Novelty::New(None) | Novelty::Duplicate => false,
        })
    }

    pub(super) fn store_ids(&mut self, turn: &mut Turn<'_, C>) {
        if let Some(cache) = &mut self.id_cache {
            cache.store(|ids| turn.lanes.append(IdCache::LANE, ids, turn.now, 0));
        }
    }

    pub fn count_drops(&mut self, now: Millis, reason: DropReason, count: u64) {
        if count > 0 {
            self.drops.get_or_insert_default().add(now, reason, count);
        }
    }

    /// Counts as use, for `x-expires`.
    pub fn touch(&mut self, now: Millis) {
        self.last_used = now;
    }
}
