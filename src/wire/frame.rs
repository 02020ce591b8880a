//! Frames, and the content header that one kind of frame carries.

use std::ops::Range;

use super::{Method, MethodId};

pub const PROTOCOL_HEADER: [u8; 8] = *b"AMQP\0\0\x09\x01";
pub const FRAME_END: u8 = 0xCE;
/// Kind, channel and size before the payload, and the end marker after it.
pub const FRAME_OVERHEAD: usize = 8;
/// The least `frame_max` that the specification lets a peer ask for.
pub const MIN_FRAME_MAX: u32 = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameKind {
    Method = 1,
    Header = 2,
    Body = 3,
    Heartbeat = 8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Frame<'a> {
    pub kind: FrameKind,
    pub channel: u16,
    pub payload: &'a [u8],
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum FrameError {
    #[error("type {0}: unknown_frame")]
    UnknownKind(u8),
    #[error("frame_too_large: {size} bytes of payload, but the negotiated maximum is {max}")]
    TooLarge { size: usize, max: usize },
    #[error("invalid_frame_end_marker: {0}")]
    BadEnd(u8),
}

/// What comes before a frame's payload.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct FrameStart {
    pub kind: FrameKind,
    pub channel: u16,
    /// Of the payload.
    pub size: usize,
}

impl FrameStart {
    pub const SIZE: usize = 7;

    /// `None` until all of it is there.
    #[inline]
    pub fn decode(input: &[u8]) -> Result<Option<Self>, FrameError> {
        let Some(&[kind, c0, c1, s0, s1, s2, s3]) = input.first_chunk() else { return Ok(None) };
        let kind = match kind {
            1 => FrameKind::Method,
            2 => FrameKind::Header,
            3 => FrameKind::Body,
            8 => FrameKind::Heartbeat,
            other => return Err(FrameError::UnknownKind(other)),
        };
        Ok(Some(Self {
            kind,
            channel: u16::from_be_bytes([c0, c1]),
            size: u32::from_be_bytes([s0, s1, s2, s3]) as usize,
        }))
    }

    #[inline]
    pub fn encode(self) -> [u8; Self::SIZE] {
        let ([c0, c1], [s0, s1, s2, s3]) = (self.channel.to_be_bytes(), (self.size as u32).to_be_bytes());
        [self.kind as u8, c0, c1, s0, s1, s2, s3]
    }
}

/// The whole frame of a `basic.ack` for one delivery.
#[inline]
pub fn ack_frame(channel: u16, tag: u64) -> [u8; 21] {
    let ([c0, c1], [t0, t1, t2, t3, t4, t5, t6, t7]) = (channel.to_be_bytes(), tag.to_be_bytes());
    [FrameKind::Method as u8, c0, c1, 0, 0, 0, 13, 0, 60, 0, 80, t0, t1, t2, t3, t4, t5, t6, t7, 0, FRAME_END]
}

impl<'a> Frame<'a> {
    /// The first frame of `input`, or `None` until all of it is there.
    /// A size above `max_payload` is refused as soon as it can be read.
    #[inline]
    pub fn decode(input: &'a [u8], max_payload: usize) -> Result<Option<Self>, FrameError> {
        let Some(FrameStart { kind, channel, size }) = FrameStart::decode(input)? else { return Ok(None) };
        if size > max_payload {
            return Err(FrameError::TooLarge { size, max: max_payload });
        }
        let rest = &input[FrameStart::SIZE..];
        match rest.get(size) {
            None => Ok(None),
            Some(&FRAME_END) => Ok(Some(Self { kind, channel, payload: &rest[..size] })),
            Some(&other) => Err(FrameError::BadEnd(other)),
        }
    }

    /// Whether it holds that method, which is not decoded.
    #[inline]
    pub fn is_method(&self, MethodId(class, method): MethodId) -> bool {
        let id = u32::from(class) << 16 | u32::from(method);
        self.kind == FrameKind::Method && self.payload.starts_with(&id.to_be_bytes())
    }

    #[inline]
    pub fn size(&self) -> usize {
        self.payload.len() + FRAME_OVERHEAD
    }

    #[inline(always)]
    pub fn encode(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(&self.start());
        out.extend_from_slice(self.payload);
        out.push(FRAME_END);
    }

    #[inline]
    pub fn start(&self) -> [u8; FrameStart::SIZE] {
        FrameStart { kind: self.kind, channel: self.channel, size: self.payload.len() }.encode()
    }
}

#[inline(always)]
fn put_frame(out: &mut Vec<u8>, kind: FrameKind, channel: u16, payload: impl FnOnce(&mut Vec<u8>)) {
    let at = out.len();
    out.extend_from_slice(&[0; FrameStart::SIZE]);
    payload(out);
    let start = FrameStart { kind, channel, size: out.len() - at - FrameStart::SIZE };
    out[at..at + FrameStart::SIZE].copy_from_slice(&start.encode());
    out.push(FRAME_END);
}

/// Appends the `basic.deliver` frame at `earlier` in `out` once more, under another delivery tag.
#[inline(always)]
pub fn repeat_deliver_frame(earlier: Range<usize>, consumer_tag: &str, delivery_tag: u64, out: &mut Vec<u8>) {
    // After the class, the method and the consumer tag with its length.
    let at = out.len() + FrameStart::SIZE + 5 + consumer_tag.len();
    out.extend_from_within(earlier);
    out[at..at + 8].copy_from_slice(&delivery_tag.to_be_bytes());
}

impl Method<'_> {
    #[inline(always)]
    pub fn encode_frame(&self, channel: u16, out: &mut Vec<u8>) {
        put_frame(out, FrameKind::Method, channel, |out| self.encode(out));
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct ContentHeader<'a> {
    pub class: u16,
    pub body_size: u64,
    /// Not yet checked.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// The only class that has content.
    pub const BASIC: u16 = 60;
    /// What it holds before its properties: the class, the weight and the size of the body.
    pub const FIXED: usize = 12;
    /// Property flags that no property list has. Between leverets, the head of an AMQP 1.0 message follows them.
    pub const AMQP10: &'static [u8] = &[0, 1];

    #[inline(always)]
    pub fn decode(payload: &'a [u8]) -> Option<Self> {
        let (&[c0, c1, _, _, body_size @ ..], properties) = payload.split_first_chunk::<{ ContentHeader::FIXED }>()?;
        Some(Self { class: u16::from_be_bytes([c0, c1]), body_size: u64::from_be_bytes(body_size), properties })
    }

    #[inline(always)]
    pub fn encode_frame(&self, channel: u16, out: &mut Vec<u8>) {
        let frame = FrameStart { kind: FrameKind::Header, channel, size: Self::FIXED + self.properties.len() };
        let mut start = [0; FrameStart::SIZE + ContentHeader::FIXED];
        let (frame_start, fixed) = start.split_at_mut(FrameStart::SIZE);
        frame_start.copy_from_slice(&frame.encode());
        fixed[..2].copy_from_slice(&self.class.to_be_bytes());
        fixed[4..].copy_from_slice(&self.body_size.to_be_bytes());
        out.extend_from_slice(&start);
        out.extend_from_slice(self.properties);
        out.push(FRAME_END);
    }
}
