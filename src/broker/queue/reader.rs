//! Reads a stream chunk by chunk from this node's copy, be it the leader's or a follower's. The stream's rules take no
//! part, so a reader never has the queue's lock.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::{Semaphore, watch};

use super::{Consumer, Locked, Queue};
use crate::host;
use crate::journal::{Located, Scan};
use crate::message::amqp10::Facts;
use crate::message::chunk::{Excerpt, Outgoing};
use crate::message::{Entries, Entry, Millis};
use crate::metrics::Stat;
use crate::queue::{Offset, Rules, STREAM_LANE};

/// Readers take turns at the disk, and leave blocking threads to others.
static DISK_READS: Semaphore = Semaphore::const_new(4);

/// How far this node's copy of a stream may be read.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Tip {
    /// All before this offset is safe: on disk, and on a majority's if the stream is replicated.
    end: u64,
    /// An offset in the newest chunk.
    last: u64,
    is_served: bool,
    is_replica: bool,
}

impl Tip {
    fn has_copy(&self) -> bool {
        self.is_served || self.is_replica
    }
}

impl Locked<'_> {
    pub(super) fn move_tip(&mut self, tip: &watch::Sender<Tip>) {
        let (old, is_served) = (*tip.borrow(), self.state.is_served_here() || self.is_held());
        let (end, last) = match &self.state.rules {
            _ if self.is_held() => (old.end, old.last),
            Rules::Stream(stream) => (stream.synced, stream.last_batch),
            // A follower applies only what is committed.
            _ => match self.turn.lanes.summaries().find(|lane| lane.id == STREAM_LANE).map_or(0, |lane| lane.next) {
                end if end == old.end => (end, old.last),
                end if end > old.end && old.end > 0 => (end, old.end),
                end => (end, end.saturating_sub(1)),
            },
        };
        tip.send_if_modified(|tip| {
            let new = Tip { end, last, is_served, ..*tip };
            std::mem::replace(tip, new) != new
        });
    }
}

impl Queue {
    pub(crate) fn set_replica(&self, is_replica: bool) {
        let change = |tip: &mut Tip| std::mem::replace(&mut tip.is_replica, is_replica) != is_replica;
        self.tip.iter().for_each(|tip| _ = tip.send_if_modified(change));
    }

    /// The offsets that this node can serve a stream's readers. `None` if it has no copy.
    pub fn readable(self: &Arc<Self>) -> Option<Range<u64>> {
        // A follower's tip is unknown until its queue has run.
        self.run(|_| {});
        let end = self.tip.as_ref().map(|tip| *tip.borrow()).filter(Tip::has_copy)?.end;
        Some(self.store.lock().summary(STREAM_LANE).live.first().map_or(end, |run| run.start.min(end))..end)
    }
}

pub struct Reader {
    consumer: Arc<Consumer>,
    tip: watch::Receiver<Tip>,
    /// As of the last [`Reader::fill`].
    seen: Tip,
    scan: Scan,
    next: u64,
    /// Earlier chunks are stepped over.
    since: Millis,
    pages: VecDeque<Entries>,
    /// How far it has come in the first of them.
    place: usize,
}

impl Reader {
    /// `None` unless the consumer is a stream's. An offset that is out of range moves to the nearer end.
    pub fn new(consumer: Arc<Consumer>, offset: Offset) -> Option<Self> {
        let (queue, tip) = (&consumer.queue, consumer.queue.tip.as_ref()?.subscribe());
        let (seen, mut lanes) = (*tip.borrow(), queue.store.lock());
        let end = lanes.summary(STREAM_LANE).next;
        let (next, since) = match offset {
            Offset::Id(id) => (id.min(end), Millis(0)),
            Offset::Last => (seen.last, Millis(0)),
            Offset::Next => (end, Millis(0)),
            Offset::Time(time) => (lanes.seek(STREAM_LANE, time), time),
        };
        drop(lanes);
        let scan = Scan::new(&queue.store, STREAM_LANE);
        Some(Self { consumer, tip, seen, scan, next, since, pages: VecDeque::new(), place: 0 })
    }

    /// The offset that it will read next.
    pub fn position(&self) -> u64 {
        self.next
    }

    /// An offset in the newest chunk that is safe.
    pub fn last_safe(&self) -> u64 {
        self.seen.last.min(self.seen.end.saturating_sub(1))
    }

