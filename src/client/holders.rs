//! Who holds a queue's unacked messages. Only a connection's own task knows, so each is asked.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::oneshot;

use super::registry::{Connection, Connections, Holder, Inquiry, Place};
use crate::broker::Queue;

/// A connection that takes longer is left out.
const TIMEOUT: Duration = Duration::from_secs(1);

impl Connections {
    /// Of those among these messages that this node's clients hold.
    pub async fn holders(&self, queue: &Queue, mut wanted: Vec<Place>) -> Vec<(Arc<Connection>, Holder)> {
        wanted.sort_unstable();
        let wanted = Arc::<[Place]>::from(wanted);
        let holds_any = |one: &Arc<Connection>| one.channels().iter().any(|(_, report)| report.unacked > 0);
        let answers = self.in_vhost(&queue.vhost).into_iter().filter(holds_any).map(|connection| {
            let (reply, answer) = oneshot::channel();
            connection.ask(Inquiry { queue: queue.id, wanted: wanted.clone(), reply });
            async move {
                let holders = tokio::time::timeout(TIMEOUT, answer).await.ok().and_then(Result::ok).unwrap_or_default();
                Vec::from_iter(holders.into_iter().map(|holder| (connection.clone(), holder)))
            }
        });
        join_all(Vec::from_iter(answers)).await.into_iter().flatten().collect()
    }
}
