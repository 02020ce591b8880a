//! Runs the filters of a stream's consumers, with the stream unlocked and in short slices of work.

use std::sync::Arc;

use tokio::runtime::Handle;

use super::{Consumer, Locked};
use crate::host;
use crate::message::{Entries, Entry, Millis};
use crate::queue::{Candidates, Rules, Selection};

/// How much work a task does before it lets others run, in bytes of properties times the filter's weight. That is
/// usually a tenth of a millisecond. A message that takes more by itself is tested on a blocking thread.
const SLICE: usize = 1 << 19;

impl Consumer {
    fn cost(&self, bytes: usize) -> usize {
        bytes.saturating_mul(self.filter.as_ref().map_or(0, |filter| filter.weight()))
    }

    fn wants(&self, entry: &Entry<'_>, now: u64, scratch: &mut Vec<u8>) -> bool {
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
        let cost = |one: &Candidates<Consumer>| one.consumer.cost(one.page.parts()[0].len());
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

async fn select(candidates: &Candidates<Consumer>) -> Selection {
    let Candidates { consumer, page, ids } = candidates;
    let (mut selection, mut scratch, now) = (Selection::of(candidates), Vec::new(), Millis::now().unix_millis());
    let (mut offset, mut spent) = (0, 0);
    loop {
        let Some(entry) = page.iter_from(offset).next().filter(|entry| entry.id() < ids.end) else { return selection };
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
