//! What a restore has to know of shovels and federation upstreams, which start to move messages once they are defined.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::broker::{Broker, Definition, Key, QueueSpec, QueueType};
use crate::exception::Resource;
use crate::ops::federation;
use crate::ops::shovel::{Settings, Shovel, StoredPlace};
use crate::text::Printable;

pub fn is_link(definition: &Definition) -> bool {
    matches!(definition, Definition::Shovel { .. } | Definition::Upstream { .. })
}

/// The node's shovels whose position is in the backup, by the vhost and name of their source on this broker.
pub struct Running(BTreeMap<(String, String), Key>);

impl Running {
    /// `statics` are those of the node's config.
    pub fn find(broker: &Broker, statics: &[Arc<Shovel>], backup: &[Definition]) -> Self {
        Self(BTreeMap::from_iter(backup.iter().filter_map(|definition| {
            let Definition::Record(record) = definition else { return None };
            let place = StoredPlace::of(record)?;
            let key = Key::Shovel { vhost: record.vhost.clone(), name: place.shovel.into() };
            let spec = match broker.definition(&key) {
                _ if place.is_static => statics.iter().find(|one| one.spec.name == place.shovel)?.spec.clone(),
                Some(Definition::Shovel { spec, .. }) => spec,
                _ => return None,
            };
            let source = Settings::read(&spec.value).ok()?.source;
            let uri = source.uris.into_iter().find(|uri| uri.host.is_none())?;
            Some(((uri.vhost, source.queue?), key))
        })))
    }

    /// A shovel reads its position only when it starts, so one that runs would take a restored stream from its beginning.
    pub fn obstacle(&self, vhost: &str, spec: &QueueSpec) -> Option<String> {
        let (shovel, queue) = (self.0.get(&(vhost.into(), spec.name.clone()))?, Resource::queue(vhost, &spec.name));
        (spec.kind(queue).ok()? == QueueType::Stream)
            .then(|| format!("{shovel} would move the messages of {queue} again; remove it until the restore is done"))
    }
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
