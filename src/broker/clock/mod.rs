//! The broker clock's setting: where it resumes at a start, and which node's clock the others follow.

mod peers;
mod saved;
#[cfg(target_os = "linux")]
pub(super) mod steps;

use super::metadata::Metadata;
use crate::journal::Journal;
use crate::message::{Clock, Millis};

pub use peers::ClockReading;
pub(super) use saved::Saved;

/// Like the clock that it describes, it outlasts a reset.
pub const CLOCK_KEY: &str = "clock";
/// A smaller difference between two clocks, in milliseconds, is not worth a line in the log.
pub(super) const NOTABLE: u64 = 1000;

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
