//! The other end of a [`Line`](super::Line): carries out what one node's proxies ask of the queues served here.

use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::client::serial;
use super::lead::{HUGE_BODY, QueueLeader};
use super::{ConsumerKey, EventKind, PlacementId, ProxySessionId, Request, RequestKind, SessionEvent, Subscription};
use crate::broker::{
    Broker, Condition, Consumer, ConsumerSpec, Credit, Locked, Position, Query, Queue, QueueServer, Response, Serving,
};
use crate::exception::Exception;
use crate::journal::{IdSet, LaneId, Record, Rows};
use crate::message::{Entries, Entry};
use crate::queue::{Answer, Delivery, LinkCredit, Offset, QueueType, Settlement, Span, Turn};

/// The way back to one proxy.
#[derive(Clone)]
pub(super) struct Caller {
    session: ProxySessionId,
    at_once: mpsc::UnboundedSender<SessionEvent>,
    when_safe: mpsc::UnboundedSender<(Position, SessionEvent)>,
}

impl Caller {
    fn send(&self, event: EventKind) {
        _ = self.at_once.send(SessionEvent(self.session, event));
    }

    /// These keep their order among themselves.
    pub fn send_when_safe(&self, position: Position, event: EventKind) {
        _ = self.when_safe.send((position, SessionEvent(self.session, event)));
    }
}

/// What a queue knows of one proxy's session.
pub struct ProxySession {
    pub(super) caller: Caller,
    consumers: BTreeMap<ConsumerKey, Arc<Consumer>>,
    /// The single active consumer, as the proxy was last told.
    active: Option<ConsumerKey>,
    /// What awaits its settlement. A stream takes nothing back, so it only counts.
    held: BTreeMap<LaneId, IdSet>,
    count: u64,
    bytes: u64,
}

impl ProxySession {
    fn hold(&mut self, queue: &Queue, span: &Span) {
        (self.count, self.bytes) = (self.count + span.count(), self.bytes + span.bytes);
        if queue.kind != QueueType::Stream {
            self.held.entry(span.lane).or_default().insert(span.ids.clone());
        }
    }

    pub fn end(self) {
        self.caller.send_when_safe(Position::default(), EventKind::Ended);
    }
}

/// Serves one queue's proxies.
#[derive(Default)]
pub struct Server {
    /// `None` if it has no replicas.
    pub(super) lead: Option<QueueLeader>,
    sessions: BTreeMap<u64, ProxySession>,
    /// It takes no more publishes, since it is about to be handed over.
    pub(super) winding_down: bool,
}

impl Server {
    pub(super) fn new(lead: Option<QueueLeader>) -> Self {
        Self { lead, ..Self::default() }
    }

    /// `None` unless the queue is served here. One from before this node founded its cluster gets its server now.
    pub(super) fn of(serving: &mut Serving) -> Option<&mut Self> {
        let Serving::Here { server, .. } = serving else { return None };
        (&mut **server.get_or_insert_with(|| Box::new(Self::default())) as &mut dyn Any).downcast_mut()
    }
}

impl QueueServer for Server {
    fn deliver(&mut self, queue: &Queue, (number, key): (u64, ConsumerKey), delivery: Delivery) {
        if let Some(session) = self.sessions.get_mut(&number) {
            session.hold(queue, &delivery.span);
            session.caller.send(EventKind::Deliver(key, delivery));
        }
    }

    fn answer_flow(&mut self, queue: &Queue, (number, key): (u64, ConsumerKey), answer: Answer) {
        let Some(caller) = self.sessions.get(&number).map(|session| session.caller.clone()) else { return };
        let event = EventKind::Answered(key, answer.available);
        let Some((lead, services)) = self.lead.as_ref().filter(|_| answer.ran_dry).zip(queue.services.upgrade()) else {
            return caller.send(event);
        };
        // As for a get that finds nothing, a commit shows that no later leader has confirmed a message meanwhile.
        // If it fails the session ends, and the proxy asks that leader.
        let commit = lead.proposal_queue.commit(&[]);
        services.runtime().spawn(async move { commit.await.map(|()| caller.send(event)) });
    }

