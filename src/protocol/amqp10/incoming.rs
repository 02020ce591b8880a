//! A link on which the client sends: its transfers become messages, within the credit that it is granted.

use std::task::{Context, Poll};

use bytes::{Buf, Bytes, BytesMut};
use tokio_util::sync::DropGuard;

use super::address::Address;
use super::fault::{Fault, Scope};
use super::outcomes::{Outcomes, send_disposition};
use super::paired::Requests;
use super::shared::Shared;
use super::terminus::Route;
use super::windows::Windows;
use crate::broker::Envelope;
use crate::client::{IncomingLinkRecord, OpenChannel, Request, Reservation};
use crate::exception::{Exception, ReplyCode};
use crate::message::amqp10::{Sections, Value};
use crate::message::{Body, LARGE_BODY};
use crate::metrics::Stat;
use crate::protocol::driver::Output;
use crate::wire::amqp10::condition::*;
use crate::wire::amqp10::{Attach, Flow, Performative, Rejected, State, Transfer};

/// RabbitMQ's grant. It doubles each time that it is topped up, so that it soon ceases to pace a busy sender.
const FIRST_GRANT: u32 = 170;
const LARGEST_GRANT: u32 = 8192;
/// The specification's limit on a delivery's tag.
const MAX_TAG: usize = 32;

pub enum Sink {
    Publish(Route),
    Management(Requests),
}

pub struct Incoming {
    handle: u32,
    pub sink: Sink,
    snd_settle_mode: u8,
    delivery_count: u32,
    credit: u32,
    grant: u32,
    pub echo: bool,
    /// That of the current delivery, if the link is the anonymous relay.
    tag: Vec<u8>,
    partial: Option<Partial>,
    postponed: Option<Box<Postponed>>,
    /// Transfers that wait for that or for an alarm to clear, each after its size.
    held: BytesMut,
    /// Whether any of those is settled, so that the client will not send it again.
    holds_settled: bool,
    pub outcomes: Outcomes,
    /// It is cancelled when the target's queue is deleted.
    pub deletion: Option<DropGuard>,
}

#[derive(Clone, Copy)]
struct Delivery {
    id: u32,
    settled: bool,
}

/// A message of which more frames are to come.
struct Partial {
    delivery: Delivery,
    payload: Vec<u8>,
    memory: Reservation,
}

/// A message that waits until a back end has said whether the client may publish it.
struct Postponed {
    delivery: Delivery,
    payload: Bytes,
    rights: Request<()>,
}

enum Published {
    /// To so many queues.
    Routed(usize),
    AwaitsRights(Request<()>),
}

impl Incoming {
    pub fn new(attach: &Attach<'_>, sink: Sink, shared: &Shared) -> Self {
        Self {
            handle: attach.handle,
            sink,
            snd_settle_mode: attach.snd_settle_mode.unwrap_or(Attach::MIXED),
            delivery_count: attach.initial_delivery_count.unwrap_or(0),
            credit: 0,
            grant: 0,
            echo: false,
            tag: Vec::new(),
            partial: None,
            postponed: None,
            held: BytesMut::new(),
            holds_settled: false,
            outcomes: Outcomes::new(shared),
            deletion: None,
        }
    }

    /// Whether the next transfer is the start of a message that back-pressure may hold back.
    #[inline]
    pub fn awaits_publish(&self) -> bool {
        self.partial.is_none() && matches!(self.sink, Sink::Publish(_))
    }

    #[inline]
    pub fn is_holding(&self) -> bool {
        !self.held.is_empty() || self.postponed.is_some()
    }

    pub fn holds_settled(&self) -> bool {
        self.holds_settled
    }

    /// Keeps a transfer's frame for [`Self::take_held`].
    pub fn hold(&mut self, body: &[u8], settled: bool, shared: &mut Shared) {
        self.held.extend_from_slice(&(body.len() as u32).to_be_bytes());
        self.held.extend_from_slice(body);
        self.holds_settled |= settled;
        shared.held_bytes += size_of::<u32>() + body.len();
    }

