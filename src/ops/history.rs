//! Records the history of the queues that this node serves, of their vhosts and of the node. It sleeps until a queue
//! changes, and then looks at those that have, once in each step.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio_util::sync::CancellationToken;

use crate::broker::{Queue, Vhost};
use crate::client::Connections;
use crate::journal::Id;
use crate::message::Millis;
use crate::metrics::Readings;
use crate::metrics::history::{COUNTED, History, Levels, Row, STEP, Subject};

/// A subject as it was last recorded.
#[derive(Clone, Copy)]
struct Sample {
    totals: [u64; COUNTED.len()],
    levels: Levels,
}

impl Sample {
    fn new(readings: &Readings, levels: Levels) -> Self {
        Self { totals: COUNTED.map(|stat| readings[stat].total.max(0) as u64), levels }
    }

    fn since(&self, last: Option<&Self>) -> Row {
        let counts = std::array::from_fn(|at| self.totals[at].saturating_sub(last.map_or(0, |last| last.totals[at])));
        Row { counts, before: last.map(|last| last.levels), after: self.levels }
    }
}

struct Tracked {
    key: u64,
    vhost_key: u64,
    sample: Sample,
    /// A queue that has left this node keeps its totals, in case it comes back.
    is_served: bool,
}

struct Recorder {
    history: Arc<History>,
    connections: Arc<Connections>,
    queues: BTreeMap<Id, Tracked>,
    /// Of the vhosts and the node.
    sums: BTreeMap<u64, Sample>,
    is_failing: bool,
}

pub async fn run(history: Arc<History>, connections: Arc<Connections>, stop: CancellationToken) {
    let broker = connections.broker.clone();
    let mut recorder =
        Recorder { history, connections, queues: BTreeMap::new(), sums: BTreeMap::new(), is_failing: false };
    broker.follow_queues();
    let mut is_first = true;
    loop {
        let now = Millis::now();
        // The first is written at once, so that the node can then be idle.
        let end = Millis(now.0 - now.0 % STEP).plus(if stop.is_cancelled() { STEP } else { 0 });
        let (is_last, is_start) = (stop.is_cancelled(), std::mem::take(&mut is_first));
        let recorded = spawn_blocking(move || {
            let end = if is_start { recorder.begin(end) } else { end };
            recorder.record(end);
            recorder
        });
        let (Ok(done), false) = (recorded.await, is_last) else { return };
        recorder = done;
        let next_step = async {
            broker.queues_change().await;
            tokio::time::sleep(Duration::from_millis(STEP + 1 - Millis::now().0 % STEP)).await;
        };
        stop.run_until_cancelled(next_step).await;
    }
}

impl Recorder {
    /// Returns the end of the first step.
    fn begin(&self, end: Millis) -> Millis {
        let (broker, Ok(Some(last))) = (&self.connections.broker, self.history.last_step()) else { return end };
        // The others have served the replicated queues meanwhile, and a cluster's sums must not count those twice.
        if broker.is_clustered() && last.plus(STEP) < end {
            let subjects = broker.vhosts().into_iter().map(|vhost| Subject::Vhost(vhost.name.clone()));
            let rows = subjects.chain([Subject::Node]).map(|subject| (subject.key(), Row::default()));
            _ = self.history.append(last.plus(STEP), &rows.collect());
        }
        // The step in which the node was stopped keeps its rows.
        if last >= end { last.max(end.plus(STEP)) } else { end }
    }

    fn record(&mut self, end: Millis) {
        let (broker, now, mut rows) = (self.connections.broker.clone(), Millis::now(), BTreeMap::<u64, Row>::new());
        let mut add = |key, row: Row| {
            if row.is_change() {
                rows.entry(key).and_modify(|earlier| earlier.absorb(row)).or_insert(row);
            }
        };
        for (id, queue) in broker.take_changed_queues() {
            let change = queue.upgrade().and_then(|queue| self.sample(&queue, now));
            if let Some((key, row)) = change {
                self.history.set_current(key, Some(row.after));
                add(key, row);
            } else if let Some(left) = self.queues.get_mut(&id).filter(|tracked| tracked.is_served) {
                left.is_served = false;
                self.history.set_current(left.key, None);
                if queue.strong_count() == 0 {
                    add(left.key, Row { before: Some(left.sample.levels), ..Row::default() });
                }
            }
            if queue.strong_count() == 0 {
                self.queues.remove(&id);
            }
        }

        let mut levels = BTreeMap::<u64, Levels>::new();
        for Tracked { vhost_key, sample, .. } in self.queues.values().filter(|queue| queue.is_served) {
            levels.entry(*vhost_key).and_modify(|sum| *sum = sum.plus(sample.levels)).or_insert(sample.levels);
        }
        let sample = |vhost: Option<&Vhost>, levels| {
            Sample::new(&self.connections.totals(vhost, now).values().map(|totals| totals.traffic).sum(), levels)
        };
        let of_node = sample(None, levels.values().fold(Levels::default(), |sum, &part| sum.plus(part)));
        let mut sums = BTreeMap::from([(Subject::Node.key(), of_node)]);
        for vhost in broker.vhosts() {
            let key = Subject::Vhost(vhost.name.clone()).key();
            sums.insert(key, sample(Some(&vhost), levels.get(&key).copied().unwrap_or_default()));
        }
        sums.iter().for_each(|(key, sample)| add(*key, sample.since(self.sums.get(key))));
        for key in self.sums.keys().chain(sums.keys()) {
            self.history.set_current(*key, sums.get(key).map(|sample| sample.levels));
        }
        self.sums = sums;

        // What room a full disk gets back is the journal's.
        if !rows.is_empty() && !broker.journal.is_full() {
            let error = self.history.append(end, &rows).err();
            if let Some(error) = error.as_ref().filter(|_| !self.is_failing) {
                tracing::warn!(%error, "cannot write the history");
            }
            self.is_failing = error.is_some();
        }
    }

    /// `None` unless this node serves the queue.
    fn sample(&mut self, queue: &Queue, now: Millis) -> Option<(u64, Row)> {
        if !queue.clear_changed() {
            return None;
        }
        let readings = queue.traffic(now);
        let sample = Sample::new(&readings, Levels::new(&readings, queue.oldest()));
        let tracked = self.queues.entry(queue.id).or_insert_with(|| Tracked {
            key: Subject::Queue { vhost: queue.vhost.clone(), name: queue.spec.name.clone() }.key(),
            vhost_key: Subject::Vhost(queue.vhost.clone()).key(),
            sample: Sample::new(&Readings::default(), Levels::default()),
            is_served: false,
        });
        let row = sample.since(Some(&std::mem::replace(&mut tracked.sample, sample)));
        let was_served = std::mem::replace(&mut tracked.is_served, true);
        Some((tracked.key, Row { before: row.before.filter(|_| was_served), ..row }))
    }
}
