//! Frames: a header of eight bytes, and then a performative and its payload.

use super::condition;
use crate::message::amqp10::DecodeError;

pub const AMQP_HEADER: [u8; 8] = *b"AMQP\x00\x01\x00\x00";
pub const SASL_HEADER: [u8; 8] = *b"AMQP\x03\x01\x00\x00";
pub const HEARTBEAT: [u8; 8] = [0, 0, 0, 8, 2, 0, 0, 0];
/// Every peer takes frames of this size.
pub const MIN_MAX_FRAME_SIZE: u32 = 512;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum Malformed {
    #[error("frame size ({size} bytes) > maximum frame size ({most} bytes)")]
    TooLarge { size: u32, most: u32 },
    #[error("a frame of {size} bytes cannot have its body at byte {offset}")]
    DataOffset { size: u32, offset: u32 },
    #[error("unexpected frame type {0}")]
    FrameType(u8),
    #[error(transparent)]
    Value(#[from] DecodeError),
    #[error("a frame's body is no performative")]
    NoPerformative,
    #[error("the field '{field}' of {of} is missing, or has the wrong type")]
    Field { of: &'static str, field: &'static str },
}

impl Malformed {
    pub fn condition(self) -> &'static str {
        match self {
            Self::TooLarge { .. } | Self::DataOffset { .. } | Self::FrameType(_) => condition::FRAMING_ERROR,
            Self::Value(_) | Self::NoPerformative | Self::Field { .. } => condition::DECODE_ERROR,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub is_sasl: bool,
    pub channel: u16,
    /// Empty for a heartbeat.
    pub body: &'a [u8],
    /// With the header.
    pub size: usize,
}

impl<'a> Frame<'a> {
    pub const HEADER_SIZE: usize = 8;

    /// `None` until the frame is whole. A bad header is refused at once.
    #[inline]
    pub fn decode(input: &'a [u8], most: u32) -> Result<Option<Self>, Malformed> {
        let Some(&[size @ .., words, kind, high, low]) = input.first_chunk::<8>() else { return Ok(None) };
        let (size, offset) = (u32::from_be_bytes(size), 4 * u32::from(words));
        if size > most {
            return Err(Malformed::TooLarge { size, most });
        } else if !(8..=size).contains(&offset) {
            return Err(Malformed::DataOffset { size, offset });
        } else if kind > 1 {
            return Err(Malformed::FrameType(kind));
        }
        let (is_sasl, channel, size) = (kind == 1, u16::from_be_bytes([high, low]), size as usize);
        Ok(input.get(offset as usize..size).map(|body| Self { is_sasl, channel, body, size }))
    }

    /// The least size that a frame with this start can have.
    pub fn least_size(start: &[u8]) -> usize {
        match start.first_chunk::<8>() {
            Some(&[size @ .., _, _, _, _]) => u32::from_be_bytes(size) as usize,
            None => Self::HEADER_SIZE,
        }
    }
}

/// Appends a frame whose body `write` appends.
pub(super) fn encode(is_sasl: bool, channel: u16, out: &mut Vec<u8>, write: impl FnOnce(&mut Vec<u8>)) {
    let (start, [high, low]) = (out.len(), channel.to_be_bytes());
    out.extend_from_slice(&[0, 0, 0, 0, 2, is_sasl.into(), high, low]);
    write(out);
    let size = (out.len() - start) as u32;
    out[start..start + 4].copy_from_slice(&size.to_be_bytes());
}

/// All of a transfer's frame but the payload. Its size is fixed, so that it can be filled in after the payload.
#[derive(Clone, Copy, Debug)]
pub struct TransferStart {
    pub channel: u16,
    pub handle: u32,
    /// It is the delivery's tag too.
    pub delivery_id: u32,
    pub settled: bool,
}

impl TransferStart {
    pub const SIZE: usize = 33;

    #[inline]
    pub fn encode(self, payload_size: usize, more: bool) -> [u8; Self::SIZE] {
        // The frame's header, and a list of six: handle, id, tag, message format 0, settled and more.
        let mut bytes = *b"size\x02\x00ch\x00\x53\x14\xc0\x14\x06\x70hndl\x70idid\xa0\x04tagg\x43sm";
        let boolean = |value| if value { 0x41 } else { 0x42 };
        bytes[..4].copy_from_slice(&((Self::SIZE + payload_size) as u32).to_be_bytes());
        bytes[6..8].copy_from_slice(&self.channel.to_be_bytes());
        bytes[15..19].copy_from_slice(&self.handle.to_be_bytes());
        bytes[20..24].copy_from_slice(&self.delivery_id.to_be_bytes());
        bytes[26..30].copy_from_slice(&self.delivery_id.to_be_bytes());
        (bytes[31], bytes[32]) = (boolean(self.settled), boolean(more));
        bytes
    }
}
