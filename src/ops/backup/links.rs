//! What a restore has to know of shovels and federation upstreams, which start to move messages once they are defined.

use std::collections::{BTreeMap, BTreeSet};

use crate::broker::{Broker, Definition, Key, QueueSpec, QueueType};
use crate::exception::Resource;
use crate::ops::federation;
use crate::ops::shovel::{Settings, StoredPlace};
use crate::text::Printable;

pub fn is_link(definition: &Definition) -> bool {
    matches!(definition, Definition::Shovel { .. } | Definition::Upstream { .. })
}

/// The shovels that run here and have a position in the backup, by the vhost and name of its stream. Their URIs are not
/// looked at, since any host may be this broker.
pub struct Running(BTreeMap<(String, String), Key>);

impl Running {
    /// `statics` names the shovels in the nodes' configs.
    pub fn find(broker: &Broker, statics: &BTreeSet<String>, backup: &[Definition]) -> Self {
        Self(BTreeMap::from_iter(backup.iter().filter_map(|definition| {
            let Definition::Record(record) = definition else { return None };
            let StoredPlace { is_static, shovel, vhost, stream } = StoredPlace::of(record)?;
            let key = Key::Shovel { vhost: record.vhost.clone(), name: shovel.into() };
            let runs = if is_static { statics.contains(shovel) } else { broker.definition(&key).is_some() };
            runs.then_some(((vhost, stream), key))
        })))
    }

    /// A shovel reads its position only when it starts, so one that runs would repeat or skip restored messages.
    pub fn obstacle(&self, vhost: &str, spec: &QueueSpec) -> Option<String> {
        let (shovel, queue) = (self.0.get(&(vhost.into(), spec.name.clone()))?, Resource::queue(vhost, &spec.name));
        is_stream(vhost, spec)
            .then(|| format!("{shovel} would miss its position in {queue}; remove it until the restore is done"))
    }
}

pub fn is_stream(vhost: &str, spec: &QueueSpec) -> bool {
    spec.kind(Resource::queue(vhost, &spec.name)).is_ok_and(|kind| kind == QueueType::Stream)
}

/// A warning if a restored copy would compete with its original for other brokers' messages.
pub fn reaching_out(links: &[Definition]) -> Option<String> {
    let mut remote = links.iter().filter(|link| match link {
        Definition::Shovel { spec, .. } => Settings::read(&spec.value).is_ok_and(|settings| {
            settings.source.uris.iter().chain(&settings.destination.uris).any(|uri| uri.host.is_some())
        }),
        Definition::Upstream { is_set: false, spec, .. } => federation::is_remote(&spec.value),
        _ => false,
    });
    let first = remote.next()?.key()?;
    let warning = format!(
        "restored shovels and federation upstreams start at once, and move messages from or to other brokers \
         ({} of them, such as the {first})",
        remote.count() + 1
    );
    Some(Printable(warning).to_string())
}
