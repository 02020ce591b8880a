//! The tag that says how a stored message's properties and body are encoded.

/// MQTT and STOMP convert their messages when they are published, so those have the format of AMQP 0-9-1 too.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Format {
    /// A content header's property list, and the body as it is.
    #[default]
    Amqp091 = 0,
    /// The two together are the sections as they were sent. The body is the bytes of a lone data section, or else all
    /// the body's sections and the footer. The entry's own persistence and time to live override the header's.
    Amqp10 = 1,
}

impl Format {
    /// An entry with an unknown tag cannot be read, so it is never delivered as what it is not.
    #[inline]
    pub(super) fn from_tag(tag: u8) -> Option<Self> {
        match tag {
            0 => Some(Self::Amqp091),
            1 => Some(Self::Amqp10),
            _ => None,
        }
    }
}
