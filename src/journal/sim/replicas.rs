//! Replicas of one queue on simulated machines, under a consensus log that is taken to be perfect. They lag, lose
//! power, are wiped, take the lead, and catch up by copies that are cut short. None may lack a committed message that
//! nobody has acked, or have one that was never committed.

use std::collections::{BTreeMap, VecDeque};
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use fastrand::Rng;

use super::machine::Machine;
use super::model::Letter;
use super::run::setting;
use crate::journal::sizes::Sizes;
use crate::journal::{Id, Journal, LaneId, Mark, Record, Store, checkpoint, pager};
use crate::message::{Entries, Stamp};

const QUEUE: Id = 1;
/// The definition that says how many entries have been materialised.
const MARKER: Id = 2;
const LANES: [LaneId; 2] = [LaneId::new(0, true), LaneId::new(1, true)];

struct Replica {
    machine: Machine,
    sizes: Sizes,
    journal: Journal,
    store: Store,
    applied: usize,
    /// How many entries had been applied at each of the marks that have yet to be materialised.
    unmaterialised: VecDeque<(usize, Mark)>,
}

impl Replica {
    fn start(machine: Machine, sizes: Sizes) -> Self {
        let (journal, definitions) = Journal::on(&machine, sizes).unwrap();
        if !definitions.contains_key(&QUEUE) {
            journal.define(vec![(QUEUE, Some(Bytes::new()))]);
        }
        let applied = definitions.get(&MARKER).map_or(0, |bytes| usize::from_le_bytes(bytes[..].try_into().unwrap()));
        let store = journal.store(QUEUE, "orders".into());
        store.lock().set_replica();
        Self { machine, sizes, journal, store, applied, unmaterialised: VecDeque::new() }
    }

    /// As a record comes from another node: encoded.
    fn apply(&self, record: &Record) {
        let mut bytes = Vec::new();
        record.encode_as(7, &mut bytes);
        self.store.lock().apply(Record::decode(&mut bytes.into()).unwrap(), |_, _| {});
    }

    fn follow(&mut self, log: &[Record], until: usize) {
        log[..until].iter().skip(self.applied).for_each(|record| self.apply(record));
        self.applied = self.applied.max(until);
        self.unmaterialised.push_back((self.applied, self.journal.mark()));
    }

    fn materialise(&mut self, count: usize) {
        if let Some((applied, mark)) = self.unmaterialised.drain(..count).next_back() {
            self.store.lock().materialise(mark);
            self.journal.define(vec![(MARKER, Some(applied.to_le_bytes().to_vec().into()))]);
        }
    }

    /// The disk fails only once the process has died.
    fn work_disk(&self, random: &mut Rng) {
        let engine = &self.journal.engine;
        match random.u8(..3) {
            0 => _ = engine.commit(),
            1 => _ = pager::spill(engine),
            _ => _ = checkpoint::run(engine),
        }
    }

    fn crash(&mut self, random: &mut Rng) {
        self.machine.state().dies_in = Some(random.u32(..12));
        (0..3).for_each(|_| self.work_disk(random));
        let mut state = self.machine.state();
        (state.dies_in, state.dead) = (None, false);
        state.cut_power();
        drop(state);
        *self = Self::start(self.machine.clone(), self.sizes);
    }

    fn messages(&self) -> BTreeMap<(LaneId, u64), Letter> {
        let live = |lane| Vec::from_iter(self.store.lock().summary(lane).live.ranges().flatten().map(|id| (lane, id)));
        let read = |(lane, id)| loop {
            if let Some(letter) = { Letter::read(&mut self.store.lock(), lane, id) } {
                return ((lane, id), letter);
            }
            self.journal.run_loads();
        };
        LANES.into_iter().flat_map(live).map(read).collect()
    }
}

struct Group {
    random: Rng,
    replicas: Vec<Replica>,
    leader: usize,
    /// What is committed, and what the leader has offered beyond it.
    log: Vec<Record>,
    offered: VecDeque<Record>,
    next: BTreeMap<LaneId, u64>,
    /// Every message that has been offered, by its place; a later leader may give the place to another.
    letters: BTreeMap<(LaneId, u64), Letter>,
    serial: u64,
    /// The committed messages, and whether each has been acked.
    acked: BTreeMap<(LaneId, u64), bool>,
    /// Whether a leader has gone with settlements that the others never got, so that messages may repeat.
    lost_acks: bool,
}

