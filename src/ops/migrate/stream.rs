//! Copies a stream, and counts the offsets that the source does not deliver.
//!
//! RabbitMQ passes over a compressed sub-batch in silence. Its own bookkeeping takes an offset now and then too, and
//! over AMQP the two look the same.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tokio::time::Instant;

use super::bookmark::Bookmark;
use super::row::Copied;
use super::source::convert;
use super::transfer::{QUIET, SILENCE, Transfer, WINDOW};
use crate::broker::{Change, Definition};
use crate::message::{Properties, Table, Value};
use crate::ops::shovel::Incoming;

const OFFSET: &str = "x-stream-offset";
/// RabbitMQ counts a stream's messages only now and then, so one that seems empty has so long to show that it is not.
const DOUBT: Duration = Duration::from_secs(1);
/// How long the copy goes on, once it has reached the messages that were the last when they were counted.
const OVERTIME: Duration = Duration::from_secs(2);
const ANOTHER: &str = "it does not have the message that was last copied from it; \
                       if it has been declared anew, delete it here, and run again";

/// Takes the header that the source has added out of the message.
fn take_offset(message: &mut Incoming) -> Result<u64> {
    let properties = Properties::decode(&message.properties).context("a message's properties are malformed")?;
    let mut headers = properties.headers.unwrap_or_default().decode();
    let offset = headers.remove(OFFSET).and_then(|offset| offset.as_integer()?.try_into().ok());
    let mut buffer = Vec::new();
    let headers = Some(headers.to_raw(&mut buffer)).filter(|headers| !headers.bytes().is_empty());
    message.properties = Properties { headers, ..properties }.encode();
    offset.context("a message has no offset")
}

/// The way through a stream.
struct Reader {
    /// Where the last run ended.
    start: Bookmark,
    /// After the last message that has been read. It has no checksum until there is one.
    position: Bookmark,
    /// How long a gap may be that holds no message.
    bookkeeping: u64,
}

impl Reader {
    /// Returns whether the message has yet to be copied.
    fn read(&mut self, message: &mut Incoming) -> Result<bool> {
        let (offset, checksum) = (take_offset(message)?, crc32fast::hash(&message.body));
        let (next, is_new) = (offset.saturating_add(1), offset >= self.start.next);
        if is_new {
            convert(message, &mut Vec::new())?;
        } else if next == self.start.next {
            ensure!(self.start.checksum.is_none_or(|copied| copied == checksum), ANOTHER);
        }
        let gap = self.position.checksum.map_or(0, |_| offset.saturating_sub(self.position.next));
        let skipped = self.position.skipped.saturating_add(if gap > self.bookkeeping { gap } else { 0 });
        self.position = Bookmark { next, skipped, checksum: Some(checksum) };
        Ok(is_new)
    }
}

impl Transfer<'_> {
    pub async fn copy_stream(mut self) -> Result<()> {
        let Some(first) = self.find_first().await? else { return Ok(()) };
        let start = self.resume_at().await?;
        // Only the stream protocol compresses. Without it, a lone offset is the snapshot that begins a segment.
        let bookkeeping = u64::from(!self.origin.is_leveret && !self.origin.speaks("stream"));
        let position = Bookmark { skipped: start.skipped, ..Bookmark::default() };
        let mut reader = Reader { start, position, bookkeeping };
        let offset = if start.checksum.is_some() { start.next.saturating_sub(1).max(first) } else { first };
        self.subscribe(Value::I64(offset as i64), WINDOW);
        self.copy_until(first.saturating_add(self.row.length), &mut reader).await?;
        self.unsubscribe().await?;
        let Bookmark { next, skipped, .. } = reader.position;
        ensure!(next >= start.next, ANOTHER);
        self.row.copied = Copied { offsets: next.saturating_sub(first.saturating_sub(bookkeeping)), skipped };
        Ok(())
    }

    async fn copy_until(&mut self, end: u64, reader: &mut Reader) -> Result<()> {
        let (mut last_message, mut reached) = (Instant::now(), None);
        while reached.is_none_or(|at: Instant| at.elapsed() < OVERTIME) {
            ensure!(!self.stop.is_cancelled(), "the migration was stopped");
            let messages = self.source.receive(QUIET).await?.messages;
            if !messages.is_empty() {
                self.copy(messages, reader).await?;
                last_message = Instant::now();
            }
            if reader.position.next >= end.max(reader.start.next).max(1) {
                reached.get_or_insert_with(Instant::now);
            }
            if !self.source.owes_answer() && last_message.elapsed() >= if reached.is_some() { QUIET } else { SILENCE } {
                break;
            }
        }
        Ok(())
    }

    /// A message that cannot be copied ends the copy, after those before it.
    async fn copy(&mut self, messages: Vec<Incoming>, reader: &mut Reader) -> Result<()> {
        let mut new = Vec::new();
        let read = messages.into_iter().try_for_each(|mut message| {
            if reader.read(&mut message)? {
                new.push(message);
            } else {
                self.source.ack(message.tag, false);
            }
            Ok(())
        });
        self.store(&new).await?;
        if reader.position.next >= reader.start.next {
            self.keep_bookmark(reader.position).await?;
        }
        read
    }

    fn subscribe(&mut self, offset: Value, prefetch: u16) {
        self.source.consume(&self.row.name, prefetch, &Table::from_iter([(OFFSET, offset)]));
    }

    /// Returns the first message that was still on its way.
    async fn unsubscribe(&mut self) -> Result<Option<Incoming>> {
        self.source.cancel();
        let mut first = None;
        while self.source.owes_answer() {
            let messages = self.source.receive(QUIET).await?.messages;
            first = first.or(messages.into_iter().next());
        }
        Ok(first)
    }

    /// The offset of the first message that the source delivers.
    async fn find_first(&mut self) -> Result<Option<u64>> {
        let (patience, began) = (if self.row.length > 0 { SILENCE } else { DOUBT }, Instant::now());
        self.subscribe("first".into(), 1);
        let mut first = None;
        while first.is_none() && (began.elapsed() < patience || self.source.owes_answer()) {
            first = self.source.receive(QUIET).await?.messages.into_iter().next();
        }
        first.or(self.unsubscribe().await?).map(|mut first| take_offset(&mut first)).transpose()
    }

    /// A bookmark outlasts its stream, so it counts for nothing beside an empty one.
    async fn resume_at(&mut self) -> Result<Bookmark> {
        let counts = self.source.during(self.target.touch()).await??;
        let found = Bookmark::find(self.broker, self.origin, &self.row.vhost, &self.row.name);
        if counts.ready == 0 && found.is_some() {
            return self.keep_bookmark(Bookmark::default()).await.map(|()| Bookmark::default());
        }
        Ok(found.unwrap_or_default())
    }

    async fn keep_bookmark(&mut self, bookmark: Bookmark) -> Result<()> {
        let record = bookmark.record(self.origin, &self.row.vhost, &self.row.name);
        let applied = self.broker.apply(Change::Declare(Definition::Record(record)));
        let position = self.source.during(applied).await??.position;
        Ok(self.source.during(self.broker.synced(position)).await??)
    }
}
