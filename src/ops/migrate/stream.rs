//! Copies a stream over AMQP if it [has to](super::chunks), and counts the offsets that the source does not deliver.
//!
//! RabbitMQ passes over a compressed sub-batch in silence. The snapshot that begins a segment takes one offset too,
//! and over AMQP looks the same as a sub-batch of one. Only their number tells them apart.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::time::Instant;

use super::bookmark::{Bookmark, REDECLARED};
use super::chunks::ChunkCopy;
use super::copied::Copied;
use super::origin::Origin;
use super::row::Row;
use super::source::convert;
use super::transfer::{IDLE_TIMEOUT, QUIET, STOPPED, Transfer, WINDOW};
use crate::client::Connections;
use crate::message::amqp10::Head;
use crate::message::{Format, Properties, Table, Value};
use crate::ops::shovel::{Incoming, STREAM_OFFSET, Uri};
use crate::ops::stream_client::StreamClient;
use crate::wire::stream::{Code, Start};

/// RabbitMQ counts a stream's messages only now and then, so one that seems empty has so long to show that it is not.
const EMPTY_TIMEOUT: Duration = Duration::from_secs(1);
/// How long the copy goes on, once it has reached the messages that were the last when they were counted.
const OVERTIME: Duration = Duration::from_secs(2);

/// Takes the header that the source has added out of the message.
fn take_offset(message: &mut Incoming) -> Result<u64> {
    if let Some(why) = message.too_large.filter(|_| message.properties.is_empty()) {
        return Err(why.into());
    } else if message.format == Format::Amqp10 {
        let offset = message.stream_offset();
        message.properties = Head::stored(&message.properties).annotated(Some(STREAM_OFFSET), |_| {});
        return offset.context("a message has no offset");
    }
    let properties = Properties::decode(&message.properties).context("a message's properties are malformed")?;
    let mut headers = properties.headers.unwrap_or_default().decode();
    let offset = headers.remove(STREAM_OFFSET).and_then(|offset| offset.as_integer()?.try_into().ok());
    let mut buffer = Vec::new();
    let headers = Some(headers.to_raw(&mut buffer)).filter(|headers| !headers.bytes().is_empty());
    message.properties = Properties { headers, ..properties }.encode();
    offset.context("a message has no offset")
}

/// To a node that has a copy of the stream.
async fn open_stream(origin: &Origin, row: &Row, own: &Connections, name: &str) -> Result<StreamClient> {
    let uri = Uri { vhost: row.vhost.clone(), ..origin.uri.clone() };
    let open = async |(host, port): (String, u16)| {
        let opened = StreamClient::open((&host, port), &uri, name).await.and_then(|client| {
            let is_own = own.all().iter().any(|one| one.client.provided_name() == Some(name));
            let is_same = origin.nodes().len() > 1 || client.properties.get("cluster_name") == Some(&origin.cluster);
            if is_same && !is_own { Ok(client) } else { bail!("it is another broker") }
        });
        opened.with_context(|| format!("cannot use the stream protocol at {host}:{port}"))
    };
    let mut client = open(origin.stream_address().context("the source no longer speaks the stream protocol")?).await?;
    match client.subscribe(1, &row.name, Start::Next, 0).await {
        Ok(()) => client.unsubscribe(1).await.map(|()| client),
        Err(cause) if cause.downcast_ref() == Some(&Code::STREAM_NOT_AVAILABLE) => {
            open(client.leader_of(&row.name).await?).await
        }
        Err(cause) => Err(cause),
    }
}

/// Tracks the position in a stream as its messages are read.
struct Reader {
    /// Where the last run ended.
    start: Bookmark,
    /// After the last message that has been read. It has no checksum until there is one.
    position: Bookmark,
}

impl Reader {
    /// Returns whether the message has yet to be copied.
    fn read(&mut self, message: &mut Incoming) -> Result<bool> {
        let (offset, checksum) = (take_offset(message)?, crc32fast::hash(&message.body));
        let (next, is_new) = (offset.saturating_add(1), offset >= self.start.next);
        if is_new {
            convert(message, &mut Vec::new())?;
        } else if next == self.start.next {
            ensure!(self.start.checksum.is_none_or(|copied| copied == checksum), REDECLARED);
        }
        let gap = self.position.checksum.map_or(0, |_| offset.saturating_sub(self.position.next));
        let count = if gap == 1 { &mut self.position.singles } else { &mut self.position.skipped };
        *count = count.saturating_add(gap);
        (self.position.next, self.position.checksum) = (next, Some(checksum));
        Ok(is_new)
    }
}

