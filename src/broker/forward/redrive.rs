//! Moves dead letters, or messages that are kept for a rewind, back into a queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::death;
use crate::broker::queue::{Found, Freshness, InFlight, Locked, Queue};
use crate::broker::{Batch, Broker, delay};
use crate::exception::Exception;
use crate::message::Message;
use crate::queue::{Settlement, Span};

/// What has become of the messages that were chosen.
#[derive(Default, Serialize, Deserialize)]
pub struct Redriven {
    /// How many went to each queue.
    pub moved: BTreeMap<String, u64>,
    /// How many stay where they were, for each reason.
    pub left: BTreeMap<String, u64>,
    /// In a dry run, the size of the bodies that would go to each queue.
    bytes: BTreeMap<String, u64>,
}

/// So that a report has a bound, whatever the headers say.
const MOST_REASONS: usize = 20;

impl Redriven {
    fn leave(&mut self, why: String, count: usize) {
        let why = if self.left.len() < MOST_REASONS || self.left.contains_key(&why) { why } else { "other".into() };
        add(&mut self.left, why, count);
    }
}

fn add(counts: &mut BTreeMap<String, u64>, key: String, more: usize) {
    let count = counts.entry(key).or_default();
    *count = count.saturating_add(more as u64);
}

/// Finds a queue that the operator may put messages into.
pub type FindTarget<'a> = dyn Fn(&str) -> Result<Arc<Queue>, Exception> + Sync + 'a;

pub struct Redrive<'a> {
    broker: &'a Broker,
    find_target: &'a FindTarget<'a>,
    source: &'a Arc<Queue>,
    /// Without one, each message goes to the queue that it last died in.
    to: Option<Arc<Queue>>,
    dry_run: bool,
    pub report: Redriven,
}

impl<'a> Redrive<'a> {
    pub fn new(
        broker: &'a Broker,
        find_target: &'a FindTarget<'a>,
        source: &'a Arc<Queue>,
        to: Option<&str>,
        dry_run: bool,
    ) -> Result<Self, Exception> {
        source.unless_stream("redrive").and(delay::check_not_internal(source.resource()))?;
        let mut redrive = Self { broker, find_target, source, to: None, dry_run, report: Redriven::default() };
        redrive.to = to.map(|name| redrive.target(name)).transpose()?;
        Ok(redrive)
    }

    fn target(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        let queue = (self.find_target)(name)?;
        delay::check_not_internal(queue.resource()).map(|()| queue)
    }

    /// The queue that a message is to go to.
    pub fn target_name(&self, found: &Found) -> Option<String> {
        let name = match &self.to {
            Some(to) => Some(to.spec.name.clone()),
            None if found.death.is_some() => Some(self.source.spec.name.clone()),
            None => death::last(&found.entry().message()).and_then(|last| String::from_utf8(last.queue).ok()),
        };
        name.filter(|name| name.len() <= 255)
    }

    /// Follow this with [`Queue::stored`] of the source. It must run to its end, or messages stay taken out.
    pub async fn carry(&mut self, found: Vec<Found>) -> Result<(), Exception> {
        let mut parcels = BTreeMap::<_, Vec<_>>::new();
        for one in found {
            parcels.entry(self.target_name(&one)).or_default().push(one);
        }
        for (name, parcel) in parcels {
            let no_origin = || Err("no x-death header names a queue".into());
            match name.map_or_else(no_origin, |name| self.target(&name).map_err(|why| why.text)) {
                Err(why) => self.report.leave(why, parcel.len()),
                Ok(target) if self.dry_run => self.rehearse(&target, &parcel),
                Ok(target) => self.carry_to(&target, parcel).await?,
            }
        }
        Ok(())
    }

