//! Takes the place of a queue that is served elsewhere: holds what is published until it is safe there, and finds the
//! queue again when it moves.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use tokio::sync::oneshot;

use super::attached::Attached;
use super::{Answer, Asked, ConsumerKey, Line, PATIENCE, Question, Receipt, Seat, Told, VisitId, leaderless};
use crate::broker::queue::{Held, Queue, Verdict};
use crate::broker::{Exception, ReplyCode};
use crate::journal::Rows;
use crate::message::{Entries, Entry};

const RETRY: Duration = Duration::from_millis(50);
/// A verdict on more spans than this is sent packed.
const MANY_SPANS: usize = 256;

#[derive(Clone, Default, PartialEq)]
pub enum Whereabouts {
    /// If `replicated`, what was in flight when a visit ends is sent again. Otherwise it is refused.
    At { line: Line, seat: Seat, replicated: bool },
    /// It should turn up shortly.
    #[default]
    Unknown,
    /// Its one node is not there.
    Down(String),
}

struct Parcel {
    entries: Vec<Entries>,
    /// Of the messages in their batch.
    numbers: Vec<u32>,
    receipt: Arc<Receipt>,
    since: Instant,
}

impl Parcel {
    fn answer(self, refused: &[u32]) {
        self.receipt.answer(refused.iter().filter_map(|&index| self.numbers.get(index as usize).copied()));
    }
}

pub(super) struct OpenQuestion {
    pub question: Question,
    pub reply: oneshot::Sender<Result<Answer, Exception>>,
    pub since: Instant,
}

#[derive(Default)]
pub struct StandIn {
    whereabouts: Whereabouts,
    pub(super) visit: Option<(Line, VisitId)>,
    /// Oldest first. While there is a visit, all have been sent.
    outbox: VecDeque<Parcel>,
    /// Those that are safe, with what was refused of each. They are never sent again or given up, however long it takes.
    withheld: Vec<(Parcel, Vec<u32>)>,
    pub(super) consumers: BTreeMap<ConsumerKey, Attached>,
    pub(super) questions: BTreeMap<u64, OpenQuestion>,
    /// Whether a task is looking after what waits.
    minded: bool,
}

/// For visits, questions and tenures, which therefore never share a number.
pub(super) fn serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

impl StandIn {
    pub(super) fn send(&self, asked: Asked) {
        self.visit.as_ref().inspect(|(line, visit)| line.send(*visit, asked));
    }

    pub(super) fn is_unused(&self) -> bool {
        self.outbox.is_empty() && self.consumers.is_empty() && self.questions.is_empty()
    }

    pub fn publish<'e>(
        &mut self,
        queue: &Arc<Queue>,
        (entries, bytes): (impl Iterator<Item = Entry<'e>>, usize),
        numbers: Vec<u32>,
        receipt: Arc<Receipt>,
    ) {
        let entries = Entries::gather(entries, bytes);
        receipt.expect(entries.iter().map(Entries::size).sum());
        self.send(Asked::Publish(entries.clone()));
        self.outbox.push_back(Parcel { entries, numbers, receipt, since: Instant::now() });
        self.attend(queue);
    }

    pub fn settle(&mut self, settlements: Vec<(Held, Verdict)>) {
        let current = |held: &Held| self.visit.as_ref().is_some_and(|(_, visit)| *visit == held.tenure);
        let named = |(held, verdict): (Held, Verdict)| (held.consumer.map(|consumer| consumer.id), held.span, verdict);
        let verdicts: Vec<_> = settlements.into_iter().filter(|(held, _)| current(held)).map(named).collect();
        // A channel that closes hands a scattered backlog over faster than a link carries it away.
        match verdicts.get(MANY_SPANS) {
            Some(&(.., verdict)) if verdicts.iter().all(|one| one.2 == verdict) => {
                let rows = verdicts.iter().map(|(key, span, _)| {
                    let [lane, start, count, bytes] = span.to_row();
                    [key.map_or(0, |key| key + 1), lane, start, count, bytes]
                });
                self.send(Asked::SettlePacked(verdict, rows.collect::<Rows<5>>().into_bytes()));
            }
            _ => self.send(Asked::Settle(verdicts)),
        }
    }

    /// Sees to it that whatever waits is sent, or given up in time.
    pub(super) fn attend(&mut self, queue: &Arc<Queue>) {
        match self.whereabouts.clone() {
            Whereabouts::At { line, seat, .. } if self.visit.is_none() && !self.is_unused() => {
                self.open_visit(queue, line, seat)
            }
            Whereabouts::Down(node) => self.give_up(Instant::now(), || {
                let of = queue.resource();
                ReplyCode::NotFound.because(format_args!("home node '{node}' of durable {of} is down or inaccessible"))
            }),
            Whereabouts::At { .. } | Whereabouts::Unknown => {}
        }
        self.mind(queue);
    }

    fn open_visit(&mut self, queue: &Arc<Queue>, line: Line, seat: Seat) {
        let visit = serial();
        line.visits.lock().insert(visit, queue.clone());
        if line.requests.is_closed() {
            line.visits.lock().remove(&visit);
            return;
        }
        self.visit = Some((line, visit));
        self.send(Asked::Open(seat));
        for (&key, attached) in self.consumers.iter().filter(|(_, attached)| !attached.paused) {
            self.send(Asked::Consume(key, attached.subscription()));
        }
        self.outbox.iter().for_each(|parcel| self.send(Asked::Publish(parcel.entries.clone())));
        self.questions.iter().for_each(|(&serial, open)| self.send(Asked::Question(serial, open.question)));
    }

