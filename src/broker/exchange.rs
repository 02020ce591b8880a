//! An exchange: how it is declared, its routes and its traffic.

use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::incoming::{Incoming, Sender};
use super::policy::{ALTERNATE, Effective};
use super::{Envelope, Queue, TRACE_EXCHANGE, delay};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::journal::Id;
use crate::message::{Format, Millis, Properties, Table, Value};
use crate::metrics::{Reading, Readings, Stat, Traffic};
use crate::queue::{QueueSpec, QueueType, same_argument, same_flag};
use crate::routing::{self, Destination, FEDERATION_UPSTREAM, Plugin, PluginSpec, Query, Router, text_argument};

pub const EVENT_EXCHANGE: &str = "amq.rabbitmq.event";
/// It is on for as long as that exchange exists.
pub const EVENT_PLUGIN: &str = "event_exchange";

/// An exchange as it is declared.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ExchangeSpec {
    pub name: String,
    pub kind: String,
    pub durable: bool,
    pub auto_delete: bool,
    pub internal: bool,
    pub arguments: Table,
}

/// Where a binding leads.
#[derive(Clone)]
pub enum Target {
    Queue(Arc<Queue>),
    Exchange(Arc<Exchange>),
}

pub struct Exchange {
    pub(super) id: Id,
    pub spec: ExchangeSpec,
    pub(super) sender: Arc<Sender>,
    pub(super) routes: RwLock<Routes>,
    pub(super) traffic: Traffic,
    pub(super) incoming: Mutex<Incoming>,
    /// Once anybody has watched its bindings.
    pub(super) rebound: OnceLock<watch::Sender<()>>,
}

pub(super) struct Routes {
    pub router: Box<dyn Router<Target>>,
    /// How many the router has.
    pub bindings: usize,
    /// The exchange for messages that match no binding.
    pub alternate: Option<String>,
    /// Where messages with a delay go first.
    pub delay_queue: Option<String>,
    policy: Option<Box<Effective>>,
}

impl Routes {
    /// Gives `ask` what to ask the router about a message: once for each key that counts.
    #[inline]
    pub fn each_query<E>(
        &self,
        envelope: &Envelope<'_>,
        mut ask: impl FnMut(&Query<'_>) -> Result<(), E>,
    ) -> Result<(), E> {
        let (mut headers, mut properties, converted) =
            (envelope.headers, envelope.message.properties, self.converted(envelope));
        if let Some(converted) = &converted {
            (headers, properties) =
                (Properties::decode(converted).and_then(|all| all.headers).unwrap_or_default(), converted);
        }
        let mut keys = envelope.routing_keys().take(if self.router.reads_every_key() { usize::MAX } else { 1 });
        keys.try_for_each(|key| ask(&Query { key, headers, properties }))
    }

    /// Routers know only AMQP 0-9-1's properties, and most read none.
    #[inline]
    fn converted(&self, Envelope { message, .. }: &Envelope<'_>) -> Option<Vec<u8>> {
        (message.format == Format::Amqp10 && !self.router.follows_key()).then(|| message.routing_properties())
    }
}

impl ExchangeSpec {
    pub fn for_events() -> Self {
        Self { name: EVENT_EXCHANGE.into(), kind: "topic".into(), durable: true, internal: true, ..Self::default() }
    }

    /// The exchanges that every vhost has.
    pub fn built_in() -> impl Iterator<Item = Self> {
        [
            ("", "direct"),
            ("amq.direct", "direct"),
            ("amq.fanout", "fanout"),
            ("amq.topic", "topic"),
            ("amq.headers", "headers"),
            ("amq.match", "headers"),
            (TRACE_EXCHANGE, "topic"),
        ]
        .into_iter()
        .map(|(name, kind)| {
            let internal = name == TRACE_EXCHANGE;
            Self { name: name.into(), kind: kind.into(), durable: true, internal, ..Self::default() }
        })
    }

    /// Checks the type and the arguments. `plugin` is the one named after the type.
    pub(super) fn routes(&self, of: Resource<'_>, plugin: Option<Arc<Plugin>>) -> Result<Routes, Exception> {
        self.check_delay(of)?;
        let (router, alternate) = (
            routing::for_exchange(self.routes_as(), &self.arguments, of, plugin)?,
            text_argument(of, &self.arguments, ALTERNATE)?,
        );
        Ok(Routes { router, bindings: 0, alternate, delay_queue: self.delay_queue_name(), policy: None })
    }

    /// The same, but for whether a plugin is installed.
    pub(super) fn check(&self, of: Resource<'_>) -> Result<(), Exception> {
        match PluginSpec::may_be_named(self.routes_as()) {
            true => self.check_delay(of).and(text_argument(of, &self.arguments, ALTERNATE).map(drop)),
            false => self.routes(of, None).map(drop),
        }
    }

