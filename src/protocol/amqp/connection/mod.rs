//! An open connection: frames in, frames out. It owns no socket and sets no timer.

mod closing;
mod frames;

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::{Buf, BytesMut};

use super::channel::Channel;
use super::forwarded::Forwarded;
use super::link::Link;
use super::output::Output;
use super::throttle::Throttle;
use crate::broker::{BackPressure, Broker, Event};
use crate::message::Millis;

/// Queues are asked for more once the socket has all but this much.
const LOW_WATER: usize = 128 * 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// The broker has sent `close`, and waits for the answer.
    Closing,
    /// Nothing more will be understood or said. The client has a moment to hang up first.
    Closed,
    Ended,
}

/// Why the connection takes no more frames for now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pause {
    Output,
    BackPressure(BackPressure),
    Channels,
    /// Other nodes have yet to take its publishes.
    Forwarding,
}

impl Pause {
    fn pressure(self) -> Option<BackPressure> {
        if let Self::BackPressure(pressure) = self { Some(pressure) } else { None }
    }
}

pub struct Connection {
    link: Link,
    channels: foldhash::HashMap<u16, Box<Channel>>,
    /// The channels that wait for something: a sync, a page, their turn to go on.
    waiting: BTreeSet<u16>,
    /// The frames that came for a channel while it waited, and the size of them all.
    held: foldhash::HashMap<u16, BytesMut>,
    held_bytes: usize,
    /// The weight of the deliveries in the output.
    delivering: u64,
    throttle: Throttle,
    forwarded: Forwarded,
    pub phase: Phase,
    pub pause: Option<Pause>,
    /// The pressure that keeps back the frames which some channel holds.
    held_by: Option<BackPressure>,
    /// Not after the earliest deadline for a settlement.
    pub ack_deadline: Option<Millis>,
}

impl Connection {
    pub fn new(link: Link) -> Self {
        let Link { client, session, .. } = &link;
        let (name, user, vhost) = (client.provided_name(), session.user(), &session.vhost.name);
        tracing::info!(peer = %client.peer, name, user, vhost, "connection opened");
        Self {
            link,
            channels: Default::default(),
            waiting: BTreeSet::new(),
            held: Default::default(),
            held_bytes: 0,
            delivering: 0,
            throttle: Throttle::default(),
            forwarded: Forwarded::default(),
            phase: Phase::Open,
            pause: None,
            held_by: None,
            ack_deadline: None,
        }
    }

    pub fn broker(&self) -> &Arc<Broker> {
        &self.link.session.broker
    }

    pub fn output(&self) -> &Output {
        &self.link.output
    }

    pub fn is_paused(&self) -> bool {
        self.pause.is_some()
    }

    /// The pressure that a publish is waiting out.
    pub fn pressure(&self) -> Option<BackPressure> {
        self.pause.and_then(Pause::pressure).or(self.held_by)
    }

    /// Whether frames that have arrived are still to be carried out.
    pub fn has_frames_in_hand(&self) -> bool {
        self.held_bytes > 0
    }

    /// The size of half-received messages and open transactions.
    pub fn unfinished_bytes(&self) -> usize {
        self.link.memory.used()
    }

    pub fn send_heartbeat(&mut self) {
        self.link.output.heartbeat();
    }

    #[inline]
    fn must_hold(&self, number: u16) -> bool {
        self.held.contains_key(&number) || self.channels.get(&number).is_some_and(|channel| channel.is_waiting())
    }

    fn remove_channel(&mut self, number: u16) {
        self.channels.remove(&number);
        self.link.presence.close_channel(number);
    }

    /// Comes after whatever may have changed the channel.
    fn take_note(&mut self, number: u16) {
        let Some(channel) = self.channels.get_mut(&number) else { return };
        channel.report();
        self.ack_deadline = self.ack_deadline.into_iter().chain(channel.unacked.next_deadline()).min();
    }

