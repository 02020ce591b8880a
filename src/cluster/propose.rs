//! A command's way from any node to the leader of the definitions, and back as an outcome.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, join_all};
use tokio::sync::{mpsc, oneshot};

use super::command::Command;
use super::layout::{DEFINITIONS, Site};
use super::member::{Member, random};
use super::net::{Call, PEER_TIMEOUT};
use super::proposals::Deferred;
use super::raft_types::Proposal;
use super::version::{AMQP10, CLIENT_COUNTS};
use crate::broker::{Applied, Change, ClientCounts, Peers, Queue, QueueNodes, ReplyLine, StreamAddresses};
use crate::events::Actor;
use crate::exception::{Exception, ReplyCode};

/// How long a command waits for a leader and a majority.
pub const MAJORITY_TIMEOUT: Duration = Duration::from_secs(15);
pub const RETRY: Duration = Duration::from_millis(50);

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Refused(String),
    #[error("no majority of the cluster's disc nodes has answered in time; the change may yet be made")]
    NoMajority,
}

impl Member {
    /// Returns how many entries there are up to this one, which is committed.
    pub async fn commit(&self, command: &Command) -> Result<u64, Failure> {
        let open = self.proposals.proposer.open(self.name());
        let command = Command::Once(open.id.clone(), command.clone().into());
        let bytes = Bytes::from(serde_json::to_vec(&command).map_err(|error| Failure::Refused(error.to_string()))?);
        let attempts = async {
            loop {
                match self.broker.timeout(PEER_TIMEOUT, self.send_to_leader(bytes.clone())).await {
                    Ok(Ok(answer)) => return answer,
                    _ => tokio::time::sleep(RETRY).await,
                }
            }
        };
        let answer =
            self.stop.run_until_cancelled(self.broker.timeout(MAJORITY_TIMEOUT, attempts)).await.and_then(Result::ok);
        let Some((count, refusal)) = answer else {
            // While the node stops this fails at once, and a caller that insists would never let go of its thread.
            tokio::time::sleep(RETRY).await;
            return Err(Failure::NoMajority);
        };
        refusal.map_or(Ok(count), |why| Err(Failure::Refused(why)))
    }

    async fn send_to_leader(&self, bytes: Bytes) -> io::Result<(u64, Option<String>)> {
        let link = {
            let state = self.state.lock();
            state.link(self.leader(&state, DEFINITIONS).ok_or(io::ErrorKind::NotConnected)?).cloned()
        };
        match link {
            Some(link) => link.call(Call::Propose(bytes)).await,
            None => self.write_definitions(bytes).await,
        }
    }

    pub async fn write_definitions(&self, bytes: Bytes) -> io::Result<(u64, Option<String>)> {
        let written = self
            .group(DEFINITIONS)?
            .raft
            .client_write(Proposal { bytes, ..Proposal::default() })
            .await
            .map_err(io::Error::other)?;
        Ok((written.log_id.index + 1, written.data))
    }

    /// Returns once the command holds here, and on every node that can be reached and is keeping up.
    pub async fn propose(&self, command: &Command) -> Result<(), Failure> {
        self.await_everywhere(self.commit(command).await?).await
    }

    async fn await_everywhere(&self, count: u64) -> Result<(), Failure> {
        let links = self.state.lock().links();
        let others = join_all(
            links.iter().map(|link| self.broker.timeout(PEER_TIMEOUT, link.call::<()>(Call::AwaitDefinitions(count)))),
        );
        match tokio::join!(self.broker.timeout(MAJORITY_TIMEOUT, self.await_definitions(count)), others) {
            (Ok(Ok(())), _) => Ok(()),
            _ => Err(Failure::NoMajority),
        }
    }

    pub async fn propose_change(&self, change: Change, creation_id: Option<u64>) -> Result<Applied, Exception> {
        let (nonce, (waiter, mut outcome)) = (random(), oneshot::channel());
        let failed = |why: Failure| ReplyCode::InternalError.because(why);
        let changed_policies = change.changes_policies_of().map(String::from);
        self.proposals.waiting.lock().insert(nonce, waiter);
        let proposed = self.propose(&Command::Change { change, origin: self.origin(), nonce, creation_id }).await;
        self.proposals.waiting.lock().remove(&nonce);
        proposed.map_err(failed)?;
        if let Some(vhost) = changed_policies {
            let links = self.state.lock().links();
            join_all(
                links
                    .iter()
                    .map(|link| self.broker.timeout(PEER_TIMEOUT, link.call::<()>(Call::AwaitPolicies(vhost.clone())))),
            )
            .await;
        }
        // This node was so far behind that it got the change in a snapshot.
        outcome.try_recv().map_err(|_| failed(Failure::NoMajority))?
    }