impl Group {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(seed);
        let sizes = Sizes {
            page_memory: random.usize(..4000),
            log_file: random.u64(400..3000),
            segment: random.u64(100..2000),
            inline: random.usize(..500),
            manifest_headroom: 100,
            reserve: 2000,
            ..Sizes::new(0, 0)
        };
        let count = [3, 5][random.usize(..2)];
        let replicas = (0..count).map(|_| Replica::start(Machine::new(random.u64(..)), sizes)).collect();
        let (log, offered, next, letters, acked) = Default::default();
        Self { random, replicas, leader: 0, log, offered, next, letters, serial: 0, acked, lost_acks: false }
    }

    fn step(&mut self) {
        let one = self.random.usize(..self.replicas.len());
        match self.random.u8(..40) {
            0..8 => self.publish(),
            8..14 => self.ack(),
            14..21 => self.commit(),
            21..27 => self.replicas[one].follow(&self.log, self.random.usize(..=self.log.len())),
            27..30 => {
                let count = self.random.usize(..=self.replicas[one].unmaterialised.len());
                self.replicas[one].materialise(count)
            }
            30..35 => self.replicas[one].work_disk(&mut self.random),
            35 => self.elect(one),
            36 | 37 => {
                self.replicas[one].crash(&mut self.random);
                if one == self.leader {
                    self.elect((one + 1) % self.replicas.len());
                }
            }
            _ if one == self.leader => {}
            38 => self.copy_to(one),
            _ => {
                let replica = &mut self.replicas[one];
                replica.journal.define(vec![(MARKER, None)]);
                replica.store.clear();
                (replica.applied, replica.unmaterialised) = (0, VecDeque::new());
            }
        }
    }

    fn publish(&mut self) {
        let (lane, mut bytes) = (LANES[self.random.usize(..2)], Vec::new());
        let next = self.next.entry(lane).or_insert(self.replicas[self.leader].store.lock().summary(lane).next);
        for _ in 0..self.random.u8(1..6) {
            let letter = Letter { serial: self.serial, size: self.random.usize(..120), returns: 0 };
            letter.with_entry(|entry| entry.copy_as(*next, Stamp(self.serial), &mut bytes));
            self.letters.insert((lane, *next), letter);
            (*next, self.serial) = (*next + 1, self.serial + 1);
        }
        self.offered.push_back(Record::Enqueue { queue: QUEUE, lane, entries: Entries::new(bytes.into(), None) });
    }

    fn ack(&mut self) {
        let (lane, mut lanes) = (LANES[self.random.usize(..2)], self.replicas[self.leader].store.lock());
        let live: Vec<_> = lanes.summary(lane).live.ranges().flatten().collect();
        for &id in live.iter().skip(self.random.usize(..3)).take(self.random.usize(1..8)) {
            lanes.settle(lane, id..id + 1, self.letters[&(lane, id)].size as u64);
            self.acked.insert((lane, id), true);
        }
        self.offered.extend(lanes.changes().iter().cloned());
    }

    fn commit(&mut self) {
        for record in self.offered.drain(..self.offered.len().min(self.random.usize(1..4))) {
            if let Record::Enqueue { lane, entries, .. } = &record {
                self.acked.extend(entries.ids().map(|id| ((*lane, id), false)));
            }
            self.log.push(record);
        }
        self.replicas[self.leader].follow(&self.log, self.log.len());
    }

    fn elect(&mut self, leader: usize) {
        self.lost_acks |= self.offered.drain(..).any(|record| matches!(record, Record::Settle { .. }));
        (self.leader, self.next) = (leader, BTreeMap::new());
        self.replicas[leader].follow(&self.log, self.log.len());
        self.check(leader);
    }

    /// A snapshot, during which the leader carries on, and which may not get to its end.
    fn copy_to(&mut self, follower: usize) {
        let (applied, until) = (self.log.len(), self.replicas[self.leader].store.lock().cursors());
        let mut from = self.replicas[follower].store.lock().cursors();
        loop {
            let (leader, context) = (&self.replicas[self.leader], &mut Context::from_waker(Waker::noop()));
            let page = leader.store.lock().copy_page(&mut from, &until, context);
            match page {
                Poll::Pending => _ = leader.journal.run_loads(),
                Poll::Ready(Some(record)) => self.replicas[follower].apply(&record),
                Poll::Ready(None) => break,
            }
            match self.random.u8(..12) {
                0 => return,
                1 => self.publish(),
                2 => self.ack(),
                3 => self.commit(),
                4 => self.replicas[follower].work_disk(&mut self.random),
                _ => {}
            }
        }
        let rest = self.replicas[self.leader].store.lock().copy_rest(&until);
        let follower = &mut self.replicas[follower];
        rest.iter().for_each(|record| follower.apply(record));
        follower.applied = follower.applied.max(applied);
        follower.follow(&self.log, applied);
        follower.materialise(follower.unmaterialised.len());
    }

    /// The replica has applied the whole log.
    fn check(&self, one: usize) {
        let replica = &self.replicas[one];
        let held = replica.messages();
        assert!(!replica.journal.is_damaged(), "a page has gone missing");
        for (place, letter) in &held {
            assert!(self.acked.contains_key(place) && self.letters[place] == *letter, "{place:?} was never committed");
            assert!(
                !self.acked[place] || self.lost_acks || !self.offered.is_empty(),
                "{place:?} repeats without a fault"
            );
        }
        let missing = self.acked.iter().find(|&(place, &acked)| !acked && !held.contains_key(place));
        assert_eq!(missing, None, "a committed message is lost");
    }
}

#[test]
fn no_replica_loses_or_invents_a_message() {
    let first = setting("SIMULATION_FIRST_SEED", 0);
    for seed in first..first + setting("SIMULATION_SEEDS", 200) {
        let run = std::panic::catch_unwind(|| {
            let mut group = Group::new(seed);
            (0..400).for_each(|_| group.step());
            while !group.offered.is_empty() {
                group.commit();
            }
            for one in 0..group.replicas.len() {
                group.replicas[one].follow(&group.log, group.log.len());
                group.check(one);
            }
        });
        assert!(run.is_ok(), "seed {seed}");
    }
}
