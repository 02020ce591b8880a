//! How many of a queue's messages new limits would drop. Counting changes nothing, and holds the queue for a page at a
//! time.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tokio::time::{Instant, timeout_at};

use super::consumer::Consumer;
use super::{Among, Filter, Queue};
use crate::broker::{Effective, delay};
use crate::exception::Exception;
use crate::message::{Millis, Table};
use crate::queue::{Obstacle, QueueSpec, Rules, Settings, Size};

/// Settings that a queue may be given, in which some limit is lower than it is now.
pub struct NewLimits {
    pub queue: Arc<Queue>,
    old: Settings,
    new: Settings,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Losses {
    /// All that the queue has.
    pub messages: u64,
    /// Past the new time to live, or a stream's new age limit.
    pub expired: u64,
    /// Beyond the new length or size.
    pub over_limit: u64,
    /// Whether those two go to a dead-letter exchange.
    pub dead_lettered: bool,
    /// Pending dead letters that cannot leave, and would no longer be kept.
    pub dead_letters: u64,
    /// Kept for a rewind. A shorter window lets go of them early, or at once.
    pub kept: u64,
    /// In how many milliseconds the new `x-expires` deletes the queue, unless somebody uses it.
    pub deleted_in: Option<u64>,
    /// False if the time for counting ran out, so that there may be more.
    pub complete: bool,
}

impl Losses {
    /// How many go at once.
    pub fn dropped(&self) -> u64 {
        self.expired + self.over_limit + self.dead_letters
    }
}

fn is_lower(new: Option<u64>, old: Option<u64>) -> bool {
    new.unwrap_or(u64::MAX) < old.unwrap_or(u64::MAX)
}

fn shortens_rewind(new: &Settings, old: &Settings) -> bool {
    new.rewind_window.unwrap_or(0) < old.rewind_window.unwrap_or(0)
}

impl Queue {
    /// Refuses what altering the queue to `spec` would. `None` if that lowers no limit.
    pub fn preview(self: &Arc<Self>, spec: QueueSpec) -> Result<Option<NewLimits>, Exception> {
        delay::check_not_internal(self.resource())?;
        Settings::declared(&spec, self.resource())?;
        self.new_limits(spec.arguments, &self.policy())
    }

    /// What these arguments and this policy would come to. `None` if that lowers no limit.
    pub(in crate::broker) fn new_limits(
        self: &Arc<Self>,
        arguments: Table,
        policy: &Effective,
    ) -> Result<Option<NewLimits>, Exception> {
        let spec = self.spec.with(policy.merged(&arguments, self.kind), Vec::new());
        let old = self.state.lock().rules.settings().clone();
        let new = Settings { excess: old.excess.clone(), ..Settings::new(&spec, self.resource())? };
        let lowers = is_lower(new.message_ttl, old.message_ttl)
            || is_lower(new.expires, old.expires)
            || shortens_rewind(&new, &old)
            || old.at_least_once && !new.at_least_once
            || old.capacity().exceeds(new.capacity());
        Ok(lowers.then(|| NewLimits { queue: self.clone(), old, new }))
    }
}

impl NewLimits {
    /// How many of so many `kept` messages it lets go of early.
    pub fn kept_losses(&self, kept: u64) -> u64 {
        if shortens_rewind(&self.new, &self.old) { kept } else { 0 }
    }

    /// The queue's pending dead letters, and how much of them the new settings keep.
    fn dead_letters(&self, rules: &Rules<Consumer>) -> (Size, Size) {
        let (length, bytes) = rules.pending_dead_letters();
        let (pending, new) = (Size { length, bytes }, &self.new);
        let kept = match rules.dead_letters().and_then(|letters| letters.obstacle) {
            None => pending,
            Some(_) if new.at_least_once => pending,
            Some(Obstacle::NoRoute | Obstacle::TargetFull) if new.dead_letter_exchange.is_some() => {
                Size { length: 0, ..pending }
            }
            Some(_) => new.capacity(),
        };
        (pending, kept)
    }

    /// Fails unless this node serves the queue.
    pub async fn losses(&self, deadline: Instant) -> Result<Losses, Exception> {
        let Self { queue, old, new } = self;
        let (now, counts) = (Millis::now(), queue.stored_counts());
        let (messages, kept) = (counts.messages(), self.kept_losses(counts.kept));
        let mut losses =
            Losses { messages, kept, dead_lettered: new.dead_letter_exchange.is_some(), ..Losses::default() };
        let (mut left, is_oldest_first, (mut letters, kept_letters)) = queue.run_here(|locked| {
            let rules = &locked.state.rules;
            losses.deleted_in =
                new.expires.filter(|_| is_lower(new.expires, old.expires) && rules.common().consumers.is_empty());
            let (length, bytes) = rules.backlog();
            let in_one_line = rules.ready() == length && rules.retrying().0 == 0;
            let has_priorities = rules.work().is_some_and(|queue| queue.ready.has_several_priorities());
            (Size { length, bytes }, in_one_line && !has_priorities, self.dead_letters(rules))
        })?;

        let (capacity, mut walk, all) = (new.capacity(), queue.walk(Among::Waiting)?, Filter::default());
        let mut may_expire = is_lower(new.message_ttl, old.message_ttl);
        // Only times and sizes take reading the messages.
        losses.complete = loop {
            if !may_expire && left.bytes <= capacity.bytes && letters.bytes <= kept_letters.bytes {
                break true;
            } else if Instant::now() >= deadline {
                break false;
            }
            let Ok(page) = timeout_at(deadline, queue.step(&mut walk, &all, u64::MAX)).await else { break false };
            let Some(page) = page? else { break true };
            for found in page {
                let (entry, is_ready) = (found.entry(), found.due.is_none());
                if found.death.is_some() {
                    if letters.exceeds(kept_letters) {
                        losses.dead_letters += 1;
                        letters.remove(&entry);
                    }
                    continue;
                } else if new.deadline(&entry) <= now {
                    losses.expired += u64::from(old.deadline(&entry) > now);
                } else if is_ready && left.exceeds(capacity) {
                    losses.over_limit += 1;
                } else {
                    may_expire &= !is_oldest_first;
                    continue;
                }
                if is_ready {
                    left.remove(&entry);
                }
            }
        };
        losses.over_limit += left.length.saturating_sub(capacity.length);
        losses.dead_letters += letters.length.saturating_sub(kept_letters.length);
        Ok(losses)
    }
}
