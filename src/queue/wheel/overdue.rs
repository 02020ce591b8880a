//! Delayed messages that are due, and wait for a queue that is full or out of reach.
//!
//! Each such queue has a lane of its own. So its messages keep their order, only the first is offered again, and the
//! messages for other queues pass them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::task::Poll;

use super::{Leaver, due};
use crate::journal::{LaneId, Lanes, Read};
use crate::message::Entry;
use crate::queue::span::Span;

/// The numbers of these lanes, above the wheel's others. With more queues to wait for, some share a lane.
const NUMBERS: Range<u16> = 10_000..11_024;

/// The one queue that a delayed message is still for. It is stored in place of the message's BCC keys, none of which
/// starts with a 0 or a 1.
#[derive(Clone, Copy)]
pub struct Recipient<'a> {
    pub queue: &'a str,
    /// The number of the lane in which it waits for that queue. Without one it waits for its due time.
    pub lane: Option<u16>,
}

impl<'a> Recipient<'a> {
    pub fn of(entry: &Entry<'a>) -> Option<Self> {
        let (lane, name) = match entry.message().bcc {
            [0, name @ ..] => (None, name),
            [1, low, high, name @ ..] => (Some(u16::from_le_bytes([*low, *high])), name),
            _ => return None,
        };
        Some(Self { queue: str::from_utf8(name).ok()?, lane: lane.filter(|number| NUMBERS.contains(number)) })
    }

    pub fn encode(self) -> Vec<u8> {
        match self.lane {
            None => [&[0], self.queue.as_bytes()].concat(),
            Some(number) => [&[1], &number.to_le_bytes()[..], self.queue.as_bytes()].concat(),
        }
    }
}

#[derive(Default)]
pub struct Overdue {
    /// The queues that are waited for, each with its lane's number. Their later messages line up there too.
    numbers: BTreeMap<String, u16>,
    /// The lanes that have messages.
    in_use: BTreeSet<LaneId>,
    /// Those of them that no task is offering.
    pub unattended: Vec<LaneId>,
    /// How many tasks still wait for a slow queue's answer, while later messages are passed on.
    pub stragglers: usize,
}

impl Overdue {
    pub fn owns(lane: LaneId) -> bool {
        lane.number().is_some_and(|number| NUMBERS.contains(&number))
    }

    pub fn is_empty(&self) -> bool {
        self.numbers.is_empty()
    }

    pub fn waits_for(&self, queue: &str) -> bool {
        self.numbers.contains_key(queue)
    }

    /// The number of the queue's lane. It gets one if it has none.
    pub fn number_for(&mut self, queue: &str) -> u16 {
        if let Some(&number) = self.numbers.get(queue) {
            return number;
        }
        // A queue tends to get the lane that it had before, and that may be about to be found again after a restart.
        let preferred = NUMBERS.start + (crc32fast::hash(queue.as_bytes()) % NUMBERS.len() as u32) as u16;
        let taken = BTreeSet::from_iter(self.numbers.values().copied());
        let mut candidates = (preferred..NUMBERS.end).chain(NUMBERS.start..preferred);
        let number = candidates.find(|number| !taken.contains(number)).unwrap_or(preferred);
        self.numbers.insert(queue.into(), number);
        number
    }

    /// Lets the queue's messages go to it directly again, unless some are waiting.
    pub fn release(&mut self, queue: &str) {
        let is_used = |&number: &u16| self.in_use.iter().any(|lane| lane.number() == Some(number));
        if !self.numbers.get(queue).is_some_and(is_used) {
            self.numbers.remove(queue);
        }
    }

    /// Notes that the lane has a message.
    pub(super) fn mark_in_use(&mut self, lane: LaneId) {
        if self.in_use.insert(lane) {
            self.unattended.push(lane);
        }
    }

    /// Removes all, and returns how many those were.
    pub(super) fn purge(&self, lanes: &mut Lanes<'_>) -> u64 {
        let mut count = 0;
        for &lane in &self.in_use {
            let summary = lanes.summary(lane);
            let (ids, bytes) = (0..summary.next, summary.live_bytes);
            count += summary.live.len();
            lanes.settle(lane, ids, bytes);
        }
        count
    }

    /// Up to `most` of the lane's first messages, all for one queue. They stay in the lane until they are settled. If
    /// there are none, the lane is free again. Pending while they are fetched from disk.
    pub fn front(&mut self, lanes: &mut Lanes<'_>, lane: LaneId, most: usize) -> Poll<Vec<Leaver>> {
        let mut from = 0;
        while let Some(ids) = { lanes.summary(lane).live.within(from..u64::MAX).next() } {
            let page = match lanes.read(lane, ids.start) {
                Read::Loading => return Poll::Pending,
                Read::GoneUntil(next) => {
                    from = next.max(ids.start + 1);
                    continue;
                }
                Read::Page(page) => page,
            };
            let queue = page.iter().next().and_then(|first| Recipient::of(&first)).map(|one| one.queue);
            if let (Some(queue), Some(number)) = (queue.filter(|queue| !self.waits_for(queue)), lane.number()) {
                self.numbers.insert(queue.into(), number);
            }
            let is_alike =
                |entry: &Entry<'_>| ids.contains(&entry.id()) && Recipient::of(entry).map(|one| one.queue) == queue;
            let mut offset = 0;
            let leaver = |entry: Entry<'_>| {
                offset += entry.span();
                let (entries, due) = (page.slice(offset - entry.span()..offset), due(&entry, entry.stamp().time()));
                Leaver { span: Span::of(lane, &entry), entries, due }
            };
            let leavers = Vec::from_iter(page.iter().take_while(is_alike).take(most).map(leaver));
            if !leavers.is_empty() {
                return Poll::Ready(leavers);
            }
            from = ids.start + 1;
        }
        self.in_use.remove(&lane);
        self.numbers.retain(|_, number| lane.number() != Some(*number));
        Poll::Ready(Vec::new())
    }
}
