//! Keeps a shovel's bookmark and count in the vhost's key-value entries, which outlast a restart and are on every node.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};

use super::bookmark::Bookmark;
use super::settings::{DeleteAfter, Settings};
use super::status::{Kind, Shovel};
use crate::broker::{Broker, Change, Definition, Key, KeyValue, SHOVEL_PREFIX};

/// A crash repeats, or does not count, what was confirmed in this time.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// For the last write, which a cluster without a majority never answers.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// How the name of a static shovel's entry starts.
const STATIC: &str = "static shovel";

#[derive(PartialEq, Serialize, Deserialize)]
struct Stored {
    /// A bookmark is void once this part of the definition changes.
    source: Value,
    bookmark: Bookmark,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    count: Option<Count>,
}

/// Of a shovel that deletes itself.
#[derive(PartialEq, Serialize, Deserialize)]
struct Count {
    /// The count is void once this part of the definition changes.
    order: Value,
    remaining: u64,
}

/// Whose place in which stream an entry holds.
pub struct StoredPlace<'a> {
    pub is_static: bool,
    pub shovel: &'a str,
    pub vhost: String,
    pub stream: String,
}

impl<'a> StoredPlace<'a> {
    pub fn of(record: &'a KeyValue) -> Option<Self> {
        let (is_static, (_, shovel)) = (record.name.starts_with(STATIC), record.name.split_once('/')?);
        if !is_static && !record.name.starts_with(SHOVEL_PREFIX) {
            return None;
        }
        let Stored { source, bookmark, .. } = serde_json::from_str(&record.value).ok()?;
        let (vhost, stream) = (source[0].as_str()?.into(), source[1].as_str()?.into());
        bookmark.argument().map(|_| Self { is_static, shovel, vhost, stream })
    }
}

pub struct Store<'a> {
    broker: Arc<Broker>,
    shovel: &'a Shovel,
    name: String,
    /// See [`Count::order`].
    order: Value,
    saved: Stored,
}

impl<'a> Store<'a> {
    /// Gives the shovel its stored bookmark and count.
    pub fn open(broker: Arc<Broker>, shovel: &'a Shovel, settings: &Settings) -> Self {
        let (Shovel { kind, vhost, spec, .. }, end) = (shovel, &settings.source);
        let name = match kind {
            Kind::Static if settings.delete_after == DeleteAfter::Never => format!("{STATIC}/{}", spec.name),
            // Each node's copy counts for itself.
            Kind::Static => format!("{STATIC} on {}/{}", broker.node_name, spec.name),
            _ => format!("{SHOVEL_PREFIX}{}", spec.name),
        };
        let offset = &spec.value["src-consumer-args"]["x-stream-offset"];
        let source =
            json!([end.uris.first().map(|uri| &uri.vhost), end.queue_name().or(end.address.as_deref()), offset]);
        let order = json!([source, end.exchange, end.exchange_key, settings.delete_after]);
        let stored = broker.record(vhost, &name).and_then(|record| serde_json::from_str::<Stored>(&record.value).ok());
        let bookmark = stored.as_ref().filter(|stored| stored.source == source).map(|stored| stored.bookmark.clone());
        let saved = Stored { source, bookmark: bookmark.unwrap_or_default(), count: stored.and_then(|all| all.count) };
        shovel.bookmark.send_replace(saved.bookmark.clone());
        shovel.status.lock().remaining =
            saved.count.as_ref().filter(|count| count.order == order).map(|count| count.remaining);
        Self { broker, shovel, name, order, saved }
    }

    pub async fn keep_saving(&mut self) -> Infallible {
        let mut changes = self.shovel.bookmark.subscribe();
        loop {
            changes.mark_unchanged();
            // The first offset and the first count are saved at once.
            let is_urgent = self.save().await.is_ok()
                && tokio::select! {
                    _ = changes.changed() => self.saved.bookmark.resume_at().is_none(),
                    () = self.shovel.counted.notified() => self.saved.count.is_none(),
                };
            if !is_urgent {
                sleep(SAVE_INTERVAL).await;
            }
        }
    }

    pub async fn save_last(&mut self) {
        if !matches!(timeout(LAST_WRITE_TIMEOUT, self.save()).await, Ok(Ok(()))) {
            let (vhost, entry) = (&self.shovel.vhost, &self.name);
            tracing::warn!(vhost, entry, "cannot save a shovel's stream offset or count; it may move more messages");
        }
    }

    async fn save(&mut self) -> Result<()> {
        let remaining = self.shovel.status.lock().remaining;
        let stored = Stored {
            source: self.saved.source.clone(),
            bookmark: self.shovel.bookmark.borrow().abridged(),
            count: remaining.map(|remaining| Count { order: self.order.clone(), remaining }),
        };
        if stored != self.saved && self.is_defined() {
            let (vhost, name) = (self.shovel.vhost.clone(), self.name.clone());
            let value = serde_json::to_string(&stored)?.into();
            let record = KeyValue { vhost, name, holder: None, durable: true, value };
            let applied = self.broker.apply(Change::Declare(Definition::Record(record))).await?;
            self.broker.synced(applied.position).await?;
            self.saved = stored;
        }
        Ok(())
    }

    /// One that has deleted itself must leave no count for the next of its name.
    fn is_defined(&self) -> bool {
        let key = Key::Shovel { vhost: self.shovel.vhost.clone(), name: self.shovel.spec.name.clone() };
        matches!(self.shovel.kind, Kind::Static) || self.broker.definition(&key).is_some()
    }

    /// The entry goes with the shovel's definition, but a write may have been on its way then.
    pub async fn remove(self) {
        if self.broker.record(&self.shovel.vhost, &self.name).is_some() {
            let key = Key::Record { vhost: self.shovel.vhost.clone(), name: self.name };
            _ = timeout(LAST_WRITE_TIMEOUT, self.broker.apply(Change::Remove(key))).await;
        }
    }
}
