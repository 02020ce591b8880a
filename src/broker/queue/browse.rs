//! A walk over a queue's messages, for an operator who looks at, deletes, redrives or rewinds some of them.
//! It holds the queue for a page at a time, so traffic goes on, and it leaves out whatever came after it began.

use std::cmp::Reverse;
use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};

use serde::{Deserialize, Serialize};

use super::filtering::unpack;
use super::{Consumer, Locked, Queue};
use crate::exception::{Exception, ReplyCode};
use crate::journal::{Cursors, LaneId, LaneSummary, Read, Returns};
use crate::message::{Entries, Entry, Message, Millis};
use crate::queue::{DeathMark, Departure, Kept, KeptMark, Rules, Span};

const STEP_SIZE: usize = 128 * 1024;

/// Which messages are meant. All conditions must hold.
#[derive(Default)]
pub struct Filter {
    /// Each name, and its value as text.
    pub headers: Vec<(String, String)>,
    /// Of the body.
    pub contains: Vec<u8>,
}

impl Filter {
    fn admits(&self, message: &Message<'_>) -> bool {
        let has = |(name, text): &(String, String)| {
            message.header(name).is_some_and(|value| value.decode().to_string() == *text)
        };
        self.headers.iter().all(has) && memchr::memmem::find(&message.payload(), &self.contains).is_some()
    }
}

/// Which of a queue's messages a walk visits.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum Among {
    #[default]
    Waiting,
    Unacked,
    /// Those that have left between these times, and are kept for a rewind.
    Kept {
        since: Millis,
        until: Millis,
        only_purged: bool,
    },
}

impl Among {
    /// The first id within `ids` that may be one.
    fn first(self, rules: &Rules<Consumer>, lane: &LaneSummary, ids: Range<u64>) -> Option<u64> {
        match self {
            Self::Waiting => Kept::first_other(rules.kept(), lane, ids),
            // So that a backlog is not read.
            Self::Unacked => Kept::first_other(rules.kept(), lane, ids.start..ids.end.min(lane.delivered)),
            Self::Kept { .. } => {
                KeptMark::within(lane, ids).find(|(_, mark)| self.admits(mark)).map(|(ids, _)| ids.start)
            }
        }
    }

    fn admits(self, KeptMark { how, period }: &KeptMark) -> bool {
        let Self::Kept { since, until, only_purged } = self else { return false };
        since < period.end && period.start <= until && (!only_purged || *how == Departure::ByOperator)
    }
}

/// How far a walk has come. It means the same on every replica, so a later request can carry on with it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Walk {
    start: Cursors,
    from: Cursors,
    until: Cursors,
    /// It passes over what has arrived later, such as the messages of another queue that has taken this one's name.
    latest_arrival: Millis,
    /// Of those that it has found.
    last_found: Millis,
    pub among: Among,
    /// How many messages it has passed, of about how many.
    pub seen: u64,
    pub total: u64,
}

impl Walk {
    fn new(among: Among, (start, until): (Cursors, Cursors), latest_arrival: Millis, total: u64) -> Self {
        Self { from: start.clone(), start, until, latest_arrival, last_found: Millis(0), among, seen: 0, total }
    }

    /// A walk over just the messages that this one has passed.
    pub fn again(&self) -> Self {
        Self::new(self.among, (self.start.clone(), self.from.min(&self.until)), self.last_found, self.seen)
    }

    /// A walk to just this message.
    pub fn only(&self, found: &Found) -> Self {
        let (entry, mut start, mut until) = (found.entry(), Cursors::default(), Cursors::default());
        start.set(found.lane, entry.id());
        until.set(found.lane, entry.end());
        Self::new(self.among, (start, until), entry.stamp().time(), 1)
    }
}

/// A message that a walk has come to.
pub struct Found {
    pub lane: LaneId,
    /// That message alone.
    pub entries: Entries,
    pub redelivered: bool,
    /// How often it has come back, if the queue counts that.
    pub returns: u32,
    /// If it waits for a time.
    pub due: Option<Millis>,
    /// Why it died, if it is a pending dead letter.
    pub death: Option<&'static str>,
    /// About when it left the queue, if it is kept for a rewind.
    pub left_at: Option<Millis>,
}

