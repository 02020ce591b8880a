//! What an entry of the definitions' log asks for. It is stored as JSON.

use serde::{Deserialize, Serialize};

use super::layout::{Node, NodeId, Origin};
use super::once::ProposalId;
use super::proxy::PlacementId;
use super::restore_steps::RestoreStep;
use crate::broker::{Change, Condition, Replicas};

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Command {
    /// `nonce` identifies the task that waits for the outcome. `creation_id` says which queue of that name a deletion means.
    Change {
        change: Change,
        origin: Origin,
        nonce: u64,
        #[serde(rename = "born")]
        creation_id: Option<PlacementId>,
    },
    /// Only in logs of format 1.
    Join(Node),
    /// `replaces` is the first id of the member that had its name, so that a request that was given up and is committed
    /// late cannot displace the node that has joined since.
    Admit {
        node: Node,
        replaces: Option<NodeId>,
    },
    /// A member has started, perhaps with another id or address. Its transient queues of earlier incarnations are deleted.
    Return {
        node: Node,
        #[serde(rename = "run")]
        incarnation: u64,
    },
    /// A member has been out of reach for a while, and its transient queues are given up.
    Lose(String),
    Forget(String),
    /// To the newest that all members offer.
    RaiseVersion,
    Drain {
        name: String,
        drained: bool,
    },
    Move {
        #[serde(rename = "seat")]
        placement_id: PlacementId,
        replicas: Replicas,
        by: u64,
        origin: Origin,
    },
    /// The move to this placement id is complete.
    Switch(PlacementId),
    /// The queues at these placement ids are to be led by these nodes.
    Spread(Vec<(PlacementId, String)>),
    /// The steps of a [conditional deletion](super::deletion).
    Mark {
        placement_id: PlacementId,
        mark: u64,
    },
    Unmark {
        placement_id: PlacementId,
        mark: u64,
    },
    Delete {
        placement_id: PlacementId,
        mark: u64,
        if_empty: bool,
        origin: Origin,
        /// For the event log.
        #[serde(default)]
        met: Option<Condition>,
    },
    /// A command that applies only the first time that the log has it.
    Once(ProposalId, Box<Command>),
    /// A step of the restore with this id.
    Restore(u64, RestoreStep),
}

impl Command {
    /// Changes nothing, in any version of the protocol. Its commit shows how far the log has come.
    pub const NOTHING: Self = Self::Spread(Vec::new());
}
