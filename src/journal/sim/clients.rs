//! Random use of the journal, as a broker's queues would make it, with each change noted in the model.

use std::collections::BTreeMap;

use bytes::Bytes;
use fastrand::Rng;

use super::model::{InFlight, Letter, Model, Step};
use crate::journal::{Id, Journal, LaneId, Lanes, Read, Store};
use crate::message::LARGE_BODY;

const LANES: [LaneId; 4] = [LaneId::new(0, true), LaneId::new(0, true), LaneId::new(3, true), LaneId::new(0, false)];

#[derive(Default)]
pub struct Clients {
    pub stores: BTreeMap<Id, Store>,
    pub desk: Desk,
}

/// All that outlives the process.
#[derive(Default)]
pub struct Desk {
    pub random: Rng,
    pub model: Model,
    pub large_bodies: bool,
    serial: u64,
    /// The last message whose body is shared, and that body. It may go to other queues, or later to the same one.
    shared: Option<(Letter, Bytes)>,
    delivered: BTreeMap<(Id, LaneId), u64>,
}

impl Clients {
    /// Checks what a recovery has found. `clean` is whether the process before it stopped in order.
    pub fn reconnect(&mut self, journal: &Journal, definitions: BTreeMap<Id, Bytes>, clean: bool) {
        self.stores = definitions.keys().map(|&id| (id, journal.store(id, id.to_string()))).collect();
        self.desk.model.recovered(InFlight::read(journal, definitions, &self.stores));
        self.desk.shared = None;
        let before = std::mem::take(&mut self.desk.delivered);
        for (&queue, store) in &self.stores {
            let mut lanes = store.lock();
            self.desk.check_counts(queue, &mut lanes);
            for lane in lanes.summaries() {
                let delivered = before.get(&(queue, lane.id)).copied().unwrap_or(0);
                let marked = |end| lane.live.count_within(0..end);
                assert!(marked(lane.delivered) >= marked(delivered), "broken promise: a repeat is not marked");
                assert!(!clean || marked(lane.delivered) == marked(delivered), "a clean stop keeps the exact marks");
                self.desk.delivered.insert((queue, lane.id), lane.delivered);
            }
        }
    }

    pub fn act(&mut self, journal: &Journal) {
        let desk = &mut self.desk;
        let Some((&queue, store)) = desk.random.choice(&self.stores) else { return self.redefine(journal) };
        let (lane, mut lanes) = (desk.lane(), store.lock());
        let steps = match desk.random.u8(..20) {
            0..7 => (0..desk.random.u8(1..5)).map(|_| desk.append(queue, &mut lanes, lane)).collect(),
            7..11 => Vec::from_iter(desk.change(queue, &mut lanes, lane)),
            11..15 => return desk.deliver(queue, &mut lanes, lane),
            15..19 => {
                drop(lanes);
                return self.transact();
            }
            _ => {
                drop(lanes);
                return self.redefine(journal);
            }
        };
        let position = lanes.log();
        steps.into_iter().for_each(|step| desk.model.logged(position, vec![step]));
    }

    /// Changes several queues as one unit.
    pub fn transact(&mut self) {
        let (desk, mut unit) = (&mut self.desk, Vec::new());
        let mut locked: Vec<_> = self.stores.iter().map(|(&queue, store)| (queue, store.lock())).collect();
        for _ in 0..2 * locked.len() {
            let (index, lane) = (desk.random.usize(..locked.len()), desk.lane());
            let (queue, lanes) = &mut locked[index];
            match desk.random.bool() {
                true => unit.push(desk.append(*queue, lanes, lane)),
                false => unit.extend(desk.change(*queue, lanes, lane)),
            }
        }
        desk.model.logged(Lanes::log_together(locked.iter_mut().map(|(_, lanes)| lanes)), unit);
    }

