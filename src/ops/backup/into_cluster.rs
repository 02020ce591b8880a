//! A restore into a running cluster. Its other queues carry on meanwhile.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;

use anyhow::{Result, ensure};
use bytes::Bytes;
use tokio::runtime::Handle;

use super::fill::{Destination, Fill};
use super::plan::{Action, find, undone};
use crate::broker::{BackPressure, Broker, Definition, Queue};
use crate::cluster::{Cluster, ClusterRestore};
use crate::journal::Record;
use crate::ops::definitions::import_stored;

/// `with_records` has the indexes of the queues that the file has anything for. Returns the warnings. It blocks.
pub fn run(fill: &Fill<'_>, cluster: &Cluster, with_records: &BTreeSet<usize>) -> Result<Vec<String>, String> {
    let runtime = Handle::current();
    let mut restore =
        runtime.block_on(cluster.begin_restore()).map_err(|cause| format!("nothing was restored: {cause}"))?;
    let outcome = fill_queues(fill, &mut restore, with_records).and_then(|warnings| {
        let unsure = |cause| format!("the queues have either all of their messages or none: {cause}");
        runtime.block_on(restore.complete()).map(|()| warnings).map_err(unsure)
    });
    if outcome.is_err() {
        runtime.block_on(restore.abort());
    }
    outcome
}

fn fill_queues(
    fill: &Fill<'_>,
    restore: &mut ClusterRestore,
    with_records: &BTreeSet<usize>,
) -> Result<Vec<String>, String> {
    let (&Fill { broker, plan, .. }, runtime) = (fill, Handle::current());
    let cut_short = |cause: String| format!("some definitions may have been restored, but no message: {cause}");
    // The queues are held before any binding can bring them a message.
    import_stored(broker, plan.definitions.iter().filter(|one| precedes_queues(one)).cloned().collect(), false)?;
    runtime
        .block_on(restore.declare(missing_queues(fill, with_records)))
        .map_err(|cause| cut_short(cause.to_string()))?;
    let targets = fill.targets(|index| with_records.contains(&index)).map_err(|cause| cut_short(cause.to_string()))?;
    let held = restore.hold(targets.iter().flatten().cloned().collect());
    runtime.block_on(held).map_err(|cause| cut_short(cause.to_string()))?;
    import_stored(broker, plan.definitions.clone(), false).map_err(cut_short)?;
    if !plan.late.is_empty() {
        import_stored(broker, plan.late.clone(), false).map_err(undone)?;
    }
    runtime.block_on(restore.empty()).map_err(undone)?;
    let warnings = fill.run(&targets, &mut Sites { broker, restore }).map_err(undone)?;
    runtime.block_on(restore.flush()).map_err(undone)?;
    Ok(warnings)
}

fn precedes_queues(definition: &Definition) -> bool {
    use Definition::{Permission, Plugin, TopicPermission, User, Vhost};
    matches!(definition, Vhost(_) | Plugin(_) | User(_) | Permission { .. } | TopicPermission { .. })
}

/// The definitions that make the queues that are to be filled, and that the cluster lacks.
fn missing_queues(&Fill { broker, plan, .. }: &Fill<'_>, with_records: &BTreeSet<usize>) -> Vec<Definition> {
    let queues = with_records.iter().filter_map(|&index| plan.queues.get(index));
    let missing =
        queues.filter(|(one, action)| *action == Action::Restore && find(broker, &one.vhost, &one.name).is_none());
    let missing = BTreeSet::from_iter(missing.map(|(one, _)| (one.vhost.as_str(), one.name.as_str())));
    let makes_one = |definition: &&Definition| match definition {
        Definition::Queue { vhost, spec } => missing.contains(&(vhost, &spec.name)),
        Definition::Exchange { vhost, spec } => {
            spec.delay_queue_name().is_some_and(|name| missing.contains(&(vhost, &name)))
        }
        _ => false,
    };
    plan.definitions.iter().filter(makes_one).cloned().collect()
}

/// The nodes and the groups that have the queues.
struct Sites<'a> {
    broker: &'a Broker,
    restore: &'a mut ClusterRestore,
}

impl Destination for Sites<'_> {
    /// Each node that gets a body finds the equal one that it has.
    fn body(&mut self, _: u32, read: impl FnOnce() -> io::Result<Bytes>) -> io::Result<Bytes> {
        read()
    }

    fn add(&mut self, queue: &Arc<Queue>, records: Vec<Record>, is_shared: bool) -> Result<()> {
        let lacks_disk = matches!(self.broker.pressure(), Some(BackPressure::Alarm(alarms)) if alarms.disk);
        ensure!(!lacks_disk, "a node has a disk alarm");
        Ok(records
            .iter()
            .try_for_each(|record| Handle::current().block_on(self.restore.add(queue, record, is_shared)))?)
    }
}
