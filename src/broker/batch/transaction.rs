//! The commit of a transaction. Its acks and rejects take effect only with all of its messages.
//!
//! Among queues that this node serves alone, it is one atomic unit of the log. Otherwise a task, which outlasts the
//! client's connection, sends the messages and settles the deliveries once those are safe.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use super::{Batch, Outcome, Parcel, lock_order};
use crate::broker::queue::{Locked, Queue};
use crate::broker::{Broker, Receipt, Refusal};
use crate::message::Millis;
use crate::queue::Settlement;
use crate::resources::bulk_work;

/// A large transaction goes to its proxies in parts of about this size, so many at a time. Whatever shares a link or a
/// group with it waits for no more than that.
const PART: usize = 1 << 20;
const PARTS_UNDER_WAY: usize = 4;

impl Batch {
    /// If any message is refused, the deliveries that the transaction acks or rejects are requeued.
    ///
    /// The caller must publish nothing more while over 4 MiB of the outcome's receipt are awaited, since that could
    /// overtake the parts that are still to be sent.
    pub fn commit_transaction(mut self, broker: &Arc<Broker>) -> Outcome {
        let (mut outcome, now) = (self.first_outcome(), Millis::now());
        if !self.claim_room() {
            self.refuse_for_lack_of_room(&mut outcome);
            self.parcels.iter_mut().for_each(|parcel| parcel.messages.clear());
            self.replies.clear();
        }
        let mut parcels = std::mem::take(&mut self.parcels);
        let queues = lock_order(&mut parcels);
        let apply = |locked: &mut [Locked<'_>]| self.apply_first(locked, &mut parcels, &mut outcome);
        let unsent = bulk_work(self.size, || Queue::run_all(&queues, now, apply));
        self.count_hops(now);
        self.claim = None;
        self.replies.drain(..).for_each(|reply| reply.send(&mut outcome));

        parcels.retain(|parcel| !parcel.messages.is_empty() || !parcel.settlements.is_empty());
        if !parcels.is_empty() {
            let first = Outcome { position: outcome.position, receipt: outcome.receipt.take(), ..Outcome::default() };
            let receipt = outcome.receipt.get_or_insert_default().clone();
            receipt.expect(unsent + first.receipt.as_ref().map_or(0, |first| first.bytes()));
            self.parcels = parcels;
            broker.runtime.spawn(self.finish_commit(broker.clone(), first, receipt));
        }
        outcome.sorted()
    }

    /// Takes out of the parcels all that need not wait. Returns the size of the messages that are left.
    fn apply_first(&self, locked: &mut [Locked<'_>], parcels: &mut [Parcel], outcome: &mut Outcome) -> usize {
        let (mut has_proxies, mut forwarded) = (false, 0);
        for (queue, parcel) in locked.iter_mut().zip(&*parcels) {
            if queue.proxy().is_some() {
                has_proxies = true;
                forwarded += parcel.messages.iter().map(|&(index, _)| self.entry(index).size()).sum::<usize>();
            }
        }
        let is_large = forwarded > PARTS_UNDER_WAY * PART;
        // Publishes first, as in RabbitMQ: a transaction's requeues do not crowd out its own messages.
        for (queue, parcel) in locked.iter_mut().zip(&mut *parcels) {
            if !is_large || queue.proxy().is_none() {
                self.enqueue(queue, (&std::mem::take(&mut parcel.messages), parcel.bytes), outcome);
            }
        }
        if !outcome.refused.is_empty() {
            parcels.iter_mut().for_each(Parcel::requeue_instead);
        }
        if !has_proxies || self.messages.is_empty() || !outcome.refused.is_empty() {
            locked.iter_mut().zip(parcels).for_each(|(queue, parcel)| queue.settle(parcel.settlements.drain(..)));
        }
        outcome.position = Locked::log_all(locked, true);
        if is_large { forwarded } else { 0 }
    }

    /// `first` is the outcome of what has been applied already.
    async fn finish_commit(mut self, broker: Arc<Broker>, first: Outcome, receipt: Arc<Receipt>) {
        let (mut under_way, mut parts) = (VecDeque::from([first]), self.parts().into_iter());
        let (mut refused, mut unreachable) = (Vec::new(), false);
        loop {
            // Each further part would wait as long for that queue.
            while !unreachable
                && under_way.len() < PARTS_UNDER_WAY
                && let Some(part) = parts.next()
            {
                under_way.push_back(self.send_part(part));
            }
            let Some(mut oldest) = under_way.pop_front() else { break };
            oldest.stored_at_last(&broker).await;
            unreachable |= oldest.unreachable;
            refused.append(&mut oldest.refused);
        }
        refused.extend(parts.flatten().map(|index| self.messages[index as usize].number));

        let mut parcels = std::mem::take(&mut self.parcels);
        drop(self);
        if !refused.is_empty() {
            parcels.iter_mut().for_each(Parcel::requeue_instead);
        }
        settle(&broker, parcels).await;
        let refusal = Refusal::new("", &refused);
        if unreachable { receipt.give_up(refusal) } else { receipt.answer(refusal) }
    }

    /// Divides the messages that are still in the parcels, by their indexes.
    fn parts(&self) -> Vec<Range<u32>> {
        let mut copies = vec![0_u32; self.messages.len()];
        self.parcels.iter().flat_map(|parcel| &parcel.messages).for_each(|&(index, _)| copies[index as usize] += 1);
        let (mut parts, mut size) = (Vec::<Range<u32>>::new(), 0);
        for (index, copies) in (0..).zip(copies).filter(|&(_, copies)| copies > 0) {
            let entry = self.entry(index);
            match parts.last_mut().filter(|_| size < PART) {
                Some(last) => last.end = index + 1,
                None => {
                    parts.push(index..index + 1);
                    size = 0;
                }
            }
            size += entry.span() * copies as usize + entry.large_body().map_or(0, |body| body.len());
        }
        parts
    }

    fn send_part(&self, part: Range<u32>) -> Outcome {
        // The transaction's own memory may be the cause of an alarm, which would then never end.
        let mut outcome = Outcome { receipt: Some(Arc::new(Receipt::ignoring_pressure())), ..Outcome::default() };
        for Parcel { queue, messages, .. } in &self.parcels {
            let place = |limit| messages.partition_point(|&(index, _)| index < limit);
            let messages = &messages[place(part.start)..place(part.end)];
            if !messages.is_empty() {
                let bytes = messages.iter().map(|&(index, _)| self.entry(index).span()).sum();
                let position = queue.run(|queue| {
                    self.enqueue(queue, (messages, bytes), &mut outcome);
                    queue.log()
                });
                outcome.position = outcome.position.max(position);
            }
        }
        outcome
    }
}

/// Applies the parcels' settlements, and lets their consumers use the credit that this frees.
async fn settle(broker: &Broker, mut parcels: Vec<Parcel>) {
    parcels.retain(|parcel| !parcel.settlements.is_empty());
    parcels.iter_mut().for_each(|parcel| parcel.messages = Vec::new());
    let consumers = parcels.iter().flat_map(|parcel| &parcel.settlements).flat_map(|(held, _)| &held.consumer);
    let mut credits = Vec::from_iter(consumers.map(|consumer| consumer.spec.channel_credit.clone()));
    credits.dedup_by(|one, other| Arc::ptr_eq(one, other));
    let position = Batch { parcels, ..Batch::default() }.commit().position;
    credits.iter().for_each(|credit| credit.resume());
    // If this fails, a crash repeats the messages.
    _ = broker.synced(position).await;
}

impl Parcel {
    fn requeue_instead(&mut self) {
        for (_, settlement) in &mut self.settlements {
            if matches!(settlement, Settlement::Ack | Settlement::Reject) {
                *settlement = Settlement::Requeue;
            }
        }
    }
}
