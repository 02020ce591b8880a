//! A session's changes to exchanges, queues and bindings.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::Session;
use crate::auth::Access;
use crate::broker::{
    ALTERNATE, Alteration, Applied, BindingSpec, Change, Condition, Counts, Definition, EVENT_EXCHANGE, ExchangeSpec,
    NewLimits, Position, Queue, QueueSpec, check_new_name, check_not_default, delay, generated_name,
};
use crate::events::{Actor, Class, Event};
use crate::exception::{Exception, ReplyCode, Resource};

const DEAD_LETTER_EXCHANGE: &str = "x-dead-letter-exchange";
/// How long a declare waits for a queue that is being deleted, and how often it looks.
const DELETION_TIMEOUT: Duration = Duration::from_secs(15);
const REDECLARE_PAUSE: Duration = Duration::from_millis(5);

impl Session {
    /// As in RabbitMQ, `onward` need not allow it if the declare only finds what exists.
    async fn declare(&self, definition: Definition, onward: Result<(), Exception>) -> Result<Applied, Exception> {
        match onward {
            Ok(()) => self.create(definition).await,
            Err(refusal) => self.broker.redeclare(definition).unwrap_or(Err(refusal)),
        }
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
}
