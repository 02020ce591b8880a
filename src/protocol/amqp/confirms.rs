//! Publisher confirms, in as few frames as can say them.

use std::ops::Range;
use std::task::Context;

use super::link::Link;
use super::output::Output;
use crate::broker::Outcome;
use crate::client::{Confirms, Decided};
use crate::wire::Method;

/// A channel's messages in one batch, by their numbers there.
type Runs = Vec<Range<u32>>;

pub struct ConfirmMode {
    batched: Runs,
    pending: Confirms<Runs>,
    /// The tags of the last message that has been published, and of the last that has been answered.
    last_published: u64,
    last_answered: u64,
    /// How many messages after that have the same answer, which is yet to be sent.
    unsent: u64,
    unsent_is_ack: bool,
    /// How many messages have been acked since this was last counted.
    pub acked: u64,
}

impl ConfirmMode {
    pub fn new(link: &Link) -> Self {
        Self {
            batched: Runs::new(),
            pending: Confirms::new(&link.client),
            last_published: 0,
            last_answered: 0,
            unsent: 0,
            unsent_is_ack: true,
            acked: 0,
        }
    }

    pub fn any_pending(&self) -> bool {
        !self.pending.is_empty()
    }

    pub fn unconfirmed(&self) -> u64 {
        self.last_published - self.last_answered
    }

    #[inline]
    pub fn published(&mut self, numbers: Range<u32>) {
        self.last_published += numbers.len() as u64;
        match self.batched.last_mut() {
            Some(run) if run.end == numbers.start => run.end = numbers.end,
            _ => self.batched.push(numbers),
        }
    }

    pub fn flushed(&mut self, channel: u16, outcome: &Outcome, link: &mut Link) {
        if !self.batched.is_empty() {
            let size = size_of_val(&self.batched[..]) + size_of_val(&outcome.refused[..]);
            self.pending.push(&link.client.session, std::mem::take(&mut self.batched), size, outcome.clone());
            self.answer(channel, &mut link.output, Confirms::next_if_decided);
        }
    }

    /// Returns whether any were answered.
    pub fn poll(&mut self, channel: u16, output: &mut Output, context: &mut Context<'_>) -> bool {
        let before = self.last_answered;
        self.answer(channel, output, |pending| pending.poll_next(context));
        self.last_answered > before
    }

    fn answer(
        &mut self,
        channel: u16,
        output: &mut Output,
        mut next: impl FnMut(&mut Confirms<Runs>) -> Option<Decided<Runs>>,
    ) {
        while let Some(Decided { replies, outcome, synced }) = next(&mut self.pending) {
            for Range { mut start, end } in replies {
                let first = outcome.refused.partition_point(|&refused| refused < start);
                for &refused in outcome.refused[first..].iter().take_while(|&&refused| refused < end) {
                    self.add(channel, output, refused - start, synced.is_ok());
                    self.add(channel, output, 1, false);
                    start = refused + 1;
                }
                self.add(channel, output, end - start, synced.is_ok());
            }
        }
        self.send(channel, output);
    }

    fn add(&mut self, channel: u16, output: &mut Output, count: u32, is_ack: bool) {
        if count > 0 && is_ack != self.unsent_is_ack {
            self.send(channel, output);
            self.unsent_is_ack = is_ack;
        }
        self.unsent += u64::from(count);
    }

    fn send(&mut self, channel: u16, output: &mut Output) {
        let count = std::mem::take(&mut self.unsent);
        self.last_answered += count;
        let (delivery_tag, multiple) = (self.last_answered, count > 1);
        if count > 0 && self.unsent_is_ack {
            self.acked += count;
            output.method(channel, Method::BasicAck { delivery_tag, multiple });
        } else if count > 0 {
            output.method(channel, Method::BasicNack { delivery_tag, multiple, requeue: false });
        }
    }
}
