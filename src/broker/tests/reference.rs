//! The queue as the manual describes it: a list that is searched anew for every message.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use crate::queue::{Overflow, QueueType, Reason, RetryType, Settings, Settlement};

#[derive(Clone, Debug, Default)]
pub struct Letter {
    pub serial: u64,
    pub size: u64,
    pub priority: u8,
    pub persistent: bool,
    pub ttl: Option<u64>,
    pub arrived: u64,
    pub deliveries: u32,
    pub group: Option<u8>,
    pub message_id: Option<u8>,
}

#[derive(Clone, Debug, Default)]
pub struct Reader {
    pub priority: i64,
    pub prefetch: u16,
    pub no_ack: bool,
    /// When it last went to the back of the line.
    pub turn: u64,
}

/// What can be seen of one step.
#[derive(Debug, Default, PartialEq)]
pub struct Seen {
    /// Serial, consumer, whether redelivered, and delivery count.
    pub delivered: Vec<(u64, Option<u64>, bool, u32)>,
    pub dead: BTreeMap<u64, Reason>,
    pub refused: Vec<u64>,
}

#[derive(Default)]
pub struct Reference {
    pub settings: Settings,
    pub now: u64,
    pub ready: Vec<Letter>,
    pub parked: Vec<Letter>,
    /// With the times at which they are ready again.
    pub retrying: Vec<(Letter, u64)>,
    /// The serial that has each group's turn.
    pub turns: BTreeMap<u8, u64>,
    /// When each was accepted.
    pub message_ids: BTreeMap<u8, u64>,
    pub unacked: BTreeMap<u64, (Letter, Option<u64>)>,
    pub readers: BTreeMap<u64, Reader>,
    pub seen: Seen,
    pub last_tag: u64,
    pub last_turn: u64,
    pub active: Option<u64>,
    pub high_streak: u8,
}

impl Reference {
    pub fn backlog(&self) -> impl Iterator<Item = &Letter> + Clone {
        self.ready.iter().chain(&self.parked)
    }

    pub fn delayed(&self) -> impl Iterator<Item = &Letter> + Clone {
        self.retrying.iter().map(|(letter, _)| letter)
    }

    fn is_quorum(&self) -> bool {
        self.settings.kind == QueueType::Quorum
    }

