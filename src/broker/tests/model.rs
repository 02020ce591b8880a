//! Random operations on a queue with random settings, each compared with the reference.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::task::Poll;

use fastrand::Rng;

use super::reference::{Letter, Reader, Reference, Seen};
use super::{queue, turn};
use crate::broker::Unacked;
use crate::broker::queue::{Consumer, ConsumerSpec, Credit, Queue};
use crate::journal::Journal;
use crate::message::{Body, Entry, Message, Millis, Properties, Value};
use crate::queue::Overflow::{DropHead, RejectPublish, RejectPublishDlx};
use crate::queue::{
    Annotation, Backoff, Deduplication, Delivery, Offset, Page, QueueType, RetryType, Rules, Settings, Settlement, Turn,
};

struct Run {
    random: Rng,
    /// Whether pages leave memory between steps.
    spills: bool,
    journal: Journal,
    queue: Arc<Queue>,
    consumers: BTreeMap<u64, Arc<Consumer>>,
    unacked: Unacked,
    last_tag: u64,
    last_serial: u64,
    loads: u32,
    seen: Seen,
    reference: Reference,
}

/// The clock moves in tens. At the very deadline, a wait for the disk may rightly decide a message's fate.
fn ttl(random: &mut Rng, spills: bool) -> u64 {
    random.u64(..8) * 10 + if spills { 5 } else { 0 }
}

fn backoff(random: &mut Rng) -> Box<Backoff> {
    let kind = [RetryType::All, RetryType::Failed, RetryType::Returned][random.usize(..3)];
    let (min, multiplier) = (random.u64(..4) * 10, random.bool().then(|| random.u8(1..4).into()));
    Box::new(Backoff { kind, min, max: min + random.u64(..100), multiplier })
}

fn encode(letter: &Letter) -> Vec<u8> {
    let Letter { priority, persistent, ttl, .. } = *letter;
    let id = letter.message_id.map(|id| id.to_string());
    let properties = Properties { message_id: id.as_ref().map(String::as_bytes), ..Properties::default() };
    let properties = &properties.encode_with_headers(|all| {
        letter.group.into_iter().for_each(|one| all.insert("group", Value::I32(one.into())))
    });
    let (routing_key, body) = (&letter.serial.to_be_bytes(), Body::Borrowed(&[0; 30][..letter.size as usize]));
    let mut bytes = Vec::new();
    Entry::encode(
        &Message { routing_key, properties, body, priority, persistent, ttl, ..Message::default() },
        &mut bytes,
    );
    bytes
}

fn serial(entry: &Entry<'_>) -> u64 {
    u64::from_be_bytes(entry.message().routing_key.try_into().unwrap())
}

fn measure<'a>(letters: impl Iterator<Item = &'a Letter>) -> (u64, u64) {
    letters.fold((0, 0), |(count, bytes), letter| (count + 1, bytes + letter.size))
}

impl Run {
    fn new(seed: u64) -> Self {
        let (mut random, spills, journal) = (Rng::with_seed(seed), seed % 2 == 1, Journal::in_memory(0));
        let quorum = random.u8(..3) == 0;
        let mut settings = Settings {
            kind: if quorum { QueueType::Quorum } else { QueueType::Classic },
            stored: quorum || random.bool(),
            message_ttl: (random.u8(..3) == 0).then(|| ttl(&mut random, spills)),
            max_length: (random.u8(..3) == 0).then(|| random.u64(..12)),
            max_bytes: (random.u8(..3) == 0).then(|| random.u64(..150)),
            overflow: [DropHead, DropHead, RejectPublish, RejectPublishDlx][random.usize(..4)],
            max_priority: if quorum { 0 } else { [0, 1, 5][random.usize(..3)] },
            single_active_consumer: random.u8(..3) == 0,
            delivery_limit: random.bool().then(|| random.u32(..3)),
            dead_letter_exchange: (random.u8(..4) > 0).then(String::new),
            backoff: (random.u8(..3) == 0).then(|| backoff(&mut random)),
            deduplication: (random.u8(..3) == 0).then(|| {
                Deduplication { window: random.u64(1..20) * 10, max_ids: random.u64(1..20), ..Default::default() }
                    .into()
            }),
            group_header: (random.u8(..3) == 0).then(|| "group".into()),
            ..Settings::default()
        };
        // A wait for the disk may rightly spare a parked message that is over the limit.
        if spills && settings.group_header.is_some() && settings.overflow == DropHead {
            settings.overflow = RejectPublish;
        }
        let (queue, reference) = (queue(&journal, settings.clone()), Reference { settings, ..Reference::default() });
        let (consumers, unacked, last_tag, last_serial, loads, seen) = Default::default();
        Self { random, spills, journal, queue, consumers, unacked, last_tag, last_serial, loads, seen, reference }
    }