    /// Counts those that the target has room for now. A consumer that waits makes room as they come.
    fn rehearse(&mut self, target: &Arc<Queue>, parcel: &[Found]) {
        let (counts, name) = (target.counts(), &target.spec.name);
        let stays = Arc::ptr_eq(target, self.source) && parcel.iter().all(|one| one.left_at.is_none());
        let (length, bytes) = match target.freshness() {
            Freshness::Current if stays || counts.has_ready_consumer => (u64::MAX, u64::MAX),
            Freshness::Current => target.room_beside(&counts),
            Freshness::Stale | Freshness::Unknown => (0, 0),
        };
        let earlier = self.report.moved.get(name).copied().unwrap_or(0);
        let (taken, mut fitted) = (self.report.bytes.entry(name.clone()).or_default(), 0);
        for size in parcel.iter().map(|one| u64::from(one.entry().body_size())) {
            if earlier.saturating_add(fitted as u64) >= length || taken.saturating_add(size) > bytes {
                break;
            }
            (fitted, *taken) = (fitted + 1, taken.saturating_add(size));
        }
        self.count(target, fitted, parcel.len() - fitted);
    }

    fn count(&mut self, target: &Queue, moved: usize, refused: usize) {
        if moved > 0 {
            add(&mut self.report.moved, target.spec.name.clone(), moved);
        }
        if refused > 0 {
            self.report.leave(format!("{} is full or out of reach", target.resource()), refused);
        }
    }

    async fn carry_to(&mut self, target: &Arc<Queue>, mut parcel: Vec<Found>) -> Result<(), Exception> {
        let (source, broker) = (self.source, self.broker);
        broker.watch_resources();
        broker.journal.room().await;
        let epoch = source.run_here(|locked| {
            parcel.retain(|one| one.take_out(&mut locked.state.rules));
            locked.state.epoch
        })?;
        let span = |one: &Found| Span::of(one.lane, &one.entry());
        let batch = |put: &[Found], settled: &[Found]| {
            let mut batch = Batch::default();
            put.iter().for_each(|one| put_revived(&mut batch, target, one));
            let held = |one| InFlight { queue: source.clone(), consumer: None, span: span(one), epoch };
            settled.iter().for_each(|one| batch.settle(held(one), Settlement::Moved));
            batch
        };
        let refused: Vec<Found> = if broker.is_clustered() {
            let outcome = match batch(&parcel, &[]).commit_unless_refused() {
                Some(outcome) => outcome.stored(broker).await.ok(),
                None => None,
            };
            let mut numbers = 0..;
            let is_refused = |number| outcome.as_ref().is_none_or(|one| one.refused.binary_search(&number).is_ok());
            let refused = parcel.extract_if(.., |_| numbers.next().is_some_and(is_refused)).collect();
            batch(&[], &parcel).commit();
            refused
        } else if batch(&parcel, &parcel).commit_unless_refused().is_some() {
            Vec::new()
        } else {
            let fitted = parcel.chunks(1).take_while(|one| batch(one, one).commit_unless_refused().is_some()).count();
            parcel.split_off(fitted)
        };
        self.count(target, parcel.len(), refused.len());
        source.run_here(|Locked { state, turn, .. }| {
            if state.epoch == epoch && !refused.is_empty() {
                refused.iter().for_each(|one| state.rules.settle(turn, None, span(one), Settlement::Unseen));
                state.rules.work_mut().into_iter().for_each(|queue| queue.regroup());
            }
        })
    }
}

/// With the exchange and the key that it had before it died. Its history stays, but no longer counts as a cycle.
fn put_revived(batch: &mut Batch, target: &Arc<Queue>, found: &Found) {
    let message = found.entry().message();
    // A pending dead letter still has them, and a kept message goes back as it was.
    let last = death::last(&message).filter(|_| found.death.is_none() && found.left_at.is_none());
    let revived = Message { deaths: 0, moved: true, due: None, ..message };
    match last.as_ref().filter(|last| last.exchange.len().max(last.routing_key.len()) <= 255) {
        Some(last) => {
            batch.put(target, &Message { exchange: &last.exchange, routing_key: &last.routing_key, ..revived })
        }
        None => batch.put(target, &revived),
    }
}
