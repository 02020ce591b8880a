//! AMQP 1.0 messages in the frames of AMQP 0-9-1, for the shovels, links and migrations of a leveret.
//!
//! The content header has [`ContentHeader::AMQP10`] and the message's head in place of properties. The head and the
//! body together are the message's sections.

use super::link::Link;
use crate::broker::{Delivery, Envelope};
use crate::exception::{Exception, ReplyCode};
use crate::message::amqp10::Sections;
use crate::message::{Body, Converted, Entry, Format, MAX_NESTING, Message};
use crate::wire::ContentHeader;

/// Holds the parts of a message that are made for one delivery.
#[derive(Default)]
pub struct Scratch {
    converted: Converted,
    head: Vec<u8>,
}

impl Scratch {
    /// One message of a delivery, as this client gets it.
    #[inline(always)]
    pub fn message<'a>(&'a mut self, delivery: &Delivery, entry: &Entry<'a>, link: &Link) -> Message<'a> {
        if link.carries_amqp10 && entry.message().format == Format::Amqp10 {
            return self.unconverted(delivery, entry);
        }
        delivery.to_amqp091(entry, &mut self.converted)
    }

    #[inline(never)]
    fn unconverted<'a>(&'a mut self, delivery: &Delivery, entry: &Entry<'a>) -> Message<'a> {
        let message = entry.message();
        self.head.clear();
        self.head.extend_from_slice(ContentHeader::AMQP10);
        message.write_amqp10(&delivery.facts(entry), &mut self.head);
        Message { properties: &self.head, ..message }
    }
}

/// For a publish whose `properties` are not those of AMQP 0-9-1. Its sections are kept in `payload`.
#[cold]
pub fn envelope<'a>(
    address: (&'a [u8], &'a [u8]),
    (properties, body): (&[u8], Body<'_>),
    payload: &'a mut Vec<u8>,
    link: &Link,
) -> Result<Envelope<'a>, Exception> {
    let Some(head) = properties.strip_prefix(ContentHeader::AMQP10).filter(|_| link.carries_amqp10) else {
        return Err(ReplyCode::FrameError
            .because(format_args!("the properties are malformed, or nested over {MAX_NESTING} deep")));
    };
    link.client.session.broker.check_amqp10()?;
    *payload = [head, body.bytes()].concat();
    let sections = Sections::decode(payload).map_err(|error| ReplyCode::PreconditionFailed.because(error))?;
    Envelope::amqp10(address, &sections)
}
