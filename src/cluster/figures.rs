//! The figures of queues that other nodes serve: current ones for a listing, and the last known while nobody answers.
//!
//! Each node tells the others how the depths of its queues change, so they know even if nobody has listed a queue.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use openraft::async_runtime::WatchReceiver;
use tokio::time::{Instant, sleep, timeout};

use super::last_known;
use super::layout::{NodeId, Site};
use super::lifecycle::Cluster;
use super::member::{Member, State};
use super::net::{Call, HEARTBEAT, Link};
use super::placements::Placed;
use super::proxy::PlacementId;
use super::version::SHARED_DEPTHS;
use crate::broker::{Depths, MetadataWrite, Report};
use crate::journal::Id;

/// How long a listing waits for another node's counts.
const REPORTS: Duration = Duration::from_secs(2);
/// With many queues the rounds are further apart, by this much for each, so that they take little of a processor.
const PAUSE_PER_QUEUE: Duration = Duration::from_micros(200);
/// What is known is stored once in so many rounds, and when a node is lost.
const ROUNDS_PER_SAVE: u32 = 10;

type DepthsByQueue = BTreeMap<PlacementId, Depths>;

/// What one other node has been told.
struct Recipient {
    link: Weak<Link>,
    /// The last call, until it is answered. No other is made meanwhile.
    call: Option<BoxFuture<'static, io::Result<()>>>,
    /// Whether it has missed a round, and so needs every queue's depths.
    is_behind: bool,
}

impl Recipient {
    fn tell(&mut self, link: &Arc<Link>, definitions: u64, all: &DepthsByQueue, changed: &DepthsByQueue) {
        if !self.link.ptr_eq(&Arc::downgrade(link)) {
            *self = Self { link: Arc::downgrade(link), call: None, is_behind: true };
        }
        match self.call.as_mut().map(FutureExt::now_or_never) {
            Some(None) => return self.is_behind |= !changed.is_empty(),
            Some(Some(Err(_))) => self.is_behind = true,
            Some(Some(Ok(()))) | None => {}
        }
        let news = if std::mem::take(&mut self.is_behind) { all } else { changed };
        self.call = (!news.is_empty()).then(|| link.call(Call::Depths(definitions, news.clone())).boxed());
    }
}

impl Member {
    pub async fn share_depths(self: Arc<Self>) {
        let (mut last, mut recipients) = (DepthsByQueue::new(), BTreeMap::<NodeId, Recipient>::new());
        let (mut saved, mut reached) = (Instant::now(), 0);
        loop {
            let (all, count) = self.measure_own().await;
            let changed =
                all.iter().filter(|(id, now)| last.get(id) != Some(now)).map(|(&id, &now)| (id, now)).collect();
            let pause = HEARTBEAT.max(PAUSE_PER_QUEUE * count as u32);
            let is_due = {
                let state = &mut *self.state.lock();
                let links = BTreeMap::from_iter(
                    state.layout.nodes.iter().filter_map(|one| Some((one.id, state.link(one.id)?))),
                );
                recipients.retain(|id, _| links.contains_key(id));
                for (&id, link) in links.iter().filter(|_| state.layout.version >= SHARED_DEPTHS) {
                    let recipient =
                        recipients.entry(id).or_insert(Recipient { link: Weak::new(), call: None, is_behind: true });
                    recipient.tell(link, *self.definitions.borrow(), &all, &changed);
                }
                let has_lost_one = links.len() < std::mem::replace(&mut reached, links.len());
                has_lost_one || state.last_known.is_urgent || saved.elapsed() >= pause * ROUNDS_PER_SAVE
            };
            if is_due {
                saved = Instant::now();
                self.save_depths();
            }
            last = all;
            sleep(pause).await;
        }
    }

    /// The depths of the queues that are served here, and how many queues there are in all.
    async fn measure_own(&self) -> (DepthsByQueue, usize) {
        let (own, count): (Vec<_>, _) = {
            let state = self.state.lock();
            let own =
                state.placements.all().filter(|one| self.server(&state, &one.placement.site) == Some(self.identity.id));
            let own = own.map(|Placed { queue, placement, .. }| {
                (queue.clone(), placement.placement_id, matches!(placement.site, Site::Group(_)))
            });
            (own.collect(), state.placements.all().count())
        };
        let mut all = DepthsByQueue::new();
        for (queue, placement_id, is_replicated) in own {
            tokio::task::consume_budget().await;
            let Some(depths) = queue.depths() else { continue };
            all.insert(placement_id, depths);
            // This node may lose the lead with nobody to take it over.
            if is_replicated {
                self.state.lock().last_known.set(queue.id, depths);
            }
        }
        (all, count)
    }

