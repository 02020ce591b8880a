//! What a restore will do, decided before it changes anything.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::runtime::Handle;

use super::options::Options;
use super::{links, selection};
use crate::backup::{Contents, Listed};
use crate::broker::{Broker, Definition, Queue, QueueSpec, VhostSpec, delay};
use crate::cluster::Cluster;
use crate::exception::Resource;
use crate::journal::Id;
use crate::ops::shovel::StoredPlace;
use crate::ops::{Error, definitions};
use crate::text::Printable;

pub struct Plan {
    pub definitions: Vec<Definition>,
    /// Those that are imported once the queues have been stopped for the restore.
    pub late: Vec<Definition>,
    /// Shovels and upstreams come last. They would publish to the queues, or miss their place in a stream that is empty.
    pub links: Vec<Definition>,
    /// Each queue of the backup.
    pub queues: Vec<(Listed, Action)>,
    /// Whether no queues have been named.
    pub is_whole: bool,
    report: definitions::Report,
    /// The access in the backup that differs from the node's, and is not restored.
    left_out: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Action {
    Restore,
    /// Something on this node is in the way.
    Skip,
    /// Other queues were asked for.
    Ignore,
}

pub fn refused(cause: impl Display) -> Error {
    Error::Invalid(format!("nothing was restored: {cause}"))
}

pub fn undone(cause: impl Display) -> String {
    format!("the definitions were restored, but no message: {cause}")
}

pub fn find(broker: &Broker, vhost: &str, name: &str) -> Option<Arc<Queue>> {
    broker.vhost(vhost).ok()?.queue(name).ok()
}

/// Why this queue of the backup cannot be restored. `delayed` has the vhosts and names of its delayed exchanges.
fn obstacle(
    broker: &Broker,
    vhost: &str,
    spec: &QueueSpec,
    delayed: &BTreeSet<(&str, &str)>,
    used: &Used,
) -> Option<String> {
    let (queue, here) =
        (find(broker, vhost, &spec.name), if broker.is_clustered() { "in this cluster" } else { "on this node" });
    if let Some(name) = delay::exchange_of(&spec.name) {
        let (of, own) = (Resource::exchange(vhost, name), broker.vhost(vhost).and_then(|host| host.exchange(name)));
        if !own.map_or(delayed.contains(&(vhost, name)), |own| own.spec.kind == delay::KIND) {
            return Some(format!("{of} is not of type '{}'", delay::KIND));
        } else if used.get(&queue.as_ref()?.id) == Some(&true) {
            return Some(format!("{of} has had delayed messages {here}"));
        }
    }
    let queue = queue?;
    match used.get(&queue.id) {
        Some(false) => Some(spec.check_equivalent(&queue.declared(), queue.resource()).err()?.text),
        Some(true) => Some(format!("{} has had messages {here}", queue.resource())),
        None => Some(format!("{} is down, or has no leader", queue.resource())),
    }
}

/// Whether each queue has ever had a message, by its id. It lacks those for which that is not known.
type Used = BTreeMap<Id, bool>;

/// Of the queues that both the node and the backup have. It blocks.
fn find_used(broker: &Broker, cluster: Option<&Cluster>, listed: &[Listed], options: &Options) -> Result<Used, Error> {
    let wanted = listed.iter().filter(|one| options.wants(&one.vhost, &one.name));
    let queues = Vec::from_iter(wanted.filter_map(|one| find(broker, &one.vhost, &one.name)));
    match cluster {
        Some(cluster) => Handle::current().block_on(cluster.find_used(&queues)).map_err(refused),
        None => Ok(queues.iter().map(|queue| (queue.id, queue.is_used())).collect()),
    }
}

/// A vhost can have been given a limit below the queues that it had. Returns those, as they are to be in the end.
fn lift_queue_limits(definitions: &mut [Definition]) -> Vec<Definition> {
    let mut counts = BTreeMap::<String, u64>::new();
    for definition in &*definitions {
        if let Definition::Queue { vhost, .. } = definition {
            *counts.entry(vhost.clone()).or_default() += 1;
        }
    }
    let lift = |definition: &mut Definition| {
        let Definition::Vhost(spec) = definition else { return None };
        let limit = spec.max_queues.take_if(|limit| counts.get(&spec.name).is_some_and(|count| *count > *limit))?;
        Some(Definition::Vhost(VhostSpec { max_queues: Some(limit), ..spec.clone() }))
    };
    definitions.iter_mut().filter_map(lift).collect()
}

impl Plan {
    pub fn new(
        broker: &Arc<Broker>,
        cluster: Option<&Cluster>,
        statics: &BTreeSet<String>,
        contents: Contents,
        options: &Options,
    ) -> Result<Self, Error> {
        definitions::check_room(broker, contents.definitions.get()).map_err(refused)?;
        let mut definitions: Vec<Definition> = serde_json::from_str(contents.definitions.get()).map_err(refused)?;
        let (mut warnings, mut left_out) = (Vec::new(), Vec::new());
        if let Some(only) = &options.only {
            warnings = selection::keep_named(broker, &mut definitions, only)?;
        } else if !broker.is_new() {
            warnings = selection::leave_out_harmful_policies(broker, &mut definitions);
            if !options.with_access {
                left_out = selection::leave_out_access(broker, &mut definitions);
            }
        }
        let delayed = BTreeSet::from_iter(definitions.iter().filter_map(|definition| match definition {
            Definition::Exchange { vhost, spec } if spec.kind == delay::KIND => Some((&**vhost, &*spec.name)),
            _ => None,
        }));
        let missing = contents.missing.iter().filter(|one| options.wants(&one.vhost, &one.name));
        warnings.extend(missing.map(|one| Printable(one).to_string()));
        let used = find_used(broker, cluster, &contents.queues, options)?;
        let shovels = links::Running::find(broker, statics, &definitions);
        let obstacles = BTreeMap::from_iter(definitions.iter().filter_map(|definition| {
            let Definition::Queue { vhost, spec } = definition else { return None };
            let obstacle = obstacle(broker, vhost, spec, &delayed, &used).or_else(|| shovels.obstacle(vhost, spec))?;
            Some(((vhost.clone(), spec.name.clone()), obstacle))
        }));
        let streams = BTreeSet::from_iter(definitions.iter().filter_map(|definition| {
            let Definition::Queue { vhost, spec } = definition else { return None };
            let name = (vhost.clone(), spec.name.clone());
            (links::is_stream(vhost, spec) && !obstacles.contains_key(&name)).then_some(name)
        }));
        let late = lift_queue_limits(&mut definitions);
        definitions.retain(|definition| match definition {
            // A client may be using the node's own. But a shovel's position there is not one in the restored stream.
            Definition::Record(record) => {
                !broker.has_record(&record.vhost, &record.name)
                    || StoredPlace::of(record).is_some_and(|place| streams.contains(&(place.vhost, place.stream)))
            }
            // It comes with its exchange.
            Definition::Queue { spec, .. } => delay::exchange_of(&spec.name).is_none(),
            _ => true,
        });
        let mut report = definitions::import_stored(broker, definitions.clone(), true).map_err(Error::Invalid)?;
        report.warnings.extend(warnings);
        let links = Vec::from_iter(definitions.extract_if(.., |one| links::is_link(one)));
        report.warnings.extend(links::reaching_out(&links));

        let mut faults = Vec::new();
        let queues = Vec::from_iter(contents.queues.into_iter().map(|listed| {
            if !options.wants(&listed.vhost, &listed.name) {
                return (listed, Action::Ignore);
            }
            let obstacle = obstacles.get(&(listed.vhost.clone(), listed.name.clone()));
            faults.extend(obstacle.filter(|_| listed.messages > 0).cloned());
            (listed, if obstacle.is_none() { Action::Restore } else { Action::Skip })
        }));
        if !faults.is_empty() && !options.skip_used {
            return Err(Error::Conflict(format!(
                "nothing was restored: delete what is in the way, or leave it out with --skip-used\n{}",
                faults.join("\n")
            )));
        }
        Ok(Self { definitions, late, links, queues, is_whole: options.only.is_none(), report, left_out })
    }

    pub fn result(mut self, warnings: Vec<String>) -> Value {
        self.report.warnings.extend(warnings);
        let row = |(Listed { vhost, name, messages, kept }, action): &(Listed, Action)| {
            let is_restored = *action == Action::Restore;
            let (restored, skipped) = if is_restored { (messages.saturating_sub(*kept), 0) } else { (0, *messages) };
            let mut row = json!({"vhost": vhost, "name": name, "restored": restored, "skipped": skipped});
            if is_restored && *kept > 0 {
                row["kept"] = (*kept).into();
            }
            row
        };
        let mut queues = Vec::from_iter(
            self.queues.iter().filter(|(listed, action)| listed.messages > 0 && *action != Action::Ignore),
        );
        queues.sort_by_key(|(listed, _)| (&listed.vhost, &listed.name));
        let queues = Vec::from_iter(queues.into_iter().map(row));
        json!({"definitions": self.report, "access_left_out": self.left_out, "queues": queues})
    }
}
