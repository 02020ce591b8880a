//! An open connection: frames in, frames out. It owns no socket and sets no timer.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::io;
use std::ops::Bound;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};

use super::fault::{Fault, Scope};
use super::session::AmqpSession;
use super::shared::Shared;
use crate::auth::Access;
use crate::broker::Event;
use crate::client::OpenConnection;
use crate::client::Subscriber;
use crate::exception::Resource;
use crate::protocol::driver::{Cause, Output, Pause, Phase, Protocol, Receiver};
use crate::wire::amqp10::condition::*;
use crate::wire::amqp10::{Begin, Close, End, Frame, HEARTBEAT, Performative};

/// A client with this much of unread replies, deliveries aside, is not read either.
const MAX_REPLIES: usize = 8 << 20;

pub struct Connection {
    shared: Shared,
    max_links: u16,
    sessions: foldhash::HashMap<u16, Box<AmqpSession>>,
    /// The sessions that have been ended here. Their frames are passed over until the client ends them too.
    ended: BTreeSet<u16>,
    /// The sessions that have changed or that wait for something.
    busy: BTreeSet<u16>,
    /// The last to be added to those, which most frames are for.
    last_busy: Option<u16>,
    /// After a new token, it gives the queues that the links may no longer read.
    recheck: Option<BoxFuture<'static, BTreeSet<String>>>,
    phase: Phase,
    pause: Option<Pause>,
    /// Why no more input comes. What the client has sent settled is still published.
    input_ended: Option<io::Error>,
}

impl Connection {
    pub fn new(shared: Shared, max_links: u16) -> Self {
        Self {
            shared,
            max_links,
            sessions: Default::default(),
            ended: BTreeSet::new(),
            busy: BTreeSet::new(),
            last_busy: None,
            recheck: None,
            phase: Phase::Open,
            pause: None,
            input_ended: None,
        }
    }

    #[inline]
    fn touch(&mut self, channel: u16) {
        if self.last_busy.replace(channel) != Some(channel) {
            self.busy.insert(channel);
        }
    }

    /// Returns false if the frame must be offered again after a pause.
    #[inline]
    fn frame(&mut self, Frame { is_sasl, channel, body, .. }: Frame<'_>) -> Result<bool, Fault> {
        let most = self.shared.client.info().channel_max;
        if is_sasl {
            return Err(Scope::Connection.fault(FRAMING_ERROR, "a frame of SASL after the login"));
        } else if body.is_empty() {
            return Ok(true);
        } else if channel > most {
            let text = format_args!("channel number ({channel}) exceeds maximum channel number ({most})");
            return Err(Scope::Connection.fault(FRAMING_ERROR, text));
        }
        let (performative, payload) = Performative::decode(body)?;
        self.touch(channel);
        let (shared, session) = (&mut self.shared, self.sessions.get_mut(&channel));
        match (&performative, session) {
            (Performative::Transfer(transfer), Some(session)) => session.transfer(transfer, (body, payload), shared),
            (Performative::Disposition(outcome), Some(session)) => session.disposition(outcome, shared).map(|()| true),
            (Performative::Flow(flow), Some(session)) => session.flow(flow, shared).map(|()| true),
            (Performative::Attach(attach), Some(session)) => session.attach(attach, body, shared),
            (Performative::Detach(detach), Some(session)) => session.detach(detach, shared),
            (Performative::End(_), Some(session)) if session.is_unfinished() => Ok(false),
            (Performative::End(_), Some(_)) => {
                self.end_session(channel, None);
                Ok(true)
            }
            (Performative::Begin(_), None) => match shared.client.has_channel_count() {
                true => self.frame_without_session(channel, &performative).map(|()| true),
                false => Ok(false),
            },
            (Performative::Close(_), _) => Ok(self.answer_close()),
            (other, _) => self.frame_without_session(channel, other).map(|()| true),
        }
    }

    fn frame_without_session(&mut self, channel: u16, performative: &Performative<'_>) -> Result<(), Fault> {
        let (is_ended, is_open) = (self.ended.contains(&channel), self.sessions.contains_key(&channel));
        let fault =
            |text: &str| Err(Scope::Connection.fault(ILLEGAL_STATE, format_args!("{text} on channel {channel}")));
        match performative {
            Performative::End(_) if is_ended => _ = self.ended.remove(&channel),
            Performative::Begin(_) if is_ended || is_open => return fault("a second begin"),
            Performative::Begin(Begin { remote_channel: Some(_), .. }) => return fault("an answer to no begin"),
            Performative::Begin(begin) => self.begin(channel, *begin),
            Performative::Open(_) => return fault("a second open"),
            _ if is_open => return fault("a performative of SASL"),
            _ if is_ended => {}
            _ => return fault("a frame for no session"),
        }
        Ok(())
    }

