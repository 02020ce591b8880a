//! What listings say of an AMQP 1.0 session and its links, under RabbitMQ's names.

use serde::{Serialize, Serializer};

#[derive(Clone, Debug, Default, Serialize)]
pub struct SessionRecord {
    pub handle_max: u32,
    pub next_incoming_id: u32,
    pub incoming_window: u32,
    pub next_outgoing_id: u32,
    pub remote_incoming_window: u32,
    pub remote_outgoing_window: u32,
    pub outgoing_unsettled_deliveries: u64,
    /// These two are in order of handle.
    pub incoming_links: Vec<IncomingLinkRecord>,
    pub outgoing_links: Vec<OutgoingLinkRecord>,
}

/// A link on which the client sends.
#[derive(Clone, Debug, Default, Serialize)]
pub struct IncomingLinkRecord {
    pub handle: u32,
    pub link_name: String,
    /// `mixed`, `unsettled` or `settled`.
    pub snd_settle_mode: &'static str,
    /// `None` for the anonymous relay.
    pub target_address: Option<String>,
    pub max_message_size: u64,
    pub delivery_count: u32,
    pub credit: u32,
    pub unconfirmed_messages: u64,
}

/// A link on which the client receives.
#[derive(Clone, Debug, Default, Serialize)]
pub struct OutgoingLinkRecord {
    pub handle: u32,
    pub link_name: String,
    pub source_address: String,
    /// Empty for the management node.
    pub queue_name: String,
    pub send_settled: bool,
    #[serde(serialize_with = "or_unlimited")]
    pub max_message_size: Option<u64>,
    pub filter: Vec<FilterRecord>,
    pub delivery_count: u32,
    pub credit: u32,
}

#[derive(Clone, Debug, Serialize)]
pub struct FilterRecord {
    pub name: String,
    pub descriptor: serde_json::Value,
    pub value: serde_json::Value,
}

fn or_unlimited<S: Serializer>(limit: &Option<u64>, out: S) -> Result<S::Ok, S::Error> {
    match limit {
        Some(limit) => out.serialize_u64(*limit),
        None => out.serialize_str("unlimited"),
    }
}

impl SessionRecord {
    pub fn add_incoming(&mut self, link: IncomingLinkRecord) {
        self.incoming_links.insert(self.incoming_links.partition_point(|other| other.handle < link.handle), link);
    }

    pub fn add_outgoing(&mut self, link: OutgoingLinkRecord) {
        self.outgoing_links.insert(self.outgoing_links.partition_point(|other| other.handle < link.handle), link);
    }

    pub fn incoming_mut(&mut self, handle: u32) -> Option<&mut IncomingLinkRecord> {
        let index = self.incoming_links.binary_search_by_key(&handle, |link| link.handle).ok()?;
        self.incoming_links.get_mut(index)
    }

    pub fn outgoing_mut(&mut self, handle: u32) -> Option<&mut OutgoingLinkRecord> {
        let index = self.outgoing_links.binary_search_by_key(&handle, |link| link.handle).ok()?;
        self.outgoing_links.get_mut(index)
    }

    pub fn remove(&mut self, handle: u32) {
        self.incoming_links.retain(|link| link.handle != handle);
        self.outgoing_links.retain(|link| link.handle != handle);
    }
}
