//! Publishes and settlements gathered by queue, so that each queue is locked once for all of them.
//! A connection's read, a transaction and a move to a dead-letter queue are each one batch.

mod outcome;
mod staging;
mod transaction;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;

use super::peers::ReplyLine;
use super::queue::{InFlight, Locked, Queue};
use super::vhost::Hop;
use super::{Broker, Refusal};
use crate::journal::{Claim, Id};
use crate::message::{Entries, Entry, Millis};
use crate::metrics::Stat;
use crate::queue::{QueueType, Settlement};
use crate::resources::SpareBuffer;
pub use outcome::{Outcome, QueueOutcome};
use staging::Route;
pub use staging::SHARABLE_BODY;

/// From this many bytes of log on, a batch makes sure that the disk has room for it.
const LARGE_BATCH: usize = 1 << 20;
/// How often a move between queues asks again for that room.
const ROOM_POLL: Duration = Duration::from_millis(500);

thread_local! {
    static SPARE: SpareBuffer = const { SpareBuffer::new(256 << 10) };
}

#[derive(Default)]
pub struct Batch {
    /// Every routed message, encoded once however many queues it goes to.
    encoded: Vec<u8>,
    messages: Vec<Staged>,
    /// How many messages were published, routed or not.
    published: u32,
    /// The numbers of those that a plugin failed to route.
    failed: Vec<u32>,
    size: usize,
    /// The size of the large bodies, and whether any of them goes to several queues.
    large_bodies: usize,
    shares_bodies: bool,
    has_persistent: bool,
    claim: Option<Claim>,
    parcels: Vec<Parcel>,
    parcel_of: foldhash::HashMap<Id, usize>,
    hops: Vec<Hop>,
    replies: Vec<RelayedReply>,
    pub route: Route,
}

const NO_HOP: u32 = u32::MAX;

/// A reply for a client of another node. It waits in its batch, so that a rollback drops it.
pub(super) struct RelayedReply {
    pub line: Box<dyn ReplyLine>,
    pub vhost: String,
    pub entries: Entries,
}

impl RelayedReply {
    fn size(&self) -> usize {
        size_of::<Self>() + self.vhost.len() + self.entries.size()
    }

    fn send(self, outcome: &mut Outcome) {
        self.line.reply(self.vhost, self.entries, outcome.receipt.get_or_insert_default().clone());
    }
}

struct Staged {
    number: u32,
    bytes: Range<usize>,
    large_body: Option<Bytes>,
}

/// What the batch holds for one queue.
struct Parcel {
    queue: Arc<Queue>,
    /// Each message's index, and the hop that brought it or else [`NO_HOP`].
    messages: Vec<(u32, u32)>,
    /// The number of the last message that was routed here.
    reached_by: Option<u32>,
    bytes: usize,
    settlements: Vec<(InFlight, Settlement)>,
}

impl Batch {
    pub fn is_empty(&self) -> bool {
        self.published == 0 && self.parcels.is_empty()
    }

    /// The number that the next published message will have.
    pub fn published(&self) -> u32 {
        self.published
    }

    /// About how much memory the messages take. Those that go nowhere count too, so a limit on this bounds their numbers.
    pub fn size(&self) -> usize {
        self.size + size_of::<u32>() * self.published as usize
    }

    /// Makes room for messages of about this many bytes.
    pub fn reserve(&mut self, bytes: usize) {
        if self.encoded.is_empty() {
            SPARE.with(|spare| spare.reserve(&mut self.encoded, bytes));
        }
    }

    pub(super) fn relay(&mut self, reply: RelayedReply) {
        self.size += reply.size();
        self.replies.push(reply);
    }

    /// Whether a plugin has failed to route one of the messages.
    pub(super) fn has_failed(&self) -> bool {
        !self.failed.is_empty()
    }

    fn count_hops(&self, now: Millis) {
        for Hop { exchange, from, entered, routed, unroutable } in &self.hops {
            exchange.traffic.add(now, Stat::Publish, *entered);
            exchange.traffic.add(now, Stat::Routed, *routed);
            exchange.traffic.add(now, Stat::DropUnroutable, *unroutable);
            from.inspect(|&from| exchange.incoming.lock().add(now, &self.hops[from].exchange.sender, *entered));
        }
    }

    pub fn settle(&mut self, held: InFlight, settlement: Settlement) {
        let parcel = parcel_for(&held.queue, &mut self.parcels, &mut self.parcel_of);
        let settlements = &mut self.parcels[parcel].settlements;
        // The other settlements may be split again, which needs the messages to be of one size.
        match settlements.last_mut() {
            Some((last, same @ (Settlement::Ack | Settlement::Moved)))
                if settlement == *same && last.is_followed_by(&held) =>
            {
                last.span.absorb(&held.span)
            }
            _ => settlements.push((held, settlement)),
        }
    }

    /// Whether the parcel's messages may go to the log.
    fn is_logged(&self, Parcel { queue, messages, .. }: &Parcel) -> bool {
        !messages.is_empty() && queue.spec.durable && (self.has_persistent || queue.kind != QueueType::Classic)
    }

