//! One client's access to one vhost. Every protocol goes through this, so what a client may do is decided here.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use futures_util::FutureExt;
use parking_lot::{Mutex, RwLock};
use tokio::time::Instant;

use super::Connections;
use crate::auth::{Access, BackendKind, Grant, Principal, Question, Topics};
use crate::broker::{
    ALTERNATE, Alteration, Applied, Batch, BindingSpec, Broker, Change, Condition, Counts, Definition, EVENT_EXCHANGE,
    Envelope, Exchange, ExchangeSpec, NewLimits, Outcome, Position, Queue, QueueSpec, SessionId, TRACE_EXCHANGE,
    TraceFilter, Vhost, Watch, check_new_name, check_not_default, delay, generated_name,
};
use crate::events::{Actor, Class, Event};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::{Table, Value};
use crate::routing::Destination;

const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
const IMPERSONATOR: &str = "impersonator";
/// How long a declare waits for a queue that is being deleted, and how often it looks.
const DELETION_TIMEOUT: Duration = Duration::from_secs(15);
const REDECLARE_PAUSE: Duration = Duration::from_millis(5);

pub struct Session {
    pub id: SessionId,
    pub broker: Arc<Broker>,
    pub connections: Arc<Connections>,
    pub vhost: Arc<Vhost>,
    /// `None` for the node's operator, who needs no permissions and may act on any queue.
    user: Option<String>,
    /// `None` for the node's own users too, who are looked up by name. A renewal replaces it.
    principal: Option<RwLock<Arc<Principal>>>,
    asks: bool,
    /// Whatever its user's tags.
    pub may_impersonate: bool,
    closed: AtomicBool,
    client: Option<Box<NamedClient>>,
}

/// A client with an id, which topic permissions can refer to.
struct NamedClient {
    id: String,
    /// The last grant that did so, and what it means for this client.
    topics: Mutex<Option<(Arc<Grant>, Arc<Grant>)>>,
}

impl Session {
    pub async fn open(
        connections: &Arc<Connections>,
        principal: Arc<Principal>,
        vhost: &str,
    ) -> Result<Self, Exception> {
        let vhost = connections.broker.vhost(vhost).map_err(|missing| ReplyCode::NotAllowed.because(missing.text))?;
        Self::admit(&principal, &vhost).await?;
        let (session, asks) =
            (Self::new(connections, vhost, Some(principal.name().into())), principal.authorized_by.is_asked());
        Ok(Self { principal: (!principal.is_local()).then(|| principal.into()), asks, ..session })
    }

    /// Fails unless the user may enter the vhost.
    pub async fn admit(principal: &Principal, vhost: &Vhost) -> Result<(), Exception> {
        let question = principal.vhost_question(&vhost.name);
        if !principal.has_stored_rights() {
            return principal.fetch(question).await.and_then(|()| principal.check(question));
        }
        if vhost.admits(principal.name()) { principal.check_expiry() } else { Err(question.refused(principal.name())) }
    }

    /// For whoever has shown that they run the node.
    pub fn of_operator(connections: &Arc<Connections>, vhost: &str) -> Result<Self, Exception> {
        Ok(Self::new(connections, connections.broker.vhost(vhost)?, None))
    }

    fn new(connections: &Arc<Connections>, vhost: Arc<Vhost>, user: Option<String>) -> Self {
        Self {
            id: SessionId::unique(),
            broker: connections.broker.clone(),
            connections: connections.clone(),
            vhost,
            user,
            principal: None,
            asks: false,
            may_impersonate: false,
            closed: false.into(),
            client: None,
        }
    }

    pub fn with_client_id(self, id: String) -> Self {
        Self { client: Some(Box::new(NamedClient { id, topics: Mutex::default() })), ..self }
    }

    /// Empty unless it has been given one.
    pub fn client_id(&self) -> &str {
        self.client.as_ref().map_or("", |client| &client.id)
    }

    pub fn user(&self) -> &str {
        self.user.as_deref().unwrap_or_default()
    }

    /// Tells users of different back ends apart.
    pub fn qualified_user(&self) -> String {
        self.backend().qualify(self.user())
    }

    /// Whether the login cannot be made again from the user's name alone.
    pub fn is_external(&self) -> bool {
        self.principal.is_some()
    }

    /// Where the user's rights come from.
    pub fn backend(&self) -> BackendKind {
        self.external().map_or(BackendKind::Internal, |principal| principal.authorized_by)
    }

