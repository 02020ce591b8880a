//! A session: its windows, its links, and the deliveries that await the client's outcome.

mod attach;
mod detach;
mod receive;
mod send;
mod settle;

use std::collections::VecDeque;
use std::ops::Range;
use std::task::Context;

use super::fault::{Fault, Scope};
use super::incoming::Sink;
use super::link::{Link, Role};
use super::outgoing::Grant;
use super::shared::Shared;
use super::windows::Windows;
use crate::broker::{Outcome, REPLY_TO};
use crate::client::{ChannelReport, OpenChannel, Subscriber};
use crate::wire::amqp10::condition::UNATTACHED_HANDLE;
use crate::wire::amqp10::{Begin, Flow};
use send::Unsent;

/// Links have the client's handles at both ends, as the session has its channel.
pub struct AmqpSession {
    open: OpenChannel,
    pub(super) subscriber: Subscriber,
    windows: Windows,
    handle_max: u32,
    links: foldhash::HashMap<u32, Link>,
    /// The handle of each consumer's link, by the consumer's id.
    handles: foldhash::HashMap<u64, u32>,
    /// The links that have changed or that wait for something, in any order and perhaps repeated.
    busy: Vec<u32>,
    /// What waits for the client's window.
    backlog: VecDeque<Unsent>,
    /// The tags that the client has accepted one after another, which are settled as one.
    accepted: Range<u64>,
}

fn unattached(handle: u32) -> Fault {
    Scope::Session.fault(UNATTACHED_HANDLE, format_args!("no link has the handle {handle}"))
}

impl AmqpSession {
    /// Answers the client's `begin`.
    pub fn begin(open: OpenChannel, begin: Begin, max_links: u16, shared: &mut Shared) -> Self {
        let handle_max = begin.handle_max.unwrap_or(u32::MAX).min(u32::from(max_links) - 1);
        open.report_session(|record| record.handle_max = handle_max);
        Self {
            windows: Windows::begin(open.number(), begin, handle_max, &mut shared.output),
            open,
            subscriber: Subscriber::default(),
            handle_max,
            links: Default::default(),
            handles: Default::default(),
            busy: Vec::new(),
            backlog: VecDeque::new(),
            accepted: 0..0,
        }
    }

    /// Those that its links need a permission to read.
    pub fn queues(&self) -> impl Iterator<Item = &str> {
        let names = self.subscriber.consumers().iter().map(|consumer| consumer.queue.spec.name.as_str());
        names.filter(|name| !name.starts_with(REPLY_TO))
    }

    /// Has the link looked at in the next [`Self::poll`].
    #[inline]
    pub fn touch(&mut self, handle: u32) {
        if self.busy.last() != Some(&handle) {
            self.busy.push(handle);
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.busy.is_empty()
    }

    /// A link's part is acted on in the next [`Self::poll`], so that one read costs its queue one turn.
    pub fn flow(&mut self, flow: &Flow<'_>, shared: &mut Shared) -> Result<(), Fault> {
        self.windows.take_flow(flow)?;
        let Some(handle) = flow.handle else {
            if flow.echo {
                self.windows.send_flow(Flow::default(), &mut shared.output);
            }
            return Ok(());
        };
        match &mut self.links.get_mut(&handle).ok_or_else(|| unattached(handle))?.role {
            Role::Resolving(link) => link.grant = Some(Grant::new(flow, link.grant)),
            Role::Outgoing(link) => link.grant = Some(Grant::new(flow, link.grant)),
            Role::Incoming(link) => link.take_flow(flow),
            Role::Detached => {}
        }
        self.touch(handle);
        Ok(())
    }

    /// The connection's batch has gone to the queues.
    pub fn flushed(&mut self, outcome: &Outcome, shared: &Shared) {
        for handle in &self.busy {
            if let Some(Link { role: Role::Incoming(link), .. }) = self.links.get_mut(handle) {
                link.outcomes.flushed(outcome, shared);
            }
        }
    }

    /// The part of the work that needs no input and may publish. Returns whether anything happened.
    pub fn take_held(&mut self, shared: &mut Shared, context: &mut Context<'_>) -> Result<bool, Fault> {
        let mut advanced = false;
        for index in 0..self.busy.len() {
            let handle = self.busy[index];
            if let Some(Link { role: Role::Incoming(link), .. }) = self.links.get_mut(&handle) {
                let taken = link.take_held(&mut self.open, shared, context);
                advanced |= taken.or_else(|fault| self.fail_link(handle, fault, shared).map(|()| true))?;
            }
        }
        Ok(advanced)
    }

    /// The rest of that work. The batch has been flushed and the inbox emptied.
    pub fn poll(&mut self, shared: &mut Shared, context: &mut Context<'_>) -> Result<bool, Fault> {
        self.busy.sort_unstable();
        self.busy.dedup();
        let (mut advanced, mut unconfirmed, mut is_holding) = (false, 0, false);
        for handle in std::mem::take(&mut self.busy) {
            let polled = self.poll_link(handle, shared, context);
            advanced |= polled.or_else(|fault| self.fail_link(handle, fault, shared).map(|()| true))?;
            let Some(link) = self.links.get(&handle) else { continue };
            let waits = match &link.role {
                Role::Resolving(_) => true,
                Role::Incoming(link) => {
                    self.open.report_session(|record| {
                        record.incoming_mut(handle).into_iter().for_each(|one| link.report(one))
                    });
                    (unconfirmed, is_holding) =
                        (unconfirmed + link.outcomes.unconfirmed, is_holding || link.is_holding());
                    let has_requests = matches!(&link.sink, Sink::Management(requests) if requests.count() > 0);
                    link.outcomes.unconfirmed > 0 || link.is_holding() || has_requests
                }
                Role::Outgoing(link) => {
                    self.open.report_session(|record| {
                        record.outgoing_mut(handle).into_iter().for_each(|one| link.report(one))
                    });
                    false
                }
                Role::Detached => false,
            };
            if waits || link.ending.is_some() {
                self.touch(handle);
            }
        }
        advanced |= self.send_backlog(shared)?;
        self.windows.review(is_holding && shared.client.throttle.blocked_by().is_some(), &mut shared.output);
        self.open.report(ChannelReport { unconfirmed, confirm: true, ..ChannelReport::default() });
        self.open.report_session(|record| self.windows.report(record));
        Ok(advanced)
    }

    fn poll_link(&mut self, handle: u32, shared: &mut Shared, context: &mut Context<'_>) -> Result<bool, Fault> {
        let mut advanced = self.poll_attach(handle, shared, context)?;
        let Some(Link { role, ending, unanswered, .. }) = self.links.get_mut(&handle) else { return Ok(advanced) };
        match role {
            Role::Incoming(link) => advanced |= link.outcomes.poll(&mut self.open, &mut shared.output, context),
            Role::Outgoing(link) if ending.is_none() && unanswered.is_none() => {
                advanced |= link.advance(&mut self.windows, &mut shared.output)
            }
            Role::Outgoing(_) | Role::Resolving(_) | Role::Detached => {}
        }
        if ending.is_some() {
            return Ok(self.poll_detach(handle, shared) || advanced);
        }
        Ok(self.poll_incoming(handle, shared, context)? || advanced)
    }
}
