//! Gets, purges and counts, which a proxy has to ask for.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Instant;

use serde::{Deserialize, Serialize};
use tokio::sync::oneshot;

use super::proxy::{OpenQuery, serial};
use super::{Proxy, ProxySessionId, Query, RequestKind, Response, Serving};
use crate::broker::queue::{Condition, Counts, Got, Queue};
use crate::broker::{Position, delay};
use crate::exception::{Exception, ReplyCode};
use crate::message::Millis;
use crate::metrics::{Drops, Readings};
use crate::queue::Settlement;

type Reply = oneshot::Receiver<Result<Response, Exception>>;

/// What listings say of a queue, from the node that serves it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub(in crate::broker::queue) counts: Counts,
    pub(in crate::broker::queue) traffic: Option<Box<Readings>>,
    pub(in crate::broker::queue) drops: Option<Box<Drops>>,
    pub(in crate::broker::queue) oldest: Option<Millis>,
}

fn unanswered() -> Exception {
    ReplyCode::InternalError.because("the queue's node gave no answer")
}

impl Proxy {
    pub(super) fn answered(&mut self, serial: u64, session: ProxySessionId, mut answer: Result<Response, Exception>) {
        if let Ok(Response::Got(Some((delivery, _)))) = &mut answer {
            delivery.epoch = session;
        }
        let unwanted = match self.queries.remove(&serial) {
            Some(open) => open.reply.send(answer).err(),
            None => Some(answer),
        };
        if let Some(Ok(Response::Got(Some((delivery, _))))) = unwanted {
            self.send(RequestKind::Settle(vec![(None, delivery.span, Settlement::Unseen)]));
        }
    }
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
        let (serial, (reply, answer)) = (serial(), oneshot::channel());
        proxy.send(RequestKind::Query(serial, query));
        proxy.queries.insert(serial, OpenQuery { query, reply, since: Instant::now() });
        proxy.attend(self);
        Ok(Some(answer))
    }

    async fn ask_and_wait(self: &Arc<Self>, query: Query) -> Result<Option<Response>, Exception> {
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

    /// Returns how many messages were waiting, and where their removal is durable.
    pub async fn purge(self: &Arc<Self>) -> Result<(u64, Position), Exception> {
        match self.ask_and_wait(Query::Purge).await? {
            None => {
                self.flush_dead_letters().await;
                self.purge_here()
            }
            Some(Response::Messages(Some(count))) => Ok((count, Position::default())),
            Some(_) => Err(unanswered()),
        }
    }

    /// How many messages are waiting, or `None` if the queue is wanted after all.
    pub async fn may_delete(self: &Arc<Self>, condition: Condition) -> Result<Option<u64>, Exception> {
        // A queue that goes by itself asks from its own node, under that node's id for it.
        let answer = match condition {
            Condition::Asked { .. } => self.ask_and_wait(Query::MayDelete(condition)).await?,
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
        self.is_served_here().then(|| Report { counts: self.counts(), traffic, drops, oldest: self.oldest() })
    }

    /// Listings show this for as long as another node serves the queue.
    pub fn set_report(&self, report: Option<Report>) {
        if let Serving::Elsewhere { report: last, .. } = &mut self.state.lock().serving {
            *last = report.map(Box::new);
        }
    }
}
