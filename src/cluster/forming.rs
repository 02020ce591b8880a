//! Founding a cluster, joining one, leaving it, and coming back under a new id.

use std::io;
use std::sync::Arc;

use tokio::time::{Instant, timeout};
use tokio_util::sync::CancellationToken;

use super::command::Command;
use super::group::LOG_PREFIX;
use super::layout::{Layout, Node, Placement, Site};
use super::lifecycle::{Cluster, refusal};
use super::member::{Identity, LAYOUT_KEY, Member, State, random};
use super::net::{Call, Hello, Link, PEER_TIMEOUT, Reader, Writer, greet};
use super::placements;
use super::propose::MAJORITY_TIMEOUT;
use super::raft::Log;
use super::waits::Late;
use crate::broker::{
    CLOCK_KEY, CLUSTER_NAME, Change, Definition, EVENT_EXCHANGE, Keeping, Key, MEMBERSHIP_KEY, MetadataWrite,
    SWITCHES_KEY,
};
use crate::trust::Purpose;

impl Cluster {
    /// Makes this node, with all that it has, the first member of a cluster.
    fn found(&self, incarnation: u64) {
        let id = random();
        let identity = Identity { cluster: random(), id, first_id: id, ram: false, version: self.settings.version };
        let mut layout = Layout::new(identity.cluster, identity.node(&self.broker.node_name, &self.address));
        // Or each member would call the cluster by its own name.
        let (name, value) = (CLUSTER_NAME.into(), self.broker.cluster_name().into());
        _ = self.broker.apply_alone(Change::Declare(Definition::GlobalParameter { name, value }));
        self.broker.journal.forget_damage();
        self.broker.enter_cluster(Keeping::All, |queues| {
            let place = |queue: &Arc<_>| {
                let (placement_id, site) = (layout.new_number(), Site::Node(self.broker.node_name.clone()));
                MetadataWrite::new(placements::metadata_key(queue), &Placement::new(placement_id, site, incarnation))
            };
            let mut writes: Vec<_> = queues.iter().map(place).collect();
            writes.extend([MetadataWrite::new(LAYOUT_KEY, &layout), MetadataWrite::new(MEMBERSHIP_KEY, &identity)]);
            self.broker.write_metadata(writes);
        });
        tracing::info!("founded a cluster");
    }

    /// Founds the cluster that [the peers have agreed on](Self::find_peers), with the definitions that `seed` gives.
    pub async fn found_for_peers<E: From<io::Error>>(
        self: &Arc<Self>,
        seed: impl Future<Output = Result<(), E>>,
    ) -> Result<(), E> {
        let incarnation = self.incarnation.lock().await;
        if let Some(incarnation) = incarnation.filter(|_| !self.broker.is_clustered()) {
            seed.await?;
            self.found(incarnation);
            self.start_member(incarnation).await?;
        }
        Ok(())
    }

    /// Answers a node that asks to join.
    pub(super) async fn admit(self: &Arc<Self>, node: Node) -> io::Result<Layout> {
        let member = {
            let incarnation = self.broker.timeout(MAJORITY_TIMEOUT, self.incarnation.lock()).await?;
            let incarnation = incarnation.ok_or_else(|| refusal("it is stopped; run start_app there"))?;
            if !self.broker.is_clustered() {
                if self.settings.ram {
                    return Err(refusal("it is to be a RAM node, and the first member must be a disc node"));
                } else if self.needs_peers() {
                    return Err(refusal("it is waiting for its peers"));
                }
                // A cluster is never given a first vhost and user, so it must start with them.
                self.broker.definition(&Key::Seeded).ok_or_else(|| refusal("it is still starting"))?;
                self.found(incarnation);
            }
            self.start_member(incarnation).await?
        };
        let is_gone =
            |state: &State| state.layout.node(&node.name).is_none_or(|known| !member.can_reach(state, known.id));
        if !member.wait_until(PEER_TIMEOUT, is_gone).await {
            return Err(refusal(format!("a member named '{}' is running", node.name)));
        }
        let replaces = member.state.lock().layout.node(&node.name).map(|known| known.first_id);
        let node = Node { is_joining: true, ..node };
        let count = member.commit(&Command::Admit { node, replaces }).await.map_err(io::Error::other)?;
        self.broker.timeout(MAJORITY_TIMEOUT, member.await_definitions(count)).await??;
        Ok(member.state.lock().layout.clone())
    }

    /// Whether the node has more than a new one has, which joining would remove.
    pub fn has_data(&self) -> bool {
        let (mut vhosts, mut users) = (0, 0);
        self.broker.all_definitions().iter().any(|definition| match definition {
            Definition::Vhost(_) => std::mem::replace(&mut vhosts, 1) > 0,
            Definition::User(_) => std::mem::replace(&mut users, 1) > 0,
            Definition::Permission { .. } | Definition::Seeded => false,
            Definition::Exchange { spec, .. } => spec.name != EVENT_EXCHANGE,
            _ => true,
        })
    }

    pub(super) async fn dial(&self, address: &str) -> io::Result<(Hello, Reader, Writer)> {
        let stream = timeout(PEER_TIMEOUT, self.trust.dial(address, &self.broker.node_name, Purpose::Peer)).await??;
        greet(stream, &self.hello(self.member().as_deref())).await
    }

    /// Joins the cluster of the node at `address`. Returns false if this node is in that cluster already, and
    /// whether it has yet to catch up.
    pub async fn join(self: &Arc<Self>, address: &str, ram: bool) -> io::Result<(bool, Option<Late>)> {
        self.join_until(address, ram, &CancellationToken::new()).await
    }

