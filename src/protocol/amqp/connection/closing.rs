//! How channels and connections end, and give back what they hold.

use std::fmt::Display;

use super::Connection;
use crate::protocol::amqp::fault::Fault;
use crate::protocol::driver::Phase;

impl Connection {
    pub(super) fn fail(&mut self, number: u16, fault: &Fault) {
        if !fault.exception.code.is_soft() {
            return self.close(fault);
        }
        tracing::warn!(peer = %self.link.client.info().peer, channel = number, reason = %fault.exception, "closing a channel");
        self.shut_channel(number);
        self.link.output.method(number, fault.close_method(number, &mut String::new()));
    }

    /// Closes the connection from the broker's side.
    pub(super) fn close(&mut self, fault: &Fault) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.link.client.info().peer, reason = %fault.exception, "closing a connection");
            self.link.client.note_end(&fault.exception);
            self.shut();
            self.link.output.method(0, fault.close_method(0, &mut String::new()));
            self.phase = Phase::Closing;
        }
    }

    /// The client has gone without a close.
    pub(super) fn lose(&mut self, reason: &dyn Display, next: Phase) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.link.client.info().peer, %reason, "connection lost");
            self.link.client.note_end(reason);
            self.shut();
        }
        self.phase = next;
    }

    pub(super) fn shut_channel(&mut self, number: u16) {
        self.flush();
        self.channels.get(&number).inspect(|channel| channel.subscriber.pause());
        self.deliver();
        if let Some(channel) = self.channels.get_mut(&number) {
            channel.shut(&mut self.link);
        }
    }

    /// Gives back all that the connection holds.
    pub(super) fn shut(&mut self) {
        self.flush();
        self.channels.values().for_each(|channel| channel.subscriber.pause());
        self.deliver();
        std::mem::take(&mut self.channels).into_values().for_each(|mut channel| channel.shut(&mut self.link));
        self.link.client.close();
        self.renewal = None;
        self.waiting.clear();
        self.held.clear();
        self.held_bytes = 0;
    }
}
