//! Seeded round trips of tables, properties and entries, and what happens to damaged ones.

use fastrand::Rng;

use super::*;

pub(crate) fn bytes(random: &mut Rng, most: usize) -> Vec<u8> {
    (0..random.usize(..=most)).map(|_| random.u8(..)).collect()
}

fn value(random: &mut Rng, depth: u8) -> Value {
    match random.u8(..if depth == 0 { 15 } else { 17 }) {
        0 => Value::Void,
        1 => Value::Bool(random.bool()),
        2 => Value::I8(random.i8(..)),
        3 => Value::U8(random.u8(..)),
        4 => Value::I16(random.i16(..)),
        5 => Value::U16(random.u16(..)),
        6 => Value::I32(random.i32(..)),
        7 => Value::U32(random.u32(..)),
        8 => Value::I64(random.i64(..)),
        9 => Value::F32(random.f32()),
        10 => Value::F64(random.f64()),
        11 => Value::Decimal { scale: random.u8(..), digits: random.u32(..) },
        12 => Value::Timestamp(random.u64(..)),
        13 => Value::String(bytes(random, 20)),
        14 => Value::Bytes(bytes(random, 20)),
        15 => Value::Array((0..random.u8(..4)).map(|_| value(random, depth - 1)).collect()),
        _ => Value::Table(table(random, depth - 1)),
    }
}

pub(crate) fn table(random: &mut Rng, depth: u8) -> Table {
    (0..random.u8(..5)).map(|_| (bytes(random, 6), value(random, depth))).collect()
}

pub(crate) fn damaged(random: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    bytes.iter_mut().filter(|_| random.u8(..16) == 0).for_each(|byte| *byte ^= 0x15);
    bytes.truncate(random.usize(..=bytes.len() * 4));
    bytes
}

#[test]
fn a_table_comes_back_with_every_type_and_a_damaged_one_is_refused_or_readable() {
    let (mut random, mut encoded) = (Rng::with_seed(1), Vec::new());
    for _ in 0..5000 {
        let table = table(&mut random, 3);
        table.to_raw(&mut encoded);
        assert_eq!(RawTable::new(&encoded).map(RawTable::decode), Some(table));
        if let Some(raw) = RawTable::new(&damaged(&mut random, &encoded)) {
            assert_eq!(raw.decode().to_raw(&mut encoded).bytes().len(), raw.bytes().len());
        }
    }
}

#[test]
fn nesting_ends_at_its_limit() {
    let wraps: [fn(Value) -> Value; 2] =
        [|inner| Value::Array(vec![inner]), |inner| Value::Table([("", inner)].into_iter().collect())];
    for wrap in wraps {
        for (depth, accepted) in [(MAX_NESTING, true), (MAX_NESTING + 1, false)] {
            let table: Table = [("", (0..depth).fold(Value::Void, |inner, _| wrap(inner)))].into_iter().collect();
            assert_eq!(RawTable::new(table.to_raw(&mut Vec::new()).bytes()).is_some(), accepted, "{depth} deep");
        }
    }
}

#[test]
fn every_set_of_properties_comes_back_and_a_part_of_one_is_refused() {
    let (mut random, mut buffer) = (Rng::with_seed(2), Vec::new());
    for present in 0..1 << 14 {
        let has = |nth: usize| present >> (13 - nth) & 1 == 1;
        let texts: [_; 14] = std::array::from_fn(|_| bytes(&mut random, 3));
        let text = |nth: usize| has(nth).then_some(&texts[nth][..]);
        let properties = Properties {
            content_type: text(0),
            content_encoding: text(1),
            headers: has(2).then_some(table(&mut random, 1).to_raw(&mut buffer)),
            delivery_mode: has(3).then(|| random.u8(..)),
            priority: has(4).then(|| random.u8(..)),
            correlation_id: text(5),
            reply_to: text(6),
            expiration: text(7),
            message_id: text(8),
            timestamp: has(9).then(|| random.u64(..)),
            kind: text(10),
            user_id: text(11),
            app_id: text(12),
            cluster_id: text(13),
        };
        let encoded = properties.encode();
        assert_eq!(encoded[..2], u16::to_be_bytes(present << 2));
        assert_eq!(Properties::decode(&encoded), Some(properties));
        assert_eq!(Properties::decode(&encoded[..random.usize(..encoded.len())]), None);
        let other = damaged(&mut random, &encoded);
        assert!(Properties::decode(&other).is_none_or(|properties| properties.encode() == other));
    }
}

#[test]
fn an_entry_comes_back_from_disk_and_a_part_of_one_is_refused() {
    let mut random = Rng::with_seed(3);
    for _ in 0..2000 {
        let [exchange, routing_key, bcc, properties] = &[255, 255, 2, 40].map(|most| bytes(&mut random, most));
        let body = &vec![random.u8(..); [0, 1, 100, LARGE_BODY - 1, LARGE_BODY][random.usize(..5)]];
        let (body, persistent, priority) = (Body::Borrowed(body), random.bool(), random.u8(..));
        let (ttl, deaths) = (random.bool().then(|| random.u64(..)), random.u32(..3));
        let (moved, due) = (random.bool(), random.u64(..3).try_into().ok());
        let message = Message {
            exchange,
            routing_key,
            bcc,
            properties,
            body,
            persistent,
            priority,
            ttl,
            deaths,
            moved,
            due,
            ..Message::default()
        };
        let (id, stamp) = (random.u64(..super::MAX_COUNT), Stamp(random.u64(..)));
        let [mut staged, mut paged, mut stored] = Default::default();
        let large_body = Entry::encode(&message, &mut staged);
        Entry::new(&staged, large_body.as_ref()).copy_as(id, stamp, &mut paged);
        Entry::new(&paged, large_body.as_ref()).copy_whole(&mut stored);

        let entries = Entries::from_disk(stored.clone().into()).unwrap();
        let read: Vec<_> = entries.iter().map(|entry| (entry.id(), entry.stamp(), entry.message())).collect();
        assert_eq!(read, [(id, stamp, message)]);
        assert_eq!(Entries::from_disk(stored[..random.usize(..stored.len())].to_vec().into()), None);
        stored[random.usize(..28)] = random.u8(..);
        if let Some(entries) = Entries::from_disk(stored.into()) {
            let mut messages = entries.iter().filter(|entry| !entry.is_chunk());
            assert!(messages.all(|entry| entry.message().body.bytes().len() == entry.body_size() as usize));
        }
    }
}
