//! What the channels of one connection share.

use super::Settings;
use super::output::Output;
use crate::client::{Client, OpenConnection};
use crate::message::Millis;

pub struct Link {
    pub client: OpenConnection,
    pub frame_max: u32,
    pub max_message_size: usize,
    pub output: Output,
    /// Whether AMQP 1.0 messages pass [unconverted](super::unconverted).
    pub carries_amqp10: bool,
    /// The channels that have something in the connection's batch.
    pub batched_channels: Vec<u16>,
    warned_of_trimming: bool,
}

impl Link {
    pub fn new(client: OpenConnection, settings: &Settings) -> Self {
        let frame_max = client.info().frame_max;
        let mut output = Output::new(frame_max);
        output.whole_headers = client.info().can(Client::WHOLE_HEADERS);
        Self {
            // Such a message's head cannot be trimmed.
            carries_amqp10: output.whole_headers && client.info().can(Client::AMQP10_MESSAGES),
            client,
            frame_max,
            max_message_size: settings.max_message_size,
            output,
            batched_channels: Vec::new(),
            warned_of_trimming: false,
        }
    }

    /// A message has gone out without some of its headers. It comes from `queue`, or else is a return.
    #[cold]
    pub fn report_trimming(&mut self, queue: Option<&str>) {
        let session = &self.client.session;
        session.broker.churn.headers_trimmed.add(Millis::now(), 1);
        if !std::mem::replace(&mut self.warned_of_trimming, true) {
            let (peer, frame_max, vhost) = (self.client.info().peer, self.frame_max, &session.vhost.name);
            tracing::warn!(%peer, frame_max, vhost, queue, "leaving out headers that do not fit in frame_max");
        }
    }
}