    fn begin(&mut self, channel: u16, begin: Begin) {
        match self.shared.client.open_channel(channel) {
            Ok(open) => {
                self.sessions
                    .insert(channel, Box::new(AmqpSession::begin(open, begin, self.max_links, &mut self.shared)));
            }
            Err(refusal) => {
                let reply = Begin { remote_channel: Some(channel), ..Begin::default() };
                reply.encode_frame(channel, &[], self.shared.output.buffer());
                self.fail(channel, &Scope::Session.fault(RESOURCE_LIMIT_EXCEEDED, refusal.text));
            }
        }
    }

    fn fail(&mut self, channel: u16, fault: &Fault) {
        if fault.scope == Scope::Connection {
            return self.close(fault);
        }
        tracing::warn!(peer = %self.shared.client.info().peer, channel, reason = %fault, "ending a session");
        self.end_session(channel, Some(fault));
        self.ended.insert(channel);
    }

    fn end_session(&mut self, channel: u16, fault: Option<&Fault>) {
        self.flush();
        if let Some(session) = self.sessions.remove(&channel) {
            session.pause();
            self.take_events();
            session.close(&mut self.shared);
        }
        End { error: fault.map(Fault::error) }.encode_frame(channel, &[], self.shared.output.buffer());
    }

    fn is_unfinished(&self) -> bool {
        self.busy.iter().filter_map(|channel| self.sessions.get(channel)).any(|session| session.is_unfinished())
    }

    /// Returns false if the answer has to wait.
    fn answer_close(&mut self) -> bool {
        if self.is_unfinished() {
            return false;
        }
        tracing::info!(peer = %self.shared.client.info().peer, "connection closed");
        self.shared.client.note_goodbye();
        self.shut();
        Close::default().encode_frame(0, &[], self.shared.output.buffer());
        self.phase = Phase::Closed;
        true
    }

    /// Closes the connection from the broker's side.
    fn close(&mut self, fault: &Fault) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.shared.client.info().peer, reason = %fault, "closing a connection");
            self.shared.client.note_end(fault);
            self.shut();
            Close { error: Some(fault.error()) }.encode_frame(0, &[], self.shared.output.buffer());
            self.phase = Phase::Closing;
        }
    }

    /// The client has gone without a close.
    fn lose(&mut self, reason: &dyn Display, next: Phase) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.shared.client.info().peer, %reason, "connection lost");
            self.shared.client.note_end(reason);
            self.shut();
        }
        self.phase = next;
    }

    /// Gives back all that the connection holds.
    fn shut(&mut self) {
        self.flush();
        let sessions = std::mem::take(&mut self.sessions);
        sessions.values().for_each(|session| session.pause());
        self.take_events();
        sessions.into_values().for_each(|session| session.close(&mut self.shared));
        self.shared.client.close();
    }

    /// Hands the batch to the queues.
    fn flush(&mut self) {
        let Self { shared, sessions, busy, .. } = self;
        busy.iter().for_each(|channel| _ = sessions.get_mut(channel).map(|session| session.settle_accepted(shared)));
        if !shared.client.batch.is_empty() {
            let outcome = shared.client.flush();
            busy.iter()
                .for_each(|channel| _ = sessions.get_mut(channel).map(|session| session.flushed(&outcome, shared)));
        }
    }

    /// Empties the inbox. Returns whether there was anything.
    fn take_events(&mut self) -> bool {
        let events = self.shared.client.inbox.take();
        let (any, mut faults) = (!events.is_empty(), Vec::new());
        for event in events {
            if let Event::Deliver(_, delivery) = &event {
                self.shared.client.count_unwritten(delivery.weight(), 0);
            }
            let channel = event.consumer().spec.channel;
            match self.sessions.get_mut(&channel) {
                Some(session) => {
                    faults.extend(session.take_event(event, &mut self.shared).err().map(|fault| (channel, fault)))
                }
                None => AmqpSession::disown(event, &mut self.shared),
            }
            self.touch(channel);
        }
        // Only now, since a session that ends must know of every delivery to give it back.
        for (channel, fault) in faults {
            if self.sessions.contains_key(&channel) {
                self.fail(channel, &fault);
            }
        }
        any
    }

    /// Calls `visit` for each busy session, and ends those for which it fails. Returns whether any got further.
    fn visit_busy(&mut self, mut visit: impl FnMut(&mut AmqpSession, &mut Shared) -> Result<bool, Fault>) -> bool {
        let (mut after, mut advanced) = (Bound::Unbounded, false);
        while let Some(&channel) = self.busy.range((after, Bound::Unbounded)).next() {
            let visited = self.sessions.get_mut(&channel).map_or(Ok(false), |session| visit(session, &mut self.shared));
            advanced |= visited.inspect_err(|fault| self.fail(channel, fault)).unwrap_or(true);
            after = Bound::Excluded(channel);
        }
        advanced
    }

    /// Ends what the login no longer allows. Returns whether anything has happened.
    fn poll_login(&mut self, context: &mut Context<'_>) -> bool {
        if let Some(expired) = self.shared.client.poll_expiry(context) {
            self.close(&Scope::Connection.fault(UNAUTHORIZED_ACCESS, expired.text));
            return true;
        } else if std::mem::take(&mut self.shared.may_have_renewed) {
            let queues = self.sessions.values().flat_map(|session| session.queues()).map(String::from).collect();
            let login = self.shared.client.session.clone();
            self.recheck = Some(async move { login.unreadable(queues).await }.boxed());
        }
        let Some(Poll::Ready(unreadable)) = self.recheck.as_mut().map(|recheck| recheck.poll_unpin(context)) else {
            return false;
        };
        self.recheck = None;
        let login = &self.shared.client.session;
        let refused = |(&channel, session): (&u16, &AmqpSession)| {
            let queue = session.queues().find(|&queue| unreadable.contains(queue))?;
            Some((channel, Access::Read.refused(Resource::queue(&login.vhost.name, queue), login.user())))
        };
        let sessions = self.sessions.iter().map(|(channel, session)| (channel, &**session));
        for (channel, refusal) in Vec::from_iter(sessions.filter_map(refused)) {
            self.fail(channel, &refusal.into());
        }
        true
    }

    fn take_frames(&mut self, input: &[u8]) -> (usize, Option<Pause>) {
        let (most, mut rest) = (self.shared.client.info().frame_max, input);
        while matches!(self.phase, Phase::Open | Phase::Closing) {
            let taken = input.len() - rest.len();
            let frame = match Frame::decode(rest, most) {
                Ok(Some(frame)) => frame,
                Ok(None) => return (taken, None),
                Err(malformed) => {
                    self.close(&malformed.into());
                    self.phase = Phase::Closed;
                    break;
                }
            };
            if self.phase == Phase::Closing {
                if let Ok((Performative::Close(_), _)) = Performative::decode(frame.body) {
                    self.phase = Phase::Closed;
                }
            } else if self.shared.client.replies_in(self.shared.output.len()) > MAX_REPLIES {
                return (taken, Some(Pause::Output));
            } else {
                self.shared.unread = rest.len();
                match self.frame(frame) {
                    Ok(true) => {}
                    Ok(false) => return (taken, Some(Pause::Broker)),
                    Err(fault) => self.fail(frame.channel, &fault),
                }
            }
            self.shared.client.throttle.count(frame.size);
            rest = &rest[frame.size..];
        }
        (input.len(), None)
    }
}

