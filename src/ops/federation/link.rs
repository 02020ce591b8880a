//! One link: a shovel from the upstream's queue, and for an exchange a task that sends its bindings there.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bindings::{Binder, lacks_exchange_type};
use super::headers;
use super::plan::{LinkKey, LinkSpec, Member};
use super::record::QueueRecord;
use crate::broker::{Exchange, Queue, Target};
use crate::message::Value;
use crate::ops::shovel::{self, Connector, End, ForLink, Kind, Settings, Shovel, State, Status, Uri};
use crate::routing::Downstream;

/// How often all bindings are sent again.
const REPAIR_EVERY: Duration = Duration::from_secs(90);
/// The connection for bindings closes once none has changed for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(5);
/// The least and the most time between two uses of a queue that expires. A policy may change how soon it does.
const USE_EVERY: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(60)];
/// For a record that is written as the link ends, which a cluster without a majority never answers.
const LAST_WRITE_TIMEOUT: Duration = Duration::from_secs(2);
/// With a suffix, the name of an exchange's queue is that of its internal exchange.
const MAX_QUEUE_NAME: usize = 253;

pub struct Link {
    pub key: LinkKey,
    pub spec: LinkSpec,
    shovel: Shovel,
    /// Of an exchange's bindings.
    bindings: watch::Sender<State>,
    here: Downstream,
    use_is_due: Arc<Notify>,
    /// Whether it may have declared its queue upstream since it last recorded that.
    owes_record: AtomicBool,
}

/// The part of a link that connects and moves messages. `policy` is empty if there is none.
pub(super) fn new_shovel(key: &LinkKey, member: &Member, policy: &str) -> Shovel {
    let connection_name = match policy {
        "" => format!("Federation link (upstream: {})", key.upstream),
        policy => format!("Federation link (upstream: {}, policy: {policy})", key.upstream),
    };
    let mut parameter = member.spec.clone();
    (parameter.name, parameter.value) = (key.to_string(), serde_json::Value::Null);
    let kind = Kind::Link { connection_name, trusts_user_id: member.upstream.trusts_user_id };
    Shovel::new(kind, key.vhost.clone(), parameter)
}

impl Link {
    pub fn new(key: LinkKey, spec: LinkSpec) -> Self {
        let upstream = &spec.member.upstream;
        Self {
            shovel: new_shovel(&key, &spec.member, &spec.policy),
            bindings: watch::Sender::new(if let Target::Queue(_) = spec.target {
                State::Running
            } else {
                State::Starting
            }),
            here: Downstream { cluster: spec.cluster.clone(), vhost: key.vhost.clone(), max_hops: upstream.max_hops },
            use_is_due: Arc::default(),
            owes_record: AtomicBool::new(false),
            key,
            spec,
        }
    }

    /// It is running only once its bindings are upstream.
    pub fn status(&self) -> Status {
        let status = self.shovel.status.lock().clone();
        if status.state == State::Running { Status { state: self.bindings.borrow().clone(), ..status } } else { status }
    }

    /// Resolves once an exchange's messages go to its queue upstream.
    pub(super) async fn await_bindings(&self) {
        _ = self.bindings.subscribe().wait_for(|state| *state == State::Running).await;
    }

    fn source_queue(&self, uri: &Uri) -> String {
        self.key.source_queue(&self.spec.cluster, &uri.vhost)
    }

    pub fn consumer_tag(&self) -> String {
        let given = self.spec.member.upstream.consumer_tag.clone();
        let tag = given.unwrap_or_else(|| format!("federation-link-{}", self.key.upstream));
        // That leaves room for the number of a later consumer.
        tag[..tag.floor_char_boundary(230)].into()
    }

