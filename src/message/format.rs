//! The tag that says how a stored message's properties and body are encoded.

/// MQTT and STOMP convert their messages when they are published, so those have AMQP's format too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    /// A content header's property list, and the body as it is.
    #[default]
    Amqp091 = 0,
}

impl Format {
    /// An entry with an unknown tag cannot be read, so it is never delivered as what it is not.
    #[inline]
    pub(super) fn from_tag(tag: u8) -> Option<Self> {
        (tag == Self::Amqp091 as u8).then_some(Self::Amqp091)
    }
}
