//! Moves another broker's messages into the queues of the same names here.
//!
//! A message is acked at the source only once it is on disk here, so a run that is cut short at any point has lost
//! nothing, and the next run finds the rest where it was. A queue is done only when the source has shown that
//! it is empty.

mod api;
mod bookmark;
mod chunks;
mod copied;
mod first;
mod identity;
mod live;
mod origin;
mod queue;
mod retained;
mod row;
mod run;
mod source;
mod stream;
mod totals;
mod transfer;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::Value;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

pub use origin::{Order, Origin};
pub use run::{Destination, run};

use super::Progress;
use super::shovel::Uri;
use crate::broker::{Broker, Queue, generated_name};
use crate::client::Connections;
use crate::exception::Exception;
use row::{Kind, Row};
use source::{Depth, Source};
use totals::Listing;
use transfer::{QUIET, STOPPED, Transfer};

/// Dead letters and publishers refill queues that have been emptied. Publishers may never stop, so the rounds are limited.
const ROUNDS: usize = 3;
/// Between two uses of the queues that expire, however soon they do.
const MIN_PAUSE: Duration = Duration::from_millis(10);

/// RabbitMQ counts a quorum queue or a stream every 5 seconds, and as often collects those counts for its statistics.
const RECOUNT: Duration = Duration::from_secs(6);

pub struct Migration {
    broker: Arc<Broker>,
    connections: Arc<Connections>,
    origin: Origin,
    /// Whether its AMQP port has been shown to be that of the same broker as its management API.
    is_identified: bool,
    /// Of its connections.
    name: String,
    max_message_size: usize,
    progress: Arc<Progress>,
    stop: CancellationToken,
    /// With its vhost.
    open: Option<(String, Source)>,
    /// Why each of these vhosts cannot be connected to.
    unreachable: BTreeMap<String, String>,
    rows: Vec<Row>,
}

#[derive(Clone, Copy, PartialEq)]
enum Step {
    Declare,
    Drain,
    Probe,
    CopyStream,
}

impl Migration {
    pub fn new(
        connections: Arc<Connections>,
        mut origin: Origin,
        max_message_size: usize,
        (progress, stop): (Arc<Progress>, CancellationToken),
    ) -> Result<Self> {
        Ok(Self {
            broker: connections.broker.clone(),
            connections,
            rows: std::mem::take(&mut origin.rows),
            origin,
            is_identified: false,
            name: generated_name("Migration to leveret ")?,
            max_message_size,
            progress,
            stop,
            open: None,
            unreachable: BTreeMap::new(),
        })
    }

    /// Changes nothing. It fails if a vhost cannot be reached, or AMQP leads to another broker.
    pub async fn survey(&mut self) -> Result<()> {
        let counted = self.count().await;
        self.unreachable.values().next().map_or(counted, |cause| Err(anyhow!("{cause}")))?;
        self.rows.iter_mut().for_each(|row| row.found = row.left);
        self.progress.total.store(self.rows.iter().filter_map(|row| row.found).sum(), Relaxed);
        Ok(())
    }

    /// The definitions must be here by now.
    pub async fn carry_out(&mut self) {
        // Those that expire are kept in use, or they would go while they wait for their turn, or for their clients.
        let targets = self.rows.iter().filter_map(|row| self.target(row).ok());
        let expiring: Arc<[_]> = targets.filter(|queue| queue.expires().is_some()).collect();
        let soonest = expiring.iter().filter_map(|queue| queue.expires()).min();
        let pause = Duration::from_millis(soonest.unwrap_or(0) / 4).max(MIN_PAUSE);
        let keep_in_use = async {
            loop {
                touch(expiring.clone()).await;
                sleep(pause).await;
            }
        };
        tokio::select! {
            () = self.move_all() => {}
            () = keep_in_use, if soonest.is_some() => {}
        }
        touch(expiring).await;
    }