impl Transfer<'_> {
    /// A copy goes on over the protocol that began it. `name` is what the source lists a connection under.
    pub async fn copy_stream(mut self, own: &Connections, name: &str) -> Result<()> {
        let start = self.resume_at().await?;
        if start.chunks.is_some() || start.next == 0 && self.origin.stream_address().is_some() {
            match self.source.during(open_stream(self.origin, self.row, own, name)).await? {
                Ok(client) => {
                    let Self { broker, origin, source, target, row, progress, stop, .. } = self;
                    let copy = ChunkCopy { broker, origin, client, target: &target, row, progress, stop };
                    return source.during(Box::pin(copy.run(start))).await?;
                }
                Err(cause) if start.chunks.is_some() => return Err(cause),
                Err(cause) => self.row.notes.push(format!("copied over AMQP: {cause:#}")),
            }
        }
        self.copy_over_amqp(start).await
    }

    async fn copy_over_amqp(mut self, start: Bookmark) -> Result<()> {
        let Some(first) = self.find_first().await? else { return Ok(()) };
        // Once retention has removed part of the stream, the offsets that it passes over have to be counted again.
        let is_counted = start.checksum.is_some() && (start.first == first || start.skipped == 0 && start.singles == 0);
        let (counted, offset) =
            if is_counted { (start, start.next.saturating_sub(1).max(first)) } else { (Bookmark::default(), first) };
        let mut reader = Reader { start, position: Bookmark { next: 0, first, checksum: None, ..counted } };
        self.subscribe(Value::I64(offset as i64), WINDOW);
        self.copy_until(first.saturating_add(self.row.length), &mut reader).await?;
        self.unsubscribe().await?;
        ensure!(reader.position.next >= start.next, REDECLARED);
        Ok(())
    }

    async fn copy_until(&mut self, end: u64, reader: &mut Reader) -> Result<()> {
        let (mut last_message, mut reached) = (Instant::now(), None);
        while reached.is_none_or(|at: Instant| at.elapsed() < OVERTIME) {
            ensure!(!self.stop.is_cancelled(), STOPPED);
            let messages = self.source.receive(QUIET).await?.messages;
            if !messages.is_empty() {
                self.copy(messages, reader).await?;
                last_message = Instant::now();
            }
            if reader.position.next >= end.max(reader.start.next).max(1) {
                reached.get_or_insert_with(Instant::now);
            }
            if !self.source.owes_answer()
                && last_message.elapsed() >= if reached.is_some() { QUIET } else { IDLE_TIMEOUT }
            {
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
            let Bookmark { next, skipped, singles, first, .. } = reader.position;
            // Only the stream protocol compresses.
            let singles_are_snapshots = !self.origin.is_leveret && !self.origin.speaks("stream");
            self.row.copied = Copied { offsets: first..next, skipped, singles, singles_are_snapshots, messages: None };
        }
        read
    }

    fn subscribe(&mut self, offset: Value, prefetch: u16) {
        self.source.consume(&self.row.name, prefetch, &Table::from_iter([(STREAM_OFFSET, offset)]));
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
        let (timeout, began) = (if self.row.length > 0 { IDLE_TIMEOUT } else { EMPTY_TIMEOUT }, Instant::now());
        self.subscribe("first".into(), 1);
        let mut first = None;
        while first.is_none() && (began.elapsed() < timeout || self.source.owes_answer()) {
            first = self.source.receive(QUIET).await?.messages.into_iter().next();
        }
        first.or(self.unsubscribe().await?).map(|mut first| take_offset(&mut first)).transpose()
    }

    /// A bookmark outlasts its stream, so it counts for nothing beside one that has never had a message.
    async fn resume_at(&mut self) -> Result<Bookmark> {
        let counts = self.source.during(self.target.touch()).await??;
        let found = Bookmark::find(self.broker, self.origin, &self.row.vhost, &self.row.name);
        // Retention may have emptied it.
        if counts.ready == 0 && found.is_some() && self.source.during(self.target.bounds()).await??.end == 0 {
            return self.keep_bookmark(Bookmark::default()).await.map(|()| Bookmark::default());
        }
        Ok(found.unwrap_or_default())
    }

    async fn keep_bookmark(&mut self, bookmark: Bookmark) -> Result<()> {
        self.source.during(bookmark.keep(self.broker, self.origin, &self.row.vhost, &self.row.name)).await?
    }
}
