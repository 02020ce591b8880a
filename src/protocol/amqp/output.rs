//! Frames on their way to the socket. Small ones are copied into one buffer; large bodies are only pointed at.

use std::collections::VecDeque;
use std::io::IoSlice;

use bytes::{Buf, Bytes};

use super::trim::trimmed;
use crate::message::Body;
use crate::wire::{ContentHeader, FRAME_END, FRAME_OVERHEAD, Frame, FrameKind, Method};

/// A client with this much of unread replies, deliveries aside, is not read either.
pub const MAX_REPLIES: usize = 8 << 20;
/// Below this a frame's part of a shared body is copied all the same, which is cheaper than one more slice to write.
const WORTH_SHARING: usize = 16 * 1024;
/// What a content header holds before its properties: the class, the weight and the size of the body.
const BEFORE_PROPERTIES: usize = 12;

pub struct Output {
    max_payload: usize,
    /// Whether a content header is sent whole even if it exceeds `max_payload`.
    pub whole_headers: bool,
    buffer: Vec<u8>,
    /// How much of the buffer has been written.
    sent: usize,
    /// Parts of bodies, each with the place in the buffer where it belongs.
    shared: VecDeque<(usize, Bytes)>,
    shared_bytes: usize,
}

impl Output {
    pub fn new(frame_max: u32) -> Self {
        let max_payload = frame_max as usize - FRAME_OVERHEAD;
        Self {
            max_payload,
            whole_headers: false,
            buffer: Vec::new(),
            sent: 0,
            shared: VecDeque::new(),
            shared_bytes: 0,
        }
    }

    pub fn len(&self) -> usize {
        self.buffer.len() - self.sent + self.shared_bytes
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn reserve(&mut self, bytes: usize) {
        self.buffer.reserve(bytes);
    }

    #[inline(always)]
    pub fn method(&mut self, channel: u16, method: Method<'_>) {
        method.encode_frame(channel, &mut self.buffer);
    }

    pub fn heartbeat(&mut self) {
        Frame { kind: FrameKind::Heartbeat, channel: 0, payload: &[] }.encode(&mut self.buffer);
    }

    /// A content header and its body frames. Returns false if headers had to be left out for the frame to fit.
    #[inline]
    #[must_use]
    pub fn content(&mut self, channel: u16, properties: &[u8], body: Body<'_>) -> bool {
        let header = ContentHeader { class: ContentHeader::BASIC, body_size: body.bytes().len() as u64, properties };
        let fits = BEFORE_PROPERTIES + properties.len() <= self.max_payload || self.whole_headers;
        if fits {
            header.encode_frame(channel, &mut self.buffer);
        } else {
            self.trimmed_header(channel, header);
        }
        for payload in body.bytes().chunks(self.max_payload) {
            let frame = Frame { kind: FrameKind::Body, channel, payload };
            match body {
                Body::Shared(whole) if payload.len() >= WORTH_SHARING => {
                    self.buffer.extend_from_slice(&frame.start());
                    self.shared.push_back((self.buffer.len(), whole.slice_ref(payload)));
                    self.shared_bytes += payload.len();
                    self.buffer.push(FRAME_END);
                }
                _ => frame.encode(&mut self.buffer),
            }
        }
        fits
    }

    #[cold]
    fn trimmed_header(&mut self, channel: u16, header: ContentHeader<'_>) {
        let properties = &trimmed(header.properties, self.max_payload - BEFORE_PROPERTIES);
        ContentHeader { properties, ..header }.encode_frame(channel, &mut self.buffer);
    }

    /// Adds frames that were held back, none of them written yet.
    pub fn append(&mut self, later: Self) {
        let base = self.buffer.len();
        self.shared.extend(later.shared.into_iter().map(|(at, bytes)| (base + at, bytes)));
        self.shared_bytes += later.shared_bytes;
        self.buffer.extend_from_slice(&later.buffer);
    }

    /// What to write next, in order.
    pub fn slices(&self) -> impl Iterator<Item = IoSlice<'_>> {
        let mut from = self.sent;
        let stops = self.shared.iter().map(|(at, bytes)| (*at, &bytes[..])).chain([(self.buffer.len(), &[][..])]);
        let parts = stops.flat_map(move |(at, shared)| [&self.buffer[std::mem::replace(&mut from, at)..at], shared]);
        parts.filter(|part| !part.is_empty()).map(IoSlice::new)
    }

    pub fn advance(&mut self, mut written: usize) {
        while let Some((at, bytes)) = self.shared.front_mut()
            && written > *at - self.sent
        {
            written -= *at - std::mem::replace(&mut self.sent, *at);
            let part = written.min(bytes.len());
            bytes.advance(part);
            (written, self.shared_bytes) = (written - part, self.shared_bytes - part);
            self.shared.pop_front_if(|(_, bytes)| bytes.is_empty());
        }
        self.sent += written;
        if self.is_empty() {
            // An idle connection holds no buffer.
            (self.buffer, self.sent, self.shared) = Default::default();
        } else if self.sent > self.buffer.len() / 2 {
            self.buffer.drain(..self.sent);
            self.shared.iter_mut().for_each(|(at, _)| *at -= self.sent);
            self.sent = 0;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_bytes_are_the_same_however_the_writes_are_cut() {
        let whole: Bytes = (0..70_000).map(|nth| (nth % 251) as u8).collect();
        for seed in 0..200 {
            let (mut random, frame_max) = (fastrand::Rng::with_seed(seed), [4096, 20_000, 131_072][seed as usize % 3]);
            let (mut output, mut expected) = (Output::new(frame_max), Vec::new());
            for step in 0..60 {
                if step < 40 && random.u8(..3) == 0 {
                    let body = whole.slice(..[0, 5, WORTH_SHARING, 70_000][random.usize(..4)]);
                    let (mut later, mut copied) = (Output::new(frame_max), Output::new(frame_max));
                    let target = if random.bool() { &mut output } else { &mut later };
                    assert!(target.content(1, &[0, 0], Body::Shared(&body)));
                    output.append(later);
                    assert!(copied.content(1, &[0, 0], Body::Borrowed(&body)));
                    expected.extend_from_slice(&copied.buffer);
                }
                let slices: Vec<_> = output.slices().collect();
                assert!(slices.iter().map(|slice| &**slice).collect::<Vec<_>>().concat() == expected, "seed {seed}");
                // Often at or beside the end of a slice.
                let edge: usize = slices.iter().take(random.usize(..4)).map(|slice| slice.len()).sum();
                let written = [edge.saturating_sub(1), edge, edge + 1, random.usize(..30_000)][random.usize(..4)];
                output.advance(expected.drain(..written.min(expected.len())).len());
                assert_eq!(output.len(), expected.len(), "seed {seed}");
            }
        }
    }
}
