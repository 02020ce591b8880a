//! The client's publishes.

use std::borrow::Cow;

use super::Connection;
use super::replies::Reply;
use crate::broker::Content;
use crate::client::Operation;
use crate::metrics::Stat;
use crate::protocol::mqtt::codec::{Packet, Publish, Version, kind};
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::message;
use crate::protocol::mqtt::unfinished::{self, Attempt};
use crate::protocol::mqtt::{retained, topic};

pub const MAX_ALIAS: u16 = 256;

impl Connection {
    #[inline]
    pub(super) fn publish(&mut self, packet: Packet<'_>) -> Result<(), Fault> {
        let publish = packet.publish(self.output.version)?;
        let topic = self.topic_of(&publish)?;
        if self.client.session.asks() && self.lacks_rights(&topic) {
            self.deferred = Some(packet.whole.into());
        } else if !self.answer_repeat(&publish) {
            let (attempt, lacking) = self.attempt(&publish, &topic);
            self.route(&publish, &topic, &self.properties_of(&publish, attempt)?, attempt, lacking)?;
        }
        Ok(())
    }

    fn lacks_rights(&self, topic: &str) -> bool {
        let (session, exchange) = (&self.client.session, topic::exchange(&self.client.session));
        !session.publishes_freely(&self.client.batch, exchange.as_bytes())
            && session.fetch_rights(Operation::Publish { exchange, key: &topic::key(topic) }).is_some()
    }

    /// One that is retained, or that waits for a back end.
    pub(super) async fn publish_deferred(&mut self, packet: Packet<'_>) -> Result<(), Fault> {
        let publish = packet.publish(self.output.version)?;
        let topic = self.topic_of(&publish)?;
        if self.answer_repeat(&publish) {
            return Ok(());
        }
        topic::ask_publish(&self.client.session, &topic).await?;
        let (attempt, lacking) = self.attempt(&publish, &topic);
        let properties = self.properties_of(&publish, attempt)?;
        if !publish.retain || lacking.is_some() {
            // A repeat was retained before it was routed, and a later message may have taken its place.
            return self.route(&publish, &topic, &properties, attempt, lacking);
        }
        let content = Content { properties: properties.to_vec(), payload: publish.payload.into() };
        match retained::store(&self.client.session, &topic, content, self.shared.settings.max_retained_size).await {
            Ok(position) => {
                self.replies.wait_for(position);
                self.route(&publish, &topic, &properties, attempt, None)
            }
            Err(Fault { reason: reason @ Reason::QuotaExceeded, .. })
                if publish.qos > 0 && self.output.version == Version::V5 =>
            {
                self.replies.push(Reply { id: publish.id, qos: publish.qos, reason, number: None, attempt });
                Ok(())
            }
            Err(fault) => Err(fault),
        }
    }

    #[inline]
    fn topic_of<'a>(&mut self, publish: &Publish<'a>) -> Result<Cow<'a, str>, Fault> {
        match publish.properties.as_ref().and_then(|all| all.topic_alias).map(u16::from) {
            Some(alias) if alias > MAX_ALIAS => {
                Err(Reason::BadAlias.because(format_args!("topic alias {alias} is above the maximum, {MAX_ALIAS}")))
            }
            Some(alias) if publish.topic.is_empty() => {
                let unknown = || Reason::ProtocolError.because(format_args!("topic alias {alias} has not been set"));
                Ok(self.aliases.get(&alias).ok_or_else(unknown)?.clone().into())
            }
            alias => {
                topic::check_name(publish.topic)?;
                self.aliases.extend(alias.map(|alias| (alias, publish.topic.into())));
                Ok(publish.topic.into())
            }
        }
    }

    /// For a repeat of an unfinished publish, this also returns the queues that lack it, if those are known.
    #[inline]
    fn attempt(&mut self, publish: &Publish<'_>, topic: &str) -> (Attempt, Option<Vec<String>>) {
        let is_remembered = publish.qos > 0 && self.state.lasting;
        let checksum = if is_remembered { unfinished::checksum(topic, publish.payload) } else { 0 };
        // In MQTT 5 the refusal has freed the packet id, unless the client says that it never had that answer.
        let may_be_repeat = is_remembered && (publish.dup || self.output.version < Version::V5);
        if let Some(earlier) = self.state.unfinished.find(publish.id, checksum).filter(|_| may_be_repeat) {
            return (earlier.attempt, earlier.lacking.clone());
        }
        let sequence = self.state.published;
        self.state.published = sequence.wrapping_add((publish.qos == 2).into());
        (Attempt { checksum, sequence }, None)
    }

    #[inline]
    fn properties_of(&self, publish: &Publish<'_>, attempt: Attempt) -> Result<Cow<'static, [u8]>, Fault> {
        let publisher = self.subscriptions.any_no_local().then(|| self.client.session.client_id());
        let publish_id = self.state.publisher.filter(|_| publish.qos == 2);
        let publish_id = publish_id.map(|session| format!("{:x}-{}-{}", session.0, attempt.sequence, publish.id));
        message::encode_properties((publish.qos, publish.retain), publish.properties.as_deref(), publisher, publish_id)
    }

    /// Returns whether this is a message at QoS 2 that the broker has already.
    #[inline]
    fn answer_repeat(&mut self, publish: &Publish<'_>) -> bool {
        let is_repeat = publish.qos == 2 && self.state.received.contains(&publish.id);
        if is_repeat {
            self.replies.push(Reply {
                id: publish.id,
                qos: 2,
                reason: Reason::Success,
                number: None,
                attempt: Attempt::default(),
            });
        }
        is_repeat
    }

    #[inline]
    fn route(
        &mut self,
        publish: &Publish<'_>,
        topic: &str,
        properties: &[u8],
        attempt: Attempt,
        lacking: Option<Vec<String>>,
    ) -> Result<(), Fault> {
        let (&Publish { qos, id, payload, .. }, number) = (publish, Some(self.client.batch.published()));
        let exchange = topic::exchange(&self.client.session);
        let reached = message::route(exchange, topic, properties, payload, |envelope| match &lacking {
            None => self.channel.publish(&self.client.session, &mut self.client.batch, envelope, false),
            Some(names) => self.client.session.repeat(&mut self.client.batch, envelope, names),
        })?;
        if qos > 0 {
            let reason = if reached == 0 && lacking.is_none() { Reason::NoSubscribers } else { Reason::Success };
            self.replies.push(Reply { id, qos, reason, number, attempt });
            self.channel.tally.add(Stat::PublishConfirming, 1);
        }
        if qos == 2 {
            self.state.received.insert(id);
            self.unsaved |= self.state.lasting;
        }
        Ok(())
    }

    /// A PUBREL, after which the client may use the id for a new message.
    pub(super) fn release(&mut self, id: u16) {
        let known = self.state.received.remove(&id);
        self.unsaved |= known && self.state.lasting;
        self.output.acknowledge(kind::PUBCOMP, id, if known { Reason::Success } else { Reason::UnknownPacketId });
    }
}
