//! Takes the place of a queue that is served elsewhere: holds what is published until it is safe there, and finds the
//! queue again when it moves.

use std::any::Any;
use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::consumers::ProxiedConsumer;
use super::{ConsumerKey, EventKind, HUGE_BODY, LEADER_TIMEOUT, Line, PlacementId, ProxySessionId, RequestKind};
use crate::broker::{Consumer, InFlight, Query, Queue, QueueProxy, Receipt, Refusal, Reply, Response, Serving};
use crate::exception::{Exception, ReplyCode};
use crate::journal::Rows;
use crate::message::Entries;
use crate::queue::{Flow, Settlement};

const RETRY: Duration = Duration::from_millis(50);
/// A settlement on more spans than this is sent packed.
const MANY_SPANS: usize = 256;
/// A huge body is given a second more for so many of its bytes, to reach the leader and then the followers.
const SLOWEST_TRANSFER: usize = 1 << 20;

#[derive(Clone, Default, PartialEq)]
pub enum Location {
    /// If `replicated`, what was in flight when a session ends is sent again. Otherwise it is refused.
    At { line: Line, placement_id: PlacementId, replicated: bool },
    /// It should turn up shortly.
    #[default]
    Unknown,
    /// Its one node is not there.
    Down(String),
}

impl Location {
    /// The same, but what cannot get there waits and is sent again, as for a replicated queue.
    pub fn without_refusals(self) -> Self {
        match self {
            Self::At { line, placement_id, .. } => Self::At { line, placement_id, replicated: true },
            Self::Unknown | Self::Down(_) => Self::Unknown,
        }
    }
}

struct Parcel {
    queue: Arc<Queue>,
    entries: Vec<Entries>,
    /// Of the messages in their batch.
    numbers: Vec<u32>,
    receipt: Arc<Receipt>,
    since: Instant,
}

impl Parcel {
    fn answer(self, refused: &[u32]) {
        let numbers = Vec::from_iter(refused.iter().filter_map(|&index| self.numbers.get(index as usize).copied()));
        self.receipt.answer(Refusal::new(&self.queue.spec.name, &numbers));
    }

    fn refusal(&self) -> Option<Refusal> {
        Refusal::new(&self.queue.spec.name, &self.numbers)
    }
}

struct OpenQuery {
    query: Query,
    reply: oneshot::Sender<Result<Response, Exception>>,
    since: Instant,
}

#[derive(Default)]
pub struct Proxy {
    location: Location,
    pub(super) session: Option<(Line, ProxySessionId)>,
    /// Oldest first. While there is a session, all have been sent.
    outbox: VecDeque<Parcel>,
    /// Those that are safe, with what was refused of each. They are never sent again or given up, however long it takes.
    withheld: Vec<(Parcel, Vec<u32>)>,
    pub(super) consumers: BTreeMap<ConsumerKey, ProxiedConsumer>,
    queries: BTreeMap<u64, OpenQuery>,
    /// Whether a task is looking after what waits.
    is_watched: bool,
}

/// For sessions, queries and epochs, which therefore never share a number.
pub(super) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

pub fn new_proxy() -> Box<dyn QueueProxy> {
    Box::new(Proxy::default())
}

impl Proxy {
    /// The one that the queue has, if any.
    pub(super) fn of(serving: &mut Serving) -> Option<&mut Self> {
        (serving.proxy_mut()? as &mut dyn Any).downcast_mut()
    }

    pub(super) fn send(&self, request: RequestKind) {
        self.session.as_ref().inspect(|(line, session)| line.send(*session, request));
    }

    pub(super) fn is_unused(&self) -> bool {
        self.outbox.is_empty() && self.consumers.is_empty() && self.queries.is_empty()
    }

