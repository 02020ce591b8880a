//! How links and sessions end, and give back what they hold.

use super::{AmqpSession, unattached};
use crate::broker::Settlement;
use crate::protocol::amqp10::fault::{Fault, Scope};
use crate::protocol::amqp10::link::{Ending, Link, Role};
use crate::protocol::amqp10::shared::Shared;
use crate::wire::amqp10::Detach;

impl Link {
    /// Whether it holds messages that the client takes for sent, and that would be lost with it.
    fn holds_settled(&self) -> bool {
        matches!(&self.role, Role::Incoming(link) if link.holds_settled())
    }
}

impl AmqpSession {
    /// Returns false if the connection must pause, and offer the frame again.
    pub fn detach(&mut self, &Detach { handle, closed, .. }: &Detach<'_>, shared: &mut Shared) -> Result<bool, Fault> {
        match self.links.get(&handle).ok_or_else(|| unattached(handle))? {
            link if link.holds_settled() => return Ok(false),
            Link { role: Role::Detached, ending: None, .. } => _ = self.links.remove(&handle),
            _ => self.begin_ending(handle, shared, |ending| ending.by_client = Some(closed)),
        }
        Ok(true)
    }

    /// Ends the link. A fault that ends more than that is handed back.
    pub(super) fn fail_link(&mut self, handle: u32, fault: Fault, shared: &mut Shared) -> Result<(), Fault> {
        if fault.scope != Scope::Link {
            return Err(fault);
        }
        let (peer, channel) = (shared.client.info().peer, self.open.number());
        self.begin_ending(handle, shared, |ending| {
            if ending.fault.is_none() {
                tracing::warn!(%peer, channel, handle, reason = %fault, "detaching a link");
                ending.fault = Some(fault);
            }
        });
        Ok(())
    }

    fn begin_ending(&mut self, handle: u32, shared: &mut Shared, note: impl FnOnce(&mut Ending)) {
        let Some(link) = self.links.get_mut(&handle) else { return };
        note(link.ending.get_or_insert_default());
        match &mut link.role {
            Role::Incoming(link) => link.drop_held(shared),
            Role::Outgoing(link) => link.consumer().into_iter().for_each(|consumer| consumer.queue.pause(consumer)),
            Role::Resolving(_) | Role::Detached => {}
        }
        self.touch(handle);
    }

    /// Detaches an ending link, once its messages have their outcomes. Returns whether anything happened.
    pub(super) fn poll_detach(&mut self, handle: u32, shared: &mut Shared) -> bool {
        let Some(link @ Link { ending: Some(_), .. }) = self.links.get_mut(&handle) else { return false };
        match (&link.role, &mut link.ending) {
            (Role::Incoming(link), _) if link.outcomes.unconfirmed > 0 => return false,
            // What is still in the inbox must go back first, so that the next consumer has all in their order.
            (Role::Outgoing(_), Some(Ending { is_quiet: is_quiet @ false, .. })) => {
                *is_quiet = true;
                return true;
            }
            _ => {}
        }
        let Ending { fault, by_client, .. } = link.ending.take().unwrap_or_default();
        let (role, temporary) = (std::mem::replace(&mut link.role, Role::Detached), link.temporary.take());
        if let Some(replies) = link.unanswered.take() {
            shared.output.buffer().extend_from_slice(&replies.refusal);
        }
        if let Role::Outgoing(link) = role {
            self.drop_backlog(|other| other == handle, shared);
            if let Some(consumer) = link.consumer() {
                self.handles.remove(&consumer.id);
                // As in RabbitMQ, a delivery has not failed just because its consumer has said goodbye.
                let settlement = if fault.is_none() { Settlement::Return } else { Settlement::Requeue };
                self.subscriber.close_one(&mut shared.client, &mut self.open, consumer, settlement);
            }
        }
        drop(temporary);
        self.open.report_session(|record| record.remove(handle));
        let (closed, error) = (by_client.unwrap_or(true) || fault.is_some(), fault.as_ref().map(Fault::error));
        Detach { handle, closed, error }.encode_frame(self.open.number(), &[], shared.output.buffer());
        if by_client.is_some() {
            self.links.remove(&handle);
        }
        true
    }

    /// Whether an `end` or a `close` must wait for what the client has sent before it.
    pub fn is_unfinished(&self) -> bool {
        let mut busy = self.busy.iter().filter_map(|handle| self.links.get(handle));
        busy.any(|link| link.holds_settled() || link.ending.as_ref().is_some_and(|ending| ending.by_client.is_some()))
    }

    /// Detaches a link whose delivery has waited too long for its outcome.
    pub fn check_ack_timeout(&mut self, shared: &mut Shared) {
        let Some(overdue) = self.subscriber.find_overdue(&mut shared.client, &self.open) else { return };
        if let Some(&handle) = overdue.consumer.and_then(|consumer| self.handles.get(&consumer.id)) {
            _ = self.fail_link(handle, overdue.exception.into(), shared);
        }
        self.subscriber.timeout_changed(&mut shared.client);
    }

    /// The first step of ending the session. The inbox is emptied next.
    pub fn pause(&self) {
        self.subscriber.pause();
    }

    /// The last step. The connection's batch must hold no publish.
    pub fn close(mut self, shared: &mut Shared) {
        self.drop_backlog(|_| true, shared);
        self.subscriber.close(&mut shared.client, &mut self.open);
        for link in self.links.values_mut() {
            if let Role::Incoming(link) = &mut link.role {
                link.drop_held(shared);
            }
        }
        self.open.report(Default::default());
        shared.client.close_channel(self.open.number());
    }
}
