//! The one path that every change of definitions takes: validate, record, apply.

mod events;
mod first_use;
mod keyed;
mod plugins;
mod policies;
mod prepare;
mod records;
mod snapshot;
mod topology;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use tokio::time::Instant;

use super::definition::Definitions;
use super::request::{Applied, Change};
use super::{Broker, Definition, Keeping, Key, PolicySpec, Queue, Vhost};
use crate::exception::{Exception, ReplyCode};
use crate::host;
use crate::journal::{Id, Position};

pub use events::{Agreed, Cause};
pub use prepare::Prepared;

/// For how long an update is tried again.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(15);

impl Change {
    /// The others may compile something or visit every queue, which would hold up a thread that carries messages.
    fn is_quick(&self) -> bool {
        match self {
            Self::Declare(definition) => definition.key().is_none(),
            Self::SetPolicies { .. } | Self::Remove(_) | Self::Reset | Self::Restore(_) | Self::Swap { .. } => false,
            _ => true,
        }
    }

    fn is_of_federation(&self) -> bool {
        match self {
            Self::Declare(definition) | Self::Restore(definition) => definition.is_of_federation(),
            Self::Swap { new, .. } => new.as_ref().is_some_and(|definition| definition.is_of_federation()),
            Self::SetPolicies { specs, .. } => specs.iter().any(PolicySpec::federates),
            _ => false,
        }
    }
}

enum Attempt {
    Applied(Applied),
    NeedsCluster(Box<Change>),
}

/// Where a change comes from.
#[derive(Clone, Copy, PartialEq)]
enum Source {
    Client,
    /// A client of another node, which does the counting.
    Peer,
    /// Another node, which has accepted it already.
    Snapshot,
    /// The journal, which has it under this id.
    Recovery(Id),
}

struct Edit<'a> {
    broker: &'a Arc<Broker>,
    definitions: &'a mut Definitions,
    /// During recovery, the id under which the definition is stored.
    restoring: Option<Id>,
    /// Whether limits hold.
    is_new: bool,
    /// Whether this node's metrics count it.
    is_own: bool,
    is_disowning: bool,
    removed: Vec<Id>,
    removed_vhosts: Vec<Arc<Vhost>>,
    /// Whether the reply promises something about the disk.
    durable: bool,
    prepared: Prepared,
    cause: &'a Cause,
    applied: Applied,
}

impl Broker {
    /// Resolves once the change holds on this node. It holds no thread while it waits for a cluster. The event log puts
    /// it down to the task's [actor](crate::events::Actor::current).
    pub async fn apply(self: &Arc<Self>, change: Change) -> Result<Applied, Exception> {
        let applied = self.apply_ahead_of_events(change).await?;
        if applied.changed {
            self.events.written().await;
        }
        Ok(applied)
    }

    /// The same, but the caller must wait for the event log before it answers a client. It can then wait once for many
    /// changes, or after the journal's sync, when the events are usually written already.
    pub async fn apply_ahead_of_events(self: &Arc<Self>, change: Change) -> Result<Applied, Exception> {
        let (changed_policies, cause) = (change.changes_policies_of().map(String::from), Cause::current());
        let attempt = if change.is_quick() {
            self.apply_unless_clustered(change, &cause)
        } else {
            let broker = self.clone();
            let attempt = host::spawn_blocking(&self.runtime, move || broker.apply_unless_clustered(change, &cause));
            attempt.await.map_err(|error| ReplyCode::InternalError.because(error))?
        };
        let applied = match attempt? {
            Attempt::Applied(applied) => applied,
            Attempt::NeedsCluster(change) => {
                let stopped = || ReplyCode::InternalError.because("this node is not taking part in its cluster");
                self.peers().ok_or_else(stopped)?.change(*change).await?
            }
        };
        if let Some(vhost) = changed_policies {
            self.await_policies(&vhost).await;
        }
        Ok(applied)
    }

    /// For a node that is in no cluster.
    pub fn apply_alone(self: &Arc<Self>, change: Change) -> Result<Applied, Exception> {
        match self.apply_unless_clustered(change, &Cause::current())? {
            Attempt::Applied(applied) => Ok(applied),
            Attempt::NeedsCluster(_) => Err(ReplyCode::InternalError.because("this node has joined a cluster")),
        }
    }

