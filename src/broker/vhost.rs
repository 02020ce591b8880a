//! A vhost's exchanges and queues, and a message's way through them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use dashmap::DashMap;
use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};

use super::exchange::{Exchange, Target};
use super::policy::{Policies, PolicyProgress};
use super::record::Sessions;
use super::retained::Retained;
use super::trace::Tracer;
use super::{Envelope, Queue, QueueSpec, QueueType, TraceFilter, Watch, delay};
use crate::auth::Grant;
use crate::exception::{Exception, Resource};
use crate::journal::Id;
use crate::metrics::ClientTraffic;
use crate::routing::Failed;

/// The pseudo-queue of direct reply-to. Each of its consumers has a hidden queue, named this and a suffix.
pub const REPLY_TO: &str = "amq.rabbitmq.reply-to";

pub type Registry<T> = DashMap<String, Arc<T>, foldhash::fast::RandomState>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct VhostSpec {
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    /// For durable, shared queues that are declared without `x-queue-type`.
    pub default_queue_type: QueueType,
    pub max_connections: Option<u64>,
    pub max_queues: Option<u64>,
    /// Only a reset removes it while this is set.
    pub protected_from_deletion: bool,
}

impl VhostSpec {
    /// Gives a queue the default type, unless it names one or cannot have that one.
    pub fn apply_default_type(&self, spec: &mut QueueSpec) {
        let suits = spec.is_stored() && !spec.auto_delete && !spec.server_named;
        if self.default_queue_type != QueueType::Classic && suits && spec.arguments.get("x-queue-type").is_none() {
            spec.arguments.insert("x-queue-type", self.default_queue_type.name().into());
        }
    }
}

pub struct Vhost {
    pub name: String,
    pub(super) exchanges: Registry<Exchange>,
    pub(super) queues: Registry<Queue>,
    pub(super) reply_queues: Registry<Queue>,
    pub(super) spec: RwLock<Arc<VhostSpec>>,
    pub(super) policies: RwLock<Arc<Policies>>,
    pub(super) policy_progress: PolicyProgress,
    /// By user, and by user and then exchange.
    pub grants: Registry<Grant>,
    pub(super) topic_grants: Registry<Registry<Grant>>,
    pub tracer: Arc<Tracer>,
    /// What clients that have gone did here.
    pub past_traffic: Mutex<ClientTraffic>,
    /// The bytes that the node received from them, and sent to them.
    pub past_bytes: Mutex<(u64, u64)>,
    /// These two are MQTT's.
    pub sessions: Sessions,
    pub retained: Arc<Retained>,
}

/// An exchange on the way of a batch's messages, and what became of them there.
pub(super) struct Hop {
    pub exchange: Arc<Exchange>,
    /// The hop before, unless they were published here.
    pub from: Option<usize>,
    pub entered: u64,
    pub routed: u64,
    pub unroutable: u64,
}

impl Hop {
    pub fn new(exchange: Arc<Exchange>, from: Option<usize>) -> Self {
        Self { exchange, from, entered: 0, routed: 0, unroutable: 0 }
    }
}

/// The exchanges that a message has yet to pass. Each is added once: bindings and alternate exchanges may form
/// cycles, and each of thousands of CC keys may match every binding again.
struct Onward {
    first: Id,
    /// Most messages pass one exchange, and need no set.
    seen: Option<foldhash::HashSet<Id>>,
    hops: Vec<Hop>,
}

impl Onward {
    fn add(&mut self, exchange: &Arc<Exchange>, from: usize) {
        if exchange.id != self.first && self.seen.get_or_insert_default().insert(exchange.id) {
            self.hops.push(Hop::new(exchange.clone(), Some(from)));
        }
    }
}

impl Vhost {
    pub(super) fn new(name: String, retained: Arc<Retained>) -> Self {
        Self {
            policies: RwLock::new(Policies::new(name.clone()).into()),
            name,
            exchanges: Registry::default(),
            queues: Registry::default(),
            reply_queues: Registry::default(),
            spec: RwLock::default(),
            policy_progress: PolicyProgress::default(),
            grants: Registry::default(),
            topic_grants: Registry::default(),
            tracer: Arc::default(),
            past_bytes: Mutex::default(),
            past_traffic: Mutex::default(),
            sessions: Sessions::default(),
            retained,
        }
    }

    /// Turns the firehose on or off, on this node and until it stops.
    pub fn set_tracing(&self, on: bool) {
        self.tracer.firehose.store(on, Relaxed);
    }

    #[inline]
    pub fn is_tracing(&self) -> bool {
        self.tracer.firehose.load(Relaxed)
    }

    pub fn watch(&self, filter: TraceFilter) -> Result<Watch, Exception> {
        self.tracer.watch(filter)
    }

    pub fn spec(&self) -> Arc<VhostSpec> {
        self.spec.read().clone()
    }

    /// Whether the user has any permissions here.
    pub fn admits(&self, user: &str) -> bool {
        self.grants.contains_key(user)
    }

    /// As [`VhostSpec::apply_default_type`], unless the queue exists as a classic one.
    pub fn apply_default_type(&self, spec: &mut QueueSpec) {
        if find(&self.queues, &spec.name).is_none_or(|queue| queue.kind != QueueType::Classic) {
            self.spec().apply_default_type(spec);
        }
    }

    /// What the policies give an exchange of that name, whether or not there is one.
    pub fn exchange_policy(&self, name: &str) -> Option<Box<super::Effective>> {
        self.policies().effective(name, None)
    }

    pub(super) fn policies(&self) -> Arc<Policies> {
        self.policies.read().clone()
    }

    pub(super) fn edit_policies(&self, edit: impl FnOnce(&mut Policies)) {
        edit(Arc::make_mut(&mut self.policies.write()));
    }

