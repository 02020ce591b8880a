//! Keeps the broker clock running across restarts, and in step with the other nodes of a cluster.

mod peers;
mod saved;
#[cfg(target_os = "linux")]
mod steps;

use super::metadata::Metadata;
use super::{Broker, MetadataWrite};
use crate::journal::Journal;
use crate::message::{Clock, Millis};
pub use peers::ClockReading;
pub(super) use saved::Saved;

/// Like the clock that it describes, it outlasts a reset.
pub const CLOCK_KEY: &str = "clock";
/// A smaller difference between two clocks, in milliseconds, is not worth a line in the log.
const NOTABLE: u64 = 1000;

/// Names the machine's current boot, and with it the zero of the time since boot, which a time namespace moves.
fn boot_id() -> Option<String> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
    Some(Vec::from_iter(id.split_whitespace().chain(offsets.split_whitespace())).join(" "))
}

/// Sets the clock. It comes before any queue runs.
pub(super) fn recover(journal: &Journal, metadata: &Metadata) -> Saved {
    let (boot, stored) = (boot_id(), metadata.get::<Saved>(CLOCK_KEY));
    let stored = stored.inspect_err(|error| tracing::error!(%error, "cannot read the broker clock's setting"));
    let saved = match stored.ok().flatten() {
        Some(saved) if boot.is_some() && saved.boot == boot => {
            Clock::set_at_boot(saved.at_boot);
            // A virtual machine that goes back to a snapshot keeps its boot id.
            Clock::shift(saved.time.0.saturating_sub(Millis::now().0) as i64);
            saved
        }
        stored => {
            let (now, last_arrival) = (Millis::now(), journal.last_arrival());
            let saved = Saved::after_boot(stored, boot, now.unix_millis(), last_arrival);
            Clock::shift(saved.time.0 as i64 - now.0 as i64);
            saved
        }
    };
    Clock::set_first_start(saved.origin.first_start);
    saved
}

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
            let Err(error) = steps::watch(|| self.save_clock()).await;
            tracing::warn!(%error, "cannot watch the wall clock, so its steps are stored only at a stop");
        }
        std::future::pending().await
    }

    pub fn read_clock(&self) -> ClockReading {
        let saved = self.clock.lock();
        ClockReading { now: Millis::now(), origin: saved.origin }
    }

    /// Follows another member's clock, if that is the better one. It was read after `asked`.
    pub fn compare_clock(&self, theirs: ClockReading, asked: std::time::Instant) {
        self.follow_clock(theirs, asked, false);
    }

    /// For a node that is joining a cluster, and has no deadlines of its own.
    pub fn adopt_clock(&self, theirs: ClockReading, asked: std::time::Instant) {
        self.follow_clock(theirs, asked, true);
    }

    fn follow_clock(&self, theirs: ClockReading, asked: std::time::Instant, is_joining: bool) {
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
