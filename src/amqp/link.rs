//! What the channels of one connection share.

use std::net::SocketAddr;
use std::sync::Arc;

use super::Settings;
use super::output::Output;
use super::quota::{Quota, Share};
use crate::broker::{Batch, Exception, Inbox, ReplyCode, Session};
use crate::message::{Table, Value};

/// What the client said about itself, and what was agreed with it.
pub struct Client {
    pub peer: SocketAddr,
    pub properties: Table,
    pub channel_max: u16,
    pub frame_max: u32,
    /// In seconds; 0 for none.
    pub heartbeat: u16,
}

impl Client {
    pub fn new(peer: SocketAddr, properties: Table) -> Self {
        Self { peer, properties, channel_max: 0, frame_max: 0, heartbeat: 0 }
    }

    pub fn can(&self, capability: &str) -> bool {
        let capabilities = self.properties.get("capabilities").and_then(Value::as_table);
        capabilities.and_then(|all| all.get(capability)) == Some(&Value::Bool(true))
    }

    /// The name that the application gave its connection.
    pub fn name(&self) -> Option<&str> {
        self.properties.get("connection_name")?.as_str()
    }
}

pub struct Link {
    pub session: Session,
    pub client: Client,
    pub settings: Arc<Settings>,
    pub output: Output,
    pub inbox: Arc<Inbox>,
    /// The publishes and verdicts of the read in hand, and the channels that they came on.
    pub batch: Batch,
    pub batched_channels: Vec<u16>,
    /// For half-received messages and open transactions.
    pub memory: Quota,
    /// This connection's place among the node's.
    _place: Share,
}

impl Link {
    pub fn new(session: Session, client: Client, settings: Arc<Settings>, place: Share) -> Self {
        let (output, (inbox, batch, batched_channels)) = (Output::new(client.frame_max), Default::default());
        let memory = Quota::new(settings.max_connection_memory);
        Self { session, client, settings, output, inbox, batch, batched_channels, memory, _place: place }
    }

    pub fn out_of_memory(&self) -> Exception {
        ReplyCode::PreconditionFailed.because(format_args!(
            "this connection's unfinished messages and transactions are larger than configured max size {}",
            self.memory.limit
        ))
    }
}