    /// The login, if another back end than the internal one has had a part in it.
    #[inline]
    pub(super) fn external(&self) -> Option<Arc<Principal>> {
        self.principal.as_ref().map(|principal| principal.read().clone())
    }

    /// The same, if the rights are not those that the node stores.
    fn of_backend(&self) -> Option<Arc<Principal>> {
        self.external().filter(|principal| !principal.has_stored_rights())
    }

    pub(super) fn replace_principal(&self, renewed: Principal) {
        self.principal.iter().for_each(|principal| *principal.write() = Arc::new(renewed.clone()));
    }

    /// Whether [`Self::fetch_rights`] can ever have to wait.
    #[inline]
    pub fn asks(&self) -> bool {
        self.asks
    }

    pub fn is_renewable(&self) -> bool {
        self.external().is_some_and(|principal| principal.is_renewable())
    }

    #[inline]
    pub fn check_expiry(&self) -> Result<(), Exception> {
        self.principal.as_ref().map_or(Ok(()), |principal| principal.read().check_expiry())
    }

    /// Stored permissions may have been cleared since the session was opened.
    pub(super) fn check_admitted(&self) -> Result<(), Exception> {
        match &self.user {
            Some(user) if self.backend() == BackendKind::Internal && !self.vhost.admits(user) => {
                Err(Question::Vhost { vhost: &self.vhost.name, address: None }.refused(user))
            }
            _ => Ok(()),
        }
    }

    /// Stored permissions are looked up each time, so a change holds at once.
    fn check(&self, access: Access, to: Resource<'_>) -> Result<(), Exception> {
        let Some(user) = &self.user else { return Ok(()) };
        let to = to.as_permissions_name_it();
        match self.external() {
            Some(principal) if principal.has_stored_rights() => principal.check_expiry()?,
            Some(principal) => return principal.check(Question::about(access, to)),
            None => {}
        }
        let grant = match self.vhost.grants.get(user) {
            Some(grant) if grant.allows_at_once(access, to.name) => return Ok(()),
            // Cloned, so that the registry is not locked during the match.
            Some(grant) => grant.clone(),
            None => return Err(access.refused(to, user)),
        };
        grant.check(access, to.name, &mut Grant::budget(), || access.refused(to, user))
    }

    async fn fetch(&self, question: Question<'_>) -> Result<(), Exception> {
        let Some(principal) = self.external().filter(|_| self.asks) else { return Ok(()) };
        Box::pin(principal.fetch(question)).await
    }

    /// A check that waits for the back end if it has to.
    async fn ask(&self, access: Access, to: Resource<'_>) -> Result<(), Exception> {
        self.fetch(Question::about(access, to)).await?;
        self.check(access, to)
    }

    pub async fn ask_queue(&self, access: Access, name: &str) -> Result<(), Exception> {
        self.ask(access, Resource::queue(&self.vhost.name, name)).await
    }

    pub async fn ask_exchange(&self, access: Access, name: &str) -> Result<(), Exception> {
        self.ask(access, Resource::exchange(&self.vhost.name, name)).await
    }

    /// Whether the user may bind to that exchange with this key, if it is a topic exchange.
    async fn ask_binding_key(&self, exchange: &str, key: &str) -> Result<(), Exception> {
        let topics = self.vhost.exchange(exchange).ok().and_then(|source| self.topics(Access::Read, &source));
        let Some(topics) = topics else { return Ok(()) };
        self.fetch(self.topic_question(Access::Read, exchange, key)).await?;
        self.check_topic(Access::Read, &topics, exchange.as_bytes(), key)
    }

