//! The answering end of a connection from another node.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use serde::Serialize;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, watch};

use super::lifecycle::Cluster;
use super::member::Member;
use super::net::{Call, HEARTBEAT, Inbound, KeptBodies, Outbound, PEER_TIMEOUT, greet};
use super::proxy::{ProxyServer, RecentBodies};
use super::raft_types::{Vote, VoteResponse};
use crate::events::Actor;
use crate::host;
use crate::message::Millis;
use crate::trust::Stream;

type Reply = BoxFuture<'static, Result<Bytes, String>>;

impl Cluster {
    /// Returns why the connection has ended.
    pub(crate) async fn serve_peer(self: Arc<Self>, stream: Stream) -> io::Result<()> {
        match self.member() {
            Some(member) => member.while_disk_works(self.serve_link(Some(member.clone()), stream)).await,
            None => self.serve_link(None, stream).await,
        }
    }

    async fn serve_link(self: Arc<Self>, member: Option<Arc<Member>>, stream: Stream) -> io::Result<()> {
        let (hello, mut reader, mut writer) = greet(stream, &self.hello(member.as_deref())).await?;
        member.iter().try_for_each(|member| member.meet(&hello))?;
        // A node of no cluster, or of another, can only ask to join.
        let member =
            member.filter(|member| hello.membership.is_some_and(|(cluster, _)| cluster == member.identity.cluster));
        if let (Some(member), Some((_, id))) = (&member, hello.membership) {
            member
                .add_peer(&mut member.state.lock(), id, &hello.address)
                .into_iter()
                .for_each(|peer| peer.address.clone_from(&hello.address));
            member.dialled.notify_waiters();
        }
        let ((mut server, mut events), (replies, mut ready)) =
            (ProxyServer::new(self.broker.clone()), mpsc::unbounded_channel());
        let (calls, mut called) = mpsc::unbounded_channel();
        let (status_wanted, mut wants_status) = watch::channel(false);
        let read = async {
            let (mut recent, mut kept) = (RecentBodies::default(), KeptBodies::default());
            loop {
                match (reader.next().await?, &member) {
                    (Outbound::Call(number, mut call, names), _) => {
                        kept.restore(&mut call, names)?;
                        _ = calls
                            .send(self.answer(member.clone(), call).map(move |reply| Inbound::Reply(number, reply)))
                    }
                    (Outbound::Proxy(mut request, repeats), Some(member)) => {
                        recent.restore(&mut request, repeats, &self.broker.journal)?;
                        server.receive(request, |placement_id| member.queues.get(placement_id))
                    }
                    (Outbound::KeepBody(number, body), Some(_)) => {
                        kept.0.insert(number, self.broker.journal.intern(body));
                        _ = replies.send(Inbound::Reply(number, Ok(Bytes::new())));
                    }
                    (Outbound::DropBody(number), _) => _ = kept.0.remove(&number),
                    (Outbound::Proxy(..) | Outbound::KeepBody(..), None) => {}
                    (Outbound::Heartbeat, _) => recent.clear(),
                    (Outbound::WatchStatus, _) => _ = status_wanted.send_replace(true),
                }
            }
        };
        // Each call is first polled in the order of its coming, which keeps appends in order.
        let work = async {
            let mut running = FuturesUnordered::new();
            loop {
                tokio::select! {
                    Some(call) = called.recv() => running.push(tokio::task::unconstrained(call)),
                    Some(reply) = running.next() => drop(replies.send(reply)),
                }
            }
        };
        let write = async {
            let nothing = watch::Sender::new(());
            let mut status_changed = member.as_ref().map_or(&nothing, |member| &member.status_changed).subscribe();
            let status = || match &member {
                Some(member) if *status_wanted.borrow() => Inbound::Status(member.own_status(&member.state.lock())),
                _ => Inbound::Heartbeat,
            };
            let mut heartbeat = tokio::time::interval(HEARTBEAT);
            loop {
                let is_control = *status_wanted.borrow();
                let first = tokio::select! {
                    Some(reply) = ready.recv() => reply,
                    Some(event) = events.recv() => Inbound::Proxy(event),
                    _ = wants_status.changed() => status(),
                    _ = status_changed.changed(), if is_control => status(),
                    _ = heartbeat.tick() => status(),
                };
                let more = || ready.try_recv().ok().or_else(|| events.try_recv().ok().map(Inbound::Proxy));
                writer.send_interleaved(first, more, Inbound::sequences).await?;
            }
        };
        let stopped = async {
            match &member {
                Some(member) => member.stop.cancelled().await,
                None => std::future::pending().await,
            }
        };
        tokio::select! { ended = read => ended, ended = write => ended, () = work => Ok(()), () = stopped => Ok(()) }
    }

