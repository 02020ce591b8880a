//! A shovel's source, in either protocol.

use anyhow::Result;

use super::consumer::Consumer;
use super::incoming::Incoming;
use super::receiver::Receiver;
use super::socket::Socket;

pub enum Source<'a> {
    Amqp091(Box<Consumer<'a>>),
    Amqp10(Box<Receiver<'a>>),
}

impl Source<'_> {
    pub fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Amqp091(consumer) => &mut consumer.client.socket,
            Self::Amqp10(receiver) => &mut receiver.session.socket,
        }
    }

    /// The next message to move, of those that have been read.
    pub fn take_message(&mut self) -> Result<Option<Incoming>> {
        match self {
            Self::Amqp091(consumer) => consumer.take_message(),
            Self::Amqp10(receiver) => receiver.take_message(),
        }
    }

    pub fn ack(&mut self, tag: u64) {
        match self {
            Self::Amqp091(consumer) => consumer.ack(tag),
            Self::Amqp10(receiver) => receiver.accept(tag),
        }
    }

    /// Keeps messages coming, though so many `refused` ones stay unacked.
    pub fn renew(&mut self, refused: u64) {
        match self {
            Self::Amqp091(consumer) => consumer.renew(refused),
            Self::Amqp10(receiver) => receiver.renew_credit(refused),
        }
    }

    /// See [`Consumer::set_demand`]. Only a federation link has that, and it speaks AMQP 0-9-1.
    pub fn set_demand(&mut self, is_wanted: bool) {
        if let Self::Amqp091(consumer) = self {
            consumer.set_demand(is_wanted);
        }
    }

    /// See [`Consumer::consume_briefly`].
    pub fn consume_briefly(&mut self) {
        if let Self::Amqp091(consumer) = self {
            consumer.consume_briefly();
        }
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Self::Amqp091(mut consumer) => consumer.client.close().await,
            Self::Amqp10(mut receiver) => receiver.session.close().await,
        }
    }
}