    fn announce_active(&mut self, remote_key: Option<(u64, ConsumerKey)>) {
        for (&number, session) in &mut self.sessions {
            let active = remote_key.filter(|&(its, _)| its == number).map(|(_, key)| key);
            if std::mem::replace(&mut session.active, active) != active {
                session.caller.send(EventKind::Active(active));
            }
        }
    }

    fn announce_in_group(&mut self, (number, key): (u64, ConsumerKey), is_active: bool) {
        self.sessions.get(&number).inspect(|session| session.caller.send(EventKind::ActiveInGroup(key, is_active)));
    }

    fn replicate(&self, records: &[Record]) {
        self.lead.as_ref().inspect(|lead| lead.offer(records));
    }

    fn propose(&mut self, turn: &mut Turn<'_, Consumer>, lane: LaneId, entry: &Entry<'_>) -> Option<u64> {
        Some(self.lead.as_mut()?.offer_entry(&mut turn.lanes, turn.now, lane, entry))
    }

    fn uncommitted(&self) -> u64 {
        self.lead.as_ref().map_or(0, QueueLeader::uncommitted)
    }

    fn commit(&self) -> Option<BoxFuture<'static, bool>> {
        let commit = self.lead.as_ref()?.proposal_queue.commit(&[]);
        // A leader whose entries stall gives up, which ends this wait.
        Some(Box::pin(async { commit.await.is_ok() }))
    }

    fn end_sessions(&mut self) {
        std::mem::take(&mut self.sessions).into_values().for_each(ProxySession::end);
    }
}

impl Serving {
    pub(super) fn lead(&self) -> Option<&QueueLeader> {
        (self.server()? as &dyn Any).downcast_ref::<Server>()?.lead.as_ref()
    }

    fn session(&mut self, number: u64) -> Option<&mut ProxySession> {
        Server::of(self)?.sessions.get_mut(&number)
    }
}

/// Serves the proxies of one node.
pub struct ProxyServer {
    broker: Arc<Broker>,
    caller: Caller,
    sessions: BTreeMap<ProxySessionId, OpenSession>,
}

struct OpenSession {
    queue: Arc<Queue>,
    /// The session's number in the queue.
    number: u64,
    /// Cancelled once the last request that had to wait has been carried out.
    waiting: Option<CancellationToken>,
}

impl OpenSession {
    /// A publish with a huge body waits until the followers have that, and later publishes and queries wait behind it.
    fn serve(&mut self, request: RequestKind) {
        let ahead = match &request {
            RequestKind::Publish(parcel) => self.queue.send_ahead(parcel),
            RequestKind::Query(..) => None,
            _ => return self.queue.serve(self.number, request),
        };
        let earlier = self.waiting.take().filter(|earlier| !earlier.is_cancelled());
        if ahead.is_none() && earlier.is_none() {
            return self.queue.serve(self.number, request);
        }
        let (queue, number) = (self.queue.clone(), self.number);
        let served = self.waiting.insert(CancellationToken::new()).clone().drop_guard();
        tokio::spawn(async move {
            OptionFuture::from(earlier.map(CancellationToken::cancelled_owned)).await;
            let kept = OptionFuture::from(ahead).await;
            queue.serve(number, request);
            drop(served);
            if kept.is_some() {
                _ = queue.stored().await;
            }
        });
    }

    fn end(self) {
        self.queue.end_session(self.number);
    }
}

