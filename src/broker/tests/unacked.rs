use std::collections::BTreeMap;

use fastrand::Rng;

use crate::broker::queue::InFlight;
use crate::broker::{Taken, Unacked};
use crate::journal::{Journal, LaneId};
use crate::message::Millis;
use crate::queue::{Settings, Sizing, Span};

/// The id and size of each message.
fn messages(taken: &[Taken]) -> Vec<(u64, u64)> {
    let spans = taken.iter().map(|run| &run.held.span);
    let mut messages: Vec<_> = spans.flat_map(|span| span.ids.clone().map(|id| (id, span.mean_size()))).collect();
    // What a rollback has put back comes after packed runs.
    messages.sort_unstable();
    messages
}

#[test]
fn runs_of_deliveries_agree_with_a_map_of_single_ones() {
    let journal = Journal::in_memory(0);
    let queue = super::queue(&journal, Settings::default());
    for seed in 0..300 {
        let (mut random, mut unacked, mut naive) = (Rng::with_seed(seed), Unacked::default(), BTreeMap::new());
        let (mut next_tag, mut next_id, mut settled, mut naive_settled) = (1, 0, Vec::new(), Vec::new());
        let (mut deadlines, pushes) = (BTreeMap::new(), if seed % 30 == 0 { 150 } else { 0 });
        for step in 0..pushes + 150 {
            match if step < pushes { 0 } else { random.u8(..10) } {
                0..3 => {
                    let (count, size) = (random.u64(1..8), random.u64(1..3));
                    (next_tag, next_id) = (next_tag + random.u64(..4) / 3, next_id + random.u64(..4) / 3);
                    let span = Span {
                        lane: LaneId::default(),
                        ids: next_id..next_id + count,
                        bytes: count * size,
                        sizing: Sizing::Equal,
                    };
                    naive.extend((0..count).map(|nth| (next_tag + nth, (next_id + nth, size))));
                    let deadline = Millis(1000 * (1 + next_tag / 20));
                    deadlines.extend((0..count).map(|nth| (next_tag + nth, deadline)));
                    let held = InFlight { epoch: 0, queue: queue.clone(), consumer: None, span };
                    unacked.push(next_tag, held, Some(deadline));
                    (next_tag, next_id) = (next_tag + count, next_id + count);
                }
                3 => {
                    let (start, mut taken) = (random.u64(..=next_tag), Vec::new());
                    let tags = start..start + random.u64(..12);
                    unacked.take_range(tags.clone(), |run| taken.push(run));
                    let expected: Vec<_> = naive.extract_if(tags, |_, _| true).map(|(_, one)| one).collect();
                    assert_eq!(messages(&taken), expected, "seed {seed}");
                }
                4..9 => {
                    let (tag, multiple, mut taken) = (random.u64(..=next_tag), random.u8(..5) == 0, Vec::new());
                    let all = multiple && tag == 0;
                    let known = all || naive.contains_key(&tag);
                    assert_eq!(unacked.take(tag, multiple, |run| taken.push(run)).is_ok(), known, "seed {seed}");
                    let meant = |other: u64| known && (all || other == tag || multiple && other < tag);
                    let expected: Vec<_> = naive.extract_if(.., |&other, _| meant(other)).collect();
                    assert!(messages(&taken).iter().eq(expected.iter().map(|(_, one)| one)), "seed {seed}");
                    if random.bool() {
                        settled.extend(taken);
                        naive_settled.extend(expected);
                    }
                }
                _ => {
                    settled.drain(..).for_each(|run| unacked.restore(run));
                    naive.extend(naive_settled.drain(..));
                }
            }
            assert_eq!(unacked.count(), naive.len() as u64, "seed {seed}");
            assert!(unacked.tags().zip(naive.keys()).all(|(tag, &oldest)| tag == oldest), "seed {seed}");
            if let Some(deadline) = naive.keys().next().map(|tag| deadlines[tag]) {
                let (earliest, _) = unacked.earliest(|_, since| since).unwrap();
                assert!((deadline..=deadline.plus(100)).contains(&earliest), "seed {seed}");
            }
        }
    }
}