    pub fn check_equivalent(&self, current: &Self, of: Resource<'_>) -> Result<(), Exception> {
        same_flag(of, "type", &self.kind, &current.kind)?;
        same_flag(of, "durable", self.durable, current.durable)?;
        same_flag(of, "auto_delete", self.auto_delete, current.auto_delete)?;
        same_flag(of, "internal", self.internal, current.internal)?;
        same_flag(of, delay::TYPE_ARGUMENT, self.routes_as(), current.routes_as())?;
        if self.kind == FEDERATION_UPSTREAM {
            same_argument(of, routing::MAX_HOPS, &self.arguments, &current.arguments)?;
        }
        same_argument(of, ALTERNATE, &self.arguments, &current.arguments)
    }
}

impl Exchange {
    pub(super) fn new(id: Id, spec: ExchangeSpec, routes: Routes) -> Arc<Self> {
        Arc::new(Self {
            id,
            sender: Arc::new(Sender { id, name: spec.name.clone() }),
            spec,
            routes: RwLock::new(routes),
            traffic: Traffic::default(),
            incoming: Mutex::default(),
            rebound: OnceLock::new(),
        })
    }

    /// It changes with the bindings that start here.
    pub fn watch_bindings(&self) -> watch::Receiver<()> {
        self.rebound.get_or_init(watch::Sender::default).subscribe()
    }

    /// `Publish` is what came in and `Routed` what reached queues. `DropUnroutable` counts only what clients sent here.
    pub fn traffic(&self, now: Millis) -> Readings {
        self.traffic.read(now)
    }

    /// About when a message that was sent here last reached no queue.
    pub fn last_unroutable(&self, now: Millis) -> Option<Millis> {
        self.traffic.last_added(Stat::DropUnroutable, now)
    }

    /// What has come from each other exchange, by its name.
    pub fn incoming(&self, now: Millis) -> Vec<(String, Reading)> {
        self.incoming.lock().read(now)
    }

    /// Takes up the policy that now applies. The exchange's own argument wins over it.
    pub(super) fn follow(&self, policy: Option<Box<Effective>>) {
        let policy = policy.filter(|_| !self.is_default());
        let mut routes = self.routes.write();
        if self.spec.arguments.get(ALTERNATE).is_none() {
            routes.alternate = policy.as_ref().and_then(|policy| policy.alternate_exchange());
        }
        routes.policy = policy;
    }

    pub fn policy(&self) -> Effective {
        self.routes.read().policy.as_deref().cloned().unwrap_or_default()
    }

    pub fn is_default(&self) -> bool {
        self.spec.name.is_empty()
    }
}

impl routing::Named for Target {
    fn destination(&self) -> Destination {
        match self {
            Self::Queue(queue) => Destination::Queue(queue.spec.name.clone()),
            Self::Exchange(exchange) => Destination::Exchange(exchange.spec.name.clone()),
        }
    }
}

impl Target {
    pub fn id(&self) -> Id {
        match self {
            Self::Queue(queue) => queue.id,
            Self::Exchange(exchange) => exchange.id,
        }
    }

    pub(super) fn is_stored(&self) -> bool {
        match self {
            Self::Queue(queue) => queue.spec.is_stored(),
            Self::Exchange(exchange) => exchange.spec.durable,
        }
    }
}

impl ExchangeSpec {
    /// The type that decides where its messages go.
    pub fn routes_as(&self) -> &str {
        let inner = || self.arguments.get(delay::TYPE_ARGUMENT).and_then(Value::as_str);
        if self.kind == delay::KIND { inner().unwrap_or(delay::KIND) } else { &self.kind }
    }

    /// `None` unless it is a delayed exchange.
    pub fn delay_queue_name(&self) -> Option<String> {
        (self.kind == delay::KIND).then(|| format!("{}{}", delay::QUEUE_PREFIX, self.name))
    }

    pub(super) fn delay_queue(&self) -> Option<QueueSpec> {
        let kind = if self.durable { QueueType::Quorum } else { QueueType::Classic };
        let arguments = [("x-queue-type", kind.name().into())].into_iter().collect();
        Some(QueueSpec { name: self.delay_queue_name()?, durable: self.durable, arguments, ..QueueSpec::default() })
    }

    fn check_delay(&self, of: Resource<'_>) -> Result<(), Exception> {
        const LONGEST: usize = 255 - delay::QUEUE_PREFIX.len();
        if self.routes_as() == delay::KIND {
            return Err(
                of.invalid_argument(delay::TYPE_ARGUMENT, "it must name the exchange type to route by, such as direct")
            );
        } else if self.kind == delay::KIND && self.name.len() > LONGEST {
            return Err(ReplyCode::PreconditionFailed
                .because(format_args!("the name of a delayed exchange has at most {LONGEST} bytes")));
        }
        Ok(())
    }
}
