//! What one exchange would do with a message, found without routing or counting it.

use std::collections::BTreeMap;

use super::{BindingSpec, Broker, Envelope, Exchange, Target, Vhost};
use crate::journal::Id;
use crate::routing::Rule;

pub struct Rehearsal {
    pub rule: Rule,
    pub alternate: Option<String>,
    /// The target of each matching binding, by its id and the binding's, or why the exchange's plugin fails.
    pub matches: Result<BTreeMap<(Id, Id), Target>, String>,
}

impl Vhost {
    pub fn rehearse(&self, exchange: &Exchange, envelope: &Envelope<'_>) -> Rehearsal {
        let mut found = BTreeMap::new();
        if exchange.is_default() {
            self.visit_named(envelope, |queue| _ = found.insert((queue.id, 0), Target::Queue(queue.clone())));
        }
        let routes = exchange.routes.read();
        let routed = routes.each_query(envelope, |query| {
            routes.router.rehearse(query, &mut |(&id, target)| _ = found.insert((target.id(), id), target.clone()))
        });
        Rehearsal { rule: routes.router.rule(), alternate: routes.alternate.clone(), matches: routed.map(|()| found) }
    }
}

impl Broker {
    /// The binding with this id that ends at `target`. `None` if it has been removed.
    pub fn binding(&self, target: &Target, id: Id) -> Option<BindingSpec> {
        self.definitions.lock().bindings.get(target.id(), id).map(|binding| binding.spec())
    }
}
