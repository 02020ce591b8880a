//! A connection that publishes, as fast as its pace, its confirms and its socket allow.

use std::pin::pin;

use anyhow::Result;
use tokio::time::sleep_until;
use tokio_util::sync::CancellationToken;

use super::confirms::Confirms;
use super::connection::Connection;
use super::meter::{Meter, Stamp, record};
use super::options::Options;

/// No message is added while this much is unwritten.
const BATCH: usize = 128 * 1024;

/// The `index`th publisher. After `stop` it only takes confirms.
pub async fn run(
    client: &mut impl Connection,
    index: u16,
    options: &Options,
    meter: &Meter,
    stop: &CancellationToken,
) -> Result<()> {
    let mut pace = Pace::new(options, index);
    let mut confirms = Confirms::new(options.confirms.into());
    let (mut stopping, mut stopped) = (pin!(stop.cancelled()), false);
    loop {
        client.take_confirms(&mut confirms)?;
        let (now, mut published) = (meter.now(), 0);
        while !stopped
            && client.unsent() < BATCH
            && client.has_credit()
            && confirms.has_room()
            && let Some(stamp) = pace.take(now)
        {
            client.publish(stamp);
            confirms.expect(stamp);
            published += 1;
        }
        meter.count(|tally| {
            tally.published += published;
            tally.nacked += std::mem::take(&mut confirms.nacked);
            tally.blocked |= client.is_blocked();
            record(&mut tally.confirmed, &mut confirms.acked, now);
        });
        // A blocked publisher wakes by itself too, so that each second's tally says so.
        let wake = pace.awaited().filter(|_| !stopped).or(client.is_blocked().then_some(now + SECOND / 10));
        tokio::select! {
            biased;
            () = &mut stopping, if !stopped => stopped = true,
            moved = client.transfer() => moved?,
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
}