impl Found {
    pub(in crate::broker) fn entry(&self) -> Entry<'_> {
        self.entries.iter().next().unwrap_or(Entry::new(&[], None))
    }

    /// Takes it out from wherever the walk found it. Returns whether it was still there.
    pub(in crate::broker) fn take_out(&self, rules: &mut Rules<Consumer>) -> bool {
        match self.left_at {
            None => rules.take_out(self.lane, &self.entry()),
            Some(_) => rules.work_mut().is_some_and(|rules| rules.take_out_kept(self.lane, &self.entry())),
        }
    }

    /// Itself, or else the next of its chunk's messages. Also returns the id after them.
    async fn messages_from(&self, id: u64) -> (Vec<Self>, u64) {
        if !self.entry().is_chunk() {
            return (vec![Self { entries: self.entries.clone(), ..*self }], self.entry().end());
        }
        let (unpacked, mut messages) = (unpack(self.entries.clone(), id..u64::MAX).await, Vec::new());
        let end = unpacked.end;
        for run in unpacked.into_runs() {
            let mut start = 0;
            for entry in run.iter() {
                messages.push(Self { entries: run.slice(start..start + entry.span()), ..*self });
                start += entry.span();
            }
        }
        (messages, end)
    }
}

/// Lanes of one rank are merged by arrival. So this is the order of delivery, and roughly that of due times.
fn rank(lane: LaneId) -> (Option<u16>, Reverse<u8>) {
    (lane.number(), Reverse(lane.priority()))
}