    fn answer(self: &Arc<Self>, member: Option<Arc<Member>>, call: Call) -> Reply {
        let cluster = self.clone();
        let answer = async move {
            match (call, member) {
                // On a task of its own, so that a newcomer that gives up leaves no half-founded cluster.
                (Call::Join(node), _) => encode(tokio::spawn(async move { cluster.admit(node).await }).await?),
                (Call::Clock, _) => encode(io::Result::Ok(cluster.broker.read_clock())),
                (Call::Introduce, _) => encode(cluster.introduction()),
                (call, Some(member)) => member.answer(call).await,
                (_, None) => Err(io::Error::other("not a member of this cluster")),
            }
        };
        answer.map(|answer| answer.map_err(|error| error.to_string())).boxed()
    }
}

fn encode<T: Serialize, E: Into<Box<dyn std::error::Error + Send + Sync>>>(answer: Result<T, E>) -> io::Result<Bytes> {
    Ok(postcard::to_stdvec(&answer.map_err(io::Error::other)?).map_err(io::Error::other)?.into())
}

impl Member {
    async fn answer(self: &Arc<Self>, call: Call) -> io::Result<Bytes> {
        match call {
            Call::Join(_) | Call::Clock | Call::Introduce => Err(io::ErrorKind::Unsupported.into()),
            Call::Append(group, request) => encode(self.append(group, request).await),
            Call::Vote(group, request) => {
                // A new group's first node may have the layout before this one, and a refusal costs an election timeout.
                self.wait_until(HEARTBEAT, |state| state.groups.contains_key(&group)).await;
                encode(self.group(group)?.raft.vote(request.into()).await.map(VoteResponse::from))
            }
            Call::PreVote(group, request) => {
                encode(self.group(group)?.raft.pre_vote(request.into()).await.map(VoteResponse::from))
            }
            Call::TransferLeader(group, request) => {
                encode(self.group(group)?.raft.handle_transfer_leader(request.into()).await.map_err(io::Error::other)?)
            }
            Call::Cursors(group) => encode(self.cursors(group)),
            Call::Merge(group, proposal) => encode(self.merge(group, proposal).await),
            Call::Install(group, vote, applied, snapshot) => {
                let (group, snapshot) = (self.group(group)?, applied.snapshot(snapshot)?);
                encode(group.raft.install_full_snapshot(vote.into(), snapshot).await.map(|done| Vote::from(done.vote)))
            }
            Call::Propose(bytes) => encode(self.broker.timeout(PEER_TIMEOUT, self.write_definitions(bytes)).await?),
            Call::AwaitDefinitions(count) => {
                encode(self.broker.timeout(PEER_TIMEOUT, self.await_definitions(count)).await?)
            }
            Call::AwaitPolicies(vhost) => {
                encode(self.broker.timeout(PEER_TIMEOUT, self.broker.await_policies(&vhost)).await)
            }
            Call::AppendCopy(group, proposal) => encode(self.append_copy(group, proposal).await),
            Call::Delete(placement_id, condition, actor) => {
                encode(Actor::scope(actor, self.delete_here(placement_id, condition)).await)
            }
            Call::Depths(definitions, depths) => encode(self.learn_depths(definitions, depths).await),
            Call::Fill(site, proposal) => encode(self.fill(&site, proposal).await),
            Call::FindUsed(site, after, ids) => encode(self.used_here(&site, after, ids).await),
            Call::StreamAddresses => encode(io::Result::Ok(self.broker.stream_addresses.read().clone())),
            Call::CountClients { user, vhost } => encode(io::Result::Ok(self.broker.count_own_clients(&user, &vhost))),
            Call::Recall => {
                self.recall();
                Ok(Bytes::new())
            }
            Call::Reports => {
                let queues: Vec<_> = self
                    .state
                    .lock()
                    .placements
                    .all()
                    .map(|one| (one.placement.placement_id, one.queue.clone()))
                    .collect();
                let report = move || {
                    Vec::from_iter(
                        queues
                            .iter()
                            .filter_map(|(placement_id, queue)| Some((*placement_id, queue.report(Millis::now())?))),
                    )
                };
                encode(host::spawn_blocking(&Handle::current(), report).await)
            }
        }
    }
}
