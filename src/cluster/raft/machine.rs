//! The part of a state machine that is the same for the definitions and for queues.
//!
//! The journal is the state, so a snapshot is never written. To openraft it is how far the journal has come; to a
//! follower it is whatever the leader holds at the time of sending.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder};

use super::{Log, LogId, Types};
use crate::cluster::raft_types::{Applied, LoggedMembership, Proposal};

/// What a group replicates. It tells its log, by [`Log::keep_applied`], when effects have reached the journal.
pub trait Content: Send + Sync + 'static {
    /// `applied` includes this entry, which may have no proposal.
    fn apply(&self, applied: Applied, proposal: Option<Proposal>) -> BoxFuture<'_, io::Result<Option<String>>>;

    /// The part of a snapshot that is small enough to be sent whole.
    fn snapshot(&self) -> io::Result<Bytes>;

    fn install(&self, applied: Applied, snapshot: Bytes) -> BoxFuture<'_, io::Result<()>>;
}

#[derive(Clone)]
pub struct Machine {
    log: Log,
    content: Arc<dyn Content>,
    applied: Applied,
}

impl Machine {
    pub fn new(log: Log, content: Arc<dyn Content>) -> Self {
        Self { applied: log.applied(), log, content }
    }
}

impl RaftSnapshotBuilder<Types> for Machine {
    type SnapshotData = Bytes;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Bytes>> {
        self.log.applied().snapshot(Bytes::new())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Bytes;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembershipOf<Types>)> {
        self.applied.to_openraft().map(|meta| (meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last = Some(entry.log_id.into());
            let proposal = match entry.payload {
                EntryPayload::Normal(proposal) => Some(proposal),
                EntryPayload::Blank => None,
                EntryPayload::Membership(membership) => {
                    let (log_id, membership) = (self.applied.last, (&membership).into());
                    self.applied.membership = Arc::new(LoggedMembership { log_id, membership });
                    None
                }
            };
            let response = self.content.apply(self.applied.clone(), proposal).await?;
            if let Some(responder) = responder {
                responder.send(response);
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, snapshot: Bytes) -> io::Result<()> {
        self.applied = Applied::of(meta);
        self.content.install(self.applied.clone(), snapshot).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Bytes>>> {
        self.applied.last.map(|_| self.applied.snapshot(self.content.snapshot()?)).transpose()
    }
}
