//! What an operator should look at, and what to do about it.

mod cluster;
mod finding;
mod in_transit;
mod links;
mod node;
mod traffic;

use std::sync::Arc;

pub use finding::Finding;

use super::federation::Federation;
use super::shovel::Shovels;
use crate::auth::Trouble;
use crate::broker::{Broker, Vhost};
use crate::client::Connection;
use crate::cluster::View;
use crate::message::Millis;

/// What the one who asks may see.
pub struct Visible {
    pub vhosts: Vec<Arc<Vhost>>,
    pub connections: Vec<Arc<Connection>>,
    /// Whether users and permissions are among that.
    pub access: bool,
    pub backends: Vec<Trouble>,
    pub links: Option<(Arc<Shovels>, Arc<Federation>)>,
}

/// The worst come first. `view` is `None` on a lone node, and `theirs` are the other nodes' findings.
pub fn examine(broker: &Broker, view: Option<&View>, visible: &Visible, theirs: Vec<Finding>) -> Vec<Finding> {
    let now = Millis::now();
    let mut all = Vec::from_iter(node::alarms(broker.resources().alarms).chain(node::blocked(&visible.connections)));
    all.extend(visible.backends.iter().map(node::login_backend));
    if visible.access {
        all.extend(node::default_passwords(broker));
    }
    for vhost in &visible.vhosts {
        let (queues, exchanges) = (vhost.queues(), vhost.exchanges());
        let unserved = |queue| cluster::unserved(view?, queue);
        let found = queues.iter().filter_map(|queue| unserved(queue).or_else(|| traffic::backlog(queue, now)));
        let found = found.chain(queues.iter().flat_map(|queue| in_transit::findings(queue, now)));
        let found = found.chain(exchanges.iter().filter_map(|exchange| traffic::unroutable(exchange, now)));
        let found = found.chain(node::tracing(vhost)).chain(node::bad_patterns(vhost, visible.access));
        all.extend(found.map(|finding| Finding { vhost: Some(vhost.name.clone()), ..finding }));
    }
    if let Some((shovels, federation)) = &visible.links {
        let is_visible =
            |finding: &Finding| visible.vhosts.iter().any(|vhost| finding.vhost.as_ref() == Some(&vhost.name));
        all.extend(links::findings(shovels, federation).filter(is_visible));
    }
    if let Some(view) = view {
        all.iter_mut().filter(|one| one.kind.is_local()).for_each(|one| one.node = Some(broker.node_name.clone()));
        all.extend(cluster::nodes(view));
        cluster::weigh_lost_nodes(view, &mut all);
    }
    all.extend(theirs.into_iter().filter(|finding| finding.kind.is_local()));
    finding::worst(all)
}
