//! The work behind `leveretctl check_data`: the journal's findings, with queues under their names.

use std::path::Path;

use serde_json::{Value, json};

use crate::broker::Definition;
use crate::journal::{self, Damage};

/// Verifies a stopped node's directory. Each item of `damage` counts lost `blocks` of the log, or lost `messages`.
pub fn run(directory: &Path) -> Result<Value, String> {
    let report = journal::check(directory).map_err(|error| error.to_string())?;
    let queue = |id| match serde_json::from_slice(report.definitions.get(id)?) {
        Ok(Definition::Queue { vhost, spec }) => Some((vhost, spec.name)),
        _ => None,
    };
    let damage = report.damage.iter().map(|damage| match damage {
        Damage::Log { file, blocks } => json!({"file": file, "blocks": blocks}),
        Damage::Messages { queue: id, messages, segment } => {
            let (vhost, name) = queue(id).unzip();
            json!({"file": segment, "vhost": vhost, "queue": name, "messages": messages})
        }
    });
    Ok(json!({"definitions": report.definitions.len(), "messages": report.messages, "damage": Vec::from_iter(damage)}))
}
