//! A queue upstream that no link uses any more. Left bound it would fill for good.
//!
//! If its link has been removed, it is deleted with its messages. If the link's URI or this cluster's name has changed,
//! those are still wanted, so it is unbound, emptied and then deleted.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::bindings::{Binder, Counts};
use super::link::{Link, new_shovel};
use super::plan::{LinkKey, LinkSpec, Member};
use super::record::QueueRecord;
use crate::ops::shovel::{Connector, Shovel};
use crate::routing::Downstream;

const COUNT_EVERY: Duration = Duration::from_millis(250);
/// In seconds, for a URI that turns heartbeats off.
const ASSUMED_HEARTBEAT: u16 = 60;

#[derive(Debug, thiserror::Error)]
#[error("it has a consumer")]
pub struct InUse;

pub struct FormerQueue<'a> {
    connector: &'a Connector,
    /// The other sides of its pipes.
    tasks: &'a TaskTracker,
    key: LinkKey,
    pub member: Arc<Member>,
    here: Downstream,
    /// Gives its connections the link's name and rights.
    shovel: Shovel,
}

impl<'a> FormerQueue<'a> {
    pub fn new(record: &QueueRecord, connector: &'a Connector, tasks: &'a TaskTracker) -> Result<Self, String> {
        let (key, member) = (record.key(), Arc::new(record.member()?));
        let (cluster, max_hops) = (record.cluster.clone(), member.upstream.max_hops);
        let here = Downstream { cluster, vhost: key.vhost.clone(), max_hops };
        Ok(Self { connector, tasks, shovel: new_shovel(&key, &member, ""), key, member, here })
    }

    /// How long the upstream may take to notice that a consumer's node has gone.
    pub fn consumer_timeout(&self) -> Duration {
        let seconds = |heartbeat| if heartbeat == 0 { ASSUMED_HEARTBEAT } else { heartbeat };
        let longest = self.member.upstream.uris.iter().map(|uri| seconds(uri.heartbeat)).max();
        Duration::from_secs(longest.unwrap_or_default().into()) * 3
    }

    /// Ends well once nothing is left to do. `namesakes` are the links whose queues have the same name at other URIs.
    pub async fn clean_up(&self, failures: usize, successor: Option<&Link>, namesakes: &[Arc<Link>]) -> Result<()> {
        let uris = &self.member.upstream.uris;
        let uri = &uris[failures % uris.len()];
        let mut binder =
            match Binder::connect(self.connector, self.tasks, (&self.shovel, uri), &self.key, &self.here).await {
                // The queue has gone with its vhost.
                Err(_) if uri.host.is_none() && self.connector.broker.vhost(&uri.vhost).is_err() => return Ok(()),
                Err(error) if error.to_string().ends_with(&format!("vhost {} not found", uri.vhost)) => return Ok(()),
                connected => connected?,
            };
        let outcome = self.remove(&mut binder, successor, namesakes).await;
        binder.close().await;
        outcome
    }

    async fn remove(&self, binder: &mut Binder<'_>, successor: Option<&Link>, namesakes: &[Arc<Link>]) -> Result<()> {
        let (link, vhost) = (self.key.to_string(), &self.key.vhost);
        for namesake in namesakes {
            let mut other = match namesake.connect(self.connector, self.tasks, false).await {
                // This broker answers, so another upstream that does not is elsewhere.
                Err(_) if namesake.key != self.key => continue,
                connected => connected?,
            };
            let is_shared = binder.has_queue_of(&mut other).await;
            other.close().await;
            if is_shared? {
                tracing::info!(link, vhost, "a link's new URI leads to the queue that it had");
                return Ok(());
            }
        }
        if let Some(Counts { consumers, .. }) = binder.counts().await? {
            ensure!(consumers == 0, InUse);
            if let Some(successor) = successor {
                self.empty(binder, successor).await?;
            }
        }
        match binder.remove_all().await? {
            0 => tracing::info!(link, vhost, "deleted a link's former queue upstream"),
            messages => {
                tracing::warn!(link, vhost, messages, "deleted a removed link's queue upstream, with its messages")
            }
        }
        Ok(())
    }

    async fn empty(&self, binder: &mut Binder<'_>, successor: &Link) -> Result<()> {
        binder.unbind().await?;
        let spec =
            LinkSpec { member: self.member.clone(), cluster: self.here.cluster.clone(), ..successor.spec.clone() };
        let (link, stop) = (Arc::new(Link::new(self.key.clone(), spec)), CancellationToken::new());
        let await_empty = async {
            let _stop = stop.clone().drop_guard();
            loop {
                sleep(COUNT_EVERY).await;
                if binder.counts().await?.is_none_or(|counts| counts.ready == 0) && link.status().pending == 0 {
                    return anyhow::Ok(());
                }
            }
        };
        join(await_empty, link.drain(self.connector, self.tasks, &stop)).await.0?;
        // What was on its way at the stop goes back to the queue.
        sleep(COUNT_EVERY).await;
        ensure!(binder.counts().await?.unwrap_or_default() == Counts::default(), "it is not empty yet");
        Ok(())
    }
}