    /// Takes as many of them as back-pressure allows. Returns whether there were any.
    pub fn take_held(
        &mut self,
        channel: &mut OpenChannel,
        shared: &mut Shared,
        context: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let mut advanced = false;
        if let Some(Poll::Ready(rights)) = self.postponed.as_mut().map(|postponed| postponed.rights.poll(context))
            && let Some(postponed) = self.postponed.take()
        {
            (advanced, shared.held_bytes) = (true, shared.held_bytes - postponed.payload.len());
            rights?;
            self.receive(postponed.delivery, (Body::Shared(&postponed.payload), true), channel, shared)?;
        }
        while !self.held.is_empty()
            && self.postponed.is_none()
            && (!self.awaits_publish() || shared.client.throttle.admits_publish())
        {
            advanced = true;
            let size = self.held.get_u32() as usize;
            let body = self.held.split_to(size);
            shared.held_bytes -= size_of::<u32>() + size;
            shared.client.throttle.count(size);
            if let (Performative::Transfer(transfer), payload) = Performative::decode(&body)? {
                self.transfer(&transfer, payload, channel, shared)?;
            }
        }
        if advanced && !self.is_holding() {
            self.drop_held(shared);
        }
        Ok(advanced)
    }

    pub fn drop_held(&mut self, shared: &mut Shared) {
        shared.held_bytes -= std::mem::take(&mut self.held).len();
        shared.held_bytes -= self.postponed.take().map_or(0, |postponed| postponed.payload.len());
        self.holds_settled = false;
    }

    #[inline]
    pub fn transfer(
        &mut self,
        transfer: &Transfer<'_>,
        payload: &[u8],
        channel: &mut OpenChannel,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let (delivery, earlier) = match &self.partial {
            None => (self.begin(transfer)?, 0),
            Some(Partial { delivery: Delivery { id, .. }, .. })
                if transfer.delivery_id.is_some_and(|its| its != *id) =>
            {
                let text = format_args!("a transfer has another delivery-id while delivery {id} is unfinished");
                return Err(Scope::Link.fault(INVALID_FIELD, text));
            }
            Some(Partial { delivery, payload, .. }) => {
                (Delivery { settled: delivery.settled || transfer.settled, ..*delivery }, payload.len())
            }
        };
        let (size, most) = (earlier + payload.len(), shared.max_message_size);
        if transfer.aborted {
            self.partial = None;
            return Ok(());
        } else if size > most {
            let text = format_args!("message size ({size} bytes) > maximum message size ({most} bytes)");
            return Err(Scope::Link.fault(MESSAGE_SIZE_EXCEEDED, text));
        } else if self.partial.is_none() && !transfer.more {
            return self.receive(delivery, (Body::Borrowed(payload), false), channel, shared);
        }
        let mut partial = self.partial.take().unwrap_or_else(|| Partial {
            delivery,
            payload: Vec::new(),
            memory: shared.client.reserve_memory(),
        });
        shared.client.throttle.watch_resources();
        partial.payload.extend_from_slice(payload);
        if transfer.more {
            let fits = shared.client.resize(&mut partial.memory, size, true);
            fits.map_err(|refusal| Scope::Link.fault(RESOURCE_LIMIT_EXCEEDED, refusal.text))?;
            self.partial = Some(Partial { delivery, ..partial });
            return Ok(());
        }
        let Partial { payload, memory, .. } = partial;
        drop(memory);
        self.receive(delivery, (Body::Shared(&Bytes::from(payload.into_boxed_slice())), false), channel, shared)
    }

