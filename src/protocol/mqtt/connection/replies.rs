//! PUBACKs and PUBRECs. Each waits until its message is as safe as a confirmed one, and they go out in order.

use std::task::Context;

use crate::broker::{Outcome, Position};
use crate::client::{Confirms, Decided, OpenConnection, Session};
use crate::metrics::{Stat, Tally};
use crate::protocol::mqtt::codec::{Output, Version, kind};
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::state::State;
use crate::protocol::mqtt::unfinished::Attempt;

/// What a reply counts for while it waits, with the spare room in its list.
const REPLY_SIZE: usize = 32;

pub struct Reply {
    pub id: u16,
    pub qos: u8,
    pub reason: Reason,
    /// The message's number in its batch, if it has been put in one.
    pub number: Option<u32>,
    pub attempt: Attempt,
}

pub struct Replies {
    /// For the connection's batch, and what else they wait for.
    batched: Vec<Reply>,
    position: Position,
    pending: Confirms<Vec<Reply>>,
    owed: u64,
    /// Whether an unfinished publish has finished. Its packet id is about to be free, so the state must be saved first.
    pub has_finished_repeat: bool,
    /// Whether a refusal is closing the connection, so that no later publish gets its reply.
    is_cut_off: bool,
}

impl Replies {
    pub fn new(client: &OpenConnection) -> Self {
        Self {
            batched: Vec::new(),
            position: Position::default(),
            pending: Confirms::new(client),
            owed: 0,
            has_finished_repeat: false,
            is_cut_off: false,
        }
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
            self.has_finished_repeat |= note_outcome(&mut replies, synced.is_ok().then_some(&outcome), state);
            synced.inspect_err(|_| {
                self.pending.drain().for_each(|mut later| _ = note_outcome(&mut later, None, state))
            })?;
            (any, self.owed) = (true, self.owed - replies.len() as u64);
            for (index, &Reply { id, qos, reason, .. }) in replies.iter().enumerate() {
                if reason.is_failure() && output.version < Version::V5 {
                    self.is_cut_off = true;
                    note_unanswered(&replies[index..], state);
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
        let is_cut_off = self.is_cut_off;
        let chosen = |replies: &Vec<Reply>| is_cut_off || replies.iter().any(|reply| reply.qos == 2);
        let note = |replies: &mut Vec<Reply>, outcome: Option<&Outcome>| {
            note_outcome(replies, outcome, state);
            if is_cut_off {
                note_unanswered(replies, state);
            }
        };
        self.pending.await_outcomes(session, chosen, note).await;
    }

    pub fn shrink(&mut self) {
        self.pending.shrink();
    }
}

/// Without an outcome, all are refused. Returns whether an unfinished publish has finished.
fn note_outcome(replies: &mut [Reply], outcome: Option<&Outcome>, state: &mut State) -> bool {
    let is_full = outcome.is_some_and(|outcome| !outcome.unreachable);
    let mut has_finished_repeat = false;
    for reply in replies {
        let Some(number) = reply.number else { continue };
        if outcome.is_some_and(|outcome| outcome.refused.binary_search(&number).is_err()) {
            has_finished_repeat |= state.unfinished.remove(reply.id);
            continue;
        }
        reply.number = None;
        reply.reason = if is_full { Reason::QuotaExceeded } else { Reason::Unspecified };
        if reply.qos == 2 {
            state.received.remove(&reply.id);
        }
        if state.lasting {
            let refusals = outcome.iter().flat_map(|outcome| &outcome.refusals);
            let lacking = refusals.filter(|refusal| refusal.numbers.binary_search(&number).is_ok());
            let lacking = Vec::from_iter(lacking.map(|refusal| refusal.queue.clone()));
            state.unfinished.insert(reply.id, reply.attempt, Some(lacking).filter(|names| !names.is_empty()));
        }
    }
    has_finished_repeat
}

/// Every queue has those that were not refused. At QoS 2 the packet id says so already.
fn note_unanswered(replies: &[Reply], state: &mut State) {
    if state.lasting {
        for reply in replies.iter().filter(|reply| reply.qos == 1 && reply.number.is_some()) {
            state.unfinished.insert(reply.id, reply.attempt, Some(Vec::new()));
        }
    }
}
