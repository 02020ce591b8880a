//! Takes a connection's frames in order, and gives each to its channel.

use super::{Connection, Pause, Phase};
use crate::exception::ReplyCode;
use crate::protocol::amqp::channel::{Channel, Next};
use crate::protocol::amqp::fault::Fault;
use crate::protocol::amqp::output::MAX_REPLIES;
use crate::wire::{FRAME_END, Frame, FrameKind, Method, MethodId};

/// A client is not read while its waiting channels hold this much of frames.
const MAX_HELD: usize = 1 << 20;

impl Connection {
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
    pub(super) fn take_frames(&mut self, input: &[u8], held: bool) -> (usize, Option<Pause>) {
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
                    self.close(&ReplyCode::FrameError.because(error).into());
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
        if self.phase != Phase::Open {
            None
        } else if self.link.output.len() > MAX_REPLIES + self.delivering as usize {
            Some(Pause::Output)
        } else if let Some(pressure) = self.throttle.holds(frame, &mut self.link) {
            Some(Pause::BackPressure(pressure))
        } else if self.forwarded.is_full() && frame.is_method(MethodId::BASIC_PUBLISH) {
            Some(Pause::Forwarding)
        } else if self.waiting.is_empty() {
            None
        } else if held {
            self.channels.get(&frame.channel).filter(|channel| channel.is_waiting()).map(|_| Pause::Channels)
        } else {
            // A close comes after all that was sent before it has been done and answered.
            let closes_early = frame.is_method(MethodId::CONNECTION_CLOSE)
                && self.waiting.iter().any(|&number| self.must_hold(number));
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
            (_, None) => return Err(ReplyCode::FrameError.because("a heartbeat has no payload").into()),
        }
        Ok(())
    }

    fn open_channel(&mut self, frame: Frame<'_>) -> Result<(), Fault> {
        let (number, most) = (frame.channel, self.link.client.channel_max);
        let method = Fault::expect_method(&frame)?;
        let exception = match method {
            Method::ChannelOpen { .. } if number <= most => {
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
}
