//! What the channels of one connection share.

use std::sync::Arc;

use super::Settings;
use super::output::Output;
use super::quota::Quota;
use crate::broker::{Batch, Inbox};
use crate::client::{Client, Presence, Session};
use crate::exception::{Exception, ReplyCode};
use crate::message::Millis;

pub struct Link {
    pub session: Arc<Session>,
    pub client: Arc<Client>,
    pub presence: Presence,
    pub settings: Arc<Settings>,
    pub output: Output,
    pub inbox: Arc<Inbox>,
    /// The publishes and settlements of the read in hand, and the channels that they came on.
    pub batch: Batch,
    pub batched_channels: Vec<u16>,
    /// For half-received messages and open transactions.
    pub memory: Quota,
    warned_of_trimming: bool,
}

impl Link {
    pub fn new(session: Session, presence: Presence, settings: Arc<Settings>) -> Self {
        let client = presence.connection.client.clone();
        let (mut output, (inbox, batch, batched_channels)) = (Output::new(client.frame_max), Default::default());
        output.whole_headers = client.can(Client::WHOLE_HEADERS);
        let memory = Quota::new(settings.max_connection_memory);
        Self {
            session: Arc::new(session),
            client,
            presence,
            settings,
            output,
            inbox,
            batch,
            batched_channels,
            memory,
            warned_of_trimming: false,
        }
    }

    /// A message has gone out without some of its headers. It comes from `queue`, or else is a return.
    #[cold]
    pub fn report_trimming(&mut self, queue: Option<&str>) {
        self.session.broker.churn.headers_trimmed.add(Millis::now(), 1);
        if !std::mem::replace(&mut self.warned_of_trimming, true) {
            let (peer, frame_max, vhost) = (self.client.peer, self.client.frame_max, &self.session.vhost.name);
            tracing::warn!(%peer, frame_max, vhost, queue, "leaving out headers that do not fit in frame_max");
        }
    }

    pub fn out_of_memory(&self) -> Exception {
        ReplyCode::PreconditionFailed.because(format_args!(
            "this connection's unfinished messages and transactions are larger than configured max size {}",
            self.memory.limit
        ))
    }
}