    /// One turn, and one more for each page that comes, as a locked queue takes them.
    fn visit<T>(&mut self, act: impl FnOnce(&mut Rules<Consumer>, &mut Turn<'_, Consumer>) -> T) -> T {
        let (queue, now) = (self.queue.clone(), self.reference.now);
        let (rules, mut this) = (&mut queue.state.lock().rules, turn(&queue, now));
        let result = act(rules, &mut this);
        loop {
            rules.advance(&mut this);
            for (consumer, delivery) in std::mem::take(&mut this.deliveries) {
                self.receive(&delivery, Some(&consumer), consumer.spec.no_ack);
            }
            drop(this);
            if !self.journal.run_loads() {
                return result;
            }
            self.loads += 1;
            this = turn(&queue, now);
        }
    }

    fn receive(&mut self, delivery: &Delivery, consumer: Option<&Arc<Consumer>>, no_ack: bool) {
        let count = if let Annotation::DeliveryCount { count, .. } = delivery.annotation { count } else { 0 };
        let seen = |entry| (serial(&entry), consumer.map(|one| one.id), delivery.redelivered, count);
        self.seen.delivered.extend(delivery.entries.iter().map(seen));
        for held in delivery.in_flight(&self.queue, consumer, false) {
            let first_tag = self.last_tag + 1;
            self.last_tag += held.count();
            if !no_ack {
                self.unacked.push(first_tag, held, None);
            }
        }
    }

    fn publish(&mut self) {
        let Self { random, spills, reference, last_serial, .. } = self;
        let settings = &reference.settings;
        // In a batch, a message that cannot leave at once may rightly be overtaken by the next.
        let limited = settings.max_length.is_some() || settings.max_bytes.is_some();
        let count = if *spills && limited || settings.message_ttl == Some(0) { 1 } else { random.u8(1..6) };
        let (grouped, mut serials, mut encoded) = (settings.group_header.is_some(), Vec::new(), Vec::new());
        for _ in 0..count {
            *last_serial += 1;
            let ttl = (random.u8(..4) == 0).then(|| ttl(random, *spills)).filter(|&ttl| ttl > 0 || count == 1);
            let (size, priority, persistent) = (random.u64(..4) * 10, random.u8(..3) * 3, random.bool());
            // Parked messages expire oldest first, and a wait for the disk may rightly decide which that is.
            let (priority, ttl) = if grouped && *spills { (0, None) } else { (priority, ttl) };
            let group = (grouped && random.u8(..5) > 0).then(|| random.u8(..3));
            let (serial, arrived, message_id) = (*last_serial, reference.now, random.bool().then(|| random.u8(..20)));
            let letter = Letter { serial, size, priority, persistent, ttl, arrived, deliveries: 0, group, message_id };
            serials.push(serial);
            encoded.push(encode(&letter));
            reference.publish(letter);
        }
        let (entries, mut refused) = (encoded.iter().map(|bytes| Entry::new(bytes, None)), Vec::new());
        self.visit(|rules, turn| rules.enqueue(turn, entries, 0, |index| refused.push(serials[index])));
        self.seen.refused = refused;
    }

    fn consume(&mut self) {
        let random = &mut self.random;
        let (priority, prefetch, no_ack) = (random.i64(-1..2), random.u16(..6), random.u8(..8) == 0);
        let spec = ConsumerSpec {
            tag: String::new(),
            session: crate::broker::SessionId(0),
            channel: 1,
            actor: None,
            no_ack,
            exclusive: false,
            prefetch,
            arguments: [("x-priority", Value::I64(priority))].into_iter().collect(),
            inbox: Arc::default(),
            channel_credit: Arc::new(Credit::new(Credit::NO_LIMIT)),
            global_prefetch: false,
            link_credit: None,
        };
        let consumer = Arc::new(Consumer::new(&self.queue, &self.reference.settings, spec, Millis(0)).unwrap());
        self.reference.readers.insert(consumer.id, Reader { priority, prefetch, no_ack, turn: 0 });
        self.reference.send_to_back(consumer.id);
        assert!(self.visit(|rules, turn| rules.add_consumer(turn, &consumer, Offset::Next)));
        self.consumers.insert(consumer.id, consumer);
    }

    fn cancel(&mut self) {
        let Some(&id) = self.random.choice(self.consumers.keys()) else { return };
        let consumer = self.consumers.remove(&id).unwrap();
        self.reference.readers.remove(&id);
        let was_last = self.visit(|rules, turn| rules.remove_consumer(turn.now, &consumer));
        assert_eq!(was_last, self.consumers.is_empty());
    }

    fn get(&mut self) {
        let no_ack = self.random.u8(..4) == 0;
        self.reference.get(no_ack);
        loop {
            match self.visit(|rules, turn| (rules.get(turn, no_ack), rules.ready())) {
                (Some(delivery), _) => return self.receive(&delivery, None, no_ack),
                (None, 0) => return,
                (None, _) => assert!(self.spills, "a get waits for a page that is in memory"),
            }
        }
    }

    fn settle(&mut self) {
        let Some(&tag) = self.random.choice(self.reference.unacked.keys()) else { return };
        let settlement =
            [Settlement::Ack, Settlement::Reject, Settlement::Requeue, Settlement::Return][self.random.usize(..4)];
        let (multiple, mut taken) = (self.random.bool(), Vec::new());
        self.reference.settle(tag, multiple, settlement);
        self.unacked.take(tag, multiple, |run| taken.push(run.held)).unwrap();
        self.visit(|rules, turn| {
            taken.into_iter().for_each(|held| rules.settle(turn, held.consumer.as_deref(), held.span, settlement));
            rules.trim(turn);
        });
    }

    /// The queue gets a turn only if it has asked for a timer.
    fn wait(&mut self) {
        self.reference.now += self.random.u64(1..4) * 10;
        let due = self.queue.state.lock().rules.next_due();
        if due.is_some_and(|due| due.0 <= self.reference.now) {
            self.visit(|_, _| ());
        }
    }

    /// Checks that a restart would find the same dead letters, and then removes each as its move would.
    fn collect_dead(&mut self) {
        let (queue, now) = (self.queue.clone(), self.reference.now);
        let rules = &mut queue.state.lock().rules;
        let mut restarted = Rules::<Consumer>::new(rules.settings().clone(), &mut queue.store.lock(), Millis(now));
        while !restarted.work_mut().unwrap().measure(&mut queue.store.lock()) {
            self.journal.run_loads();
        }
        assert_eq!(restarted.pending_dead_letters(), rules.pending_dead_letters());
        while let Some(letters) = rules.dead_letters_mut() {
            let offer = letters.begin_offer(&mut queue.store.lock(), self.random.u64(1..4));
            match offer {
                Poll::Pending => assert!(self.journal.run_loads(), "a dead letter is gone"),
                Poll::Ready(None) => rules.work_mut().unwrap().dead_letters = None,
                Poll::Ready(Some(Page { span, entries, reason })) => {
                    entries.iter().for_each(|entry| assert_eq!(self.seen.dead.insert(serial(&entry), reason), None));
                    rules.settle(&mut turn(&queue, now), None, span, Settlement::Moved);
                }
            }
        }
    }

    fn step(&mut self, label: &str) {
        match self.random.u8(..40) {
            0..12 => self.publish(),
            12..22 => self.settle(),
            22..27 => self.get(),
            27..30 => self.consume(),
            30..34 => self.cancel(),
            34..39 => self.wait(),
            _ => {
                let ready = self.reference.purge();
                assert_eq!(self.visit(|rules, turn| rules.purge(turn)), ready, "{label}");
            }
        }
        self.reference.elect();
        self.reference.flow(true);
        self.collect_dead();
        assert_eq!(std::mem::take(&mut self.seen), std::mem::take(&mut self.reference.seen), "{label}");
        let (counts, reference) = (self.queue.counts(), &self.reference);
        let held = reference.unacked.values().map(|(letter, _)| letter);
        assert_eq!(
            [
                (counts.ready, counts.ready_bytes),
                (counts.delayed, counts.delayed_bytes),
                (counts.unacked, counts.unacked_bytes())
            ],
            [measure(reference.backlog()), measure(reference.delayed()), measure(held)],
            "{label}"
        );
        if self.spills && self.random.u8(..3) == 0 {
            self.journal.run_commit();
            self.journal.run_spill();
        }
    }
}

#[test]
fn a_queue_agrees_with_a_naive_one() {
    let mut loads = 0;
    let seeds = std::env::var("MODEL_SEEDS").unwrap_or("0..400".into());
    let (first, end) = seeds.split_once("..").unwrap();
    for seed in first.parse().unwrap()..end.parse().unwrap() {
        let mut run = Run::new(seed);
        let settings = format!("{:?}", run.reference.settings);
        (0..200).for_each(|step| run.step(&format!("seed {seed}, step {step}, {settings}")));
        loads += run.loads;
        // Consumers and their queue refer to each other.
        run.queue.state.lock().rules.close(&mut turn(&run.queue, 0));
    }
    assert!(loads > 1000, "only {loads} pages came from disk");
}
