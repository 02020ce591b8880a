//! A cluster's backup: each node copies the queues that it serves, and the one that was asked joins these parts.
//!
//! The nodes take their snapshots at different moments. A message that left a late one for an early one in between
//! would be in neither part. But it leaves its queue only when the next has confirmed it, whether a transaction, a
//! shovel, a client or the broker moves it. So each node holds back the confirms of its queues, from before its own
//! snapshot until all have theirs.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use futures_util::future::{BoxFuture, try_join_all};
use futures_util::{FutureExt, StreamExt};
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::frames::MAX_SHARED_BODIES;
use super::take::{self, ByteStream, Local, Sink};
use crate::backup::{Decoder, Frame, Listed, Sharing};
use crate::broker::{Broker, Definition, Queue};
use crate::cluster::{Cluster, QueueView, View};
use crate::exception::Resource;
use crate::ops::Error;

/// For all nodes to take their snapshots. Each holds its confirms back for twice as long at most.
const SNAPSHOT_TIMEOUT: Duration = Duration::from_secs(4);
/// For a node to send its next frame.
const FRAME_TIMEOUT: Duration = Duration::from_secs(60);
/// With these pauses they outlast an election.
const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(800);

/// Asks the node of this name for its [`part`]. Cancelling the token lets that node confirm again.
pub type OpenPart = fn(Arc<Cluster>, String, CancellationToken) -> BoxFuture<'static, Result<ByteStream>>;

/// This node's queues, as a backup without definitions. Confirms are held back until `release` ends.
pub async fn part(
    broker: &Arc<Broker>,
    release: impl Future<Output = ()> + Send + 'static,
    permit: OwnedSemaphorePermit,
) -> Result<ByteStream, Error> {
    let hold = broker.confirm_hold.begin();
    tokio::spawn(timeout(2 * SNAPSHOT_TIMEOUT, release).map(move |_| drop(hold)));
    take::of_queues(broker, permit, &[], take::snapshot(broker).await?.queues, Vec::new())
}

pub async fn of_cluster(
    broker: &Arc<Broker>,
    cluster: &Arc<Cluster>,
    open: OpenPart,
    permit: OwnedSemaphorePermit,
) -> Result<ByteStream, Error> {
    let mut attempts = 1;
    let (own, sink, file) = loop {
        match attempt(broker, cluster, open).await {
            Err(_) if attempts < ATTEMPTS => attempts += 1,
            outcome => break outcome?,
        }
        sleep(PAUSE).await;
    };
    take::copy(broker.clone(), permit, own, sink);
    Ok(file)
}

/// Sets the other nodes' parts going, and returns what is left for this one to copy.
async fn attempt(
    broker: &Arc<Broker>,
    cluster: &Arc<Cluster>,
    open: OpenPart,
) -> Result<(Local, Sink, ByteStream), Error> {
    let (older, nodes, release) = (broker.shared_queues(), cluster.others_in_reach(), CancellationToken::new());
    let (began, holds) = (Instant::now(), (broker.confirm_hold.begin(), release.clone().drop_guard()));
    let others = try_join_all(nodes.iter().map(async |node| {
        let part = Part::open(open(cluster.clone(), node.clone(), release.clone())).await;
        part.map_err(|cause| Error::Unavailable(format!("node '{node}' has not begun its part: {cause:#}")))
    }));
    let snapshots = timeout(SNAPSHOT_TIMEOUT, async { tokio::try_join!(take::snapshot(broker), others) }).await;
    let late = || Error::Unavailable("a node has not begun its part in time".into());
    let (own, others) = snapshots.map_err(|_| late())??;
    // After the snapshots, so that it has any queue that a message had moved to by then.
    let (definitions, retained) = (broker.lasting_definitions(), broker.pin_retained());
    drop(holds);
    // This node may have stood still for so long that the others have stopped holding.
    if began.elapsed() >= 2 * SNAPSHOT_TIMEOUT {
        return Err(late());
    }
    // Neither of two nodes that have served a queue in turn need have all that it has confirmed.
    let mut served = BTreeSet::from_iter(own.queues.iter().map(|(queue, _)| (&queue.vhost, &queue.spec.name)));
    if let Some(twice) =
        others.iter().flat_map(|(listed, _)| listed).find(|one| !served.insert((&one.vhost, &one.name)))
    {
        return Err(Error::Unavailable(format!("{} is changing nodes", Resource::queue(&twice.vhost, &twice.name))));
    }

    let view = cluster.view().filter(|view| view.definitions.has_majority());
    let view = view.ok_or_else(|| Error::Unavailable("this node does not reach a majority of the cluster".into()))?;
    let mut index = Index::new(broker, &definitions, &view);
    let own =
        own.queues.into_iter().filter_map(|one| Some((index.add(&broker.node_name, take::list(&one))?, one))).collect();
    let others: Vec<(Vec<_>, _)> = (others.into_iter().zip(&nodes))
        .map(|((listed, part), node)| (listed.into_iter().map(|one| index.add(node, one)).collect(), part))
        .collect();
    // One that is newer than the backup may be in no part, and is then empty in it.
    let older: BTreeSet<_> = older.iter().map(|queue| queue.id).collect();
    if let Some(queue) = index.unclaimed.values().find(|queue| older.contains(&queue.id)) {
        return Err(Error::Unavailable(format!("{} is down, or has no leader", queue.resource())));
    }

    let (sink, file) = take::encode(take::contents(broker, &definitions, index.listed)?, 1 + others.len());
    for (((indexes, part), node), nth) in others.into_iter().zip(nodes).zip(1..) {
        let sink = sink.clone();
        tokio::spawn(async move {
            let outcome = part.forward(&indexes, nth * MAX_SHARED_BODIES, &sink).await;
            let failure = |cause| Frame::Failure(format!("the part of node '{node}': {cause:#}"));
            _ = sink.send(outcome.map_or_else(failure, |()| Frame::End)).await;
        });
    }
    Ok((Local { queues: own, retained }, sink, file))
}