    fn release(&mut self) {
        std::mem::take(&mut self.withheld).into_iter().for_each(|(parcel, refused)| parcel.answer(&refused));
    }

    fn end_visit(&mut self) {
        self.release();
        self.send(Asked::Leave);
        if let Some((line, visit)) = self.visit.take() {
            line.visits.lock().remove(&visit);
            self.consumers.values_mut().for_each(Attached::forget_visit);
        }
    }

    /// Refuses what has waited since `time` or longer.
    fn give_up(&mut self, time: Instant, why: impl Fn() -> Exception) {
        if self.visit.is_some() && self.outbox.front().is_some_and(|parcel| parcel.since <= time) {
            // Answers are matched by their order, so the visit ends. The later parcels may have arrived all the same,
            // and so are not sent again.
            self.end_visit();
            self.outbox.drain(..).for_each(|parcel| parcel.receipt.give_up(parcel.numbers));
        }
        while let Some(parcel) = self.outbox.pop_front_if(|parcel| parcel.since <= time) {
            parcel.receipt.give_up(parcel.numbers);
        }
        self.questions
            .extract_if(.., |_, open| open.since <= time)
            .for_each(|(_, open)| _ = open.reply.send(Err(why())));
        for (_, attached) in self.consumers.extract_if(.., |_, one| one.asked.is_some_and(|since| since <= time)) {
            attached.refuse(why());
            self.visit.as_ref().inspect(|(line, visit)| line.send(*visit, Asked::Cancel(attached.consumer.id)));
        }
    }

    fn needs_minding(&self) -> bool {
        let lost = self.visit.is_none() && matches!(self.whereabouts, Whereabouts::At { .. }) && !self.is_unused();
        lost || !self.outbox.is_empty()
            || !self.questions.is_empty()
            || self.consumers.last_key_value().is_some_and(|(_, newest)| newest.asked.is_some())
    }

    fn mind(&mut self, queue: &Arc<Queue>) {
        if !self.minded
            && self.needs_minding()
            && let Some(broker) = queue.broker.upgrade()
        {
            self.minded = true;
            let queue = queue.clone();
            broker.runtime.spawn(async move {
                tokio::time::sleep(RETRY).await;
                let Some(stand_in) = &mut queue.state.lock().stand_in else { return };
                stand_in.minded = false;
                if let Some(long_ago) = Instant::now().checked_sub(PATIENCE) {
                    stand_in.give_up(long_ago, || leaderless(&queue));
                }
                stand_in.attend(&queue);
            });
        }
    }

    /// The queue has been deleted. As a queue of this node would, it takes what was published a moment too late.
    pub fn close(&mut self, queue: &Queue) {
        self.end_visit();
        self.whereabouts = Whereabouts::Unknown;
        self.outbox.drain(..).for_each(|parcel| parcel.receipt.answer(std::iter::empty()));
        self.give_up(Instant::now(), || queue.resource().not_found());
        std::mem::take(&mut self.consumers).into_values().for_each(Attached::cancel);
    }
}

impl Queue {
    /// Whether a publish from this node has gone unanswered for this long.
    pub(in crate::broker::queue) fn has_kept_waiting(&self, time: Duration) -> bool {
        let state = self.state.lock();
        let Some(stand_in) = &state.stand_in else { return false };
        let oldest = stand_in.withheld.first().map(|(parcel, _)| parcel).or(stand_in.outbox.front());
        oldest.is_some_and(|parcel| parcel.since.elapsed() >= time)
    }

    /// Tells the stand-in where the queue is served now.
    pub fn redirect(self: &Arc<Self>, whereabouts: Whereabouts) {
        let mut state = self.state.lock();
        let open = state.is_open();
        if let Some(stand_in) = state.stand_in.as_mut().filter(|stand_in| open && stand_in.whereabouts != whereabouts) {
            // Answers may still be on their way from a leader that is handing over.
            if whereabouts != Whereabouts::Unknown {
                stand_in.end_visit();
            }
            stand_in.whereabouts = whereabouts;
            stand_in.attend(self);
        }
    }

    pub(super) fn be_told(self: &Arc<Self>, visit: VisitId, told: Told) {
        let mut state = self.state.lock();
        let visiting = |stand_in: &&mut Box<StandIn>| stand_in.visit.as_ref().is_some_and(|(_, own)| *own == visit);
        let Some(stand_in) = state.stand_in.as_mut().filter(visiting) else { return };
        match told {
            Told::Published(refused) => stand_in.outbox.pop_front().into_iter().for_each(|one| one.answer(&refused)),
            Told::Withheld(refused) => stand_in.withheld.extend(stand_in.outbox.pop_front().map(|one| (one, refused))),
            Told::Released => stand_in.release(),
            Told::Admitted(key, admission) => stand_in.admitted(key, admission),
            Told::Active(active) => {
                stand_in.consumers.iter_mut().for_each(|(&key, one)| one.active = Some(key) == active)
            }
            Told::Deliver(key, mut delivery) => {
                delivery.tenure = visit;
                stand_in.deliver(key, delivery);
            }
            Told::Answer(serial, answer) => stand_in.answered(serial, visit, answer),
            Told::Ended => {
                let broken = stand_in.visit.as_ref().is_some_and(|(line, _)| line.requests.is_closed());
                stand_in.end_visit();
                if broken && matches!(stand_in.whereabouts, Whereabouts::At { replicated: false, .. }) {
                    stand_in.outbox.drain(..).for_each(|parcel| parcel.receipt.give_up(parcel.numbers));
                }
                // Not at once: the queue has just said that it is not there.
                stand_in.mind(self);
            }
        }
    }
}
