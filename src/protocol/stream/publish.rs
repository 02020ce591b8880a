//! Publishers. What one sends in a read becomes a chunk, and is confirmed when that is safe.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use tokio_util::sync::WaitForCancellationFutureOwned;

use super::connection::Connection;
use crate::auth::Access;
use crate::broker::Batch;
use crate::client::{Decided, PublisherRecord};
use crate::exception::ReplyCode;
use crate::message::Millis;
use crate::message::chunk::ChunkBuilder;
use crate::metrics::Stat;
use crate::wire::stream::{Code, Published, key, put_frame};

pub const MAX_NAME: usize = 255;

pub struct Publisher {
    pub record: Arc<PublisherRecord>,
    /// The highest id that it has sent, if it has a name.
    highest: Option<u64>,
    /// Spans the ids that were refused. Once a higher id is stored they would pass for repeats, and be confirmed.
    refused: Option<RangeInclusive<u64>>,
    /// What it has sent that is not in the batch yet. Repeated ids are not in the chunk.
    chunk: Option<ChunkBuilder>,
    ids: Vec<u64>,
    repeats: Vec<u64>,
    deleted: Pin<Box<WaitForCancellationFutureOwned>>,
}

/// Ids that await their confirm.
pub struct Sent {
    publisher: u8,
    record: Arc<PublisherRecord>,
    /// Of their chunk in its batch, unless all were repeats.
    number: Option<u32>,
    ids: Vec<u64>,
    messages: u32,
}

impl Publisher {
    pub fn unconfirmed(&self) -> u64 {
        let PublisherRecord { published, confirmed, errored, .. } = &*self.record;
        (published.total() - confirmed.total() - errored.total()) as u64
    }

    fn note_refused(&mut self, id: u64) {
        if !self.record.name.is_empty() && self.highest < Some(id) {
            let (first, last) = self.refused.take().map_or((id, id), RangeInclusive::into_inner);
            self.refused = Some(first.min(id)..=last.max(id));
        }
    }

    fn seal(&mut self, publisher: u8, batch: &mut Batch) -> Option<Sent> {
        let (chunk, stream) = (self.chunk.take()?, &self.record.stream);
        let messages = chunk.messages();
        if !self.repeats.is_empty() {
            // The Rust client drops the rest of a frame at a second confirm for one id, so repeats come last and once.
            let mut repeats = std::mem::take(&mut self.repeats);
            let count = repeats.len();
            repeats.retain(|id| self.ids.binary_search(id).is_err());
            repeats.sort_unstable();
            repeats.dedup();
            self.record.confirmed.add(Millis::now(), (count - repeats.len()) as i64);
            self.ids.append(&mut repeats);
        }
        let number = (messages > 0).then(|| batch.put_chunk(stream, &chunk.finish(stream.spec.name.as_bytes())));
        Some(Sent { publisher, record: self.record.clone(), number, ids: std::mem::take(&mut self.ids), messages })
    }
}

impl Connection {
    pub(super) fn declare_publisher(&mut self, id: u8, name: &str, stream: &str) -> Result<(), Code> {
        let session = &self.client.session;
        let found = session.check_queue(Access::Write, stream).and_then(|()| session.find_stream(stream));
        let stream = found.map_err(|refusal| self.refusal(&refusal))?;
        let has_name = |one: &Publisher| one.record.name == name && Arc::ptr_eq(&one.record.stream, &stream);
        let why = if name.len() > MAX_NAME {
            "a publisher's name has at most 255 bytes"
        } else if self.publishers.contains_key(&id) {
            "the connection has a publisher with that id"
        } else if !name.is_empty() && self.publishers.values().any(has_name) {
            "the connection has a publisher with that name on the stream"
        } else {
            let deleted = Box::pin(stream.watch_for_deletion().cancelled_owned());
            let (published, confirmed, errored) = Default::default();
            let record = Arc::new(PublisherRecord { stream, name: name.into(), published, confirmed, errored });
            self.channel.report_streams(|listed| _ = listed.publishers.insert(id, record.clone()));
            let (ids, repeats) = (Vec::new(), Vec::new());
            let publisher = Publisher { record, highest: None, refused: None, chunk: None, ids, repeats, deleted };
            self.publishers.insert(id, publisher);
            return Ok(());
        };
        Err(self.refusal(&ReplyCode::PreconditionFailed.because(why)))
    }

    pub(super) fn remove_publisher(&mut self, id: u8) -> Option<()> {
        self.channel.report_streams(|listed| _ = listed.publishers.remove(&id));
        self.publishers.remove(&id).map(drop)
    }

