//! A cluster's backup: each node copies the queues that it serves, and the one that was asked joins the parts.
//!
//! The nodes cut at different moments. A message that left a late one for an early one in between would be in neither
//! part. But it leaves its queue only when the next has confirmed it, so each node holds its confirms back, as it does
//! under pressure, from its own cut until all have made theirs. A transaction's acks wait for no confirm, so what
//! one moves between nodes can still be missed.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use axum::body::Body;
use axum::http::{Request, header};
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::try_join_all;
use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::frames::MAX_SHARED_BODIES;
use super::take::{self, Share, Sink};
use crate::admin::{Api, Error, State, body};
use crate::backup::{Decoder, Frame, Listed, Sharing};
use crate::broker::{Definition, Queue};
use crate::cluster::{Cluster, QueueView, View};
use crate::endpoint::exchange;

pub const PART: &str = "/api/backup/part";
/// The time that all nodes have to cut. Each holds its confirms back for twice as long at most.
const CUTTING: Duration = Duration::from_secs(4);
/// For a node to send its next frame.
const PATIENCE: Duration = Duration::from_secs(60);
/// With these pauses they outlast an election.
const ATTEMPTS: u32 = 5;
const PAUSE: Duration = Duration::from_millis(800);

/// A backup without definitions. Confirms are held back until the request's body ends.
pub async fn part(api: State, request: Request<Body>) -> Result<Response, Error> {
    // It does not wait for one, since the other nodes' publishers would wait too.
    let turn = api.backups.clone().try_acquire_owned().map_err(|_| Error::unavailable(take::BUSY))?;
    let pause = api.broker.pause_publishers();
    let end = timeout(2 * CUTTING, body::read(request, body::MAX_SIZE));
    tokio::spawn(end.map(move |_| drop(pause)));
    take::of_one_node(&api, turn, &[], take::cut(&api).await?.queues)
}

pub async fn whole(api: &Api, cluster: &Arc<Cluster>, turn: OwnedSemaphorePermit) -> Result<Response, Error> {
    let mut attempts = 1;
    let (own, sink, response) = loop {
        match attempt(api, cluster).await {
            Err(_) if attempts < ATTEMPTS => attempts += 1,
            outcome => break outcome?,
        }
        sleep(PAUSE).await;
    };
    take::copy(api, turn, own, sink);
    Ok(response)
}

/// Sets the other nodes' parts going, and returns what is left for this one to copy.
async fn attempt(api: &Api, cluster: &Arc<Cluster>) -> Result<(Share, Sink, Response), Error> {
    let (older, nodes, all_have_cut) =
        (api.broker.shared_queues(), cluster.others_in_reach(), CancellationToken::new());
    let pauses = (api.broker.pause_publishers(), all_have_cut.clone().drop_guard());
    let others = try_join_all(nodes.iter().map(async |node| {
        let part = Part::open(cluster, node, all_have_cut.clone()).await;
        part.map_err(|cause| Error::unavailable(format_args!("node '{node}' has not begun its part: {cause:#}")))
    }));
    let cuts = timeout(CUTTING, async { tokio::try_join!(take::cut(api), others) }).await;
    let (own, others) = cuts.map_err(|_| Error::unavailable("a node has not begun its part in time"))??;
    // After the cuts, so that it has any queue that a message had moved to by then.
    let definitions = api.broker.lasting_definitions();
    drop(pauses);

    let view = cluster.view().filter(|view| view.definitions.has_majority());
    let view = view.ok_or_else(|| Error::unavailable("this node does not reach a majority of the cluster"))?;
    let mut index = Index::new(api, &definitions, &view);
    let own = own.queues.into_iter().filter_map(|one| Some((index.add(api.name(), take::list(&one))?, one))).collect();
    let others: Vec<(Vec<_>, _)> = (others.into_iter().zip(&nodes))
        .map(|((listed, part), node)| (listed.into_iter().map(|one| index.add(node, one)).collect(), part))
        .collect();
    // One that is newer than the backup may be in no part, and is then empty in it.
    let older: BTreeSet<_> = older.iter().map(|queue| queue.id).collect();
    if let Some(queue) = index.unclaimed.values().find(|queue| older.contains(&queue.id)) {
        return Err(Error::unavailable(format_args!("{} is down, or has no leader", queue.resource())));
    }

    let (sink, response) = take::respond(api, &definitions, index.listed, 1 + others.len())?;
    for (((indexes, part), node), nth) in others.into_iter().zip(nodes).zip(1..) {
        let sink = sink.clone();
        tokio::spawn(async move {
            let outcome = part.pass_on(&indexes, nth * MAX_SHARED_BODIES, &sink).await;
            let failure = |cause| Frame::Failure(format!("the part of node '{node}': {cause:#}"));
            _ = sink.send(outcome.map_or_else(failure, |()| Frame::End)).await;
        });
    }
    Ok((own, sink, response))
}

/// Numbers the queues of all parts.
struct Index<'a> {
    view: &'a View,
    /// By vhost and name.
    unclaimed: BTreeMap<(String, String), Arc<Queue>>,
    listed: Vec<Listed>,
}

impl<'a> Index<'a> {
    fn new(api: &Api, definitions: &[Definition], view: &'a View) -> Self {
        let queues = definitions.iter().filter_map(|definition| {
            let Definition::Queue { vhost, spec } = definition else { return None };
            Some(((vhost.clone(), spec.name.clone()), api.broker.vhost(vhost).ok()?.queue(&spec.name).ok()?))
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
    body: Incoming,
    decoder: Decoder,
}

impl Part {
    /// Returns once the node has cut.
    async fn open(cluster: &Cluster, node: &str, all_have_cut: CancellationToken) -> Result<(Vec<Listed>, Self)> {
        let end = all_have_cut.cancelled_owned().map(|()| Ok::<_, Infallible>("\n"));
        let request =
            Request::post(PART).header(header::HOST, "localhost").body(Body::from_stream(end.into_stream()))?;
        let (head, body) = exchange(cluster.dial_operator(node).await?, request).await?.into_parts();
        if !head.status.is_success() {
            bail!("the answer is {}", head.status);
        }
        let mut part = Self { body, decoder: Decoder::default() };
        let Frame::Contents(contents) = part.frame().await? else { bail!("it lists no contents") };
        Ok((contents.queues, part))
    }

    async fn frame(&mut self) -> Result<Frame> {
        loop {
            if let Some(frame) = self.decoder.frame()? {
                return Ok(frame);
            }
            let more = timeout(PATIENCE, self.body.frame()).await?.context("it is cut short")??;
            more.data_ref().inspect(|bytes| self.decoder.push(bytes));
        }
    }

    /// Gives the part's queues their `indexes` in the whole backup, and numbers its bodies from `first_body`.
    async fn pass_on(mut self, indexes: &[Option<u32>], first_body: u32, sink: &Sink) -> Result<()> {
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
                sink.send(frame).await.ok().context("nobody reads")?;
            }
        }
    }
}
