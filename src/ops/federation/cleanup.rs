//! Runs a task for each recorded queue upstream that no link is to use, on the node that would run its link.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep};
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;

use super::former::{FormerQueue, InUse};
use super::link::Link;
use super::plan::{LinkKey, LinkSpec};
use super::record::{QueueRecord, Stored};
use crate::message::Millis;
use crate::ops::shovel::Connector;

/// A link that is defined again within this time keeps its queue upstream.
const GRACE: Duration = Duration::from_secs(1);
/// The time between attempts starts as the upstream's `reconnect-delay`, and doubles up to this.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// In seconds since the first failure. The upstream may be gone for good.
const GIVE_UP_AFTER: u64 = 7 * 24 * 3600;

/// A former queue that could not be deleted yet.
pub struct Leftover {
    pub key: LinkKey,
    pub uri: String,
    pub queue: String,
    pub reason: String,
}

enum Goal {
    /// Its upstream now says `resource-cleanup-mode: never`, so only the record goes.
    Keep,
    /// Its link has another queue now, and still wants its messages.
    Empty(Arc<Link>),
    /// Its link has not come back since this node started. A transient exchange is gone until a client declares it.
    AwaitLink,
    Delete,
}

impl PartialEq for Goal {
    fn eq(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Empty(one), Self::Empty(other)) => Arc::ptr_eq(one, other),
            (Self::Keep, Self::Keep) | (Self::AwaitLink, Self::AwaitLink) | (Self::Delete, Self::Delete) => true,
            _ => false,
        }
    }
}

struct Job {
    record: QueueRecord,
    goal: Goal,
    /// See [`FormerQueue::clean_up`].
    namesakes: Mutex<Vec<Arc<Link>>>,
    /// Why the last attempt failed.
    failure: Mutex<Option<String>>,
    is_over: AtomicBool,
}

pub struct Cleanups {
    connector: Arc<Connector>,
    /// Notified when a job is over.
    changed: Arc<Notify>,
    /// Both by the name of the record's entry. Removing a job stops it.
    records: BTreeMap<String, Stored>,
    jobs: BTreeMap<String, (Arc<Job>, DropGuard)>,
    /// The records that this node found at its start, and whose links it has not seen since. `None` until it has looked.
    inherited: Option<BTreeSet<String>>,
}

impl Cleanups {
    pub fn new(connector: Arc<Connector>, changed: Arc<Notify>) -> Self {
        Self { connector, changed, records: BTreeMap::new(), jobs: BTreeMap::new(), inherited: None }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    pub fn leftovers(&self) -> Vec<Leftover> {
        let leftover = |job: &Job| {
            let (reason, record) = (job.failure.lock().clone()?, &job.record);
            Some(Leftover { key: record.key(), uri: record.uri.clone(), queue: record.queue.clone(), reason })
        };
        self.jobs.values().filter_map(|(job, _)| leftover(job)).collect()
    }

    /// Stops every job. The records stay stored.
    pub fn clear(&mut self) {
        self.jobs.clear();
        self.records.clear();
    }

    /// Takes the records that are stored now. One that has gone with its vhost counts until its job is over.
    pub fn set_records(&mut self, stored: BTreeMap<String, Stored>) {
        for (name, _) in self.jobs.extract_if(.., |_, (job, _)| job.is_over.load(SeqCst)) {
            self.records.remove(&name);
        }
        self.records.retain(|name, known| !stored.contains_key(name) && known.is_orphan(&self.connector.broker));
        self.inherited.get_or_insert_with(|| stored.keys().cloned().collect()).retain(|name| stored.contains_key(name));
        self.records.extend(stored);
    }

    /// `links` are those of all nodes, and `running` finds one of this node's.
    pub fn review(
        &mut self,
        links: &BTreeMap<LinkKey, LinkSpec>,
        running: impl Fn(&LinkKey) -> Option<Arc<Link>>,
        is_own: impl Fn(&LinkKey) -> bool,
        tasks: &TaskTracker,
    ) {
        let mut by_queue = BTreeMap::<_, Vec<_>>::new();
        for (key, spec) in links {
            if let Some((uri, queue)) = spec.upstream_queue(key) {
                by_queue.entry(queue).or_default().push((uri, key, spec));
            }
        }
        self.records.retain(|_, stored| !stored.is_orphan(&self.connector.broker) || is_own(&stored.record.key()));
        let mut before = std::mem::take(&mut self.jobs);
        for (name, stored) in &self.records {
            let (key, namesakes) =
                (stored.record.key(), by_queue.get(&stored.record.queue).map_or(&[][..], Vec::as_slice));
            if let Some(inherited) = self.inherited.as_mut().filter(|_| links.contains_key(&key)) {
                inherited.remove(name);
            }
            let is_awaited = || {
                self.inherited.as_ref().is_some_and(|inherited| inherited.contains(name))
                    && stored.record.failing_since.is_none()
                    && stored.record.is_still_federated(&self.connector.broker)
            };
            let goal = match namesakes.iter().find(|(uri, ..)| *uri == stored.record.uri) {
                Some((.., spec)) if spec.member.upstream.keeps_queue => Goal::Keep,
                Some(_) => continue,
                None if is_awaited() => Goal::AwaitLink,
                None => running(&key).map_or(Goal::Delete, Goal::Empty),
            };
            if !is_own(&key) {
                continue;
            }
            let link = |key: &LinkKey, spec: &LinkSpec| {
                running(key).unwrap_or_else(|| Link::new(key.clone(), spec.clone()).into())
            };
            let namesakes = namesakes.iter().map(|(_, key, spec)| link(key, spec)).collect();
            let entry = match before.remove(name).filter(|(job, _)| job.goal == goal) {
                Some((job, stop)) => {
                    *job.namesakes.lock() = namesakes;
                    (job, stop)
                }
                None => self.start(stored.clone(), goal, namesakes, tasks),
            };
            self.jobs.insert(name.clone(), entry);
        }
    }

    fn start(
        &self,
        stored: Stored,
        goal: Goal,
        namesakes: Vec<Arc<Link>>,
        tasks: &TaskTracker,
    ) -> (Arc<Job>, DropGuard) {
        let (record, namesakes, stop) = (stored.record.clone(), Mutex::new(namesakes), CancellationToken::new());
        let job = Arc::new(Job { record, goal, namesakes, failure: Mutex::default(), is_over: AtomicBool::new(false) });
        tasks.spawn({
            let (job, stop, tasks) = (job.clone(), stop.clone(), tasks.clone());
            let (connector, changed) = (self.connector.clone(), self.changed.clone());
            async move {
                if stop.run_until_cancelled(job.run(stored, &connector, &tasks)).await.is_some() {
                    job.is_over.store(true, SeqCst);
                    changed.notify_one();
                }
            }
        });
        (job, stop.drop_guard())
    }
}

impl Job {
    async fn run(&self, mut stored: Stored, connector: &Connector, tasks: &TaskTracker) {
        if self.goal != Goal::Keep
            && let Err(reason) = self.keep_trying(&mut stored, connector, tasks).await
        {
            self.warn(&reason, "a link's former queue stays upstream; delete it there if it is unused");
        }
        *self.failure.lock() = None;
        while stored.discard(&connector.broker).await.is_err() {
            sleep(MAX_DELAY).await;
        }
    }