    fn settings(self: &Arc<Self>) -> Settings {
        let (upstream, link) = (&self.spec.member.upstream, self.clone());
        let mut source = End::new(upstream.uris.clone());
        source.queue = upstream.uris.first().map(|uri| self.source_queue(uri));
        let mut destination = End::new(vec![Uri { vhost: self.key.vhost.clone(), ..Uri::default() }]);
        destination.predeclared = true;
        let mut settings = Settings::between(source, destination);
        let mut demand = None;
        match &self.spec.target {
            Target::Exchange(_) => {
                settings.source.queue_arguments = upstream.queue_arguments.clone();
                settings.destination.exchange = Some(self.key.name.clone());
            }
            Target::Queue(queue) => {
                let Settings { source, destination, consumer_arguments, .. } = &mut settings;
                (source.durable, source.auto_delete) = (queue.spec.durable, queue.spec.auto_delete);
                (source.queue_arguments, destination.queue) = (queue.arguments(), Some(self.key.name.clone()));
                // So the upstream's own consumers come first.
                consumer_arguments.insert("x-priority", Value::I64(-1));
                // A cancel would delete an auto-delete queue there, with its messages.
                demand = (!queue.spec.auto_delete).then(|| queue.watch_demand());
            }
        }
        let new_intake = Box::new(move |uri: &Uri, cluster: Option<&str>| {
            link.owes_record.store(true, SeqCst);
            let (key, trusts_user_id) = (&link.key, link.spec.member.upstream.trusts_user_id);
            match link.spec.target {
                Target::Exchange(_) => headers::exchange_intake(key, link.here.clone(), trusts_user_id, (uri, cluster)),
                Target::Queue(_) => headers::queue_intake(key, trusts_user_id, uri),
            }
        });
        Settings {
            ack_mode: upstream.ack_mode,
            prefetch: upstream.prefetch,
            reconnect_delay: upstream.reconnect_delay,
            link: Some(ForLink {
                consumer_tag: self.consumer_tag(),
                demand,
                use_is_due: self.use_is_due.clone(),
                new_intake,
            }),
            ..settings
        }
    }

    /// Returns once it has been stopped, and has closed its connections.
    pub async fn run(self: &Arc<Self>, connector: &Connector, stop: &CancellationToken) {
        let (settings, tasks) = (self.settings(), TaskTracker::new());
        let alongside = async {
            match &self.spec.target {
                Target::Exchange(exchange) => self.keep_bound(exchange, connector, &tasks).await,
                Target::Queue(queue) => self.keep_in_use(queue).await,
            }
        };
        let work = async {
            if let Target::Queue(queue) = &self.spec.target {
                self.await_first_consumer(queue, stop).await;
            }
            shovel::move_messages(connector, (&self.shovel, &settings), &tasks, stop).await;
        };
        if let Err(reason) = self.check(&settings) {
            return self.shovel.enter(State::Terminated(reason));
        }
        tokio::select! {
            () = work => {}
            never = alongside => match never {},
        }
        tasks.close();
        tasks.wait().await;
        if self.owes_record.load(SeqCst) {
            _ = timeout(LAST_WRITE_TIMEOUT, self.record_queue(connector)).await;
        }
    }

    /// Runs it without sending any binding.
    pub(super) async fn drain(self: &Arc<Self>, connector: &Connector, tasks: &TaskTracker, stop: &CancellationToken) {
        shovel::move_messages(connector, (&self.shovel, &self.settings()), tasks, stop).await;
    }

    fn check(&self, settings: &Settings) -> Result<(), String> {
        let (queue, uris) = (settings.source.queue.as_deref().unwrap_or_default(), &settings.source.uris);
        let is_itself =
            |uri: &Uri| uri.host.is_none() && uri.vhost == self.key.vhost && self.key.name == self.key.name_there;
        match self.spec.target {
            _ if uris.iter().any(is_itself) => Err(format!("the {} would be its own upstream", self.key.kind)),
            Target::Exchange(_) if queue.len() > MAX_QUEUE_NAME => {
                Err(format!("the name of its queue upstream would have more than {MAX_QUEUE_NAME} bytes"))
            }
            Target::Exchange(_) if uris.iter().any(|uri| self.source_queue(uri) != queue) => {
                Err("either all of the upstream's URIs must name this vhost, or none".into())
            }
            _ => Ok(()),
        }
    }

    /// An auto-delete queue's link consumes without a pause, so it starts only with the first consumer here.
    async fn await_first_consumer(&self, queue: &Arc<Queue>, stop: &CancellationToken) {
        if queue.spec.auto_delete {
            let mut demand = queue.watch_demand();
            stop.run_until_cancelled(async { demand.wait_for(|&is_wanted| is_wanted).await.is_ok() }).await;
        }
    }

    /// Busy consumers keep the queue here from expiring, so they must do that upstream too, where their messages wait.
    async fn keep_in_use(&self, queue: &Queue) -> Infallible {
        let [least, most] = USE_EVERY;
        loop {
            sleep(queue.expires().map_or(most, |time| Duration::from_millis(time / 4).clamp(least, most))).await;
            if queue.expires().is_some() && queue.counts().consumers > 0 {
                self.use_is_due.notify_one();
            }
        }
    }