    /// Takes in what another node has told of its queues, once this one knows them all.
    pub async fn learn_depths(&self, definitions: u64, depths: DepthsByQueue) -> io::Result<()> {
        self.await_definitions(definitions).await?;
        let known = &mut self.state.lock().last_known;
        for (placement_id, depths) in depths {
            self.queues.with(placement_id, |queue| known.set(queue.id, depths));
        }
        Ok(())
    }

    /// What room is left on a full disk is for acks and deletions.
    pub fn save_depths(&self) {
        if self.broker.own_alarms().borrow().disk {
            return;
        }
        let changes = {
            let State { last_known, placements, .. } = &mut *self.state.lock();
            last_known.take_changes(placements.all().map(|one| one.queue.id))
        };
        let write = |depths| MetadataWrite::new(last_known::KEY, &depths).stored(!self.identity.ram);
        self.broker.write_metadata(changes.map(write));
    }

    /// The best figures that this node has for a queue that nobody answers for.
    fn recall_depths(&self, state: &State, Placed { queue, placement, .. }: &Placed) -> Option<Depths> {
        let heard = state.last_known.of(queue.id);
        let Site::Group(group) = placement.site else { return heard };
        let Some(group) = state.groups.get(&group) else { return heard };
        let (applied, logged) = {
            let watched = group.raft.metrics();
            let metrics = watched.borrow_watched();
            (metrics.last_applied.map(|last| last.index), metrics.last_log_index)
        };
        if applied.is_none() {
            return heard;
        }
        // After a restart a replica lacks its last entries until a leader says that they are committed.
        let own = queue.depths_of_copy(heard);
        heard.filter(|heard| applied < logged && heard.messages() > own.messages()).or(Some(own))
    }

    /// Has listings show the last known figures of these queues.
    fn show_last_known(&self, state: &mut State, queues: Vec<Placed>) {
        for placed in queues {
            let depths = self.recall_depths(state, &placed);
            state.last_known.is_urgent |= depths.is_some_and(|depths| state.last_known.set(placed.queue.id, depths));
            placed.queue.show_last_known(depths);
        }
    }

    /// Whether the queues at this site have no server with a majority, and this is the node in reach that speaks for them.
    fn speaks_for(&self, state: &State, site: &Site) -> bool {
        let server = self.server(state, site).filter(|&id| self.can_reach(state, id));
        let replicas = match site {
            Site::Node(_) if server.is_some() => return false,
            Site::Node(_) => Vec::new(),
            Site::Group(group) if server.is_some() && self.reaches_majority(state, *group) => return false,
            Site::Group(group) => state.layout.members(*group),
        };
        let nodes = replicas.into_iter().chain(&state.layout.nodes).map(|node| node.id);
        server.into_iter().chain(nodes).find(|&id| self.can_reach(state, id)) == Some(self.identity.id)
    }
}

impl Cluster {
    /// Brings the counts of the queues that other nodes serve up to date. Those that nobody answers for get the last known.
    pub async fn refresh_counts(&self) {
        let Some(member) = self.member() else { return };
        let links = member.state.lock().links();
        let ask = |link: &Arc<Link>| timeout(REPORTS, link.call::<Vec<(PlacementId, Report)>>(Call::Reports));
        let answers = join_all(links.iter().map(ask)).await;
        let mut reports: foldhash::HashMap<_, _> = answers.into_iter().flatten().flatten().flatten().collect();
        let (state, mut unanswered) = (&mut *member.state.lock(), Vec::new());
        for placed in state.placements.all().filter(|placed| !placed.queue.is_served_here()) {
            match reports.remove(&placed.placement.placement_id) {
                Some(report) => {
                    state.last_known.set(placed.queue.id, report.depths());
                    placed.queue.set_report(Some(report));
                }
                None => unanswered.push(placed.clone()),
            }
        }
        member.show_last_known(state, unanswered);
    }

    /// The queues that nobody serves with a majority, with their last known figures in place. Of the nodes that reach
    /// each other only one returns each queue, so that a sum of their metrics counts it once.
    pub fn stale_queues(&self) -> BTreeSet<Id> {
        let Some(member) = self.member() else { return BTreeSet::new() };
        let state = &mut *member.state.lock();
        let stale = state.placements.all().filter(|placed| member.speaks_for(state, &placed.placement.site));
        let ids = Vec::from_iter(stale.cloned());
        let (idle, ids) =
            (ids.iter().filter(|one| !one.queue.is_served_here()).cloned(), ids.iter().map(|one| one.queue.id));
        member.show_last_known(state, idle.collect());
        ids.collect()
    }
}