    pub(super) fn publish<const HAS_FILTERS: bool>(&mut self, id: u8, messages: Published<'_, HAS_FILTERS>) {
        let all = || messages.items().map(|(publishing_id, ..)| publishing_id);
        if std::mem::replace(&mut self.last_publisher, id) != id {
            self.seal_others(id);
        }
        let Some(publisher) = self.publishers.get_mut(&id) else {
            return self.refuse(id, all(), Code::PUBLISHER_DOES_NOT_EXIST);
        };
        publisher.record.published.add(Millis::now(), messages.count.into());
        if self.client.session.check_queue(Access::Write, &publisher.record.stream.spec.name).is_err() {
            all().for_each(|publishing_id| publisher.note_refused(publishing_id));
            return self.refuse(id, all(), Code::ACCESS_REFUSED);
        }
        let (most, mut refused) = (self.settings.common.max_message_size, Vec::new());
        let is_named = !publisher.record.name.is_empty();
        for (publishing_id, filter_value, item) in messages.items() {
            let is_repeat = publisher.highest >= Some(publishing_id);
            let was_refused = is_repeat && publisher.refused.as_ref().is_some_and(|ids| ids.contains(&publishing_id));
            if was_refused || item.content.len() > most || item.is_miscounted() {
                publisher.note_refused(publishing_id);
                refused.push(publishing_id);
                continue;
            }
            let chunk = publisher.chunk.get_or_insert_with(|| {
                let mut chunk = ChunkBuilder::new(publisher.record.name.as_bytes(), publisher.highest);
                chunk.reserve(messages.encoded.len());
                chunk
            });
            // A repeat is answered after its original, and not at all if that is refused.
            if is_repeat {
                publisher.repeats.push(publishing_id);
                continue;
            }
            publisher.ids.push(publishing_id);
            publisher.highest = is_named.then_some(publishing_id);
            if let Some(ids) = publisher.refused.take_if(|ids| *ids.start() == publishing_id) {
                publisher.refused = (publishing_id < *ids.end()).then(|| publishing_id + 1..=*ids.end());
            }
            chunk.add(publishing_id, filter_value, item);
            self.channel.tally.published_to_stream(item.messages.into(), item.content.len());
            if chunk.is_full() {
                self.sent.extend(publisher.seal(id, &mut self.client.batch));
            }
        }
        if !refused.is_empty() {
            self.refuse(id, refused.into_iter(), Code::PRECONDITION_FAILED);
        }
    }

    /// Keeps the order in which a connection's publishers have written to one stream.
    fn seal_others(&mut self, id: u8) {
        let Some(stream) = self.publishers.get(&id).map(|one| one.record.stream.clone()) else { return };
        let others =
            self.publishers.iter_mut().filter(|(other, one)| **other != id && Arc::ptr_eq(&one.record.stream, &stream));
        self.sent.extend(others.filter_map(|(&other, one)| one.seal(other, &mut self.client.batch)));
    }

    fn refuse(&mut self, publisher: u8, ids: impl Iterator<Item = u64>, code: Code) {
        let errors = Vec::from_iter(ids.map(|id| (id, code)));
        self.publishers.get(&publisher).inspect(|one| one.record.errored.add(Millis::now(), errors.len() as i64));
        put_frame(self.output.buffer(), key::PUBLISH_ERROR, (publisher, errors));
    }

    /// Hands the batch to the streams.
    pub(super) fn flush(&mut self) {
        let batch = &mut self.client.batch;
        self.sent.extend(self.publishers.iter_mut().filter_map(|(&id, publisher)| publisher.seal(id, batch)));
        if !self.sent.is_empty() || !batch.is_empty() {
            let (sent, outcome) = (std::mem::take(&mut self.sent), self.client.flush());
            let size = sent.iter().map(|one| size_of::<Sent>() + size_of_val(&one.ids[..])).sum();
            self.confirms.push(&self.client.session, sent, size, outcome);
        }
    }

    /// Returns whether anything has happened.
    pub(super) fn poll_publishers(&mut self, context: &mut Context<'_>) -> bool {
        let mut advanced = false;
        while let Some(Decided { replies, outcome, synced }) = self.confirms.poll_next(context) {
            advanced = true;
            for sent in replies {
                let is_refused = sent.number.is_some_and(|number| outcome.refused.binary_search(&number).is_ok());
                self.answer(sent, synced.is_ok() && !is_refused);
            }
        }
        let mut deleted =
            |one: &mut Publisher| one.deleted.as_mut().poll(context).is_ready().then(|| one.record.stream.clone());
        while let Some(stream) = self.publishers.values_mut().find_map(&mut deleted) {
            self.lose_stream(&stream);
            advanced = true;
        }
        advanced
    }

    fn answer(&mut self, Sent { publisher, record, ids, messages, .. }: Sent, is_safe: bool) {
        // Its id may be another publisher's by now.
        if self.publishers.get(&publisher).is_none_or(|current| !Arc::ptr_eq(&current.record, &record)) {
            return;
        }
        if is_safe && !record.stream.watch_for_deletion().is_cancelled() {
            record.confirmed.add(Millis::now(), ids.len() as i64);
            self.channel.tally.add(Stat::Confirm, messages.into());
            put_frame(self.output.buffer(), key::PUBLISH_CONFIRM, (publisher, ids));
        } else if !is_safe && record.name.is_empty() {
            self.refuse(publisher, ids.into_iter(), Code::STREAM_NOT_AVAILABLE);
        } else {
            // A later id would make these repeats for good. This way the client sends all that is unconfirmed again.
            self.lose_stream(&record.stream);
        }
    }
}