    /// Sees to it that whatever waits is sent, or given up in time.
    pub(super) fn send_or_expire(&mut self, queue: &Arc<Queue>) {
        match self.location.clone() {
            Location::At { line, placement_id, .. } if self.session.is_none() && !self.is_unused() => {
                self.open_session(queue, line, placement_id)
            }
            Location::Down(node) => self.give_up(Instant::now(), || {
                let of = queue.resource();
                ReplyCode::NotFound.because(format_args!("home node '{node}' of durable {of} is down or inaccessible"))
            }),
            Location::At { .. } | Location::Unknown => {}
        }
        self.watch(queue);
    }

    fn open_session(&mut self, queue: &Arc<Queue>, line: Line, placement_id: PlacementId) {
        let session = serial();
        line.sessions.lock().insert(session, queue.clone());
        if line.requests.is_closed() {
            line.sessions.lock().remove(&session);
            return;
        }
        self.session = Some((line, session));
        self.send(RequestKind::Open(placement_id));
        self.consumers.values().filter(|proxied| !proxied.paused).for_each(|proxied| self.send(proxied.subscription()));
        self.outbox.iter().for_each(|parcel| self.send(RequestKind::Publish(parcel.entries.clone())));
        self.queries.iter().for_each(|(&serial, open)| self.send(RequestKind::Query(serial, open.query.clone())));
    }

    /// How much longer than usual requests may wait, since huge bodies are on their way.
    fn transfer_time(&self) -> Duration {
        let parts = self.outbox.iter().filter(|_| self.session.is_some()).flat_map(|parcel| &parcel.entries);
        let sizes = parts.filter_map(Entries::large_body).map(|body| body.len()).filter(|&size| size >= HUGE_BODY);
        Duration::from_secs((sizes.sum::<usize>() / SLOWEST_TRANSFER) as u64)
    }

    fn answered(&mut self, serial: u64, session: ProxySessionId, mut answer: Result<Response, Exception>) {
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

    fn withhold(&mut self, refused: Vec<u32>) {
        match self.outbox.pop_front() {
            Some(parcel) if parcel.receipt.ignores_pressure() => parcel.answer(&refused),
            // The memory of its messages may be the cause of the pressure.
            Some(parcel) => self.withheld.push((Parcel { entries: Vec::new(), ..parcel }, refused)),
            None => {}
        }
    }

    fn release(&mut self) {
        std::mem::take(&mut self.withheld).into_iter().for_each(|(parcel, refused)| parcel.answer(&refused));
    }

    fn end_session(&mut self) {
        self.release();
        self.send(RequestKind::Leave);
        if let Some((line, session)) = self.session.take() {
            line.sessions.lock().remove(&session);
            self.consumers.values_mut().for_each(ProxiedConsumer::forget_session);
        }
    }

    /// Refuses what has waited since `time` or longer.
    fn give_up(&mut self, time: Instant, why: impl Fn() -> Exception) {
        if self.session.is_some() && self.outbox.front().is_some_and(|parcel| parcel.since <= time) {
            // Answers are matched by their order, so the session ends. The later parcels may have arrived all the same,
            // and so are not sent again.
            self.end_session();
            self.outbox.drain(..).for_each(|parcel| parcel.receipt.give_up(parcel.refusal()));
        }
        while let Some(parcel) = self.outbox.pop_front_if(|parcel| parcel.since <= time) {
            parcel.receipt.give_up(parcel.refusal());
        }
        self.queries.extract_if(.., |_, open| open.since <= time).for_each(|(_, open)| _ = open.reply.send(Err(why())));
        for (_, proxied) in self.consumers.extract_if(.., |_, one| one.asked.is_some_and(|since| since <= time)) {
            proxied.refuse(why());
            self.session
                .as_ref()
                .inspect(|(line, session)| line.send(*session, RequestKind::Cancel(proxied.consumer.id)));
        }
    }

    fn needs_watching(&self) -> bool {
        let lost = self.session.is_none() && matches!(self.location, Location::At { .. }) && !self.is_unused();
        lost || !self.outbox.is_empty()
            || !self.queries.is_empty()
            || self.consumers.last_key_value().is_some_and(|(_, newest)| newest.asked.is_some())
    }

    fn watch(&mut self, queue: &Arc<Queue>) {
        if !self.is_watched
            && self.needs_watching()
            && let Some(services) = queue.services.upgrade()
        {
            self.is_watched = true;
            let queue = queue.clone();
            services.runtime().spawn(async move {
                tokio::time::sleep(RETRY).await;
                let mut state = queue.state.lock();
                let Some(proxy) = Proxy::of(&mut state.serving) else { return };
                proxy.is_watched = false;
                if let Some(long_ago) = Instant::now().checked_sub(queue.leader_timeout() + proxy.transfer_time()) {
                    proxy.give_up(long_ago, || queue.leaderless());
                }
                proxy.send_or_expire(&queue);
            });
        }
    }
}

impl QueueProxy for Proxy {
    fn publish(&mut self, queue: &Arc<Queue>, entries: Vec<Entries>, numbers: Vec<u32>, receipt: Arc<Receipt>) {
        receipt.expect(entries.iter().map(Entries::size).sum());
        self.send(RequestKind::Publish(entries.clone()));
        self.outbox.push_back(Parcel { queue: queue.clone(), entries, numbers, receipt, since: Instant::now() });
        self.send_or_expire(queue);
    }

