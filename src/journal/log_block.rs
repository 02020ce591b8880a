//! The payload of a block of the log: records, among which a large body stands once however many of them have it.

use bytes::Bytes;

use super::bodies::{self, Address, Bodies};
use super::record::{HEAD, Record};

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
        self.record.large_body().map(bodies::address)
    }

    pub fn head(&self) -> [u8; HEAD] {
        self.repeats.map_or_else(|| self.record.head(), |offset| self.record.head_apart(offset))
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
    while !rest.is_empty() {
        let before = payload.len() - rest.len();
        let earlier_body = |offset: usize, size| {
            let end = offset.checked_add(size).filter(|&end| end <= before)?;
            Some(bodies.share(payload.slice(offset..end)))
        };
        match Record::decode_with(&mut rest, earlier_body) {
            Some(record) => records.push(record),
            None => return (records, false),
        }
    }
    (records, true)
}