/// Numbers the queues of all parts.
struct Index<'a> {
    view: &'a View,
    /// By vhost and name.
    unclaimed: BTreeMap<(String, String), Arc<Queue>>,
    listed: Vec<Listed>,
}

impl<'a> Index<'a> {
    fn new(broker: &Broker, definitions: &[Definition], view: &'a View) -> Self {
        let queues = definitions.iter().filter_map(|definition| {
            let Definition::Queue { vhost, spec } = definition else { return None };
            Some(((vhost.clone(), spec.name.clone()), broker.vhost(vhost).ok()?.queue(&spec.name).ok()?))
        });
        Self { view, unclaimed: queues.collect(), listed: Vec::new() }
    }

    /// `None` if the queue has been deleted, or that node only believes that it leads it.
    fn add(&mut self, node: &str, listed: Listed) -> Option<u32> {
        let key = (listed.vhost.clone(), listed.name.clone());
        let serves = match self.view.of(self.unclaimed.get(&key)?)? {
            QueueView::Home(home) => home == node,
            QueueView::Replicated(group) => group.has_majority() && group.leader.as_deref() == Some(node),
        };
        serves.then(|| {
            self.unclaimed.remove(&key);
            self.listed.push(listed);
            self.listed.len() as u32 - 1
        })
    }
}

struct Part {
    bytes: ByteStream,
    decoder: Decoder,
}

impl Part {
    /// Returns once the node has its snapshot.
    async fn open(bytes: impl Future<Output = Result<ByteStream>>) -> Result<(Vec<Listed>, Self)> {
        let mut part = Self { bytes: bytes.await?, decoder: Decoder::default() };
        let Frame::Contents(contents) = part.frame().await? else { bail!("it lists no contents") };
        Ok((contents.queues, part))
    }

    async fn frame(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.decoder.frame()? {
                return Ok(frame);
            }
            let more = timeout(FRAME_TIMEOUT, self.bytes.next()).await?.context("it is cut short")??;
            self.decoder.push(&more);
        }
    }

    /// Gives the part's queues their `indexes` in the whole backup, and numbers its bodies from `first_body`.
    async fn forward(mut self, indexes: &[Option<u32>], first_body: u32, sink: &Sink) -> Result<()> {
        let index = |queue: u32| indexes.get(queue as usize).copied().flatten();
        let number = |body: u32| first_body.saturating_add(body);
        loop {
            let frame = match self.frame().await? {
                Frame::Records(queue, records) => index(queue).map(|index| Frame::Records(index, records)),
                Frame::Body(body, bytes) => Some(Frame::Body(number(body), bytes)),
                Frame::Sharing(queue, message) => {
                    index(queue).map(|index| Frame::Sharing(index, Sharing { body: number(message.body), ..message }))
                }
                _ => return Ok(()),
            };
            if let Some(frame) = frame {
                sink.send(frame).await.ok().context("the backup is no longer read")?;
            }
        }
    }
}
