//! How far a stream has been copied. An ack takes nothing out of a stream, so this is kept here, as a record.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::origin::Origin;
use crate::broker::{Broker, Change, Definition, KeyValue};

const PREFIX: &str = "migrated/";
pub const REDECLARED: &str = "it does not have the message that was last copied from it; \
    if it has been declared anew, delete it here, and run again";

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Bookmark {
    /// The source's offset of the next message.
    pub next: u64,
    /// How many offsets before it the source has passed over: in runs of several, and singly.
    pub skipped: u64,
    #[serde(default)]
    pub singles: u64,
    /// The offset from which those were counted.
    #[serde(default)]
    pub first: u64,
    /// Of the body before `next`, which tells this stream from another of its name. Without it, the counts are unknown.
    pub checksum: Option<u32>,
    /// If it is copied over the stream protocol.
    #[serde(default)]
    pub chunks: Option<Chunks>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Chunks {
    /// Where the stream here ended before the first run, and how many messages have been copied since.
    pub base: u64,
    pub copied: u64,
}

fn name(origin: &Origin, stream: &str) -> String {
    format!("{PREFIX}{}", serde_json::json!([origin.id, stream]))
}

impl Bookmark {
    pub fn find(broker: &Broker, origin: &Origin, vhost: &str, stream: &str) -> Option<Self> {
        let own =
            broker.record(vhost, &name(origin, stream)).and_then(|record| serde_json::from_str(&record.value).ok());
        own.or_else(|| Self::find_bare(broker, origin, vhost, stream))
    }

    /// Data of format 1 has only the offset, under the cluster name that one of the source's nodes gave.
    fn find_bare(broker: &Broker, origin: &Origin, vhost: &str, stream: &str) -> Option<Self> {
        let offsets = broker.records(vhost, PREFIX).into_iter().filter_map(|record| {
            let (cluster, name): (String, String) = serde_json::from_str(record.name.strip_prefix(PREFIX)?).ok()?;
            let is_own =
                cluster == origin.cluster || origin.nodes().into_iter().any(|node| is_named_by(&cluster, node));
            record.value.parse().ok().filter(|_| is_own && name == stream)
        });
        offsets.max().map(|next| Self { next, ..Self::default() })
    }

    pub async fn keep(self, broker: &Arc<Broker>, origin: &Origin, vhost: &str, stream: &str) -> anyhow::Result<()> {
        let value = serde_json::json!(self).to_string().into();
        let record = KeyValue { vhost: vhost.into(), name: name(origin, stream), holder: None, durable: true, value };
        let applied = broker.apply(Change::Declare(Definition::Record(record))).await?;
        Ok(broker.synced(applied.position).await?)
    }
}

/// Whether this node of RabbitMQ would give that as its cluster's name: its own, with its machine's full host name.
fn is_named_by(cluster: &str, node: &str) -> bool {
    fn parts(name: &str) -> Option<(&str, &str)> {
        let (prefix, host) = name.split_once('@')?;
        Some((prefix, host.split('.').next()?))
    }
    let (Some((prefix, host)), Some((own_prefix, own_host))) = (parts(cluster), parts(node)) else { return false };
    prefix == own_prefix && (host.eq_ignore_ascii_case(own_host) || own_host == "localhost")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_default_cluster_name_is_traced_to_its_node() {
        for (cluster, node, expected) in [
            ("rabbit@mq1.example.com", "rabbit@mq1", true),
            ("rabbit@mq-0", "rabbit@mq-0.mq.svc.cluster.local", true),
            ("second@laptop", "second@localhost", true),
            ("rabbit@mq1.example.com", "rabbit@mq2", false),
            ("first@laptop", "second@localhost", false),
            ("payments", "rabbit@payments", false),
        ] {
            assert_eq!(super::is_named_by(cluster, node), expected, "{cluster} {node}");
        }
    }
}
