//! What has to hold once the faults of a run have ended.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;

use super::clients::passing_name;
use super::ledger::{self, Ledger, MessageId};
use super::node;
use super::topology::{self, Route, UNCONSUMED};
use super::world::World;
use crate::broker::Queue;
use crate::cluster::QueueView;
use crate::journal::{LaneId, Read};

/// For each queue, the messages that consumers got or that it still has, in order.
pub type Arrivals = BTreeMap<&'static str, Vec<MessageId>>;
/// The messages that a node has of a queue, by lane and id.
type Contents = BTreeMap<(LaneId, u64), MessageId>;

/// Checks that work resumes, that no confirmed message is lost, order, deduplication, and that the nodes agree.
pub fn run(world: &mut World) -> Arrivals {
    let routes =
        Vec::from_iter(Route::ALL.into_iter().filter(|&route| route != Route::Classic || !world.is_classic_lost));
    world.await_flow(&world.members.clone(), &routes);
    world.clients.is_busy.store(false, Relaxed);
    let mut read = BTreeMap::new();
    let arrivals = world.run_until(|world| {
        let arrivals = arrivals(world, &mut read)?;
        if world.clients.ledger.lock().streamed != arrivals["stream"] {
            return Err("the stream's reader has got something else than the stream holds".into());
        }
        check_nothing_is_lost(&world.clients.ledger.lock(), &routes, &arrivals)?;
        check_definitions(world).map(|()| arrivals)
    });
    let ledger = world.clients.ledger.lock();
    for queue in ["grouped", "stream"] {
        check_order(&ledger, queue, &arrivals[queue]);
    }
    assert_eq!(repeats(&arrivals["unique"]), [0; 0], "deduplication has let these through twice");
    let (sent, confirmed, carried) = (ledger.sent.len(), ledger.confirmed().count(), world.network.lock().carried);
    tracing::info!(sent, confirmed, nacks = ledger.nacks, carried, "the audit has passed");
    arrivals
}

pub fn repeats(ids: &[MessageId]) -> Vec<MessageId> {
    let mut seen = BTreeSet::new();
    ids.iter().copied().filter(|&id| !seen.insert(id)).collect()
}

/// Fails until the replicas of each queue hold the same, and those that have consumers hold nothing.
fn arrivals(world: &World, read: &mut BTreeMap<(usize, &'static str), Contents>) -> Result<Arrivals, String> {
    let mut arrivals = world.clients.ledger.lock().delivered.clone();
    for (name, _) in topology::queues().into_iter().filter(|(name, _)| *name != "classic" || !world.is_classic_lost) {
        let mut copies = BTreeMap::new();
        for &node in &world.members {
            let (process, lacks) = (world.process(node), || format!("node {node} lacks the queue {name}"));
            let queue = process.broker.vhost("/").ok().and_then(|vhost| vhost.find_queue(name)).ok_or_else(lacks)?;
            let has_copy = match world.view(node).ok_or_else(lacks)?.of(&queue).ok_or_else(lacks)? {
                QueueView::Home(home) => *home == node::name(node),
                QueueView::Replicated(group) => group.replica(&node::name(node)).is_some(),
            };
            let _entered = process.runtime.enter();
            let contents = read.entry((node, name)).or_default();
            if !read_on(&queue, contents) {
                return Err(format!("node {node} cannot read {name}"));
            }
            let held = Vec::from_iter(contents.values().copied());
            let may_hold = has_copy && UNCONSUMED.contains(&name);
            if !may_hold && !held.is_empty() {
                return Err(format!("node {node} still holds {held:?} in {name}"));
            }
            copies.extend(has_copy.then_some((node, held)));
        }
        let first = copies.values().next().ok_or(format!("no node has {name}"))?;
        if copies.values().any(|copy| copy != first) {
            return Err(format!("the replicas of {name} differ: {copies:?}"));
        }
        arrivals.entry(name).or_default().extend(first);
    }
    Ok(arrivals)
}

/// Reads on from where `found` ends. Returns false while a page is being loaded.
fn read_on(queue: &Queue, found: &mut Contents) -> bool {
    let mut lanes = queue.store.lock();
    let live = lanes.summaries().filter(|lane| lane.id.holds_messages());
    let live = BTreeSet::from_iter(live.flat_map(|lane| lane.live.ranges().flatten().map(|id| (lane.id, id))));
    found.retain(|place, _| live.contains(place));
    for place @ (lane, id) in live {
        if let Entry::Vacant(unread) = found.entry(place) {
            let Read::Page(page) = lanes.read(lane, id) else { return false };
            unread.insert(ledger::id_of(page.iter().next().unwrap().message().body.bytes()));
        }
    }
    true
}

fn check_nothing_is_lost(ledger: &Ledger, routes: &[Route], arrivals: &Arrivals) -> Result<(), String> {
    let arrived = BTreeSet::from_iter(arrivals.iter().flat_map(|(&queue, ids)| ids.iter().map(move |&id| (queue, id))));
    for (id, sent) in ledger.confirmed().filter(|(_, sent)| routes.contains(&sent.route)) {
        if let Some(queue) = sent.route.ends().iter().find(|&&queue| !arrived.contains(&(queue, id))) {
            return Err(format!("the confirmed message {id} has not reached {queue}: {sent:?}"));
        }
    }
    Ok(())
}

/// A connection's confirmed messages first arrive in the order in which it sent them.
fn check_order(ledger: &Ledger, queue: &str, ids: &[MessageId]) {
    let (mut seen, mut latest) = (BTreeSet::new(), BTreeMap::new());
    for &id in ids.iter().filter(|&&id| ledger.sent[id].confirmed.is_some() && seen.insert(id)) {
        let before = latest.insert(ledger.sent[id].connection, id);
        assert!(before < Some(id), "{queue} has {before:?} before {id}: {:?}", ledger.sent[id]);
    }
}

fn check_definitions(world: &World) -> Result<(), String> {
    let of = |&node: &usize| {
        let all = world.process(node).broker.all_definitions();
        BTreeSet::from_iter(all.iter().map(|definition| serde_json::to_string(definition).unwrap()))
    };
    let first = of(&world.members[0]);
    for node in &world.members[1..] {
        if let Some(odd) = first.symmetric_difference(&of(node)).next() {
            return Err(format!("the nodes {} and {node} disagree on {odd}", world.members[0]));
        }
    }
    let vhost = world.process(world.members[0]).broker.vhost("/").map_err(|error| error.text)?;
    for (number, &told) in world.clients.ledger.lock().passing.iter().enumerate() {
        let name = passing_name(number);
        if told.is_some_and(|exists| exists != vhost.find_queue(&name).is_some()) {
            return Err(format!("the last change of {name} was answered, and does not hold"));
        }
    }
    Ok(())
}
