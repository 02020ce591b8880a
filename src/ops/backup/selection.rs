//! Which of a backup's definitions a restore leaves out.

use std::collections::{BTreeMap, BTreeSet};

use super::options::NamedQueues;
use crate::broker::{Broker, Definition, ExchangeSpec, PolicySpec};
use crate::exception::Resource;
use crate::ops::definitions::{Access, Additions};
use crate::ops::shovel::StoredPlace;
use crate::ops::{Error, losses};
use crate::routing::Destination;
use crate::text::Printable;

/// Keeps the named queues, and what a queue that is missing here needs: its vhost, and its bindings from exchanges
/// that the node has. A stream keeps its shovels' positions. Returns a warning for each of those that is left out.
pub fn keep_named(broker: &Broker, all: &mut Vec<Definition>, only: &NamedQueues) -> Result<Vec<String>, Error> {
    let found = BTreeSet::from_iter(all.iter().filter_map(|definition| match definition {
        Definition::Queue { vhost, spec } if *vhost == only.vhost => Some(&spec.name),
        _ => None,
    }));
    if let Some(name) = only.names.iter().find(|name| !found.contains(name)) {
        let queue = Resource::queue(&only.vhost, name);
        return Err(Error::NotFound(format!("nothing was restored: the backup has no {queue}")));
    }
    let (host, mut warnings) = (broker.vhost(&only.vhost).ok(), Vec::new());
    let has_queue = |name: &str| host.as_ref().is_some_and(|host| host.queue(name).is_ok());
    let has_exchange = |name: &str| match &host {
        Some(host) => host.exchange(name).is_ok(),
        None => ExchangeSpec::built_in().any(|spec| spec.name == name),
    };
    all.retain(|definition| match definition {
        Definition::Vhost(spec) => spec.name == only.vhost && host.is_none(),
        Definition::Queue { vhost, spec } => only.has(vhost, &spec.name),
        Definition::Exchange { vhost, spec } => spec.delay_queue_name().is_some_and(|name| only.has(vhost, &name)),
        Definition::Binding { vhost, spec } => match &spec.destination {
            Destination::Queue(name) if only.has(vhost, name) && !has_queue(name) => {
                if !has_exchange(&spec.source) {
                    let source = Resource::exchange(vhost, &spec.source);
                    let warning = format!("there is no {source}, so its binding to queue '{name}' is left out");
                    warnings.push(Printable(warning).to_string());
                }
                has_exchange(&spec.source)
            }
            _ => false,
        },
        Definition::Record(record) => match StoredPlace::of(record) {
            Some(StoredPlace { shovel, vhost, stream, .. }) if only.has(&vhost, &stream) => {
                let has_vhost = record.vhost == only.vhost || broker.vhost(&record.vhost).is_ok();
                if !has_vhost {
                    let warning = format!(
                        "there is no vhost '{}', so the position of its shovel '{shovel}' in '{stream}' is left out",
                        record.vhost
                    );
                    warnings.push(Printable(warning).to_string());
                }
                has_vhost
            }
            _ => false,
        },
        _ => false,
    });
    Ok(warnings)
}

/// Takes out the access that differs from the node's, and returns its names.
pub fn leave_out_access(broker: &Broker, all: &mut Vec<Definition>) -> Vec<String> {
    let mut access = Access::only(Additions::default());
    all.retain(|definition| definition.key().is_none_or(|key| access.admits(broker, &key, definition, true)));
    access.left_out()
}

/// Takes out the policies of each vhost in which they would drop messages that the node has now. Returns a warning for
/// each such vhost. It blocks.
pub fn leave_out_harmful_policies(broker: &Broker, all: &mut Vec<Definition>) -> Vec<String> {
    let mut by_vhost = BTreeMap::<String, Vec<PolicySpec>>::new();
    for definition in &*all {
        if let Definition::Policy { vhost, spec } = definition {
            by_vhost.entry(vhost.clone()).or_default().push(spec.clone());
        }
    }
    let deadline = losses::deadline();
    let harmful = BTreeMap::from_iter(by_vhost.into_iter().filter_map(|(vhost, specs)| {
        let harm = losses::of_policies(broker, &vhost, &specs, deadline).next()?;
        Some((vhost, harm))
    }));
    all.retain(|definition| !matches!(definition, Definition::Policy { vhost, .. } if harmful.contains_key(vhost)));
    harmful.iter().map(|(vhost, harm)| Printable(harm.as_reason_to_leave_out(vhost)).to_string()).collect()
}