    pub(super) fn topic_question<'a>(&'a self, access: Access, exchange: &'a str, key: &'a str) -> Question<'a> {
        let client_id = self.client.as_ref().map(|client| client.id.as_str());
        Question::Topic { exchange: Resource::exchange(&self.vhost.name, exchange), access, key, client_id }
    }

    pub fn check_queue(&self, access: Access, name: &str) -> Result<(), Exception> {
        self.check(access, Resource::queue(&self.vhost.name, name))
    }

    fn check_exchange(&self, access: Access, name: &str) -> Result<(), Exception> {
        self.check(access, Resource::exchange(&self.vhost.name, name))
    }

    /// Having something pass its messages on to an exchange is reading the one and writing the other.
    async fn check_onward(&self, of: Resource<'_>, arguments: &Table, key: &str) -> Result<(), Exception> {
        let Some(exchange) = arguments.get(key).and_then(Value::as_str) else { return Ok(()) };
        self.ask(Access::Read, of).await?;
        self.ask_exchange(Access::Write, exchange).await
    }

    /// As in RabbitMQ, `onward` need not allow it if the declare only finds what exists.
    async fn declare(&self, definition: Definition, onward: Result<(), Exception>) -> Result<Applied, Exception> {
        match onward {
            Ok(()) => self.create(definition).await,
            Err(refusal) => self.broker.redeclare(definition).unwrap_or(Err(refusal)),
        }
    }

    /// `None` if any key is allowed.
    pub(super) fn topics(&self, access: Access, exchange: &Exchange) -> Option<Topics> {
        let (user, name) = (self.user.as_ref().filter(|_| exchange.spec.routes_as() == "topic")?, &exchange.spec.name);
        let Some(principal) = self.of_backend() else { return self.topic_grant(user, name).map(Topics::Stored) };
        let is_free = access == Access::Write && principal.writes_any_topic(Resource::exchange(&self.vhost.name, name));
        (!is_free).then_some(Topics::Backend)
    }

    fn topic_grant(&self, user: &str, exchange: &str) -> Option<Arc<Grant>> {
        let grant = self.vhost.topic_grant(user, exchange)?;
        let Some(client) = self.client.as_ref().filter(|_| grant.names_client()) else { return Some(grant) };
        let mut last = client.topics.lock();
        last.take_if(|(source, _)| !Arc::ptr_eq(source, &grant));
        Some(last.get_or_insert_with(|| (grant.clone(), Arc::new(grant.for_client(&client.id)))).1.clone())
    }

    /// Whether a publish would be allowed.
    pub fn check_publish(&self, exchange: &str, key: &str) -> Result<(), Exception> {
        let topics = self.topics(Access::Write, &*self.writable_exchange(exchange)?);
        topics.map_or(Ok(()), |topics| self.check_topic(Access::Write, &topics, exchange.as_bytes(), key))
    }

    fn check_topic(&self, access: Access, topics: &Topics, exchange: &[u8], key: &str) -> Result<(), Exception> {
        self.check_topics(access, topics, exchange, [key.as_bytes()])
    }

    /// The keys share one budget, since a message may have thousands.
    fn check_topics<'k>(
        &self,
        access: Access,
        topics: &Topics,
        exchange: &[u8],
        keys: impl IntoIterator<Item = &'k [u8]>,
    ) -> Result<(), Exception> {
        let mut keys = keys.into_iter().map(String::from_utf8_lossy);
        let Topics::Stored(topics) = topics else {
            let (principal, exchange) = (self.principal.as_ref().map(RwLock::read), String::from_utf8_lossy(exchange));
            return keys.try_for_each(|key| match (&principal, self.topic_question(access, &exchange, &key)) {
                (Some(principal), question) if principal.allows(question) => Ok(()),
                (_, question) => Err(question.refused(self.user())),
            });
        };
        let refusal = Grant::budget().find_map(keys, |key, budget| {
            let refusal = || {
                let exchange = String::from_utf8_lossy(exchange);
                access.refused_topic(&key, Resource::exchange(&self.vhost.name, &exchange), self.user())
            };
            topics.check(access, &key, budget, refusal).err()
        });
        refusal.map_or(Ok(()), Err)
    }

    async fn apply(&self, change: Change) -> Result<Applied, Exception> {
        self.broker.catch_up().await;
        Actor::scope(self.actor(), self.broker.apply(change)).await
    }

    /// Leaves the wait for the event log to [`Self::synced`].
    async fn create(&self, definition: Definition) -> Result<Applied, Exception> {
        self.broker.catch_up().await;
        Actor::scope(self.actor(), self.broker.apply_ahead_of_events(Change::Declare(definition))).await
    }

    /// Whom the event log puts its doings down to.
    pub fn actor(&self) -> Option<Arc<Actor>> {
        Actor::current().or_else(|| Some(self.connections.get(self.id)?.actor()))
    }

    /// For something that it has done to a queue's messages. It resolves once that would outlast the process.
    pub async fn record(&self, kind: &'static str, queue: &Queue, messages: u64, details: serde_json::Value) {
        let event = Event::new(kind).of(&queue.vhost, &queue.spec.name).by(self.actor().as_deref());
        // Some clients purge an empty queue at each start.
        let class = if messages == 0 || queue.spec.owner.is_some() { Class::Temporary } else { Class::Removals };
        self.broker.events.record(class, event.affecting(messages).with(details));
        self.broker.events.written().await;
    }

    /// For a queue that it may read. Returns how many messages were waiting, and where their removal is durable.
    pub async fn purge(&self, queue: &Arc<Queue>, at_most: Option<u64>) -> Result<(u64, Position), Exception> {
        if at_most.is_some() {
            self.broker.check_at_most()?;
        }
        let (count, position) = queue.purge(at_most).await?;
        self.record("queue.purged", queue, count, serde_json::Value::Null).await;
        Ok((count, position))
    }

    /// Deletes the session's exclusive queues.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        let disown = Change::Disown { vhost: self.vhost.name.clone(), owner: self.id };
        Actor::sync_scope(self.actor(), || self.broker.apply_soon(disown));
    }

    fn vhost_name(&self) -> String {
        self.vhost.name.clone()
    }

    pub async fn declare_exchange(&self, spec: ExchangeSpec) -> Result<Applied, Exception> {
        check_not_default(&spec.name)?;
        let of = Resource::exchange(&self.vhost.name, &spec.name);
        self.ask(Access::Configure, of).await?;
        let onward = self.check_onward(of, &spec.arguments, ALTERNATE).await;
        // Only its plugin makes that one.
        let onward = if spec.name == EVENT_EXCHANGE { check_new_name(of) } else { onward };
        self.declare(Definition::Exchange { vhost: self.vhost_name(), spec }, onward).await
    }

    pub fn find_exchange(&self, name: &str) -> Result<(), Exception> {
        check_not_default(name)?;
        self.vhost.exchange(name).map(drop)
    }

    pub async fn delete_exchange(&self, name: &str, if_unused: bool) -> Result<Applied, Exception> {
        check_not_default(name)?;
        self.ask_exchange(Access::Configure, name).await?;
        self.apply(Change::DeleteExchange { vhost: self.vhost_name(), name: name.into(), if_unused }).await
    }

    /// An empty name asks for a generated one.
    pub async fn declare_queue(self: &Arc<Self>, mut spec: QueueSpec) -> Result<(Arc<Queue>, Position), Exception> {
        if spec.name.is_empty() {
            (spec.name, spec.server_named) = (generated_name("amq.gen-")?, true);
        }
        let of = Resource::queue(&self.vhost.name, &spec.name);
        self.ask(Access::Configure, of).await?;
        let onward = self.check_onward(of, &spec.arguments, DEAD_LETTER_EXCHANGE).await;
        self.vhost.apply_default_type(&mut spec);
        let session = self.clone();
        let mut declaring = Box::pin(async move {
            let applied = session.declare(Definition::Queue { vhost: session.vhost_name(), spec }, onward).await;
            if session.closed.load(Relaxed) {
                session.close();
            }
            applied
        });
        let Applied { queue, position, .. } = match declaring.as_mut().now_or_never() {
            Some(applied) => applied,
            // It runs to its end, or an exclusive queue that is declared as its owner leaves would stay for good.
            None => tokio::spawn(declaring).await.map_err(|error| ReplyCode::InternalError.because(error))?,
        }?;
        Ok((queue.ok_or_else(|| ReplyCode::InternalError.because("a declare gave no queue"))?, position))
    }

    /// Declares a queue and counts it as used. One that is being deleted just then is declared again once it has gone.
    pub async fn declare_and_touch(
        self: &Arc<Self>,
        spec: QueueSpec,
    ) -> Result<(Arc<Queue>, Counts, Position), Exception> {
        let began = Instant::now();
        loop {
            let (queue, position) = self.declare_queue(spec.clone()).await?;
            match queue.touch().await {
                Err(gone)
                    if gone == queue.resource().not_found()
                        && began.elapsed() < self.broker.extended(DELETION_TIMEOUT) =>
                {
                    tokio::time::sleep(REDECLARE_PAUSE).await
                }
                counts => return Ok((queue, counts?, position)),
            }
        }
    }

    /// A queue that this session may see: one that is nobody else's.
    pub fn find_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        let queue = self.vhost.queue(name)?;
        self.check_owner(&queue)?;
        Ok(queue)
    }

    /// [`Self::readable_queue`], after any wait for the back end.
    pub async fn ask_readable_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.ask_queue(Access::Read, name).await?;
        self.find_queue(name)
    }

    /// A queue to get or consume from, or to purge.
    pub fn readable_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.check_queue(Access::Read, name)?;
        self.find_queue(name)
    }

    fn check_owner(&self, queue: &Queue) -> Result<(), Exception> {
        if queue.spec.owner.is_some_and(|owner| owner != self.id && self.user.is_some()) {
            Err(queue.resource().locked())
        } else {
            Ok(())
        }
    }

    /// The name under which limits count the user, if its own is one of several spellings.
    pub(super) fn name_for_limits(&self) -> Option<String> {
        self.external().and_then(|user| self.broker.name_for_limits(&user))
    }

    fn check_owner_if_exists(&self, queue: &str) -> Result<(), Exception> {
        self.vhost.find_queue(queue).map_or(Ok(()), |queue| self.check_owner(&queue))
    }

    pub async fn delete_queue(&self, name: &str, if_unused: bool, if_empty: bool) -> Result<Applied, Exception> {
        self.delete_queue_if(name, Condition::Asked { if_unused, if_empty }).await
    }

    pub async fn delete_queue_if(&self, name: &str, condition: Condition) -> Result<Applied, Exception> {
        self.ask_queue(Access::Configure, name).await?;
        if matches!(condition, Condition::AtMost { .. }) {
            self.broker.check_at_most()?;
        }
        let applied = self.delete_known_queue(name, condition).await?;
        if applied.changed {
            return Ok(applied);
        }
        // The cluster may have a queue of that name which this node has not heard of.
        self.broker.refresh_definitions().await?;
        if self.vhost.queue(name).is_ok() { self.delete_known_queue(name, condition).await } else { Ok(applied) }
    }

    async fn delete_known_queue(&self, name: &str, condition: Condition) -> Result<Applied, Exception> {
        self.check_owner_if_exists(name).and(delay::check_not_internal(Resource::queue(&self.vhost.name, name)))?;
        if let Ok(queue) = self.vhost.queue(name) {
            queue.flush_dead_letters().await;
        }
        self.apply(Change::DeleteQueue { vhost: self.vhost_name(), name: name.into(), condition }).await
    }

    /// The queue, and what it would be declared as.
    async fn check_alteration(
        &self,
        name: &str,
        alteration: &Alteration,
    ) -> Result<(Arc<Queue>, QueueSpec), Exception> {
        let of = Resource::queue(&self.vhost.name, name);
        self.ask(Access::Configure, of).await?;
        let queue = self.find_queue(name)?;
        let altered = queue.declared().altered(alteration, of)?;
        self.check_onward(of, &altered.arguments, DEAD_LETTER_EXCHANGE).await?;
        Ok((queue, altered))
    }

    /// Refuses what [`Session::alter_queue`] would, and changes nothing. `None` if no limit would be lower.
    pub async fn preview_alteration(
        &self,
        name: &str,
        alteration: &Alteration,
    ) -> Result<Option<NewLimits>, Exception> {
        let (queue, altered) = self.check_alteration(name, alteration).await?;
        queue.preview(altered)
    }

    pub async fn alter_queue(&self, name: &str, alteration: Alteration) -> Result<Applied, Exception> {
        self.check_alteration(name, &alteration).await?;
        self.apply(Change::AlterQueue { vhost: self.vhost_name(), name: name.into(), alteration }).await
    }

    pub async fn bind(&self, spec: BindingSpec) -> Result<Applied, Exception> {
        self.check_binding(&spec).await?;
        self.create(Definition::Binding { vhost: self.vhost_name(), spec }).await
    }

    pub async fn unbind(&self, spec: BindingSpec) -> Result<Applied, Exception> {
        self.check_binding(&spec).await?;
        self.apply(Change::Unbind { vhost: self.vhost_name(), spec }).await
    }

    /// Whether a bind would be allowed.
    pub async fn check_binding(&self, spec: &BindingSpec) -> Result<(), Exception> {
        match &spec.destination {
            Destination::Queue(name) => self.ask_queue(Access::Write, name).await?,
            Destination::Exchange(name) => {
                check_not_default(name)?;
                self.ask_exchange(Access::Write, name).await?
            }
        }
        check_not_default(&spec.source)?;
        self.ask_exchange(Access::Read, &spec.source).await?;
        self.ask_binding_key(&spec.source, &spec.routing_key).await?;
        if let Destination::Queue(name) = &spec.destination { self.check_owner_if_exists(name) } else { Ok(()) }
    }

    /// Routes a message into `batch`, and returns how many queues it reaches.
    #[inline]
    pub fn publish(&self, batch: &mut Batch, envelope: &Envelope<'_>) -> Result<usize, Exception> {
        self.route(batch, envelope, |_| true)
    }

    /// The same for a repeat, which goes only to those of its queues that have these names.
    pub fn repeat(&self, batch: &mut Batch, envelope: &Envelope<'_>, names: &[String]) -> Result<usize, Exception> {
        batch.forget_route();
        let reached = self.route(batch, envelope, |queue| names.contains(&queue.spec.name));
        batch.forget_route();
        reached
    }

    #[inline]
    fn route(
        &self,
        batch: &mut Batch,
        envelope: &Envelope<'_>,
        wanted: impl Fn(&Queue) -> bool,
    ) -> Result<usize, Exception> {
        let name = envelope.message.exchange;
        if !batch.route.starts_at(name) {
            let exchange = self.writable_exchange(&String::from_utf8_lossy(name))?;
            batch.route.topics = self.topics(Access::Write, &exchange);
            batch.route.start_at(Some(exchange));
        }
        if let Some(topics) = batch.route.topics.as_ref().filter(|_| !batch.route.serves(envelope)) {
            self.check_topics(Access::Write, topics, name, envelope.routing_keys())?;
        }
        if let Some(claimed) = envelope.user_id {
            self.check_user_id(claimed)?;
        }
        let mut reached = batch.publish(&self.vhost, envelope, wanted);
        if reached == 0 && name.is_empty() {
            reached = self.broker.relay_reply(&self.vhost, batch, &envelope.message).into();
        }
        if self.vhost.tracer.is_watched() || self.vhost.is_tracing() {
            self.trace_publish(batch, envelope);
        }
        Ok(reached)
    }

    /// Putting a message into a queue takes what binding that queue takes.
    pub fn writable_queue(&self, name: &str) -> Result<Arc<Queue>, Exception> {
        self.check_queue(Access::Write, name)?;
        self.find_queue(name)
    }

    /// Events show bodies, so watching takes what it would take to bind a queue to all of the firehose.
    pub async fn check_watch(&self) -> Result<(), Exception> {
        self.ask_exchange(Access::Read, TRACE_EXCHANGE).await?;
        self.ask_binding_key(TRACE_EXCHANGE, "#").await
    }

    pub async fn watch(&self, filter: TraceFilter) -> Result<Watch, Exception> {
        self.check_watch().await?;
        self.vhost.watch(filter)
    }

    /// Resolves once the position is on disk, and the event log has what the session has declared.
    pub async fn synced(&self, position: Position) -> Result<(), Exception> {
        self.broker.synced(position).await?;
        self.broker.events.written().await;
        Ok(())
    }

    /// Resolves once each of a batch's messages is either safe or among the refused.
    pub async fn stored(&self, outcome: Outcome) -> Result<Outcome, Exception> {
        outcome.stored(&self.broker).await
    }

    pub fn writable_exchange(&self, name: &str) -> Result<Arc<Exchange>, Exception> {
        self.check_exchange(Access::Write, name)?;
        let exchange = self.vhost.exchange(name)?;
        if exchange.spec.internal {
            let of = Resource::exchange(&self.vhost.name, name);
            return Err(ReplyCode::AccessRefused.because(format_args!("cannot publish to internal {of}")));
        }
        Ok(exchange)
    }

    fn check_user_id(&self, claimed: &[u8]) -> Result<(), Exception> {
        let Some(user) = self.user.as_ref().filter(|user| user.as_bytes() != claimed) else { return Ok(()) };
        let is_impersonator = match self.external() {
            Some(principal) => principal.has_tag(IMPERSONATOR),
            None => self.broker.user(user).is_some_and(|user| user.has_tag(IMPERSONATOR)),
        };
        if is_impersonator || self.may_impersonate {
            return Ok(());
        }
        let claimed = String::from_utf8_lossy(claimed);
        Err(ReplyCode::PreconditionFailed
            .because(format_args!("user_id property set to '{claimed}' but authenticated user was '{user}'")))
    }
}