    /// Returns false if the disk has no room to log the messages.
    #[inline]
    fn claim_room(&mut self) -> bool {
        let mut logged = self.parcels.iter().filter(|parcel| self.is_logged(parcel)).peekable();
        let Some(store) = logged.peek().map(|parcel| &parcel.queue.store) else { return true };
        let bytes = self.large_bodies + logged.map(|parcel| parcel.bytes).sum::<usize>();
        if bytes >= LARGE_BATCH && self.claim.is_none() {
            self.claim = store.claim(bytes);
        }
        bytes < LARGE_BATCH || self.claim.is_some()
    }

    /// Takes the messages that would be logged out of the batch, as refused.
    #[cold]
    fn refuse_for_lack_of_room(&mut self, outcome: &mut Outcome) {
        for index in 0..self.parcels.len() {
            if self.is_logged(&self.parcels[index]) {
                let before = outcome.refused.len();
                for (message, _) in std::mem::take(&mut self.parcels[index].messages) {
                    outcome.refused.push(self.messages[message as usize].number);
                    self.parcels[index].queue.tell_refusal(&self.entry(message));
                }
                outcome.refusals.extend(Refusal::new(&self.parcels[index].queue.spec.name, &outcome.refused[before..]));
            }
        }
        *outcome = std::mem::take(outcome).sorted();
        tracing::error!(messages = outcome.refused.len(), "refusing publishes that the disk has no room for");
    }

    /// What is known before any queue has been asked.
    fn first_outcome(&mut self) -> Outcome {
        Outcome {
            plugin_failed: !self.failed.is_empty(),
            refused: std::mem::take(&mut self.failed),
            ..Outcome::default()
        }
    }

    /// Applies the batch queue by queue, and leaves it empty.
    pub fn flush(&mut self) -> Outcome {
        let (mut outcome, now) = (self.first_outcome(), Millis::now());
        if !self.claim_room() {
            self.refuse_for_lack_of_room(&mut outcome);
        }
        let mut parcels = std::mem::take(&mut self.parcels);
        if self.shares_bodies {
            self.apply_together(&mut parcels, now, &mut outcome);
        }
        for mut parcel in parcels.drain(..) {
            let position = parcel.queue.run_at(now, |queue| {
                queue.settle(parcel.settlements.drain(..));
                self.enqueue(queue, (&parcel.messages, parcel.bytes), &mut outcome);
                queue.log()
            });
            // A publisher does not wait for the record of somebody's ack.
            if !parcel.messages.is_empty() {
                outcome.position = outcome.position.max(position);
            }
        }
        self.count_hops(now);
        self.replies.drain(..).for_each(|reply| reply.send(&mut outcome));
        SPARE.with(|spare| spare.give_back(std::mem::take(&mut self.encoded)));
        // A worker's every ack is a batch, so it keeps the room for one. An idle connection keeps no more.
        *self = Self { parcels: if parcels.capacity() <= 4 { parcels } else { Vec::new() }, ..Self::default() };
        outcome.sorted()
    }

    /// Empties `parcels` into one unit of the log, in which a body stands once.
    fn apply_together(&self, parcels: &mut Vec<Parcel>, now: Millis, outcome: &mut Outcome) {
        Queue::run_all(&lock_order(parcels), now, |locked| {
            for (queue, parcel) in locked.iter_mut().zip(parcels.drain(..)) {
                queue.settle(parcel.settlements.into_iter());
                self.enqueue(queue, (&parcel.messages, parcel.bytes), outcome);
            }
            outcome.position = Locked::log_all(locked, true);
        });
    }

    /// Gives each queue its messages, and resolves once all are safe or refused. Those that a plugin failed to route
    /// come first. With `unless_refused`, a queue that is known to lack room for some is given none.
    pub(super) async fn hand_over(self, broker: &Broker, unless_refused: bool) -> Vec<QueueOutcome> {
        self.begin_hand_over(broker, unless_refused).await.await
    }

    /// The first half of that: it resolves once a later batch can no longer overtake this one.
    pub(super) async fn begin_hand_over(
        mut self,
        broker: &Broker,
        unless_refused: bool,
    ) -> impl Future<Output = Vec<QueueOutcome>> {
        while !self.claim_room() {
            tokio::time::sleep(ROOM_POLL).await;
        }
        let mut outcomes = self.flush_apart(unless_refused);
        async move {
            for QueueOutcome { outcome, .. } in &mut outcomes {
                outcome.stored_at_last(broker).await;
            }
            outcomes
        }
    }

    /// Whether one of its queues has a limit, at which it might refuse these messages and take later ones.
    pub(super) fn meets_limit(&self) -> bool {
        self.parcels.iter().any(|parcel| {
            let state = parcel.queue.state.lock();
            let settings = state.rules.settings();
            settings.max_length.is_some() || settings.max_bytes.is_some()
        })
    }

