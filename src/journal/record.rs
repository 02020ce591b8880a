//! What the log says. Records name things by id, never by place in a file.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::{Id, LaneId, Returns};
use crate::message::{Entries, MAX_COUNT, Millis};

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Define {
        id: Id,
        value: Bytes,
    },
    /// Removes a definition, and with it any messages stored under its id.
    Undefine {
        id: Id,
    },
    Enqueue {
        queue: Id,
        lane: LaneId,
        entries: Entries,
    },
    /// These messages are gone; their bodies came to `bytes`.
    Settle {
        queue: Id,
        lane: LaneId,
        ids: Range<u64>,
        bytes: u64,
    },
    /// These messages have come back from a consumer.
    Return {
        queue: Id,
        lane: LaneId,
        ids: Range<u64>,
        returns: Returns,
    },
    /// Many settlements and returns: see [`Record::unpack`].
    Packed {
        queue: Id,
        rows: Bytes,
    },
    /// The lane carries on at `next`. Any ids that this leaves out were settled on another node.
    Skip {
        queue: Id,
        lane: LaneId,
        next: u64,
    },
    /// The queue has no messages, and its ids start again.
    Clear {
        queue: Id,
    },
}

/// Every record starts with its kind, an id, a lane and four numbers. Where content follows, the last is its size.
pub const HEAD: usize = 1 + 8 + 4 + 4 * 8;

/// The kind of an enqueue whose large body stands elsewhere. Its first two numbers are the body's place and size.
const BODY_APART: u8 = 8;

impl Record {
    /// In place of a settlement's bytes, if those are to be estimated.
    pub const UNKNOWN_SIZE: u64 = super::lane::UNKNOWN_SIZE;

    /// Appends the whole record, with `id` in place of its own.
    pub fn encode_as(&self, id: Id, out: &mut Vec<u8>) {
        let mut head = self.head();
        head[1..9].copy_from_slice(&id.to_le_bytes());
        out.reserve(self.size());
        [&head[..]].into_iter().chain(self.parts()).for_each(|part| out.extend_from_slice(part));
    }

    /// Like [`Record::encode_as`], but without the large body, which the reader is to find at `place`.
    pub fn encode_apart(&self, id: Id, place: usize, out: &mut Vec<u8>) {
        let mut head = self.head_apart(place);
        head[1..9].copy_from_slice(&id.to_le_bytes());
        out.extend_from_slice(&head);
        out.extend_from_slice(self.parts()[0]);
    }

    pub(super) fn head_apart(&self, place: usize) -> [u8; HEAD] {
        let (mut head, [entry, body]) = (self.head(), self.parts());
        let mut numbers = &mut head[HEAD - 4 * 8..];
        [place, body.len(), 0, entry.len()].into_iter().for_each(|number| numbers.put_u64_le(number as u64));
        head[0] = BODY_APART;
        head
    }

    pub fn large_body(&self) -> Option<&Bytes> {
        if let Self::Enqueue { entries, .. } = self { entries.large_body() } else { None }
    }

    /// The definition or the queue that it is about.
    pub fn id(&self) -> Id {
        match *self {
            Self::Define { id, .. } | Self::Undefine { id } => id,
            Self::Enqueue { queue, .. }
            | Self::Settle { queue, .. }
            | Self::Return { queue, .. }
            | Self::Packed { queue, .. }
            | Self::Skip { queue, .. }
            | Self::Clear { queue } => queue,
        }
    }

    pub fn head(&self) -> [u8; HEAD] {
        let size = (self.size() - HEAD) as u64;
        let (kind, id, lane, numbers) = match self {
            Self::Define { id, .. } => (1, id, 0, [0, 0, 0, size]),
            Self::Undefine { id } => (2, id, 0, [0, 0, 0, size]),
            Self::Enqueue { queue, lane, .. } => (3, queue, lane.0, [0, 0, 0, size]),
            Self::Settle { queue, lane, ids, bytes } => (4, queue, lane.0, [ids.start, ids.end, 0, *bytes]),
            Self::Return { queue, lane, ids, returns } => {
                (5, queue, lane.0, [ids.start, ids.end, returns.due.0, returns.counts()])
            }
            Self::Skip { queue, lane, next } => (6, queue, lane.0, [*next, 0, 0, 0]),
            Self::Clear { queue } => (7, queue, 0, [0; 4]),
            Self::Packed { queue, .. } => (9, queue, 0, [0, 0, 0, size]),
        };
        let mut head = [0; HEAD];
        let mut out = &mut head[..];
        out.put_u8(kind);
        out.put_u64_le(*id);
        out.put_u32_le(lane);
        numbers.into_iter().for_each(|number| out.put_u64_le(number));
        head
    }

    /// What follows the head.
    pub fn parts(&self) -> [&[u8]; 2] {
        match self {
            Self::Define { value, .. } | Self::Packed { rows: value, .. } => [value, &[]],
            Self::Enqueue { entries, .. } => entries.parts(),
            _ => [&[], &[]],
        }
    }

    pub fn size(&self) -> usize {
        HEAD + self.parts().iter().map(|part| part.len()).sum::<usize>()
    }

    /// Takes one record off the front of `input`.
    pub fn decode(input: &mut Bytes) -> Option<Self> {
        Self::decode_with(input, |_, _| None)
    }

    /// Like [`Record::decode`]. `find_body` is given the place and size of a body that stands elsewhere.
    pub fn decode_with(input: &mut Bytes, find_body: impl FnOnce(usize, usize) -> Option<Bytes>) -> Option<Self> {
        if input.len() < HEAD {
            return None;
        }
        let (kind, id, lane) = (input.get_u8(), input.get_u64_le(), LaneId(input.get_u32_le()));
        let (ids, due, last) = (input.get_u64_le()..input.get_u64_le(), Millis(input.get_u64_le()), input.get_u64_le());
        let mut content = || (last <= input.len() as u64).then(|| input.split_to(last as usize));
        Some(match kind {
            _ if id >= MAX_COUNT => return None,
            1 => Self::Define { id, value: Bytes::copy_from_slice(&content()?) },
            2 => Self::Undefine { id },
            3 => Self::Enqueue { queue: id, lane, entries: Entries::from_disk(content()?)? },
            4 if !ids.is_empty() => Self::Settle { queue: id, lane, ids, bytes: last },
            5 if !ids.is_empty() => Self::Return { queue: id, lane, ids, returns: Returns::from_counts(last, due) },
            6 if ids.start < MAX_COUNT => Self::Skip { queue: id, lane, next: ids.start },
            7 => Self::Clear { queue: id },
            BODY_APART => {
                let body = find_body(ids.start as usize, ids.end as usize)?;
                Self::Enqueue { queue: id, lane, entries: Entries::from_disk_apart(content()?, body)? }
            }
            9 => Self::Packed { queue: id, rows: content()? },
            _ => return None,
        })
    }
}
