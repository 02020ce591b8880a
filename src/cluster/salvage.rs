//! After damage a node drops its Raft logs, and copies its replicas again. A queue with no other replica has nowhere to
//! be copied from, and its latest messages are only in its group's log. So what is readable there is applied first.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::group::LOG_PREFIX;
use super::layout::{GroupId, Layout};
use super::member::LAYOUT_KEY;
use super::placements::{PlacementTable, QueueIndex};
use super::raft::Log;
use super::raft_types::Proposal;
use crate::broker::{Broker, Queue};

/// The queues are materialised after so many bytes of entries, which bounds the memory that this takes.
const STEP: usize = 4 << 20;

/// For a member that is not running. Each such group starts again with an empty log.
pub async fn sole_replicas(broker: &Arc<Broker>) -> io::Result<()> {
    let Some(layout) = broker.metadata::<Layout>(LAYOUT_KEY)? else { return Ok(()) };
    let queues = PlacementTable::restore(broker)?.index;
    for &group in layout.groups.keys() {
        if matches!(layout.members(group)[..], [only] if only.name == broker.node_name) {
            apply_log(broker, &queues, group).await?;
        }
    }
    Ok(())
}

/// The only replica's entries are as good as committed, and a record that is applied twice changes nothing.
async fn apply_log(broker: &Arc<Broker>, index: &QueueIndex, group: GroupId) -> io::Result<()> {
    let (name, mut queues, mut bytes) = (format!("{LOG_PREFIX}{group}"), BTreeMap::new(), 0);
    let materialise = |queues: &BTreeMap<_, Arc<Queue>>| {
        let mark = broker.journal.mark();
        // Without room they wait in the commit log's queue, ahead of the record that drops the entries.
        if Queue::materialise_all(queues.values(), mark).is_none() {
            queues.values().for_each(|queue| _ = queue.materialise(mark));
        }
    };
    let apply = |proposal: Proposal| {
        match index.apply(&proposal) {
            Ok(applied) => queues.extend(applied.into_iter().map(|queue| (queue.id, queue))),
            Err(error) => tracing::error!(group, %error, "cannot apply an entry of a damaged log"),
        }
        bytes += proposal.size();
        if bytes >= STEP {
            materialise(&queues);
            bytes = 0;
        }
    };
    Log::salvage(broker, name.clone(), apply).await?;
    materialise(&queues);
    Log::delete(broker, &name);
    Ok(())
}
