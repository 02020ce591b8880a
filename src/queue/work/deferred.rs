//! Messages that are in the queue but not at its head: waiting for a retry, or parked behind their group.

use super::WorkQueue;
use super::groups::{Groups, Standing};
use crate::journal::{LaneId, LaneSummary, Lanes};
use crate::message::{Entry, Millis};
use crate::queue::consumers::Consumer;
use crate::queue::ready::{Head, Order};
use crate::queue::span::{Span, Spans};
use crate::queue::turn::{Reason, Turn};

impl<C: Consumer> WorkQueue<C> {
    /// Brings the optional parts into line with the settings. Only the node that serves the queue does this.
    #[cold]
    pub(super) fn adapt(&mut self) {
        self.adapted = true;
        if let Some(mut retries) = self.retries.take_if(|_| self.common.settings.backoff.is_none()) {
            retries.release(Millis::NEVER, &mut self.ready);
        }
        let header = self.common.settings.group_header.as_ref();
        if self.groups.as_ref().map(|groups| &groups.header) != header {
            let new = header.map(|header| Box::new(Groups::new(header.clone())));
            let parked = std::mem::replace(&mut self.groups, new).map(|mut old| old.unpark_all(|_| true));
            parked.into_iter().flat_map(Spans::drain).for_each(|span| self.ready.put_back(span));
        }
    }

    /// Comes before anything else in a turn.
    #[inline]
    pub fn advance_clock(&mut self, turn: &mut Turn<'_, C>) {
        if !self.adapted {
            self.adapt();
        }
        if let Some(retries) = &mut self.retries
            && retries.release(turn.now, &mut self.ready)
        {
            self.head_expires = Millis(0);
            self.retries.take_if(|retries| retries.next_due().is_none());
        }
        self.common.advance_clock(turn);
    }

    /// Replaces estimated sizes by those of the messages themselves. Returns false while it waits for a page.
    #[inline]
    pub fn measure(&mut self, lanes: &mut Lanes<'_>) -> bool {
        let parked = self.groups.iter_mut().map(|groups| &mut groups.parked);
        let retries = self.retries.iter_mut().map(|retries| &mut retries.waiting);
        let dead = self.dead_letters.iter_mut().map(|letters| &mut letters.pending);
        let sets = [&mut self.ready].into_iter().chain(parked).chain(retries).chain(dead);
        // Every set is measured, also after one that is not exact yet.
        sets.map(|set| set.measure(lanes)).filter(|is_exact| !is_exact).count() == 0
    }

    /// When all sizes are exact and no message is with a consumer, a lane's own estimate can be replaced too.
    pub(super) fn correct_lane_sizes(&mut self, lanes: &mut Lanes<'_>) {
        let mut kept = self.kept.take();
        let is_estimated = |lane: &&LaneSummary| lane.estimated && lane.id.number().is_none();
        while let Some(lane) = { lanes.summaries().find(is_estimated).map(|lane| lane.id) } {
            let kept_bytes = kept.as_ref().and_then(|kept| kept.lane(lane)).map_or(0, |kept| kept.bytes);
            lanes.correct_size(lane, self.waiting_bytes(lane) + kept_bytes);
        }
        for lane in kept.iter_mut().flat_map(|kept| &mut kept.lanes).filter(|lane| lane.is_guessed) {
            let rest = lanes.summary(lane.id).live_bytes.saturating_sub(self.waiting_bytes(lane.id));
            lane.bytes = if lane.ids.is_empty() { 0 } else { rest };
            lane.is_guessed = false;
            lanes.correct_size(lane.id, self.waiting_bytes(lane.id) + lane.bytes);
        }
        self.kept = kept;
    }

    fn waiting_bytes(&self, lane: LaneId) -> u64 {
        let parked = self.groups.iter().map(|groups| &groups.parked);
        let retries = self.retries.iter().map(|retries| &retries.waiting);
        let dead = self.dead_letters.iter().map(|letters| &letters.pending);
        [&self.ready].into_iter().chain(parked).chain(retries).chain(dead).map(|set| set.bytes_in(lane)).sum()
    }