    /// Takes the first frame of a delivery.
    #[inline]
    fn begin(&mut self, transfer: &Transfer<'_>) -> Result<Delivery, Fault> {
        let fault = |condition, text: &str| Err(Scope::Link.fault(condition, text));
        let Some(id) = transfer.delivery_id else { return fault(INVALID_FIELD, "a first transfer has no delivery-id") };
        if self.credit == 0 {
            return fault(TRANSFER_LIMIT_EXCEEDED, "a transfer exceeds the link's credit");
        } else if transfer.message_format.is_some_and(|format| format != 0) {
            return fault(NOT_IMPLEMENTED, "only message-format 0 is supported");
        } else if transfer.resume || matches!(transfer.state, Some(State::Other(_))) {
            return fault(NOT_IMPLEMENTED, "transactions and resumed deliveries are not supported");
        } else if transfer.rcv_settle_mode == Some(Attach::SECOND) && !transfer.settled {
            return fault(NOT_IMPLEMENTED, "rcv-settle-mode second is not supported");
        }
        if matches!(self.sink, Sink::Publish(Route::Relay)) {
            self.tag.clear();
            self.tag.extend_from_slice(transfer.delivery_tag.filter(|tag| tag.len() <= MAX_TAG).unwrap_or_default());
        }
        (self.credit, self.delivery_count) = (self.credit - 1, self.delivery_count.wrapping_add(1));
        Ok(Delivery { id, settled: transfer.settled })
    }

    #[inline]
    fn receive(
        &mut self,
        delivery: Delivery,
        (payload, knows_rights): (Body<'_>, bool),
        channel: &mut OpenChannel,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        if self.snd_settle_mode == if delivery.settled { Attach::UNSETTLED } else { Attach::SETTLED } {
            let text = format_args!("a transfer is not as the sender's settle mode '{}' says", self.mode_name());
            return Err(Scope::Link.fault(INVALID_FIELD, text));
        }
        let route = match &mut self.sink {
            Sink::Publish(route) => &*route,
            Sink::Management(requests) => {
                requests.push(payload.bytes(), &shared.client)?;
                delivery.settle(State::Accepted, channel.number(), &mut shared.output);
                return Ok(());
            }
        };
        let sections = Sections::decode(payload.bytes()).map_err(|error| Scope::Link.fault(DECODE_ERROR, error))?;
        let number = shared.client.batch.published();
        match publish(route, (&sections, payload), (delivery, knows_rights), channel, shared) {
            Ok(Published::AwaitsRights(rights)) => {
                (shared.held_bytes, self.holds_settled) =
                    (shared.held_bytes + payload.bytes().len(), self.holds_settled || delivery.settled);
                self.postponed = Some(Box::new(Postponed { delivery, payload: payload.to_bytes(), rights }));
            }
            Ok(Published::Routed(_)) if delivery.settled => {}
            Ok(Published::Routed(reached)) => {
                channel.tally.add(Stat::PublishConfirming, 1);
                self.outcomes.expect(delivery.id, number, reached > 0);
            }
            // On the relay, one message's bad address says nothing of the next one's.
            Err(fault) if matches!(route, Route::Relay) && fault.scope == Scope::Link => {
                // A settled one gets no outcome, so only the link's error can say which it was.
                if delivery.settled {
                    return Err(fault.of_delivery(&self.tag));
                }
                let rejected = State::Rejected(Rejected { error: Some(fault.error()) });
                delivery.settle(rejected, channel.number(), &mut shared.output);
            }
            Err(fault) => {
                if fault.condition == NOT_FOUND {
                    delivery.settle(State::Released, channel.number(), &mut shared.output);
                }
                return Err(fault);
            }
        }
        Ok(())
    }

    /// A sender may use up credit without sending, by moving its count on.
    pub fn take_flow(&mut self, flow: &Flow<'_>) {
        self.echo |= flow.echo;
        let unused = flow.delivery_count.map_or(0, |count| count.wrapping_sub(self.delivery_count));
        if !self.is_holding() && self.partial.is_none() && unused <= self.credit {
            (self.credit, self.delivery_count) = (self.credit - unused, self.delivery_count.wrapping_add(unused));
        }
    }

    /// Tops the credit up once half of it is used.
    pub fn grant_credit(&mut self, windows: &mut Windows, output: &mut Output) {
        let grant = match &self.sink {
            Sink::Publish(_) => (2 * self.grant).clamp(FIRST_GRANT, LARGEST_GRANT),
            Sink::Management(requests) => {
                Requests::MOST.saturating_sub(requests.count() + u32::from(self.partial.is_some()))
            }
        };
        let is_due = self.credit <= self.grant / 2 && self.credit < grant && !self.is_holding();
        if is_due {
            (self.credit, self.grant) = (grant, grant);
        }
        if std::mem::take(&mut self.echo) || is_due {
            let (handle, delivery_count) = (Some(self.handle), Some(self.delivery_count));
            windows
                .send_flow(Flow { handle, delivery_count, link_credit: Some(self.credit), ..Flow::default() }, output);
        }
    }

    pub fn mode_name(&self) -> &'static str {
        match self.snd_settle_mode {
            Attach::UNSETTLED => "unsettled",
            Attach::SETTLED => "settled",
            _ => "mixed",
        }
    }