    pub(super) async fn connect<'a>(
        &'a self,
        connector: &Connector,
        tasks: &TaskTracker,
        is_plain: bool,
    ) -> Result<Binder<'a>> {
        let (uris, current) = (&self.spec.member.upstream.uris, self.shovel.status.lock().uris[0].clone());
        let uri = uris.iter().find(|uri| uri.to_string() == current).or(uris.first()).context("it has no URI")?;
        let binder = Binder::connect(connector, tasks, (&self.shovel, uri), &self.key, &self.here).await?;
        Ok(Binder { is_plain, ..binder })
    }

    /// The shovel declares the queue, so this starts anew whenever that has connected.
    async fn keep_bound(&self, exchange: &Exchange, connector: &Connector, tasks: &TaskTracker) -> Infallible {
        let (mut is_moving, mut is_plain) = (self.shovel.is_moving.subscribe(), false);
        let until =
            async |is_moving: &mut watch::Receiver<bool>, wanted| _ = is_moving.wait_for(|&now| now == wanted).await;
        loop {
            until(&mut is_moving, true).await;
            let mut binder = None;
            let failure = tokio::select! {
                Err(error) = self.follow(exchange, (connector, tasks), is_plain, &mut binder) => Some(error),
                () = until(&mut is_moving, false) => None,
            };
            if let Some(binder) = binder {
                binder.close().await;
            }
            match failure {
                Some(error) if !is_plain && lacks_exchange_type(&error) => is_plain = true,
                Some(error) => {
                    self.note_failure(format!("cannot send the bindings upstream: {error:#}"));
                    sleep(self.spec.member.upstream.reconnect_delay).await;
                }
                None => {
                    self.bindings.send_replace(State::Starting);
                    is_plain = false;
                }
            }
        }
    }

    fn note_failure(&self, reason: String) {
        let (link, vhost, state) = (self.key.to_string(), &self.key.vhost, State::Terminated(reason.clone()));
        if self.bindings.send_replace(state.clone()) != state {
            tracing::warn!(link, vhost, reason, "a federation link has failed");
        }
    }

    async fn follow<'a>(
        &'a self,
        exchange: &Exchange,
        (connector, tasks): (&Connector, &TaskTracker),
        is_plain: bool,
        slot: &mut Option<Binder<'a>>,
    ) -> Result<Infallible> {
        let (mut changes, wanted) = (exchange.watch_bindings(), || connector.broker.bindings(exchange));
        self.record_queue(connector).await?;
        let binder = slot.insert(self.connect(connector, tasks, is_plain).await?);
        let mut bound = binder.rebuild(&exchange.spec, &wanted()).await?;
        // To declare it anew would drop the messages that wait in it.
        if let Some(reason) = binder.compare_queue(&self.spec.member.upstream.queue_arguments).await? {
            let (link, vhost) = (self.key.to_string(), &self.key.vhost);
            tracing::warn!(link, vhost, reason, "a link's queue upstream keeps its old settings until it is deleted");
        }
        self.bindings.send_replace(State::Running);
        let mut repair_at = Instant::now() + REPAIR_EVERY;
        loop {
            let is_connected = slot.is_some();
            let changed =
                shovel::keeping_alive(slot.as_mut().map(|binder| &mut binder.client.socket), changes.changed());
            let is_idle = tokio::select! {
                _ = changed => false,
                () = sleep_until(repair_at) => false,
                () = sleep(IDLE_TIMEOUT), if is_connected => true,
            };
            if let Some(binder) = slot.take_if(|_| is_idle) {
                binder.close().await;
                continue;
            }
            let binder = match slot {
                Some(binder) => binder,
                None => slot.insert(self.connect(connector, tasks, is_plain).await?),
            };
            let began = Instant::now();
            if began < repair_at {
                binder.update(&mut bound, &wanted()).await?;
                // Each update looks at every binding, so a storm of changes must not keep it busy.
                sleep(began.elapsed().min(IDLE_TIMEOUT)).await;
            } else {
                self.record_queue(connector).await?;
                binder.repair(&mut bound, &exchange.spec, &wanted()).await?;
                repair_at = Instant::now() + REPAIR_EVERY;
            }
        }
    }

    /// Makes sure that its queue upstream is deleted some day, even if this node is not there to see the link end.
    async fn record_queue(&self, connector: &Connector) -> Result<()> {
        if let Some(place) = self.upstream_queue() {
            QueueRecord::new(&self.key, &self.spec, place).store(&connector.broker).await?;
        }
        self.owes_record.store(false, SeqCst);
        Ok(())
    }

    /// The URI and the name of the queue that it has made upstream, if that is to go with it.
    fn upstream_queue(&self) -> Option<(String, String)> {
        self.spec
            .upstream_queue(&self.key)
            .filter(|(_, name)| !self.spec.member.upstream.keeps_queue && name.len() <= MAX_QUEUE_NAME)
    }
}
