//! The parts of a message that a filter can name.

use super::operand::Operand;
use crate::message::amqp10::{Head, Value};

/// In the order of the properties section.
pub const PROPERTIES: [&str; 13] = [
    "message-id",
    "user-id",
    "to",
    "subject",
    "reply-to",
    "correlation-id",
    "content-type",
    "content-encoding",
    "absolute-expiry-time",
    "creation-time",
    "group-id",
    "group-sequence",
    "reply-to-group-id",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Field {
    Priority,
    /// An index into [`PROPERTIES`].
    Property(usize),
    ApplicationProperty(Box<[u8]>),
}

impl Field {
    pub fn property(name: &str) -> Option<Self> {
        PROPERTIES.iter().position(|property| *property == name).map(Self::Property)
    }

    /// `None` for an application property that the message lacks.
    pub fn find<'a>(&self, head: &Head<'a>) -> Option<Value<'a>> {
        match self {
            Self::Priority => Some(Value::UByte(head.header.effective_priority())),
            Self::Property(index) => Some(head.property(*index)),
            Self::ApplicationProperty(name) => head.application_properties.get(name),
        }
    }

    pub fn read<'a>(&self, head: &Head<'a>) -> Operand<&'a [u8]> {
        self.find(head).map_or(Operand::Null, Operand::from)
    }
}
