//! How channels and connections end, and give back what they hold.

use super::{Connection, Phase};
use crate::protocol::amqp::fault::Fault;

impl Connection {
    pub(super) fn fail(&mut self, number: u16, fault: &Fault) {
        if !fault.exception.code.is_soft() {
            return self.close(fault);
        }
        tracing::warn!(peer = %self.link.client.peer, channel = number, reason = %fault.exception, "closing a channel");
        self.shut_channel(number);
        self.link.output.method(number, fault.close_method(number, &mut String::new()));
    }

    /// The node is stopping, or an operator wants this connection closed.
    pub fn dismiss(&mut self) {
        self.close(&self.link.presence.connection.close_reason().into());
    }

    /// Closes the connection from the broker's side.
    pub(super) fn close(&mut self, fault: &Fault) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.link.client.peer, reason = %fault.exception, "closing a connection");
            self.shut();
            self.link.output.method(0, fault.close_method(0, &mut String::new()));
            self.phase = Phase::Closing;
        }
    }

    /// The socket is of no more use.
    pub fn lost(&mut self, reason: &std::io::Error) {
        if self.phase == Phase::Open {
            tracing::warn!(peer = %self.link.client.peer, %reason, "connection lost");
            self.shut();
            self.phase = Phase::Ended;
        }
    }

    pub(super) fn shut_channel(&mut self, number: u16) {
        self.flush();
        self.channels.get(&number).inspect(|channel| channel.pause_consumers());
        self.deliver();
        if let Some(channel) = self.channels.get_mut(&number) {
            channel.shut(&self.link);
        }
    }

    /// Gives back all that the connection holds.
    pub(super) fn shut(&mut self) {
        self.flush();
        // All at once, or one channel's messages would be requeued to the next.
        self.channels.values().for_each(|channel| channel.pause_consumers());
        self.deliver();
        std::mem::take(&mut self.channels).into_values().for_each(|mut channel| channel.shut(&self.link));
        self.link.session.close();
        self.link.presence.leave();
        self.link.inbox.take();
        (self.waiting, self.held, self.held_bytes, self.ack_deadline) = Default::default();
    }
}