    fn exceeds<'a>(&self, letters: impl Iterator<Item = &'a Letter> + Clone) -> bool {
        self.settings.max_length.is_some_and(|max| letters.clone().count() as u64 > max)
            || self.settings.max_bytes.is_some_and(|max| letters.map(|letter| letter.size).sum::<u64>() > max)
    }

    fn must_drop(&self) -> bool {
        self.settings.overflow == Overflow::DropHead && self.exceeds(self.ready.iter())
    }

    fn deadline(&self, letter: &Letter) -> u64 {
        letter.ttl.into_iter().chain(self.settings.message_ttl).min().map_or(u64::MAX, |ttl| letter.arrived + ttl)
    }

    /// Parks the head if another of its group has the turn.
    fn parks(&mut self, head: &Letter) -> bool {
        let waits = head.group.is_some_and(|group| *self.turns.entry(group).or_insert(head.serial) != head.serial);
        self.parked.extend(self.ready.extract_if(.., |letter| waits && letter.serial == head.serial));
        waits
    }

    fn leave(&mut self, letter: &Letter) {
        let Some(group) = letter.group.filter(|group| self.turns.get(group) == Some(&letter.serial)) else { return };
        self.turns.remove(&group);
        if let Some(index) = self.parked.iter().position(|next| next.group == letter.group) {
            self.turns.insert(group, self.parked[index].serial);
            self.ready.push(self.parked.remove(index));
        }
    }

    /// What users are promised, however the turns are kept.
    fn assert_in_order(&self, letter: &Letter) {
        let kin = |other: &&Letter| letter.group.is_some() && other.group == letter.group;
        let mut out = self.unacked.values().map(|(other, _)| other).chain(self.delayed()).filter(kin);
        let mut passed = self.backlog().filter(kin).filter(|other| self.rank(other) == self.rank(letter));
        assert!(out.next().is_none() && passed.all(|other| other.serial > letter.serial), "{letter:?} is out of turn");
    }

    fn rank(&self, letter: &Letter) -> u8 {
        if self.is_quorum() { (letter.priority > 4).into() } else { letter.priority.min(self.settings.max_priority) }
    }

    fn shares_turns(&self) -> bool {
        self.is_quorum() && self.ready.iter().any(|letter| self.rank(letter) != self.rank(&self.ready[0]))
    }

    fn head(&self) -> Option<&Letter> {
        let sign = if self.shares_turns() && self.high_streak == 2 { 1 } else { -1 };
        self.ready.iter().min_by_key(|letter| (sign * i32::from(self.rank(letter)), letter.serial))
    }

    fn pop(&mut self) -> Letter {
        let letter = self.head().unwrap().clone();
        self.high_streak = (self.high_streak + u8::from(self.shares_turns())) % 3;
        self.ready.retain(|other| other.serial != letter.serial);
        letter
    }

    fn die(&mut self, letter: &Letter, reason: Reason) {
        self.leave(letter);
        if self.settings.dead_letter_exchange.is_some() {
            self.seen.dead.insert(letter.serial, reason);
        }
    }

    fn held_by(&self, id: u64) -> usize {
        self.unacked.values().filter(|(_, reader)| *reader == Some(id)).count()
    }

    fn has_room(&self, id: u64) -> bool {
        self.readers.get(&id).is_some_and(|one| one.prefetch == 0 || self.held_by(id) < one.prefetch.into())
    }

    pub fn send_to_back(&mut self, id: u64) {
        self.last_turn += 1;
        self.readers.entry(id).and_modify(|reader| reader.turn = self.last_turn);
    }

    /// Moves the single active consumer on if that is due, and returns the one that should be it.
    pub fn elect(&mut self) -> Option<u64> {
        let rank = |reader: &Reader| if self.is_quorum() { reader.priority } else { 0 };
        let best = self.readers.iter().min_by_key(|&(&id, one)| (Reverse(rank(one)), Some(id) != self.active, id));
        let best = best.map(|(&id, _)| id);
        if self.active.is_none_or(|id| !self.readers.contains_key(&id) || self.held_by(id) == 0) {
            self.active = best;
        }
        best
    }

    fn next_reader(&mut self) -> Option<u64> {
        let best = self.elect();
        let allowed = |id| !self.settings.single_active_consumer || (best, self.active) == (Some(id), Some(id));
        let free = self.readers.iter().filter(|&(&id, _)| allowed(id) && self.has_room(id));
        free.min_by_key(|(_, reader)| (Reverse(reader.priority), reader.turn)).map(|(&id, _)| id)
    }

    fn deliver(&mut self, reader: Option<u64>, no_ack: bool) {
        let mut letter = self.pop();
        self.assert_in_order(&letter);
        let counted = self.is_quorum() || self.settings.delivery_limit.is_some() || self.settings.backoff.is_some();
        let count = if counted { letter.deliveries } else { 0 };
        self.seen.delivered.push((letter.serial, reader, letter.deliveries > 0, count));
        letter.deliveries += 1;
        self.last_tag += 1;
        match no_ack {
            true => self.leave(&letter),
            false => _ = self.unacked.insert(self.last_tag, (letter, reader)),
        }
    }

    pub fn flow(&mut self, delivering: bool) {
        self.ready.extend(self.retrying.extract_if(.., |(_, due)| *due <= self.now).map(|(letter, _)| letter));
        while let Some(head) = self.head().cloned() {
            let (deadline, reader) = (self.deadline(&head), self.next_reader().filter(|_| delivering));
            let in_time = deadline > self.now || deadline == self.now && head.deliveries == 0;
            if reader.is_some() && self.parks(&head) {
                continue;
            } else if let Some(id) = reader.filter(|_| in_time) {
                self.deliver(Some(id), self.readers[&id].no_ack);
                self.send_to_back(id);
            } else if deadline <= self.now || self.must_drop() {
                self.pop();
                self.die(&head, if deadline <= self.now { Reason::Expired } else { Reason::MaxLength });
            } else {
                break;
            }
        }
        self.thin_parked();
    }

    fn thin_parked(&mut self) {
        while let Some(oldest) = self.parked.iter().min_by_key(|letter| letter.serial).cloned() {
            let expired = self.deadline(&oldest) <= self.now;
            if !expired && (self.settings.overflow != Overflow::DropHead || !self.exceeds(self.backlog())) {
                return;
            }
            self.parked.retain(|other| other.serial != oldest.serial);
            self.die(&oldest, if expired { Reason::Expired } else { Reason::MaxLength });
        }
    }

    pub fn publish(&mut self, letter: Letter) {
        let id = letter.message_id.zip(self.settings.deduplication.as_ref());
        if let Some((id, settings)) = id {
            self.message_ids.retain(|_, accepted| *accepted + settings.window >= self.now);
            if self.message_ids.contains_key(&id) {
                return;
            } else if self.message_ids.len() as u64 >= settings.max_ids {
                return self.seen.refused.push(letter.serial);
            }
        }
        if self.settings.overflow == Overflow::DropHead
            || !self.exceeds(self.backlog().chain(self.delayed()).chain([&letter]))
        {
            self.message_ids.extend(id.map(|(id, _)| (id, self.now)));
            self.ready.push(letter);
            return self.flow(true);
        }
        self.seen.refused.push(letter.serial);
        if self.settings.overflow == Overflow::RejectPublishDlx {
            self.die(&letter, Reason::MaxLength);
        }
    }

    pub fn get(&mut self, no_ack: bool) {
        while let Some(head) = self.head().cloned() {
            if self.parks(&head) {
                continue;
            } else if self.deadline(&head) > self.now {
                self.deliver(None, no_ack);
                break;
            }
            self.pop();
            self.die(&head, Reason::Expired);
        }
        self.thin_parked();
    }

    pub fn purge(&mut self) -> u64 {
        let retrying = self.retrying.drain(..).map(|(letter, _)| letter);
        let all = Vec::from_iter(self.ready.drain(..).chain(self.parked.drain(..)).chain(retrying));
        all.iter().for_each(|letter| self.leave(letter));
        all.len() as u64
    }

    /// How long a message that has come back waits.
    fn back_off(&self, letter: &Letter, settlement: Settlement) -> u64 {
        let Some(backoff) = &self.settings.backoff else { return 0 };
        let exempt = [(RetryType::Failed, Settlement::Return), (RetryType::Returned, Settlement::Requeue)];
        let factor = match backoff.multiplier {
            _ if exempt.contains(&(backoff.kind, settlement)) => 0,
            Some(multiplier) => (multiplier as u64).saturating_pow(letter.deliveries - 1),
            None => letter.deliveries.into(),
        };
        backoff.min.saturating_mul(factor).min(backoff.max)
    }

    pub fn settle(&mut self, tag: u64, multiple: bool, settlement: Settlement) {
        let tags: Vec<_> = self.unacked.range(if multiple { 0 } else { tag }..=tag).map(|(&tag, _)| tag).collect();
        for tag in tags {
            if let Some(id) = self.unacked[&tag].1.filter(|&id| !self.has_room(id)) {
                self.send_to_back(id);
            }
            let (letter, _) = self.unacked.remove(&tag).unwrap();
            match settlement {
                Settlement::Ack | Settlement::Moved => self.leave(&letter),
                Settlement::Reject => self.die(&letter, Reason::Rejected),
                _ if self.settings.delivery_limit.is_some_and(|limit| letter.deliveries > limit) => {
                    self.die(&letter, Reason::DeliveryLimit)
                }
                _ => match self.back_off(&letter, settlement) {
                    0 => self.ready.push(letter),
                    wait => self.retrying.push((letter, self.now + wait + 1)),
                },
            }
        }
        if !self.is_quorum() && self.must_drop() {
            self.flow(false);
        }
    }
}
