//! Unpacks chunks for a stream's consumers and runs their filters, with the stream unlocked and in short slices of work.

use std::ops::Range;
use std::sync::Arc;

use tokio::runtime::Handle;
use tokio::sync::Semaphore;

use super::{Consumer, Locked};
use crate::host;
use crate::message::chunk::Unpacked;
use crate::message::{Entries, Entry, Millis};
use crate::queue::{Candidates, Rules, Selection};

/// How much work a task does before it lets others run, in bytes of properties times the filter's weight. That is
/// usually a tenth of a millisecond. A message that takes more by itself is tested on a blocking thread.
const SLICE: usize = 1 << 19;

/// Each may take many megabytes.
static DECOMPRESSIONS: Semaphore = Semaphore::const_new(2);

impl Consumer {
    fn cost(&self, bytes: usize) -> usize {
        bytes.saturating_mul(self.filter.as_ref().map_or(0, |filter| filter.weight()))
    }

    pub(super) fn wants(&self, entry: &Entry<'_>, now: u64, scratch: &mut Vec<u8>) -> bool {
        self.filter.as_ref().is_none_or(|filter| filter.matches(&entry.message(), now, scratch))
    }
}

impl Locked<'_> {
    /// Small pages share a task, so that many consumers at the end of a stream do not take a turn each. A slow filter
    /// has a task to itself, and so delays no other.
    #[inline]
    pub(super) fn start_filtering(&mut self) {
        let Rules::Stream(stream) = &mut self.state.rules else { return };
        if stream.candidates.is_empty() {
            return;
        }
        let Some(services) = self.queue.active_services() else { return };
        let cost = |one: &Candidates<Consumer>| match one.page.iter().next() {
            Some(first) if first.is_chunk() => SLICE,
            _ => one.consumer.cost(one.page.parts()[0].len()),
        };
        while let Some(first) = stream.candidates.pop() {
            let (mut total, mut group) = (cost(&first), vec![first]);
            while let Some(next) = stream.candidates.pop_if(|next| total.saturating_add(cost(next)) <= SLICE) {
                total += cost(&next);
                group.push(next);
            }
            services.runtime().spawn(select_all(group));
        }
    }
}

/// The consumers are those of one stream.
async fn select_all(group: Vec<Candidates<Consumer>>) {
    // One such task starts the next, and sockets must be polled in between.
    tokio::task::yield_now().await;
    let mut selections = Vec::new();
    for candidates in &group {
        selections.push((candidates.consumer.id, select(candidates).await));
    }
    let Some(first) = group.first() else { return };
    first.consumer.queue.run(|queue| {
        if let Rules::Stream(stream) = &mut queue.state.rules {
            selections.into_iter().for_each(|(consumer, selection)| stream.take_selection(consumer, selection));
        }
    });
}

/// Unpacks the chunks that the page starts with, from the first of `ids` on, until that makes enough messages.
pub(super) async fn unpack(page: Entries, ids: Range<u64>) -> Unpacked {
    let is_slow = page.size() > SLICE || page.iter().filter_map(|one| one.chunk()).any(|one| one.has_compressed());
    let mut unpacked = Unpacked::starting_at(ids.start);
    let work = move || {
        for entry in page.iter().take_while(|entry| entry.is_chunk() && entry.id() < ids.end) {
            unpacked.add(&entry);
            if unpacked.is_full() {
                break;
            }
        }
        unpacked
    };
    if !is_slow {
        return work();
    }
    let _permit = DECOMPRESSIONS.acquire().await;
    // It fails only when the node stops.
    host::spawn_blocking(&Handle::current(), work).await.unwrap_or_default()
}

async fn select(candidates: &Candidates<Consumer>) -> Selection {
    let (Candidates { consumer, page, ids }, mut selection) = (candidates, Selection::of(candidates));
    if page.iter().next().is_none_or(|first| !first.is_chunk()) {
        test_all(consumer, page, ids.end, &mut selection).await;
        return selection;
    }
    let unpacked = unpack(page.clone(), ids.clone()).await;
    let (end, runs) = (unpacked.end, unpacked.into_runs());
    for run in &runs {
        test_all(consumer, run, end, &mut selection).await;
    }
    (selection.end, selection.unpacked) = (end, runs.into());
    selection
}

/// Tests the messages before `end`, up to the first chunk.
async fn test_all(consumer: &Arc<Consumer>, page: &Entries, end: u64, selection: &mut Selection) {
    let (mut scratch, now, mut offset, mut spent) = (Vec::new(), Millis::now().unix_millis(), 0, 0);
    loop {
        let Some(entry) = page.iter_from(offset).next().filter(|one| one.id() < end && !one.is_chunk()) else { return };
        let cost = consumer.cost(entry.size().saturating_sub(entry.body_size() as usize));
        let is_match = if cost > SLICE {
            test_on_thread(consumer.clone(), page.slice(offset..offset + entry.span()), now).await
        } else {
            spent += cost;
            consumer.wants(&entry, now, &mut scratch)
        };
        selection.add(entry.id(), is_match);
        offset += entry.span();
        if spent > SLICE {
            spent = 0;
            tokio::task::yield_now().await;
        }
    }
}

async fn test_on_thread(consumer: Arc<Consumer>, message: Entries, now: u64) -> bool {
    let test = move || message.iter().all(|entry| consumer.wants(&entry, now, &mut Vec::new()));
    // It fails only when the node stops.
    host::spawn_blocking(&Handle::current(), test).await.unwrap_or(false)
}
