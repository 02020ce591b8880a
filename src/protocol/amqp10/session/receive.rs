//! Gives the client's transfers to their links, and management requests their replies.

use std::task::Context;

use super::{AmqpSession, unattached};
use crate::protocol::amqp10::fault::{Fault, Scope};
use crate::protocol::amqp10::incoming::Sink;
use crate::protocol::amqp10::link::{Link, Role};
use crate::protocol::amqp10::outgoing::Origin;
use crate::protocol::amqp10::shared::Shared;
use crate::wire::amqp10::Transfer;
use crate::wire::amqp10::condition::{PRECONDITION_FAILED, RESOURCE_DELETED, TRANSFER_LIMIT_EXCEEDED};

/// During an alarm a connection is still read, so that its consumers can bring the alarm to an end, until its links
/// hold this much that was sent before the client saw its window shut.
const MAX_HELD: usize = 2 << 20;

impl AmqpSession {
    /// `body` is the frame's. Returns false if the connection must pause, and offer it again.
    #[inline]
    pub fn transfer(
        &mut self,
        transfer: &Transfer<'_>,
        (body, payload): (&[u8], &[u8]),
        shared: &mut Shared,
    ) -> Result<bool, Fault> {
        let handle = transfer.handle;
        let Link { role, ending, .. } = self.links.get_mut(&handle).ok_or_else(|| unattached(handle))?;
        let taken = match role {
            Role::Incoming(link) if ending.is_none() => {
                let throttle = &mut shared.client.throttle;
                let must_wait = link.is_holding() || link.awaits_publish() && !throttle.admits_publish();
                if must_wait && (shared.held_bytes > MAX_HELD || !link.is_holding() && throttle.blocked_by().is_none())
                {
                    return Ok(false);
                }
                self.windows.count_received()?;
                if must_wait {
                    link.hold(body, transfer.settled, shared);
                    Ok(())
                } else {
                    link.transfer(transfer, payload, &mut self.open, shared)
                }
            }
            Role::Incoming(_) | Role::Detached => self.windows.count_received(),
            Role::Resolving(_) | Role::Outgoing(_) => {
                self.windows.count_received()?;
                Err(Scope::Link.fault(TRANSFER_LIMIT_EXCEEDED, "a transfer on a link that has been given no credit"))
            }
        };
        self.touch(handle);
        taken.or_else(|fault| self.fail_link(handle, fault, shared)).map(|()| true)
    }

    /// Returns whether a request has been answered.
    pub(super) fn poll_incoming(
        &mut self,
        handle: u32,
        shared: &mut Shared,
        context: &mut Context<'_>,
    ) -> Result<bool, Fault> {
        let has_answered = self.poll_requests(handle, shared, context)?;
        if let Some(Link { role: Role::Incoming(link), .. }) = self.links.get_mut(&handle) {
            if link.deletion.as_ref().is_some_and(|deletion| deletion.token().is_cancelled()) {
                return Err(Scope::Link.fault(RESOURCE_DELETED, "the link's queue has been deleted"));
            }
            link.grant_credit(&mut self.windows, &mut shared.output);
        }
        Ok(has_answered)
    }

    fn poll_requests(&mut self, handle: u32, shared: &mut Shared, context: &mut Context<'_>) -> Result<bool, Fault> {
        let Some(Link { role: Role::Incoming(link), .. }) = self.links.get(&handle) else { return Ok(false) };
        let name = match &link.sink {
            Sink::Management(requests) if requests.count() > 0 => &requests.name,
            _ => return Ok(false),
        };
        let other_half = self.links.values().find_map(|link| match &link.role {
            Role::Outgoing(link) if matches!(&link.origin, Origin::Management(same) if same == name) => Some(link),
            _ => None,
        });
        let half_open =
            || Scope::Link.fault(PRECONDITION_FAILED, "a request on a management link pair that is half open");
        let (replies, may_begin) = other_half
            .map(|link| (link.handle, link.credit() > 0 && link.done == link.received))
            .ok_or_else(half_open)?;
        let Some(Link { role: Role::Incoming(link), .. }) = self.links.get_mut(&handle) else { return Ok(false) };
        let Sink::Management(requests) = &mut link.sink else { return Ok(false) };
        let Some(reply) = requests.poll(&shared.client, may_begin, context) else { return Ok(false) };
        shared.may_have_renewed |= shared.client.session.is_renewable();
        self.push_reply(replies, reply?);
        Ok(true)
    }
}
