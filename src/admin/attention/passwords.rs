//! Administrators whom anyone on the network can log in as.

use super::{Finding, Kind, Severity};
use crate::admin::{Api, Caller, Who};

pub fn findings(api: &Api, caller: &Caller) -> Vec<Finding> {
    let users = if caller.is(Who::Administrator) { api.broker.exposed_users() } else { Vec::new() };
    Vec::from_iter(users.into_iter().map(|user| {
        let summary = format!("User '{user}' has the password 'guest', and may log in from other machines");
        let remedy = "Change the password with leveretctl change_password, or add the user to loopback_users.";
        let node = api.cluster().map(|_| api.name().into());
        Finding { node, ..Finding::new(Kind::DefaultPassword, Severity::Warning, summary, remedy) }
    }))
}
