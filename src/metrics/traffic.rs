//! Counts and rates. Whoever counts also says the time, so no timer samples them and an idle node stays idle.

use std::ops::{AddAssign, Index};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};

use serde::{Deserialize, Serialize};

use crate::message::Millis;

/// A rate is taken over the current slot of this many milliseconds and the two before it.
const SLOT: u64 = 2000;
const SLOTS: u64 = 3;
const SLOT_BITS: u32 = 26;
const SLOT_MASK: u64 = (1 << SLOT_BITS) - 1;

/// The upper bounds of the histogram of message sizes. One more bucket takes the rest.
pub const SIZE_BOUNDS: [u64; 8] = [100, 1_000, 10_000, 100_000, 1_000_000, 10_000_000, 50_000_000, 100_000_000];

#[derive(Default)]
pub struct Meter {
    total: AtomicI64,
    /// Each holds what was added during a slot, above the low bits of that slot's number.
    recent: [AtomicU64; SLOTS as usize],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub total: i64,
    /// Per second.
    pub rate: f64,
}

impl Meter {
    #[inline]
    pub fn add(&self, now: Millis, amount: i64) {
        if amount != 0 {
            self.total.fetch_add(amount, Relaxed);
            self.add_recent(now.0 / SLOT, amount);
        }
    }

    #[inline]
    fn add_recent(&self, slot: u64, amount: i64) {
        _ = self.recent[(slot % SLOTS) as usize].fetch_update(Relaxed, Relaxed, |cell| {
            Some((Self::during(slot, cell).wrapping_add(amount) as u64) << SLOT_BITS | slot & SLOT_MASK)
        });
    }

    fn during(slot: u64, cell: u64) -> i64 {
        if cell & SLOT_MASK == slot & SLOT_MASK { cell as i64 >> SLOT_BITS } else { 0 }
    }

    fn recent(&self, now: Millis) -> impl Iterator<Item = (u64, i64)> {
        let slots = (now.0 / SLOT).saturating_sub(SLOTS - 1)..=now.0 / SLOT;
        slots.map(|slot| (slot, Self::during(slot, self.recent[(slot % SLOTS) as usize].load(Relaxed))))
    }

    pub fn total(&self) -> i64 {
        self.total.load(Relaxed)
    }

    pub fn read(&self, now: Millis) -> Reading {
        let sum: f64 = self.recent(now).map(|(_, amount)| amount as f64).sum();
        Reading { total: self.total(), rate: sum * 1000.0 / ((SLOTS - 1) * SLOT + now.0 % SLOT) as f64 }
    }

    /// The start of the last slot in which something was added.
    fn last_added(&self, now: Millis) -> Option<Millis> {
        let cells = self.recent.iter().map(|cell| cell.load(Relaxed)).filter(|&cell| cell != 0);
        // A cell has only the low bits of its slot's number.
        let age = cells.map(|cell| (now.0 / SLOT).wrapping_sub(cell) & SLOT_MASK).min()?;
        Some(Millis((now.0 / SLOT).checked_sub(age)? * SLOT))
    }

    fn absorb(&self, now: Millis, other: &Self) {
        self.total.fetch_add(other.total(), Relaxed);
        other.recent(now).for_each(|(slot, amount)| self.add_recent(slot, amount));
    }
}

/// What is counted about messages. Each kind of object has those that concern it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stat {
    /// For a queue, the messages that reached it; for an exchange, those that came in.
    Publish,
    /// Published by a client that asked for confirms.
    PublishConfirming,
    Confirm,
    /// Once for each queue that a message reached.
    Routed,
    ReturnUnroutable,
    /// For an exchange, returned ones too.
    DropUnroutable,
    Deliver,
    DeliverNoAck,
    Get,
    GetNoAck,
    GetEmpty,
    Redeliver,
    Ack,
    /// A queue's depths, whose rates say how fast they grow.
    Ready,
    Unacked,
    /// Delayed messages and pending dead letters.
    Deferred,
}

