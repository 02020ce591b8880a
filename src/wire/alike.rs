//! Publishes that differ from an earlier one only in their bodies. They are compared with it instead of being decoded.

use super::frame::{ContentHeader, FRAME_END, Frame, FrameKind, FrameStart};

/// Yields the bodies, each of which is one frame, and stops before anything else.
#[derive(Clone)]
pub struct AlikePublishes<'a, 'b> {
    method: &'a Frame<'a>,
    properties: &'a [u8],
    largest_body: usize,
    pub rest: &'b [u8],
}

impl<'a, 'b> AlikePublishes<'a, 'b> {
    pub fn new(method: &'a Frame<'a>, properties: &'a [u8], largest_body: usize, rest: &'b [u8]) -> Self {
        Self { method, properties, largest_body, rest }
    }

    #[inline]
    pub fn any_follow(&self) -> bool {
        self.clone().next().is_some()
    }

    /// The payload of the first frame of `input`, if it is of this kind and size, and what follows it.
    #[inline(always)]
    fn frame(&self, input: &'b [u8], kind: FrameKind, size: usize) -> Option<(&'b [u8], &'b [u8])> {
        let (start, rest) = input.split_first_chunk::<{ FrameStart::SIZE }>()?;
        let (payload, rest) = rest.split_at_checked(size)?;
        let is_expected = *start == FrameStart { kind, channel: self.method.channel, size }.encode();
        rest.strip_prefix(&[FRAME_END]).filter(|_| is_expected).map(|rest| (payload, rest))
    }
}

impl<'b> Iterator for AlikePublishes<'_, 'b> {
    type Item = &'b [u8];

    #[inline(always)]
    fn next(&mut self) -> Option<&'b [u8]> {
        let (method, rest) = self.frame(self.rest, FrameKind::Method, self.method.payload.len())?;
        let (header, rest) = self.frame(rest, FrameKind::Header, ContentHeader::FIXED + self.properties.len())?;
        let ContentHeader { class, body_size, properties } = ContentHeader::decode(header)?;
        let is_alike = class == ContentHeader::BASIC && properties == self.properties && method == self.method.payload;
        if !is_alike || !(1..=self.largest_body as u64).contains(&body_size) {
            return None;
        }
        let body;
        (body, self.rest) = self.frame(rest, FrameKind::Body, body_size as usize)?;
        Some(body)
    }
}
