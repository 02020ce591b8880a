//! PUBACKs and PUBRECs. Each waits until its message is as safe as a confirmed one, and they go out in order.

use std::task::Context;

use crate::broker::{Outcome, Position};
use crate::client::{Confirms, Decided, OpenConnection, Session};
use crate::metrics::{Stat, Tally};
use crate::protocol::mqtt::codec::{Output, Version, kind};
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::state::State;

/// What a reply counts for while it waits, with the spare room in its list.
const REPLY_SIZE: usize = 32;

pub struct Reply {
    pub id: u16,
    pub qos: u8,
    pub reason: Reason,
    /// The message's number in its batch, if it has been put in one.
    pub number: Option<u32>,
}

pub struct Replies {
    /// For the connection's batch, and what else they wait for.
    batched: Vec<Reply>,
    position: Position,
    pending: Confirms<Vec<Reply>>,
    owed: u64,
}

impl Replies {
    pub fn new(client: &OpenConnection) -> Self {
        Self { batched: Vec::new(), position: Position::default(), pending: Confirms::new(client), owed: 0 }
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

    pub fn flushed(&mut self, session: &Session, mut outcome: Outcome) {
        outcome.position = outcome.position.max(std::mem::take(&mut self.position));
        if !self.batched.is_empty() || outcome.position != Position::default() {
            let size = REPLY_SIZE * self.batched.len();
            self.pending.push(session, std::mem::take(&mut self.batched), size, outcome);
        }
    }

    /// Returns whether anything has stopped waiting.
    pub fn poll(
        &mut self,
        state: &mut State,
        output: &mut Output,
        tally: &mut Tally,
        context: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let mut any = false;
        while let Some(Decided { mut replies, outcome, synced }) = self.pending.poll_next(context) {
            mark_refused(&mut replies, synced.is_ok().then_some(&outcome), state);
            synced.inspect_err(|_| self.pending.drain().for_each(|mut later| mark_refused(&mut later, None, state)))?;
            (any, self.owed) = (true, self.owed - replies.len() as u64);
            for Reply { id, qos, reason, .. } in replies {
                if reason.is_failure() && output.version < Version::V5 {
                    return Err(reason.because("a queue has refused a message, and MQTT 3 has no other way to say so"));
                }
                output.acknowledge(if qos == 1 { kind::PUBACK } else { kind::PUBREC }, id, reason);
                tally.add(Stat::Confirm, (!reason.is_failure()).into());
            }
        }
        Ok(any)
    }

    /// Waits until `state` has no packet id whose message may yet be lost, once the state itself is stored.
    pub async fn await_outcomes(&mut self, session: &Session, state: &mut State) {
        let has_qos_2 = |replies: &Vec<Reply>| replies.iter().any(|reply| reply.qos == 2);
        self.pending.await_outcomes(session, has_qos_2, |replies, outcome| mark_refused(replies, outcome, state)).await;
    }

    pub fn shrink(&mut self) {
        self.pending.shrink();
    }
}

/// Without an outcome, all are refused. The client may send those again, and they are then no repeats.
fn mark_refused(replies: &mut [Reply], outcome: Option<&Outcome>, state: &mut State) {
    let is_refused = |number: &mut u32| outcome.is_none_or(|outcome| outcome.refused.binary_search(number).is_ok());
    let is_full = outcome.is_some_and(|outcome| !outcome.unreachable);
    for reply in replies {
        if reply.number.take_if(is_refused).is_some() {
            reply.reason = if is_full { Reason::QuotaExceeded } else { Reason::Unspecified };
            if reply.qos == 2 {
                state.received.remove(&reply.id);
            }
        }
    }
}
