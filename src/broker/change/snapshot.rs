//! All of a node's definitions at once: for the node that founds a cluster, and for one that is too far behind it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use super::{Edit, Source};
use crate::broker::definition::Definitions;
use crate::broker::policy::Policies;
use crate::broker::request::Change;
use crate::broker::{Broker, Condition, Definition, ExchangeSpec, Keeping, Queue};
use crate::exception::Exception;
use crate::journal::Id;

impl Broker {
    /// In an order in which they can be declared. The [retained messages](Self::retained_messages) may follow.
    pub fn all_definitions(&self) -> Vec<Definition> {
        self.list(&self.definitions.lock()).into_iter().map(|(_, definition)| definition).collect()
    }

    pub(in crate::broker) fn list(&self, definitions: &Definitions) -> Vec<(Id, Definition)> {
        let mut all: Vec<_> = definitions.keyed.values().cloned().collect();
        for host in self.vhosts() {
            let (vhost, exchanges) = (|| host.name.clone(), host.exchanges());
            for exchange in
                exchanges.iter().filter(|one| ExchangeSpec::built_in().all(|spec| spec.name != one.spec.name))
            {
                all.push((exchange.id, Definition::Exchange { vhost: vhost(), spec: exchange.spec.clone() }));
            }
            all.extend(
                host.queues().iter().map(|one| (one.id, Definition::Queue { vhost: vhost(), spec: one.declared() })),
            );
            all.extend(host.sessions.0.lock().values().map(|(id, one)| (*id, Definition::Record(one.clone()))));
            let bindings = exchanges.iter().flat_map(|exchange| definitions.bindings.from(exchange.id));
            all.extend(bindings.map(|one| (one.id, Definition::Binding { vhost: vhost(), spec: one.spec() })));
        }
        all
    }

    /// Makes the definitions those of `snapshot`. A queue that is `same` as the one there keeps its messages.
    pub fn adopt(self: &Arc<Self>, snapshot: Vec<Definition>, same: impl Fn(&Queue) -> bool) -> Result<(), Exception> {
        let definitions = &mut *self.definitions.lock();
        let text = |definition: &Definition| serde_json::to_string(definition).unwrap_or_default();
        let keys: BTreeSet<_> = snapshot.iter().filter_map(Definition::key).collect();
        let wanted: BTreeSet<_> = snapshot.iter().filter(|one| one.key().is_none()).map(text).collect();
        let is_same =
            |vhost: &str, name: &str| self.vhost(vhost).and_then(|host| host.queue(name)).is_ok_and(|one| same(&one));
        let removal = |(_, own): (Id, Definition)| match (wanted.contains(&text(&own)), own.key(), own) {
            (_, Some(key), _) => (!keys.contains(&key)).then_some(Change::Remove(key)),
            (_, _, Definition::Queue { vhost, spec }) if !is_same(&vhost, &spec.name) => {
                Some(Change::DeleteQueue { vhost, name: spec.name, condition: Condition::ALWAYS })
            }
            (false, _, Definition::Exchange { vhost, spec }) => {
                Some(Change::DeleteExchange { vhost, name: spec.name, if_unused: false })
            }
            (false, _, Definition::Binding { vhost, spec }) => Some(Change::Unbind { vhost, spec }),
            _ => None,
        };
        let removals: Vec<_> = self.list(definitions).into_iter().rev().filter_map(removal).collect();
        let retained = self.retained_keys().into_iter().filter(|key| !keys.contains(key)).map(Change::Remove);
        let mut changes = retained.chain(removals).chain(snapshot.into_iter().map(Change::Declare));
        let adopted = changes.try_for_each(|change| Edit::run(self, definitions, change, Source::Snapshot).map(drop));
        // What is new has been matched against no policy.
        for vhost in self.vhosts().into_iter().filter(|vhost| !vhost.policies().is_empty()) {
            vhost.edit_policies(Policies::invalidate);
            self.apply_policies_soon(vhost);
        }
        adopted
    }

    /// From here on every change goes through the peers. `enter` is shown the queues, while none comes or goes.
    pub fn enter_cluster(&self, keeping: Keeping, enter: impl FnOnce(Vec<Arc<Queue>>)) {
        let definitions = &mut *self.definitions.lock();
        enter(self.vhosts().iter().flat_map(|vhost| vhost.queues()).collect());
        if !self.clustered.swap(true, Relaxed) && keeping == Keeping::All {
            let stored = |(id, definition)| (id, serde_json::to_vec(&definition).ok().map(Into::into));
            self.journal.define(self.list(definitions).into_iter().map(stored).collect());
        }
        self.vhosts().iter().for_each(|vhost| vhost.retained.set_replica());
        definitions.keeping = keeping;
    }

    /// Removes every definition and message, and makes this a lone node.
    pub fn leave_cluster(self: &Arc<Self>) -> Result<(), Exception> {
        let definitions = &mut *self.definitions.lock();
        Edit::run(self, definitions, Change::Reset, Source::Snapshot)?;
        definitions.keeping = Keeping::Durable;
        self.clustered.store(false, Relaxed);
        Ok(())
    }
}
