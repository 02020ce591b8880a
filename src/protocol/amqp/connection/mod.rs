//! An open connection: frames in, frames out. It owns no socket and sets no timer.

mod closing;
mod frames;
mod secret;

use std::collections::BTreeSet;
use std::io;
use std::ops::Bound;
use std::task::Context;
use std::time::Duration;

use bytes::{Buf, BytesMut};

use super::channel::Channel;
use super::link::Link;
use crate::broker::Event;
use crate::client::Subscriber;
use crate::client::{OpenConnection, Request};
use crate::protocol::driver::{Cause, Driver, Heartbeats, Output, Pause, Phase, Pipe, Protocol};

pub struct Connection {
    link: Link,
    channels: foldhash::HashMap<u16, Box<Channel>>,
    /// The channels that wait for something: a sync, a page, or another node.
    waiting: BTreeSet<u16>,
    /// The frames that came for a channel while it waited, and the size of them all.
    held: foldhash::HashMap<u16, BytesMut>,
    held_bytes: usize,
    phase: Phase,
    pause: Option<Pause>,
    /// Whether the client was last told that it is blocked.
    told_blocked: bool,
    /// Why no more input comes. The frames that are held are still carried out.
    input_ended: Option<io::Error>,
    /// A `connection.update-secret`. It gives the queues that the consumers may no longer read.
    renewal: Option<Request<BTreeSet<String>>>,
}

impl Connection {
    /// `input` is what the client has sent after `connection.open`.
    pub fn start(pipe: Pipe, link: Link, input: Vec<u8>) -> Box<Driver<Self>> {
        let (info, session) = (link.client.info(), &link.client.session);
        let (name, user, vhost) = (info.provided_name(), session.user(), &session.vhost.name);
        tracing::info!(peer = %info.peer, name, user, vhost, "connection opened");
        // As in RabbitMQ, a client is dead after it has missed two.
        let interval = (info.heartbeat > 0).then(|| Duration::from_secs(info.heartbeat.into()));
        let heartbeats =
            Heartbeats { send_after: interval.map(|whole| whole / 2), dead_after: interval.map(|whole| whole * 9 / 4) };
        let connection = Self {
            link,
            channels: Default::default(),
            waiting: BTreeSet::new(),
            held: Default::default(),
            held_bytes: 0,
            phase: Phase::Open,
            pause: None,
            told_blocked: false,
            input_ended: None,
            renewal: None,
        };
        Driver::new(pipe, connection, input, heartbeats)
    }

    #[inline]
    fn must_hold(&self, number: u16) -> bool {
        self.held.contains_key(&number) || self.channels.get(&number).is_some_and(|channel| channel.is_waiting())
    }

    fn remove_channel(&mut self, number: u16) {
        self.channels.remove(&number);
        self.link.client.close_channel(number);
    }

    /// Comes after whatever may have changed the channel.
    fn report(&mut self, number: u16) {
        if let Some(channel) = self.channels.get_mut(&number) {
            channel.report();
        }
    }

    /// Hands the batch to the queues.
    fn flush(&mut self) {
        if self.link.batched_channels.is_empty() {
            return;
        }
        let outcome = self.link.client.flush();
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
        let events = self.link.client.inbox.take();
        let size = |event: &Event| {
            if let Event::Deliver(consumer, delivery) = event { Channel::output_size(consumer, delivery) } else { 0 }
        };
        self.link.output.bytes.reserve(events.iter().map(size).sum());
        for (index, event) in events.iter().enumerate() {
            let consumer = event.consumer();
            let Some(channel) = self.channels.get_mut(&consumer.spec.channel) else { continue };
            match event {
                Event::Deliver(_, delivery) => {
                    let before = self.link.output.bytes.len();
                    channel.deliver(consumer, delivery, &mut self.link);
                    self.link.client.count_unwritten(delivery.weight(), self.link.output.bytes.len() - before);
                }
                Event::Admitted(_, admission) => channel.admitted(consumer, admission, &mut self.link),
                Event::TimeoutChanged(_) => channel.subscriber.timeout_changed(&mut self.link.client),
                Event::Cancelled(_) => channel.cancelled(consumer, &mut self.link),
                Event::Answered(..) | Event::Active(..) => {}
            }
            if events.get(index + 1).is_none_or(|next| next.consumer().spec.channel != consumer.spec.channel) {
                self.report(consumer.spec.channel);
            }
        }
        !events.is_empty()
    }

    fn poll_channel(&mut self, number: u16, context: &mut Context<'_>) -> bool {
        let polled = self.channels.get_mut(&number).map_or(Ok(false), |channel| channel.poll(&mut self.link, context));
        // A publish that has waited for its rights is in the batch now.
        self.flush();
        self.report(number);
        polled.inspect_err(|fault| self.fail(number, fault)).unwrap_or(true)
    }

    fn take_held(&mut self, number: u16) -> bool {
        let Some(mut frames) = self.held.remove(&number) else { return false };
        let (taken, _) = self.take_frames(&frames, true);
        self.flush();
        self.held_bytes = self.held_bytes.saturating_sub(taken);
        frames.advance(taken);
        if !frames.is_empty() {
            self.held.insert(number, frames);
        }
        taken > 0
    }
}

impl Protocol for Connection {
    const CLIENT_HANGS_UP: bool = true;

    fn client(&mut self) -> &mut OpenConnection {
        &mut self.link.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.link.output.bytes
    }

    fn subscribers(&self) -> Vec<(u16, &Subscriber)> {
        self.channels.iter().map(|(&number, channel)| (number, &channel.subscriber)).collect()
    }

    fn phase(&self) -> Phase {
        self.phase
    }

    fn poll(&mut self, context: &mut Context<'_>) -> bool {
        self.flush();
        self.tell_blocked();
        let (mut after, mut advanced) = (0, self.poll_secret(context));
        while let Some(&number) = self.waiting.range((Bound::Excluded(after), Bound::Unbounded)).next() {
            advanced |= self.poll_channel(number, context);
            advanced |= self.take_held(number);
            if !self.must_hold(number) && self.channels.get(&number).is_none_or(|channel| !channel.owes_confirms()) {
                self.waiting.remove(&number);
            }
            after = number;
        }
        // After the held frames, one of which may have asked for it.
        advanced |= self.link.client.poll_channel_count(context);
        if let Some(reason) = self.input_ended.take_if(|_| self.held_bytes == 0) {
            self.lose(&reason, Phase::Closed);
        }
        self.deliver() || advanced
    }

    fn end(&mut self, cause: Cause) {
        match cause {
            Cause::InputEnded(reason) => self.input_ended = Some(reason),
            Cause::WriteFailed(_) | Cause::Silent => self.lose(&cause, Phase::Ended),
            Cause::Dismissed => self.close(&self.link.client.close_reason().into()),
        }
    }

    fn send_heartbeat(&mut self) {
        self.link.output.heartbeat();
    }

    fn check_ack_timeouts(&mut self) {
        let overdue = |(&number, channel): (&u16, &mut Box<Channel>)| {
            Some((number, channel.subscriber.check_timeout(&mut self.link.client, &channel.open).err()?))
        };
        for (number, exception) in self.channels.iter_mut().filter_map(overdue).collect::<Vec<_>>() {
            self.fail(number, &exception.into());
        }
    }
}
