//! A queue on a journal in memory, and on a clock that the test moves.

mod model;
mod reference;
mod unacked;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};
use std::task::{Context, Wake, Waker};

use super::queue::{Condition, Consumer, Queue};
use super::state::Broker;
use crate::journal::Journal;
use crate::message::{Body, Entry, Message, Millis, Properties};
use crate::queue::{QueueSpec, Rules, Settings, Settlement, Turn};

/// With no broker behind it, it starts no timer and moves no dead letter.
fn queue(journal: &Journal, settings: Settings) -> Arc<Queue> {
    Queue::new(Weak::<Broker>::new(), journal, journal.new_id(), ("/", &Arc::default()), QueueSpec::default(), settings)
}

fn turn(queue: &Queue, now: u64) -> Turn<'_, Consumer> {
    Turn { now: Millis(now), lanes: queue.store.lock(), deliveries: Vec::new(), traces: None }
}

/// A queue whose only message is on disk.
fn spilled(journal: &Journal, settings: Settings) -> Arc<Queue> {
    let queue = queue(journal, settings);
    publish(&queue);
    journal.run_spill();
    queue
}

fn publish(queue: &Arc<Queue>) {
    let mut encoded = Vec::new();
    Entry::encode(&Message::default(), &mut encoded);
    queue.run(|queue| queue.enqueue([Entry::new(&encoded, None)].into_iter(), 0, |_| panic!("refused")));
}

#[derive(Default)]
struct Woken(AtomicBool);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.store(true, Relaxed);
    }
}

#[test]
fn a_get_that_waits_for_the_disk_is_woken_although_its_queue_is_deleted() {
    let (journal, woken) = (Journal::in_memory(0), Arc::new(Woken::default()));
    let (queue, waker) = (spilled(&journal, Settings::default()), Waker::from(woken.clone()));
    assert!(queue.run(|queue| queue.poll_get(true, &mut Context::from_waker(&waker))).is_pending());
    queue.close(Condition::ALWAYS).unwrap();
    queue.discard();
    journal.run_loads();
    assert!(woken.0.load(Relaxed));
    assert_eq!(Arc::strong_count(&queue), 1);
}

#[test]
fn a_message_over_the_limit_is_not_handed_out_when_its_page_comes() {
    let journal = Journal::in_memory(0);
    let queue = spilled(&journal, Settings { max_length: Some(1), ..Settings::default() });
    let mut encoded = Vec::new();
    Entry::encode(&Message::default(), &mut encoded);
    let (rules, now) = (&mut queue.state.lock().rules, Millis::now().0);
    rules.enqueue(&mut turn(&queue, now), [Entry::new(&encoded, None)].into_iter(), 0, |_| panic!("refused"));
    assert!(journal.run_loads());
    assert_eq!(rules.get(&mut turn(&queue, now), true).unwrap().span.ids, 1..2);
}

#[test]
fn a_group_goes_on_although_more_of_a_higher_priority_wait_than_can_be_parked() {
    const URGENT: u64 = 2100;
    let journal = Journal::in_memory(0);
    let queue =
        queue(&journal, Settings { max_priority: 1, group_header: Some("group".into()), ..Settings::default() });
    let (rules, turn) = (&mut queue.state.lock().rules, &mut turn(&queue, 0));
    let properties = &Properties::default().encode_with_headers(|headers| headers.insert("group", "a".into()));
    let publish = |rules: &mut Rules<Consumer>, turn: &mut Turn<'_, Consumer>, priority, size: u64| {
        let (mut encoded, body) = (Vec::new(), Body::Borrowed(&b"x"[..size as usize]));
        Entry::encode(&Message { properties, priority, body, ..Message::default() }, &mut encoded);
        rules.enqueue(turn, [Entry::new(&encoded, None)].into_iter(), 0, |_| panic!("refused"));
    };
    publish(rules, turn, 0, 0);
    let first = rules.get(turn, false).unwrap().span;
    // Neighbours of different sizes share no run.
    (0..URGENT).for_each(|nth| publish(rules, turn, 1, nth % 2));
    assert!(rules.get(turn, false).is_none());
    assert!(rules.ready() > 0, "all were parked");
    rules.settle(turn, None, first.clone(), Settlement::Requeue);
    assert_eq!(rules.get(turn, true).map(|again| again.span), Some(first));
    assert!(std::iter::from_fn(|| rules.get(turn, true)).map(|one| one.span.ids.start).eq(0..URGENT));
}
