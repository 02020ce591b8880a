//! Properties that do not fit in one of a connection's frames. A content header cannot be split, and a strict client
//! drops its connection over a frame that is too large, so the message would come back for ever. It is therefore sent
//! with as many of its headers as fit. A client that moves messages asks for them whole, by a capability.

use crate::message::{Properties, RawTable, RawValue};

/// Says how many headers a message has lost.
const OMITTED: &[u8] = b"x-omitted-headers";
/// That header in wire form, with a 64-bit value.
const OMITTED_SIZE: usize = 1 + OMITTED.len() + 9;
const STREAM_OFFSET: &[u8] = b"x-stream-offset";

struct Header<'a> {
    name: &'a [u8],
    value: RawValue<'a>,
    kept: bool,
}

impl Header<'_> {
    fn size(&self) -> usize {
        1 + self.name.len() + self.value.bytes().len()
    }

    fn is_added_by_broker(&self) -> bool {
        matches!(self.name, b"x-death" | b"x-delivery-count" | STREAM_OFFSET)
            || self.name.starts_with(b"x-first-death-")
            || self.name.starts_with(b"x-last-death-")
    }
}

/// Encodes the properties in at most `most` bytes. The properties other than headers come to under 2,600 bytes, so
/// they fit in the smallest frame.
pub fn trimmed(encoded: &[u8], most: usize) -> Vec<u8> {
    let properties = Properties::decode(encoded).unwrap_or_default();
    let original = properties.headers.unwrap_or_default();
    let mut room = most.saturating_sub(encoded.len() - original.bytes().len());
    let others = original.iter().filter(|(name, _)| *name != OMITTED);
    let mut headers = Vec::from_iter(others.map(|(name, value)| Header { name, value, kept: false }));

    // Without its offset, a stream's consumer could not resume.
    if let Some(offset) = headers.iter_mut().find(|header| header.name == STREAM_OFFSET) {
        offset.kept = take(&mut room, offset.size());
    }
    // If the publisher's headers fit, the broker's other additions must not push one of them out.
    let published: usize = headers.iter().filter(|header| !header.is_added_by_broker()).map(Header::size).sum();
    if published <= room {
        headers.iter_mut().for_each(|header| header.kept |= !header.is_added_by_broker());
        room -= published;
    }
    let is_marked = take(&mut room, OMITTED_SIZE);
    let mut rest = Vec::from_iter(headers.iter_mut().filter(|header| !header.kept));
    rest.sort_by_key(|header| (!header.is_added_by_broker(), header.size()));
    rest.into_iter().for_each(|header| header.kept = take(&mut room, header.size()));

    let mut table = Vec::new();
    let mut put = |name: &[u8], value: &[u8]| table.extend([&[name.len() as u8], name, value].concat());
    headers.iter().filter(|header| header.kept).for_each(|header| put(header.name, header.value.bytes()));
    if is_marked {
        let earlier = original.get(OMITTED).and_then(RawValue::as_integer).unwrap_or(0).max(0);
        let omitted = earlier.saturating_add(headers.iter().filter(|header| !header.kept).count() as i64);
        put(OMITTED, &[&b"l"[..], &omitted.to_be_bytes()].concat());
    }
    Properties { headers: RawTable::new(&table), ..properties }.encode()
}

fn take(room: &mut usize, size: usize) -> bool {
    room.checked_sub(size).map(|left| *room = left).is_some()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::message::{Table, Value};

    #[test]
    fn what_is_left_fits_and_every_omission_is_counted() {
        const MOST: usize = 4096 - 20;
        let longest = Some(&[b'1'; 255][..]);
        for seed in 0..300 {
            let mut random = fastrand::Rng::with_seed(seed);
            let mut header = |nth| (format!("h{nth}"), Value::String(vec![b'x'; 1 << random.usize(..13)]));
            let headers: Table =
                (0..1 + seed % 30).map(&mut header).chain([("large".into(), Value::Bytes(vec![0; MOST]))]).collect();
            let (text, mut buffer) = (longest.filter(|_| seed % 2 == 0), Vec::new());
            let properties = Properties {
                content_type: text,
                content_encoding: text,
                headers: Some(headers.to_raw(&mut buffer)),
                delivery_mode: Some(2),
                priority: Some(1),
                correlation_id: text,
                reply_to: text,
                expiration: text,
                message_id: text,
                timestamp: Some(1),
                kind: text,
                user_id: text,
                app_id: text,
                cluster_id: text,
            };
            let encoded = trimmed(&properties.encode(), MOST);
            assert!(encoded.len() <= MOST, "seed {seed}");
            let left = Properties::decode(&encoded).unwrap();
            assert_eq!(Properties { headers: properties.headers, ..left }, properties, "seed {seed}");
            let (all, left) = (properties.headers.unwrap(), left.headers.unwrap());
            let kept = all.iter().filter(|&(name, value)| left.get(name) == Some(value)).count();
            let omitted = left.get(OMITTED).and_then(RawValue::as_integer).unwrap() as usize;
            assert_eq!((kept + omitted, kept + 1), (all.iter().count(), left.iter().count()), "seed {seed}");
        }
    }
}
