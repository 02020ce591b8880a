//! Copies a stream over the stream protocol, with its sub-batches as they are and with what it stores by name.
//!
//! The copy is published under a name, with the source's offsets as the ids, so an interruption repeats nothing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::api::encoded;
use super::bookmark::{Bookmark, Chunks, REDECLARED};
use super::copied::Copied;
use super::origin::Origin;
use super::row::Row;
use super::transfer::{IDLE_TIMEOUT, STALL_TIMEOUT, STOPPED};
use crate::broker::{Batch, Broker, Queue, Tracked};
use crate::message::chunk::{ChunkBuilder, Item};
use crate::ops::Progress;
use crate::ops::stream_client::{Received, StreamClient};
use crate::wire::stream::{Request, Start, key};

/// In chunks.
const CREDIT: u16 = 64;
/// What has come at once is stored together, up to about this size.
const BATCH: usize = 4 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Tracking {
    offsets: BTreeMap<String, u64>,
    writers: BTreeMap<String, u64>,
}

pub struct ChunkCopy<'a> {
    pub broker: &'a Arc<Broker>,
    pub origin: &'a Origin,
    pub client: StreamClient,
    pub target: &'a Arc<Queue>,
    pub row: &'a mut Row,
    pub progress: &'a Progress,
    pub stop: &'a CancellationToken,
}

/// How far the reading has come.
struct Place {
    bookmark: Bookmark,
    chunks: Chunks,
    /// The offset after the last chunk that was read.
    end: u64,
    /// How many messages have been read, and for each stored offset how many of those are not beyond it.
    read: u64,
    consumed: BTreeMap<u64, Option<u64>>,
}

