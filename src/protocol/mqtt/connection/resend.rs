//! The retained messages that a persistent session still owes its client. No queue would bring them again.

use std::task::{Context, Poll};

use super::Connection;
use super::deliver::Waiting;
use crate::protocol::mqtt::identity::checksum;
use crate::protocol::mqtt::retained::Progress;

impl Connection {
    /// These go before any other delivery, which could take one of their packet ids.
    pub(super) fn resume_retained(&mut self) {
        self.waiting.extend(self.state.retained.iter().map(|sent| Waiting::Unacknowledged(sent.packet_id)));
        // Left in the stored session, a search would repeat its QoS 0 messages after a crash.
        self.unsaved |= !self.state.searches.is_empty();
        for search in std::mem::take(&mut self.state.searches) {
            if let Some(options) = self.subscriptions.get(&search.filter) {
                self.waiting.push_back(Waiting::Retained(search, options));
            }
        }
    }

    /// Leaves the unfinished searches to the next connection.
    pub(super) fn suspend_retained(&mut self) {
        for waiting in std::mem::take(&mut self.waiting) {
            if let Waiting::Retained(search, options) = waiting
                && options.qos > 0
                && self.state.lasting
            {
                self.state.searches.push(search);
            }
        }
    }

    /// A message that has been replaced or has expired is not sent. The subscription's queue has its successor.
    pub(super) fn resend_retained(&mut self, id: u16, context: &mut Context<'_>) -> Progress {
        let Some(sent) = self.state.retained.iter().find(|sent| sent.packet_id == id).cloned() else {
            return Progress::Done;
        };
        let Poll::Ready(page) = self.client.session.vhost.retained.poll_read(&sent.topic, context) else {
            return Progress::Stalled;
        };
        if let Some(entry) = page.as_ref().and_then(|page| page.iter().next())
            && checksum(&entry.message()) == sent.checksum
            && !self.send_one_retained(&entry, sent.options, Some(id), &mut Vec::new())
        {
            return Progress::Stalled;
        }
        self.give_up_if_unsent(id);
        Progress::Done
    }
}
