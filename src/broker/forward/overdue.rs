//! Offers delayed messages again to a queue that was full or out of reach when they came due.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use super::delayed::{self, Source};
use crate::broker::Batch;
use crate::broker::queue::{Locked, Queue};
use crate::journal::LaneId;
use crate::queue::{Leaver, Recipient};

/// The pause after an offer of which the queue took nothing: doubling, from the one to the other.
const FIRST_RETRY: Duration = Duration::from_millis(10);
const LAST_RETRY: Duration = Duration::from_secs(1);

/// Runs for as long as the lane has messages.
pub async fn run(source: Source, lane: LaneId) {
    let (mut most, mut pause) = (1, FIRST_RETRY);
    while let Some(leavers) = poll_fn(|context| source.next_overdue(lane, most, context)).await {
        source.broker.outlast_pause().await;
        let settled = source.offer_again(&leavers).await;
        source.give_back(leavers.len() - settled);
        // Little is sent to a queue that takes little.
        most = (2 * settled).max(1);
        if settled == 0 {
            tokio::time::sleep(pause).await;
        }
        pause = if settled == 0 { LAST_RETRY.min(2 * pause) } else { FIRST_RETRY };
        source.broker.journal.room().await;
        tokio::task::yield_now().await;
    }
}

impl Source {
    fn next_overdue(&self, lane: LaneId, most: usize, context: &mut Context<'_>) -> Poll<Option<Vec<Leaver>>> {
        self.queue.run(|Locked { state, turn, .. }| {
            let (is_current, rules) = (state.epoch == self.epoch, &mut state.rules);
            let Some(wheel) = rules.wheel_mut().filter(|_| is_current) else { return Poll::Ready(None) };
            if wheel.common.consumers.halted || !self.broker.is_serving() {
                wheel.overdue.unattended.push(lane);
                return Poll::Ready(None);
            }
            let Poll::Ready(leavers) = wheel.overdue.front(&mut turn.lanes, lane, most) else {
                turn.lanes.wake_on_load(context.waker());
                return Poll::Pending;
            };
            wheel.common.unacked += leavers.len() as u64;
            Poll::Ready((!leavers.is_empty()).then_some(leavers))
        })
    }

    fn give_back(&self, count: usize) {
        let state = &mut *self.queue.state.lock();
        if state.epoch == self.epoch {
            let common = state.rules.common_mut();
            common.unacked = common.unacked.saturating_sub(count as u64);
        }
    }

    /// Returns how many of them have left their lane.
    async fn offer_again(&self, leavers: &[Leaver]) -> usize {
        let Some(first) = leavers.first().map(Leaver::entry) else { return 0 };
        let leaving = match Recipient::of(&first).and_then(|recipient| self.find_queue(recipient.queue)) {
            None => leavers,
            // The queue's limit has been lowered.
            Some(target) if target.never_takes(&first) => &leavers[..1],
            Some(target) if self.broker.is_clustered() => return self.offer_across(&target, leavers).await,
            Some(target) => return self.offer_here(&target, leavers),
        };
        self.pass_on(leaving, None).await;
        leaving.len()
    }

    /// On a lone node, those that fit move in one atomic record.
    fn offer_here(&self, target: &Arc<Queue>, leavers: &[Leaver]) -> usize {
        let refused = target.run(|queue| queue.first_refused(leavers.iter().map(Leaver::entry)));
        let fitting = &leavers[..refused.unwrap_or(leavers.len())];
        let mut batch = stage(target, fitting);
        self.settle(&mut batch, fitting);
        batch.commit_unless_refused().map_or(0, |_| fitting.len())
    }

    async fn offer_across(&self, target: &Arc<Queue>, leavers: &[Leaver]) -> usize {
        let shares = stage(target, leavers).hand_over(&self.broker, false).await;
        let is_taken = |number: &u32| shares.iter().all(|share| share.outcome.refused.binary_search(number).is_err());
        let taken = Vec::from_iter((0..).zip(leavers).filter(|(number, _)| is_taken(number)).map(|(_, one)| one));
        let mut batch = Batch::default();
        self.settle(&mut batch, taken.iter().copied());
        batch.commit();
        taken.len()
    }
}

fn stage(target: &Arc<Queue>, leavers: &[Leaver]) -> Batch {
    let mut batch = Batch::default();
    leavers.iter().for_each(|leaver| delayed::offer(&mut batch, target, &leaver.entry(), leaver.due));
    batch
}
