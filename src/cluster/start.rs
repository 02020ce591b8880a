//! Starts and stops a member's tasks and its groups.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::definitions::Definitions;
use super::group::{Group, LOG_PREFIX};
use super::last_known::LastKnown;
use super::layout::{DEFINITIONS, GroupId, Layout, NodeId};
use super::member::{Identity, LAYOUT_KEY, Member, State, random};
use super::net::{Link, Links};
use super::placements::PlacementTable;
use super::proposals::Proposals;
use super::proxy::{Line, Location, ProxyServer, Role};
use super::raft::{self, Content, Log, Machine, Network, Raft, Transport};
use super::replica::Replica;
use super::{deletion, dial, disk_watch, elections, moves, once, upkeep};
use crate::broker::Broker;
use crate::resources::Alarms;
use crate::trust::Dial;

impl Member {
    /// One that dials nobody and runs no group yet.
    pub fn new(
        broker: &Arc<Broker>,
        trust: Arc<dyn Dial>,
        identity: Identity,
        address: String,
        incarnation: u64,
    ) -> io::Result<Arc<Self>> {
        let layout: Layout = broker.metadata(LAYOUT_KEY)?.ok_or_else(|| io::Error::other("the layout is missing"))?;
        let placements = PlacementTable::restore(broker)?;
        let threads = tokio::runtime::Handle::current().metrics().num_workers();
        let (loopbacks, requests): (Vec<_>, Vec<_>) = (0..threads).map(|_| Line::new()).unzip();
        let (proposals, soon) = Proposals::new(random());
        let state = State {
            layout,
            placements,
            peers: BTreeMap::new(),
            groups: BTreeMap::new(),
            epochs: BTreeMap::new(),
            recalled: None,
            deletions: BTreeMap::new(),
            outcomes: broker.metadata(once::KEY)?.unwrap_or_default(),
            last_known: LastKnown::restore(broker),
            apart: Vec::new(),
        };
        let member = Arc::new(Self {
            broker: broker.clone(),
            trust,
            identity,
            address,
            incarnation,
            queues: state.placements.index.clone(),
            queue_groups: Arc::default(),
            state: Mutex::new(state),
            definitions: watch::Sender::new(0),
            changed: watch::Sender::new(()),
            status_changed: watch::Sender::new(()),
            proposals,
            misplaced: Notify::new(),
            marks_changed: Notify::new(),
            dialled: Notify::new(),
            peer_added: Notify::new(),
            loopbacks,
            returned: CancellationToken::new(),
            expelled: CancellationToken::new(),
            dismissal: OnceLock::new(),
            leaving: false.into(),
            disk_fails: watch::Sender::new(false),
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        });
        for (line, mut requests) in member.loopbacks.iter().cloned().zip(requests) {
            member.spawn(async move |member| {
                let (mut server, mut events) = ProxyServer::new(member.broker.clone());
                loop {
                    tokio::select! {
                        Some(request) = requests.recv() => server.receive(request, |id| member.queues.get(id)),
                        Some(event) = events.recv() => line.receive(event),
                    }
                }
            });
        }
        member.spawn(|member| member.propose_deferred(soon));
        Ok(member)
    }

    pub async fn start(
        broker: &Arc<Broker>,
        trust: Arc<dyn Dial>,
        identity: Identity,
        address: String,
        incarnation: u64,
    ) -> io::Result<Arc<Self>> {
        let member = Self::new(broker, trust, identity, address, incarnation)?;
        member.spawn(dial::run);
        member.layout_changed(&mut member.state.lock());
        if let Err(error) = start_group(&member, DEFINITIONS).await {
            member.shut_down().await;
            return Err(error);
        }
        member.spawn(run_groups);
        member.spawn(upkeep::announce_return);
        member.spawn(upkeep::delete_queues_of_lost_nodes);
        member.spawn(moves::run);
        member.spawn(deletion::remove_foreign_marks);
        member.spawn(disk_watch::run);
        member.spawn(Self::announce_alarms);
        member.spawn(Self::share_depths);
        member.spawn(Self::raise_version);
        broker.set_peers(Some(Arc::new(member.clone())));
        Ok(member)
    }