    fn settle(&mut self, settlements: Vec<(InFlight, Settlement)>) {
        let current = |held: &InFlight| self.session.as_ref().is_some_and(|(_, session)| *session == held.epoch);
        let named = |(held, settlement): (InFlight, Settlement)| {
            (held.consumer.map(|consumer| consumer.id), held.span, settlement)
        };
        let settlements: Vec<_> = settlements.into_iter().filter(|(held, _)| current(held)).map(named).collect();
        // A channel that closes hands a scattered backlog over faster than a link carries it away.
        match settlements.get(MANY_SPANS) {
            Some(&(.., settlement)) if settlements.iter().all(|one| one.2 == settlement) => {
                let rows = settlements.iter().map(|(key, span, _)| {
                    let [lane, start, count, bytes] = span.to_row();
                    [key.map_or(0, |key| key + 1), lane, start, count, bytes]
                });
                self.send(RequestKind::SettlePacked(settlement, rows.collect::<Rows<5>>().into_bytes().into()));
            }
            _ => self.send(RequestKind::Settle(settlements)),
        }
    }

    fn annotate(&mut self, held: &InFlight, map: Bytes) {
        if self.session.as_ref().is_some_and(|(_, session)| *session == held.epoch) {
            self.send(RequestKind::Annotate(held.span.clone(), map));
        }
    }

    fn close(&mut self, queue: &Queue, if_empty: bool) {
        self.end_session();
        self.location = Location::Unknown;
        self.outbox.drain(..).for_each(|parcel| parcel.receipt.answer(parcel.refusal().filter(|_| if_empty)));
        self.give_up(Instant::now(), || queue.resource().not_found());
        std::mem::take(&mut self.consumers).into_values().for_each(ProxiedConsumer::cancel);
    }

    fn consume(&mut self, queue: &Arc<Queue>, consumer: Arc<Consumer>) {
        let proxied = ProxiedConsumer::new(consumer, Some(Instant::now()));
        self.send(proxied.subscription());
        self.consumers.insert(proxied.consumer.id, proxied);
        self.send_or_expire(queue);
    }

    fn consumers(&self) -> Vec<(&Arc<Consumer>, bool)> {
        self.consumers.values().map(|proxied| (&proxied.consumer, proxied.active)).collect()
    }

    fn resume(&mut self, key: ConsumerKey) {
        self.consumers.entry(key).and_modify(|proxied| proxied.lacks_credit = false);
        self.pass_on(key);
    }

    fn pause(&mut self, key: ConsumerKey) {
        if let Some(proxied) = self.consumers.get_mut(&key) {
            proxied.paused = true;
            proxied.stop_waiting();
            self.send(RequestKind::Pause(key));
        }
    }

