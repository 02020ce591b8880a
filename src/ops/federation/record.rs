//! The stored record of a queue that an exchange's link has made upstream. It is written before the queue is bound, so
//! whatever becomes of the link or its node, some node can still find that queue and delete it.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::plan::{LinkKey, LinkSpec, Member};
use super::upstream::{self, Upstream};
use crate::broker::{
    Amendment, Broker, Change, Definition, Key, KeyValue, ParameterSpec, UPSTREAM_QUEUE_PREFIX, Vhost,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct QueueRecord {
    /// The upstream's first URI, without its login.
    pub uri: String,
    pub queue: String,
    vhost: String,
    exchange: String,
    exchange_there: String,
    /// This cluster's name at the time.
    pub cluster: String,
    /// As it was when the link last connected, passwords and all.
    upstream: ParameterSpec,
    /// The Unix time of the first failure to delete the queue.
    pub failing_since: Option<u64>,
}

/// A record, and the entry that holds it.
#[derive(Clone)]
pub struct Stored {
    pub record: QueueRecord,
    entry: KeyValue,
    /// The entry's.
    vhost: Weak<Vhost>,
}

impl QueueRecord {
    /// `place` is the URI and the name of the link's queue.
    pub fn new(key: &LinkKey, spec: &LinkSpec, (uri, queue): (String, String)) -> Self {
        Self {
            uri,
            queue,
            vhost: key.vhost.clone(),
            exchange: key.name.clone(),
            exchange_there: key.name_there.clone(),
            cluster: spec.cluster.clone(),
            upstream: spec.member.spec.clone(),
            failing_since: None,
        }
    }

    pub fn failing_from(&self, failing_since: Option<u64>) -> Self {
        Self { failing_since, ..self.clone() }
    }

    pub fn key(&self) -> LinkKey {
        LinkKey {
            vhost: self.vhost.clone(),
            kind: "exchange",
            name: self.exchange.clone(),
            upstream: self.upstream.name.clone(),
            name_there: self.exchange_there.clone(),
        }
    }

    /// Whether its upstream is still defined, and a policy federates its exchange's name.
    pub fn is_still_federated(&self, broker: &Broker) -> bool {
        let policy = broker.vhost(&self.vhost).ok().and_then(|vhost| vhost.exchange_policy(&self.exchange)?.policy);
        let policy = policy.map(|name| Key::Policy { vhost: self.vhost.clone(), operator: false, name });
        let upstream = Key::Upstream { vhost: self.vhost.clone(), is_set: false, name: self.upstream.name.clone() };
        matches!(policy.and_then(|key| broker.definition(&key)), Some(Definition::Policy { spec, .. }) if spec.federates())
            && broker.definition(&upstream).is_some()
    }

    pub fn member(&self) -> Result<Member, String> {
        let upstream = Upstream::read(upstream::fields(&self.upstream.value)?, &self.vhost)?;
        Ok(Member { spec: self.upstream.clone(), upstream })
    }

    /// It is kept in the link's vhost, or in any other once that has been deleted.
    pub async fn store(self, broker: &Arc<Broker>) -> Result<Stored> {
        let vhost = broker.vhost(&self.vhost).ok().or_else(|| broker.vhosts().into_iter().next());
        let vhost = vhost.context("there is no vhost")?;
        let digest = Sha256::digest(serde_json::to_vec(&[&self.uri, &self.queue])?);
        let id: String = digest[..16].iter().map(|byte| format!("{byte:02x}")).collect();
        let (name, value) = (format!("{UPSTREAM_QUEUE_PREFIX}{id}"), serde_json::to_string(&self)?.into());
        let entry = KeyValue { vhost: vhost.name.clone(), name, holder: None, durable: true, value };
        if broker.record(&entry.vhost, &entry.name).as_ref() != Some(&entry) {
            let applied = broker.apply(Change::Declare(Definition::Record(entry.clone()))).await?;
            broker.synced(applied.position).await?;
        }
        Ok(Stored { record: self, entry, vhost: Arc::downgrade(&vhost) })
    }
}

impl Stored {
    /// By the name of their entries.
    pub fn all(broker: &Broker) -> BTreeMap<String, Self> {
        let is_wanted = |key: &Key| matches!(key, Key::Record { name, .. } if name.starts_with(UPSTREAM_QUEUE_PREFIX));
        let read = |definition| {
            let Definition::Record(entry) = definition else { return None };
            let vhost = broker.vhost(&entry.vhost).map(|vhost| Arc::downgrade(&vhost)).unwrap_or_default();
            Some((entry.name.clone(), Self { record: serde_json::from_str(&entry.value).ok()?, entry, vhost }))
        };
        broker.definitions(is_wanted).into_iter().filter_map(read).collect()
    }

    /// Whether the entry has gone with its vhost.
    pub fn is_orphan(&self, broker: &Broker) -> bool {
        !broker.vhost(&self.entry.vhost).is_ok_and(|vhost| Arc::downgrade(&vhost).ptr_eq(&self.vhost))
    }

    /// Removes the entry, unless a link has written it anew.
    pub async fn discard(&self, broker: &Arc<Broker>) -> Result<()> {
        if !self.is_orphan(broker) {
            let KeyValue { vhost, name, value, .. } = self.entry.clone();
            broker.apply(Change::Amend { vhost, name, amendment: Amendment::Discard(value) }).await?;
        }
        Ok(())
    }
}
