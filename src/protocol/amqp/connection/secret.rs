//! A token's expiry and its renewal. As in RabbitMQ, a connection outlasts its token, and can still renew it.

use std::collections::BTreeSet;
use std::task::{Context, Poll};

use super::Connection;
use crate::auth::Access;
use crate::client::Request;
use crate::exception::Exception;
use crate::protocol::amqp::channel::Channel;
use crate::protocol::amqp::fault::Fault;
use crate::wire::{Method, MethodId};

impl Connection {
    /// No frame is taken until this has its answer.
    pub(super) fn update_secret(&mut self, secret: Vec<u8>) {
        self.flush();
        let consumed = self.channels.values().flat_map(|channel| channel.consumed_queues());
        let (session, queues) = (self.link.client.session.clone(), consumed.map(|(_, queue)| queue.into()).collect());
        self.renewal = Some(Request::new(async move {
            session.renew(&secret).await?;
            Ok(if session.is_renewable() { session.unreadable(queues).await } else { BTreeSet::new() })
        }));
    }

    /// Returns whether anything has happened.
    pub(super) fn poll_secret(&mut self, context: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(renewed)) = self.renewal.as_mut().map(|renewal| renewal.poll(context)) else {
            return self.link.client.poll_expiry(context).map(|expired| self.expire(expired)).is_some();
        };
        self.renewal = None;
        match renewed {
            Ok(unreadable) => {
                self.stop_consumers_of(&unreadable);
                self.link.output.method(0, Method::ConnectionUpdateSecretOk {});
            }
            Err(refusal) => self.close(&Fault::new(refusal, MethodId::CONNECTION_UPDATE_SECRET)),
        }
        true
    }

    /// Closes the channels that get or hold messages. Any other closes when it is used.
    fn expire(&mut self, expired: Exception) {
        let is_receiving = |channel: &Channel| {
            let subscriber = &channel.subscriber;
            channel.is_waiting() || !subscriber.consumers().is_empty() || subscriber.oldest_tags().next().is_some()
        };
        let receiving = self.channels.iter().filter(|(_, channel)| is_receiving(channel));
        for number in Vec::from_iter(receiving.map(|(&number, _)| number)) {
            self.fail(number, &expired.clone().into());
        }
    }

    fn stop_consumers_of(&mut self, queues: &BTreeSet<String>) {
        let all = self.channels.values().flat_map(|channel| channel.consumed_queues());
        let refused = all.filter(|(_, queue)| queues.contains(*queue)).map(|(consumer, _)| consumer.clone());
        for consumer in Vec::from_iter(refused) {
            let (number, consumer_tag, client) = (consumer.spec.channel, &*consumer.spec.tag, &self.link.client);
            let Some(channel) = self.channels.get_mut(&number).filter(|channel| channel.subscriber.has(&consumer))
            else {
                continue;
            };
            let refusal = Access::Read.refused(consumer.queue.resource(), client.session.user());
            if channel.is_waiting() || !client.info().can("consumer_cancel_notify") {
                self.fail(number, &refusal.into());
                continue;
            }
            tracing::warn!(peer = %client.info().peer, consumer_tag, reason = %refusal, "cancelling a consumer");
            channel.subscriber.cancel(client, &mut channel.open, consumer_tag);
            self.deliver();
            self.link.output.method(number, Method::BasicCancel { consumer_tag, no_wait: true });
            self.report(number);
        }
    }
}