    /// Hands the batch to the queues.
    fn flush(&mut self) {
        if self.link.batched_channels.is_empty() {
            return;
        }
        let outcome = self.link.batch.flush();
        outcome.receipt.iter().for_each(|receipt| self.forwarded.add(receipt.clone()));
        self.link.batched_channels.reverse();
        while let Some(number) = self.link.batched_channels.pop() {
            if self.channels.get_mut(&number).is_some_and(|channel| channel.flushed(&outcome, &mut self.link)) {
                self.waiting.insert(number);
            }
        }
        self.deliver();
    }

    /// Turns what the queues have sent into frames. Returns whether there was anything.
    fn deliver(&mut self) -> bool {
        let events = self.link.inbox.take();
        let size = |event: &Event| {
            if let Event::Deliver(consumer, delivery) = event { Channel::output_size(consumer, delivery) } else { 0 }
        };
        self.link.output.reserve(events.iter().map(size).sum());
        for (index, event) in events.iter().enumerate() {
            let consumer = event.consumer();
            let Some(channel) = self.channels.get_mut(&consumer.spec.channel) else { continue };
            match event {
                Event::Deliver(_, delivery) => {
                    self.delivering += delivery.weight();
                    channel.deliver(consumer, delivery, &mut self.link);
                }
                Event::Admitted(_, admission) => channel.admitted(consumer, admission, &mut self.link),
                Event::Cancelled(_) => channel.cancelled(consumer, &mut self.link),
            }
            if events.get(index + 1).is_none_or(|next| next.consumer().spec.channel != consumer.spec.channel) {
                self.take_note(consumer.spec.channel);
            }
        }
        !events.is_empty()
    }

    /// Goes on with all that does not need new input. Returns whether anything happened.
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        self.flush();
        self.held_by = None;
        let (mut after, mut advanced) = (0, self.forwarded.poll(context));
        while let Some(&number) = self.waiting.range((Bound::Excluded(after), Bound::Unbounded)).next() {
            advanced |= self.poll_channel(number, context);
            advanced |= self.take_held(number);
            if !self.must_hold(number) && self.channels.get(&number).is_none_or(|channel| !channel.owes_confirms()) {
                self.waiting.remove(&number);
            }
            after = number;
        }
        self.deliver() || advanced
    }

    fn poll_channel(&mut self, number: u16, context: &mut Context<'_>) -> bool {
        let polled = self.channels.get_mut(&number).map_or(Ok(false), |channel| channel.poll(&mut self.link, context));
        self.take_note(number);
        polled.inspect_err(|fault| self.fail(number, fault)).unwrap_or(true)
    }

    fn take_held(&mut self, number: u16) -> bool {
        let Some(mut frames) = self.held.remove(&number) else { return false };
        let (taken, pause) = self.take_frames(&frames, true);
        self.flush();
        self.held_by = self.held_by.or(pause.and_then(Pause::pressure));
        self.held_bytes = self.held_bytes.saturating_sub(taken);
        frames.advance(taken);
        if !frames.is_empty() {
            self.held.insert(number, frames);
        }
        taken > 0
    }

    /// Returns false if there is something to do after all.
    pub fn sleep(&self, waker: &Waker) -> bool {
        self.link.inbox.sleep(waker)
    }

    pub fn count_bytes(&self, read: usize, written: usize) {
        let (listed, now) = (&self.link.presence.connection, Millis::now());
        listed.received.add(now, read as i64);
        listed.sent.add(now, written as i64);
    }

    pub fn wrote(&mut self, bytes: usize) {
        self.link.output.advance(bytes);
        if self.delivering > 0 && self.link.output.len() <= LOW_WATER {
            self.link.inbox.window.release(std::mem::take(&mut self.delivering));
            self.link.inbox.window.resume();
        }
    }

    /// Closes the channels whose deliveries have waited too long.
    pub fn check_ack_timeout(&mut self, now: Millis) {
        let overdue = |(&number, channel): (&u16, &mut Box<Channel>)| Some((number, channel.overdue(now, &self.link)?));
        for (number, exception) in self.channels.iter_mut().filter_map(overdue).collect::<Vec<_>>() {
            self.fail(number, &exception.into());
        }
        self.ack_deadline = self.channels.values().filter_map(|channel| channel.unacked.next_deadline()).min();
    }
}
