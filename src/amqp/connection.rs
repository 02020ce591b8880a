//! An open connection: frames in, frames out. It owns no socket and sets no timer.

use std::collections::BTreeSet;
use std::ops::Bound;
use std::sync::Arc;
use std::task::{Context, Waker};

use bytes::{Buf, BytesMut};

use super::channel::{Channel, Fault, Next};
use super::link::Link;
use super::output::{MAX_REPLIES, Output, close_text};
use super::throttle::Throttle;
use crate::broker::{Broker, Event, Exception, Pressure, ReplyCode};
use crate::message::Millis;
use crate::wire::{FRAME_END, Frame, FrameKind, Method, MethodId};

/// A client is not read while its waiting channels hold this much of frames.
const MAX_HELD: usize = 1 << 20;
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
    Pressure(Pressure),
    Channels,
}

impl Pause {
    fn pressure(self) -> Option<Pressure> {
        if let Self::Pressure(pressure) = self { Some(pressure) } else { None }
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
    pub phase: Phase,
    pub pause: Option<Pause>,
    /// The pressure that keeps back the frames which some channel holds.
    held_by: Option<Pressure>,
    /// Not after the earliest deadline for a verdict.
    pub verdict_due: Option<Millis>,
}

impl Connection {
    pub fn new(link: Link) -> Self {
        let Link { client, session, .. } = &link;
        tracing::info!(peer = %client.peer, name = client.provided_name(), user = session.user(), vhost = session.vhost.name, "connection opened");
        let (channels, waiting, held, held_bytes, delivering, throttle, pause, held_by, verdict_due) =
            Default::default();
        Self {
            link,
            channels,
            waiting,
            held,
            held_bytes,
            delivering,
            throttle,
            phase: Phase::Open,
            pause,
            held_by,
            verdict_due,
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
    pub fn pressure(&self) -> Option<Pressure> {
        self.pause.and_then(Pause::pressure).or(self.held_by)
    }

    /// Whether frames that have arrived are still to be carried out.
    pub fn has_frames_in_hand(&self) -> bool {
        self.held_bytes > 0
    }

    pub fn send_heartbeat(&mut self) {
        self.link.output.heartbeat();
    }

    /// Carries out the whole frames at the start of `input`, or those before a pause. Returns their size.
    pub fn receive(&mut self, input: &[u8]) -> usize {
        let taken;
        (taken, self.pause) = self.take_frames(input, false);
        taken
    }

    /// Takes a part of a body frame as if it were a frame of its own.
    pub fn receive_part(&mut self, part: Frame<'_>) {
        self.throttle.count(part.payload.len());
        if self.phase == Phase::Open
            && let Err(fault) = self.frame(part, &mut &[][..], false)
        {
            self.fail(part.channel, &fault);
        }
    }

    /// `held` says that these are the frames which one channel has held while it waited.
    fn take_frames(&mut self, input: &[u8], held: bool) -> (usize, Option<Pause>) {
        if self.phase == Phase::Open {
            self.throttle.refresh(&mut self.link);
        }
        // RabbitMQ lets the payload alone be as large as the frame, and some clients have come to rely on it.
        let max_payload = self.link.client.frame_max as usize;
        let mut rest = input;
        while matches!(self.phase, Phase::Open | Phase::Closing) {
            let frame = match Frame::decode(rest, max_payload) {
                Ok(Some(frame)) => frame,
                Ok(None) => return (input.len() - rest.len(), None),
                Err(error) => {
                    self.close(&ReplyCode::FrameError.because(error), MethodId::default());
                    self.phase = Phase::Closed;
                    break;
                }
            };
            if let Some(pause) = self.reason_to_pause(&frame, held) {
                return (input.len() - rest.len(), Some(pause));
            }
            let before = rest.len();
            rest = &rest[frame.size()..];
            if let Err(fault) = self.frame(frame, &mut rest, held) {
                self.fail(frame.channel, &fault);
            }
            self.throttle.count(before - rest.len());
        }
        (input.len(), None)
    }

    #[inline]
    fn reason_to_pause(&mut self, frame: &Frame<'_>, held: bool) -> Option<Pause> {
        let is = |id: &[u8]| frame.kind == FrameKind::Method && frame.payload.starts_with(id);
        if self.phase != Phase::Open {
            None
        } else if self.link.output.len() > MAX_REPLIES + self.delivering as usize {
            Some(Pause::Output)
        } else if let Some(pressure) = self.throttle.holds(frame, &mut self.link) {
            Some(Pause::Pressure(pressure))
        } else if self.waiting.is_empty() {
            None
        } else if held {
            self.channels.get(&frame.channel).filter(|channel| channel.is_waiting()).map(|_| Pause::Channels)
        } else {
            // A close comes after all that was sent before it has been done and answered.
            let closes_early = is(&[0, 10, 0, 50]) && self.waiting.iter().any(|&number| self.must_hold(number));
            (self.held_bytes > MAX_HELD || closes_early).then_some(Pause::Channels)
        }
    }

    /// A publish may take its content from `rest` too.
    #[inline]
    fn frame(&mut self, frame: Frame<'_>, rest: &mut &[u8], held: bool) -> Result<(), Fault> {
        if frame.channel == 0 || self.phase != Phase::Open {
            return self.control_frame(frame);
        }
        if !held && !self.waiting.is_empty() && self.must_hold(frame.channel) {
            let frames = self.held.entry(frame.channel).or_default();
            [&frame.start(), frame.payload, &[FRAME_END]].into_iter().for_each(|part| frames.extend_from_slice(part));
            self.held_bytes += frame.size();
            return Ok(());
        }
        let Some(channel) = self.channels.get_mut(&frame.channel) else { return self.open_channel(frame) };
        let Some(method) = channel.frame(frame, rest, &mut self.link)? else { return Ok(()) };
        // Any other method sees all that came before it.
        self.flush();
        let Some(channel) = self.channels.get_mut(&frame.channel) else { return Ok(()) };
        match channel.call(method, &mut self.link).map_err(|exception| Fault::new(exception, method.id()))? {
            Next::Nothing => {}
            Next::Wait => _ = self.waiting.insert(frame.channel),
            Next::AfterDeliveries(reply) => {
                self.deliver();
                self.link.output.method(frame.channel, reply);
            }
            Next::Close => {
                self.shut_channel(frame.channel);
                self.link.output.method(frame.channel, Method::ChannelCloseOk {});
                self.remove_channel(frame.channel);
            }
            Next::Gone => self.remove_channel(frame.channel),
        }
        self.take_note(frame.channel);
        Ok(())
    }

    fn control_frame(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let method = (frame.kind == FrameKind::Method && frame.channel == 0).then(|| Method::decode(frame.payload));
        match (self.phase, method) {
            (_, Some(Ok(Method::ConnectionClose { .. }))) => {
                if self.phase == Phase::Open {
                    tracing::info!(peer = %self.link.client.peer, "connection closed");
                    self.shut();
                }
                self.link.output.method(0, Method::ConnectionCloseOk {});
                self.phase = Phase::Closed;
            }
            (Phase::Closing, Some(Ok(Method::ConnectionCloseOk {}))) => self.phase = Phase::Ended,
            (Phase::Closing, _) => {}
            // Passwords do not expire, so as in RabbitMQ there is nothing to renew.
            (_, Some(Ok(Method::ConnectionUpdateSecret { .. }))) => {
                self.link.output.method(0, Method::ConnectionUpdateSecretOk {})
            }
            (_, Some(method)) => {
                let exception = ReplyCode::ChannelError.because("unexpected method in connection state running");
                return Err(Fault::new(exception, method?.id()));
            }
            (_, None) if frame.kind != FrameKind::Heartbeat => return Err(Fault::misplaced(&frame)),
            (_, None) if frame.payload.is_empty() => {}
            (_, None) => {
                return Err(Fault::new(
                    ReplyCode::FrameError.because("a heartbeat has no payload"),
                    MethodId::default(),
                ));
            }
        }
        Ok(())
    }

    fn open_channel(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let (number, most) = (frame.channel, self.link.client.channel_max);
        let method = Fault::expect_method(&frame)?;
        let exception = match method {
            Method::ChannelOpen { .. } if most == 0 || number <= most => {
                let report =
                    self.link.presence.open_channel(number).map_err(|refusal| Fault::new(refusal, method.id()))?;
                self.channels.insert(number, Box::new(Channel::new(number, report)));
                self.link.output.method(number, Method::ChannelOpenOk { reserved: Default::default() });
                return Ok(());
            }
            Method::ChannelOpen { .. } => ReplyCode::NotAllowed
                .because(format_args!("channel number {number} is above the negotiated channel_max ({most})")),
            _ => ReplyCode::ChannelError.because("expected 'channel.open'"),
        };
        Err(Fault::new(exception, method.id()))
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
        let deadline = self
            .channels
            .get(&number)
            .inspect(|channel| channel.report())
            .and_then(|channel| channel.unacked.next_deadline());
        self.verdict_due = self.verdict_due.into_iter().chain(deadline).min();
    }

    /// Hands the batch to the queues.
    fn flush(&mut self) {
        if self.link.batched_channels.is_empty() {
            return;
        }
        let outcome = self.link.batch.flush();
        for number in std::mem::take(&mut self.link.batched_channels) {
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
        for event in &events {
            let (Event::Deliver(consumer, _) | Event::Cancelled(consumer)) = event;
            let Some(channel) = self.channels.get_mut(&consumer.spec.channel) else { continue };
            match event {
                Event::Deliver(_, delivery) => {
                    self.delivering += delivery.weight();
                    channel.deliver(consumer, delivery, &mut self.link);
                }
                Event::Cancelled(_) => channel.cancelled(consumer, &mut self.link),
            }
            self.take_note(consumer.spec.channel);
        }
        !events.is_empty()
    }

    /// Goes on with all that does not need new input. Returns whether anything happened.
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        self.flush();
        self.held_by = None;
        let (mut after, mut advanced) = (0, false);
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

    pub fn wrote(&mut self, bytes: usize) {
        self.link.output.advance(bytes);
        if self.delivering > 0 && self.link.output.len() <= LOW_WATER {
            self.link.inbox.window.release(std::mem::take(&mut self.delivering));
            self.link.inbox.window.resume();
        }
    }

    /// Closes the channels whose deliveries have waited too long.
    pub fn check_verdicts(&mut self, now: Millis) {
        let overdue = |(&number, channel): (&u16, &mut Box<Channel>)| Some((number, channel.overdue(now, &self.link)?));
        for (number, exception) in self.channels.iter_mut().filter_map(overdue).collect::<Vec<_>>() {
            self.fail(number, &Fault::new(exception, MethodId::default()));
        }
        self.verdict_due = self.channels.values().filter_map(|channel| channel.unacked.next_deadline()).min();
    }

    fn fail(&mut self, number: u16, Fault { exception, method }: &Fault) {
        if !exception.code.is_soft() {
            return self.close(exception, *method);
        }
        tracing::warn!(peer = %self.link.client.peer, channel = number, reason = %exception, "closing a channel");
        self.shut_channel(number);
        let (code, text, MethodId(class, method)) = (exception.code as u16, close_text(exception), *method);
        self.link.output.method(number, Method::ChannelClose { code, text: text.as_bytes(), class, method });
    }

    /// The node is stopping, or an operator wants this connection closed.
    pub fn dismiss(&mut self) {
        self.close(&self.link.presence.connection.close_reason(), MethodId::default());
    }

    /// Closes the connection from the broker's side.
    pub fn close(&mut self, exception: &Exception, MethodId(class, method): MethodId) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.link.client.peer, reason = %exception, "closing a connection");
            self.shut();
            let (code, text) = (exception.code as u16, close_text(exception));
            self.link.output.method(0, Method::ConnectionClose { code, text: text.as_bytes(), class, method });
            self.phase = Phase::Closing;
        }
    }

    /// The socket is of no more use.
    pub fn lost(&mut self, reason: &std::io::Error) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.link.client.peer, %reason, "connection lost");
            self.shut();
            self.phase = Phase::Ended;
        }
    }

    fn shut_channel(&mut self, number: u16) {
        self.flush();
        self.channels.get(&number).inspect(|channel| channel.pause_consumers());
        self.deliver();
        if let Some(channel) = self.channels.get_mut(&number) {
            channel.shut(&self.link);
        }
    }

    /// Gives back all that the connection holds.
    fn shut(&mut self) {
        self.flush();
        // All at once, or one channel's messages would be requeued to the next.
        self.channels.values().for_each(|channel| channel.pause_consumers());
        self.deliver();
        std::mem::take(&mut self.channels).into_values().for_each(|mut channel| channel.shut(&self.link));
        self.link.session.close();
        self.link.presence.leave();
        self.link.inbox.take();
        (self.waiting, self.held, self.held_bytes, self.verdict_due) = Default::default();
    }
}