    fn set_flow(&mut self, key: ConsumerKey, flow: Flow) {
        if let Some(credit) = self.consumers.get_mut(&key).and_then(|proxied| proxied.link_credit.as_mut()) {
            credit.flow = flow;
            self.send(RequestKind::Flow(key, flow));
        }
    }

    fn step_down(&mut self, key: ConsumerKey) {
        self.send(RequestKind::StepDown(key));
    }

    fn cancel(&mut self, key: ConsumerKey) {
        let Some(mut proxied) = self.consumers.remove(&key) else { return };
        proxied.stop_waiting();
        self.send(RequestKind::Pause(key));
        self.send(RequestKind::Settle(
            proxied.waiting.into_iter().map(|one| (Some(key), one.span, Settlement::Unseen)).collect(),
        ));
        self.send(RequestKind::Cancel(key));
    }

    fn ask(&mut self, queue: &Arc<Queue>, query: Query) -> Reply {
        let (serial, (reply, response)) = (serial(), oneshot::channel());
        self.send(RequestKind::Query(serial, query.clone()));
        self.queries.insert(serial, OpenQuery { query, reply, since: Instant::now() });
        self.send_or_expire(queue);
        response
    }

    fn has_kept_waiting(&self, time: Duration) -> bool {
        let oldest = self.withheld.first().map(|(parcel, _)| parcel).or(self.outbox.front());
        oldest.is_some_and(|parcel| parcel.since.elapsed() >= time)
    }
}

impl Queue {
    /// How long a request waits for this queue to have a leader and a majority.
    pub(super) fn leader_timeout(&self) -> Duration {
        self.services.upgrade().map_or(LEADER_TIMEOUT, |services| services.extended(LEADER_TIMEOUT))
    }

    /// Tells the proxy where the queue is served now.
    pub fn redirect(self: &Arc<Self>, location: Location) {
        let mut state = self.state.lock();
        let open = state.is_open();
        if let Some(proxy) = Proxy::of(&mut state.serving).filter(|proxy| open && proxy.location != location) {
            // Answers may still be on their way from a leader that is handing over.
            if location != Location::Unknown {
                proxy.end_session();
            }
            proxy.location = location;
            proxy.send_or_expire(self);
        }
    }

    pub(super) fn handle_event(self: &Arc<Self>, session: ProxySessionId, event: EventKind) {
        let mut state = self.state.lock();
        let is_current = |proxy: &&mut Proxy| proxy.session.as_ref().is_some_and(|(_, own)| *own == session);
        let Some(proxy) = Proxy::of(&mut state.serving).filter(is_current) else { return };
        match event {
            EventKind::Published(refused) => proxy.outbox.pop_front().into_iter().for_each(|one| one.answer(&refused)),
            EventKind::Withheld(refused) => proxy.withhold(refused),
            EventKind::Released => proxy.release(),
            EventKind::Admitted(key, admission) => proxy.admitted(key, admission),
            EventKind::Active(active) => proxy.set_active(active),
            EventKind::ActiveInGroup(key, is_active) => {
                proxy.consumers.entry(key).and_modify(|proxied| proxied.set_active(is_active));
            }
            EventKind::Answered(key, available) => {
                proxy.consumers.entry(key).and_modify(|proxied| proxied.answer = Some(available));
                proxy.pass_on(key);
            }
            EventKind::Deliver(key, mut delivery) => {
                delivery.epoch = session;
                proxy.deliver(key, delivery);
            }
            EventKind::Response(serial, answer) => proxy.answered(serial, session, answer),
            EventKind::Ended => {
                let broken = proxy.session.as_ref().is_some_and(|(line, _)| line.requests.is_closed());
                proxy.end_session();
                if broken && matches!(proxy.location, Location::At { replicated: false, .. }) {
                    proxy.outbox.drain(..).for_each(|parcel| parcel.receipt.give_up(parcel.refusal()));
                }
                // Not at once: the queue has just said that it is not there.
                proxy.watch(self);
            }
        }
    }
}
