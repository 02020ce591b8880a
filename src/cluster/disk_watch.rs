//! A node whose disk fails or hangs drops its links until the disk works again, so that the others take it for down.
//!
//! With its links up it would go on leading queues that it cannot serve, and as a follower it would leave appends
//! unanswered, for which a leader keeps its whole log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::member::Member;
use crate::broker::{Broker, Position};

const CHECK_INTERVAL: Duration = Duration::from_secs(1);
/// A disk hangs when a record has waited this much longer than its recent commits would explain.
const HANG: Duration = Duration::from_secs(10);
/// A record may wait for the commit before its own and for a checkpoint's, and a new file costs a sync too.
const COMMITS: u32 = 4;
/// Commits that take longer than this explain nothing.
const SLOWEST: Duration = Duration::from_secs(10);

pub async fn run(member: Arc<Member>) {
    loop {
        sleep(CHECK_INTERVAL).await;
        let end = member.broker.journal.end();
        if !syncs_in_time(&member.broker, end).await {
            tracing::error!("the disk fails or hangs; this node drops its links until it works again");
            member.disk_fails.send_replace(true);
            member.broker.synced_at_last(end).await;
            member.disk_fails.send_replace(false);
        }
    }
}

async fn syncs_in_time(broker: &Broker, position: Position) -> bool {
    let (began, mut synced) = (Instant::now(), broker.synced(position));
    while began.elapsed() < HANG + COMMITS * broker.sync_times().recent.min(SLOWEST) {
        if let Ok(outcome) = timeout(CHECK_INTERVAL, &mut synced).await {
            return outcome.is_ok();
        }
    }
    false
}

impl Member {
    /// Ends the link when the disk fails, and does not begin it while it does.
    pub async fn while_disk_works<T>(&self, link: impl Future<Output = io::Result<T>>) -> io::Result<T> {
        let mut fails = self.disk_fails.subscribe();
        tokio::select! {
            biased;
            true = async { fails.wait_for(|&fails| fails).await.is_ok() } => Err(io::Error::other("this node's disk fails")),
            ended = link => ended,
        }
    }
}
