//! Keeps a link to every other node, and learns from them who leads what, and who has an alarm.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio_util::task::AbortOnDropHandle;

use super::layout::{GroupId, NodeId};
use super::member::{LeaderEpoch, Member, State};
use super::net::{Call, Link, Links, Progress, Reader, SILENCE, Status, Writer, greet};
use crate::resources::Alarms;
use crate::trust::Purpose;

const REDIAL: Duration = Duration::from_millis(250);
/// A node that is in no layout is dialled for this long after Raft last asked for it.
const STRANGER: Duration = Duration::from_secs(10);
/// How often two nodes compare their broker clocks.
const CLOCK_CHECK: Duration = Duration::from_secs(5);

pub struct Peer {
    pub address: String,
    pub links: Option<Links>,
    /// When the link was last made or lost. `None` until the first attempt has ended.
    pub since: Option<Instant>,
    pub status: Status,
    wanted: Instant,
}

impl Member {
    /// Makes sure that the node is being dialled.
    pub fn meet<'a>(self: &Arc<Self>, state: &'a mut State, id: NodeId, address: &str) -> Option<&'a mut Peer> {
        if id == self.identity.id {
            return None;
        }
        let peer = state.peers.entry(id).or_insert_with(|| {
            self.spawn(|member| member.keep_link(id));
            Peer {
                address: address.into(),
                links: None,
                since: None,
                status: Status::default(),
                wanted: Instant::now(),
            }
        });
        peer.wanted = Instant::now();
        Some(peer)
    }

    pub fn can_reach(&self, state: &State, id: NodeId) -> bool {
        id == self.identity.id || state.link(id).is_some()
    }

    pub fn reaches_majority(&self, state: &State, group: GroupId) -> bool {
        let voters = state.layout.members(group).into_iter().filter(|node| !node.ram);
        2 * voters.clone().filter(|node| self.can_reach(state, node.id)).count() > voters.count()
    }

    /// Of those that say that they lead the group, the one that was elected last.
    pub fn leader(&self, state: &State, group: GroupId) -> Option<NodeId> {
        let own = state.epochs.get(&group).map(|epoch| (epoch.term, self.identity.id));
        let others = state.peers.iter().filter_map(|(&id, peer)| Some((peer.status.of(group)?.term, id)));
        others.chain(own).max().map(|(_, id)| id)
    }

    /// How the group's replicas are doing, as its leader last said.
    pub fn progress(&self, state: &State, group: GroupId) -> Option<(NodeId, Progress)> {
        let leader = self.leader(state, group)?;
        let progress = match state.peers.get(&leader) {
            Some(peer) => peer.status.of(group)?.clone(),
            None => state.groups.get(&group)?.progress(state.epochs.get(&group)?.term),
        };
        Some((leader, progress))
    }

    /// What this node tells the others.
    pub fn own_status(&self, state: &State) -> Status {
        let progress = |(id, epoch): (_, &LeaderEpoch)| Some(state.groups.get(id)?.progress(epoch.term));
        Status {
            leading: state.epochs.iter().filter_map(progress).collect(),
            definitions: *self.definitions.borrow(),
            members: state.layout.nodes.iter().map(|node| node.id).collect(),
            alarms: *self.broker.own_alarms().borrow(),
        }
    }

    pub async fn announce_alarms(self: Arc<Self>) {
        let mut own = self.broker.own_alarms();
        while own.changed().await.is_ok() {
            self.news.send_replace(());
        }
    }

    /// A member that is out of reach has an empty status, so its alarm holds nobody back.
    pub fn heed_alarms(&self, state: &State) {
        let members = state.layout.nodes.iter().filter_map(|node| state.peers.get(&node.id));
        self.broker.set_alarms_of_others(members.map(|peer| peer.status.alarms).fold(Alarms::default(), Alarms::or));
    }

    async fn keep_link(self: Arc<Self>, id: NodeId) {
        let (mut complaint, mut attempts) = (String::new(), 0_u64);
        while let Some((name, address)) = self.whom_to_dial(id, attempts) {
            let ended = self.while_disk_works(self.run_links(id, &name, &address)).await;
            let error = ended.unwrap_or_else(|error| error).to_string();
            {
                let state = &mut *self.state.lock();
                let Some(peer) = state.peers.get_mut(&id) else { return };
                let news = peer.links.take().is_some() || peer.since.is_none();
                if news || error != complaint {
                    tracing::warn!(node = name, address, reason = error, "cannot reach a node");
                }
                if news {
                    (peer.since, peer.status) = (Some(Instant::now()), Status::default());
                    self.assign_all(state);
                }
            }
            (complaint, attempts) = (error, attempts + 1);
            tokio::join!(tokio::time::sleep(REDIAL / 10), tokio::time::timeout(REDIAL, self.dialled.notified())).1.ok();
        }
    }

    /// Its name and an address: in turn the layout's, and the one that it last gave. `None` if it is of no more use.
    fn whom_to_dial(&self, id: NodeId, attempts: u64) -> Option<(String, String)> {
        let state = &mut *self.state.lock();
        let peer = state.peers.get(&id)?;
        match state.layout.nodes.iter().find(|node| node.id == id) {
            Some(node) => Some((
                node.name.clone(),
                if attempts.is_multiple_of(2) { &node.address } else { &peer.address }.clone(),
            )),
            None if peer.wanted.elapsed() < STRANGER => Some((id.to_string(), peer.address.clone())),
            None => state.peers.remove(&id).and(None),
        }
    }

    async fn dial(&self, id: NodeId, address: &str) -> io::Result<(Reader, Writer)> {
        let stream = tokio::time::timeout(SILENCE, self.trust.dial(address, self.name(), Purpose::Peer)).await??;
        let (hello, reader, writer) = greet(stream, &self.hello()).await?;
        if hello.membership != Some((self.identity.cluster, id)) {
            return Err(io::Error::other(format!("'{}' is there, but is stopped or is not that member", hello.name)));
        }
        Ok((reader, writer))
    }

    /// Fails if the links cannot be made, and otherwise returns why one of them broke.
    async fn run_links(self: &Arc<Self>, id: NodeId, name: &str, address: &str) -> io::Result<io::Error> {
        let (control, data) = tokio::try_join!(self.dial(id, address), self.dial(id, address))?;
        let broker = self.broker.clone();
        let (control, run_control) = Link::new(control, |status| self.hear(id, status), |_| false);
        let (data, run_data) = Link::new(data, drop, move |body| broker.journal.is_shared(body));
        // On a task of its own, so that encoding and delivering messages does not hold the control link up.
        let run_data = AbortOnDropHandle::new(self.tasks.spawn(run_data));
        control.watch_status();
        // This call goes before any vote, so a node has the cluster's time before it can be elected.
        let clocks = self.compare_clocks(control.clone());
        {
            let (state, links) = (&mut *self.state.lock(), Some(Links { control, data }));
            state.peers.entry(id).and_modify(|peer| (peer.links, peer.since) = (links, Some(Instant::now())));
            self.assign_all(state);
        }
        tracing::info!(node = name, address, "linked to a node");
        Ok(tokio::select! { biased; error = run_control => error, error = run_data => error?, error = clocks => error })
    }

    /// Ends with the reason why the link has failed.
    fn compare_clocks(&self, link: Arc<Link>) -> impl Future<Output = io::Error> {
        let (mut asked, mut reading) = (Instant::now(), link.call(Call::Clock));
        async move {
            loop {
                match reading.await {
                    Ok(theirs) => self.broker.compare_clock(theirs, asked),
                    Err(error) => return error,
                }
                tokio::time::sleep(CLOCK_CHECK).await;
                (asked, reading) = (Instant::now(), link.call(Call::Clock));
            }
        }
    }

    fn hear(&self, id: NodeId, status: Status) {
        // The log is no longer sent to a node that has been forgotten, so it may not have got that far.
        let is_later = self.returned.is_cancelled() && status.definitions > *self.definitions.borrow();
        if is_later && !status.members.contains(&self.identity.id) {
            self.expelled.cancel();
        }
        let state = &mut *self.state.lock();
        let Some(peer) = state.peers.get_mut(&id) else { return };
        let terms = |status: &Status| Vec::from_iter(status.leading.iter().map(|one| (one.group, one.term)));
        let before = std::mem::replace(&mut peer.status, status);
        if terms(&before) != terms(&peer.status) {
            self.assign_all(state);
        } else if before.alarms != peer.status.alarms {
            self.heed_alarms(state);
        }
    }
}

impl State {
    /// The data link.
    pub fn link(&self, id: NodeId) -> Option<&Arc<Link>> {
        self.peers.get(&id)?.links.as_ref().map(|links| &links.data)
    }

    /// To the members that can be reached.
    pub fn links(&self) -> Vec<Arc<Link>> {
        self.layout.nodes.iter().filter_map(|node| self.link(node.id)).cloned().collect()
    }
}

impl Status {
    fn of(&self, group: GroupId) -> Option<&Progress> {
        self.leading.iter().find(|one| one.group == group)
    }
}
