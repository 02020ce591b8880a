//! The client's publishes.

use std::borrow::Cow;

use super::Connection;
use super::replies::Reply;
use crate::broker::Content;
use crate::metrics::Stat;
use crate::protocol::mqtt::codec::{Packet, Publish, Version, kind};
use crate::protocol::mqtt::fault::{Fault, Reason};
use crate::protocol::mqtt::message;
use crate::protocol::mqtt::{retained, topic};

pub const MAX_ALIAS: u16 = 256;

impl Connection {
    #[inline]
    pub(super) fn publish(&mut self, packet: Packet<'_>) -> Result<(), Fault> {
        let publish = packet.publish(self.output.version)?;
        let topic = self.topic_of(&publish)?;
        if !self.answer_repeat(&publish) {
            self.route(&publish, &topic, &self.properties_of(&publish)?)?;
        }
        Ok(())
    }

    pub(super) async fn publish_retained(&mut self, packet: Packet<'_>) -> Result<(), Fault> {
        let publish = packet.publish(self.output.version)?;
        let topic = self.topic_of(&publish)?;
        if self.answer_repeat(&publish) {
            return Ok(());
        }
        let properties = self.properties_of(&publish)?;
        let content = Content { properties: properties.to_vec(), payload: publish.payload.into() };
        match retained::store(&self.client.session, &topic, content, self.shared.settings.max_retained_size).await {
            Ok(position) => {
                self.replies.wait_for(position);
                self.route(&publish, &topic, &properties)
            }
            Err(Fault { reason: reason @ Reason::QuotaExceeded, .. })
                if publish.qos > 0 && self.output.version == Version::V5 =>
            {
                self.replies.push(Reply { id: publish.id, qos: publish.qos, reason, number: None });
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

    #[inline]
    fn properties_of(&self, publish: &Publish<'_>) -> Result<Cow<'static, [u8]>, Fault> {
        let publisher = self.subscriptions.any_no_local().then(|| self.client.session.client_id());
        message::encode_properties((publish.qos, publish.retain), publish.properties.as_deref(), publisher)
    }

    /// Returns whether this is a message at QoS 2 that the broker has already.
    #[inline]
    fn answer_repeat(&mut self, publish: &Publish<'_>) -> bool {
        let is_repeat = publish.qos == 2 && self.state.received.contains(&publish.id);
        if is_repeat {
            self.replies.push(Reply { id: publish.id, qos: 2, reason: Reason::Success, number: None });
        }
        is_repeat
    }

    #[inline]
    fn route(&mut self, publish: &Publish<'_>, topic: &str, properties: &[u8]) -> Result<(), Fault> {
        let (&Publish { qos, id, payload, .. }, number) = (publish, Some(self.client.batch.published()));
        let reached = message::route(topic::exchange(&self.client.session), topic, properties, payload, |envelope| {
            self.channel.publish(&self.client.session, &mut self.client.batch, envelope, false)
        })?;
        if qos > 0 {
            let reason = if reached == 0 { Reason::NoSubscribers } else { Reason::Success };
            self.replies.push(Reply { id, qos, reason, number });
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
