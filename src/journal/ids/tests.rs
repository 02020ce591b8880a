use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;
use crate::message::Millis;

fn encoded(encode: impl FnOnce(&mut Vec<u8>)) -> Vec<u8> {
    let mut out = Vec::new();
    encode(&mut out);
    out
}

/// Mostly a few ids, and now and then a stretch across blocks.
fn some_ids(random: &mut Rng, space: u64) -> Range<u64> {
    let (start, most) = (random.u64(..space), if random.u8(..60) == 0 { space } else { 4 });
    start..start + random.u64(..most)
}

#[test]
fn a_set_agrees_with_a_set_of_single_ids() {
    let mut steps_with_bitmaps = 0;
    for seed in 0..24 {
        let (mut random, space) = (Rng::with_seed(seed), [50, 3 * BLOCK][seed as usize % 2]);
        let (mut set, mut naive) = (IdSet::default(), BTreeSet::new());
        for step in 0..1000 {
            let ids = some_ids(&mut random, space);
            let present = naive.range(ids.clone()).count() as u64;
            assert_eq!(set.count_within(ids.clone()), present, "seed {seed}");
            assert_eq!(set.overlaps(ids.clone()), present > 0, "seed {seed}");
            assert!(set.gaps(ids.clone()).flatten().eq(ids.clone().filter(|id| !naive.contains(id))), "seed {seed}");
            if random.bool() {
                set.insert(ids.clone());
                naive.extend(ids);
            } else {
                assert_eq!(set.remove(ids.clone()), present, "seed {seed}");
                ids.for_each(|id| _ = naive.remove(&id));
            }
            assert_eq!(set.len(), naive.len() as u64, "seed {seed}");
            assert_eq!(set.first().map(|ids| ids.start), naive.first().copied(), "seed {seed}");
            steps_with_bitmaps += u32::from(set.bitmaps.is_some());
            if step % 20 == 0 {
                assert!(set.ranges().flatten().eq(naive.iter().copied()), "seed {seed}");
                assert!(set.ranges().all(|range| !naive.contains(&range.end)), "seed {seed}: ranges touch");
                let read = IdSet::decode(&mut &encoded(|out| set.encode(out))[..], 2, 2 * space).unwrap();
                assert_eq!((read.len(), &read), (set.len(), &set), "seed {seed}");
            }
        }
    }
    assert!(steps_with_bitmaps > 1000, "{steps_with_bitmaps}");
}

#[test]
fn a_scattered_set_takes_little_more_than_a_bit_for_an_id() {
    const IDS: u64 = 100 * BLOCK;
    for step in [2, 3, 10, 100] {
        let mut acked = IdSet::from_iter(std::iter::once(0..IDS));
        (0..IDS).step_by(step).for_each(|id| _ = acked.remove(id..id + 1));
        let requeued: IdSet = (0..IDS).rev().filter(|&id| !acked.contains(id)).map(|id| id..id + 1).collect();
        for set in [&acked, &requeued] {
            assert!(encoded(|out| set.encode(out)).len() as u64 <= IDS / 7, "every {step}");
        }
        requeued.ranges().for_each(|ids| acked.insert(ids));
        assert!(acked.bitmaps.is_none() && acked.starts.len() == 1, "every {step}");
    }
}

#[test]
fn a_stored_set_with_ids_beyond_its_lane_is_refused() {
    let set: IdSet = (0..100).map(|id| 2 * id..2 * id + 1).collect();
    let bytes = encoded(|out| set.encode(out));
    assert_eq!(IdSet::decode(&mut &bytes[..], 2, 199), Some(set));
    assert_eq!(IdSet::decode(&mut &bytes[..], 2, 198), None);
}

#[test]
fn returns_agree_with_a_map_of_single_ids() {
    for seed in 0..20 {
        let (mut random, space) = (Rng::with_seed(seed), [40, 1500][seed as usize % 2]);
        let (mut map, mut live) = (ReturnMap::default(), IdSet::from_iter(std::iter::once(0..space)));
        let mut naive: BTreeMap<_, _> = (0..space).map(|id| (id, None)).collect();
        for step in 0..600 {
            let ids = some_ids(&mut random, space);
            if random.u8(..4) > 0 {
                let returns = Returns { count: random.u32(1..3), released: 0, due: Millis(random.u64(..2) << 40) };
                map.set(ids.clone(), returns, &live);
                naive.range_mut(ids).for_each(|(_, known)| *known = Some(returns));
            } else if live.remove(ids.clone()) > 0 {
                map.forget(ids.clone(), &live);
                ids.for_each(|id| _ = naive.remove(&id));
            }
            if step % 30 == 0 {
                assert!(naive.iter().all(|(id, &returns)| map.get(id) == returns), "seed {seed}");
                assert!(map.iter().all(|(ids, _)| live.overlaps(ids)), "seed {seed}");
                let read = ReturnMap::decode(&mut &encoded(|out| map.encode(out))[..], 2);
                assert_eq!(read.as_ref(), Some(&map), "seed {seed}");
            }
        }
        map.forget(0..u64::MAX, &IdSet::default());
        assert!(map.is_empty(), "seed {seed}");
    }
}

#[test]
fn scattered_returns_take_a_few_bytes_each_and_none_between_acks() {
    for (case, others_acked, most_bytes) in [("the others wait", false, 3 * 5000), ("the others are acked", true, 32)] {
        let (mut map, mut live) = (ReturnMap::default(), IdSet::from_iter(std::iter::once(0..10_000)));
        for id in (0..10_000).step_by(2) {
            map.set(id..id + 1, Returns { count: 1, released: 0, due: Millis(1 << 40) }, &live);
            if others_acked {
                live.remove(id + 1..id + 2);
                map.forget(id + 1..id + 2, &live);
            }
        }
        assert!(encoded(|out| map.encode(out)).len() <= most_bytes, "{case}");
    }
}

#[test]
fn format_1_is_read() {
    let numbers = |numbers: &[u64]| Vec::from_iter(numbers.iter().flat_map(|number| number.to_le_bytes()));
    let set = IdSet::decode(&mut &numbers(&[2, 3, 5, 8, 9])[..], 1, 9).unwrap();
    assert!(set.ranges().eq([3..5, 8..9]));
    let map = ReturnMap::decode(&mut &numbers(&[2, 3, 5, 1, 0, 8, 9, 2, 77])[..], 1).unwrap();
    let expected = [
        (3..5, Returns { count: 1, released: 0, due: Millis(0) }),
        (8..9, Returns { count: 2, released: 0, due: Millis(77) }),
    ];
    assert!(map.iter().eq(expected));
}

#[test]
fn rows_read_back_as_they_were_written() {
    let mut random = Rng::with_seed(0);
    let mut number = || [0, 1, u64::MAX, 1 << 63, random.u64(..)][random.usize(..5)];
    let rows: Vec<[u64; 8]> = (0..500).map(|_| std::array::from_fn(|_| number())).collect();
    assert!(rows.iter().copied().collect::<Rows<8>>().iter().eq(rows));
}
