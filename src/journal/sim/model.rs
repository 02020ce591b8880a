//! What the journal ought to hold, kept in the plainest way.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;

use crate::journal::{Id, Journal, LaneId, Lanes, Position, Read, Store};
use crate::message::{Body, Entry, Message, Millis};

/// A message, whose every byte follows from its serial number and size.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Letter {
    pub serial: u64,
    pub size: usize,
    pub returns: u32,
}

impl Letter {
    pub fn body(&self) -> Vec<u8> {
        let mut body = self.serial.wrapping_mul(0x9E37_79B9_7F4A_7C15).to_le_bytes().repeat(self.size / 8 + 1);
        body.truncate(self.size);
        body
    }

    fn with_message<T>(&self, take: impl FnOnce(Message<'_>) -> T) -> T {
        let serial = self.serial.to_le_bytes();
        let body = &self.body();
        let ttl = self.serial.is_multiple_of(5).then_some(self.serial);
        take(Message { routing_key: &serial, body: Body::Borrowed(body), ttl, ..Message::default() })
    }

    pub fn with_entry<T>(&self, take: impl FnOnce(Entry<'_>) -> T) -> T {
        let mut bytes = Vec::new();
        let large_body = self.with_message(|message| Entry::encode(&message, &mut bytes));
        take(Entry::new(&bytes, large_body.as_ref()))
    }

    pub fn append(&self, lanes: &mut Lanes<'_>, lane: LaneId) -> u64 {
        self.with_entry(|entry| lanes.append(lane, &entry, Millis(1), 0))
    }

    pub fn append_sharing(&self, body: &Bytes, lanes: &mut Lanes<'_>, lane: LaneId) -> u64 {
        let mut bytes = Vec::new();
        self.with_message(|message| Entry::encode_apart(&message, &mut bytes));
        lanes.append(lane, &Entry::new(&bytes, Some(body)), Millis(1), 0)
    }

    /// Each count has a due time of its own.
    pub fn returned(count: u32) -> crate::journal::Returns {
        crate::journal::Returns { count, released: count / 2, due: Millis(u64::from(count) << 40) }
    }

    /// Reads a live message, unless it has to be loaded first. Panics if it is not exactly as it was published.
    pub fn read(lanes: &mut Lanes<'_>, lane: LaneId, id: u64) -> Option<Self> {
        let page = match lanes.read(lane, id) {
            Read::Page(page) => page,
            Read::Loading => return None,
            Read::GoneUntil(_) => panic!("broken promise: message {id} of {lane:?} is gone"),
        };
        let entry = page.iter().next().filter(|entry| entry.id() == id).expect("a page starts with what was asked for");
        let (message, summary) = (entry.message(), lanes.summary(lane));
        let serial = u64::from_le_bytes(message.routing_key.try_into().unwrap());
        let returns = summary.returns.get(&id).unwrap_or_default();
        assert_eq!(returns, Self::returned(returns.count), "broken promise: a due time is altered");
        let letter = Self { serial, size: entry.body_size() as usize, returns: returns.count };
        letter.with_message(|published| assert!(message == published, "broken promise: {letter:?} is altered"));
        assert!(summary.expiring || message.ttl.is_none());
        Some(letter)
    }
}

#[derive(Clone, Debug)]
pub enum Step {
    Define(Id, Option<Bytes>),
    Append(Id, LaneId, u64, Letter),
    Settle(Id, LaneId, Range<u64>),
    Return(Id, LaneId, Range<u64>, u32),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct InFlight {
    pub definitions: BTreeMap<Id, Bytes>,
    pub messages: BTreeMap<(Id, LaneId, u64), Letter>,
}

impl InFlight {
    /// Reads everything back from a journal on a disk that works.
    pub fn read(journal: &Journal, definitions: BTreeMap<Id, Bytes>, stores: &BTreeMap<Id, Store>) -> Self {
        let mut messages = BTreeMap::new();
        for (&queue, store) in stores {
            let summaries: Vec<_> = store.lock().summaries().cloned().collect();
            for (lane, id) in summaries.iter().flat_map(|one| one.live.ranges().flatten().map(|id| (one.id, id))) {
                let read = || Letter::read(&mut store.lock(), lane, id);
                let letter = read().or_else(|| journal.run_loads().then(read).flatten());
                messages.insert((queue, lane, id), letter.expect("a page that was sent for comes"));
            }
        }
        Self { definitions, messages }
    }

    pub fn lane(&self, queue: Id, lane: LaneId) -> impl Iterator<Item = (u64, Letter)> {
        self.messages.range((queue, lane, 0)..(queue, lane, u64::MAX)).map(|(&(.., id), &letter)| (id, letter))
    }

    fn apply(&mut self, step: &Step) {
        let keys = |queue: Id, lane: LaneId, ids: &Range<u64>| (queue, lane, ids.start)..(queue, lane, ids.end);
        match *step {
            Step::Define(id, Some(ref value)) => _ = self.definitions.insert(id, value.clone()),
            Step::Define(id, None) => {
                self.definitions.remove(&id);
                self.messages.retain(|&(queue, ..), _| queue != id);
            }
            Step::Append(queue, lane, id, letter) => assert!(self.messages.insert((queue, lane, id), letter).is_none()),
            Step::Settle(queue, lane, ref ids) => {
                self.messages.extract_if(keys(queue, lane, ids), |_, _| true).for_each(drop);
            }
            Step::Return(queue, lane, ref ids, count) => {
                self.messages.range_mut(keys(queue, lane, ids)).for_each(|(_, letter)| letter.returns = count);
            }
        }
    }
}

#[derive(Default)]
pub struct Model {
    /// What the running process holds.
    pub now: InFlight,
    /// What has been confirmed, and after it the units that have not, each of which must be whole or absent.
    confirmed: InFlight,
    unconfirmed: VecDeque<(Position, Vec<Step>)>,
}

impl Model {
    pub fn apply(&mut self, step: Step) -> Step {
        self.now.apply(&step);
        step
    }

    pub fn logged(&mut self, position: Position, mut unit: Vec<Step>) {
        unit.retain(|step| match step {
            Step::Define(..) => true,
            Step::Append(_, lane, ..) | Step::Settle(_, lane, _) | Step::Return(_, lane, ..) => lane.durable(),
        });
        if !unit.is_empty() {
            self.unconfirmed.push_back((position, unit));
        }
    }

    /// Takes the journal's word for what is synced, as a publisher would.
    pub fn confirm(&mut self, journal: &Journal) {
        let synced = |at| pin!(journal.synced(at)).poll(&mut Context::from_waker(Waker::noop())) == Poll::Ready(Ok(()));
        while let Some((_, unit)) = self.unconfirmed.pop_front_if(|(position, _)| synced(*position)) {
            unit.iter().for_each(|step| self.confirmed.apply(step));
        }
    }

    pub fn is_all_confirmed(&self) -> bool {
        self.unconfirmed.is_empty()
    }

    /// A recovery must find all that was confirmed, and then some of the other units, in order. What it finds is acted
    /// on, and so counts as confirmed from then on.
    pub fn recovered(&mut self, found: InFlight) {
        while self.confirmed != found {
            let Some((_, unit)) = self.unconfirmed.pop_front() else {
                panic!("broken promise: recovery found {found:?}, which is no step on the way to {:?}", self.confirmed);
            };
            unit.iter().for_each(|step| self.confirmed.apply(step));
        }
        self.unconfirmed.clear();
        self.now = found;
    }
}