    /// Declares, changes and deletes queues, as one unit.
    fn redefine(&mut self, journal: &Journal) {
        let (desk, mut edits) = (&mut self.desk, Vec::new());
        let mut value = || Some(Bytes::from(vec![desk.random.u8(..); desk.random.usize(..40)]));
        let (first, second) = (value(), value());
        if let Some(&queue) = desk.random.choice(self.stores.keys()) {
            edits.push((queue, first.filter(|_| desk.random.u8(..3) > 0)));
        }
        if self.stores.len() < 3 {
            let id = journal.new_id();
            assert!(self.stores.insert(id, journal.store(id, id.to_string())).is_none(), "an id was used twice");
            edits.push((id, second));
        }
        let unit = edits.iter().map(|(id, value)| desk.model.apply(Step::Define(*id, value.clone()))).collect();
        desk.model.logged(journal.define(edits.clone()), unit);
        for store in edits.iter().filter(|(_, value)| value.is_none()).filter_map(|(id, _)| self.stores.remove(id)) {
            store.lock().discard();
            // A publisher may still hold the queue.
            Letter { serial: 0, size: 9, returns: 0 }.append(&mut store.lock(), desk.lane());
        }
    }
}

impl Desk {
    fn lane(&mut self) -> LaneId {
        LANES[self.random.usize(..LANES.len())]
    }

    fn append(&mut self, queue: Id, lanes: &mut Lanes<'_>, lane: LaneId) -> Step {
        self.serial += 1;
        let large = self.large_bodies && self.random.u8(..30) == 0;
        let size = self.random.usize(..100) + if large { LARGE_BODY - 10 } else { 0 };
        let mut letter = Letter { serial: self.serial, size, returns: 0 };
        if self.random.u8(..12) == 0 {
            self.shared = Some((letter, lanes.engine.bodies.share(letter.body().into())));
        }
        let id = match &self.shared {
            Some((shared, body)) if self.random.u8(..3) == 0 => {
                letter = *shared;
                letter.append_sharing(body, lanes, lane)
            }
            _ => letter.append(lanes, lane),
        };
        assert!(self.model.now.lane(queue, lane).all(|(earlier, _)| earlier < id), "ids rise");
        self.model.apply(Step::Append(queue, lane, id, letter))
    }

    /// Settles or returns a run of messages, mostly near the head, and now and then purges.
    fn change(&mut self, queue: Id, lanes: &mut Lanes<'_>, lane: LaneId) -> Option<Step> {
        let live: Vec<_> = self.model.now.lane(queue, lane).collect();
        let skip = if self.random.bool() { 0 } else { self.random.usize(..=live.len()) };
        let (start, _) = *live.get(skip)?;
        let ids = if self.random.u8(..20) == 0 { 0..u64::MAX } else { start..start + self.random.u64(1..7) };
        Some(self.model.apply(if self.random.u8(..4) == 0 {
            let count = self.random.u32(1..9);
            lanes.set_returns(lane, ids.clone(), Letter::returned(count));
            Step::Return(queue, lane, ids, count)
        } else {
            let bytes = live.iter().filter(|(id, _)| ids.contains(id)).map(|(_, letter)| letter.size as u64).sum();
            lanes.settle(lane, ids.clone(), bytes);
            Step::Settle(queue, lane, ids)
        }))
    }

    fn deliver(&mut self, queue: Id, lanes: &mut Lanes<'_>, lane: LaneId) {
        self.check_counts(queue, lanes);
        let live: Vec<_> = self.model.now.lane(queue, lane).collect();
        for &(id, published) in live.iter().skip(self.random.usize(..=live.len())).take(3) {
            let Some(letter) = Letter::read(lanes, lane, id) else { return };
            assert_eq!(letter, published, "broken promise: another message was read");
            // As a dead letter does, a body that was read back goes to a queue again.
            if let Read::Page(page) = lanes.read(lane, id)
                && let Some(body) = page.large_body()
            {
                self.shared = Some((Letter { returns: 0, ..letter }, body.clone()));
            }
            lanes.mark_delivered(lane, id + 1);
            let end = self.delivered.entry((queue, lane)).or_default();
            *end = (*end).max(id + 1);
        }
    }

    fn check_counts(&self, queue: Id, lanes: &mut Lanes<'_>) {
        for summary in lanes.summaries() {
            let live = || self.model.now.lane(queue, summary.id);
            assert!(summary.live.ranges().flatten().eq(live().map(|(id, _)| id)), "broken promise: messages differ");
            assert_eq!(summary.live_bytes, live().map(|(_, letter)| letter.size as u64).sum::<u64>());
            assert!(summary.returns.iter().all(|(ids, _)| summary.live.overlaps(ids)));
        }
    }
}
