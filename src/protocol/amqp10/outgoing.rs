//! A link on which the client receives: its credit, and the flows that say what has become of that.

use std::sync::Arc;

use super::properties::OwnMap;
use super::windows::Windows;
use crate::broker::{self, Ask, Consumer};
use crate::client::OutgoingLinkRecord;
use crate::protocol::driver::Output;
use crate::wire::amqp10::{Attach, Flow};

pub enum Origin {
    Queue(Arc<Consumer>),
    /// With the name of its pair.
    Management(String),
}

/// A link's part of a client's flow.
#[derive(Clone, Copy)]
pub struct Grant {
    delivery_count: u32,
    credit: Option<u32>,
    asks: Option<Ask>,
}

impl Grant {
    /// A later flow takes the place of an `earlier` one that has not been acted on.
    pub fn new(flow: &Flow<'_>, earlier: Option<Self>) -> Self {
        let echo = (flow.echo || earlier.is_some_and(|earlier| earlier.asks.is_some())).then_some(Ask::Echo);
        let asks = if flow.drain { Some(Ask::Drain) } else { echo };
        match earlier {
            Some(earlier) if flow.link_credit.is_none() => Self { asks, ..earlier },
            _ => Self { delivery_count: flow.delivery_count.unwrap_or(0), credit: flow.link_credit, asks },
        }
    }
}

/// The queue's answer, which follows all that it had delivered by then.
#[derive(Clone, Copy)]
struct Answer {
    behind: u64,
    available: u64,
}

pub struct Outgoing {
    pub handle: u32,
    pub origin: Origin,
    pub sends_settled: bool,
    pub max_message_size: Option<u64>,
    /// These count messages: those that have come for the link, those that it is done with, those of them that it has
    /// given back unsent, and those that it has begun to send.
    pub received: u64,
    pub done: u64,
    pub given_back: u64,
    pub sent: u64,
    /// How many it may send in all.
    limit: u64,
    /// The credit that drains have used up. The delivery count includes it.
    drained: u32,
    /// It waits for the answer to an earlier one.
    pub grant: Option<Grant>,
    has_had_grant: bool,
    asked: Option<Ask>,
    answer: Option<Answer>,
    /// Whether it is the single active consumer, until the client has been told.
    pub is_active: Option<bool>,
}

impl Outgoing {
    pub fn new(attach: &Attach<'_>, origin: Origin, grant: Option<Grant>) -> Self {
        Self {
            handle: attach.handle,
            sends_settled: attach.snd_settle_mode == Some(Attach::SETTLED) || matches!(origin, Origin::Management(_)),
            origin,
            max_message_size: attach.max_message_size.filter(|&size| size > 0),
            received: 0,
            done: 0,
            given_back: 0,
            sent: 0,
            limit: 0,
            drained: 0,
            grant,
            has_had_grant: false,
            asked: None,
            answer: None,
            is_active: None,
        }
    }

    pub fn consumer(&self) -> Option<&Arc<Consumer>> {
        if let Origin::Queue(consumer) = &self.origin { Some(consumer) } else { None }
    }

    #[inline]
    pub fn credit(&self) -> u32 {
        self.limit.saturating_sub(self.sent) as u32
    }

    fn delivery_count(&self) -> u32 {
        (self.sent as u32).wrapping_add(self.drained)
    }

    pub fn answered(&mut self, available: u64) {
        self.answer = Some(Answer { behind: self.received, available });
    }

    /// Acts on the client's flow, and sends those that it is owed. Returns whether anything happened.
    pub fn advance(&mut self, windows: &mut Windows, output: &mut Output) -> bool {
        let answer = self.answer.take_if(|answer| self.done >= answer.behind);
        if let Some(Answer { available, .. }) = answer {
            let drain = self.asked.take() == Some(Ask::Drain);
            if drain {
                (self.drained, self.limit) = (self.drained.wrapping_add(self.credit()), self.sent);
            }
            let available = Some(available.try_into().unwrap_or(u32::MAX));
            self.send_flow(Flow { drain, available, ..Flow::default() }, windows, output);
        }
        let grant = self.grant.take_if(|_| self.asked.is_none());
        if let Some(grant) = grant {
            self.apply(grant);
        }
        // A client would take any flow for the answer that it awaits.
        if self.is_active.is_some() && self.has_had_grant && self.asked.is_none() {
            self.send_flow(Flow::default(), windows, output);
        }
        answer.is_some() || grant.is_some()
    }

    fn apply(&mut self, Grant { delivery_count, credit, asks }: Grant) {
        if let Some(credit) = credit {
            let unseen = self.delivery_count().wrapping_sub(delivery_count);
            self.limit = self.sent + u64::from(credit.saturating_sub(unseen));
        }
        (self.asked, self.has_had_grant) = (asks, true);
        match &self.origin {
            Origin::Queue(consumer) => {
                consumer.queue.set_flow(consumer, broker::Flow { limit: self.limit + self.given_back, asks })
            }
            Origin::Management(_) if asks.is_some() => self.answered(0),
            Origin::Management(_) => {}
        }
    }

    fn send_flow(&mut self, flow: Flow<'_>, windows: &mut Windows, output: &mut Output) {
        let active = |is_active: bool| OwnMap::new(|entries| _ = entries.symbol("rabbitmq:active").put(is_active));
        let properties = self.is_active.take().map(active);
        let flow = Flow {
            handle: Some(self.handle),
            delivery_count: Some(self.delivery_count()),
            link_credit: Some(self.credit()),
            properties: properties.as_ref().and_then(OwnMap::get),
            ..flow
        };
        windows.send_flow(flow, output);
    }

    pub fn report(&self, record: &mut OutgoingLinkRecord) {
        (record.delivery_count, record.credit) = (self.delivery_count(), self.credit());
    }
}