const STATS: usize = Stat::Deferred as usize + 1;

/// A meter for each [`Stat`]. It takes no memory until something is counted.
#[derive(Default)]
pub struct Traffic(OnceLock<Box<[Meter; STATS]>>);

impl Traffic {
    #[inline]
    pub fn add(&self, now: Millis, stat: Stat, amount: u64) {
        if amount != 0 {
            self.meters()[stat as usize].add(now, amount as i64);
        }
    }

    /// Brings a depth to `level`. Only one thread at a time may.
    #[inline]
    pub fn set(&self, now: Millis, stat: Stat, level: u64) {
        let change = level as i64 - self.0.get().map_or(0, |meters| meters[stat as usize].total());
        self.add(now, stat, change as u64);
    }

    pub fn last_added(&self, stat: Stat, now: Millis) -> Option<Millis> {
        self.0.get()?[stat as usize].last_added(now)
    }

    fn meters(&self) -> &[Meter; STATS] {
        self.0.get_or_init(Box::default)
    }

    pub fn read(&self, now: Millis) -> Readings {
        self.0.get().map(|meters| Readings(meters.each_ref().map(|meter| meter.read(now)))).unwrap_or_default()
    }

    fn absorb(&self, now: Millis, other: &Self) {
        if let Some(theirs) = other.0.get() {
            self.meters().iter().zip(&**theirs).for_each(|(own, theirs)| own.absorb(now, theirs));
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings([Reading; STATS]);

impl Readings {
    /// These totals, and no rate.
    pub fn at_rest(totals: impl IntoIterator<Item = (Stat, u64)>) -> Self {
        let mut readings = Self::default();
        totals.into_iter().for_each(|(stat, total)| readings.0[stat as usize].total = total as i64);
        readings
    }

    /// Every message that was handed out, in any way.
    pub fn deliver_get(&self) -> Reading {
        [Stat::Deliver, Stat::DeliverNoAck, Stat::Get, Stat::GetNoAck].map(|stat| self[stat]).into_iter().sum()
    }

    /// All that a queue holds.
    pub fn depth(&self) -> Reading {
        [self[Stat::Ready], self[Stat::Unacked], self[Stat::Deferred]].into_iter().sum()
    }
}

impl Index<Stat> for Readings {
    type Output = Reading;

    fn index(&self, stat: Stat) -> &Reading {
        &self.0[stat as usize]
    }
}

impl AddAssign for Reading {
    fn add_assign(&mut self, other: Self) {
        (self.total, self.rate) = (self.total + other.total, self.rate + other.rate);
    }
}

impl AddAssign for Readings {
    fn add_assign(&mut self, other: Self) {
        self.0.iter_mut().zip(other.0).for_each(|(own, theirs)| *own += theirs);
    }
}

impl std::iter::Sum for Reading {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        parts.fold(Self::default(), |sum, part| Self { total: sum.total + part.total, rate: sum.rate + part.rate })
    }
}

impl std::iter::Sum for Readings {
    fn sum<I: Iterator<Item = Self>>(parts: I) -> Self {
        let mut sum = Self::default();
        parts.for_each(|part| sum += part);
        sum
    }
}

/// How many published messages were of each size, and the sum of their sizes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Sizes {
    pub buckets: [u64; SIZE_BOUNDS.len() + 1],
    pub sum: u64,
}

impl AddAssign for Sizes {
    fn add_assign(&mut self, other: Self) {
        self.buckets.iter_mut().zip(other.buckets).for_each(|(own, theirs)| *own += theirs);
        self.sum += other.sum;
    }
}

/// What a client has done since it last reported. Counting here costs no atomic and no look at the clock.
#[derive(Default)]
pub struct Tally {
    counts: [u32; STATS],
    sizes: Sizes,
}

impl Tally {
    #[inline]
    pub fn add(&mut self, stat: Stat, amount: u64) {
        self.counts[stat as usize] = self.counts[stat as usize].wrapping_add(amount as u32);
    }

