//! Findings about shovels and federation links.

use super::finding::{Finding, Kind, Severity, counted};
use crate::ops::federation::{Federation, Leftover};
use crate::ops::shovel::{Shovels, State, Status};

/// `listing` is the command that shows it.
fn trouble(subject: String, vhost: &str, status: &Status, listing: &str) -> Option<Finding> {
    let summary = match (&status.state, status.trouble()?) {
        (State::Terminated(_), reason) => format!("{subject} is down: {reason}"),
        (_, reason) => format!("{subject} holds {}: {reason}", counted(status.refused, "refused message")),
    };
    let remedy = format!("Remove that cause, and watch `leveretctl {listing}`. Its messages wait at the source.");
    Some(Finding { vhost: Some(vhost.into()), ..Finding::new(Kind::LinkDown, Severity::Warning, summary, remedy) })
}

pub fn findings(shovels: &Shovels, federation: &Federation) -> impl Iterator<Item = Finding> {
    let of_shovels = shovels.all().into_iter().filter_map(|one| {
        trouble(format!("The shovel '{}'", one.spec.name), &one.vhost, &one.status.lock(), "shovel_status")
    });
    let of_links = federation.links().into_iter().filter_map(|link| {
        trouble(format!("The link to {}", link.key), &link.key.vhost, &link.status(), "federation_status")
    });
    let of_policies = federation.idle_policies().into_iter().map(|(vhost, policy)| {
        let summary = format!("The policy '{policy}' federates nothing, since it names no upstream that exists");
        let remedy = "Set the upstream with `leveretctl set_parameter federation-upstream`, or correct the policy.";
        Finding { vhost: Some(vhost), ..Finding::new(Kind::NoUpstream, Severity::Warning, summary, remedy) }
    });
    let of_leftovers = federation.leftovers().into_iter().map(|Leftover { key, uri, queue, reason }| {
        let summary = format!("The link to {key} has left the queue '{queue}' at {uri}, where it may fill: {reason}");
        let remedy = "Remove that cause, or delete the queue there. This node tries to delete it for 7 days.";
        Finding { vhost: Some(key.vhost), ..Finding::new(Kind::LinkDown, Severity::Warning, summary, remedy) }
    });
    of_shovels.chain(of_links).chain(of_leftovers).chain(of_policies)
}
