//! The work behind `leveretctl check_data`: the journal's findings, with queues under their names.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::{Value, json};

use crate::broker::Definition;
use crate::journal::{self, Damage};

/// Verifies a stopped node's directory. Each item of `damage` counts lost `blocks` of the log, lost `messages`, or lost
/// `entries` of a cluster's Raft log.
pub fn run(directory: &Path) -> Result<Value, String> {
    let report = journal::check(directory).map_err(|error| error.to_string())?;
    // The rest are the node's local metadata, and what is stored with one of those is a Raft log.
    let definitions: BTreeMap<_, Definition> =
        report.definitions.iter().filter_map(|(id, value)| Some((id, serde_json::from_slice(value).ok()?))).collect();
    let damage = report.damage.iter().map(|damage| match damage {
        Damage::Log { file, blocks } => json!({"file": file, "blocks": blocks}),
        Damage::Messages { queue, messages, segment } => match definitions.get(queue) {
            Some(Definition::Queue { vhost, spec }) => {
                json!({"file": segment, "vhost": vhost, "queue": spec.name, "messages": messages})
            }
            Some(Definition::Vhost(spec)) => {
                json!({"file": segment, "vhost": spec.name, "queue": null, "messages": messages})
            }
            None if report.definitions.contains_key(queue) => json!({"file": segment, "entries": messages}),
            _ => json!({"file": segment, "vhost": null, "queue": null, "messages": messages}),
        },
    });
    let queues = definitions.iter().filter(|(_, definition)| matches!(definition, Definition::Queue { .. }));
    let messages: u64 = queues.filter_map(|(&id, _)| report.messages.get(id)).sum();
    Ok(json!({"definitions": definitions.len(), "messages": messages, "damage": Vec::from_iter(damage)}))
}
