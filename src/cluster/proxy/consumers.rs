//! A proxy's consumers. The queue's node keeps to each one's prefetch count or link credit, and to a window of bytes.
//! The limits of its channel and its connection are kept here.

use std::collections::VecDeque;
use std::sync::Arc;

use tokio::time::Instant;

use super::client::Proxy;
use super::{ConsumerKey, RequestKind, Subscription};
use crate::broker::{Consumer, Event, WINDOW};
use crate::exception::Exception;
use crate::message::{Millis, Value};
use crate::queue::{Delivery, FormerMember, LinkCredit, QueueType, Settlement};

pub struct ProxiedConsumer {
    pub(super) consumer: Arc<Consumer>,
    /// When it came, until it has first been admitted.
    pub(super) asked: Option<Instant>,
    pub(super) paused: bool,
    /// Whether it is the single active consumer.
    pub(super) active: bool,
    pub(super) waiting: VecDeque<Delivery>,
    /// Whether it waits for credit from its channel or its connection.
    pub(super) lacks_credit: bool,
    /// The weight that has been passed on, and not yet reported.
    credit: u64,
    /// Where it carries on in a stream.
    offset: Option<u64>,
    /// It counts what has been passed on, so the next session starts with the credit that the client knows of.
    pub(super) link_credit: Option<LinkCredit>,
    /// The answer to its flow, which is behind what is waiting.
    pub(super) answer: Option<u64>,
}

impl ProxiedConsumer {
    pub(super) fn new(consumer: Arc<Consumer>, asked: Option<Instant>) -> Self {
        Self {
            link_credit: consumer.spec.link_credit,
            answer: None,
            consumer,
            asked,
            paused: false,
            active: false,
            waiting: VecDeque::new(),
            lacks_credit: false,
            credit: 0,
            offset: None,
        }
    }

    /// One that this node served directly until now.
    pub(super) fn carrying_on(FormerMember { consumer, paused, offset, link_credit }: FormerMember<Consumer>) -> Self {
        let mut proxied = Self { paused, offset, link_credit, ..Self::new(consumer, None) };
        proxied.forget_session();
        proxied
    }

    /// Even a no-ack consumer's messages are acked, by this node, so that none is lost on the way here.
    pub(super) fn subscription(&self) -> RequestKind {
        let spec = &self.consumer.spec;
        let mut arguments = spec.arguments.clone();
        if let Some(offset) = self.offset {
            arguments.insert("x-stream-offset", Value::I64(offset as i64));
        }
        let shared = u16::try_from(spec.channel_credit.limit()).ok().filter(|&limit| limit > 0);
        let prefetch = match spec.prefetch {
            _ if spec.no_ack => 0,
            0 => shared.unwrap_or(0),
            own => own,
        };
        let (tag, session, channel, exclusive) = (spec.tag.clone(), spec.session, spec.channel, spec.exclusive);
        let subscription = Box::new(Subscription { tag, session, channel, exclusive, prefetch, arguments });
        match self.link_credit {
            Some(credit) => RequestKind::Attach(self.consumer.id, subscription, credit),
            None => RequestKind::Consume(self.consumer.id, subscription),
        }
    }

    pub(super) fn forget_session(&mut self) {
        (self.waiting, self.credit, self.active, self.answer) = (VecDeque::new(), 0, false, None);
        // It reads this node's copy, so nothing else would stop it, and the next leader may choose another.
        if self.consumer.membership.is_some() {
            self.consumer.tell_active(false);
        }
    }

    pub(super) fn set_active(&mut self, is_active: bool) {
        if std::mem::replace(&mut self.active, is_active) != is_active {
            self.consumer.tell_active(is_active);
        }
    }

    pub(super) fn stop_waiting(&mut self) {
        if std::mem::take(&mut self.lacks_credit) {
            self.consumer.spec.channel_credit.forget(&self.consumer);
            self.consumer.spec.inbox.window.forget(&self.consumer);
        }
    }

