//! The broker clock, on which all deadlines and stamps are. It advances with the time since boot, so a step of the wall
//! clock changes only the skew between the two. Times that users see or give are converted by that skew.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::host::simulated_time;

/// This clock goes on while the machine is suspended.
#[cfg(target_os = "linux")]
const SINCE_BOOT: ClockId = ClockId::Boottime;
#[cfg(not(target_os = "linux"))]
const SINCE_BOOT: ClockId = ClockId::Monotonic;
/// In Unix time.
const SIMULATED_BOOT: Duration = Duration::from_secs(1_800_000_000);
/// The end of the year 9999, and of RFC 3339.
const LAST: u64 = 253_402_300_799_999;

/// The broker clock's reading at boot, in microseconds. It agrees with the wall clock until it is set.
static AT_BOOT: LazyLock<AtomicI64> = LazyLock::new(|| (wall_micros() - micros_since_boot()).into());
static SKEW: AtomicI64 = AtomicI64::new(0);
static FIRST_START: AtomicU64 = AtomicU64::new(u64::MAX);

#[inline]
fn micros_since_boot() -> i64 {
    if let Some(time) = simulated_time() {
        return time.as_micros() as i64;
    }
    let time = clock_gettime(SINCE_BOOT);
    time.tv_sec * 1_000_000 + time.tv_nsec / 1000
}

fn wall_micros() -> i64 {
    simulated_time()
        .map_or_else(SystemTime::now, |time| UNIX_EPOCH + SIMULATED_BOOT + time)
        .duration_since(UNIX_EPOCH)
        .map_or(0, |since| since.as_micros().min(u128::from(LAST) * 1000) as i64)
}

/// The setting of this process's broker clock.
pub struct Clock;

impl Clock {
    /// In microseconds. With this, a later process in the same boot carries on exactly.
    pub fn at_boot() -> i64 {
        AT_BOOT.load(Relaxed)
    }

    pub fn set_at_boot(micros: i64) {
        AT_BOOT.store(micros, Relaxed);
    }

    pub fn shift(millis: i64) {
        Self::set_at_boot(Self::at_boot().saturating_add(millis.saturating_mul(1000)));
    }

    /// How many milliseconds the broker clock is ahead of the wall clock.
    pub fn skew() -> i64 {
        let (before, wall, after) = (Millis::now().0 as i64, wall_micros() / 1000, Millis::now().0 as i64);
        // The last skew is kept while it is within the error of a reading, so that a time reads the same whenever it is shown.
        let known = SKEW.load(Relaxed);
        if (before - wall - 1..=after - wall + 1).contains(&known) {
            return known;
        }
        SKEW.store(before.midpoint(after) - wall, Relaxed);
        before.midpoint(after) - wall
    }

    /// When the data first had a broker clock. Whatever has a time by the wall clock happened no later.
    #[inline]
    pub fn first_start() -> Millis {
        Millis(FIRST_START.load(Relaxed))
    }

    pub fn set_first_start(time: Millis) {
        FIRST_START.store(time.0, Relaxed);
    }
}

/// A time on the broker clock, in milliseconds. It is Unix time unless the wall clock has stepped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Millis(pub u64);

impl Millis {
    pub const NEVER: Self = Self(u64::MAX);

    #[inline]
    pub fn now() -> Self {
        Self(micros_since_boot().saturating_add(Clock::at_boot()).max(0) as u64 / 1000)
    }

    pub fn plus(self, millis: u64) -> Self {
        Self(self.0.saturating_add(millis))
    }

    pub fn from_unix_millis(millis: u64) -> Self {
        Self(millis.saturating_add_signed(Clock::skew()))
    }

    /// By the wall clock as it is set now.
    pub fn unix_millis(self) -> u64 {
        self.0.saturating_add_signed(-Clock::skew())
    }

    /// Likewise, in Unix seconds.
    pub fn seconds(self) -> u64 {
        self.unix_millis() / 1000
    }

    /// Likewise, as RFC 3339 has it.
    pub fn to_rfc3339(self) -> String {
        humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(self.unix_millis().min(LAST))).to_string()
    }
}

/// A past time in a JSON definition, which a backup may take to a node with another broker clock.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(from = "StoredForm", into = "StoredForm")]
pub struct StoredTime(pub Millis);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum StoredForm {
    /// A broker clock is known by its first start.
    Both { clock: Millis, time: Millis, unix: u64 },
    /// From data format 1.
    Wall(Millis),
}

impl From<StoredTime> for StoredForm {
    fn from(StoredTime(time): StoredTime) -> Self {
        Self::Both { clock: Clock::first_start(), time, unix: time.unix_millis() }
    }
}

impl From<StoredForm> for StoredTime {
    fn from(form: StoredForm) -> Self {
        const CLEARLY_AHEAD: u64 = 60_000;
        Self(match form {
            StoredForm::Both { clock, time, .. } if clock == Clock::first_start() => time,
            StoredForm::Both { unix, .. } => Millis::from_unix_millis(unix).min(Millis::now()),
            StoredForm::Wall(time) if time > Millis::now().plus(CLEARLY_AHEAD) => time.min(Clock::first_start()),
            StoredForm::Wall(time) => time,
        })
    }
}
