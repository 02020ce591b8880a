//! A proxy's consumers. The queue's node keeps to each one's prefetch count and to a window of bytes. The limits of
//! its channel and its connection are kept here.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::{Asked, ConsumerKey, Proxy, Subscription};
use crate::broker::queue::inbox::WINDOW;
use crate::broker::queue::{Consumer, Event, Queue};
use crate::exception::Exception;
use crate::message::{Millis, Value};
use crate::queue::{Delivery, QueueType, Settlement};

pub struct Attached {
    pub(super) consumer: Arc<Consumer>,
    /// When it came, until it has first been admitted.
    pub(super) asked: Option<Instant>,
    pub(super) paused: bool,
    /// Whether it is the single active consumer.
    pub(super) active: bool,
    waiting: VecDeque<Delivery>,
    /// Whether it is in the line of a gate.
    at_gate: bool,
    /// The weight that has been passed on, and not yet reported.
    credit: u64,
    /// Where it carries on in a stream.
    offset: Option<u64>,
}

impl Attached {
    fn new(consumer: Arc<Consumer>, asked: Option<Instant>) -> Self {
        Self {
            consumer,
            asked,
            paused: false,
            active: false,
            waiting: VecDeque::new(),
            at_gate: false,
            credit: 0,
            offset: None,
        }
    }

    /// One that this node served directly until now.
    pub(super) fn carrying_on(consumer: Arc<Consumer>, paused: bool, offset: Option<u64>) -> Self {
        Self { paused, offset, ..Self::new(consumer, None) }
    }

    /// Even a no-ack consumer's messages are acked, by this node, so that none is lost on the way here.
    pub(super) fn subscription(&self) -> Box<Subscription> {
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
        Box::new(Subscription { tag, session, channel, exclusive, prefetch, arguments })
    }

    pub(super) fn forget_visit(&mut self) {
        (self.waiting, self.credit, self.active) = (VecDeque::new(), 0, false);
    }

    fn leave_gates(&mut self) {
        if std::mem::take(&mut self.at_gate) {
            self.consumer.spec.channel_credit.forget(&self.consumer);
            self.consumer.spec.inbox.window.forget(&self.consumer);
        }
    }

    pub(super) fn refuse(&self, why: Exception) {
        self.consumer.spec.inbox.push(Event::Admitted(self.consumer.clone(), Err(why)));
    }

    pub(super) fn cancel(mut self) {
        self.leave_gates();
        self.consumer.spec.inbox.push(Event::Cancelled(self.consumer.clone()));
    }

    /// As much of the next delivery as the gates let through.
    fn next(&mut self) -> Option<Delivery> {
        let (consumer, spec) = (&self.consumer, &self.consumer.spec);
        let first = self.waiting.front_mut().filter(|_| !self.paused && !self.at_gate)?;
        let count = match spec.inbox.window.admits(consumer) {
            true if spec.no_ack => first.count(),
            true => (0..first.count()).take_while(|_| spec.channel_credit.admits_one(consumer)).count() as u64,
            false => 0,
        };
        self.at_gate = count < first.count();
        if self.at_gate { (count > 0).then(|| first.split_front(count)) } else { self.waiting.pop_front() }
    }
}

impl Proxy {
    pub fn consume(&mut self, queue: &Arc<Queue>, consumer: Arc<Consumer>) {
        let attached = Attached::new(consumer, Some(Instant::now()));
        self.send(Asked::Consume(attached.consumer.id, attached.subscription()));
        self.consumers.insert(attached.consumer.id, attached);
        self.attend(queue);
    }

    /// Each, and whether it is the single active one.
    pub fn consumers(&self) -> impl Iterator<Item = (&Arc<Consumer>, bool)> {
        self.consumers.values().map(|attached| (&attached.consumer, attached.active))
    }

    pub(super) fn admitted(&mut self, key: ConsumerKey, admission: Result<Option<u64>, Exception>) {
        match (self.consumers.get_mut(&key), admission) {
            (None, _) => {}
            (Some(attached), Ok(offset)) => {
                attached.offset = attached.offset.or(offset);
                if attached.asked.take().is_some() {
                    attached.consumer.spec.inbox.push(Event::Admitted(attached.consumer.clone(), Ok(())));
                }
            }
            (Some(_), Err(why)) => match self.consumers.remove(&key) {
                Some(attached) if attached.asked.is_some() => attached.refuse(why),
                // Another has taken its exclusive place while the queue moved.
                other => other.into_iter().for_each(Attached::cancel),
            },
        }
    }

    pub(super) fn deliver(&mut self, key: ConsumerKey, delivery: Delivery) {
        match self.consumers.get_mut(&key) {
            Some(attached) => attached.waiting.push_back(delivery),
            None => return self.send(Asked::Settle(vec![(None, delivery.span, Settlement::Unseen)])),
        }
        self.pass_on(key);
    }

    fn pass_on(&mut self, key: ConsumerKey) {
        let (Some(attached), mut acks) = (self.consumers.get_mut(&key), Vec::new()) else { return };
        while let Some(delivery) = attached.next() {
            let consumer = &attached.consumer;
            attached.credit += delivery.weight();
            attached.offset = (consumer.queue.kind == QueueType::Stream).then_some(delivery.span.ids.end);
            acks.extend(consumer.spec.no_ack.then(|| (Some(key), delivery.span.clone(), Settlement::Ack)));
            consumer.delivered.add(Millis::now(), delivery.count() as i64);
            consumer.spec.inbox.window.charge(delivery.weight());
            consumer.spec.inbox.push(Event::Deliver(consumer.clone(), delivery));
        }
        if attached.credit >= WINDOW / 4 {
            let credit = std::mem::take(&mut attached.credit);
            self.send(Asked::Credit(key, credit));
        }
        if !acks.is_empty() {
            self.send(Asked::Settle(acks));
        }
    }

    /// The consumer has left the line at a gate.
    pub fn resume(&mut self, key: ConsumerKey) {
        self.consumers.entry(key).and_modify(|attached| attached.at_gate = false);
        self.pass_on(key);
    }

    pub fn pause(&mut self, key: ConsumerKey) {
        if let Some(attached) = self.consumers.get_mut(&key) {
            attached.paused = true;
            attached.leave_gates();
            self.send(Asked::Pause(key));
        }
    }

    pub fn cancel(&mut self, key: ConsumerKey) {
        let Some(mut attached) = self.consumers.remove(&key) else { return };
        attached.leave_gates();
        self.send(Asked::Pause(key));
        self.send(Asked::Settle(
            attached.waiting.into_iter().map(|one| (Some(key), one.span, Settlement::Unseen)).collect(),
        ));
        self.send(Asked::Cancel(key));
    }
}
