//! The traces of the other nodes, whose lines are passed on as they come.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http_body_util::BodyExt;
use hyper::body::Incoming;
use tokio::sync::{mpsc, watch};
use tokio::time::timeout;
use tokio_util::task::AbortOnDropHandle;

use crate::admin::{Api, Caller, Others};

/// The line by which a node says that it watches, and has nothing to tell.
pub const WATCHING: &[u8] = b"{\"event\":\"watching\"}\n";
/// A node that has not even said that for so long is out of reach.
const PEER_TIMEOUT: Duration = Duration::from_secs(5);
/// Between two attempts to reach a node.
const RETRY: Duration = Duration::from_secs(1);
/// How many pieces may wait. Beyond that a node is not read from, and counts what is lost.
const BACKLOG: usize = 16;

pub struct Elsewhere {
    api: Arc<Api>,
    others: Others,
    /// A node that is asked by another answers for itself alone.
    is_relayed: bool,
    sources: BTreeMap<String, Source>,
    sender: mpsc::Sender<Vec<u8>>,
    /// Each piece is whole lines.
    pub pieces: mpsc::Receiver<Vec<u8>>,
}

struct Source {
    task: AbortOnDropHandle<()>,
    has_answered: watch::Receiver<bool>,
    began: Instant,
}

impl Elsewhere {
    /// Resolves once each node watches, or has failed to.
    pub async fn begin(api: Arc<Api>, others: Others, caller: &Caller) -> Self {
        let (is_relayed, (sender, pieces)) = (api.cluster().is_some() && others.is_empty(), mpsc::channel(BACKLOG));
        let mut all = Self { api, others, is_relayed, sources: BTreeMap::new(), sender, pieces };
        all.reconnect(caller);
        for source in all.sources.values_mut() {
            _ = source.has_answered.wait_for(|&has_answered| has_answered).await;
        }
        all
    }

    /// Asks members that are new, and those whose trace has ended.
    pub fn reconnect(&mut self, caller: &Caller) {
        let Some(view) = self.api.cluster().filter(|_| !self.is_relayed).and_then(|cluster| cluster.outline()) else {
            return;
        };
        let is_due = |source: &Source| source.task.is_finished() && source.began.elapsed() > RETRY;
        self.sources.retain(|name, source| view.node(name).is_some() && !is_due(source));
        for name in view.nodes.into_iter().map(|node| node.name).filter(|name| name != self.api.name()) {
            self.sources.entry(name).or_insert_with_key(|name| {
                let (answer, sender) = (self.others.open(name.clone(), caller), self.sender.clone());
                let (answered, has_answered) = watch::channel(false);
                let task = tokio::spawn(async move {
                    if let Some(lines) = answer.await {
                        answered.send_replace(true);
                        pass_on(lines, sender).await;
                    }
                });
                Source { task: AbortOnDropHandle::new(task), has_answered, began: Instant::now() }
            });
        }
    }

    /// The nodes whose events are missing.
    pub fn unreachable(&self) -> Vec<String> {
        let is_open = |source: &Source| *source.has_answered.borrow() && !source.task.is_finished();
        self.sources.iter().filter(|(_, source)| !is_open(source)).map(|(name, _)| name.clone()).collect()
    }
}

async fn pass_on(mut lines: Incoming, sender: mpsc::Sender<Vec<u8>>) {
    let mut received = Vec::new();
    while let Ok(Some(Ok(frame))) = timeout(PEER_TIMEOUT, lines.frame()).await {
        received.extend_from_slice(&frame.into_data().unwrap_or_default());
        let whole = memchr::memrchr(b'\n', &received).map_or(0, |last| last + 1);
        let events = received[..whole].split_inclusive(|&byte| byte == b'\n').filter(|&line| line != WATCHING);
        let piece = Vec::from_iter(events).concat();
        received.drain(..whole);
        if !piece.is_empty() && sender.send(piece).await.is_err() {
            return;
        }
    }
}
