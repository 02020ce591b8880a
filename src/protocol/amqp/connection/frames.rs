//! Takes a connection's frames in order, and gives each to its channel.

use super::Connection;
use crate::exception::ReplyCode;
use crate::protocol::amqp::channel::{Channel, Next};
use crate::protocol::amqp::fault::Fault;
use crate::protocol::amqp::input;
use crate::protocol::amqp::output::MAX_REPLIES;
use crate::protocol::driver::{Pause, Phase, Receiver};
use crate::wire::{FRAME_END, Frame, FrameKind, FrameStart, Method, MethodId};

/// A client is not read while its waiting channels hold this much of frames.
const MAX_HELD: usize = 1 << 20;

impl Receiver for Connection {
    const HEADER_SIZE: usize = FrameStart::SIZE;

    fn receive(&mut self, input: &[u8]) -> usize {
        let taken;
        (taken, self.pause) = self.take_frames(input, false);
        taken
    }

    fn pause(&self) -> Option<Pause> {
        self.pause
    }

    fn frame_size(start: &[u8]) -> usize {
        input::frame_size(start)
    }

    fn receive_part(&mut self, kept: &mut [u8], fresh: &[u8]) -> usize {
        let part = if self.pause.is_none() { input::split_body(kept, fresh) } else { None };
        let Some(part) = part else { return 0 };
        self.link.client.throttle.count(part.payload.len());
        if self.phase == Phase::Open
            && let Err(fault) = self.frame(part, &mut &[][..], false)
        {
            self.fail(part.channel, &fault);
        }
        part.payload.len()
    }
}

impl Connection {
    /// `held` says that these are the frames which one channel has held while it waited.
    pub(super) fn take_frames(&mut self, input: &[u8], held: bool) -> (usize, Option<Pause>) {
        self.tell_blocked();
        // RabbitMQ lets the payload alone be as large as the frame, and some clients have come to rely on it.
        let max_payload = self.link.frame_max as usize;
        let mut rest = input;
        while matches!(self.phase, Phase::Open | Phase::Closing) {
            let frame = match Frame::decode(rest, max_payload) {
                Ok(Some(frame)) => frame,
                Ok(None) => return (input.len() - rest.len(), None),
                Err(error) => {
                    self.close(&ReplyCode::FrameError.because(error).into());
                    self.phase = Phase::Closed;
                    break;
                }
            };
            if let Some(pause) = self.reason_to_pause(&frame, held).or_else(|| self.await_channel_count(&frame, held)) {
                return (input.len() - rest.len(), Some(pause));
            }
            let before = rest.len();
            rest = &rest[frame.size()..];
            if let Err(fault) = self.frame(frame, &mut rest, held) {
                self.fail(frame.channel, &fault);
            }
            self.link.client.throttle.count(before - rest.len());
        }
        (input.len(), None)
    }

    /// Tells the client when an alarm has begun or ceased to hold its publishes back.
    pub(super) fn tell_blocked(&mut self) {
        let alarms = self.link.client.throttle.blocked_by();
        let has_changed = std::mem::replace(&mut self.told_blocked, alarms.is_some()) != alarms.is_some();
        if has_changed && self.phase == Phase::Open && self.link.client.info().can("connection.blocked") {
            match alarms {
                Some(alarms) => self.link.output.method(0, Method::ConnectionBlocked { reason: &alarms.to_string() }),
                None => self.link.output.method(0, Method::ConnectionUnblocked {}),
            }
        }
    }

    #[inline]
    fn reason_to_pause(&mut self, frame: &Frame<'_>, held: bool) -> Option<Pause> {
        if frame.kind == FrameKind::Body {
            self.link.client.throttle.watch_resources();
        }
        if self.phase != Phase::Open {
            None
        } else if self.link.client.replies_in(self.link.output.bytes.len()) > MAX_REPLIES {
            Some(Pause::Output)
        } else if frame.is_method(MethodId::BASIC_PUBLISH) && !self.link.client.throttle.admits_publish() {
            self.tell_blocked();
            Some(Pause::Broker)
        } else if self.renewal.is_some() {
            Some(Pause::Broker)
        } else if self.waiting.is_empty() {
            None
        } else if held {
            self.channels.get(&frame.channel).filter(|channel| channel.is_waiting()).map(|_| Pause::Broker)
        } else {
            // A close comes after all that was sent before it has been done and answered.
            let closes_early = frame.is_method(MethodId::CONNECTION_CLOSE)
                && self.waiting.iter().any(|&number| self.must_hold(number));
            (self.held_bytes > MAX_HELD || closes_early).then_some(Pause::Broker)
        }
    }

    /// A `channel.open` that is to be carried out now may need the other nodes' count of the user's channels.
    #[inline]
    fn await_channel_count(&mut self, frame: &Frame<'_>, held: bool) -> Option<Pause> {
        let opens = frame.is_method(MethodId::CHANNEL_OPEN)
            && self.phase == Phase::Open
            && (held || !self.must_hold(frame.channel));
        (opens && !self.link.client.has_channel_count()).then_some(Pause::Broker)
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
        let Some(method) = channel.frame(frame, rest, &mut self.link)? else {
            if channel.is_waiting() {
                self.waiting.insert(frame.channel);
            }
            return Ok(());
        };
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
        self.report(frame.channel);
        Ok(())
    }

    fn control_frame(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let method = (frame.kind == FrameKind::Method && frame.channel == 0).then(|| Method::decode(frame.payload));
        match (self.phase, method) {
            (_, Some(Ok(Method::ConnectionClose { .. }))) => {
                if self.phase == Phase::Open {
                    tracing::info!(peer = %self.link.client.info().peer, "connection closed");
                    self.link.client.note_goodbye();
                    self.shut();
                }
                self.link.output.method(0, Method::ConnectionCloseOk {});
                self.phase = Phase::Closed;
            }
            (Phase::Closing, Some(Ok(Method::ConnectionCloseOk {}))) => self.phase = Phase::Ended,
            (Phase::Closing, _) => {}
            (_, Some(Ok(Method::ConnectionUpdateSecret { secret, .. }))) => self.update_secret(secret.0.into()),
            (_, Some(method)) => {
                let exception = ReplyCode::ChannelError.because("unexpected method in connection state running");
                return Err(Fault::new(exception, method?.id()));
            }
            (_, None) if frame.kind != FrameKind::Heartbeat => return Err(Fault::misplaced(&frame)),
            (_, None) if frame.payload.is_empty() => {}
            (_, None) => return Err(ReplyCode::FrameError.because("a heartbeat has no payload").into()),
        }
        Ok(())
    }

    fn open_channel(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let (number, most) = (frame.channel, self.link.client.info().channel_max);
        let method = Fault::expect_method(&frame)?;
        let exception = match method {
            Method::ChannelOpen { .. } if number <= most => {
                let open = self.link.client.open_channel(number).map_err(|refusal| Fault::new(refusal, method.id()))?;
                self.channels.insert(number, Box::new(Channel::new(open)));
                self.link.output.method(number, Method::ChannelOpenOk { reserved: Default::default() });
                return Ok(());
            }
            Method::ChannelOpen { .. } => ReplyCode::NotAllowed
                .because(format_args!("channel number {number} is above the negotiated channel_max ({most})")),
            _ => ReplyCode::ChannelError.because("expected 'channel.open'"),
        };
        Err(Fault::new(exception, method.id()))
    }
}
