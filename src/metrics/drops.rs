//! Counts of the messages that queues have dropped or dead-lettered, by reason.

use std::ops::{AddAssign, Index};

use serde::{Deserialize, Serialize};

use crate::message::Millis;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DropReason {
    // The message died in a queue that has no dead-letter exchange.
    Rejected,
    Expired,
    MaxLength,
    DeliveryLimit,
    /// A publish that a full queue neither took nor dead-lettered.
    Refused,
    /// A dead letter or a delayed message that matched no binding.
    Unroutable,
    /// A dead letter that a full queue refused.
    TargetFull,
    /// A dead letter that would have returned to a queue with no rejection on the way.
    Cycle,
    /// A dead letter that waited behind more than its queue's limit allows.
    PendingLimit,
    QueueDeleted,
}

impl DropReason {
    pub const ALL: [Self; 10] = [
        Self::Rejected,
        Self::Expired,
        Self::MaxLength,
        Self::DeliveryLimit,
        Self::Refused,
        Self::Unroutable,
        Self::TargetFull,
        Self::Cycle,
        Self::PendingLimit,
        Self::QueueDeleted,
    ];

    /// Those for which a queue with a dead-letter exchange sends a message there. They come first.
    pub const DEATHS: [Self; 4] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit];

    /// Those for which a queue's own settings drop a message.
    pub const BY_RULE: [Self; 5] = [Self::Rejected, Self::Expired, Self::MaxLength, Self::DeliveryLimit, Self::Refused];

    /// Those for which a message is dropped although it was meant for another queue.
    pub const IN_TRANSIT: [Self; 4] = [Self::Unroutable, Self::TargetFull, Self::Cycle, Self::PendingLimit];

    pub fn name(self) -> &'static str {
        match self {
            Self::Rejected => "rejected",
            Self::Expired => "expired",
            Self::MaxLength => "maxlen",
            Self::DeliveryLimit => "delivery_limit",
            Self::Refused => "refused",
            Self::Unroutable => "unroutable",
            Self::TargetFull => "target_full",
            Self::Cycle => "cycle",
            Self::PendingLimit => "pending_limit",
            Self::QueueDeleted => "queue_deleted",
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drops {
    counts: [u64; DropReason::ALL.len()],
    /// When a message was last dropped [in transit](DropReason::IN_TRANSIT).
    pub last_in_transit: Option<Millis>,
    /// The same [by a rule](DropReason::BY_RULE).
    pub last_by_rule: Option<Millis>,
    dead_lettered: [u64; DropReason::DEATHS.len()],
    /// The dead letters that have left.
    pub passed_on: u64,
}

impl Drops {
    pub fn add(&mut self, now: Millis, reason: DropReason, count: u64) {
        self.counts[reason as usize] += count;
        if count > 0 && DropReason::IN_TRANSIT.contains(&reason) {
            self.last_in_transit = Some(now);
        } else if count > 0 && DropReason::BY_RULE.contains(&reason) {
            self.last_by_rule = Some(now);
        }
    }

    pub fn add_dead_letters(&mut self, reason: DropReason, count: u64) {
        self.dead_lettered.get_mut(reason as usize).into_iter().for_each(|sum| *sum += count);
    }

    pub fn dead_lettered(&self, reason: DropReason) -> u64 {
        self.dead_lettered.get(reason as usize).copied().unwrap_or(0)
    }

    /// The reasons for which any message was dead-lettered, each with its count.
    pub fn dead_lettered_by_reason(&self) -> impl Iterator<Item = (DropReason, u64)> + use<> {
        DropReason::DEATHS.into_iter().zip(self.dead_lettered).filter(|&(_, count)| count > 0)
    }

    pub fn total(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// The reasons for which any message was dropped, each with its count.
    pub fn by_reason(&self) -> impl Iterator<Item = (DropReason, u64)> + use<> {
        DropReason::ALL.into_iter().zip(self.counts).filter(|&(_, count)| count > 0)
    }
}

impl Index<DropReason> for Drops {
    type Output = u64;

    fn index(&self, reason: DropReason) -> &u64 {
        &self.counts[reason as usize]
    }
}

impl AddAssign for Drops {
    fn add_assign(&mut self, other: Self) {
        self.counts.iter_mut().zip(other.counts).for_each(|(own, theirs)| *own += theirs);
        self.dead_lettered.iter_mut().zip(other.dead_lettered).for_each(|(own, theirs)| *own += theirs);
        self.passed_on += other.passed_on;
        self.last_in_transit = self.last_in_transit.max(other.last_in_transit);
        self.last_by_rule = self.last_by_rule.max(other.last_by_rule);
    }
}
