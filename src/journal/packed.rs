//! Many settlements and returns as one record, so that a scattered backlog can be purged, requeued or copied without a
//! record in memory for each of its messages.

use super::{LaneId, Record, Returns, Rows};
use crate::message::Millis;

/// At most so many records become one.
const PACK: usize = 1024;

/// Adds a settlement or a return to the records of one queue.
#[inline]
pub fn push(records: &mut Vec<Record>, record: Record) {
    records.push(record);
    if records.len().is_multiple_of(PACK) {
        pack_last(records);
    }
}

#[cold]
fn pack_last(records: &mut Vec<Record>) {
    let start = records.len() - records.iter().rev().take(PACK).map_while(row).count();
    let Some(queue) = records.get(start).map(Record::id) else { return };
    let rows: Rows<5> = records.drain(start..).filter_map(|record| row(&record)).collect();
    records.push(Record::Packed { queue, rows: rows.into_bytes().into() });
}

/// The lane, the first id and the number of ids. Then 0 and the bytes, or one more than the returns and the due time.
fn row(record: &Record) -> Option<[u64; 5]> {
    let (lane, ids, kind, value) = match record {
        Record::Settle { lane, ids, bytes, .. } => (lane, ids, 0, *bytes),
        Record::Return { lane, ids, returns, .. } => (lane, ids, returns.counts().saturating_add(1), returns.due.0),
        _ => return None,
    };
    Some([lane.0.into(), ids.start, ids.end - ids.start, kind, value])
}

impl Record {
    /// The records that a packed one stands for. Any other stands for itself.
    pub fn unpack(self) -> impl Iterator<Item = Self> {
        let (queue, rows, plain) = match self {
            Self::Packed { queue, rows } => (queue, rows, None),
            other => (other.id(), Default::default(), Some(other)),
        };
        let record = move |[lane, start, len, kind, value]: [u64; 5]| {
            let (lane, ids) = (LaneId(lane.try_into().ok()?), start..start.checked_add(len).filter(|_| len > 0)?);
            Some(match kind.checked_sub(1) {
                None => Self::Settle { queue, lane, ids, bytes: value },
                Some(count) => Self::Return { queue, lane, ids, returns: Returns::from_counts(count, Millis(value)) },
            })
        };
        plain.into_iter().chain(Rows::read(rows).map_while(record))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn packed_records_read_back_in_order() {
        let record = |id: u64| {
            let (queue, lane, ids) = (7, LaneId::new(id as u8 % 2, true), 2 * id..2 * id + 1);
            match id % 1500 {
                1499 => Record::Skip { queue, lane, next: id },
                ..700 => Record::Settle { queue, lane, ids, bytes: [id, Record::UNKNOWN_SIZE][id as usize % 2] },
                _ => Record::Return {
                    queue,
                    lane,
                    ids,
                    returns: Returns { count: id as u32 % 3, released: id as u32 % 2, due: Millis(id) },
                },
            }
        };
        let (mut records, mut encoded) = (Vec::new(), Vec::new());
        (0..3000).for_each(|id| push(&mut records, record(id)));
        assert!(records.len() < PACK && matches!(records[0], Record::Packed { .. }));
        records.iter().for_each(|record| record.encode_as(7, &mut encoded));
        let mut encoded = encoded.into();
        assert!(std::iter::from_fn(|| Record::decode(&mut encoded)).flat_map(Record::unpack).eq((0..3000).map(record)));
    }
}
