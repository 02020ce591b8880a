//! A node whose disk fails or hangs drops its links until the disk works again, so that the others take it for down.
//!
//! With its links up it would go on leading queues that it cannot serve, and as a follower it would leave appends
//! unanswered, for which a leader keeps its whole log.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::group::STALLED;
use super::member::Member;

const CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub async fn run(member: Arc<Member>) {
    loop {
        sleep(CHECK_INTERVAL).await;
        let end = member.broker.journal.end();
        if timeout(STALLED, member.broker.synced(end)).await != Ok(Ok(())) {
            tracing::error!("the disk fails or hangs; this node drops its links until it works again");
            member.disk_fails.send_replace(true);
            member.broker.synced_at_last(end).await;
            member.disk_fails.send_replace(false);
        }
    }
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
