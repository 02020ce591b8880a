//! Segment files: the pages of one lane, in order, each a block.
//!
//! A page's fields are its first id, the id after its last, its number of messages, and its queue and lane. A message
//! with a shared body is a page of its own, with 0 as the number: a [`Reference`], then the entry without its body.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::ids::IdSet;
use crate::message::Stamp;

/// A page ends at either of these. They bound what damage costs, and the walk to a message within its page.
pub const PAGE_BYTES: usize = 120 * 1024;
pub const PAGE_MESSAGES: u64 = 256;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Segment {
    pub number: u64,
    pub salt: u32,
    pub ids: Range<u64>,
    pub first_stamp: Stamp,
    pub messages: u64,
    pub size: u64,
    /// The shared bodies that its pages refer to, and their size.
    pub bodies: IdSet,
    pub body_bytes: u64,
    /// How much of the file is known to be on disk.
    pub synced: u64,
    /// Whether pages may still be added.
    pub open: bool,
    /// A sync has failed, so the file must be copied before a checkpoint can rely on it.
    pub suspect: bool,
    /// How many of its messages were unsettled at the last collection.
    pub live_before: u64,
    /// An id, and an offset before which no page holds that id or a later one: where the last read ended.
    pub bookmark: (u64, u64),
}

impl Segment {
    /// The disk space that it keeps in use.
    pub fn weight(&self) -> u64 {
        self.size + self.body_bytes
    }
}

/// A shared body's id, and where it was first written. Only the id lasts, since the body may be copied elsewhere.
#[derive(Clone, Copy, Debug)]
pub struct Reference {
    pub id: u64,
    pub segment: u64,
    pub offset: u64,
}

impl Reference {
    pub fn encode(self, out: &mut Vec<u8>) {
        [self.id, self.segment, self.offset].into_iter().for_each(|number| out.put_u64_le(number));
    }

    pub fn decode(input: &mut Bytes) -> Option<Self> {
        let mut number = || input.try_get_u64_le().ok();
        Some(Self { id: number()?, segment: number()?, offset: number()? })
    }
}

pub fn name(number: u64) -> String {
    format!("{number:016x}.seg")
}

pub fn number(name: &str) -> Option<u64> {
    u64::from_str_radix(name.strip_suffix(".seg")?, 16).ok().filter(|&number| self::name(number) == name)
}
