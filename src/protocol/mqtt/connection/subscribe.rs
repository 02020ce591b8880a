//! SUBSCRIBE and UNSUBSCRIBE.

use std::num::NonZeroU16;

use rmqtt_codec::v5::{RetainHandling, SubscriptionOptions};
use tokio_util::sync::CancellationToken;

use super::Connection;
use super::deliver::Waiting;
use crate::auth::Access;
use crate::broker::{Applied, Position, QueueSpec};
use crate::client::{ConsumeRequest, Operation};
use crate::exception::{Exception, ReplyCode};
use crate::protocol::mqtt::codec::Subscribe;
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::retained::Search;
use crate::protocol::mqtt::state::{Ownership, leave_share};
use crate::protocol::mqtt::subscriptions::{self, MAX_SHARED_FILTER, Options};
use crate::protocol::mqtt::topic;
use crate::routing::Destination;

const MAX_SUBSCRIPTIONS: usize = 10_000;
const MAX_SHARES: usize = 256;
/// How often a shared queue is declared again if its last member takes it away before it is bound.
const MAX_REDECLARES: usize = 10;

impl Connection {
    pub(super) async fn resume_subscriptions(&mut self) -> Result<(), Fault> {
        let session = self.client.session.clone();
        for qos in [0, 1] {
            let name = subscriptions::own_queue(session.client_id(), qos);
            if let Ok(bindings) = session.broker.bindings_to(&session.vhost, &Destination::Queue(name.clone())) {
                for (filter, options) in
                    bindings.iter().filter_map(|spec| subscriptions::of_binding(topic::exchange(&session), spec))
                {
                    self.subscriptions.insert(&filter, options);
                }
                self.consume(&name, &name, qos == 0).await?;
            }
        }
        let queue = |filter: &str| subscriptions::queue(session.client_id(), filter, 0);
        self.state.shares.retain(|filter, _| session.vhost.queue(&queue(filter)).is_ok());
        for filter in self.state.shares.clone().into_keys() {
            self.consume(&queue(&filter), &filter, false).await?;
        }
        Ok(())
    }

    /// Unless it does so already.
    async fn consume(&mut self, queue: &str, tag: &str, no_ack: bool) -> Result<(), Exception> {
        if !self.subscriber.has_tag(tag) {
            self.client.session.await_rights(Operation::Queue(Access::Read, queue)).await?;
            let prefetch = if no_ack { 0 } else { self.in_flight.window };
            let request = ConsumeRequest { tag: tag.into(), no_ack, prefetch, ..ConsumeRequest::default() };
            self.subscriber.consume(&self.client, &mut self.channel, queue, request)?;
        }
        Ok(())
    }

    pub(super) async fn subscribe(
        &mut self,
        Subscribe { id, subscription_id, filters }: Subscribe,
        stop: &CancellationToken,
    ) -> Result<(), Fault> {
        let (mut outcomes, mut position) = (Vec::new(), Position::default());
        for (filter, SubscriptionOptions { qos, no_local, retain_as_published, retain_handling }) in filters {
            let is_shared = topic::shared(&filter).is_some();
            if is_shared && no_local {
                return Err(Reason::ProtocolError.because("a shared subscription cannot have No Local"));
            }
            let options =
                Options { qos: qos.value(), no_local, retain_as_published, id: subscription_id.map(Into::into) };
            let old = self.subscriptions.get(&filter);
            let added = match topic::check_filter(&filter) {
                Err(fault) => Err(fault),
                Ok(()) if is_shared => self.join_share(&filter, options).await,
                Ok(()) => self.add_subscription(&filter, options, old).await,
            };
            let wants_retained = match retain_handling {
                RetainHandling::AtSubscribe => !is_shared,
                RetainHandling::AtSubscribeNew => !is_shared && old.is_none(),
                RetainHandling::NoAtSubscribe => false,
            };
            if added.is_ok() && wants_retained {
                self.forget_search(&filter);
                self.waiting.push_back(Waiting::Retained(Search::new(filter), options));
            }
            outcomes.push(added.map(|stored| position = position.max(stored)).map(|()| options.qos));
            self.give_way(stop).await?;
        }
        // One line for the packet, however many filters it has.
        if let Some(Err(fault)) = outcomes.iter().find(|outcome| outcome.is_err()) {
            tracing::warn!(
                client_id = self.client.session.client_id(),
                reason = fault.text,
                "refused an MQTT subscription"
            );
        }
        self.client.session.synced(position).await?;
        let outcomes: Vec<_> = outcomes.into_iter().map(|outcome| outcome.map_err(|fault| fault.reason)).collect();
        self.output.subscribed(id, &outcomes);
        Ok(())
    }

    /// A packet may have thousands of filters, and in a cluster each of them waits for a majority.
    async fn give_way(&mut self, stop: &CancellationToken) -> Result<(), Exception> {
        tokio::task::consume_budget().await;
        if stop.is_cancelled() { Err(self.client.close_reason()) } else { Ok(()) }
    }

    fn forget_search(&mut self, filter: &str) {
        self.waiting.retain(|waiting| !matches!(waiting, Waiting::Retained(search, _) if search.filter == filter));
    }