    /// Fails with the last reason when it gives up.
    async fn keep_trying(&self, stored: &mut Stored, connector: &Connector, tasks: &TaskTracker) -> Result<(), String> {
        if self.goal == Goal::AwaitLink {
            let reason = "its exchange has not been declared since this node started".to_owned();
            *self.failure.lock() = Some(reason.clone());
            sleep(Duration::from_secs(GIVE_UP_AFTER)).await;
            return Err(reason);
        }
        let former = FormerQueue::new(&self.record, connector, tasks)?;
        let successor = if let Goal::Empty(link) = &self.goal { Some(&**link) } else { None };
        let (mut failures, mut delay) = (0, former.member.upstream.reconnect_delay.min(MAX_DELAY));
        let (mut failing_since, mut in_use_since) = (self.record.failing_since, None);
        if successor.is_none() {
            // After a snapshot, a link is missing from the plan until its exchange has taken up its policy.
            connector.broker.await_policies(&self.record.key().vhost).await;
            sleep(GRACE).await;
        }
        loop {
            // No message is missed if the new queue is bound before the old one is unbound.
            if let Some(successor) = successor {
                successor.await_bindings().await;
            }
            let namesakes = self.namesakes.lock().clone();
            let Err(error) = former.clean_up(failures, successor, &namesakes).await else { return Ok(()) };
            let (reason, now) = (format!("{error:#}"), Millis::now().seconds());
            // A consumer that stays is another's, such as the original of a restored copy. To wait until that is away
            // would delete the messages that the queue keeps for it.
            in_use_since = error.is::<InUse>().then(|| in_use_since.unwrap_or_else(Instant::now));
            if in_use_since.is_some_and(|since| since.elapsed() >= former.consumer_timeout()) {
                return Err(reason);
            }
            failures += 1;
            let has_tried_all = failures >= former.member.upstream.uris.len();
            if now.saturating_sub(*failing_since.get_or_insert(now)) >= GIVE_UP_AFTER && has_tried_all {
                return Err(reason);
            }
            // If this fails, the next failure tries it again.
            if (stored.record.failing_since.is_none() || stored.is_orphan(&connector.broker))
                && let Ok(new) = stored.record.failing_from(failing_since).store(&connector.broker).await
            {
                *stored = new;
            }
            if self.failure.lock().replace(reason.clone()).is_none() {
                self.warn(&reason, "cannot delete a link's former queue upstream yet; trying again");
            }
            sleep(delay).await;
            delay = (delay * 2).min(MAX_DELAY);
        }
    }

    fn warn(&self, reason: &str, text: &str) {
        let (key, QueueRecord { uri, queue, .. }) = (self.record.key(), &self.record);
        tracing::warn!(link = key.to_string(), vhost = key.vhost, uri, queue, reason, "{text}");
    }
}
