//! Keeps the links to every other node, and takes in their status.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::layout::NodeId;
use super::member::Member;
use super::net::{Call, Link, Links, PEER_TIMEOUT, Reader, Status, Writer, greet};
use crate::events::{Class, Event};
use crate::trust::Purpose;

const REDIAL: Duration = Duration::from_millis(250);
/// A node that is in no layout is dialled for this long after Raft last asked for it.
const UNLISTED_PEER: Duration = Duration::from_secs(10);
/// How often two nodes compare their broker clocks.
const CLOCK_CHECK: Duration = Duration::from_secs(5);

/// Starts dialling each peer that has been added.
pub async fn run(member: Arc<Member>) {
    loop {
        for (&id, peer) in member.state.lock().peers.iter_mut().filter(|(_, peer)| !peer.is_dialled) {
            peer.is_dialled = true;
            member.spawn(|member| member.keep_links(id));
        }
        member.peer_added.notified().await;
    }
}

impl Member {
    pub async fn announce_alarms(self: Arc<Self>) {
        let mut own = self.broker.own_alarms();
        while own.changed().await.is_ok() {
            self.status_changed.send_replace(());
        }
    }

    async fn keep_links(self: Arc<Self>, id: NodeId) {
        let (mut last_error, mut attempts) = (String::new(), 0_u64);
        while let Some((name, address)) = self.dial_target(id, attempts) {
            let ended = self.while_disk_works(self.run_links(id, &name, &address)).await;
            let error = ended.unwrap_or_else(|error| error).to_string();
            {
                let state = &mut *self.state.lock();
                let Some(peer) = state.peers.get_mut(&id) else { return };
                let is_new = peer.links.take().is_some() || peer.since.is_none();
                if is_new {
                    self.broker
                        .events
                        .record(Class::Node, Event::new("node.unreachable").named(&*name).because(&error));
                }
                if is_new || error != last_error {
                    tracing::warn!(node = name, address, reason = error, "cannot reach a node");
                }
                if is_new {
                    (peer.since, peer.status) = (Some(Instant::now()), Status::default());
                    self.assign_all(state);
                }
            }
            (last_error, attempts) = (error, attempts + 1);
            tokio::join!(tokio::time::sleep(REDIAL / 10), tokio::time::timeout(REDIAL, self.dialled.notified())).1.ok();
        }
    }

    /// The peer's name and an address: alternately the layout's, and the one that it last gave. `None` if it is not needed.
    fn dial_target(&self, id: NodeId, attempts: u64) -> Option<(String, String)> {
        let state = &mut *self.state.lock();
        let peer = state.peers.get(&id)?;
        match state.layout.nodes.iter().find(|node| node.id == id) {
            Some(node) => Some((
                node.name.clone(),
                if attempts.is_multiple_of(2) { &node.address } else { &peer.address }.clone(),
            )),
            None if peer.wanted.elapsed() < UNLISTED_PEER => Some((id.to_string(), peer.address.clone())),
            None => state.peers.remove(&id).and(None),
        }
    }

    async fn dial(&self, id: NodeId, address: &str) -> io::Result<(Reader, Writer)> {
        let stream = tokio::time::timeout(PEER_TIMEOUT, self.trust.dial(address, self.name(), Purpose::Peer)).await??;
        let (hello, reader, writer) = greet(stream, &self.hello()).await?;
        self.meet(&hello)?;
        if hello.membership != Some((self.identity.cluster, id)) {
            return Err(io::Error::other(format!("'{}' is there, but is stopped or is not that member", hello.name)));
        }
        Ok((reader, writer))
    }

    /// Fails if the links cannot be made, and otherwise returns why one of them broke.
    async fn run_links(self: &Arc<Self>, id: NodeId, name: &str, address: &str) -> io::Result<io::Error> {
        let (control, data) = tokio::try_join!(self.dial(id, address), self.dial(id, address))?;
        let broker = self.broker.clone();
        let (control, run_control) = Link::new(control, |status| self.receive_status(id, status), |_| false);
        let (data, run_data) = Link::new(data, drop, move |body| broker.journal.is_shared(body));
        // On a task of its own, so that encoding and delivering messages does not hold the control link up.
        let run_data = AbortOnDropHandle::new(self.tasks.spawn(run_data));
        control.watch_status();
        // This call goes before any vote, so a node has the cluster's time before it can be elected.
        let clocks = self.compare_clocks(id, control.clone());
        {
            let (state, links) = (&mut *self.state.lock(), Some(Links { control, data }));
            state.peers.entry(id).and_modify(|peer| (peer.links, peer.since) = (links, Some(Instant::now())));
            self.assign_all(state);
        }
        tracing::info!(node = name, address, "linked to a node");
        self.broker.events.record(Class::Node, Event::new("node.linked").named(name));
        Ok(tokio::select! { biased; error = run_control => error, error = run_data => error?, error = clocks => error })
    }

    /// Also measures the round trip. Ends with the reason why the link has failed.
    fn compare_clocks(&self, id: NodeId, link: Arc<Link>) -> impl Future<Output = io::Error> {
        let (mut asked, mut reading) = (Instant::now(), link.call(Call::Clock));
        async move {
            loop {
                match reading.await {
                    Ok(theirs) => self.broker.compare_clock(theirs, asked),
                    Err(error) => return error,
                }
                let round_trip = asked.elapsed().min(PEER_TIMEOUT);
                self.state.lock().peers.entry(id).and_modify(|peer| peer.round_trip = round_trip);
                tokio::time::sleep(CLOCK_CHECK).await;
                (asked, reading) = (Instant::now(), link.call(Call::Clock));
            }
        }
    }

    fn receive_status(&self, id: NodeId, status: Status) {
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
            self.apply_alarms(state);
        }
        self.apply_latency(state);
    }
}
