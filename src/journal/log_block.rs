//! The payload of a block of the log: records, among which a large body stands once however many of them have it.

use bytes::{Buf, BufMut, Bytes};

use super::LaneId;
use super::bodies::{self, Address, Bodies};
use super::record::{HEAD, Record};
use crate::message::{Entries, MAX_COUNT};

/// The kind of an enqueue whose body stands earlier in the block. Its first two numbers are the body's offset and size.
const REPEAT: u8 = 8;

/// A record that waits for a commit.
pub struct Pending {
    pub record: Record,
    /// Whether a crash may separate it from the next one.
    ends_unit: bool,
    pub ends_block: bool,
    /// Where its body stands in the block, if an earlier record has the same.
    repeats: Option<usize>,
}

impl Pending {
    pub fn new(record: Record, ends_unit: bool) -> Self {
        Self { record, ends_unit, ends_block: false, repeats: None }
    }

    pub fn body(&self) -> Option<Address> {
        let Record::Enqueue { entries, .. } = &self.record else { return None };
        entries.large_body().map(bodies::address)
    }

    pub fn head(&self) -> [u8; HEAD] {
        let mut head = self.record.head();
        if let Some(offset) = self.repeats {
            let [entry, body] = self.record.parts();
            let mut numbers = &mut head[HEAD - 4 * 8..];
            [offset, body.len(), 0, entry.len()].into_iter().for_each(|number| numbers.put_u64_le(number as u64));
            head[0] = REPEAT;
        }
        head
    }

    /// What follows the head.
    pub fn parts(&self) -> [&[u8]; 2] {
        let [first, second] = self.record.parts();
        [first, if self.repeats.is_some() { &[] } else { second }]
    }

    fn size(&self) -> usize {
        HEAD + self.parts().iter().map(|part| part.len()).sum::<usize>()
    }
}

/// Divides a commit into blocks of whole units, and returns the size of their payloads. A block ends at about
/// `block_size`, unless the next unit repeats one of its bodies.
pub fn lay_out(records: &mut [Pending], block_size: usize) -> usize {
    let (mut total, mut size) = (0, 0);
    let mut offsets = foldhash::HashMap::<Address, usize>::default();
    let mut previous: Option<&mut Pending> = None;
    for unit in records.split_inclusive_mut(|pending| pending.ends_unit) {
        let too_long = size + unit.iter().map(|pending| pending.record.size()).sum::<usize>() > block_size;
        if let Some(previous) = previous
            && too_long
            && !unit.iter().filter_map(Pending::body).any(|body| offsets.contains_key(&body))
        {
            previous.ends_block = true;
            total += std::mem::take(&mut size);
            offsets.clear();
        }
        for pending in unit.iter_mut() {
            let body = pending.body();
            (pending.ends_block, pending.repeats) = (false, body.and_then(|body| offsets.get(&body).copied()));
            size += pending.size();
            if let Some(body @ (_, length)) = body {
                offsets.entry(body).or_insert_with(|| size - length);
            }
        }
        previous = unit.last_mut();
    }
    total + size
}

/// The records as far as they can be read, and whether that is all of the payload. Repeated bodies come out shared.
pub fn decode(payload: &Bytes, bodies: &Bodies) -> (Vec<Record>, bool) {
    let (mut rest, mut records) = (payload.clone(), Vec::new());
    while let Some(&kind) = rest.first() {
        match if kind == REPEAT { decode_repeat(&mut rest, payload, bodies) } else { Record::decode(&mut rest) } {
            Some(record) => records.push(record),
            None => return (records, false),
        }
    }
    (records, true)
}

fn decode_repeat(input: &mut Bytes, payload: &Bytes, bodies: &Bodies) -> Option<Record> {
    let before = payload.len() - input.len();
    let mut head = (input.len() >= HEAD).then(|| input.split_to(HEAD))?.slice(1..);
    let (queue, lane) = (head.get_u64_le(), LaneId(head.get_u32_le()));
    let [offset, length, _, size] = std::array::from_fn(|_| head.get_u64_le() as usize);
    let end = offset.checked_add(length).filter(|&end| end <= before && size <= input.len() && queue < MAX_COUNT)?;
    let entry = input.split_to(size);
    let entries = Entries::from_disk_apart(entry, bodies.share(payload.slice(offset..end)))?;
    Some(Record::Enqueue { queue, lane, entries })
}
