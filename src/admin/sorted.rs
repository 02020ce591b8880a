//! Queues and exchanges in the order in which lists show them.

use std::sync::Arc;

use crate::broker::{Exchange, Queue, Vhost};

/// In the order of the vhosts, and then by name.
pub fn queues(vhosts: &[Arc<Vhost>]) -> Vec<Arc<Queue>> {
    let by_name = |vhost: &Arc<Vhost>| {
        let mut queues = vhost.queues();
        queues.sort_unstable_by(|a, b| a.spec.name.cmp(&b.spec.name));
        queues
    };
    vhosts.iter().flat_map(by_name).collect()
}

pub fn exchanges(vhost: &Vhost) -> Vec<Arc<Exchange>> {
    let mut exchanges = vhost.exchanges();
    exchanges.sort_unstable_by(|a, b| a.spec.name.cmp(&b.spec.name));
    exchanges
}