    /// `stop` ends any wait for other nodes, but no step that changes this one.
    pub(super) async fn join_until(
        self: &Arc<Self>,
        address: &str,
        ram: bool,
        stop: &CancellationToken,
    ) -> io::Result<(bool, Option<Late>)> {
        let stopped = || refusal("this node is stopping");
        let incarnation = stop.run_until_cancelled(self.incarnation.lock()).await.ok_or_else(stopped)?;
        let (hello, reader, writer) = stop.run_until_cancelled(self.dial(address)).await.ok_or_else(stopped)??;
        match self.broker.metadata::<Identity>(MEMBERSHIP_KEY)? {
            Some(own) if hello.membership.is_some_and(|(cluster, _)| cluster == own.cluster) => {
                let Some(member) = self.member() else { return Ok((false, None)) };
                return Ok((false, member.await_votes().await.err()));
            }
            Some(_) => return Err(refusal("this node is in another cluster; run stop_app and reset first")),
            None if self.has_data() => {
                return Err(refusal("this node has data of its own; run stop_app and reset first"));
            }
            // It may be this very node, which would wait for itself.
            None if hello.name == self.broker.node_name => {
                return Err(refusal(format!("it is named '{}' too; give each node its own --node-name", hello.name)));
            }
            None => {}
        }
        let id = *self.joining_id.lock().get_or_insert_with(random);
        let (link, carry) = Link::new((reader, writer), drop, |_| false);
        let mut identity = Identity { cluster: 0, id, first_id: id, ram, version: self.settings.version };
        let ask = async {
            let asked = Instant::now();
            self.broker.adopt_clock(link.call(Call::Clock).await?, asked);
            link.call(Call::Join(identity.node(&self.broker.node_name, &self.address))).await
        };
        let layout: Layout = tokio::select! {
            layout = ask => layout?,
            broken = carry => return Err(broken),
            () = stop.cancelled() => return Err(stopped()),
        };

        *self.joining_id.lock() = None;
        self.broker.leave_cluster().map_err(io::Error::other)?;
        self.broker.journal.forget_damage();
        identity.cluster = layout.cluster;
        let writes = [MetadataWrite::new(LAYOUT_KEY, &layout), MetadataWrite::new(MEMBERSHIP_KEY, &identity)];
        let synced = self.broker.synced(self.broker.write_metadata(writes)).await;
        // Even if that has failed, since the node is a member by now and the write is tried until it succeeds.
        let member = self.start_member(incarnation.unwrap_or_else(random)).await?;
        synced.map_err(io::Error::other)?;
        stop.run_until_cancelled(member.catch_up_after_join()).await.ok_or_else(stopped)?.map(|late| (true, late))
    }

    /// Has the others forget this node if they can be reached, and then removes every definition and message.
    pub async fn reset(self: &Arc<Self>) -> io::Result<()> {
        let _incarnation = self.incarnation.lock().await;
        if self.broker.is_clustered() && !self.is_superseded()? {
            let member = self.start_member(random()).await?;
            let left = member.leave().await;
            self.stop_member().await;
            left?;
        }
        self.stop_member().await;
        self.broker.leave_cluster().map_err(io::Error::other)?;
        self.broker.metadata_keys(LOG_PREFIX).iter().for_each(|name| Log::delete(&self.broker, name));
        let writes = self.broker.metadata_keys("").into_iter().filter(|name| name != SWITCHES_KEY && name != CLOCK_KEY);
        self.broker.write_metadata(writes.map(MetadataWrite::removal));
        self.broker.synced(self.broker.journal.end()).await.map_err(io::Error::other)
    }
}

impl Member {
    async fn catch_up_after_join(&self) -> io::Result<Option<Late>> {
        if self.broker.timeout(2 * MAJORITY_TIMEOUT, self.returned.cancelled()).await.is_err() {
            return Err(refusal("this node has joined, but has not caught up yet; can the others reach its address?"));
        }
        Ok(self.await_votes().await.err())
    }

    /// A node that cannot reach a majority leaves all the same, and must then be forgotten there.
    async fn leave(&self) -> io::Result<()> {
        let is_last = |layout: &Layout| layout.disc_nodes().all(|node| node.name == self.name());
        let (is_last, others) = {
            let state = self.state.lock();
            (is_last(&state.layout), state.layout.nodes.len() > 1)
        };
        if is_last && others {
            return Err(refusal(
                "this is the only disc node, and at least one must remain; forget the RAM nodes first",
            ));
        }
        let has_tried = |state: &State| state.peers.values().all(|peer| peer.since.is_some());
        self.wait_until(2 * PEER_TIMEOUT, has_tried).await;
        // Until the cluster has taken it back, its name may be that of the node that has replaced it.
        let has_answer =
            |state: &State| self.returned.is_cancelled() || self.expelled.is_cancelled() || state.links().is_empty();
        self.wait_until(MAJORITY_TIMEOUT, has_answer).await;
        if is_last || self.expelled.is_cancelled() {
            return Ok(());
        }
        let in_reach = self.returned.is_cancelled() && !self.state.lock().links().is_empty();
        if in_reach {
            self.await_other_majority(self.name()).await.map_err(io::Error::other)?;
        }
        match in_reach && self.commit(&Command::Forget(self.name().into())).await.is_ok() {
            true => _ = self.await_release().await,
            false => {
                tracing::warn!("the cluster could not be told that this node has left; run forget_cluster_node there")
            }
        }
        Ok(())
    }
}
