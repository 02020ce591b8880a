//! The node's bindings, found by what they say or by either end.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, Target};
use crate::journal::Id;
use crate::message::Table;
use crate::routing::Destination;

/// A binding as it is declared.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct BindingSpec {
    pub source: String,
    pub destination: Destination,
    pub routing_key: String,
    pub arguments: Table,
}

impl BindingSpec {
    /// Every queue is bound to the default exchange by its name.
    pub fn implied(queue: &str) -> Self {
        let (source, destination) = (String::new(), Destination::Queue(queue.into()));
        Self { source, destination, routing_key: queue.into(), arguments: Table::default() }
    }
}

pub(super) struct Binding {
    pub id: Id,
    pub spec: BindingSpec,
    pub source: Arc<Exchange>,
    pub target: Target,
}

impl Binding {
    pub fn is_stored(&self) -> bool {
        self.source.spec.durable && self.target.is_stored()
    }
}

/// What makes two bindings the same: source, destination, key and arguments.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity(Id, Id, String, Vec<u8>);

impl Identity {
    fn of(source: &Exchange, target: &Target, spec: &BindingSpec) -> Self {
        let mut arguments = Vec::new();
        spec.arguments.canonical().to_raw(&mut arguments);
        Self(source.id, target.id(), spec.routing_key.clone(), arguments)
    }
}

#[derive(Default)]
pub(super) struct Bindings {
    by_source: BTreeMap<Identity, Arc<Binding>>,
    by_target: BTreeMap<(Id, Id), Arc<Binding>>,
}

impl Bindings {
    pub fn find(&self, source: &Exchange, target: &Target, spec: &BindingSpec) -> Option<Arc<Binding>> {
        self.by_source.get(&Identity::of(source, target, spec)).cloned()
    }

    pub fn get(&self, target: Id, id: Id) -> Option<&Arc<Binding>> {
        self.by_target.get(&(target, id))
    }

    pub fn from(&self, source: Id) -> impl Iterator<Item = &Arc<Binding>> {
        let first = |source| Identity(source, 0, String::new(), Vec::new());
        self.by_source.range(first(source)..first(source + 1)).map(|(_, binding)| binding)
    }

    pub fn to(&self, target: Id) -> impl Iterator<Item = &Arc<Binding>> {
        self.by_target.range((target, 0)..(target + 1, 0)).map(|(_, binding)| binding)
    }

    pub fn insert(&mut self, binding: Binding) {
        let binding = Arc::new(binding);
        let Binding { id, spec, source, target } = &*binding;
        let routes = &mut *source.routes.write();
        routes.router.bind(*id, &spec.routing_key, &spec.arguments, target.clone());
        routes.bindings += 1;
        self.by_source.insert(Identity::of(source, target, spec), binding.clone());
        self.by_target.insert((target.id(), *id), binding.clone());
        source.rebound.get().inspect(|watchers| watchers.send_replace(()));
    }

    /// Returns whether it was still there.
    pub fn remove(&mut self, Binding { id, spec, source, target }: &Binding) -> bool {
        let routes = &mut *source.routes.write();
        routes.router.unbind(*id, &spec.routing_key);
        self.by_source.remove(&Identity::of(source, target, spec));
        let was_there = self.by_target.remove(&(target.id(), *id)).is_some();
        routes.bindings -= usize::from(was_there);
        source.rebound.get().inspect(|watchers| watchers.send_replace(()));
        was_there
    }
}
