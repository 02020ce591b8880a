//! Turns what the queues have delivered into transfers, as far as the client's window allows.
//!
//! A message gets its delivery id only as it is sent, so that the ids have no gap when a link leaves some unsent.

use std::sync::Arc;

use bytes::Bytes;

use super::AmqpSession;
use super::settle::delivery_id;
use crate::broker::{Batch, Consumer, Delivery, Event, QueueType, Settlement};
use crate::client::Source;
use crate::message::Body;
use crate::protocol::amqp10::fault::{Fault, Scope};
use crate::protocol::amqp10::link::{Link, Role};
use crate::protocol::amqp10::outgoing::Outgoing;
use crate::protocol::amqp10::shared::Shared;
use crate::protocol::amqp10::windows::Windows;
use crate::protocol::driver::Output;
use crate::wire::amqp10::TransferStart;
use crate::wire::amqp10::condition::{MESSAGE_SIZE_EXCEEDED, RESOURCE_DELETED};

/// Below this a part of a shared body is copied all the same, which is cheaper than one more slice to write.
const WORTH_SHARING: usize = 16 * 1024;
/// About what a transfer adds to a stored message.
const FRAMING: usize = 64;

pub struct Unsent {
    handle: u32,
    content: Content,
}

enum Content {
    Messages(Arc<Consumer>, Delivery),
    Reply(Vec<u8>),
    Rest(Rest),
}

/// What is left of a message that takes several frames.
struct Rest {
    start: TransferStart,
    parts: [Bytes; 2],
}

impl Rest {
    /// Returns whether it has all been sent.
    fn send(&mut self, windows: &mut Windows, shared: &mut Shared) -> bool {
        while windows.may_send() {
            let left = self.parts[0].len() + self.parts[1].len();
            let mut size = left.min(shared.max_frame_size - TransferStart::SIZE);
            let is_last = size == left;
            shared.output.buffer().extend_from_slice(&self.start.encode(size, !is_last));
            for part in &mut self.parts {
                let piece = part.split_to(size.min(part.len()));
                size -= piece.len();
                append(Body::Shared(&piece), &mut shared.output);
            }
            windows.count_sent();
            if is_last {
                return true;
            }
        }
        false
    }
}

#[inline]
fn append(body: Body<'_>, output: &mut Output) {
    match body {
        Body::Shared(bytes) if bytes.len() >= WORTH_SHARING => output.share(bytes.clone()),
        _ => output.buffer().extend_from_slice(body.bytes()),
    }
}

fn give_back(consumer: &Arc<Consumer>, delivery: &Delivery, batch: &mut Batch) {
    let runs = delivery.in_flight(&consumer.queue, Some(consumer), false).filter(|_| !consumer.spec.no_ack);
    runs.for_each(|run| batch.settle(run, Settlement::Unseen));
}

impl Outgoing {
    #[inline]
    fn check_size(&self, size: usize) -> Result<(), Fault> {
        let Some(most) = self.max_message_size.filter(|&most| size as u64 > most) else { return Ok(()) };
        let text = format_args!("message size ({size} bytes) > maximum message size ({most} bytes)");
        Err(Scope::Link.fault(MESSAGE_SIZE_EXCEEDED, text))
    }
}

impl AmqpSession {
    /// Takes an event for a consumer whose link or session has gone.
    pub fn disown(event: Event, shared: &mut Shared) {
        if let Event::Deliver(consumer, delivery) = event {
            give_back(&consumer, &delivery, &mut shared.client.batch);
        }
    }

    /// A delivery joins the backlog, which the next [`Self::poll`] sends.
    pub fn take_event(&mut self, event: Event, shared: &mut Shared) -> Result<(), Fault> {
        let link = self.handles.get(&event.consumer().id).and_then(|handle| self.links.get_mut(handle));
        let Some(Link { role: Role::Outgoing(link), .. }) = link else {
            Self::disown(event, shared);
            return Ok(());
        };
        let (handle, mut taken) = (link.handle, Ok(()));
        match event {
            Event::Deliver(consumer, delivery) => {
                link.received += delivery.count();
                self.backlog.push_back(Unsent { handle, content: Content::Messages(consumer, delivery) });
            }
            Event::Answered(_, available) => link.answered(available),
            Event::Active(_, is_active) => link.is_active = Some(is_active),
            Event::TimeoutChanged(_) => self.subscriber.timeout_changed(&mut shared.client),
            Event::Admitted(_, admission) => taken = self.admitted(handle, admission, shared),
            Event::Cancelled(consumer) => {
                taken = Err(Scope::Link.fault(RESOURCE_DELETED, format_args!("{} is gone", consumer.queue.resource())))
            }
        }
        self.touch(handle);
        taken.or_else(|fault| self.fail_link(handle, fault, shared))
    }

    pub(super) fn push_reply(&mut self, handle: u32, reply: Vec<u8>) {
        if let Some(Link { role: Role::Outgoing(link), .. }) = self.links.get_mut(&handle) {
            link.received += 1;
            self.backlog.push_back(Unsent { handle, content: Content::Reply(reply) });
        }
    }

    /// Gives back what is unsent of the links with the `chosen` handles.
    pub(super) fn drop_backlog(&mut self, chosen: impl Fn(u32) -> bool, shared: &mut Shared) {
        for unsent in std::mem::take(&mut self.backlog) {
            match &unsent.content {
                _ if !chosen(unsent.handle) => self.backlog.push_back(unsent),
                Content::Messages(consumer, delivery) => give_back(consumer, delivery, &mut shared.client.batch),
                Content::Reply(_) | Content::Rest(_) => {}
            }
        }
    }