    /// Defers the first of `head` if it may not go out yet, or else narrows `head` to those that may.
    pub(super) fn screen(&mut self, turn: &mut Turn<'_, C>, head: &mut Head) -> Standing {
        let (summary, Some(entry)) = (turn.lanes.summary(head.lane), head.entries.iter().next()) else {
            return Standing::Blocked;
        };
        let mut standing = Standing::Free { unseen: false };
        if let Some(groups) = &mut self.groups {
            standing = groups.screen(&mut self.ready, head.lane, &entry, entry.id() >= summary.delivered);
        }
        // After a restart or a change of leader every message is ready, until it gets here.
        let returned = summary.returns.overlapping(&head.ids).next();
        match returned {
            _ if self.common.settings.backoff.is_none() || !matches!(standing, Standing::Free { .. }) => {}
            Some((ids, _)) if ids.start > head.ids.start => head.ids.end = ids.start,
            Some((_, mut returns)) if returns.due > turn.now => {
                // Data format 1 may have it from a wall clock that was ahead.
                let backoff = self.common.settings.backoff.as_ref().filter(|_| entry.stamp().is_wall_time());
                let latest = backoff.and_then(|backoff| backoff.due_after(turn.now, returns.count));
                if let Some(latest) = latest.filter(|&latest| latest < returns.due) {
                    returns.due = latest;
                    turn.lanes.set_returns(head.lane, entry.id()..entry.id() + 1, returns);
                }
                self.ready.remove(&Span::of(head.lane, &entry));
                self.retries.get_or_insert_default().add(Span::of(head.lane, &entry), returns.due);
                return Standing::Parked;
            }
            Some((ids, _)) => head.ids.end = head.ids.end.min(ids.end),
            None => {}
        }
        standing
    }

    /// Parked messages expire too, and are the first to go at a limit.
    pub(super) fn thin_parked(&mut self, turn: &mut Turn<'_, C>) {
        loop {
            let parked = self.groups.as_ref().map_or(0, |groups| groups.parked.sure_bytes());
            let (length, bytes) = (self.backlog().0, self.ready.sure_bytes() + parked);
            // The page that is coming may hold something that a consumer takes.
            let over = self.must_drop(length, bytes) && !turn.lanes.is_loading();
            let may_expire = self.may_expire();
            let Some(groups) = self.groups.as_mut().filter(|one| over || may_expire && one.expires <= turn.now) else {
                return;
            };
            groups.expires = Millis(0);
            let Some(head) = groups.parked.head(&mut turn.lanes, Order::Arrival) else { return };
            let Some(entry) = head.entries.iter().next() else { return };
            let deadline = self.common.settings.deadline(&entry);
            if deadline > turn.now && !over {
                return groups.expires = deadline;
            }
            groups.unpark(head.lane, &entry);
            let reason = if deadline <= turn.now { Reason::Expired } else { Reason::MaxLength };
            self.dead_letter(turn, Span::of(head.lane, &entry), reason);
        }
    }

    /// Comes after messages have left the queue for good.
    #[inline]
    pub(super) fn pass_turns_on(&mut self, gone: &Span) {
        if self.groups.as_mut().is_some_and(|groups| groups.pass_on(gone, &mut self.ready)) {
            self.head_expires = Millis(0);
        }
    }

    /// How many messages are ready or parked, and the size of their bodies.
    #[inline]
    pub fn backlog(&self) -> (u64, u64) {
        let (length, bytes) = self.groups.as_ref().map_or((0, 0), |groups| (groups.parked.len, groups.parked.bytes));
        (self.ready.len + length, self.ready.bytes + bytes)
    }

    /// The same for those that wait for a retry.
    #[inline]
    pub fn retrying(&self) -> (u64, u64) {
        self.retries.as_ref().map_or((0, 0), |retries| (retries.waiting.len, retries.waiting.bytes))
    }

    /// Whether a message that is stored is neither with a consumer nor being passed on.
    pub fn has_waiting(&self, lane: LaneId, id: u64) -> bool {
        let deferred = self.groups.iter().map(|one| &one.parked).chain(self.retries.iter().map(|one| &one.waiting));
        self.dead_letters.as_ref().is_some_and(|letters| letters.holds(lane, id))
            || [&self.ready].into_iter().chain(deferred).any(|set| set.first_within(lane, id..id + 1).is_some())
    }

    pub fn is_parked(&self, lane: LaneId, id: u64) -> bool {
        self.groups.as_ref().is_some_and(|groups| groups.parked.first_within(lane, id..id + 1).is_some())
    }

    /// Takes a waiting message out from wherever it is, and counts it as unacknowledged. Returns whether it was there.
    pub fn take_out(&mut self, lane: LaneId, entry: &Entry<'_>) -> bool {
        let span = Span::of(lane, entry);
        let found = !self.ready.extract(&span).is_empty()
            || self.groups.as_mut().is_some_and(|groups| groups.unpark(lane, entry))
            || self.retries.as_mut().is_some_and(|retries| !retries.waiting.extract(&span).is_empty())
            || self.dead_letters.as_mut().is_some_and(|letters| letters.take_out(&span));
        (self.head_expires, self.common.unacked) = (Millis(0), self.common.unacked + u64::from(found));
        found
    }

    /// Has the parked messages line up again, behind any that were taken out from before them and have come back.
    pub fn regroup(&mut self) {
        let parked = self.groups.as_mut().map(|groups| groups.unpark_all(|_| true));
        parked.into_iter().flat_map(Spans::drain).for_each(|span| self.ready.put_back(span));
    }
}