impl ProxyServer {
    pub fn new(broker: Arc<Broker>) -> (Self, mpsc::UnboundedReceiver<SessionEvent>) {
        let ((at_once, events), (when_safe, waiting)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        tokio::spawn(pass_on_when_safe(broker.clone(), waiting, at_once.clone()));
        (Self { broker, caller: Caller { session: 0, at_once, when_safe }, sessions: Default::default() }, events)
    }

    pub fn receive(
        &mut self,
        Request(session, request): Request,
        find: impl FnOnce(PlacementId) -> Option<Arc<Queue>>,
    ) {
        match request {
            RequestKind::Open(placement_id) => self.open(session, find(placement_id)),
            RequestKind::Leave => self.sessions.remove(&session).into_iter().for_each(OpenSession::end),
            RequestKind::Reply { vhost, entries, .. } => self.broker.publish_replies(&vhost, &entries),
            request => _ = self.sessions.get_mut(&session).map(|open| open.serve(request)),
        }
    }

    fn open(&mut self, session: ProxySessionId, queue: Option<Arc<Queue>>) {
        let (caller, number) = (Caller { session, ..self.caller.clone() }, serial());
        let new = ProxySession {
            caller,
            consumers: BTreeMap::new(),
            active: None,
            held: BTreeMap::new(),
            count: 0,
            bytes: 0,
        };
        let Some(queue) = queue else { return new.end() };
        queue.run(|locked| {
            let (true, Some(server)) = (locked.is_open(), Server::of(&mut locked.state.serving)) else {
                return new.end();
            };
            server.sessions.insert(number, new);
            self.sessions.insert(session, OpenSession { queue: queue.clone(), number, waiting: None });
        });
    }
}

impl Drop for ProxyServer {
    fn drop(&mut self) {
        std::mem::take(&mut self.sessions).into_values().for_each(OpenSession::end);
    }
}

async fn pressure_ended(broker: &Broker) {
    while let Some(pressure) = broker.pressure() {
        broker.outlast(pressure).await;
    }
}

/// Holding an answer back while this node is under pressure is what holds the other node's publishers back.
async fn pass_on_when_safe(
    broker: Arc<Broker>,
    mut waiting: mpsc::UnboundedReceiver<(Position, SessionEvent)>,
    events: mpsc::UnboundedSender<SessionEvent>,
) {
    let mut withheld = BTreeSet::new();
    loop {
        let next = tokio::select! {
            biased;
            () = pressure_ended(&broker), if !withheld.is_empty() => {
                std::mem::take(&mut withheld).into_iter().for_each(|session| _ = events.send(SessionEvent(session, EventKind::Released)));
                continue;
            }
            next = waiting.recv() => next,
        };
        let Some((position, SessionEvent(session, event))) = next else { return };
        broker.synced_at_last(position).await;
        // Not as `Withheld`, which a proxy takes for a confirm once its session ends.
        broker.confirm_hold.ended().await;
        let event = match event {
            EventKind::Published(refused) if broker.pressure().is_some() => {
                withheld.insert(session);
                EventKind::Withheld(refused)
            }
            other => other,
        };
        _ = events.send(SessionEvent(session, event));
    }
}

impl Queue {
    /// `None` unless the parcel has huge bodies, and the queue is replicated.
    fn send_ahead(&self, parcel: &[Entries]) -> Option<BoxFuture<'static, Box<dyn Send>>> {
        let huge = Vec::from_iter(parcel.iter().filter_map(Entries::large_body).filter(|body| body.len() >= HUGE_BODY));
        if huge.is_empty() {
            return None;
        }
        let proposal_queue = self.state.lock().serving.lead()?.proposal_queue.clone();
        Some(proposal_queue.followers.send_ahead(&huge))
    }

    fn serve(self: &Arc<Self>, number: u64, request: RequestKind) {
        match request {
            RequestKind::Cancel(key) => {
                let consumer =
                    self.state.lock().serving.session(number).and_then(|session| session.consumers.remove(&key));
                consumer.inspect(|consumer| self.cancel(consumer));
            }
            RequestKind::Credit(key, weight) => {
                let consumer =
                    self.state.lock().serving.session(number).and_then(|session| session.consumers.get(&key).cloned());
                if let Some(consumer) = consumer {
                    consumer.spec.inbox.window.release(weight);
                    consumer.spec.inbox.window.resume();
                }
            }
            RequestKind::Query(serial, query) => {
                let is_open = self.state.lock().serving.session(number).is_some();
                if is_open {
                    self.consider_after_dead_letters(number, serial, query);
                }
            }
            request => self.run(|queue| queue.serve(number, request)),
        }
    }

    /// The answer comes after the dead letters that earlier settlements have made.
    fn consider_after_dead_letters(self: &Arc<Self>, number: u64, serial: u64, query: Query) {
        let moved = if matches!(query, Query::Get) { None } else { self.dead_letters_moved() };
        let Some((moved, broker)) = moved.zip(self.services.upgrade()) else {
            return self.consider(number, serial, query);
        };
        let queue = self.clone();
        broker.runtime().spawn(async move {
            moved.await;
            // Otherwise it will be asked again, where the queue is served now.
            if queue.state.lock().serving.session(number).is_some() {
                queue.consider(number, serial, query);
            }
        });
    }