    /// Afterwards no queue is served here.
    pub async fn shut_down(self: &Arc<Self>) {
        self.broker.set_peers(None);
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        let groups = std::mem::take(&mut self.state.lock().groups);
        for group in groups.into_values() {
            _ = group.raft.shutdown().await;
        }
        for placed in self.state.lock().placements.all() {
            placed.queue.assume(Role::Idle);
            placed.queue.lift_fence();
            placed.queue.redirect(Location::Unknown);
        }
        self.loopbacks.iter().for_each(Line::end_sessions);
        self.broker.set_alarms_of_others(Alarms::default());
        self.broker.set_latency_of_others(Duration::ZERO, Duration::ZERO);
    }
}

/// Starts each group that this node is in.
async fn run_groups(member: Arc<Member>) {
    let mut changed = member.changed.subscribe();
    loop {
        let missing = {
            let State { layout, groups, .. } = &*member.state.lock();
            let is_own = |id: &u64| layout.members(*id).iter().any(|node| node.id == member.identity.id);
            layout.groups.keys().copied().find(|id| !groups.contains_key(id) && is_own(id))
        };
        match missing {
            None => _ = changed.changed().await,
            Some(id) => {
                if let Err(error) = start_group(&member, id).await {
                    tracing::error!(group = id, %error, "cannot start a group");
                    sleep(Duration::from_secs(1)).await;
                }
            }
        }
    }
}

async fn start_group(member: &Arc<Member>, id: GroupId) -> io::Result<()> {
    let log = Log::open(&member.broker, format!("{LOG_PREFIX}{id}"), !member.identity.ram).await?;
    let materialised = Arc::new(Notify::new());
    let replica =
        (id != DEFINITIONS).then(|| Arc::new(Replica::new(member.clone(), id, log.clone(), materialised.clone())));
    let content: Arc<dyn Content> = match &replica {
        Some(replica) => replica.clone(),
        None => {
            member.definitions.send_replace(log.applied().count());
            Arc::new(Definitions { member: member.clone(), log: log.clone() })
        }
    };
    let snapshots = Arc::<AtomicUsize>::default();
    let transport = Arc::new(Sender { member: member.clone(), group: id, snapshots: snapshots.clone() });
    let (network, machine) = (Network { transport, group: id }, Machine::new(log.clone(), content));
    let config = Arc::new(raft::config().validate().map_err(io::Error::other)?);
    let raft = Raft::new(member.identity.id, config, network, log.clone(), machine).await.map_err(io::Error::other)?;
    let group = Arc::new(Group {
        id,
        raft,
        log,
        materialised,
        snapshots,
        commit_latency: None.into(),
        lacks_room: false.into(),
    });
    member.state.lock().groups.insert(id, group.clone());
    member.queue_groups.fetch_add(usize::from(id != DEFINITIONS), Relaxed);
    member.changed.send_replace(());
    member.spawn(|member| group.clone().lead_when_elected(member, replica.clone()));
    member.spawn(|member| elections::run(member, group.clone()));
    member.spawn(|member| upkeep::found(member, group.clone()));
    member.spawn(|member| upkeep::follow_layout(member, group.clone()));
    member.spawn(|member| upkeep::trim_log(member, group, replica));
    Ok(())
}

/// A group's way to the other nodes.
struct Sender {
    member: Arc<Member>,
    group: GroupId,
    snapshots: Arc<AtomicUsize>,
}

struct Sending<'a>(&'a AtomicUsize);

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}

impl Transport for Sender {
    fn links(&self, node: NodeId, address: &str) -> Option<Links> {
        self.member.add_peer(&mut self.member.state.lock(), node, address)?.links.clone()
    }

    fn send_messages<'a>(&'a self, link: &'a Link) -> BoxFuture<'a, io::Result<()>> {
        if self.group == DEFINITIONS {
            return std::future::ready(Ok(())).boxed();
        }
        self.snapshots.fetch_add(1, Relaxed);
        let sending = Sending(&self.snapshots);
        self.member.send_snapshot(self.group, link).inspect(move |_| drop(sending)).boxed()
    }
}