    async fn make_change(self: &Arc<Self>, change: Change) -> Result<Applied, Exception> {
        let applied = match change {
            Change::DeleteQueue { vhost, name, condition } => self.delete_queue(vhost, name, condition).await,
            other => self.propose_change(other, None).await,
        };
        // A majority has synced the change, so nobody need wait for this node's disk.
        Ok(Applied { position: Default::default(), ..applied? })
    }

    /// Tries until a majority has answered.
    async fn insist(self: &Arc<Self>, change: Change) {
        let has_failed = |error: Exception| error.code == ReplyCode::InternalError;
        while self.make_change(change.clone()).await.is_err_and(has_failed) && !self.expelled.is_cancelled() {
            tokio::time::sleep(RETRY).await;
        }
    }

    pub async fn propose_deferred(self: Arc<Self>, mut changes: mpsc::UnboundedReceiver<Deferred>) {
        let mut batch = Vec::new();
        while changes.recv_many(&mut batch, 64).await > 0 {
            let count = join_all(batch.drain(..).map(|(change, actor)| Actor::scope(actor, self.insist(change))))
                .await
                .len() as u64;
            self.proposals.counts.send_modify(|(_, done)| *done += count);
        }
    }
}

impl Peers for Arc<Member> {
    fn change(&self, change: Change) -> BoxFuture<'static, Result<Applied, Exception>> {
        let member = self.clone();
        let task = tokio::spawn(Actor::inherit(async move { member.make_change(change).await }));
        task.map(|ended| ended.map_err(|_| ReplyCode::InternalError.because("the node is stopping"))?).boxed()
    }

    fn change_soon(&self, change: Change) {
        self.proposals.counts.send_modify(|(asked, _)| *asked += 1);
        _ = self.proposals.soon.send((change, Actor::current()));
    }

    fn catch_up(&self) -> BoxFuture<'static, ()> {
        let (mut counts, broker) = (self.proposals.counts.subscribe(), self.broker.clone());
        let (asked, _) = *counts.borrow();
        async move { _ = broker.timeout(PEER_TIMEOUT, counts.wait_for(|&(_, done)| done >= asked)).await }.boxed()
    }

    fn refresh_definitions(&self) -> BoxFuture<'static, Result<(), Exception>> {
        let member = self.clone();
        async move {
            let count = member.commit(&Command::NOTHING).await.ok()?;
            member.broker.timeout(MAJORITY_TIMEOUT, member.await_definitions(count)).await.ok()?.ok()
        }
        .map(|done| {
            let text = "no majority of the cluster's disc nodes has answered in time";
            done.ok_or_else(|| ReplyCode::InternalError.because(text))
        })
        .boxed()
    }

    fn has_member(&self, node: &str) -> bool {
        self.state.lock().layout.node(node).is_some()
    }

    fn reads_amqp10(&self) -> bool {
        self.state.lock().layout.version >= AMQP10
    }

    fn nodes_of(&self, queue: &Queue) -> QueueNodes {
        let state = &*self.state.lock();
        match state.placements.of(queue).map(|placed| &placed.placement.site) {
            None => QueueNodes::default(),
            Some(Site::Node(name)) => QueueNodes::only(name),
            Some(&Site::Group(group)) => {
                let (leader, nodes) = (self.leader(state, group), state.layout.members(group));
                let leader = nodes.iter().find(|node| Some(node.id) == leader).map(|node| node.name.clone());
                QueueNodes { leader, replicas: nodes.iter().map(|node| node.name.clone()).collect() }
            }
        }
    }

    fn stream_addresses(&self) -> BoxFuture<'static, Vec<(String, StreamAddresses)>> {
        let state = self.state.lock();
        let asked = state.layout.nodes.iter().filter(|node| !node.drained).filter_map(|node| {
            let (name, link) = (node.name.clone(), state.link(node.id)?.clone());
            Some(async move { Some((name, link.call(Call::StreamAddresses).await.ok()?)) })
        });
        join_all(asked).map(|answers| answers.into_iter().flatten().collect()).boxed()
    }

    fn count_clients(&self, user: &str, vhost: &str) -> BoxFuture<'static, ClientCounts> {
        let state = self.state.lock();
        let nodes = state.layout.nodes.iter().filter(|_| state.layout.version >= CLIENT_COUNTS);
        // On the control link, so that no client waits behind messages.
        let asked = nodes.filter_map(|node| state.peers.get(&node.id)?.links.as_ref()).map(|links| {
            let call = Call::CountClients { user: user.into(), vhost: vhost.into() };
            let (broker, answer) = (self.broker.clone(), links.control.call::<ClientCounts>(call));
            async move { broker.timeout(PEER_TIMEOUT, answer).await.ok()?.ok() }
        });
        join_all(asked).map(|all| all.into_iter().flatten().fold(ClientCounts::default(), ClientCounts::plus)).boxed()
    }

    fn line_to(&self, node: &str) -> Option<Box<dyn ReplyLine>> {
        let state = self.state.lock();
        state.link(state.layout.node(node)?.id).map(|link| Box::new(link.line.clone()) as _)
    }
}