    pub fn report(&self, record: &mut IncomingLinkRecord) {
        (record.delivery_count, record.credit) = (self.delivery_count, self.credit);
        record.unconfirmed_messages = self.outcomes.unconfirmed;
    }
}

/// Routes a message into the connection's batch.
#[inline]
fn publish(
    route: &Route,
    (sections, payload): (&Sections<'_>, Body<'_>),
    (delivery, knows_rights): (Delivery, bool),
    channel: &mut OpenChannel,
    Shared { client, unread, .. }: &mut Shared,
) -> Result<Published, Fault> {
    let to;
    let (exchange, key) = match route {
        Route::Fixed { exchange, key } => (exchange.as_str(), key.as_deref()),
        Route::Relay => {
            to = address_in(sections.head.to())?;
            to.route()
        }
    };
    let key = key.map_or_else(|| sections.head.subject().as_text().unwrap_or_default(), str::as_bytes);
    let invalid = |refusal: Exception| Scope::Link.fault(INVALID_FIELD, refusal.text);
    let mut envelope = Envelope::amqp10((exchange.as_bytes(), key), sections).map_err(invalid)?;
    if !knows_rights && let Some(rights) = client.session.fetch_publish_rights(&client.batch, &envelope) {
        return Ok(Published::AwaitsRights(rights));
    }
    let large_body;
    if let (Body::Shared(whole), body) = (payload, envelope.message.body.bytes())
        && body.len() >= LARGE_BODY
    {
        large_body = whole.slice_ref(body);
        envelope.message.body = Body::Shared(&large_body);
    }
    client.batch.reserve(*unread);
    channel
        .publish(&client.session, &mut client.batch, &mut envelope, !delivery.settled)
        .map(Published::Routed)
        .map_err(|refusal| {
            match refusal.code {
                // Its `user-id` is somebody else's.
                ReplyCode::PreconditionFailed => Scope::Link.fault(UNAUTHORIZED_ACCESS, refusal.text),
                _ => refusal.into(),
            }
        })
}

fn address_in(to: Value<'_>) -> Result<Address<'_>, Fault> {
    let missing = || Scope::Link.fault(PRECONDITION_FAILED, "anonymous terminus requires 'to' address to be set");
    let text = to.as_str().ok_or_else(missing)?;
    let bad = || Scope::Link.fault(PRECONDITION_FAILED, format_args!("bad 'to' address string: {text:.300}"));
    Address::parse_v2(text).ok_or_else(bad)
}

impl Delivery {
    fn settle(self, state: State<'_>, channel: u16, output: &mut Output) {
        if !self.settled {
            send_disposition((self.id, self.id), state, channel, output);
        }
    }
}
