//! A connection that publishes, as fast as its pace, its confirms and its socket allow.

use std::collections::VecDeque;
use std::pin::pin;

use anyhow::{Result, bail, ensure};
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::meter::{Meter, Stamp, record};
use super::options::Options;
use crate::ops::shovel::Client;
use crate::wire::{FrameKind, FrameStart, Method};

/// No message is added while this much is unwritten.
const BATCH: usize = 128 * 1024;
/// Properties in wire form: a delivery mode and no more.
const TRANSIENT: [u8; 3] = [0x10, 0, 1];
const PERSISTENT: [u8; 3] = [0x10, 0, 2];

pub async fn prepare(client: &mut Client, options: &Options) -> Result<()> {
    if options.confirms > 0 { client.call(Method::ConfirmSelect { no_wait: false }).await } else { Ok(()) }
}

/// The `index`th publisher. After `stop` it only takes confirms.
pub async fn run(
    client: &mut Client,
    (queue, index): (&str, u16),
    options: &Options,
    meter: &Meter,
    stop: &CancellationToken,
) -> Result<()> {
    let (ticket, exchange, mandatory, immediate) = Default::default();
    let publish = Method::BasicPublish { ticket, exchange, routing_key: queue.as_bytes(), mandatory, immediate };
    let properties = if options.persistent { PERSISTENT } else { TRANSIENT };
    let mut frames = client.frames(publish, &properties, &vec![0; options.size]);
    let body = client.frames(publish, &properties, &[]).len() + FrameStart::SIZE;

    let mut pace = Pace::new(options, index);
    let mut confirms = Confirms { most: options.confirms.into(), ..Confirms::default() };
    let (mut stopping, mut stopped) = (pin!(stop.cancelled()), false);
    loop {
        confirms.read(client)?;
        let (now, mut published) = (meter.now(), 0);
        while !stopped
            && client.unsent() < BATCH
            && confirms.has_room()
            && let Some(stamp) = pace.take(now)
        {
            frames[body..][..size_of::<Stamp>()].copy_from_slice(&stamp.to_be_bytes());
            client.send_frames(&frames);
            confirms.expect(stamp);
            published += 1;
        }
        meter.count(|tally| {
            tally.published += published;
            tally.nacked += std::mem::take(&mut confirms.nacked);
            tally.blocked |= client.blocked;
            record(&mut tally.confirmed, &mut confirms.acked, now);
        });
        // A blocked publisher wakes by itself too, so that each second's tally says so.
        let wake = pace.awaited().filter(|_| !stopped).or(client.blocked.then_some(now + SECOND / 10));
        tokio::select! {
            biased;
            () = &mut stopping, if !stopped => stopped = true,
            moved = client.transfer(true) => moved?,
            () = async { sleep_until(meter.instant(wake.unwrap_or(0))).await }, if wake.is_some() => {}
        }
    }
}

const SECOND: Stamp = 1_000_000_000;

/// When each message is due. The publishers alternate on one schedule.
struct Pace {
    rate: Option<u32>,
    slot: u64,
    publishers: u64,
    /// When it last woke from waiting for its next slot; `None` while it waits.
    woke: Option<Stamp>,
}

impl Pace {
    fn new(options: &Options, index: u16) -> Self {
        Self { rate: options.rate, slot: index.into(), publishers: options.publishers.into(), woke: None }
    }

    fn due(&self) -> Option<Stamp> {
        self.rate.map(|rate| (u128::from(self.slot) * u128::from(SECOND) / u128::from(rate)) as Stamp)
    }

    fn awaited(&self) -> Option<Stamp> {
        self.due().filter(|_| self.woke.is_none())
    }

    /// The stamp for a message, if one is due. A message that the broker has held up counts from when it was due, or a
    /// stall would show in one message alone. A timer's lateness is not the broker's, and does not count.
    fn take(&mut self, now: Stamp) -> Option<Stamp> {
        let Some(due) = self.due() else { return Some(now) };
        if due > now {
            self.woke = None;
            return None;
        }
        self.slot += self.publishers;
        Some(due.max(*self.woke.get_or_insert(now)))
    }
}

#[derive(Default)]
struct Confirms {
    /// 0 if they are off.
    most: usize,
    /// From the oldest that is awaited; `None` for one that has been answered out of order.
    awaited: VecDeque<Option<Stamp>>,
    /// How many came before those.
    settled: u64,
    acked: Vec<Stamp>,
    nacked: u64,
}

impl Confirms {
    fn has_room(&self) -> bool {
        self.most == 0 || self.awaited.len() < self.most
    }

    fn expect(&mut self, stamp: Stamp) {
        if self.most > 0 {
            self.awaited.push_back(Some(stamp));
        }
    }

    fn read(&mut self, client: &mut Client) -> Result<()> {
        while let Some((kind, payload)) = client.take_frame()? {
            ensure!(kind == FrameKind::Method, "the broker sent content that nothing announced");
            match Method::decode(&payload)? {
                Method::BasicAck { delivery_tag, multiple } => self.settle(delivery_tag, multiple, true),
                Method::BasicNack { delivery_tag, multiple, .. } => self.settle(delivery_tag, multiple, false),
                other => bail!("the broker sent an unexpected {}", other.name()),
            }
        }
        Ok(())
    }

    fn settle(&mut self, tag: u64, multiple: bool, is_ack: bool) {
        let end = tag.saturating_sub(self.settled).min(self.awaited.len() as u64) as usize;
        let start = if multiple { 0 } else { end.saturating_sub(1) };
        let stamps = self.awaited.range_mut(start..end).filter_map(Option::take);
        if is_ack {
            self.acked.extend(stamps);
        } else {
            self.nacked += stamps.count() as u64;
        }
        while self.awaited.pop_front_if(|stamp| stamp.is_none()).is_some() {
            self.settled += 1;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stall_counts_as_latency_but_a_late_timer_does_not() {
        let mut pace = Pace { rate: Some(100_000_000), slot: 1, publishers: 2, woke: None };
        for (case, now, expected) in [
            ("not due yet", 9, vec![]),
            ("the timer is late for two slots", 35, vec![35, 35]),
            ("the next slot", 50, vec![50]),
        ] {
            assert_eq!(Vec::from_iter(std::iter::from_fn(|| pace.take(now))), expected, "{case}");
        }
        assert_eq!((pace.awaited(), pace.take(70), pace.awaited()), (Some(70), Some(70), None));
        assert_eq!(Vec::from_iter(std::iter::from_fn(|| pace.take(135))), [90, 110, 130], "there was no room");
    }

    #[test]
    fn confirms_may_come_out_of_turn_and_twice() {
        let mut confirms = Confirms { most: 4, ..Confirms::default() };
        (1..=4).for_each(|stamp| confirms.expect(stamp));
        confirms.settle(3, false, true);
        confirms.settle(2, false, false);
        assert!(!confirms.has_room());
        confirms.settle(3, true, true);
        confirms.settle(1, false, true);
        assert_eq!((confirms.has_room(), &confirms.acked[..], confirms.nacked), (true, &[3, 1][..], 1));
    }
}