    fn flush_apart(mut self, unless_refused: bool) -> Vec<QueueOutcome> {
        let unrouted = QueueOutcome { queue: None, numbers: self.failed.clone(), outcome: self.first_outcome() };
        let (mut outcomes, now) = (vec![unrouted], Millis::now());
        for parcel in std::mem::take(&mut self.parcels) {
            let numbers =
                Vec::from_iter(parcel.messages.iter().map(|&(index, _)| self.messages[index as usize].number));
            let mut outcome = Outcome::default();
            parcel.queue.run_at(now, |locked| {
                if unless_refused && self.would_overflow(locked, &parcel) {
                    outcome.refused.clone_from(&numbers);
                } else {
                    self.enqueue(locked, (&parcel.messages, parcel.bytes), &mut outcome);
                }
                outcome.position = locked.log();
            });
            outcomes.push(QueueOutcome { queue: Some(parcel.queue), numbers, outcome });
        }
        self.count_hops(now);
        outcomes
    }

    fn would_overflow(&self, queue: &mut Locked<'_>, parcel: &Parcel) -> bool {
        queue.would_overflow(parcel.messages.iter().map(|&(index, _)| self.entry(index)))
    }

    /// Applies the batch to all of its queues at once: a crash keeps all of it or none.
    /// If the disk has no room for it, nothing is done.
    pub(super) fn commit(mut self) -> Outcome {
        self.claim_room().then(|| self.commit_whole(false)).flatten().unwrap_or_default()
    }

    /// Like [`Batch::commit`], but does nothing if one of the messages would be refused.
    pub(super) fn commit_unless_refused(mut self) -> Option<Outcome> {
        (self.failed.is_empty() && self.claim_room()).then(|| self.commit_whole(true))?
    }

    fn commit_whole(mut self, unless_refused: bool) -> Option<Outcome> {
        let (mut parcels, mut outcome, now) = (std::mem::take(&mut self.parcels), self.first_outcome(), Millis::now());
        outcome.position = Queue::run_all(&lock_order(&mut parcels), now, |locked| {
            if unless_refused
                && locked.iter_mut().zip(&parcels).any(|(queue, parcel)| self.would_overflow(queue, parcel))
            {
                return None;
            }
            for (queue, parcel) in locked.iter_mut().zip(&mut parcels) {
                self.enqueue(queue, (&parcel.messages, parcel.bytes), &mut outcome);
                queue.settle(parcel.settlements.drain(..));
            }
            Some(Locked::log_all(locked, true))
        })?;
        self.count_hops(now);
        self.replies.drain(..).for_each(|reply| reply.send(&mut outcome));
        Some(outcome.sorted())
    }

    #[inline]
    fn entry(&self, index: u32) -> Entry<'_> {
        let staged = &self.messages[index as usize];
        Entry::new(&self.encoded[staged.bytes.clone()], staged.large_body.as_ref())
    }

    fn enqueue(&self, queue: &mut Locked<'_>, (messages, bytes): (&[(u32, u32)], usize), outcome: &mut Outcome) {
        let (entries, own) = (messages.iter().map(|&(index, _)| self.entry(index)), queue.queue);
        let number = |&(index, _): &(u32, u32)| self.messages[index as usize].number;
        let before = outcome.refused.len();
        match queue.proxy().filter(|_| !messages.is_empty()) {
            Some(proxy) => {
                let receipt = outcome.receipt.get_or_insert_default().clone();
                proxy.publish(own, Entries::gather(entries, bytes), messages.iter().map(number).collect(), receipt);
            }
            None => queue.enqueue(entries, bytes, |nth| {
                outcome.refused.push(number(&messages[nth]));
                own.tell_refusal(&self.entry(messages[nth].0));
            }),
        }
        outcome.refusals.extend(Refusal::new(&own.spec.name, &outcome.refused[before..]));
        for run in messages.chunk_by(|one, next| one.1 == next.1) {
            let (Some(hop), count) = (self.hops.get(run[0].1 as usize), run.len() as u64) else { continue };
            queue.count_incoming(&hop.exchange.sender, count);
            // The exchange that they were published to has counted them already.
            hop.exchange.traffic.add(queue.now(), Stat::Routed, if hop.from.is_some() { count } else { 0 });
        }
    }
}

/// Sorts the parcels and returns their queues, in the order in which everyone locks several.
fn lock_order(parcels: &mut [Parcel]) -> Vec<Arc<Queue>> {
    parcels.sort_unstable_by_key(|parcel| parcel.queue.id);
    parcels.iter().map(|parcel| parcel.queue.clone()).collect()
}

#[inline]
fn parcel_for(queue: &Arc<Queue>, parcels: &mut Vec<Parcel>, parcel_of: &mut foldhash::HashMap<Id, usize>) -> usize {
    match parcels.first() {
        // Most batches are for one queue, and need no map.
        Some(first) if first.queue.id == queue.id => return 0,
        Some(_) => {
            let index = *parcel_of.entry(queue.id).or_insert(parcels.len());
            if index < parcels.len() {
                return index;
            }
        }
        None => {}
    }
    parcels.push(Parcel {
        queue: queue.clone(),
        messages: Vec::new(),
        reached_by: None,
        bytes: 0,
        settlements: Vec::new(),
    });
    parcels.len() - 1
}
