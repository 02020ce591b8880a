//! Between openraft's values and [our own](crate::cluster::raft_types).

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bytes::Bytes;
use openraft::raft::{
    AppendEntriesRequest, AppendError, AppendResult, TransferLeaderRequest, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{EntryOf, SnapshotMetaOf, SnapshotOf};
use openraft::{BasicNode, EntryPayload, Snapshot, SnapshotMeta, StoredMembership};

use super::Types;
use crate::cluster::layout::NodeId;
use crate::cluster::raft_types::{self as own, Applied, Payload};

type LeaderId = openraft::impls::leader_id_adv::LeaderId<u64, NodeId>;
type LogId = openraft::LogId<LeaderId>;
type Vote = openraft::Vote<LeaderId>;
type Membership = openraft::Membership<NodeId, BasicNode>;

impl From<LogId> for own::LogId {
    fn from(LogId { leader_id: LeaderId { term, node_id }, index }: LogId) -> Self {
        Self { leader_id: own::LeaderId { term, node_id }, index }
    }
}

impl From<own::LogId> for LogId {
    fn from(own::LogId { leader_id: own::LeaderId { term, node_id }, index }: own::LogId) -> Self {
        Self { leader_id: LeaderId { term, node_id }, index }
    }
}

impl From<Vote> for own::Vote {
    fn from(Vote { leader_id: LeaderId { term, node_id }, committed }: Vote) -> Self {
        Self { leader_id: own::LeaderId { term, node_id }, committed }
    }
}

impl From<own::Vote> for Vote {
    fn from(own::Vote { leader_id: own::LeaderId { term, node_id }, committed }: own::Vote) -> Self {
        Self { leader_id: LeaderId { term, node_id }, committed }
    }
}

impl From<&Membership> for own::Membership {
    fn from(membership: &Membership) -> Self {
        let nodes = membership.nodes().map(|(&id, node)| (id, own::Address { addr: node.addr.clone() }));
        Self { configs: membership.get_joint_config().clone(), nodes: nodes.collect() }
    }
}

impl own::Membership {
    /// Fails if a voter has no address.
    fn to_openraft(&self) -> io::Result<Membership> {
        let nodes = BTreeMap::from_iter(self.nodes.iter().map(|(&id, node)| (id, BasicNode::new(&node.addr))));
        Membership::new(self.configs.clone(), nodes).map_err(io::Error::other)
    }
}

impl own::Entry {
    pub(super) fn of(entry: EntryOf<Types>) -> Self {
        let payload = match entry.payload {
            EntryPayload::Blank => Payload::Blank,
            EntryPayload::Normal(proposal) => Payload::Normal(proposal),
            EntryPayload::Membership(membership) => Payload::Membership((&membership).into()),
        };
        Self { log_id: entry.log_id.into(), payload }
    }

    pub(super) fn into_openraft(self) -> io::Result<EntryOf<Types>> {
        let payload = match self.payload {
            Payload::Blank => EntryPayload::Blank,
            Payload::Normal(proposal) => EntryPayload::Normal(proposal),
            Payload::Membership(membership) => EntryPayload::Membership(membership.to_openraft()?),
        };
        Ok(openraft::Entry { log_id: self.log_id.into(), payload })
    }
}

impl Applied {
    pub(super) fn of(SnapshotMeta { last_log_id, last_membership }: &SnapshotMetaOf<Types>) -> Self {
        let (log_id, membership) = (last_membership.log_id().map(Into::into), last_membership.membership().into());
        Self { last: last_log_id.map(Into::into), membership: Arc::new(own::LoggedMembership { log_id, membership }) }
    }

    pub(super) fn to_openraft(&self) -> io::Result<SnapshotMetaOf<Types>> {
        let own::LoggedMembership { log_id, membership } = &*self.membership;
        let last_membership = StoredMembership::new(log_id.map(Into::into), membership.to_openraft()?);
        Ok(SnapshotMeta { last_log_id: self.last.map(Into::into), last_membership })
    }

    pub fn snapshot(&self, snapshot: Bytes) -> io::Result<SnapshotOf<Types, Bytes>> {
        Ok(Snapshot { meta: self.to_openraft()?, snapshot })
    }
}

impl From<AppendEntriesRequest<Types>> for own::AppendRequest {
    fn from(request: AppendEntriesRequest<Types>) -> Self {
        Self {
            vote: request.vote.into(),
            previous: request.prev_log_id.map(Into::into),
            entries: request.entries.into_iter().map(own::Entry::of).collect(),
            committed: request.leader_commit.map(Into::into),
        }
    }
}

impl own::AppendRequest {
    pub fn into_openraft(self) -> io::Result<AppendEntriesRequest<Types>> {
        Ok(AppendEntriesRequest {
            vote: self.vote.into(),
            prev_log_id: self.previous.map(Into::into),
            entries: self.entries.into_iter().map(own::Entry::into_openraft).collect::<io::Result<_>>()?,
            leader_commit: self.committed.map(Into::into),
        })
    }
}

impl own::AppendResponse {
    pub fn of(result: AppendResult<Types>) -> Self {
        match result {
            Ok(matched) => Self::Matched(matched.map(Into::into)),
            Err(AppendError::Conflict { log_id, .. }) => Self::Conflict(log_id.into()),
            Err(AppendError::HigherVote(vote)) => Self::HigherVote(vote.into()),
        }
    }

    pub(super) fn into_openraft(self) -> AppendResult<Types> {
        match self {
            Self::Matched(matched) => Ok(matched.map(Into::into)),
            Self::Conflict(log_id) => Err(AppendError::Conflict { log_id: log_id.into(), hint: None }),
            Self::HigherVote(vote) => Err(AppendError::HigherVote(vote.into())),
        }
    }
}

impl From<VoteRequest<Types>> for own::VoteRequest {
    fn from(VoteRequest { vote, last_log_id, leadership_transfer_from }: VoteRequest<Types>) -> Self {
        let transfer_from = leadership_transfer_from.map(Into::into);
        Self { vote: vote.into(), last: last_log_id.map(Into::into), transfer_from }
    }
}

impl From<own::VoteRequest> for VoteRequest<Types> {
    fn from(own::VoteRequest { vote, last, transfer_from }: own::VoteRequest) -> Self {
        let leadership_transfer_from = transfer_from.map(Into::into);
        Self { vote: vote.into(), last_log_id: last.map(Into::into), leadership_transfer_from }
    }
}

impl From<VoteResponse<Types>> for own::VoteResponse {
    fn from(VoteResponse { vote, vote_granted, last_log_id }: VoteResponse<Types>) -> Self {
        Self { vote: vote.into(), last: last_log_id.map(Into::into), granted: vote_granted }
    }
}

impl From<own::VoteResponse> for VoteResponse<Types> {
    fn from(own::VoteResponse { vote, last, granted }: own::VoteResponse) -> Self {
        Self { vote: vote.into(), vote_granted: granted, last_log_id: last.map(Into::into) }
    }
}

impl From<TransferLeaderRequest<Types>> for own::TransferRequest {
    fn from(request: TransferLeaderRequest<Types>) -> Self {
        let last = request.last_log_id().copied().map(Into::into);
        Self { from: (*request.from_leader()).into(), to: *request.to_node_id(), last }
    }
}

impl From<own::TransferRequest> for TransferLeaderRequest<Types> {
    fn from(own::TransferRequest { from, to, last }: own::TransferRequest) -> Self {
        Self::new(from.into(), to, last.map(Into::into))
    }
}
