use super::{Clock, Millis};

/// A message's time of arrival, made strictly increasing within its queue so that it also orders lanes.
///
/// The top bit says that the time is on the broker clock. Without it, as in data format 1 and in backups, it is on the
/// wall clock. So a new stamp comes after all of format 1, even those from a wall clock that was ahead.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Stamp(pub u64);

impl Stamp {
    pub const MAX: Self = Self(u64::MAX);
    const BROKER_CLOCK: u64 = 1 << 63;
    const COUNTER_BITS: u32 = 18;
    const COUNTER: u64 = (1 << Self::COUNTER_BITS) - 1;
    const LAST_MILLIS: u64 = !Self::BROKER_CLOCK >> Self::COUNTER_BITS;

    /// The earliest stamp of that millisecond.
    pub fn at(time: Millis) -> Self {
        Self(Self::BROKER_CLOCK | time.0.min(Self::LAST_MILLIS) << Self::COUNTER_BITS)
    }

    pub fn next(self, now: Millis) -> Self {
        Self::at(now).max(Self(self.0.saturating_add(1)))
    }

    #[inline]
    pub fn is_wall_time(self) -> bool {
        self.0 & Self::BROKER_CLOCK == 0
    }

    #[inline]
    fn millis(self) -> u64 {
        self.0 >> Self::COUNTER_BITS & Self::LAST_MILLIS
    }

    #[inline]
    pub fn time(self) -> Millis {
        let time = Millis(self.millis());
        if self.is_wall_time() { time.min(Clock::first_start()) } else { time }
    }

    /// For a backup. `skew` is that of [`Clock::skew`].
    pub fn on_wall_clock(self, skew: i64) -> Self {
        let unix = Millis(self.time().0.saturating_add_signed(-skew));
        Self(Self::at(unix).0 & !Self::BROKER_CLOCK | self.0 & Self::COUNTER)
    }

    /// For a stamp from a backup, which is from no later than `now`.
    pub fn on_broker_clock(self, skew: i64, now: Millis) -> Self {
        Self(Self::at(Millis(self.millis().saturating_add_signed(skew)).min(now)).0 | self.0 & Self::COUNTER)
    }
}