    pub(super) fn refuse(&self, why: Exception) {
        self.consumer.spec.inbox.push(Event::Admitted(self.consumer.clone(), Err(why)));
    }

    pub(super) fn cancel(mut self) {
        self.stop_waiting();
        self.consumer.spec.inbox.push(Event::Cancelled(self.consumer.clone()));
    }

    /// As much of the next delivery as its credit allows.
    fn next(&mut self) -> Option<Delivery> {
        let (consumer, spec) = (&self.consumer, &self.consumer.spec);
        let first = self.waiting.front_mut().filter(|_| !self.paused && !self.lacks_credit)?;
        let count = match spec.inbox.window.admits(consumer) {
            true if spec.no_ack => {
                if spec.channel_credit.admits(consumer) {
                    first.count()
                } else {
                    0
                }
            }
            true => (0..first.count()).take_while(|_| spec.channel_credit.admits_one(consumer)).count() as u64,
            false => 0,
        };
        self.lacks_credit = count < first.count();
        if self.lacks_credit { (count > 0).then(|| first.split_front(count)) } else { self.waiting.pop_front() }
    }
}

impl Proxy {
    pub(super) fn admitted(&mut self, key: ConsumerKey, admission: Result<Option<u64>, Exception>) {
        match (self.consumers.get_mut(&key), admission) {
            (None, _) => {}
            (Some(proxied), Ok(offset)) => {
                proxied.offset = proxied.offset.or(offset);
                if proxied.asked.take().is_some() {
                    proxied.consumer.spec.inbox.push(Event::Admitted(proxied.consumer.clone(), Ok(())));
                }
                proxied.consumer.tell_active(proxied.active);
            }
            (Some(_), Err(why)) => match self.consumers.remove(&key) {
                Some(proxied) if proxied.asked.is_some() => proxied.refuse(why),
                // Another has taken its exclusive place while the queue moved.
                other => other.into_iter().for_each(ProxiedConsumer::cancel),
            },
        }
    }

    pub(super) fn set_active(&mut self, active: Option<ConsumerKey>) {
        self.consumers.iter_mut().for_each(|(&key, proxied)| proxied.set_active(Some(key) == active));
    }

    pub(super) fn deliver(&mut self, key: ConsumerKey, delivery: Delivery) {
        match self.consumers.get_mut(&key) {
            Some(proxied) => proxied.waiting.push_back(delivery),
            None => return self.send(RequestKind::Settle(vec![(None, delivery.span, Settlement::Unseen)])),
        }
        self.pass_on(key);
    }

    pub(super) fn pass_on(&mut self, key: ConsumerKey) {
        let (Some(proxied), mut acks) = (self.consumers.get_mut(&key), Vec::new()) else { return };
        while let Some(delivery) = proxied.next() {
            let consumer = &proxied.consumer;
            proxied.credit += delivery.weight();
            proxied.link_credit.iter_mut().for_each(|credit| credit.taken += delivery.count());
            proxied.offset = (consumer.queue.kind == QueueType::Stream).then_some(delivery.span.ids.end);
            acks.extend(consumer.spec.no_ack.then(|| (Some(key), delivery.span.clone(), Settlement::Ack)));
            consumer.count_delivered(Millis::now(), delivery.count());
            consumer.spec.inbox.window.charge(delivery.weight());
            consumer.spec.inbox.push(Event::Deliver(consumer.clone(), delivery));
        }
        if let Some(available) = proxied.answer.take_if(|_| proxied.waiting.is_empty()) {
            proxied.link_credit.iter_mut().for_each(LinkCredit::answer);
            proxied.consumer.spec.inbox.push(Event::Answered(proxied.consumer.clone(), available));
        }
        if proxied.credit >= WINDOW / 4 {
            let credit = std::mem::take(&mut proxied.credit);
            self.send(RequestKind::Credit(key, credit));
        }
        if !acks.is_empty() {
            self.send(RequestKind::Settle(acks));
        }
    }
}