    /// Returns whether anything has left the backlog.
    pub(super) fn send_backlog(&mut self, shared: &mut Shared) -> Result<bool, Fault> {
        let advanced = self.windows.may_send() && !self.backlog.is_empty();
        if advanced {
            shared.output.reserve(self.backlog.iter().map(Unsent::output_size).sum());
        }
        let before = shared.output.len();
        while let Some(Unsent { handle, content }) = self.backlog.pop_front_if(|_| self.windows.may_send()) {
            self.touch(handle);
            self.send(handle, content, shared).or_else(|fault| self.fail_link(handle, fault, shared))?;
        }
        shared.client.count_unwritten(0, shared.output.len() - before);
        // That bounds the backlog, and leaves the connection's window to its other sessions.
        self.subscriber.hold(!self.windows.may_send());
        Ok(advanced)
    }

    /// What does not fit the window goes back to the front of the backlog.
    fn send(&mut self, handle: u32, content: Content, shared: &mut Shared) -> Result<(), Fault> {
        let Some(Link { role: Role::Outgoing(link), ending, .. }) = self.links.get_mut(&handle) else { return Ok(()) };
        let mut rest = match content {
            Content::Messages(consumer, delivery) if ending.is_some() && !consumer.spec.no_ack => {
                give_back(&consumer, &delivery, &mut shared.client.batch);
                return Ok(());
            }
            Content::Messages(consumer, delivery) => return self.send_messages(handle, consumer, delivery, shared),
            Content::Rest(rest) => rest,
            Content::Reply(reply) => {
                link.check_size(reply.len())?;
                let (channel, delivery_id) = (self.open.number(), delivery_id(self.open.next_tag()));
                self.open.skip_tag();
                link.sent += 1;
                Rest {
                    start: TransferStart { channel, handle, delivery_id, settled: true },
                    parts: [reply.into(), Bytes::new()],
                }
            }
        };
        match rest.send(&mut self.windows, shared) {
            true => link.done += 1,
            false => self.backlog.push_front(Unsent { handle, content: Content::Rest(rest) }),
        }
        Ok(())
    }

    fn send_messages(
        &mut self,
        handle: u32,
        consumer: Arc<Consumer>,
        mut delivery: Delivery,
        shared: &mut Shared,
    ) -> Result<(), Fault> {
        let Some(Link { role: Role::Outgoing(link), .. }) = self.links.get_mut(&handle) else { return Ok(()) };
        // After the client has taken credit back. What cannot return to its queue is sent as if it had been on its way.
        let can_return = !consumer.spec.no_ack && consumer.queue.kind != QueueType::Stream;
        let most = if can_return { link.credit() as usize } else { usize::MAX };
        if most == 0 {
            (link.given_back, link.done) = (link.given_back + delivery.count(), link.done + delivery.count());
            give_back(&consumer, &delivery, &mut shared.client.batch);
            return Ok(());
        }
        let (first_tag, channel, settled) = (self.open.next_tag(), self.open.number(), link.sends_settled);
        let (mut count, mut rest, mut fits) = (0, None, Ok(()));
        for entry in delivery.entries.iter().take(most) {
            let start = TransferStart { channel, handle, delivery_id: delivery_id(first_tag + count), settled };
            let out = shared.output.buffer();
            let at = out.len();
            out.extend_from_slice(&[0; TransferStart::SIZE]);
            let body = entry.message().write_amqp10(&delivery.facts(&entry), out);
            let size = out.len() - at - TransferStart::SIZE + body.bytes().len();
            fits = link.check_size(size);
            if fits.is_err() {
                out.truncate(at);
                break;
            }
            count += 1;
            if TransferStart::SIZE + size > shared.max_frame_size {
                let head = Bytes::copy_from_slice(&out[at + TransferStart::SIZE..]);
                out.truncate(at);
                rest = Some(Rest { start, parts: [head, body.to_bytes()] });
                break;
            }
            out[at..at + TransferStart::SIZE].copy_from_slice(&start.encode(size, false));
            append(body, &mut shared.output);
            self.windows.count_sent();
            if !self.windows.may_send() {
                break;
            }
        }
        (link.sent, link.done) = (link.sent + count, link.done + count - u64::from(rest.is_some()));
        let is_whole = count == delivery.count();
        if count > 0 {
            let front = (!is_whole).then(|| delivery.split_front(count));
            let (source, sent) = (Source::consumer(&consumer), front.as_ref().unwrap_or(&delivery));
            self.subscriber.deliver(&mut shared.client, &mut self.open, source, sent);
        }
        if settled && !consumer.spec.no_ack {
            let acks = (first_tag..first_tag + count, Settlement::Ack);
            self.subscriber.settle_range(&mut self.open, acks, &mut shared.client.batch, |_| {});
        }
        // A direct reply that is too large has no queue to go back to.
        if !is_whole && (fits.is_ok() || !consumer.spec.no_ack) {
            self.backlog.push_front(Unsent { handle, content: Content::Messages(consumer, delivery) });
        }
        if let Some(rest) = rest {
            self.backlog.push_front(Unsent { handle, content: Content::Rest(rest) });
        }
        fits
    }
}

impl Unsent {
    /// About how much of the output's buffer it takes.
    fn output_size(&self) -> usize {
        match &self.content {
            Content::Messages(_, delivery) => delivery.entries.parts()[0].len() + delivery.count() as usize * FRAMING,
            Content::Reply(_) | Content::Rest(_) => 0,
        }
    }
}
