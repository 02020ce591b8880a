//! The node's bindings, found by what they say or by either end.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, Target};
use crate::journal::Id;
use crate::message::Table;
use crate::routing::{Destination, Named};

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

/// A node may have millions, so it holds no copy of its ends' names, and shares its key with the index.
pub(super) struct Binding {
    pub id: Id,
    pub source: Arc<Exchange>,
    pub target: Target,
    routing_key: Arc<str>,
    /// `None` if there are none.
    arguments: Option<Box<Table>>,
}

impl Binding {
    pub fn new(id: Id, source: Arc<Exchange>, target: Target, spec: &BindingSpec) -> Self {
        let arguments = (!spec.arguments.is_empty()).then(|| spec.arguments.clone().into());
        Self { id, source, target, routing_key: spec.routing_key.as_str().into(), arguments }
    }

    pub fn spec(&self) -> BindingSpec {
        BindingSpec {
            source: self.source.spec.name.clone(),
            destination: self.target.destination(),
            routing_key: self.routing_key.to_string(),
            arguments: self.arguments.as_deref().cloned().unwrap_or_default(),
        }
    }

    pub fn is_stored(&self) -> bool {
        self.source.spec.durable && self.target.is_stored()
    }

    fn identity(&self) -> Identity {
        Identity::of(&self.source, &self.target, self.routing_key.clone(), self.arguments.as_deref())
    }
}

/// What makes two bindings the same: source, destination, key and arguments.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Identity(Id, Id, Arc<str>, Box<[u8]>);

impl Identity {
    fn of(source: &Exchange, target: &Target, routing_key: Arc<str>, arguments: Option<&Table>) -> Self {
        let mut encoded = Vec::new();
        if let Some(arguments) = arguments {
            arguments.canonical().to_raw(&mut encoded);
        }
        Self(source.id, target.id(), routing_key, encoded.into())
    }
}

#[derive(Default)]
pub(super) struct Bindings {
    by_source: BTreeMap<Identity, Arc<Binding>>,
    by_target: BTreeMap<(Id, Id), Arc<Binding>>,
}

impl Bindings {
    pub fn find(&self, source: &Exchange, target: &Target, spec: &BindingSpec) -> Option<Arc<Binding>> {
        let identity = Identity::of(source, target, spec.routing_key.as_str().into(), Some(&spec.arguments));
        self.by_source.get(&identity).cloned()
    }

    pub fn get(&self, target: Id, id: Id) -> Option<&Arc<Binding>> {
        self.by_target.get(&(target, id))
    }

    pub fn from(&self, source: Id) -> impl Iterator<Item = &Arc<Binding>> {
        let first = |source| Identity(source, 0, Arc::default(), Box::default());
        self.by_source.range(first(source)..first(source + 1)).map(|(_, binding)| binding)
    }

    pub fn to(&self, target: Id) -> impl Iterator<Item = &Arc<Binding>> {
        self.by_target.range((target, 0)..(target + 1, 0)).map(|(_, binding)| binding)
    }

    pub fn insert(&mut self, binding: Binding) {
        let binding = Arc::new(binding);
        let Binding { id, source, target, routing_key, arguments } = &*binding;
        let routes = &mut *source.routes.write();
        routes.router.bind(*id, routing_key, arguments.as_deref().unwrap_or(&Table::default()), target.clone());
        routes.bindings += 1;
        self.by_source.insert(binding.identity(), binding.clone());
        self.by_target.insert((target.id(), *id), binding.clone());
        source.rebound.get().inspect(|watchers| watchers.send_replace(()));
    }

    /// Returns whether it was still there.
    pub fn remove(&mut self, binding: &Binding) -> bool {
        let Binding { id, source, target, routing_key, .. } = binding;
        let routes = &mut *source.routes.write();
        routes.router.unbind(*id, routing_key);
        self.by_source.remove(&binding.identity());
        let was_there = self.by_target.remove(&(target.id(), *id)).is_some();
        routes.bindings -= usize::from(was_there);
        source.rebound.get().inspect(|watchers| watchers.send_replace(()));
        was_there
    }
}