impl ChunkCopy<'_> {
    pub async fn run(mut self, bookmark: Bookmark) -> Result<()> {
        // Before the messages, so that no publisher is told of an id whose message has not been copied.
        let route = format!("stream/{}/{}/tracking", encoded(&self.row.vhost), encoded(&self.row.name));
        let tracking: Option<Tracking> = self.origin.api.find(&route).await?;
        let is_listed = tracking.is_some();
        let (tracking, (first, newest)) = (tracking.unwrap_or_default(), self.chunk_ids().await?);
        let end = if newest.is_some() { self.find_end().await? } else { 0 };
        ensure!(end >= bookmark.next, REDECLARED);
        let chunks = match bookmark.chunks {
            Some(chunks) => chunks,
            None => Chunks { base: self.target.bounds().await?.end, copied: 0 },
        };
        let consumed = tracking.offsets.values().map(|&offset| (offset, None)).collect();
        let mut place = Place { bookmark, chunks, end: 0, read: 0, consumed };
        self.keep(&place).await?;
        if end > 0 {
            let lowest = tracking.offsets.values().fold(bookmark.next.saturating_sub(1), |low, &one| low.min(one));
            self.client.subscribe(0, &self.row.name, Start::Offset(lowest.max(first)), CREDIT).await?;
        }
        while place.end < end {
            self.copy_some(&mut place).await?;
        }
        let offsets = first..place.end.max(newest.map_or(0, |id| id + 1));
        self.row.copied = Copied { offsets, messages: Some(place.chunks.copied), ..Copied::default() };
        if is_listed {
            self.copy_tracking(tracking, &place).await?;
        } else {
            self.row.notes.push("its stored offsets stay there: the source lacks rabbitmq_stream_management".into());
        }
        self.client.close().await;
        Ok(())
    }

    /// Of the oldest chunk, and of the newest if there is one.
    async fn chunk_ids(&mut self) -> Result<(u64, Option<u64>)> {
        let answer = self.client.call(|id| Request::Stats { id, stream: &self.row.name }).await?;
        let stats = BTreeMap::from_iter(answer.fields::<Vec<(&str, i64)>>()?);
        let id = |name| stats.get(name).map(|&id| u64::try_from(id).ok()).context("the source gives no statistics");
        Ok((id("first_chunk_id")?.unwrap_or(0), id("committed_chunk_id")?))
    }

    /// The offset after the last message. RabbitMQ's stored offsets take offsets too, and may be all that it has.
    async fn find_end(&mut self) -> Result<u64> {
        for start in [Start::Last, Start::First] {
            self.client.subscribe(1, &self.row.name, start, 1).await?;
            let found = timeout(IDLE_TIMEOUT, self.next_chunk()).await;
            self.client.unsubscribe(1).await?;
            if let Ok(found) = found {
                ensure!(start == Start::Last, "the source has not shown where it ends");
                return found?.chunk().map(|(_, header, _)| header.first.saturating_add(header.messages.into()));
            }
        }
        Ok(0)
    }

    async fn next_chunk(&mut self) -> Result<Received> {
        loop {
            match self.client.receive().await? {
                frame if frame.key == key::DELIVER => return Ok(frame),
                _ => {}
            }
        }
    }

    async fn copy_some(&mut self, place: &mut Place) -> Result<()> {
        let stop = self.stop;
        let next = stop.run_until_cancelled(timeout(STALL_TIMEOUT, self.next_chunk())).await.context(STOPPED)?;
        let mut next = Some(next.ok().context("the source has stopped sending it")??);
        let (mut batch, mut size, before) = (Batch::default(), 0, place.chunks.copied);
        while let Some(frame) = next {
            if frame.key == key::DELIVER {
                self.take(&frame, place, &mut batch)?;
                self.client.send(Request::Credit { subscription: 0, credit: 1 });
            }
            size += frame.body.len();
            next = if size < BATCH { self.client.try_receive()? } else { None };
        }
        if place.chunks.copied > before {
            self.store(batch).await?;
            self.keep(place).await?;
        }
        let moved = place.chunks.copied - before;
        self.row.moved += moved;
        self.progress.total.fetch_max(self.progress.done.fetch_add(moved, Relaxed) + moved, Relaxed);
        Ok(())
    }

    /// Adds what is new of a chunk to the batch.
    fn take(&self, frame: &Received, place: &mut Place, batch: &mut Batch) -> Result<()> {
        let ((_, header, mut items), bookmark) = (frame.chunk()?, &mut place.bookmark);
        let name = format!("leveret-migrate-{:08x}", crc32fast::hash(self.origin.id.as_bytes()));
        let (mut offset, mut builder) = (header.first, ChunkBuilder::copy(name.as_bytes()));
        for _ in 0..header.items {
            let item = Item::take(&mut items).context("a chunk is malformed")?;
            let (count, checksum) = (u64::from(item.messages), crc32fast::hash(item.content));
            let end = offset.checked_add(count).context("a chunk is malformed")?;
            if offset >= bookmark.next {
                builder.add(offset, &[], item);
                (bookmark.next, bookmark.checksum) = (end, Some(checksum));
                place.chunks.copied += count;
            } else if end == bookmark.next {
                ensure!(bookmark.checksum == Some(checksum), REDECLARED);
            }
            for (&stored, consumed) in place.consumed.range_mut(place.end.min(end)..end) {
                *consumed = Some(place.read + (stored + 1).saturating_sub(offset));
            }
            (place.read, place.end, offset) = (place.read + count, end, end);
        }
        if builder.messages() > 0 {
            batch.put_chunk(self.target, &builder.finish(self.row.name.as_bytes()));
        }
        Ok(())
    }

    /// Each offset is that of the same message here, or an earlier one if others have published here meanwhile.
    async fn copy_tracking(&mut self, Tracking { offsets, writers }: Tracking, place: &Place) -> Result<()> {
        let (mut batch, mut too_old) = (Batch::default(), Vec::new());
        let here = self.target.tracked(Tracked::Offset, None).await?;
        let here = BTreeMap::from_iter(here.iter().map(|(name, offset)| (&name[..], *offset)));
        for (name, stored) in offsets.iter().filter(|(name, _)| name.len() <= 255) {
            let unread = place.read - place.consumed.get(stored).copied().flatten().unwrap_or(place.read);
            match (place.chunks.base + place.chunks.copied).checked_sub(unread + 1) {
                // Its consumer has moved here, and gone on.
                Some(offset) if here.get(name.as_bytes()) >= Some(&offset) => {}
                Some(offset) => {
                    _ = batch
                        .put_chunk(self.target, &ChunkBuilder::offset_to_store(name.as_bytes(), offset).finish(&[]))
                }
                None => too_old.push(name),
            }
        }
        for (name, &id) in writers.iter().filter(|(name, _)| name.len() <= 255) {
            batch.put_chunk(self.target, &ChunkBuilder::sequence_to_store(name.as_bytes(), id).finish(&[]));
        }
        self.row.notes.extend(too_old.first().map(|name| {
            let count = too_old.len();
            format!("{count} stored offsets, such as that of '{name}', precede its first message; start those at first")
        }));
        self.store(batch).await
    }

    async fn store(&mut self, mut batch: Batch) -> Result<()> {
        self.broker.watch_resources();
        while let Some(pressure) = self.broker.pressure() {
            self.stop.run_until_cancelled(self.broker.outlast(pressure)).await.context(STOPPED)?;
        }
        let outcome = batch.flush().stored(self.broker).await?;
        ensure!(!self.target.watch_for_deletion().is_cancelled(), "it has been deleted here");
        ensure!(outcome.refused.is_empty(), "the stream here has refused a message");
        Ok(())
    }

    async fn keep(&mut self, place: &Place) -> Result<()> {
        let bookmark = Bookmark { chunks: Some(place.chunks), ..place.bookmark };
        bookmark.keep(self.broker, self.origin, &self.row.vhost, &self.row.name).await
    }
}
