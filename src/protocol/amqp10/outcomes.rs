//! The outcomes that a sender is owed: the queues' answers to its unsettled messages become dispositions.

use std::task::Context;

use super::fault::{Fault, Scope};
use super::shared::Shared;
use crate::broker::Outcome;
use crate::client::{Confirms, Decided, OpenChannel};
use crate::metrics::Stat;
use crate::protocol::driver::Output;
use crate::wire::amqp10::condition::{INTERNAL_ERROR, RESOURCE_LIMIT_EXCEEDED};
use crate::wire::amqp10::{Disposition, Rejected, State};

pub struct Outcomes {
    /// The unsettled messages in the connection's batch.
    batched: Vec<Run>,
    confirms: Confirms<Vec<Run>>,
    pub unconfirmed: u64,
}

/// Messages with consecutive delivery ids, and consecutive numbers in their batch.
struct Run {
    first_id: u32,
    first_number: u32,
    count: u32,
    is_routed: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Accepted,
    Released,
    Refused,
    NotStored,
}

impl Outcomes {
    pub fn new(shared: &Shared) -> Self {
        Self { batched: Vec::new(), confirms: Confirms::new(&shared.client), unconfirmed: 0 }
    }

    /// `number` is the message's in the connection's batch.
    #[inline]
    pub fn expect(&mut self, id: u32, number: u32, is_routed: bool) {
        self.unconfirmed += 1;
        match self.batched.last_mut() {
            Some(run)
                if (run.id(run.count), run.first_number + run.count, run.is_routed) == (id, number, is_routed) =>
            {
                run.count += 1
            }
            _ => self.batched.push(Run { first_id: id, first_number: number, count: 1, is_routed }),
        }
    }

    /// The connection's batch has gone to the queues.
    pub fn flushed(&mut self, outcome: &Outcome, shared: &Shared) {
        if !self.batched.is_empty() {
            let size = size_of_val(&self.batched[..]) + size_of_val(&outcome.refused[..]);
            self.confirms.push(&shared.client.session, std::mem::take(&mut self.batched), size, outcome.clone());
        }
    }

    /// Sends the outcomes that are known, in as few frames as can say them. Returns whether there were any.
    pub fn poll(&mut self, channel: &mut OpenChannel, output: &mut Output, context: &mut Context<'_>) -> bool {
        let (before, mut dispositions) = (self.unconfirmed, Dispositions { unsent: None, channel, output });
        while let Some(Decided { replies, outcome, synced }) = self.confirms.poll_next(context) {
            for run in replies {
                let usual = match synced {
                    _ if !run.is_routed => Fate::Released,
                    Ok(()) => Fate::Accepted,
                    Err(_) => Fate::NotStored,
                };
                let refused = &outcome.refused[outcome.refused.partition_point(|&number| number < run.first_number)..];
                let mut next = 0;
                for index in refused.iter().map(|number| number - run.first_number).take_while(|&at| at < run.count) {
                    dispositions.add(run.id(next), index - next, usual);
                    dispositions.add(run.id(index), 1, Fate::Refused);
                    next = index + 1;
                }
                dispositions.add(run.id(next), run.count - next, usual);
                self.unconfirmed -= u64::from(run.count);
            }
        }
        dispositions.send();
        self.unconfirmed < before
    }
}

impl Run {
    fn id(&self, index: u32) -> u32 {
        self.first_id.wrapping_add(index)
    }
}

pub fn send_disposition((first, last): (u32, u32), state: State<'_>, channel: u16, output: &mut Output) {
    let last = Some(last).filter(|&last| last != first);
    let disposition = Disposition { is_receiver: true, first, last, settled: true, state: Some(state) };
    disposition.encode_frame(channel, &[], output.buffer());
}

/// Joins neighbours that have the same fate.
struct Dispositions<'a> {
    /// The first id and the last.
    unsent: Option<(u32, u32, Fate)>,
    channel: &'a mut OpenChannel,
    output: &'a mut Output,
}

impl Dispositions<'_> {
    fn add(&mut self, first: u32, count: u32, fate: Fate) {
        let Some(more) = count.checked_sub(1) else { return };
        self.channel.tally.add(Stat::Confirm, if fate == Fate::Accepted { count.into() } else { 0 });
        // Some clients mistake a range that wraps around for an empty one.
        let Some(last) = first.checked_add(more) else {
            self.extend((first, u32::MAX), fate);
            return self.extend((0, first.wrapping_add(more)), fate);
        };
        self.extend((first, last), fate);
    }

    fn extend(&mut self, (first, last): (u32, u32), fate: Fate) {
        match &mut self.unsent {
            Some((_, end, same)) if *same == fate && end.checked_add(1) == Some(first) => *end = last,
            _ => {
                self.send();
                self.unsent = Some((first, last, fate));
            }
        }
    }

    fn send(&mut self) {
        let Some((first, last, fate)) = self.unsent.take() else { return };
        let why = match fate {
            Fate::Accepted | Fate::Released => None,
            Fate::Refused => Some(Scope::Link.fault(RESOURCE_LIMIT_EXCEEDED, "a queue is full, or cannot be reached")),
            Fate::NotStored => Some(Scope::Link.fault(INTERNAL_ERROR, "the message could not be written to disk")),
        };
        let state = match fate {
            Fate::Accepted => State::Accepted,
            Fate::Released => State::Released,
            Fate::Refused | Fate::NotStored => State::Rejected(Rejected { error: why.as_ref().map(Fault::error) }),
        };
        send_disposition((first, last), state, self.channel.number(), self.output);
    }
}
