//! The one path that every change of definitions takes: validate, record, apply.

mod keyed;
mod topology;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::binding::Bindings;
use super::{BindingSpec, Broker, Condition, Definition, Exception, Key, PolicySpec, Queue, ReplyCode, SessionId};
use crate::journal::{Id, Position};

/// Declaring what exists and removing what does not both succeed.
#[derive(Clone, Debug)]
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
    Unbind {
        vhost: String,
        spec: BindingSpec,
    },
    /// Deletes the exclusive queues of a session that has ended.
    Disown {
        vhost: String,
        owner: SessionId,
    },
    /// Removes every definition and every message.
    Reset,
}

#[derive(Default)]
pub struct Applied {
    /// Whether what was declared is new, or what was to be removed was there.
    pub changed: bool,
    /// The reply to the client waits for this.
    pub position: Position,
    /// The queue that was declared.
    pub queue: Option<Arc<Queue>>,
    /// How many ready messages a deleted queue had.
    pub messages: u64,
}

/// What only changes and listings need to know, under the lock that puts changes in order.
#[derive(Default)]
pub(super) struct Definitions {
    pub keyed: BTreeMap<Key, (Id, Definition)>,
    pub bindings: Bindings,
    exclusive: BTreeSet<(SessionId, String)>,
    /// Of the last stored change. Whoever finds their work already done waits for it too.
    position: Position,
}

struct Edit<'a> {
    broker: &'a Arc<Broker>,
    definitions: &'a mut Definitions,
    /// During recovery, the id under which the definition is stored.
    restoring: Option<Id>,
    removed: Vec<Id>,
    deleted_queues: Vec<Arc<Queue>>,
    /// Whether the reply promises something about the disk.
    durable: bool,
    applied: Applied,
}

impl Broker {
    pub fn apply(self: &Arc<Self>, change: Change) -> Result<Applied, Exception> {
        Edit::run(self, &mut self.definitions.lock(), change, None)
    }

    /// Declares what `update` makes of the definition with this key, with no other change in between.
    /// `update` must not call the broker.
    pub fn update(
        self: &Arc<Self>,
        key: &Key,
        update: impl FnOnce(Option<Definition>) -> Result<Definition, Exception>,
    ) -> Result<Applied, Exception> {
        let definitions = &mut *self.definitions.lock();
        let definition = update(definitions.keyed.get(key).map(|(_, current)| current.clone()))?;
        Edit::run(self, definitions, Change::Declare(definition), None)
    }

    pub(super) fn restore(self: &Arc<Self>, id: Id, definition: Definition) -> Result<(), Exception> {
        Edit::run(self, &mut self.definitions.lock(), Change::Declare(definition), Some(id)).map(drop)
    }
}

impl<'a> Edit<'a> {
    fn run(
        broker: &'a Arc<Broker>,
        definitions: &'a mut Definitions,
        change: Change,
        restoring: Option<Id>,
    ) -> Result<Applied, Exception> {
        let (removed, deleted_queues, applied) = Default::default();
        let mut edit = Edit { broker, definitions, restoring, removed, deleted_queues, durable: true, applied };
        match &change {
            Change::Declare(all @ Definition::Exchange { vhost, spec }) => {
                edit.declare_exchange(all, &*broker.vhost(vhost)?, spec)
            }
            Change::Declare(all @ Definition::Queue { vhost, spec }) => {
                edit.declare_queue(all, &*broker.vhost(vhost)?, spec)
            }
            Change::Declare(all @ Definition::Binding { vhost, spec }) => edit.bind(all, &*broker.vhost(vhost)?, spec),
            // Recovery applies policies once it has them all.
            Change::Declare(Definition::Policy { vhost, spec }) if restoring.is_none() => {
                edit.set_policies(&*broker.vhost(vhost)?, std::slice::from_ref(spec))
            }
            Change::SetPolicies { vhost, specs } => edit.set_policies(&*broker.vhost(vhost)?, specs),
            Change::Declare(keyed) => edit.put(keyed),
            Change::Remove(key) => edit.remove(key),
            Change::DeleteExchange { vhost, name, if_unused } => {
                edit.delete_exchange(&*broker.vhost(vhost)?, name, *if_unused)
            }
            Change::DeleteQueue { vhost, name, condition } => {
                edit.delete_queue(&*broker.vhost(vhost)?, name, *condition)
            }
            Change::Unbind { vhost, spec } => edit.unbind(&*broker.vhost(vhost)?, spec),
            Change::Disown { vhost, owner } => edit.disown(&*broker.vhost(vhost)?, *owner),
            Change::Reset => edit.reset(),
        }?;
        Ok(edit.finish())
    }

    /// Logs a definition under the id that it replaces or a new one: before anyone can see it, and so before any
    /// of its messages.
    fn record(&mut self, definition: &Definition, replaced: Option<Id>) -> Result<Id, Exception> {
        self.applied.changed = replaced.is_none();
        let id = self.restoring.or(replaced).unwrap_or_else(|| self.broker.journal.new_id());
        if self.durable && self.restoring.is_none() {
            let value = serde_json::to_vec(definition).map_err(|error| ReplyCode::InternalError.because(error))?;
            self.definitions.position = self.broker.journal.define(vec![(id, Some(value.into()))]);
        }
        Ok(id)
    }

    fn forget(&mut self, id: Id, stored: bool) {
        self.applied.changed = true;
        self.removed.extend(stored.then_some(id));
    }

    /// All removals are one record, so a crash leaves no binding without its queue.
    fn finish(self) -> Applied {
        let durable = self.durable || !self.removed.is_empty();
        if !self.removed.is_empty() {
            self.definitions.position = self.broker.journal.define(self.removed.iter().map(|&id| (id, None)).collect());
        }
        self.deleted_queues.iter().for_each(Queue::discard);
        Applied { position: if durable { self.definitions.position } else { Position::default() }, ..self.applied }
    }
}
