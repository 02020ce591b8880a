//! Findings about this node's resources and settings.

use std::sync::Arc;

use super::finding::{Finding, Kind, Severity, counted};
use crate::auth::{Extent, Trouble};
use crate::broker::{Broker, Vhost};
use crate::client::Connection;
use crate::resources::Alarms;

pub fn alarms(alarms: Alarms) -> impl Iterator<Item = Finding> {
    let memory = "Look for clients with large messages or open transactions, or raise alarms.memory_high_watermark.";
    let disk = "Free space on the data directory's disk, drain or purge queues, or lower alarms.disk_free_limit.";
    [(alarms.memory, "memory", memory), (alarms.disk, "disk space", disk)].into_iter().filter(|(on, ..)| *on).map(
        |(_, resource, remedy)| {
            let summary = format!("The node is low on {resource}, so it takes no publishes");
            Finding::new(Kind::Alarm, Severity::Critical, summary, remedy)
        },
    )
}

pub fn login_backend(Trouble { backend, cause, extent }: &Trouble) -> Finding {
    let (severity, state) = match extent {
        // It may still admit some: by a key that the node has, or after a longer wait than the probe's.
        Extent::Down => (Severity::Critical, "is down or slow, so logins that need its answer wait or fail"),
        Extent::SomeServers => (Severity::Warning, "answers, but not from every server"),
        Extent::LastCall => (Severity::Notice, "answers, but its last call has failed"),
    };
    let remedy = format!("Check its server, and the settings in [auth.{backend}].");
    Finding::new(Kind::LoginBackend, severity, format!("The login back end {backend} {state}: {cause}"), remedy)
}

pub fn blocked(connections: &[Arc<Connection>]) -> Option<Finding> {
    let count = connections.iter().filter(|connection| connection.is_blocked()).count() as u64;
    let summary = format!("An alarm blocks {}", counted(count, "publishing connection"));
    let remedy = "They carry on by themselves once the alarm clears.";
    (count > 0).then(|| Finding::new(Kind::Blocked, Severity::Warning, summary, remedy))
}

pub fn tracing(vhost: &Vhost) -> Option<Finding> {
    let summary = "The firehose is on, and copies every publish and delivery";
    let remedy = "Run `leveretctl trace_off` for this vhost when you are done with it.";
    vhost.is_tracing().then(|| Finding::new(Kind::Tracing, Severity::Notice, summary.into(), remedy))
}

/// The users whom anyone on the network can log in as.
pub fn default_passwords(broker: &Broker) -> impl Iterator<Item = Finding> {
    broker.exposed_users().into_iter().map(|user| {
        let summary = format!("User '{user}' has the password 'guest', and may log in from other machines");
        let remedy = "Change the password with leveretctl change_password, or add the user to loopback_users.";
        Finding::new(Kind::DefaultPassword, Severity::Warning, summary, remedy)
    })
}

/// The policies, and perhaps the permissions, whose regular expressions have failed on this node.
pub fn bad_patterns(vhost: &Vhost, with_permissions: bool) -> impl Iterator<Item = Finding> {
    let permissions = if with_permissions { vhost.permission_failures() } else { Vec::new() };
    let remedy = "Set it again with a simpler pattern, or clear it.";
    let failures = vhost.policy_failures().into_iter().chain(permissions);
    failures.map(move |summary| Finding::new(Kind::BadPattern, Severity::Warning, summary, remedy))
}
