//! Publisher confirms. They go out in order, as few frames as can say them.

use std::collections::VecDeque;
use std::ops::Range;
use std::task::{Context, Poll};

use futures_util::FutureExt;

use super::link::Link;
use super::output::Output;
use crate::broker::{Outcome, Position, Synced};
use crate::wire::Method;

/// Publishes up to a tag, all with the same fate.
struct Pending {
    last_tag: u64,
    accepted: bool,
    /// `None` if they wait only for those before them.
    synced: Option<Synced>,
}

#[derive(Default)]
pub struct Confirms {
    /// This channel's messages in the link's batch, by their numbers there.
    batched: Vec<Range<u32>>,
    /// Batches that wait for other nodes to say what they have refused, or for a batch that does.
    undecided: VecDeque<(Vec<Range<u32>>, Outcome)>,
    last_tag: u64,
    last_sent: u64,
    pending: VecDeque<Pending>,
    /// How many messages have been confirmed since this was last counted.
    pub acked: u64,
}

impl Confirms {
    pub fn any_pending(&self) -> bool {
        !self.pending.is_empty() || !self.undecided.is_empty()
    }

    pub fn unconfirmed(&self) -> u64 {
        let undecided = self.undecided.iter().flat_map(|(runs, _)| runs).map(|run| run.len() as u64);
        self.last_tag - self.last_sent + undecided.sum::<u64>()
    }

    #[inline]
    pub fn published(&mut self, number: u32) {
        match self.batched.last_mut() {
            Some(run) if run.end == number => run.end += 1,
            _ => self.batched.push(number..number + 1),
        }
    }

    pub fn flushed(&mut self, channel: u16, outcome: &Outcome, link: &mut Link) {
        let runs = std::mem::take(&mut self.batched);
        if outcome.receipt.is_none() && self.undecided.is_empty() {
            self.decide(runs, outcome, link);
            self.send(channel, &mut link.output, |_| Poll::Pending);
        } else if !runs.is_empty() {
            self.undecided.push_back((runs, outcome.clone()));
        }
    }

    fn decide(&mut self, runs: Vec<Range<u32>>, outcome: &Outcome, link: &Link) {
        let synced = || (outcome.position != Position::default()).then(|| link.session.broker.synced(outcome.position));
        let mut accepted = 0;
        for mut run in runs {
            let first = outcome.refused.partition_point(|&refused| refused < run.start);
            for &refused in outcome.refused[first..].iter().take_while(|&&refused| refused < run.end) {
                self.push(std::mem::take(&mut accepted) + refused - run.start, true, synced());
                self.push(1, false, None);
                run.start = refused + 1;
            }
            accepted += run.end - run.start;
        }
        self.push(accepted, true, synced());
    }

    fn push(&mut self, count: u32, accepted: bool, synced: Option<Synced>) {
        self.last_tag += u64::from(count);
        match self.pending.back_mut() {
            _ if count == 0 => {}
            Some(last) if last.accepted == accepted && synced.is_none() => last.last_tag = self.last_tag,
            _ => self.pending.push_back(Pending { last_tag: self.last_tag, accepted, synced }),
        }
    }

    pub fn poll(&mut self, channel: u16, link: &mut Link, context: &mut Context<'_>) {
        while let Some((runs, outcome)) = self.undecided.pop_front_if(|(_, one)| one.poll_receipt(context).is_ready()) {
            self.decide(runs, &outcome, link);
        }
        self.send(channel, &mut link.output, |synced| synced.poll_unpin(context).map(|result| result.is_ok()));
        // Asking for the newest too lets the next commit start the moment that this one ends.
        if let Some(newest) = self.pending.iter_mut().rev().find_map(|pending| pending.synced.as_mut()) {
            _ = newest.poll_unpin(context);
        }
    }

    fn send(&mut self, channel: u16, output: &mut Output, mut poll: impl FnMut(&mut Synced) -> Poll<bool>) {
        let mut said = None;
        while let Some(first) = self.pending.front_mut()
            && let Poll::Ready(synced) = first.synced.as_mut().map_or(Poll::Ready(true), &mut poll)
        {
            let settlement = (first.last_tag, first.accepted && synced);
            self.pending.pop_front();
            if let Some(earlier) = said.replace(settlement).filter(|earlier| earlier.1 != settlement.1) {
                self.say(channel, output, earlier);
            }
        }
        said.into_iter().for_each(|settlement| self.say(channel, output, settlement));
    }

    fn say(&mut self, channel: u16, output: &mut Output, (delivery_tag, accepted): (u64, bool)) {
        let count = delivery_tag - std::mem::replace(&mut self.last_sent, delivery_tag);
        let multiple = count > 1;
        if accepted {
            self.acked += count;
            output.method(channel, Method::BasicAck { delivery_tag, multiple });
        } else {
            output.method(channel, Method::BasicNack { delivery_tag, multiple, requeue: false });
        }
    }
}