    fn consider(self: &Arc<Self>, number: u64, serial: u64, query: Query) {
        let (Some(broker), queue) = (self.services.upgrade(), self.clone()) else { return };
        match query {
            Query::Touch => {
                let answer = move || queue.answer(number, serial, queue.touch_unless_deleted().map(Response::Counts));
                let Some(synced) = self.pending_sync() else { return answer() };
                broker.runtime().spawn(async move {
                    _ = synced.await;
                    answer();
                });
            }
            Query::MayDelete(condition) => {
                let messages = self.run(|queue| queue.may_delete(condition));
                self.answer(number, serial, messages.map(Response::Messages));
            }
            Query::GiveWay => self.answer(number, serial, Ok(Response::Messages(Some(self.give_way_here())))),
            Query::Stream(query) => {
                let answer = self.answer_here(query);
                broker.runtime().spawn(async move { queue.answer(number, serial, answer.await) });
            }
            Query::Purge | Query::PurgeAtMost(_) => {
                let purged = self.purge_here(if let Query::PurgeAtMost(most) = query { Some(most) } else { None });
                let stored = async move {
                    let answer = match purged {
                        Ok((count, _)) => queue.stored().await.map(|()| Response::Messages(Some(count))),
                        Err(why) => Err(why),
                    };
                    queue.answer(number, serial, answer);
                };
                broker.runtime().spawn(stored);
            }
            Query::Get => {
                let get = async move {
                    let doubt = poll_fn(|context| queue.run(|locked| locked.get_for(number, serial, context))).await;
                    if let Some(commit) = doubt
                        && commit.await.is_ok()
                    {
                        queue.answer(number, serial, Ok(Response::Got(None)));
                    }
                };
                broker.runtime().spawn(get);
            }
        }
    }

    /// If the session has ended meanwhile, the query will be asked again where the answer is true.
    fn answer(&self, number: u64, serial: u64, answer: Result<Response, Exception>) {
        if let Some(session) = self.state.lock().serving.session(number) {
            session.caller.send(EventKind::Response(serial, answer));
        }
    }

    /// The proxy has gone, and with it its consumers.
    fn end_session(self: &Arc<Self>, number: u64) {
        let mut was_last = false;
        self.run(|Locked { state, turn, .. }| {
            let Some(server) = Server::of(&mut state.serving) else { return };
            let Some(ProxySession { consumers, held, count, bytes, .. }) = server.sessions.remove(&number) else {
                return;
            };
            consumers.values().for_each(|consumer| was_last |= state.rules.remove_consumer(turn.now, consumer));
            if self.kind == QueueType::Stream {
                let common = state.rules.common_mut();
                common.unacked = common.unacked.saturating_sub(count);
            }
            for (lane, ids) in held.iter().flat_map(|(&lane, held)| held.ranges().map(move |ids| (lane, ids))) {
                let span = Span::estimated(lane, ids, bytes / count.max(1));
                state.rules.settle(turn, None, span, Settlement::Requeue);
            }
        });
        if was_last && self.spec.auto_delete {
            self.delete_itself(Condition::Abandoned(self.id));
        }
    }
}

