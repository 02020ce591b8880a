//! Keeps a shovel's bookmark in the vhost's key-value entries, where it outlasts a restart and every node has it.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::bookmark::Bookmark;
use super::settings::Settings;
use super::status::{Kind, Shovel};
use crate::broker::{Broker, Change, Definition, Key, KeyValue};

/// A crash repeats what was confirmed in this time.
const SAVE_INTERVAL: Duration = Duration::from_secs(1);
/// For the last write, which a cluster without a majority never answers.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
struct Stored {
    source: Value,
    bookmark: Bookmark,
}

pub struct Store {
    broker: Arc<Broker>,
    vhost: String,
    name: String,
    /// A bookmark is void once this part of the definition changes.
    source: Value,
    saved: Bookmark,
}

impl Store {
    /// Also returns the stored bookmark.
    pub fn open(
        broker: Arc<Broker>,
        Shovel { kind, vhost, spec, .. }: &Shovel,
        settings: &Settings,
    ) -> (Self, Bookmark) {
        let prefix = if let Kind::Static = kind { "static shovel" } else { "shovel" };
        let (end, name) = (&settings.source, format!("{prefix}/{}", spec.name));
        let offset = &spec.value["src-consumer-args"]["x-stream-offset"];
        let source =
            json!([end.uris.first().map(|uri| &uri.vhost), end.queue.as_ref().or(end.address.as_ref()), offset]);
        let stored = broker.record(vhost, &name).and_then(|record| serde_json::from_str::<Stored>(&record.value).ok());
        let saved = stored.filter(|stored| stored.source == source).map(|stored| stored.bookmark).unwrap_or_default();
        (Self { broker, vhost: vhost.into(), name, source, saved: saved.clone() }, saved)
    }

    pub async fn keep_saving(&mut self, bookmark: &watch::Sender<Bookmark>) -> Infallible {
        let mut changes = bookmark.subscribe();
        loop {
            changes.mark_unchanged();
            let outcome = self.save(bookmark).await;
            if outcome.is_ok() && changes.changed().await.is_ok() && self.saved.resume_at().is_none() {
                // The first offset is saved at once.
                continue;
            }
            sleep(SAVE_INTERVAL).await;
        }
    }

    pub async fn save_last(&mut self, bookmark: &watch::Sender<Bookmark>) {
        if !matches!(timeout(LAST_WRITE_TIMEOUT, self.save(bookmark)).await, Ok(Ok(()))) {
            let (vhost, entry) = (&self.vhost, &self.name);
            tracing::warn!(vhost, entry, "cannot save a shovel's stream offset; it may repeat messages");
        }
    }

    async fn save(&mut self, bookmark: &watch::Sender<Bookmark>) -> Result<()> {
        let stored = Stored { source: self.source.clone(), bookmark: bookmark.borrow().abridged() };
        if stored.bookmark != self.saved {
            let (vhost, name, value) = (self.vhost.clone(), self.name.clone(), serde_json::to_string(&stored)?.into());
            let record = KeyValue { vhost, name, holder: None, durable: true, value };
            let applied = self.broker.apply(Change::Declare(Definition::Record(record))).await?;
            self.broker.synced(applied.position).await?;
            self.saved = stored.bookmark;
        }
        Ok(())
    }

    pub async fn remove(self) {
        if self.broker.record(&self.vhost, &self.name).is_some() {
            let key = Key::Record { vhost: self.vhost, name: self.name };
            _ = timeout(LAST_WRITE_TIMEOUT, self.broker.apply(Change::Remove(key))).await;
        }
    }
}