impl Queue {
    /// Like [`Queue::run`], but fails unless the queue is served here.
    pub(in crate::broker) fn run_here<T>(
        self: &Arc<Self>,
        act: impl FnOnce(&mut Locked<'_>) -> T,
    ) -> Result<T, Exception> {
        self.run(|queue| {
            queue.check_open()?;
            if queue.is_serving() { Ok(act(queue)) } else { Err(self.changed_nodes()) }
        })
    }

    pub(super) fn changed_nodes(&self) -> Exception {
        ReplyCode::InternalError.because(format_args!("{} has changed nodes", self.resource()))
    }

    /// This and what follows it work on the node that serves the queue.
    pub fn walk(self: &Arc<Self>, mut among: Among) -> Result<Walk, Exception> {
        match &mut among {
            Among::Waiting => {}
            Among::Unacked => self.unless_stream("a peek at unacked messages")?,
            Among::Kept { since, .. } => {
                let none = || {
                    ReplyCode::PreconditionFailed.because(format_args!("{} has no x-rewind-window", self.resource()))
                };
                *since = Millis(Millis::now().0.saturating_sub(self.rewind_window().ok_or_else(none)?)).max(*since);
            }
        }
        let until = self.run_here(|queue| queue.turn.lanes.cursors())?;
        let counts = self.stored_counts();
        let total = match among {
            Among::Waiting => counts.ready + counts.delayed + counts.dead_letters,
            Among::Unacked => counts.unacked,
            Among::Kept { .. } => counts.kept,
        };
        Ok(Walk::new(among, (Cursors::default(), until), Millis::NEVER, total))
    }

    /// Goes on for about a page, or until it has found `most`. `None` at the end.
    pub async fn step(
        self: &Arc<Self>,
        walk: &mut Walk,
        filter: &Filter,
        most: u64,
    ) -> Result<Option<Vec<Found>>, Exception> {
        let page =
            poll_fn(|context| self.run_here(|queue| queue.next_page(walk.clone(), context))?.map(Ok::<_, Exception>))
                .await?;
        let Some((page, passed)) = page else { return Ok(None) };
        let mut found = Vec::new();
        for stored in page {
            let (lane, end) = (stored.lane, stored.entry().end());
            let (messages, reached) = stored.messages_from(walk.from.of(lane)).await;
            for one in messages {
                if found.len() as u64 >= most {
                    return Ok(Some(found));
                }
                walk.from.set(lane, one.entry().end());
                walk.seen = walk.seen.saturating_add(1);
                let (entry, arrival) = (one.entry(), one.entry().stamp().time());
                if entry.id() < walk.until.of(lane) && arrival <= walk.latest_arrival && filter.admits(&entry.message())
                {
                    walk.last_found = walk.last_found.max(arrival);
                    found.push(one);
                }
            }
            if stored.entry().is_chunk() {
                walk.from.set(lane, reached);
                // A page of chunks may unpack to any size.
                if reached < end || found.iter().map(|one| one.entries.size()).sum::<usize>() > STEP_SIZE {
                    tokio::task::yield_now().await;
                    return Ok(Some(found));
                }
            }
        }
        walk.from = passed;
        tokio::task::yield_now().await;
        Ok(Some(found))
    }

    /// Returns how many of them were still waiting. Follow this with [`Queue::stored`].
    pub fn delete(self: &Arc<Self>, found: &[Found]) -> Result<u64, Exception> {
        self.unless_stream("deleting messages")?;
        self.run_here(|locked| {
            let (Locked { state, turn, .. }, mut count) = (&mut *locked, 0);
            for (lane, entry) in found.iter().map(|one| (one.lane, one.entry())) {
                if turn.lanes.summary(lane).live.contains(entry.id()) && state.rules.take_out(lane, &entry) {
                    turn.note_drop(&Span::of(lane, &entry), "deleted");
                    state.rules.delete_taken(turn, Span::of(lane, &entry));
                    count += 1;
                }
            }
            locked.log();
            count
        })
    }
}

impl Locked<'_> {
    /// The waiting messages that come next, as far as a page of each lane goes, and where the walk stands after them.
    fn next_page(&mut self, walk: Walk, context: &mut Context<'_>) -> Poll<Option<(Vec<Found>, Cursors)>> {
        let (Walk { mut from, until, among, .. }, Locked { state, turn, .. }) = (walk, self);
        let first_live = |lane: &LaneSummary| {
            let ids = from.of(lane.id)..until.of(lane.id);
            Some((lane.id, lane.id.holds_messages().then(|| among.first(&state.rules, lane, ids))??))
        };
        let mut rivals: Vec<_> = turn.lanes.summaries().filter_map(first_live).collect();
        let Some(first) = rivals.iter().map(|&(lane, _)| rank(lane)).min() else { return Poll::Ready(None) };
        rivals.retain(|&(lane, _)| rank(lane) == first);
        let mut pages = Vec::new();
        for (lane, id) in rivals {
            match turn.lanes.read(lane, id) {
                Read::Page(page) => pages.push((lane, page)),
                Read::GoneUntil(next) => {
                    from.set(lane, next.max(id + 1));
                    return Poll::Ready(Some((Vec::new(), from)));
                }
                Read::Loading => {
                    turn.lanes.wake_on_load(context.waker());
                    return Poll::Pending;
                }
            }
        }
        // Another page of one lane may come before the rest of this page of the other.
        let horizon = pages.iter().filter_map(|(_, page)| Some(page.iter().last()?.stamp())).min();
        let mut found = Vec::new();
        for (lane, page) in pages {
            let (summary, mut end) = (turn.lanes.summary(lane), 0);
            for entry in page.iter().take_while(|entry| Some(entry.stamp()) <= horizon) {
                let (id, start) = (entry.id(), end);
                end += entry.span();
                from.set(lane, entry.end());
                let returns = summary.returns.get(&id).unwrap_or_default();
                let kept = KeptMark::decode(returns);
                let is_wanted = match &kept {
                    Some(mark) => among.admits(mark),
                    None if state.rules.has_waiting(lane, id) => among == Among::Waiting,
                    None => among == Among::Unacked,
                };
                if id < until.of(lane) && summary.live.contains(id) && is_wanted {
                    let death = DeathMark::decode(returns.count).map(|mark| mark.0.name());
                    let returns = if death.is_some() || kept.is_some() { Returns::default() } else { returns };
                    let due = state.rules.due(&entry).or(Some(returns.due).filter(|&due| due > turn.now));
                    let redelivered =
                        id < summary.delivered && !state.rules.work().is_some_and(|queue| queue.is_parked(lane, id));
                    found.push(Found {
                        lane,
                        entries: page.slice(start..end),
                        redelivered,
                        returns: returns.count,
                        due,
                        death,
                        left_at: kept.map(|mark| mark.period.start),
                    });
                }
            }
        }
        found.sort_by_key(|one| one.entry().stamp());
        Poll::Ready(Some((found, from)))
    }
}