    fn apply_unless_clustered(self: &Arc<Self>, change: Change, cause: &Cause) -> Result<Attempt, Exception> {
        change.check_patterns(None)?;
        if change.is_of_federation() {
            self.check_federation()?;
        }
        let prepared = if self.is_clustered() { Prepared::default() } else { self.prepare(&change) };
        let mut definitions = self.definitions.lock();
        if self.is_clustered() && !self.is_idle(&definitions, &change) {
            return Ok(Attempt::NeedsCluster(change.into()));
        }
        Edit::run_prepared(self, &mut definitions, change, Source::Client, prepared, cause).map(Attempt::Applied)
    }

    /// Declares what exists. `None` if it does not, and so would be made.
    pub fn redeclare(self: &Arc<Self>, definition: Definition) -> Option<Result<Applied, Exception>> {
        let (mut definitions, change) = (self.definitions.lock(), Change::Declare(definition));
        self.is_idle(&definitions, &change).then(|| Edit::run(self, &mut definitions, change, Source::Client))
    }

    /// For a change that nobody waits for, and that fails only if there is nothing left to change.
    pub fn apply_soon(self: &Arc<Self>, change: Change) {
        let mut definitions = self.definitions.lock();
        if !self.is_clustered() {
            _ = Edit::run(self, &mut definitions, change, Source::Client);
        } else if !self.is_idle(&definitions, &change) {
            self.peers().inspect(|peers| peers.change_soon(change));
        }
    }

    /// For the cluster, which has put the change in order. It `is_own` on one node, which counts it.
    pub fn apply_agreed(
        self: &Arc<Self>,
        change: Change,
        prepared: Prepared,
        is_own: bool,
        cause: &Cause,
    ) -> Result<Applied, Exception> {
        let source = if is_own { Source::Client } else { Source::Peer };
        Edit::run_prepared(self, &mut self.definitions.lock(), change, source, prepared, cause)
    }

    /// Whether the change would change nothing, as clients' declares and their leaving mostly do.
    fn is_idle(&self, definitions: &Definitions, change: &Change) -> bool {
        let vhost = |name: &str| self.vhost(name).ok();
        match change {
            Change::Declare(Definition::Queue { vhost: name, spec }) => {
                vhost(name).is_some_and(|host| host.queue(&spec.name).is_ok())
            }
            Change::Declare(Definition::Exchange { vhost: name, spec }) => {
                let has_queue = |host: &Vhost| spec.delay_queue_name().is_none_or(|name| host.queue(&name).is_ok());
                vhost(name).is_some_and(|host| host.exchange(&spec.name).is_ok() && has_queue(&host))
            }
            Change::Declare(Definition::Binding { vhost: name, spec }) => {
                vhost(name).is_some_and(|host| definitions.has_binding(&host, spec))
            }
            Change::Disown { owner, .. } => definitions.owned_by(*owner).next().is_none(),
            _ => false,
        }
    }

    /// Declares what `update` makes of the definition with this key. If another change comes in between, it is asked
    /// again.
    pub async fn update(
        self: &Arc<Self>,
        key: &Key,
        update: impl Fn(Option<Definition>) -> Result<Definition, Exception>,
    ) -> Result<Applied, Exception> {
        let began = Instant::now();
        while began.elapsed() < self.extended(UPDATE_TIMEOUT) {
            let expected = self.definition(key);
            let new = Some(update(expected.clone())?.into());
            let applied = self.apply(Change::Swap { key: key.clone(), expected: expected.map(Box::new), new }).await?;
            if !applied.conflict {
                return Ok(applied);
            }
        }
        Err(ReplyCode::InternalError.because(format_args!("others keep changing the {key}; try again")))
    }

    pub(super) fn restore(self: &Arc<Self>, id: Id, definition: Definition) -> Result<(), Exception> {
        Edit::run(self, &mut self.definitions.lock(), Change::Declare(definition), Source::Recovery(id)).map(drop)
    }
}

impl<'a> Edit<'a> {
    fn run(
        broker: &'a Arc<Broker>,
        definitions: &'a mut Definitions,
        change: Change,
        source: Source,
    ) -> Result<Applied, Exception> {
        Edit::run_prepared(broker, definitions, change, source, Prepared::default(), &Cause::current())
    }