impl Receiver for Connection {
    fn receive(&mut self, input: &[u8]) -> usize {
        let taken;
        (taken, self.pause) = self.take_frames(input);
        taken
    }

    fn pause(&self) -> Option<Pause> {
        self.pause
    }

    fn frame_size(start: &[u8]) -> usize {
        Frame::least_size(start)
    }
}

impl Protocol for Connection {
    fn client(&mut self) -> &mut OpenConnection {
        &mut self.shared.client
    }

    fn output(&mut self) -> &mut Output {
        &mut self.shared.output
    }

    fn subscribers(&self) -> Vec<(u16, &Subscriber)> {
        self.sessions.iter().map(|(&number, session)| (number, &session.subscriber)).collect()
    }

    fn phase(&self) -> Phase {
        self.phase
    }

    fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let mut advanced =
            self.shared.held_bytes > 0 && self.visit_busy(|session, shared| session.take_held(shared, context));
        self.flush();
        while let Poll::Ready(Some((channel, handle))) = self.shared.deletions.poll_next_unpin(context) {
            self.sessions.get_mut(&channel).into_iter().for_each(|session| session.touch(handle));
            self.touch(channel);
        }
        advanced |= self.take_events();
        advanced |= self.visit_busy(|session, shared| session.poll(shared, context));
        self.busy.retain(|channel| self.sessions.get(channel).is_some_and(|session| session.is_busy()));
        self.last_busy = None;
        advanced |= self.poll_login(context);
        advanced |= self.shared.client.poll_channel_count(context);
        if self.input_ended.is_some()
            && !self.is_unfinished()
            && let Some(reason) = self.input_ended.take()
        {
            self.lose(&reason, Phase::Closed);
        }
        advanced
    }

    fn end(&mut self, cause: Cause) {
        match cause {
            Cause::InputEnded(reason) => self.input_ended = Some(reason),
            Cause::WriteFailed(_) => self.lose(&cause, Phase::Ended),
            Cause::Silent => {
                self.close(
                    &Scope::Connection.fault(RESOURCE_LIMIT_EXCEEDED, "no frame has come within the idle time-out"),
                );
                self.phase = Phase::Closed;
            }
            Cause::Dismissed => self.close(&self.shared.client.close_reason().into()),
        }
    }

    fn send_heartbeat(&mut self) {
        self.shared.output.buffer().extend_from_slice(&HEARTBEAT);
    }

    fn check_ack_timeouts(&mut self) {
        for (&channel, session) in &mut self.sessions {
            session.check_ack_timeout(&mut self.shared);
            self.busy.extend(session.is_busy().then_some(channel));
        }
    }
}