    /// Makes the queue if it is missing, and binds it. The binding of `replaced` goes only after that.
    async fn bind(&mut self, filter: &str, options: Options, replaced: Option<Options>) -> Result<Position, Exception> {
        let (session, durable) = (&self.client.session, self.state.lasting || topic::shared(filter).is_some());
        let binding = |options| subscriptions::binding(topic::exchange(session), session.client_id(), filter, options);
        let name = subscriptions::queue(session.client_id(), filter, options.qos);
        session.ask_queue(Access::Read, &name).await?;
        session.broker.catch_up().await;
        let declare_and_bind = || async {
            if session.find_queue(&name).is_err() {
                let (name, owner) = (name.clone(), (!durable).then_some(session.id));
                session.declare_queue(QueueSpec { name, durable, owner, ..QueueSpec::default() }).await?;
            }
            session.bind(binding(options)).await
        };
        let mut redeclares = 0;
        let bound = loop {
            match declare_and_bind().await {
                Err(gone) if gone.code == ReplyCode::NotFound && redeclares < MAX_REDECLARES => redeclares += 1,
                bound => break bound?.position,
            }
        };
        match replaced.filter(|old| *old != options) {
            Some(old) => Ok(bound.max(session.unbind(binding(old)).await?.position)),
            None => Ok(bound),
        }
    }

    async fn add_subscription(
        &mut self,
        filter: &str,
        options: Options,
        old: Option<Options>,
    ) -> Result<Position, Fault> {
        if old.is_none() && self.subscriptions.count() >= MAX_SUBSCRIPTIONS {
            return Err(
                Reason::QuotaExceeded.because(format_args!("a client has at most {MAX_SUBSCRIPTIONS} subscriptions"))
            );
        }
        let position = self.bind(filter, options, old).await?;
        self.subscriptions.insert(filter, options);
        let queue = subscriptions::own_queue(self.client.session.client_id(), options.qos);
        self.consume(&queue, &queue, options.qos == 0).await?;
        Ok(position)
    }

    async fn join_share(&mut self, filter: &str, options: Options) -> Result<Position, Fault> {
        let is_new = !self.state.shares.contains_key(filter);
        if filter.len() > MAX_SHARED_FILTER {
            return Err(
                Reason::BadFilter.because(format_args!("a shared filter has at most {MAX_SHARED_FILTER} bytes"))
            );
        } else if is_new && self.state.shares.len() >= MAX_SHARES {
            return Err(
                Reason::QuotaExceeded.because(format_args!("a client has at most {MAX_SHARES} shared subscriptions"))
            );
        }
        // Saved first, or a crash would leave a member that nobody takes out.
        let old = self.state.shares.insert(filter.into(), options);
        let joined = async {
            self.save().await?;
            let position = self.bind(filter, options, None).await?;
            self.consume(&subscriptions::queue("", filter, 0), filter, false).await?;
            Ok(position)
        };
        let joined = joined.await;
        match old {
            _ if joined.is_ok() => {}
            Some(old) => _ = self.state.shares.insert(filter.into(), old),
            None => _ = self.leave_share(filter).await?,
        }
        self.unsaved |= joined.is_err();
        joined
    }

    async fn leave_share(&mut self, filter: &str) -> Result<Position, Fault> {
        self.stop_deliveries(|consumer| consumer.spec.tag == filter)?;
        // Before the consumer leaves, so that a single active consumer's successor starts with these.
        self.flush();
        self.subscriber.cancel(&self.client, &mut self.channel, filter);
        self.state.shares.remove(filter);
        self.unsaved = true;
        let Ownership { client_id, operator, .. } = Ownership::of(&self.client.session)?;
        Ok(leave_share(&operator, &client_id, filter).await?)
    }

    pub(super) async fn unsubscribe(
        &mut self,
        (id, filters): (NonZeroU16, Vec<String>),
        stop: &CancellationToken,
    ) -> Result<(), Fault> {
        let (mut reasons, mut position) = (Vec::new(), Position::default());
        for filter in filters {
            let removed = match self.subscriptions.get(&filter) {
                Some(options) => Some(self.remove_subscription(&filter, options).await?),
                None if self.state.shares.contains_key(&filter) => Some(self.leave_share(&filter).await?),
                None => None,
            };
            position = position.max(removed.unwrap_or_default());
            reasons.push(if removed.is_some() { Reason::Success } else { Reason::NoSubscription });
            self.give_way(stop).await?;
        }
        self.client.session.synced(position).await?;
        self.output.unsubscribed(id.get(), &reasons);
        Ok(())
    }

    /// Giving something up needs no permission.
    async fn remove_subscription(&mut self, filter: &str, options: Options) -> Result<Position, Exception> {
        let Ownership { client_id, operator, .. } = Ownership::of(&self.client.session)?;
        let own = subscriptions::binding(topic::exchange(&operator), &client_id, filter, options);
        let Applied { changed, mut position, .. } = operator.unbind(own.clone()).await?;
        if !changed {
            // One that an operator or RabbitMQ has made has other arguments.
            for spec in operator.broker.bindings_to(&operator.vhost, &own.destination).unwrap_or_default() {
                if subscriptions::of_binding(&own.source, &spec).is_some_and(|(its, _)| its == filter) {
                    position = position.max(operator.unbind(spec).await?.position);
                }
            }
        }
        self.subscriptions.remove(filter);
        self.forget_search(filter);
        Ok(position)
    }
}
