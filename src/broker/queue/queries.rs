//! Gets, purges and counts, which a proxy has to ask for.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::streaming::{Bounds, StreamQuery};
use super::{Condition, Counts, Got, Queue, Serving};
use crate::broker::{Position, delay};
use crate::exception::{Exception, ReplyCode};
use crate::message::Millis;
use crate::metrics::{Drops, Readings};
use crate::queue::{Delivery, Settlement};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Query {
    Get,
    Purge,
    Touch,
    MayDelete(Condition),
    Stream(StreamQuery),
    GiveWay,
    PurgeAtMost(u64),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Response {
    Got(Option<(Delivery, u64)>),
    Messages(Option<u64>),
    Counts(Counts),
    Bounds(Bounds),
    Tracked(Vec<(Bytes, u64)>),
}

pub type Reply = oneshot::Receiver<Result<Response, Exception>>;

/// What listings say of a queue, from the node that serves it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    pub(super) counts: Counts,
    pub(super) traffic: Option<Box<Readings>>,
    pub(super) drops: Option<Box<Drops>>,
    pub(super) oldest: Option<Millis>,
    pub(super) head_timestamp: Option<u64>,
    /// Whether it was made up here, from the last depths that are known.
    #[serde(skip)]
    pub(super) is_stale: bool,
}

pub(super) fn unanswered() -> Exception {
    ReplyCode::InternalError.because("the queue's node gave no answer")
}

/// A get under way. If nobody takes its message, that goes back.
struct Fetch<'a>(&'a Arc<Queue>, Reply);

impl Fetch<'_> {
    fn settle(&self, got: &Got, settlement: Settlement) {
        let settlements = Vec::from_iter(got.delivery.in_flight(self.0, None, true).map(|held| (held, settlement)));
        self.0.run(|queue| queue.settle(settlements.into_iter()));
    }
}

impl Drop for Fetch<'_> {
    fn drop(&mut self) {
        self.1.close();
        if let Ok(Ok(Response::Got(Some((delivery, left))))) = self.1.try_recv() {
            self.settle(&Got { delivery, left }, Settlement::Unseen);
        }
    }
}

impl Queue {
    /// `None` if the queue has no proxy.
    fn ask(self: &Arc<Self>, query: Query) -> Result<Option<Reply>, Exception> {
        let mut state = self.state.lock();
        let open = state.is_open();
        let Some(proxy) = state.serving.proxy_mut() else { return Ok(None) };
        if !open {
            return Err(self.resource().not_found());
        }
        Ok(Some(proxy.ask(self, query)))
    }

    pub(super) async fn ask_and_wait(self: &Arc<Self>, query: Query) -> Result<Option<Response>, Exception> {
        let Some(reply) = self.ask(query)? else { return Ok(None) };
        reply.await.map_err(|_| unanswered())?.map(Some)
    }

    /// Takes the message at the head, if there is one.
    pub async fn get(self: &Arc<Self>, no_ack: bool) -> Result<Option<Got>, Exception> {
        delay::check_not_internal(self.resource())?;
        let mut here = |context: &mut Context<'_>| {
            self.run(|queue| {
                if queue.proxy().is_some() { Poll::Ready(None) } else { queue.poll_get(no_ack, context).map(Some) }
            })
        };
        // The proxy may go in between, when the queue comes to this node.
        let mut fetch = loop {
            if let Some(got) = poll_fn(&mut here).await {
                return got;
            } else if let Some(reply) = self.ask(Query::Get)? {
                break Fetch(self, reply);
            }
        };
        let Response::Got(got) = (&mut fetch.1).await.map_err(|_| unanswered())?? else { return Err(unanswered()) };
        let got = got.map(|(delivery, left)| Got { delivery, left });
        got.iter().filter(|_| no_ack).for_each(|got| fetch.settle(got, Settlement::Ack));
        Ok(got)
    }

    /// A declare: it counts as use, and answers with the counts after anything that is due has expired.
    pub async fn touch(self: &Arc<Self>) -> Result<Counts, Exception> {
        match self.ask_and_wait(Query::Touch).await? {
            None => {
                if let Some(synced) = self.pending_sync() {
                    // What the disk has refused is left out of the counts.
                    _ = synced.await;
                }
                let counts = self.touch_unless_deleted()?;
                if counts.dead_letters == 0 {
                    return Ok(counts);
                }
                self.flush_dead_letters().await;
                Ok(self.counts())
            }
            Some(Response::Counts(counts)) => Ok(counts),
            Some(_) => Err(unanswered()),
        }
    }

    /// Returns how many messages were waiting, and where their removal is durable. It fails if they are more than `at_most`.
    pub async fn purge(self: &Arc<Self>, at_most: Option<u64>) -> Result<(u64, Position), Exception> {
        match self.ask_and_wait(at_most.map_or(Query::Purge, Query::PurgeAtMost)).await? {
            None => {
                self.flush_dead_letters().await;
                self.purge_here(at_most)
            }
            Some(Response::Messages(Some(count))) => Ok((count, Position::default())),
            Some(_) => Err(unanswered()),
        }
    }

    /// How many messages are waiting, or `None` if the queue is wanted after all.
    pub async fn may_delete(self: &Arc<Self>, condition: Condition) -> Result<Option<u64>, Exception> {
        // A queue that goes by itself asks from its own node, under that node's id for it.
        let answer = match condition {
            Condition::Asked { .. } | Condition::AtMost { .. } => {
                self.ask_and_wait(Query::MayDelete(condition)).await?
            }
            _ => None,
        };
        match answer {
            None => self.run(|own| if own.is_serving() { own.may_delete(condition) } else { Ok(None) }),
            Some(Response::Messages(count)) => Ok(count),
            Some(_) => Err(unanswered()),
        }
    }

    /// `None` unless this node serves the queue.
    pub fn report(&self, now: Millis) -> Option<Report> {
        let traffic = Some(self.traffic(now)).filter(|traffic| *traffic != Readings::default()).map(Box::new);
        let drops = self.state.lock().drops.clone();
        self.is_served_here().then(|| Report {
            counts: self.counts(),
            traffic,
            drops,
            oldest: self.oldest(),
            head_timestamp: self.head_timestamp(),
            is_stale: false,
        })
    }

    /// Listings show this for as long as another node serves the queue.
    pub fn set_report(&self, report: Option<Report>) {
        if let Serving::Elsewhere { report: last, .. } = &mut self.state.lock().serving {
            *last = report.map(Box::new);
        }
    }
}