impl Locked<'_> {
    fn serve(&mut self, number: u64, request: RequestKind) {
        let Some(session) = self.state.serving.session(number) else { return };
        let caller = session.caller.clone();
        match request {
            RequestKind::Publish(entries) => self.take_parcel(&entries, caller),
            RequestKind::Consume(key, subscription) => self.admit_remote((number, key), *subscription, None, &caller),
            RequestKind::Attach(key, subscription, credit) => {
                self.admit_remote((number, key), *subscription, Some(credit), &caller)
            }
            RequestKind::Flow(key, flow) => {
                let id = session.consumers.get(&key).map(|consumer| consumer.id);
                id.into_iter().for_each(|id| self.state.rules.common_mut().consumers.set_flow(id, flow));
            }
            RequestKind::StepDown(key) => {
                let id = session.consumers.get(&key).map(|consumer| consumer.id);
                id.into_iter().for_each(|id| self.state.rules.common_mut().consumers.step_down(id));
            }
            RequestKind::Annotate(span, map) => self.annotate_here(&span, &map),
            RequestKind::Settle(settlements) => self.take_settlements(number, settlements),
            RequestKind::SettlePacked(settlement, rows) => {
                let unpack = |[key, span @ ..]: [u64; 5]| (key.checked_sub(1), Span::from_row(span), settlement);
                self.take_settlements(number, Rows::read(rows).map(unpack).collect());
            }
            RequestKind::Pause(key) => {
                let id = session.consumers.get(&key).map(|consumer| consumer.id);
                id.into_iter().for_each(|id| self.state.rules.common_mut().consumers.pause(id));
            }
            // These are carried out without the lock.
            RequestKind::Cancel(_) | RequestKind::Credit(..) | RequestKind::Query(..) => {}
            RequestKind::Open(_) | RequestKind::Leave | RequestKind::Reply { .. } => {}
        }
    }

    /// Answers a get, unless a leader finds nothing: it may have been deposed unawares, and miss what its successor has
    /// confirmed. Then this returns a commit, which shows that it still leads.
    fn get_for(&mut self, number: u64, serial: u64, context: &mut Context<'_>) -> Poll<Option<oneshot::Receiver<()>>> {
        if self.state.serving.session(number).is_none() {
            return Poll::Ready(None);
        }
        let got = std::task::ready!(self.poll_get(false, context));
        if let (Ok(None), Some(lead)) = (&got, self.state.serving.lead()) {
            return Poll::Ready(Some(lead.proposal_queue.commit(&[])));
        }
        if let Some(session) = self.state.serving.session(number) {
            got.iter().flatten().for_each(|got| session.hold(self.queue, &got.delivery.span));
            let answer = got.map(|got| Response::Got(got.map(|got| (got.delivery, got.left))));
            session.caller.send(EventKind::Response(serial, answer));
        }
        Poll::Ready(None)
    }

    fn take_parcel(&mut self, parcel: &[Entries], caller: Caller) {
        let entries: Vec<_> = parcel.iter().flat_map(Entries::iter).collect();
        self.state.last_active = self.turn.now;
        self.queue.services.upgrade().inspect(|services| services.watch_resources());
        if self.state.serving.lead().is_some() {
            return self.propose(&entries, caller);
        }
        let (bytes, mut refused) = (parcel.iter().map(|part| part.parts()[0].len()).sum(), Vec::new());
        self.enqueue(entries.into_iter(), bytes, |index| refused.push(index as u32));
        caller.send_when_safe(self.log(), EventKind::Published(refused));
    }

    fn admit_remote(
        &mut self,
        remote_key @ (number, key): (u64, ConsumerKey),
        asked: Subscription,
        link_credit: Option<LinkCredit>,
        caller: &Caller,
    ) {
        let Subscription { tag, session, channel, exclusive, prefetch, arguments } = asked;
        let (inbox, channel_credit) = (Arc::default(), Arc::new(Credit::new(Credit::NO_LIMIT)));
        let (no_ack, global_prefetch) = (false, false);
        let spec = ConsumerSpec {
            tag,
            session,
            channel,
            actor: None,
            no_ack,
            exclusive,
            prefetch,
            arguments,
            inbox,
            channel_credit,
            global_prefetch,
            link_credit,
        };
        let admission = self.consume(spec, Some(remote_key)).map(|consumer| {
            let relative =
                self.queue.kind == QueueType::Stream && matches!(consumer.offset, Offset::Next | Offset::Last);
            let start = self.state.rules.common_mut().consumers.member(consumer.id).map(|member| member.cursor.next);
            if let Some(session) = self.state.serving.session(number) {
                session.consumers.insert(key, consumer);
            }
            start.filter(|_| relative)
        });
        self.announce_active();
        caller.send(EventKind::Admitted(key, admission));
    }

    fn take_settlements(&mut self, number: u64, settlements: Vec<(Option<ConsumerKey>, Span, Settlement)>) {
        for (key, span, settlement) in settlements {
            let Some(session) = self.state.serving.session(number) else { return };
            (session.count, session.bytes) =
                (session.count.saturating_sub(span.count()), session.bytes.saturating_sub(span.bytes));
            session.held.get_mut(&span.lane).map(|held| held.remove(span.ids.clone()));
            let consumer = key.and_then(|key| session.consumers.get(&key)).cloned();
            self.settle_here(consumer.as_deref(), span, settlement);
        }
        self.state.rules.trim(&mut self.turn);
    }
}
