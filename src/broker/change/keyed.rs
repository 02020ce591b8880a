//! Changes to vhosts, users, permissions, policies and parameters.

use std::sync::Arc;

use super::Edit;
use crate::broker::policy::Policies;
use crate::broker::retained::Retained;
use crate::broker::vhost::find;
use crate::broker::{
    AppliedEvent, Definition, Exchange, ExchangeSpec, Key, PolicySpec, SHOVEL_PREFIX, Vhost, VhostSpec,
};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::journal::Id;

impl Edit<'_> {
    pub(super) fn put(&mut self, definition: &Definition) -> Result<(), Exception> {
        let (Some(key), broker) = (definition.key(), self.broker) else { return Ok(()) };
        let current = self.definitions.keyed.get(&key);
        if current.is_some_and(|(_, current)| current == definition) {
            return Ok(());
        }
        let replaced = current.map(|&(id, _)| id);
        if self.restoring.is_none() {
            definition.check(None)?;
        }
        if let Key::Permission { user, .. } | Key::TopicPermission { user, .. } = &key {
            broker.user(user).ok_or_else(|| Key::User(user.clone()).not_found())?;
        }
        if let Key::Permission { vhost, .. }
        | Key::TopicPermission { vhost, .. }
        | Key::Policy { vhost, .. }
        | Key::Shovel { vhost, .. }
        | Key::Upstream { vhost, .. } = &key
        {
            broker.vhost(vhost)?;
        }

        let id = self.record(definition, replaced)?;
        if self.restoring.is_none() && key != Key::Seeded {
            tracing::info!("set {key}");
        }
        let old = self.definitions.keyed.insert(key.clone(), (id, definition.clone()));
        self.tell_set(&key, old.as_ref().map(|(_, old)| old), definition);
        match definition {
            Definition::Vhost(spec) => self.put_vhost(id, spec)?,
            Definition::User(spec) => _ = broker.users.insert(spec.name.clone(), Arc::new(spec.clone())),
            Definition::Permission { vhost, spec } => {
                _ = broker.vhost(vhost)?.grants.insert(spec.user.clone(), Arc::new(spec.grant(vhost)))
            }
            Definition::TopicPermission { vhost, spec } => {
                let (vhost, grant) = (broker.vhost(vhost)?, Arc::new(spec.grant(vhost)));
                vhost.topic_grants.entry(spec.user.clone()).or_default().insert(spec.exchange.clone(), grant);
            }
            Definition::Policy { vhost, spec } => {
                self.edit_policies(broker.vhost(vhost)?, |policies| policies.insert(spec.clone()))
            }
            Definition::Plugin(spec) => self.install(spec)?,
            _ => {}
        }
        broker.observers.notify(AppliedEvent::Set(&key));
        Ok(())
    }

    pub(super) fn swap(
        &mut self,
        key: &Key,
        expected: Option<&Definition>,
        new: Option<&Definition>,
    ) -> Result<(), Exception> {
        self.applied.conflict = self.definitions.keyed.get(key).map(|(_, current)| current) != expected;
        match new {
            _ if self.applied.conflict => Ok(()),
            Some(new) => self.put(new),
            None => self.remove(key),
        }
    }

    pub(super) fn set_policies(&mut self, vhost: &Vhost, specs: &[PolicySpec]) -> Result<(), Exception> {
        let policy = |spec: &PolicySpec| Definition::Policy { vhost: vhost.name.clone(), spec: spec.clone() };
        specs.iter().try_for_each(|spec| self.put(&policy(spec)))
    }

    /// They are applied once the lock is let go, and so together with the rest of this change.
    fn edit_policies(&self, vhost: Arc<Vhost>, edit: impl FnOnce(&mut Policies)) {
        vhost.edit_policies(edit);
        // Recovery applies them once it has them all.
        if self.restoring.is_none() {
            self.broker.apply_policies_soon(vhost);
        }
    }

    fn put_vhost(&self, id: Id, spec: &VhostSpec) -> Result<(), Exception> {
        let vhost = find(&self.broker.vhosts, &spec.name).map_or_else(|| self.new_vhost(id, &spec.name), Ok)?;
        *vhost.spec.write() = Arc::new(spec.clone());
        for spec in ExchangeSpec::built_in().filter(|spec| !vhost.exchanges.contains_key(&spec.name)) {
            let routes = spec.routes(Resource::exchange(&vhost.name, &spec.name), None)?;
            vhost.exchanges.insert(spec.name.clone(), Exchange::new(self.broker.journal.new_id(), spec, routes));
        }
        self.broker.vhosts.insert(spec.name.clone(), vhost);
        Ok(())
    }

    fn new_vhost(&self, id: Id, name: &str) -> Result<Arc<Vhost>, Exception> {
        let label = format!("the retained messages of vhost '{name}'");
        let unreadable = |error| ReplyCode::InternalError.because(format_args!("cannot read {label}: {error}"));
        let store = self.broker.journal.store(id, label.clone());
        if self.broker.is_clustered() {
            store.lock().set_replica();
        }
        let (weight, runtime) = (self.broker.retained_weight.clone(), self.broker.runtime.clone());
        let retained = Retained::open(store, self.keeps(true), weight, runtime).map_err(unreadable)?;
        Ok(Arc::new(Vhost::new(name.into(), retained)))
    }

    pub(super) fn check_unprotected(&self, key: &Key) -> Result<(), Exception> {
        match self.definitions.keyed.get(key) {
            Some((_, Definition::Vhost(spec))) if spec.protected_from_deletion && self.is_new => {
                Err(ReplyCode::PreconditionFailed.because(format_args!("{key} is protected from deletion")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn remove(&mut self, key: &Key) -> Result<(), Exception> {
        if let Key::Plugin(name) = key
            && self.broker.plugin(name).is_some()
        {
            self.check_unused(name)?;
        }
        if let Key::Record { vhost, name } = key {
            self.remove_record(vhost, name);
            return Ok(());
        }
        let (Some((id, _)), broker) = (self.definitions.keyed.remove(key), self.broker) else { return Ok(()) };
        self.forget(id, true);
        tracing::info!("removed {key}");
        self.tell_removed(key);
        match key {
            Key::Vhost(name) => {
                // Its queues go before its policies, whose going could otherwise set off dead-lettering.
                let vhost = broker.vhost(name)?;
                self.empty(&vhost)?;
                self.remove_sessions(&vhost);
                self.remove_belongings(key)?;
                broker.vhosts.remove(name);
                self.removed_vhosts.push(vhost);
            }
            Key::User(name) => {
                self.remove_belongings(key)?;
                broker.users.remove(name);
            }
            Key::Permission { vhost, user } => _ = broker.vhost(vhost)?.grants.remove(user),
            Key::TopicPermission { vhost, user, exchange } => {
                broker
                    .vhost(vhost)?
                    .topic_grants
                    .remove_if(user, |_, grants| grants.remove(exchange).is_some() && grants.is_empty());
            }
            Key::Policy { vhost, operator, name } => {
                self.edit_policies(broker.vhost(vhost)?, |policies| policies.remove(*operator, name))
            }
            Key::Plugin(name) => _ = broker.plugins.remove(name),
            Key::Shovel { vhost, name } => self.remove_record(vhost, &format!("{SHOVEL_PREFIX}{name}")),
            Key::Upstream { .. } | Key::GlobalParameter(_) | Key::Record { .. } | Key::Seeded => {}
        }
        broker.observers.notify(AppliedEvent::Removed(key));
        Ok(())
    }

    fn remove_belongings(&mut self, owner: &Key) -> Result<(), Exception> {
        let keys: Vec<_> = self.definitions.keyed.keys().filter(|key| key.belongs_to(owner)).cloned().collect();
        keys.iter().try_for_each(|key| self.remove(key))
    }

    pub(super) fn reset(&mut self) -> Result<(), Exception> {
        while let Some(key) = self.definitions.keyed.keys().next().cloned() {
            self.remove(&key)?;
        }
        Ok(())
    }
}
