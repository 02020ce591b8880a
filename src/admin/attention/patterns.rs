//! Policies and permissions whose regular expressions have failed on this node.

use std::sync::Arc;

use super::{Finding, Kind, Severity};
use crate::admin::{Api, Caller, Who};
use crate::broker::Vhost;

const REMEDY: &str = "Set it again with a simpler pattern, or clear it.";

pub fn findings(api: &Api, caller: &Caller, vhosts: &[Arc<Vhost>]) -> Vec<Finding> {
    let of_vhost = |vhost: &Arc<Vhost>| {
        let mut failures = if caller.sees(vhost) { vhost.policy_failures() } else { Vec::new() };
        if caller.is(Who::Administrator) {
            failures.extend(vhost.permission_failures());
        }
        Vec::from_iter(failures.into_iter().map(|summary| Finding {
            node: api.cluster().map(|_| api.name().into()),
            vhost: Some(vhost.name.clone()),
            ..Finding::new(Kind::BadPattern, Severity::Warning, summary, REMEDY)
        }))
    };
    vhosts.iter().flat_map(of_vhost).collect()
}
