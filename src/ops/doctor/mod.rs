//! What an operator should look at, and what to do about it.

mod cluster;
mod consumers;
mod finding;
mod in_transit;
mod links;
mod node;
mod outlook;
mod traffic;

use std::sync::Arc;
use std::time::SystemTime;

pub use finding::Finding;

use super::federation::Federation;
use super::shovel::Shovels;
use crate::auth::Trouble;
use crate::broker::{Broker, Vhost};
use crate::client::{Churner, Connection};
use crate::cluster::View;
use crate::message::Millis;

/// What the one who asks may see.
pub struct Visible {
    pub vhosts: Vec<Arc<Vhost>>,
    pub connections: Vec<Arc<Connection>>,
    /// Whether users and permissions are among that.
    pub access: bool,
    pub backends: Vec<Trouble>,
    pub churners: Vec<Churner>,
    /// When the node's first certificate expires.
    pub certificate: Option<SystemTime>,
    pub links: Option<(Arc<Shovels>, Arc<Federation>)>,
}

/// The worst come first. `view` is `None` on a lone node, and `theirs` are the other nodes' findings. Those are `None` if
/// another node asks, which then has the last word.
pub fn examine(broker: &Broker, view: Option<&View>, visible: &Visible, theirs: Option<Vec<Finding>>) -> Vec<Finding> {
    let (now, resources) = (Millis::now(), broker.resources());
    let mut all = Vec::from_iter(node::alarms(resources.alarms).chain(node::blocked(&visible.connections)));
    all.extend(
        outlook::disk(broker, &resources, &visible.vhosts, now)
            .into_iter()
            .chain(visible.certificate.and_then(outlook::certificate)),
    );
    all.extend(visible.churners.iter().filter_map(consumers::churn));
    all.extend(visible.backends.iter().map(node::login_backend));
    if visible.access {
        all.extend(node::default_passwords(broker));
    }
    for vhost in &visible.vhosts {
        let (queues, exchanges) = (vhost.queues(), vhost.exchanges());
        let unserved = |queue| cluster::unserved(view?, queue);
        let found = queues.iter().filter_map(|queue| unserved(queue).or_else(|| traffic::backlog(queue, now)));
        let found = found.chain(queues.iter().flat_map(|queue| in_transit::findings(queue, now)));
        let found = found.chain(queues.iter().flat_map(|queue| consumers::findings(queue, now)));
        let found = found.chain(exchanges.iter().filter_map(|exchange| traffic::unroutable(exchange, now)));
        let found = found.chain(node::tracing(vhost)).chain(node::bad_patterns(vhost, visible.access));
        all.extend(found.map(|finding| Finding { vhost: Some(vhost.name.clone()), ..finding }));
    }
    if let Some((shovels, federation)) = &visible.links {
        // A link's former queue may outlast its vhost.
        let is_deleted = |name: &String| visible.access && broker.vhost(name).is_err();
        let is_visible = |finding: &Finding| {
            visible.vhosts.iter().any(|vhost| finding.vhost.as_ref() == Some(&vhost.name))
                || finding.vhost.as_ref().is_some_and(is_deleted)
        };
        all.extend(links::findings(shovels, federation).filter(is_visible));
    }
    if let Some(view) = view {
        all.iter_mut().filter(|one| one.kind.is_local()).for_each(|one| one.node = Some(broker.node_name.clone()));
        all.extend(cluster::nodes(view));
        cluster::weigh_lost_nodes(view, &mut all);
    }
    let Some(theirs) = theirs else { return all.into_iter().filter(|finding| finding.kind.is_local()).collect() };
    all.extend(theirs.into_iter().filter(|finding| finding.kind.is_local()));
    finding::worst(all.into_iter().filter_map(|finding| consumers::with_waiting(broker, finding)).collect())
}
