//! Frames on their way to the socket.

use super::trim::trimmed;
use crate::message::Body;
use crate::protocol::driver;
use crate::wire::{ContentHeader, FRAME_END, FRAME_OVERHEAD, Frame, FrameKind, Method};

/// A client with this much of unread replies, deliveries aside, is not read either.
pub const MAX_REPLIES: usize = 8 << 20;
/// Below this a frame's part of a shared body is copied all the same, which is cheaper than one more slice to write.
const WORTH_SHARING: usize = 16 * 1024;

pub struct Output {
    max_payload: usize,
    /// Whether a content header is sent whole even if it exceeds `max_payload`.
    pub whole_headers: bool,
    pub bytes: driver::Output,
}

impl Output {
    pub fn new(frame_max: u32) -> Self {
        Self {
            max_payload: frame_max as usize - FRAME_OVERHEAD,
            whole_headers: false,
            bytes: driver::Output::default(),
        }
    }

    #[inline(always)]
    pub fn method(&mut self, channel: u16, method: Method<'_>) {
        method.encode_frame(channel, self.bytes.buffer());
    }

    pub fn heartbeat(&mut self) {
        Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] }.encode(self.bytes.buffer());
    }

    /// A content header and its body frames. Returns false if headers had to be left out for the frame to fit.
    #[inline(always)]
    #[must_use]
    pub fn content(&mut self, channel: u16, properties: &[u8], body: Body<'_>) -> bool {
        let header = ContentHeader { class: ContentHeader::BASIC, body_size: body.bytes().len() as u64, properties };
        let fits = ContentHeader::FIXED + properties.len() <= self.max_payload || self.whole_headers;
        if fits {
            header.encode_frame(channel, self.bytes.buffer());
        } else {
            self.trimmed_header(channel, header);
        }
        match body {
            Body::Borrowed(payload) if (1..=self.max_payload).contains(&payload.len()) => {
                Frame { kind: FrameKind::Body, channel, payload }.encode(self.bytes.buffer());
            }
            _ => self.body_frames(channel, body),
        }
        fits
    }

    fn body_frames(&mut self, channel: u16, body: Body<'_>) {
        for payload in body.bytes().chunks(self.max_payload) {
            let frame = Frame { kind: FrameKind::Body, channel, payload };
            match body {
                Body::Shared(whole) if payload.len() >= WORTH_SHARING => {
                    self.bytes.buffer().extend_from_slice(&frame.start());
                    self.bytes.share(whole.slice_ref(payload));
                    self.bytes.buffer().push(FRAME_END);
                }
                _ => frame.encode(self.bytes.buffer()),
            }
        }
    }

    #[cold]
    fn trimmed_header(&mut self, channel: u16, header: ContentHeader<'_>) {
        let properties = &trimmed(header.properties, self.max_payload - ContentHeader::FIXED);
        ContentHeader { properties, ..header }.encode_frame(channel, self.bytes.buffer());
    }

    /// Adds frames that were held back.
    pub fn append(&mut self, later: Self) {
        self.bytes.append(later.bytes);
    }
}
