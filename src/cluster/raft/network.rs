//! openraft's calls, on the links.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{FutureExt, Stream, StreamExt, stream};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{BasicNode, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use super::Types;
use crate::cluster::layout::{DEFINITIONS, GroupId, NodeId};
use crate::cluster::net::{Call, Link, Links, Traffic};
use crate::cluster::raft_types::{self as own, AppendResponse, Applied};

/// How many appends may be on their way to one follower.
const PIPELINE: usize = 8;
const COMMIT_NOTICE_DELAY: Duration = Duration::from_millis(2);

pub trait Transport: Send + Sync + 'static {
    /// `None` while the node is out of reach. The log may know of a node before the layout does, so it gives the address.
    fn links(&self, node: NodeId, address: &str) -> Option<Links>;

    /// Sends the part of a snapshot that is too large to be sent whole.
    fn send_messages<'a>(&'a self, link: &'a Link) -> BoxFuture<'a, io::Result<()>>;
}

#[derive(Clone)]
pub struct Network {
    pub transport: Arc<dyn Transport>,
    pub group: GroupId,
}

pub struct Client {
    network: Network,
    node: NodeId,
    address: String,
    /// The link that its appends take.
    appends: Traffic,
}

type Answer<T> = Result<T, RPCError<Types>>;

fn unreachable(error: io::Error) -> Unreachable<Types> {
    Unreachable::new(&error)
}

/// openraft follows each commit with a request that has no entries. The next request says all that it does, so it is
/// held for a moment, and dropped if another comes. openraft matches answers to requests by log id, not by count.
fn fold_commit_notices<S>(requests: S) -> impl Stream<Item = AppendEntriesRequest<Types>>
where
    S: Stream<Item = AppendEntriesRequest<Types>> + Unpin,
{
    stream::unfold((requests.fuse(), false), |(mut requests, follows_entries)| async move {
        let mut request = requests.next().await?;
        let deadline = Instant::now() + COMMIT_NOTICE_DELAY;
        while follows_entries
            && request.entries.is_empty()
            && let Ok(Some(later)) = timeout_at(deadline, requests.next()).await
        {
            request = later;
        }
        let follows_entries = follows_entries || !request.entries.is_empty();
        Some((request, (requests, follows_entries)))
    })
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, node: NodeId, known: &BasicNode) -> Client {
        Client { network: self.clone(), node, address: known.addr.clone(), appends: Traffic::Data }
    }

    async fn new_heartbeat_client(&mut self, node: NodeId, known: &BasicNode) -> Client {
        Client { appends: Traffic::Control, ..self.new_client(node, known).await }
    }
}

impl Client {
    fn link(&self, traffic: Traffic) -> Result<Arc<Link>, Unreachable<Types>> {
        let links = self.network.transport.links(self.node, &self.address);
        links.map(|links| links.of(traffic)).ok_or_else(|| unreachable(io::ErrorKind::NotConnected.into()))
    }

    /// A link breaks when the other node falls silent or its disk hangs, so a call needs no timeout of its own.
    async fn call<T: DeserializeOwned>(&self, traffic: Traffic, call: Call) -> Answer<T> {
        Ok(self.link(traffic)?.call(call).await.map_err(unreachable)?)
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Bytes;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Answer<AppendResult<Types>> {
        self.call(self.appends, Call::Append(self.network.group, request.into()))
            .await
            .map(AppendResponse::into_openraft)
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Answer<BoxStream<'s, Answer<AppendResult<Types>>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        // Even without a link a request is taken, since that is where openraft pauses after a failure.
        let (client, mut link) = (&*self, None);
        let send = move |request: AppendEntriesRequest<Types>| {
            let link = link.get_or_insert_with(|| client.link(client.appends)).clone();
            let call = link.map(|link| link.call::<AppendResponse>(Call::Append(client.network.group, request.into())));
            async move { Ok(call?.await.map_err(unreachable)?.into_openraft()) }
        };
        // A change of definitions is answered only once every node knows of its commit.
        let requests =
            if client.network.group == DEFINITIONS { requests.boxed() } else { fold_commit_notices(requests).boxed() };
        std::future::ready(Ok(requests.map(send).buffered(PIPELINE).boxed())).boxed()
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        self.call::<own::VoteResponse>(Traffic::Control, Call::Vote(self.network.group, request.into()))
            .await
            .map(Into::into)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Answer<VoteResponse<Types>> {
        self.call::<own::VoteResponse>(Traffic::Control, Call::PreVote(self.network.group, request.into()))
            .await
            .map(Into::into)
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Bytes>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        // All on one link, so that the follower cannot restart unnoticed in between.
        let (link, Network { transport, group }) = (self.link(Traffic::Data)?, &self.network);
        let send = async {
            transport.send_messages(&link).await?;
            link.call::<own::Vote>(Call::Install(*group, vote.into(), Applied::of(&snapshot.meta), snapshot.snapshot))
                .await
        };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = send => Ok(SnapshotResponse::new(vote.map_err(unreachable)?.into())),
        }
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Answer<TransferLeaderResponse<Types>> {
        // Behind the entries, which the successor must have before it can be elected. A refusal fails the call.
        self.call(Traffic::Data, Call::TransferLeader(self.network.group, request.into())).await.map(Ok)
    }
}