    /// Waits for more to read. `None` if this node no longer has a sound copy of the stream.
    pub async fn fill(mut self: Box<Self>) -> Option<Box<Self>> {
        self.pages.clear();
        while self.pages.is_empty() {
            let next = self.next;
            self.seen = *self.tip.wait_for(|tip| tip.end > next || !tip.has_copy()).await.ok()?;
            if !self.seen.has_copy() {
                return None;
            }
            let mut located = self.scan.locate(next);
            if matches!(located, Located::OnDisk) {
                let permit = DISK_READS.acquire().await.ok()?;
                let read = move || {
                    let pages = self.scan.read(next);
                    drop(permit);
                    (self, pages)
                };
                let pages;
                (self, pages) = host::spawn_blocking(&Handle::current(), read).await.ok()?;
                located = match pages.is_empty() {
                    true => poll_fn(|context| self.scan.poll_pager(next, context)).await,
                    false => Located::Pages(pages),
                };
            }
            match located {
                Located::Pages(pages) => (self.pages, self.place) = (pages.into(), 0),
                // Another replica still has what this one has lost.
                Located::GoneUntil(_) if self.is_damaged_replica() => return None,
                Located::GoneUntil(live) => self.next = live.max(next),
                Located::OnDisk => {}
            }
            tokio::task::consume_budget().await;
        }
        Some(self)
    }

    fn is_damaged_replica(&self) -> bool {
        self.seen.is_replica && self.consumer.queue.services.upgrade().is_none_or(|all| all.journal().is_damaged())
    }

    /// `None` when it has to be [filled](Reader::fill).
    pub fn next_chunk(&mut self) -> Option<Outgoing> {
        loop {
            let page = self.pages.front()?;
            let Some(first) = page.iter_from(self.place).next() else {
                self.pages.pop_front();
                self.place = 0;
                continue;
            };
            if first.id() >= self.seen.end {
                self.pages.clear();
                return None;
            }
            let (chunk, span, end) = match first.chunk() {
                _ if first.end() <= self.next || first.stamp().time() < self.since => (None, first.span(), first.end()),
                Some(chunk) => {
                    let wanted = match &self.consumer.filter {
                        Some(filter) => chunk.trimmed(|value| filter.passes(value)),
                        None => Some(chunk.whole()),
                    };
                    let outgoing = wanted.map(|Excerpt { skipped, messages, item_count, crc, data }| Outgoing {
                        first: first.id() + u64::from(skipped),
                        messages,
                        item_count,
                        crc,
                        time: first.stamp().time(),
                        data: page.share(data),
                    });
                    (outgoing, first.span(), first.end())
                }
                None => self.convert(page, &first),
            };
            (self.place, self.next) = (self.place + span, self.next.max(end));
            if let Some(chunk) = chunk {
                return Some(chunk);
            }
        }
    }

    /// Makes a chunk of other protocols' messages: of those from `first` on that the consumer wants, as far as they are
    /// neighbours. Also returns how far that has taken it, in the page and in the stream.
    fn convert(&self, page: &Entries, first: &Entry<'_>) -> (Option<Outgoing>, usize, u64) {
        let (mut data, mut span, mut end, mut scratch) = (Vec::new(), 0, first.id(), Vec::new());
        let is_wanted = |entry: &Entry<'_>| !entry.is_chunk() && self.consumer.wants(entry, 0, &mut scratch);
        for entry in page.iter_from(self.place).take_while(is_wanted) {
            if entry.id() != end || end >= self.seen.end {
                break;
            }
            let start = data.len();
            data.extend_from_slice(&[0; 4]);
            let body = entry.message().write_amqp10(&Facts::default(), &mut data);
            data.extend_from_slice(body.bytes());
            let size = (data.len() - start - 4) as u32;
            data[start..start + 4].copy_from_slice(&size.to_be_bytes());
            (span, end) = (span + entry.span(), end + 1);
        }
        // A page has far fewer than 65,535 entries.
        let (count @ 1.., time) = ((end - first.id()) as u16, first.stamp().time()) else {
            return (None, first.span(), first.end());
        };
        let (crc, data) = (crc32fast::hash(&data), data.into());
        (Some(Outgoing { first: first.id(), messages: count.into(), item_count: count, crc, time, data }), span, end)
    }

    /// Counts messages as sent to the client.
    pub fn count_sent(&self, messages: u64) {
        let now = Millis::now();
        self.consumer.delivered.add(now, messages as i64);
        self.consumer.queue.traffic.add(now, Stat::DeliverNoAck, messages);
    }
}
