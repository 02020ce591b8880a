//! What a session's user may do.

use std::sync::Arc;

use parking_lot::RwLock;

use super::Session;
use crate::auth::{Access, Grant, Principal, Question, Topics};
use crate::broker::{BindingSpec, Exchange, Queue, TRACE_EXCHANGE, check_not_default};
use crate::exception::{Exception, ReplyCode, Resource};
use crate::message::{Table, Value};
use crate::routing::Destination;

const IMPERSONATOR: &str = "impersonator";

impl Session {
    /// The login, if its rights are not those that the node stores.
    fn of_backend(&self) -> Option<Arc<Principal>> {
        self.external().filter(|principal| !principal.has_stored_rights())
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
    pub(super) async fn ask(&self, access: Access, to: Resource<'_>) -> Result<(), Exception> {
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

    pub(in crate::client) fn topic_question<'a>(
        &'a self,
        access: Access,
        exchange: &'a str,
        key: &'a str,
    ) -> Question<'a> {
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
    pub(super) async fn check_onward(&self, of: Resource<'_>, arguments: &Table, key: &str) -> Result<(), Exception> {
        let Some(exchange) = arguments.get(key).and_then(Value::as_str) else { return Ok(()) };
        self.ask(Access::Read, of).await?;
        self.ask_exchange(Access::Write, exchange).await
    }

    /// `None` if any key is allowed.
    pub(in crate::client) fn topics(&self, access: Access, exchange: &Exchange) -> Option<Topics> {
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
    pub(super) fn check_topics<'k>(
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

    pub(super) fn check_owner_if_exists(&self, queue: &str) -> Result<(), Exception> {
        self.vhost.find_queue(queue).map_or(Ok(()), |queue| self.check_owner(&queue))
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

    pub fn writable_exchange(&self, name: &str) -> Result<Arc<Exchange>, Exception> {
        self.check_exchange(Access::Write, name)?;
        let exchange = self.vhost.exchange(name)?;
        if exchange.spec.internal {
            let of = Resource::exchange(&self.vhost.name, name);
            return Err(ReplyCode::AccessRefused.because(format_args!("cannot publish to internal {of}")));
        }
        Ok(exchange)
    }

    pub(super) fn check_user_id(&self, claimed: &[u8]) -> Result<(), Exception> {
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
