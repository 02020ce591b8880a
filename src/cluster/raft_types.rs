//! Raft's values, as they are stored and as they are sent. They are our own, so that a new release of openraft changes
//! no file and no message. The names and the order of the stored fields are part of the data directory's format.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::layout::NodeId;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LeaderId {
    pub term: u64,
    pub node_id: NodeId,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct LogId {
    pub leader_id: LeaderId,
    pub index: u64,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Vote {
    pub leader_id: LeaderId,
    /// Whether a majority has granted it.
    pub committed: bool,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Membership {
    /// One set of voters, or two while they are being changed.
    pub configs: Vec<BTreeSet<NodeId>>,
    /// Voters and learners.
    pub nodes: BTreeMap<NodeId, Address>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    pub addr: String,
}

/// A membership, with the entry that set it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct LoggedMembership {
    pub log_id: Option<LogId>,
    pub membership: Membership,
}

/// How far a log has been applied.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Applied {
    pub last: Option<LogId>,
    pub membership: Arc<LoggedMembership>,
}

impl Applied {
    /// How many entries have been applied.
    pub fn count(&self) -> u64 {
        self.last.map_or(0, |last| last.index + 1)
    }
}

/// An entry of a log. On disk its proposal has another form.
#[derive(Serialize, Deserialize)]
pub struct Entry<P = Proposal> {
    pub log_id: LogId,
    pub payload: Payload<P>,
}

#[derive(Serialize, Deserialize)]
pub enum Payload<P> {
    Blank,
    Normal(P),
    Membership(Membership),
}

impl<P> Entry<P> {
    pub fn proposal(&self) -> Option<&P> {
        if let Payload::Normal(proposal) = &self.payload { Some(proposal) } else { None }
    }

    pub fn map<Q>(self, convert: impl FnOnce(P) -> Q) -> Entry<Q> {
        let payload = match self.payload {
            Payload::Blank => Payload::Blank,
            Payload::Normal(proposal) => Payload::Normal(convert(proposal)),
            Payload::Membership(membership) => Payload::Membership(membership),
        };
        Entry { log_id: self.log_id, payload }
    }
}

/// A command for the definitions as JSON, or records of the journal.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Proposal {
    /// Records wait until so many entries of the definitions' log have been applied.
    pub after: u64,
    pub bytes: Bytes,
    /// The bodies that several queues share. Records name them by their index.
    pub bodies: Vec<Bytes>,
}

impl Proposal {
    pub fn size(&self) -> usize {
        self.bytes.len() + self.bodies.iter().map(Bytes::len).sum::<usize>()
    }
}

/// Never the content, which may hold messages and password hashes.
impl fmt::Display for Proposal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", self.size())
    }
}

impl fmt::Debug for Proposal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

#[derive(Serialize, Deserialize)]
pub struct AppendRequest {
    pub vote: Vote,
    pub previous: Option<LogId>,
    pub entries: Vec<Entry>,
    pub committed: Option<LogId>,
}

#[derive(Serialize, Deserialize)]
pub enum AppendResponse {
    /// The follower's log matches up to here.
    Matched(Option<LogId>),
    /// The follower lacks this entry.
    Conflict(LogId),
    HigherVote(Vote),
}

#[derive(Serialize, Deserialize)]
pub struct VoteRequest {
    pub vote: Vote,
    pub last: Option<LogId>,
    /// The leader that is handing over to this candidate.
    pub transfer_from: Option<Vote>,
}

#[derive(Serialize, Deserialize)]
pub struct VoteResponse {
    pub vote: Vote,
    pub last: Option<LogId>,
    pub granted: bool,
}

#[derive(Serialize, Deserialize)]
pub struct TransferRequest {
    pub from: Vote,
    pub to: NodeId,
    pub last: Option<LogId>,
}
