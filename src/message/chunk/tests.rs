use std::io::Write;

use super::*;
use crate::message::{Entries, Stamp};

fn single(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u32).to_be_bytes()[..], message].concat()
}

fn sub_batch(codec: u8, count: u16, content: &[u8]) -> Vec<u8> {
    [&[0x80 | codec << 4][..], &count.to_be_bytes(), &[0; 4], &single(content)].concat()
}

fn gzip(plain: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn stored(builder: ChunkBuilder, first: u64) -> Entries {
    let (entries, mut bytes) = (builder.finish(b"s"), Vec::new());
    entries.iter().next().unwrap().copy_as(first, Stamp(1), &mut bytes);
    Entries::from_disk([&bytes[..], entries.parts()[1]].concat().into()).unwrap()
}

/// Each message's offset, payload and filter value.
fn unpack_all(chunk: &Entries, from: u64) -> Vec<(u64, Vec<u8>, Vec<u8>)> {
    let (entry, mut next, mut all) = (chunk.iter().next().unwrap(), from, Vec::new());
    while next < entry.end() {
        let mut unpacked = Unpacked::starting_at(next);
        unpacked.add(&entry);
        next = unpacked.end;
        for one in unpacked.into_runs().iter().flat_map(Entries::iter) {
            let value = one.message().text_header(FILTER_VALUE).unwrap_or_default();
            all.push((one.id(), one.message().payload().into(), value.into()));
        }
    }
    all
}

#[test]
fn a_trimmed_chunk_runs_from_the_first_wanted_item_to_the_last() {
    for seed in 0..500 {
        let (mut random, mut builder) = (fastrand::Rng::with_seed(seed), ChunkBuilder::new(b"", None));
        let items = Vec::from_iter((0..random.u8(1..8)).map(|nth| {
            let (count, content) = (random.u16(1..4), vec![nth; random.usize(..5)]);
            let encoded = if count == 1 { single(&content) } else { sub_batch(1, count, &content) };
            (["", "a", "b"][random.usize(..3)].as_bytes(), u32::from(count), encoded)
        }));
        items.iter().for_each(|(value, _, encoded)| builder.add(0, value, Item::take(&mut &encoded[..]).unwrap()));
        let (entries, wanted) = (stored(builder, 0), ["", "a"][random.usize(..2)].as_bytes());
        let found = entries.iter().next().unwrap().chunk().unwrap().trimmed(|value| value == wanted);
        let Some(first) = items.iter().position(|one| one.0 == wanted) else {
            assert_eq!(found, None, "seed {seed}");
            continue;
        };
        let kept = &items[first..=items.iter().rposition(|one| one.0 == wanted).unwrap()];
        let [skipped, messages] = [&items[..first], kept].map(|part| part.iter().map(|one| one.1).sum());
        let data = &Vec::from_iter(kept.iter().flat_map(|one| one.2.clone()));
        let expected = Excerpt { skipped, messages, item_count: kept.len() as u16, crc: crc32fast::hash(data), data };
        assert_eq!(found, Some(expected), "seed {seed}");
    }
}

#[test]
fn a_chunk_gives_back_its_messages_from_any_offset_and_after_any_id() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut builder, mut id, mut model) = (ChunkBuilder::new(b"p", None), 0, Vec::new());
        for _ in 0..random.usize(1..40) {
            id += random.u64(1..3);
            let value = ["", "", "a", "bb"][random.usize(..4)].as_bytes();
            let size = if random.u8(..20) == 0 { 50_000 } else { random.usize(..30) };
            let messages = Vec::from_iter((0..random.u8(1..4)).map(|nth| vec![b'a' + nth; size]));
            let plain = Vec::from_iter(messages.iter().flat_map(|message| single(message)));
            let encoded = match messages.len() as u16 {
                1 => plain,
                2 => sub_batch(0, 2, &plain),
                count => sub_batch(1, count, &gzip(&plain)),
            };
            builder.add(id, value, Item::take(&mut &encoded[..]).unwrap());
            model.extend(messages.into_iter().map(|message| (id, message, value.to_vec())));
        }
        let expected = |after: u64| {
            let left = model.iter().filter(|(id, ..)| *id > after).cloned();
            Vec::from_iter((100..).zip(left).map(|(offset, (_, message, value))| (offset, message, value)))
        };
        let (whole, skipped) = (stored(builder, 100), random.usize(..model.len()));
        assert!(unpack_all(&whole, 100 + skipped as u64) == expected(0)[skipped..], "seed {seed}");

        let (chunk, after) = (whole.iter().next().unwrap().chunk().unwrap(), random.u64(..id));
        assert_eq!(chunk.publishing_ids(), Some((model[0].0, id)), "seed {seed}");
        assert!(unpack_all(&stored(chunk.after(after), 100), 100) == expected(after), "seed {seed}");
    }
}

#[test]
fn a_sub_batch_that_cannot_be_read_is_one_message_that_says_why() {
    let bomb = gzip(&vec![0; 1 << 20]).repeat(MAX_UNCOMPRESSED as usize / (1 << 20) + 1);
    for (encoded, why) in [
        (sub_batch(7, 2, b"?"), "compression 7 is unknown"),
        (sub_batch(0, 2, &single(b"one")), "it does not consist of 2 messages"),
        (sub_batch(1, 2, &bomb), "it is larger than 33554432 bytes"),
    ] {
        let (mut builder, mut unpacked) = (ChunkBuilder::default(), Unpacked::starting_at(5));
        builder.add(0, b"", Item::take(&mut &encoded[..]).unwrap());
        unpacked.add(&stored(builder, 5).iter().next().unwrap());
        assert_eq!(unpacked.end, 7);
        let [run] = &unpacked.into_runs()[..] else { panic!("{why}") };
        let message = run.iter().next().unwrap().message();
        assert_eq!((run.ids(), message.text_header(UNREADABLE)), (5..6, Some(why.as_bytes())));
        assert!(*message.payload() == encoded);
    }
}
