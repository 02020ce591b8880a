//! What a checkpoint puts in the manifest, as little-endian numbers of eight bytes.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};

use super::LaneId;
use super::format::{FORMAT, Id};
use super::ids::{IdSet, ReturnMap};
use super::lane::{Lane, LaneSummary};
use super::segment::Segment;
use crate::message::{Entries, MAX_COUNT, Stamp};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Checkpoint {
    pub format: u64,
    /// The first block that recovery replays.
    pub first_block: u64,
    pub next_id: Id,
    /// The number that the log's next file was to have.
    pub next_log_file: u64,
    /// Written by a clean stop. It counts only until that next file exists, which a start sees to first.
    pub clean: bool,
}

impl Default for Checkpoint {
    fn default() -> Self {
        Self { format: FORMAT.into(), first_block: 0, next_id: 1, next_log_file: 0, clean: false }
    }
}

fn put(out: &mut Vec<u8>, numbers: impl IntoIterator<Item = u64>) {
    numbers.into_iter().for_each(|number| out.put_u64_le(number));
}

fn get<const N: usize>(input: &mut &[u8]) -> Option<[u64; N]> {
    (input.len() >= 8 * N).then(|| std::array::from_fn(|_| input.get_u64_le()))
}

/// A count, then that many items.
fn get_list<const N: usize>(input: &mut &[u8]) -> Option<Vec<[u64; N]>> {
    let [count] = get(input)?;
    (0..count).map(|_| get(input)).collect()
}

fn ids(start: u64, end: u64) -> Option<Range<u64>> {
    (start < end).then_some(start..end)
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = Vec::new();
        put(&mut out, [self.format, self.first_block, self.next_id, self.next_log_file, self.clean.into()]);
        out
    }

    pub fn decode(mut input: &[u8]) -> Option<Self> {
        let [format, first_block, next_id, next_log_file, clean] = get(&mut input)?;
        let sane = first_block.max(next_id).max(next_log_file) < MAX_COUNT;
        sane.then_some(Self { format, first_block, next_id, next_log_file, clean: clean == 1 })
    }
}

fn put_segment(out: &mut Vec<u8>, segment: &Segment) {
    let Segment { number, salt, ids, first_stamp, messages, size, bodies, body_bytes, .. } = segment;
    put(out, [*number, (*salt).into(), ids.start, ids.end, first_stamp.0, *messages, *size]);
    put(out, [*body_bytes, bodies.ranges().count() as u64]);
    put(out, bodies.ranges().flat_map(|ids| [ids.start, ids.end]));
}

fn get_segment(input: &mut &[u8], format: u32) -> Option<Segment> {
    let [number, salt, start, end, stamp, messages, size] = get(input)?;
    let ([body_bytes], bodies) = if format == 1 { ([0], Vec::new()) } else { (get(input)?, get_list(input)?) };
    Some(Segment {
        number,
        salt: salt.try_into().ok()?,
        ids: ids(start, end)?,
        first_stamp: Stamp(stamp),
        messages,
        size,
        synced: size,
        bodies: bodies.into_iter().map(|[start, end]| ids(start, end.min(MAX_COUNT))).collect::<Option<_>>()?,
        body_bytes,
        ..Segment::default()
    })
}

/// One durable lane. A queue's value is these, one after another.
pub struct LaneSnapshot {
    pub summary: LaneSummary,
    pub segments: Vec<Segment>,
    /// The entries of the live messages that come after the segments.
    pub inline: Vec<u8>,
}

impl LaneSnapshot {
    pub fn encode(&self, out: &mut Vec<u8>) {
        let LaneSummary { id, next, last_stamp, live, live_bytes, estimated, delivered, returns, expiring } =
            &self.summary;
        // Segments go first because they change least, and an unchanged chunk is not written again.
        put(out, [u64::from(FORMAT) << 32 | u64::from(id.0), self.segments.len() as u64]);
        self.segments.iter().for_each(|segment| put_segment(out, segment));
        put(out, [*next, last_stamp.0, *live_bytes, *delivered, u64::from(*expiring) | u64::from(*estimated) << 1]);
        live.encode(out);
        returns.encode(out);
        put(out, [self.inline.len() as u64]);
        out.extend_from_slice(&self.inline);
    }

    pub fn decode(input: &mut &[u8]) -> Option<Self> {
        let [id, count] = get(input)?;
        // A queue's value is rewritten only when the queue changes, so each says its own format. Format 1 has 0 there.
        let (format, id) = (Some((id >> 32).max(1) as u32).filter(|&format| format <= FORMAT)?, id as u32);
        let segments: Vec<_> = (0..count).map(|_| get_segment(input, format)).collect::<Option<_>>()?;
        let [next, last_stamp, live_bytes, delivered, flags] = get(input)?;
        let bounds = segments.iter().flat_map(|one| [one.ids.start, one.ids.end]).chain([next]);
        let counts = segments
            .iter()
            .flat_map(|one| [one.number, one.messages, one.size, one.body_bytes])
            .chain([next, live_bytes]);
        if !bounds.is_sorted() || counts.max() >= Some(MAX_COUNT) {
            return None;
        }
        let summary = LaneSummary {
            id: LaneId(id),
            next,
            last_stamp: Stamp(last_stamp),
            live: IdSet::decode(input, format, next)?,
            live_bytes,
            delivered,
            returns: ReturnMap::decode(input, format)?,
            expiring: flags & 1 != 0,
            estimated: flags & 2 != 0,
        };
        let [size] = get(input)?;
        Some(Self { summary, segments, inline: input.split_off(..size.try_into().ok()?)?.to_vec() })
    }

    pub fn into_lane(self) -> Option<Lane> {
        let mut lane = Lane::new(self.summary, self.segments.into());
        if !self.inline.is_empty() {
            let entries = Entries::from_disk(Bytes::from(self.inline))?;
            let ids = Some(entries.ids()).filter(|ids| lane.written <= ids.start && ids.end <= lane.summary.next)?;
            lane.add_page(ids, entries, 0);
        }
        Some(lane)
    }
}
