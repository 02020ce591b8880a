//! The queue that an exchange's link had upstream before its URI or this cluster's name changed. Left bound it would
//! fill for good, and deleted at once it would take its messages along. So it is unbound, emptied and then deleted.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bindings::{Binder, Counts};
use super::link::Link;
use crate::ops::shovel::Connector;

/// The former upstream may be gone for good.
const ATTEMPTS: u32 = 60;
const COUNT_EVERY: Duration = Duration::from_millis(250);

/// Dropping it while it is still there logs a warning.
pub struct FormerQueue {
    /// It has been stopped.
    link: Arc<Link>,
    /// See [`Link::upstream_queue`].
    pub place: (String, String),
    /// Cancelled once it has been dealt with, or is in use again.
    pub done: CancellationToken,
}

impl FormerQueue {
    /// `None` unless that link's queue is to go with it.
    pub fn of(link: Arc<Link>) -> Option<Self> {
        Some(Self { place: link.upstream_queue()?, link, done: CancellationToken::new() })
    }

    /// It begins only once `successor` gets the exchange's messages.
    pub async fn retire(&self, successor: &Link, connector: &Connector, stop: &CancellationToken) {
        let tasks = TaskTracker::new();
        tokio::select! {
            biased;
            () = stop.cancelled() => {}
            () = self.done.cancelled() => {}
            () = self.keep_trying(successor, connector, &tasks) => self.done.cancel(),
        }
        tasks.close();
        tasks.wait().await;
    }

    /// For when its successor has been removed.
    pub async fn remove(&self, connector: &Connector) {
        self.done.run_until_cancelled(self.link.remove_upstream(connector)).await;
        self.done.cancel();
    }

    async fn keep_trying(&self, successor: &Link, connector: &Connector, tasks: &TaskTracker) {
        for attempt in 1..=ATTEMPTS {
            successor.await_bindings().await;
            match self.attempt(successor, connector, tasks).await {
                Ok(()) => return,
                Err(error) if attempt == ATTEMPTS => self.warn(&format!("{error:#}")),
                Err(_) => sleep(self.link.spec.member.upstream.reconnect_delay).await,
            }
        }
    }

    async fn attempt(&self, successor: &Link, connector: &Connector, tasks: &TaskTracker) -> Result<()> {
        let mut binder = self.link.connect(connector, tasks, false).await?;
        let is_emptied = async {
            let mut other = successor.connect(connector, tasks, false).await?;
            let is_shared = binder.has_queue_of(&mut other).await;
            other.close().await;
            if is_shared? {
                let (link, vhost) = (self.link.key.to_string(), &self.link.key.vhost);
                tracing::info!(link, vhost, "a link's new URI leads to the queue that it had");
                return Ok(false);
            }
            self.empty(&mut binder, connector, tasks).await
        };
        let is_emptied = is_emptied.await;
        binder.close().await;
        if is_emptied? {
            self.link.remove_upstream(connector).await;
        }
        Ok(())
    }

    /// Returns whether the queue is there.
    async fn empty(&self, binder: &mut Binder<'_>, connector: &Connector, tasks: &TaskTracker) -> Result<bool> {
        let Some(Counts { consumers, .. }) = binder.counts().await? else { return Ok(false) };
        ensure!(consumers == 0, "it has a consumer");
        binder.unbind().await?;
        let stop = CancellationToken::new();
        let await_empty = async {
            let _stop = stop.clone().drop_guard();
            loop {
                sleep(COUNT_EVERY).await;
                if binder.counts().await?.is_none_or(|counts| counts.ready == 0) && self.link.status().pending == 0 {
                    return anyhow::Ok(());
                }
            }
        };
        join(await_empty, self.link.drain(connector, tasks, &stop)).await.0?;
        // What was on its way at the stop goes back to the queue.
        sleep(COUNT_EVERY).await;
        ensure!(binder.counts().await?.unwrap_or_default() == Counts::default(), "it is not empty yet");
        Ok(true)
    }

    fn warn(&self, reason: &str) {
        let (link, vhost, (uri, queue)) = (self.link.key.to_string(), &self.link.key.vhost, &self.place);
        tracing::warn!(
            link,
            vhost,
            uri,
            queue,
            reason,
            "a link's former queue stays upstream; delete it there if it is unused"
        );
    }
}

impl Drop for FormerQueue {
    fn drop(&mut self) {
        if !self.done.is_cancelled() {
            self.warn("the link has ended here");
        }
    }
}
