//! A change of definitions as it is asked for, and what comes of it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::record::Amendment;
use super::retained::RetainedMessage;
use super::{Alteration, BindingSpec, Condition, Definition, Key, PolicySpec, Queue, SessionId};
use crate::journal::Position;

/// Declaring what exists and removing what does not both succeed.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Change {
    Declare(Definition),
    /// Declares policies that take effect together, so that none drops messages that another would keep.
    SetPolicies {
        vhost: String,
        specs: Vec<PolicySpec>,
    },
    /// A vhost or a user takes with it all that belongs to it, and its connections.
    Remove(Key),
    DeleteExchange {
        vhost: String,
        name: String,
        if_unused: bool,
    },
    DeleteQueue {
        vhost: String,
        name: String,
        condition: Condition,
    },
    /// Deletes a queue unless it has a binding.
    DeleteUnboundQueue {
        vhost: String,
        name: String,
    },
    AlterQueue {
        vhost: String,
        name: String,
        alteration: Alteration,
    },
    Unbind {
        vhost: String,
        spec: BindingSpec,
    },
    /// Deletes the exclusive queues of a session that has ended.
    Disown {
        vhost: String,
        owner: SessionId,
    },
    /// Changes a key-value entry.
    Amend {
        vhost: String,
        name: String,
        amendment: Amendment,
    },
    /// Replaces a topic's retained message, or with `None` removes it.
    Retain {
        vhost: String,
        topic: String,
        message: Option<RetainedMessage>,
    },
    /// Removes every definition and every message.
    Reset,
    /// Declares a backup's policy or permission whose pattern cannot be compiled. That pattern matches nothing.
    Restore(Definition),
    /// Compare-and-swap. `None` stands for no definition with this key.
    Swap {
        key: Key,
        expected: Option<Box<Definition>>,
        new: Option<Box<Definition>>,
    },
    /// Switches the event exchange off.
    DeleteEventExchange,
}

#[derive(Default)]
pub struct Applied {
    /// Whether what was declared is new, or what was to be removed was there.
    pub changed: bool,
    /// Whether a swap did not find what it expected, and so did nothing.
    pub conflict: bool,
    /// The reply to the client waits for this.
    pub position: Position,
    /// The queue that was declared.
    pub queue: Option<Arc<Queue>>,
    /// How many ready messages a deleted queue had.
    pub messages: u64,
    pub deleted: Vec<Arc<Queue>>,
}
