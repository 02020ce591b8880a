//! PUBACKs and PUBRECs. Each waits until its message is as safe as a confirmed one, and they go out in order.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use crate::broker::{Broker, Outcome, Position, Synced};
use crate::exception::Exception;
use crate::metrics::{Stat, Tally};
use crate::protocol::mqtt::codec::{Output, Version, kind};
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::state::State;

/// How much may wait, counting messages on their way to other nodes, and what each reply and each batch counts for.
const MOST_BYTES: usize = 2 << 20;
const REPLY_BYTES: usize = 32;
const BATCH_BYTES: usize = 256;

pub struct Reply {
    pub id: u16,
    pub qos: u8,
    pub reason: Reason,
    /// The message's number in its batch, if it has been put in one.
    pub number: Option<u32>,
}

struct Pending {
    replies: Vec<Reply>,
    outcome: Outcome,
    synced: Option<Synced>,
    bytes: usize,
}

#[derive(Default)]
pub struct Replies {
    /// For the batch in hand, and what else they wait for.
    batched: Vec<Reply>,
    position: Position,
    pending: VecDeque<Pending>,
    bytes: usize,
    owed: u64,
}

impl Replies {
    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes > MOST_BYTES
    }

    pub fn owed(&self) -> u64 {
        self.owed
    }

    #[inline]
    pub fn push(&mut self, reply: Reply) {
        self.batched.push(reply);
        self.owed += 1;
    }

    pub fn wait_for(&mut self, position: Position) {
        self.position = self.position.max(position);
    }

    /// With the size of the batch and what became of it, unless it was empty.
    pub fn flushed(&mut self, batch: Option<(usize, Outcome)>) {
        let (size, mut outcome) = batch.unwrap_or_default();
        outcome.position = outcome.position.max(std::mem::take(&mut self.position));
        if !self.batched.is_empty() || outcome.receipt.is_some() || outcome.position != Position::default() {
            let bytes = BATCH_BYTES + REPLY_BYTES * self.batched.len() + outcome.receipt.as_ref().map_or(0, |_| size);
            self.bytes += bytes;
            self.pending.push_back(Pending {
                replies: std::mem::take(&mut self.batched),
                outcome,
                synced: None,
                bytes,
            });
        }
    }

    /// Returns whether anything has stopped waiting.
    pub fn poll(
        &mut self,
        broker: &Broker,
        state: &mut State,
        (output, tally): (&mut Output, &mut Tally),
        context: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let before = self.bytes;
        while let Some(first) = self.pending.front_mut()
            && let Poll::Ready(stored) = first.poll_stored(broker, state, context)
        {
            if let Err(error) = stored {
                self.pending.iter_mut().for_each(|pending| pending.refuse(state, Reason::Unspecified, |_, _| true));
                return Err(error.into());
            }
            for &Reply { id, qos, reason, .. } in &first.replies {
                if reason.is_failure() && output.version < Version::V5 {
                    return Err(reason.because("a queue has refused a message, and MQTT 3 has no other way to say so"));
                }
                output.acknowledge(if qos == 1 { kind::PUBACK } else { kind::PUBREC }, id, reason);
                tally.add(Stat::Confirm, (!reason.is_failure()).into());
            }
            (self.bytes, self.owed) = (self.bytes - first.bytes, self.owed - first.replies.len() as u64);
            self.pending.pop_front();
        }
        match self.pending.back_mut() {
            // Asking for the newest too lets the next commit start the moment that this one ends.
            Some(newest) => _ = newest.poll_synced(broker, context),
            None => self.pending = VecDeque::new(),
        }
        Ok(self.bytes < before)
    }

    /// Waits until `state` has no packet id whose message may yet be lost, once the state itself is stored.
    pub async fn decide(&mut self, broker: &Broker, state: &mut State) {
        for pending in self.pending.iter_mut().filter(|pending| pending.replies.iter().any(|reply| reply.qos == 2)) {
            poll_fn(|context| pending.poll_refusals(state, context)).await;
            // On a lone node the state follows the message in one log.
            if broker.is_clustered() && broker.synced(pending.outcome.position).await.is_err() {
                pending.refuse(state, Reason::Unspecified, |_, _| true);
            }
        }
    }
}

impl Pending {
    fn poll_synced(&mut self, broker: &Broker, context: &mut Context<'_>) -> Poll<Result<(), Exception>> {
        if self.outcome.position == Position::default() {
            return Poll::Ready(Ok(()));
        }
        self.synced.get_or_insert_with(|| broker.synced(self.outcome.position)).poll_unpin(context).map_err(Into::into)
    }

    fn poll_refusals(&mut self, state: &mut State, context: &mut Context<'_>) -> Poll<()> {
        std::task::ready!(self.outcome.poll_receipt(context));
        if !self.outcome.refused.is_empty() {
            let reason = if self.outcome.unreachable { Reason::Unspecified } else { Reason::QuotaExceeded };
            self.refuse(state, reason, |outcome, number| outcome.refused.binary_search(&number).is_ok());
        }
        Poll::Ready(())
    }

    fn poll_stored(
        &mut self,
        broker: &Broker,
        state: &mut State,
        context: &mut Context<'_>,
    ) -> Poll<Result<(), Exception>> {
        let synced = self.poll_synced(broker, context);
        std::task::ready!(self.poll_refusals(state, context));
        synced
    }

    /// The client may send these again, and they are then no repeats.
    fn refuse(&mut self, state: &mut State, reason: Reason, chosen: impl Fn(&Outcome, u32) -> bool) {
        for reply in &mut self.replies {
            if reply.number.take_if(|number| chosen(&self.outcome, *number)).is_some() {
                reply.reason = reason;
                if reply.qos == 2 {
                    state.received.remove(&reply.id);
                }
            }
        }
    }
}