    async fn move_all(&mut self) {
        for _ in 0..ROUNDS {
            let before = self.progress.done.load(Relaxed);
            self.visit_all(Step::Drain).await;
            self.visit_all(Step::CopyStream).await;
            if let Err(cause) = self.verify().await {
                for row in &mut self.rows {
                    row.fail(format_args!("{cause:#}"));
                    row.left = None;
                }
            }
            // The count may have come before the last acks.
            let has_moved = self.progress.done.load(Relaxed) > before;
            let may_change = |row: &Row| row.ready > 0 || row.left.is_none_or(|left| left > 0 && has_moved);
            if !self.rows.iter().any(|row| row.kind != Kind::Unmovable && row.failure.is_none() && may_change(row)) {
                break;
            }
            sleep(QUIET).await;
        }
        self.disconnect().await;
    }

    /// Counts what stays, from figures that are newer than the last message that was taken.
    async fn verify(&mut self) -> Result<()> {
        let is_slow = |row: &Row| row.failure.is_none() && (row.is_raft || row.kind == Kind::Stream);
        if self.origin.is_leveret || !self.rows.iter().any(is_slow) {
            return self.count().await.map(drop);
        }
        let before = self.count().await?;
        let counts_segments = |row: &Row| row.copied.singles > 0 && !row.copied.singles_are_snapshots;
        let wait = if self.rows.iter().any(|row| row.needs_statistics() || counts_segments(row)) {
            2 * RECOUNT
        } else {
            RECOUNT
        };
        self.stop.run_until_cancelled(sleep(wait)).await.context(STOPPED)?;
        // A leader that answers now has also counted since the wait began, unless it is a new one.
        self.visit_all(Step::Probe).await;
        let after = self.count().await?;
        let node = |listing: &Listing, row: &Row| listing.get(&row.key()).map(|totals| totals.node.clone());
        for row in self.rows.iter_mut().filter(|row| row.is_raft) {
            row.left = row.left.filter(|&left| left > 0 || node(&before, row) == node(&after, row));
        }
        Ok(())
    }

    async fn count(&mut self) -> Result<Listing> {
        self.visit_all(Step::Declare).await;
        // So the queue that has shown the source's identity is gone, and no connection is left without heartbeats.
        self.disconnect().await;
        let listing =
            self.stop.run_until_cancelled(totals::list(&self.origin, &self.rows)).await.context(STOPPED)??;
        let mut rows = BTreeMap::from_iter(self.rows.drain(..).map(|row| (row.key(), row)));
        for (key, _) in listing.iter().filter(|(_, totals)| totals.messages != Some(0)) {
            rows.entry(key.clone()).or_insert_with(|| Row {
                vhost: key.0.clone(),
                name: key.1.clone(),
                kind: Kind::Unmovable,
                notes: vec!["not moved: it was declared after the migration began".into()],
                ..Row::default()
            });
        }
        for (key, row) in &mut rows {
            row.count(listing.get(key));
            self.target(row).iter().for_each(|target| row.compare_with(target));
        }
        self.rows = rows.into_values().collect();
        Ok(listing)
    }

    /// The definitions must be here by now.
    pub async fn go_live(&mut self, is_dry_run: bool) -> Result<()> {
        let federated = if is_dry_run { "would be federated" } else { "federated" };
        for row in self.rows.iter_mut().filter(|row| row.kind != Kind::Unmovable) {
            row.notes.push(if live::is_federated(row) { federated } else { "waits for --finish" }.into());
        }
        if is_dry_run { Ok(()) } else { live::link(&self.broker, live::upstreams(&self.origin, &self.rows)).await }
    }

    /// Moves the rest of a live migration. Its links stay if anything is left, so that consumers here still get it.
    pub async fn finish(&mut self) -> Result<()> {
        let upstreams = live::linked(&self.broker, &self.origin);
        let outcome = async {
            live::unlink(&self.broker, &self.origin, &upstreams).await?;
            self.survey().await?;
            self.carry_out().await;
            Ok(())
        };
        let outcome: Result<()> = outcome.await;
        if outcome.is_err() || self.rows.iter().any(|row| live::is_federated(row) && row.left != Some(0)) {
            live::link(&self.broker, upstreams).await?;
        }
        outcome
    }

    pub async fn clients(&mut self) -> Result<Value> {
        // RabbitMQ lists a connection only once it has collected statistics.
        if !self.origin.is_leveret {
            self.stop.run_until_cancelled(sleep(RECOUNT)).await.context(STOPPED)?;
        }
        live::clients(&self.origin, &self.name).await
    }