    fn all_grants(&self) -> impl Iterator<Item = Arc<Grant>> {
        all(&self.grants).into_iter().chain(all(&self.topic_grants).into_iter().flat_map(|grants| all(&grants)))
    }

    /// Logs each stored pattern that cannot be compiled, once.
    pub fn report_bad_patterns(&self) {
        self.policies().check_patterns();
        self.all_grants().for_each(|grant| grant.report_bad_pattern());
    }

    /// A sentence for each policy whose pattern has failed on this node.
    pub fn policy_failures(&self) -> Vec<String> {
        self.policies().failures()
    }

    /// The same for permissions and topic permissions.
    pub fn permission_failures(&self) -> Vec<String> {
        self.all_grants().filter_map(|grant| grant.failure()).collect()
    }

    pub fn exchange(&self, name: &str) -> Result<Arc<Exchange>, Exception> {
        find(&self.exchanges, name).ok_or_else(|| Resource::exchange(&self.name, name).not_found())
    }

    pub fn queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        find(&self.queues, name).ok_or_else(|| Resource::queue(&self.name, name).not_found())
    }

    /// A queue of another type counts as missing.
    pub fn stream(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        let stream = self.find_queue(name).filter(|queue| queue.kind == QueueType::Stream);
        stream.ok_or_else(|| Resource { kind: "stream", name, vhost: &self.name }.not_found())
    }

    pub fn find_queue(&self, name: &str) -> Option<Arc<Queue>> {
        find(&self.queues, name)
    }

    pub fn topic_grant(&self, user: &str, exchange: &str) -> Option<Arc<Grant>> {
        find(&*find(&self.topic_grants, user)?, exchange)
    }

    pub fn exchanges(&self) -> Vec<Arc<Exchange>> {
        all(&self.exchanges)
    }

    /// In the order of their creation.
    pub fn queues(&self) -> Vec<Arc<Queue>> {
        let mut queues = all(&self.queues);
        queues.sort_unstable_by_key(|queue| queue.id);
        queues
    }

    /// Visits every queue that the message reaches from `hops[first]`, some perhaps twice, with the hop that led there.
    /// Returns whether any message with the same routing key and no other would reach the same.
    #[inline]
    pub(super) fn route(
        &self,
        (hops, first): (&mut Vec<Hop>, usize),
        envelope: &Envelope<'_>,
        visit: &mut impl FnMut(&Arc<Queue>, usize),
    ) -> Result<bool, Failed> {
        let mut onward = Onward { first: hops[first].exchange.id, seen: None, hops: Vec::new() };
        let mut follows_key = self.step((&hops[first].exchange, first), envelope, visit, &mut onward)?;
        while let Some(hop) = onward.hops.pop() {
            follows_key &= self.step((&hop.exchange, hops.len()), envelope, visit, &mut onward)?;
            hops.push(hop);
        }
        Ok(follows_key)
    }

    /// Whether it is certain that no message to this exchange, with this key if one is given, reaches a queue.
    pub(super) fn routes_nothing(&self, exchange: &str, key: Option<&str>) -> bool {
        if exchange.is_empty() {
            return key.is_some_and(|key| !self.queues.contains_key(key) && !self.reply_queues.contains_key(key));
        }
        find(&self.exchanges, exchange).is_none_or(|exchange| {
            let routes = exchange.routes.read();
            let has_alternate = routes.alternate.as_ref().is_some_and(|name| self.exchanges.contains_key(name));
            routes.bindings == 0 && !has_alternate && routes.delay_queue.is_none()
        })
    }

    /// The default exchange's routing.
    #[inline]
    pub(super) fn visit_named(&self, envelope: &Envelope<'_>, mut visit: impl FnMut(&Arc<Queue>)) {
        for name in envelope.routing_keys().filter_map(|key| str::from_utf8(key).ok()) {
            let queues = if name.starts_with(REPLY_TO) { &self.reply_queues } else { &self.queues };
            queues.get(name).filter(|_| delay::exchange_of(name).is_none()).inspect(|queue| visit(queue));
        }
    }

    fn step(
        &self,
        (exchange, hop): (&Exchange, usize),
        envelope: &Envelope<'_>,
        visit: &mut impl FnMut(&Arc<Queue>, usize),
        onward: &mut Onward,
    ) -> Result<bool, Failed> {
        if exchange.is_default() {
            self.visit_named(envelope, |queue| visit(queue, hop));
            return Ok(true);
        }
        let (routes, mut matched) = (exchange.routes.read(), false);
        if let Some(name) = &routes.delay_queue
            && envelope.message.header(delay::HEADER).and_then(delay::delay).is_some()
        {
            // A cluster may have lost the queue with its nodes. Declaring the exchange again brings it back.
            visit(&*self.queues.get(name).ok_or(Failed)?, hop);
            return Ok(false);
        }
        routes.each_query(envelope, |query| {
            routes.router.route(query, &mut |(_, target)| {
                matched = true;
                match target {
                    Target::Queue(queue) => visit(queue, hop),
                    Target::Exchange(exchange) => onward.add(exchange, hop),
                }
            })
        })?;
        if !matched && let Some(alternate) = &routes.alternate {
            find(&self.exchanges, alternate).inspect(|exchange| onward.add(exchange, hop));
        }
        Ok(routes.router.follows_key() && routes.delay_queue.is_none())
    }
}

/// Clones, so that no shard stays locked while the caller takes other locks.
pub(super) fn find<T>(registry: &Registry<T>, name: &str) -> Option<Arc<T>> {
    registry.get(name).map(|found| found.clone())
}

pub(super) fn all<T>(registry: &Registry<T>) -> Vec<Arc<T>> {
    registry.iter().map(|one| one.clone()).collect()
}
