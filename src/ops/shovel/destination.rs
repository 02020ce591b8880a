//! A shovel's destination, in either protocol.

use std::borrow::Cow;
use std::ops::RangeInclusive;

use anyhow::{Result, bail};

use super::client::Client;
use super::declare;
use super::incoming::{Assembly, Incoming};
use super::rewrite::Rewrite;
use super::sender::Sender;
use super::settings::End;
use super::socket::Socket;
use crate::message::{Converted, Format, Message};
use crate::wire::{FrameKind, Method};

pub enum Destination {
    /// With a message that is coming back as unroutable.
    Amqp091(Client, Assembly),
    Amqp10(Sender),
}

/// Messages are counted from 1.
pub enum Answer {
    Acked(RangeInclusive<u64>),
    Nacked(RangeInclusive<u64>),
    /// It comes ahead of its message's confirm.
    Returned,
}

impl Destination {
    /// `name` is for a link of AMQP 1.0.
    pub async fn prepare(&mut self, end: &End, name: &str) -> Result<()> {
        match self {
            Self::Amqp091(client, _) => declare::destination(client, end).await,
            Self::Amqp10(sender) => sender.attach(name, end.address.as_deref().unwrap_or_default()).await,
        }
    }

    pub fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Amqp091(client, _) => &mut client.socket,
            Self::Amqp10(sender) => &mut sender.session.socket,
        }
    }

    pub fn has_alarm(&self) -> bool {
        match self {
            Self::Amqp091(client, _) => client.blocked,
            Self::Amqp10(sender) => sender.session.flow.is_shut,
        }
    }

    /// Returns whether it takes another message now.
    pub fn make_room(&mut self) -> bool {
        match self {
            Self::Amqp091(..) => true,
            Self::Amqp10(sender) => sender.make_room(),
        }
    }

    /// Fails, and sends nothing, if the message cannot be sent.
    pub fn publish(&mut self, message: &Incoming, rewrite: &Rewrite<'_>) -> Result<()> {
        let Incoming { exchange, routing_key, properties, body, .. } = message;
        match self {
            Self::Amqp091(client, _) => {
                let mut converted = Converted::default();
                let may_stay = client.takes_amqp10 && message.format == Format::Amqp10;
                let (properties, body) = match may_stay.then(|| rewrite.unconverted(message)).flatten() {
                    Some(head) => (Cow::from(head), &body[..]),
                    None => {
                        let Message { properties, body, .. } = message.message().to_amqp091(None, &mut converted);
                        (rewrite.properties(properties).map_or(Cow::from(properties), Cow::from), body.bytes())
                    }
                };
                client.check_fit(&properties)?;
                client.publish(rewrite.publish(exchange, routing_key), &properties, body);
            }
            Self::Amqp10(sender) => sender.send(&rewrite.head(properties, body.len()), body),
        }
        Ok(())
    }

    pub fn take_answer(&mut self) -> Result<Option<Answer>> {
        let (client, returned) = match self {
            Self::Amqp091(client, returned) => (client, returned),
            Self::Amqp10(sender) => {
                let answer = |(tags, is_accepted)| if is_accepted { Answer::Acked(tags) } else { Answer::Nacked(tags) };
                return Ok(sender.take_outcome()?.map(answer));
            }
        };
        let tags = |last, multiple| if multiple { 0..=last } else { last..=last };
        while let Some((kind, payload)) = client.take_frame()? {
            return Ok(Some(match (kind == FrameKind::Method).then(|| Method::decode(&payload)).transpose()? {
                Some(Method::BasicAck { delivery_tag, multiple }) => Answer::Acked(tags(delivery_tag, multiple)),
                Some(Method::BasicNack { delivery_tag, multiple, .. }) => Answer::Nacked(tags(delivery_tag, multiple)),
                Some(Method::BasicReturn { .. }) | None => match returned.take(kind, &payload, 0)? {
                    Some(_) => Answer::Returned,
                    None => continue,
                },
                Some(other) => bail!("the broker sent an unexpected {}", other.name()),
            }));
        }
        Ok(None)
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Self::Amqp091(mut client, _) => client.close().await,
            Self::Amqp10(mut sender) => sender.session.close().await,
        }
    }
}