    /// Counts a message that reached this many queues.
    #[inline]
    pub fn published(&mut self, size: usize, queues: usize, mandatory: bool) {
        self.add(Stat::Publish, 1);
        self.count_size(size);
        match queues {
            0 => self.add(if mandatory { Stat::ReturnUnroutable } else { Stat::DropUnroutable }, 1),
            _ => self.add(Stat::Routed, queues as u64),
        }
    }

    #[inline]
    pub fn count_size(&mut self, size: usize) {
        self.sizes.buckets[SIZE_BOUNDS.iter().take_while(|&&bound| bound < size as u64).count()] += 1;
        self.sizes.sum += size as u64;
    }

    /// Counts messages that have this size together.
    #[inline]
    pub fn published_to_stream(&mut self, count: u64, size: usize) {
        [Stat::Publish, Stat::PublishConfirming, Stat::Routed].into_iter().for_each(|stat| self.add(stat, count));
        self.sizes.buckets[SIZE_BOUNDS.iter().take_while(|&&bound| bound * count < size as u64).count()] += count;
        self.sizes.sum += size as u64;
    }

    #[inline]
    pub fn delivered(&mut self, how: Stat, count: u64, redelivered: bool) {
        self.add(how, count);
        self.add(Stat::Redeliver, if redelivered { count } else { 0 });
    }
}

/// The traffic of a channel, or of all that have closed.
#[derive(Default)]
pub struct ClientTraffic {
    traffic: Traffic,
    sizes: Sizes,
}

impl ClientTraffic {
    /// Empties `tally` into this.
    #[inline]
    pub fn record(&mut self, tally: &mut Tally) {
        if tally.counts != [0; STATS] {
            let (Tally { counts, sizes }, now) = (std::mem::take(tally), Millis::now());
            self.traffic.meters().iter().zip(counts).for_each(|(meter, count)| meter.add(now, count.into()));
            self.sizes += sizes;
        }
    }

    pub fn read(&self, now: Millis) -> Readings {
        self.traffic.read(now)
    }

    pub fn sizes(&self) -> Sizes {
        self.sizes
    }

    pub fn absorb(&mut self, now: Millis, other: &Self) {
        self.traffic.absorb(now, &other.traffic);
        self.sizes += other.sizes;
    }
}

/// How often things come and go on the node, and other events that belong to no one object.
#[derive(Default)]
pub struct Churn {
    pub connections_opened: Meter,
    pub connections_closed: Meter,
    pub channels_opened: Meter,
    pub channels_closed: Meter,
    /// Whether or not the queue was new.
    pub queues_declared: Meter,
    pub queues_created: Meter,
    pub queues_deleted: Meter,
    /// Messages that were sent without some headers, to fit a connection's `frame_max`.
    pub headers_trimmed: Meter,
    /// Messages that an MQTT subscriber could not be sent.
    pub mqtt_unsendable: Meter,
    /// Messages at QoS 0 that were dropped, since they had been sent to their MQTT subscriber before.
    pub mqtt_repeats_dropped: Meter,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_follows_the_last_few_seconds_and_a_total_stays() {
        let (meter, start) = (Meter::default(), 1_700_000_000_000);
        (0..1000).for_each(|step| meter.add(Millis(start + step * 10), 3));
        for (case, after, rate) in
            [("as it ends", 10_000, 300.0), ("soon after", 12_000, 150.0), ("later", 16_000, 0.0)]
        {
            assert_eq!(meter.read(Millis(start + after)), Reading { total: 3000, rate }, "{case}");
        }
        meter.add(Millis(start + 60_000), -400);
        assert_eq!(meter.read(Millis(start + 60_000)), Reading { total: 2600, rate: -100.0 });
        meter.add(Millis(start + 70_000), 40_000_000_000);
        assert_eq!(meter.read(Millis(start + 70_000)).rate, 1e10);
    }
}
