//! What other nodes' clients count towards the limits of a user and a vhost. Those nodes are asked at each open that a
//! limit applies to, so no count is stale, and nothing is sent otherwise.

use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;

use super::session::Session;
use crate::broker::ClientCounts;

/// For a new connection, and for the channel that some protocols open with it.
pub async fn for_connection(session: &Session, user: &str) -> ClientCounts {
    let Session { broker, vhost, .. } = session;
    let is_limited = vhost.spec().max_connections.is_some()
        || broker.user(user).is_some_and(|user| user.max_connections.is_some() || user.max_channels.is_some());
    match is_limited.then(|| broker.count_clients_of_peers(user, &vhost.name)).flatten() {
        Some(counts) => counts.await,
        None => ClientCounts::default(),
    }
}

/// How many channels the user has on other nodes.
pub struct PeerChannels {
    pub count: u64,
    /// Whether the count was taken for a channel that has yet to be opened.
    is_fresh: bool,
    asking: Option<BoxFuture<'static, ClientCounts>>,
}

impl PeerChannels {
    pub fn new(count: u64) -> Self {
        Self { count, is_fresh: false, asking: None }
    }

    /// Returns whether the count is up to date, for one channel. Otherwise it is being asked for.
    pub fn refresh(&mut self, session: &Session, user: &str) -> bool {
        if std::mem::take(&mut self.is_fresh) {
            return true;
        }
        let broker = &session.broker;
        if self.asking.is_none() && broker.user(user).is_some_and(|user| user.max_channels.is_some()) {
            (self.count, self.asking) = (0, broker.count_clients_of_peers(user, &session.vhost.name));
        }
        self.asking.is_none()
    }

    /// Returns whether the count has just come.
    #[inline]
    pub fn poll(&mut self, context: &mut Context<'_>) -> bool {
        let Some(Poll::Ready(counts)) = self.asking.as_mut().map(|asking| asking.poll_unpin(context)) else {
            return false;
        };
        *self = Self { count: counts.user_channels, is_fresh: true, asking: None };
        true
    }
}
