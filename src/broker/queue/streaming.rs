//! What the stream protocol asks of the node that serves a stream: its bounds, what it tracks, and who may read.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::locked::State;
use super::queries::{Query, Response, unanswered};
use super::{Consumer, Locked, Queue};
use crate::exception::{Exception, ReplyCode};
use crate::journal::{Position, Synced};
use crate::queue::{MAX_NAMES, QueueType, Rules, Tracked};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum StreamQuery {
    Bounds,
    /// The value under one name, or under all.
    Tracked(Tracked, Option<Bytes>),
}

/// Offsets of a stream.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Bounds {
    /// `None` if it has no messages.
    pub first: Option<u64>,
    /// In the newest chunk.
    pub last: u64,
    pub end: u64,
}

impl Queue {
    pub async fn bounds(self: &Arc<Self>) -> Result<Bounds, Exception> {
        let Response::Bounds(bounds) = self.ask_stream(StreamQuery::Bounds).await? else { return Err(unanswered()) };
        Ok(bounds)
    }

    /// Names and their values: of all, or of the one that is given if the stream knows it.
    pub async fn tracked(self: &Arc<Self>, kind: Tracked, name: Option<&[u8]>) -> Result<Vec<(Bytes, u64)>, Exception> {
        let query = StreamQuery::Tracked(kind, name.map(Bytes::copy_from_slice));
        let Response::Tracked(found) = self.ask_stream(query).await? else { return Err(unanswered()) };
        Ok(found)
    }

    async fn ask_stream(self: &Arc<Self>, query: StreamQuery) -> Result<Response, Exception> {
        match self.ask_and_wait(Query::Stream(query.clone())).await? {
            Some(response) => Ok(response),
            None => self.answer_here(query).await,
        }
    }

    /// The answer is found at once, and given when it is safe. A publisher skips what it is told that the stream has.
    pub(crate) fn answer_here(
        self: &Arc<Self>,
        query: StreamQuery,
    ) -> impl Future<Output = Result<Response, Exception>> + use<> {
        let (response, queue) = (self.run_here(|locked| locked.answer(query)).flatten(), self.clone());
        async move { queue.stored().await.and(response) }
    }

    pub(super) fn is_synced(&self, position: Position) -> bool {
        self.services.upgrade().is_some_and(|services| services.journal().is_synced(position))
    }

    /// For a stream with messages that are not on disk yet. A declare waits for this, to count its client's publishes.
    pub(crate) fn pending_sync(&self) -> Option<Synced> {
        if self.kind != QueueType::Stream {
            return None;
        }
        let Rules::Stream(stream) = &self.state.lock().rules else { return None };
        Some(self.services.upgrade()?.journal().synced(stream.awaited_position()?))
    }

    /// For a member of a group that was told to stop, and has.
    pub fn step_down(self: &Arc<Self>, consumer: &Consumer) {
        self.run(|queue| match queue.proxy() {
            Some(proxy) => proxy.step_down(consumer.id),
            None => queue.state.rules.common_mut().consumers.step_down(consumer.id),
        });
    }
}

impl Locked<'_> {
    fn answer(&mut self, query: StreamQuery) -> Result<Response, Exception> {
        let of = self.queue.resource();
        let Rules::Stream(stream) = &self.state.rules else { return Err(of.not_found()) };
        let StreamQuery::Tracked(kind, name) = query else {
            let first = stream.retained.firsts().next().map(|(_, first)| first);
            return Ok(Response::Bounds(Bounds { first, last: stream.last_batch, end: stream.end }));
        };
        Ok(Response::Tracked(match (stream.tracking.as_deref(), name) {
            (None, _) => Vec::new(),
            (Some(tracking), _) if tracking.read_at.is_some() => {
                return Err(ReplyCode::InternalError.because(format_args!("the stored offsets of {of} cannot be read")));
            }
            (Some(tracking), Some(name)) => Vec::from_iter(tracking.get(kind, &name).map(|value| (name, value))),
            (Some(tracking), None) => tracking.all(kind).map(|(name, value)| (name.to_vec().into(), value)).collect(),
        }))
    }

    /// Reads what a stream that has just started here tracks. No named publisher's chunk can be decided without that, so
    /// this waits for the disk.
    #[inline]
    pub(super) fn provide_tracking(&mut self) {
        let Some(tracking) = self.state.rules.tracking_mut() else { return };
        let (queue, now) = (self.queue.resource(), self.turn.now);
        if let Some(due) = tracking.read_at.filter(|&due| due <= now)
            && let Err(error) = tracking.read(&mut self.turn.lanes, now)
            && due.0 == 0
        {
            tracing::error!(%error, %queue, "cannot read the stored offsets; named publishers are refused until it works");
        }
        // Once for each time that all names may have been replaced.
        if tracking.forgotten > 0 && tracking.warned_at.is_none_or(|at| tracking.forgotten >= at + MAX_NAMES as u64) {
            tracking.warned_at = Some(tracking.forgotten);
            tracing::warn!(%queue, "forgetting the oldest of more than {MAX_NAMES} publishers' names or stored offsets");
        }
    }

    /// Tells the members of groups whether they are active.
    pub(super) fn announce_groups(&mut self) {
        let State { rules, serving, .. } = &mut *self.state;
        for (consumer, is_active) in rules.common_mut().consumers.take_group_changes() {
            match (consumer.remote_key, serving.server_mut()) {
                (None, _) => consumer.tell_active(is_active),
                (Some(remote_key), Some(server)) => server.announce_in_group(remote_key, is_active),
                (Some(_), None) => {}
            }
        }
    }
}