    fn run_prepared(
        broker: &'a Arc<Broker>,
        definitions: &'a mut Definitions,
        change: Change,
        source: Source,
        mut prepared: Prepared,
        cause: &'a Cause,
    ) -> Result<Applied, Exception> {
        prepared.refusal.take().map_or(Ok(()), Err)?;
        let restoring = if let Source::Recovery(id) = source { Some(id) } else { None };
        if restoring.is_none() {
            broker.note_use(&change);
        }
        let (is_new, is_own) = (matches!(source, Source::Client | Source::Peer), source == Source::Client);
        let (removed, applied) = (Vec::new(), Applied::default());
        let mut edit = Edit {
            broker,
            definitions,
            restoring,
            is_new,
            is_own,
            is_disowning: matches!(change, Change::Disown { .. }),
            removed,
            removed_vhosts: Vec::new(),
            durable: true,
            prepared,
            cause,
            applied,
        };
        match &change {
            Change::Declare(all @ Definition::Exchange { vhost, spec }) => {
                edit.declare_exchange(all, &*broker.vhost(vhost)?, spec)
            }
            Change::Declare(all @ Definition::Queue { vhost, spec }) => {
                edit.declare_queue(all, &*broker.vhost(vhost)?, spec)
            }
            Change::Declare(all @ Definition::Binding { vhost, spec }) => edit.bind(all, &*broker.vhost(vhost)?, spec),
            Change::SetPolicies { vhost, specs } => edit.set_policies(&*broker.vhost(vhost)?, specs),
            Change::Declare(Definition::Record(record)) => edit.declare_record(record),
            Change::Amend { vhost, name, amendment } => edit.amend(&*broker.vhost(vhost)?, name, amendment),
            Change::Retain { vhost, topic, message } => {
                broker.vhost(vhost).map(|vhost| edit.retain(&vhost, topic, message.as_ref()))
            }
            Change::Declare(keyed) | Change::Restore(keyed) => edit.put(keyed),
            Change::Remove(key) => edit.check_unprotected(key).and_then(|()| edit.remove(key)),
            Change::Swap { key, expected, new } => edit.swap(key, expected.as_deref(), new.as_deref()),
            Change::DeleteExchange { vhost, name, if_unused } => {
                edit.delete_exchange(&*broker.vhost(vhost)?, name, *if_unused)
            }
            Change::DeleteQueue { vhost, name, condition } => {
                edit.delete_queue(&*broker.vhost(vhost)?, name, *condition)
            }
            Change::DeleteUnboundQueue { vhost, name } => edit.delete_unbound_queue(&*broker.vhost(vhost)?, name),
            Change::AlterQueue { vhost, name, alteration } => {
                edit.alter_queue(&*broker.vhost(vhost)?, name, alteration)
            }
            Change::Unbind { vhost, spec } => edit.unbind(&*broker.vhost(vhost)?, spec),
            Change::Disown { vhost, owner } => edit.disown(&*broker.vhost(vhost)?, *owner),
            Change::Reset => edit.reset(),
            Change::DeleteEventExchange => edit.delete_event_exchange(),
        }?;
        Ok(edit.finish())
    }

    /// Logs a definition under the id that it replaces or a new one: before anyone can see it, and so before any
    /// of its messages.
    fn record(&mut self, definition: &Definition, replaced: Option<Id>) -> Result<Id, Exception> {
        self.applied.changed = replaced.is_none();
        let id = self.restoring.or(replaced).unwrap_or_else(|| self.broker.journal.new_id());
        if self.keeps(self.durable) && self.restoring.is_none() {
            let value = serde_json::to_vec(definition).map_err(|error| ReplyCode::InternalError.because(error))?;
            // It stays in memory until the next checkpoint, so it is copied without the spare capacity.
            self.definitions.position = self.broker.journal.define(vec![(id, Some(Bytes::copy_from_slice(&value)))]);
        }
        Ok(id)
    }

    fn forget(&mut self, id: Id, stored: bool) {
        self.applied.changed = true;
        self.removed.extend(self.keeps(stored).then_some(id));
    }

    fn keeps(&self, durable: bool) -> bool {
        match self.definitions.keeping {
            Keeping::Durable => durable,
            Keeping::All => true,
            Keeping::Nothing => false,
        }
    }

    /// All removals are one record, so a crash leaves no binding without its queue.
    fn finish(self) -> Applied {
        let durable = self.durable || !self.removed.is_empty();
        if !self.removed.is_empty() {
            self.definitions.position = self.broker.journal.define(self.removed.iter().map(|&id| (id, None)).collect());
        }
        self.applied.deleted.iter().for_each(Queue::discard);
        self.removed_vhosts.iter().for_each(|vhost| vhost.retained.discard());
        Applied { position: if durable { self.definitions.position } else { Position::default() }, ..self.applied }
    }
}