    /// A row for each queue and for whatever else stays, and a warning that belongs to no row.
    pub async fn report(self, is_dry_run: bool) -> (Value, Option<String>) {
        let retained = retained::look(&self.origin, &self.stop).await;
        (self.rows.into_iter().chain(retained.rows).map(|row| row.describe(is_dry_run)).collect(), retained.warning)
    }

    fn target(&self, row: &Row) -> Result<Arc<Queue>, Exception> {
        self.broker.vhost(&row.vhost)?.queue(&row.name)
    }

    async fn visit_all(&mut self, step: Step) {
        let mut rows = std::mem::take(&mut self.rows);
        for row in &mut rows {
            let is_due = match (step, row.kind) {
                (_, Kind::Unmovable) => false,
                (Step::Declare, _) => true,
                _ if row.failure.is_some() => false,
                (Step::Drain, kind) => kind != Kind::Stream && row.ready > 0,
                (Step::Probe, _) => row.is_raft && row.depth != Depth::Missing,
                (Step::CopyStream, kind) => kind == Kind::Stream && row.depth != Depth::Missing,
            };
            if is_due && let Err(cause) = self.visit(step, row).await {
                row.fail(format_args!("{cause:#}"));
                // That gives back whatever has not been acked.
                self.disconnect().await;
            }
        }
        self.rows = rows;
    }

    async fn visit(&mut self, step: Step, row: &mut Row) -> Result<()> {
        ensure!(!self.stop.is_cancelled(), STOPPED);
        let target = self.target(row);
        let (_, source) = match self.open.take_if(|(vhost, _)| *vhost == row.vhost) {
            Some(open) => self.open.insert(open),
            None => {
                let source = self.connect(&row.vhost).await?;
                self.open.insert((row.vhost.clone(), source))
            }
        };
        if step == Step::Declare {
            row.depth = Depth::Unknown;
            row.depth = source.depth(&row.name).await?;
            return Ok(());
        }
        let target = target?;
        row.compare_with(&target);
        if row.failure.is_some() {
            return Ok(());
        }
        let (broker, origin, progress, stop) = (&self.broker, &self.origin, &*self.progress, &self.stop);
        let transfer = Transfer { broker, origin, source, target, row, progress, stop, refused: 0, refusal: None };
        match step {
            Step::CopyStream => transfer.copy_stream(&self.connections, &self.name).await,
            Step::Probe => transfer.probe().await,
            _ => transfer.drain().await,
        }
    }

    async fn connect(&mut self, vhost: &str) -> Result<Source> {
        self.disconnect().await;
        // Each further vhost would only take as long to fail.
        let first = self.unreachable.values().next().filter(|_| !self.is_identified);
        if let Some(cause) = first.or(self.unreachable.get(vhost)) {
            return Err(anyhow!("{cause}"));
        }
        let uri = Uri { vhost: vhost.into(), ..self.origin.uri.clone() };
        let source = self.open_checked(&uri).await.with_context(|| format!("cannot use the source {uri}"));
        source.inspect_err(|cause| _ = self.unreachable.insert(vhost.into(), format!("{cause:#}")))
    }

    async fn open_checked(&mut self, uri: &Uri) -> Result<Source> {
        let mut source =
            Source::open(uri, &self.name, self.max_message_size, self.broker.check_amqp10().is_ok()).await?;
        let is_own = self.connections.all().iter().any(|one| one.client.provided_name() == Some(&self.name));
        ensure!(!is_own, "it is this node");
        if !self.is_identified {
            let check = identity::check(&self.origin.api, &mut source, &uri.vhost, &self.name);
            self.stop.run_until_cancelled(check).await.context(STOPPED)??;
            self.is_identified = true;
        }
        Ok(source)
    }

    async fn disconnect(&mut self) {
        if let Some((_, source)) = self.open.take() {
            source.close().await;
        }
    }
}

/// One that cannot be reached fails when its messages are stored.
async fn touch(queues: Arc<[Arc<Queue>]>) {
    for queue in queues.iter() {
        _ = queue.touch().await;
    }
}
