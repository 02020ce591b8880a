//! What a chunk consists of. RabbitMQ calls these entries.
//!
//! | Kind | Fields, big-endian |
//! | --- | --- |
//! | A message | Its size (4), whose top bit is 0; the message |
//! | A sub-batch | A bit 1, the compression (3 bits) and 4 spare bits; the number of messages (2); their size (4); the size of what follows (4); the messages, each with its size, compressed |

use bytes::Buf;

const SUB_BATCH: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Item<'a> {
    pub encoded: &'a [u8],
    /// At least 1.
    pub messages: u16,
    /// `None` for a single message, and 0 for a sub-batch that is not compressed.
    pub compression: Option<u8>,
    pub content: &'a [u8],
}

impl<'a> Item<'a> {
    /// Takes one off the front of `input`.
    #[inline]
    pub fn take(input: &mut &'a [u8]) -> Option<Self> {
        let (mut rest, first) = (*input, *input.first()?);
        let (mut messages, mut compression) = (1, None);
        if first & SUB_BATCH != 0 {
            let mut header = rest.split_off(..7)?.get(1..)?;
            (messages, compression) = (header.get_u16(), Some(first >> 4 & 7));
        }
        let size = rest.try_get_u32().ok().filter(|_| messages > 0)?;
        let content = rest.split_off(..size as usize)?;
        Some(Self { encoded: input.split_off(..input.len() - rest.len())?, messages, compression, content })
    }

    pub fn is_compressed(&self) -> bool {
        self.compression.is_some_and(|codec| codec > 0)
    }

    /// Whether it is a sub-batch that does not hold as many messages as it says. A compressed one is not looked into.
    #[inline]
    pub fn is_miscounted(&self) -> bool {
        self.compression == Some(0) && !self.consists_of(self.content)
    }

    /// Whether `plain` is just as many single messages as the item says it has.
    pub(super) fn consists_of(&self, mut plain: &[u8]) -> bool {
        (0..self.messages).all(|_| Item::take(&mut plain).is_some_and(|one| one.compression.is_none()))
            && plain.is_empty()
    }
}
