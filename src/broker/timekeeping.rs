//! Stores the broker clock, and keeps it in step with the other nodes of a cluster.

use tokio::time::Instant;

use super::clock::{CLOCK_KEY, ClockReading, NOTABLE, Saved};
use super::{Broker, MetadataWrite};
use crate::message::{Clock, Millis};

impl Broker {
    /// Stores the clock's setting, and how it now differs from the wall clock.
    pub(super) fn save_clock(&self) {
        self.store_clock(&mut self.clock.lock());
    }

    fn store_clock(&self, saved: &mut Saved) {
        let (skew, before) = (Clock::skew(), saved.skew);
        saved.update(Clock::at_boot(), Millis::now(), skew);
        if skew.abs_diff(before) >= NOTABLE {
            tracing::warn!(by_ms = before - skew, "the wall clock has stepped; deadlines do not follow it");
        }
        self.write_metadata([MetadataWrite::new(CLOCK_KEY, saved)]);
    }

    /// Stores each step of the wall clock as it happens, for a start after a power cut. It never ends.
    pub async fn watch_wall_clock(&self) {
        #[cfg(target_os = "linux")]
        {
            let Err(error) = super::clock::steps::watch(|| self.save_clock()).await;
            tracing::warn!(%error, "cannot watch the wall clock, so its steps are stored only at a stop");
        }
        std::future::pending().await
    }

    pub fn read_clock(&self) -> ClockReading {
        let saved = self.clock.lock();
        ClockReading { now: Millis::now(), origin: saved.origin }
    }

    /// Follows another member's clock, if that is the better one. It was read after `asked`.
    pub fn compare_clock(&self, theirs: ClockReading, asked: Instant) {
        self.follow_clock(theirs, asked, false);
    }

    /// For a node that is joining a cluster, and has no deadlines of its own.
    pub fn adopt_clock(&self, theirs: ClockReading, asked: Instant) {
        self.follow_clock(theirs, asked, true);
    }

    fn follow_clock(&self, theirs: ClockReading, asked: Instant, is_joining: bool) {
        let mut saved = self.clock.lock();
        let own = ClockReading { now: Millis::now(), origin: saved.origin };
        let delay = asked.elapsed().as_millis() as u64 + 1;
        if !is_joining && !own.yields_to(&theirs, delay) {
            return;
        }
        let shift = own.now.clamp(theirs.now, theirs.now.plus(delay)).0 as i64 - own.now.0 as i64;
        Clock::shift(shift);
        Clock::set_first_start(theirs.origin.first_start);
        (saved.origin, saved.skew) = (theirs.origin, saved.skew + shift);
        self.store_clock(&mut saved);
        drop(saved);
        if shift.unsigned_abs() >= NOTABLE {
            tracing::warn!(by_ms = shift, "the broker clock is set to that of the cluster");
            self.vhosts().iter().flat_map(|vhost| vhost.queues()).for_each(|queue| queue.restart_timer());
        }
    }
}
