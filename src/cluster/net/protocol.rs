//! What nodes say to each other. [`version`](crate::cluster::version) says how that may change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::broker::{Condition, Depths};
use crate::cluster::layout::{GroupId, Node, NodeId, Site};
use crate::cluster::proxy::{PlacementId, Repeats, Request, SessionEvent};
use crate::cluster::raft_types::{AppendRequest, Applied, Proposal, TransferRequest, Vote, VoteRequest};
use crate::events::Actor;
use crate::resources::Alarms;

/// Each end sends this, once they have a version in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Hello {
    pub name: String,
    pub address: String,
    /// Its cluster and its id there, unless it is alone or stopped.
    pub membership: Option<(u64, NodeId)>,
    /// The newest version of the protocol that it offers, and the one that its cluster uses.
    pub version: u32,
    pub cluster_version: u32,
    /// The clusters that it knows to have been replaced by force.
    pub superseded: Vec<u64>,
}

/// What a link carries. A node has one link of each kind to every other, so that messages cannot delay an election.
#[derive(Clone, Copy)]
pub enum Traffic {
    /// Raft's heartbeats and votes, status, and the clock.
    Control,
    Data,
}

/// From the node that dialled.
#[derive(Serialize, Deserialize)]
pub enum Outbound {
    /// Both ends forget the link's recent bodies at each.
    Heartbeat,
    /// Asks for the other end's status in place of its heartbeats. It opens a control link.
    WatchStatus,
    Proxy(Request, Repeats),
    Call(u64, Call, BodyNames),
    /// A call that sends a body ahead. Later calls name it by this number.
    KeepBody(u64, Bytes),
    DropBody(u64),
}

/// Each body that a call is sent without: its place among the call's bodies, and the number under which it went ahead.
pub type BodyNames = Vec<(usize, u64)>;

#[derive(Serialize, Deserialize)]
pub enum Inbound {
    Heartbeat,
    Status(Status),
    Proxy(SessionEvent),
    /// The postcard encoding of whatever the call returns, or why it failed.
    Reply(u64, Result<Bytes, String>),
}

#[derive(Serialize, Deserialize)]
pub enum Call {
    /// A node that is no member may make this call and the next two. Returns the layout.
    Join(Node),
    /// Returns a reading of the broker clock.
    Clock,
    /// Returns the node's introduction.
    Introduce,

    Append(GroupId, AppendRequest),
    Vote(GroupId, VoteRequest),
    PreVote(GroupId, VoteRequest),
    TransferLeader(GroupId, TransferRequest),

    /// A snapshot: the leader asks where the follower's queues end, sends what they lack, and says what that comes to.
    Cursors(GroupId),
    Merge(GroupId, Proposal),
    Install(GroupId, Vote, Applied, Bytes),

    /// To the leader of the definitions. Returns the entry's index, and why it changed nothing if it was refused.
    Propose(Bytes),
    /// Returns once so many entries of the definitions' log have been applied.
    AwaitDefinitions(u64),
    /// To a group's leader, from a queue that is moving there. Returns once the records are committed.
    AppendCopy(GroupId, Proposal),
    /// Returns what listings say of the queues that are served there.
    Reports,
    /// Has its groups go back to their preferred leaders at once.
    Recall,
    /// Returns once that vhost's queues and exchanges follow its policies.
    AwaitPolicies(String),
    /// To the node that serves the queue. Returns its decision.
    Delete(PlacementId, Condition, Option<Arc<Actor>>),
    /// From a restore, to the node that serves the site. Returns once the records are safe.
    Fill(Site, Proposal),
    /// Likewise. Returns whether each queue has had a message, once so many definitions have been applied.
    FindUsed(Site, u64, BTreeSet<PlacementId>),

    /// From version 6. The depths of queues that the caller serves, after so many entries of the definitions' log.
    Depths(u64, BTreeMap<PlacementId, Depths>),
    /// From version 6. Returns where the stream protocol's clients find that node.
    StreamAddresses,
    /// From version 6. Returns what counts there towards the limits of this user and this vhost.
    CountClients {
        user: String,
        vhost: String,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Status {
    /// The groups that it leads and is ready to serve.
    pub leading: Vec<Progress>,
    /// The members after so many entries of the definitions' log.
    pub definitions: u64,
    pub members: Vec<NodeId>,
    /// Its own, and not those that it has heard of.
    pub alarms: Alarms,
    pub sync_latency: Duration,
    /// The groups whose messages it is refusing, since its disk has no room for them.
    pub lacks_room: Vec<GroupId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    pub group: GroupId,
    pub term: u64,
    /// Each replica, whether it votes, and how many entries it lacks.
    pub replicas: Vec<(NodeId, bool, u64)>,
    /// Those that need no snapshot, and lack few bytes of the committed log.
    pub close: Vec<NodeId>,
}
