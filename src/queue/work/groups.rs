//! Ordered groups. One message of each group has the turn, be it ready, delivered or waiting for a retry.
//! Others that reach the head meanwhile are parked, and each goes back to the head when the one before it has left.

use std::collections::{BTreeMap, VecDeque};
use std::hash::BuildHasher;

use crate::journal::LaneId;
use crate::message::{Entry, Millis};
use crate::queue::ready::Ready;
use crate::queue::span::{Span, Spans};

/// With this many runs parked, 12 MiB of them, the head waits until some have gone.
const MAX_RUNS: usize = if cfg!(test) { 2000 } else { 500_000 };
/// Room for more groups than this is given back once few of them are left.
const KEPT_GROUPS: usize = 4096;

/// The hash of the header's value. Groups that collide take turns as one, which breaks no order.
type Key = u64;

/// Neighbours of one group and one size.
#[derive(Clone, Copy, PartialEq)]
struct Run {
    first: u64,
    lane: LaneId,
    count: u32,
    size: u32,
    /// Later messages pass them, so their lane cannot tell that these have never been delivered.
    unseen: bool,
}

pub enum Standing {
    Free {
        unseen: bool,
    },
    /// It has been moved out of the way.
    Parked,
    /// It may not go out, and there is no room to park it.
    Blocked,
}

#[derive(Default)]
pub struct Groups {
    pub header: String,
    hasher: foldhash::quality::RandomState,
    /// The messages that have their groups' turns, and whether each is unseen.
    turns: BTreeMap<(LaneId, u64), (Key, bool)>,
    /// The groups that have a turn.
    busy: foldhash::HashSet<Key>,
    /// What is behind the turn, for those groups that have had any parked. Some of it may have left `parked`.
    lines: foldhash::HashMap<Key, VecDeque<Run>>,
    runs: usize,
    pub parked: Ready,
    /// When the oldest parked message expires. Zero if that has to be looked up.
    pub expires: Millis,
}

impl Groups {
    pub fn new(header: String) -> Self {
        Self { header, ..Self::default() }
    }

    fn key(&self, entry: &Entry<'_>) -> Option<Key> {
        let value = entry.message().header(&self.header)?;
        if let Some(text) = value.as_string() {
            return Some(self.hasher.hash_one(text));
        }
        let value = value.decode();
        Some(match (value.as_integer(), value.as_bytes()) {
            (Some(number), _) => self.hasher.hash_one(number),
            (_, Some(text)) => self.hasher.hash_one(text),
            _ => self.hasher.hash_one(format!("{value:?}")),
        })
    }

    /// Decides about the message at the head of `ready`.
    pub fn screen(&mut self, ready: &mut Ready, lane: LaneId, entry: &Entry<'_>, unseen: bool) -> Standing {
        let id = entry.id();
        if let Some(&(_, unseen)) = self.turns.get(&(lane, id)) {
            return Standing::Free { unseen };
        }
        let Some(key) = self.key(entry) else { return Standing::Free { unseen } };
        if self.busy.insert(key) {
            self.turns.insert((lane, id), (key, unseen));
            return Standing::Free { unseen };
        }
        let line = self.lines.entry(key).or_default();
        let new = Run { first: id, lane, count: 1, size: entry.body_size(), unseen };
        match line.back_mut() {
            Some(last) if last.count < u32::MAX && new == (Run { first: last.end(), count: 1, ..*last }) => {
                last.count += 1;
            }
            _ if self.runs >= MAX_RUNS => return Standing::Blocked,
            _ => {
                line.push_back(new);
                self.runs += 1;
            }
        }
        ready.remove(&new.front());
        self.parked.put_back(new.front());
        self.expires = Millis(0);
        Standing::Parked
    }

    /// A lane whose first ready message has its group's turn.
    pub fn lane_with_turn(&self, ready: &Ready) -> Option<LaneId> {
        ready.firsts().find(|first| self.turns.contains_key(first)).map(|(lane, _)| lane)
    }

    pub fn mark_seen(&mut self, span: &Span) {
        self.turns.entry((span.lane, span.ids.start)).and_modify(|(_, unseen)| *unseen = false);
    }

    /// These messages have left the queue, so the next of each one's group is ready. Returns whether any was.
    pub fn pass_on(&mut self, gone: &Span, ready: &mut Ready) -> bool {
        let (range, before) = ((gone.lane, gone.ids.start)..(gone.lane, gone.ids.end), ready.len);
        for (_, (key, _)) in Vec::from_iter(self.turns.extract_if(range, |_, _| true)) {
            let Some(next) = self.next_in_line(key) else {
                self.busy.remove(&key);
                self.lines.remove(&key);
                continue;
            };
            self.parked.extract(&next.front());
            ready.put_back(next.front());
            self.turns.insert((next.lane, next.first), (key, next.unseen));
            self.expires = Millis(0);
        }
        if self.busy.capacity() > KEPT_GROUPS.max(8 * self.busy.len()) {
            self.busy.shrink_to_fit();
            self.lines.shrink_to_fit();
        }
        ready.len > before
    }

    /// The first of the group that is still parked. Those before it are forgotten.
    fn next_in_line(&mut self, key: Key) -> Option<Run> {
        let line = self.lines.get_mut(&key)?;
        while let Some(run) = line.front_mut() {
            if let Some(id) = self.parked.first_within(run.lane, run.first..run.end()) {
                (run.count, run.first) = ((run.end() - id) as u32, id);
                return Some(*run);
            }
            line.pop_front();
            self.runs -= 1;
        }
        None
    }

    /// Takes a message out ahead of its turn. Returns whether it was parked.
    pub fn unpark(&mut self, lane: LaneId, entry: &Entry<'_>) -> bool {
        let found = !self.parked.extract(&Span::of(lane, entry)).is_empty();
        self.key(entry).filter(|_| found).and_then(|key| self.next_in_line(key));
        self.expires = Millis(0);
        found
    }

    /// Empties the `chosen` lanes of parked messages, and returns those. The turns stay where they are.
    pub fn unpark_all(&mut self, chosen: impl Fn(LaneId) -> bool) -> Spans {
        self.lines.values_mut().for_each(|line| line.retain(|run| !chosen(run.lane)));
        (self.runs, self.expires) = (self.lines.values().map(VecDeque::len).sum(), Millis(0));
        self.parked.take(chosen)
    }
}

impl Run {
    fn end(&self) -> u64 {
        self.first + u64::from(self.count)
    }

    fn front(&self) -> Span {
        Span::one(self.lane, self.first, self.size.into())
    }
}
