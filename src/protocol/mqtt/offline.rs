//! Sessions whose clients are away: their wills fall due, and they expire.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::task::AbortHandle;
use tokio_util::sync::CancellationToken;

use super::state::{Ownership, State};
use crate::broker::{SESSION_PREFIX, SessionId};
use crate::client::Connections;
use crate::exception::{Exception, ReplyCode};
use crate::message::{Millis, StoredTime};

/// A timer looks again at least this often, since it does not run while the machine is suspended.
const LONGEST_SLEEP: u64 = 600_000;
/// After a change that the cluster could not make.
const RETRY: Duration = Duration::from_secs(1);

/// Between two looks for sessions that have no timer, each of which goes through them all.
const SCAN_PAUSE: Duration = Duration::from_secs(1);

/// A timer for each, under the connection that last held it.
#[derive(Clone)]
pub struct OfflineSessions {
    timers: Arc<Mutex<BTreeMap<SessionId, AbortHandle>>>,
    stop: CancellationToken,
}

impl OfflineSessions {
    /// A client that was connected when this node died has left just now.
    pub fn recover(connections: &Arc<Connections>, stop: CancellationToken) -> Self {
        let offline = Self { timers: Arc::default(), stop: stop.clone() };
        let orphans = offline.take_up_own(connections, true);
        tokio::spawn(stop.run_until_cancelled_owned(offline.clone().adopt_orphans(connections.clone(), orphans)));
        offline
    }

    /// Starts the timers that this node's sessions lack. Returns the sessions whose node is no member of the cluster.
    fn take_up_own(&self, connections: &Arc<Connections>, is_starting: bool) -> Vec<(Ownership, State)> {
        let (broker, mut orphans) = (&connections.broker, Vec::new());
        let is_attended =
            |holder: SessionId| connections.get(holder).is_some() || self.timers.lock().contains_key(&holder);
        for record in broker.vhosts().iter().flat_map(|vhost| vhost.sessions.all()) {
            if let Some(holder) = record.holder.filter(|&holder| !is_attended(holder))
                && let Ok(owner) = Ownership::new(connections, &record.vhost, &record.name[SESSION_PREFIX.len()..], holder)
                // Read again, since its connection may have saved it just before it closed.
                && let Some(mut state) = owner.record().filter(|now| now.holder == Some(holder)).as_ref().and_then(State::of)
            {
                let saved = state.left_at.is_some();
                state.left_at.get_or_insert(StoredTime(Millis::now()));
                // Otherwise a connection has claimed it and has yet to save it, or this node has died in between.
                let is_current = state.saved_by.is_none_or(|saver| saver == holder);
                if broker.is_this_node(&state.node) && (is_current || is_starting) {
                    self.watch(owner, state, saved);
                } else if is_current && broker.is_outside_cluster(&state.node) {
                    orphans.push((owner, state));
                }
            }
        }
        orphans
    }

    /// A restored session has no timer, and nor has one whose node has been forgotten. The first node to ask gets it.
    async fn adopt_orphans(self, connections: Arc<Connections>, mut orphans: Vec<(Ownership, State)>) {
        let broker = &connections.broker;
        loop {
            for (owner, state) in orphans {
                let state = State { node: broker.node_name.clone(), ..state };
                match owner.adopt(&state).await {
                    Ok(owner) => self.watch(owner, state, true),
                    Err(error) if is_final(&error) => {}
                    Err(_) => broker.sessions_orphaned.notify_one(),
                }
            }
            broker.sessions_orphaned.notified().await;
            tokio::time::sleep(SCAN_PAUSE).await;
            orphans = self.take_up_own(&connections, false);
        }
    }

    /// The client has gone. What is due at once is done before this returns, if it can be.
    pub async fn begin(&self, owner: Ownership, mut state: State) {
        state.left_at = Some(StoredTime(Millis::now()));
        // Even if the session has been taken over: the next connection sees only to a will that is delayed.
        if let Some(will) = state.will.take_if(|will| will.delay == 0 || state.expiry == 0) {
            owner.publish_will(*will).await;
        }
        match if state.expiry == 0 { owner.end(&state).await } else { owner.save(&state).await } {
            Ok(_) if state.expiry == 0 => {}
            Err(error) if is_final(&error) => {}
            saved => self.watch(owner, state, saved.is_ok()),
        }
    }

    /// The client is back.
    pub fn cancel(&self, holder: SessionId) {
        self.timers.lock().remove(&holder).inspect(AbortHandle::abort);
    }

    fn watch(&self, owner: Ownership, mut state: State, mut saved: bool) {
        let (holder, timers, stop) = (owner.holder, self.timers.clone(), self.stop.clone());
        let waiting = async move {
            while Box::pin(run_timers(&owner, &mut state, &mut saved)).await.is_err_and(|error| !is_final(&error)) {
                tokio::time::sleep(RETRY).await;
            }
        };
        let timer = async move {
            stop.run_until_cancelled(waiting).await;
            timers.lock().remove(&holder);
        };
        // Locked first, or the timer might end before it is entered.
        let mut timers = self.timers.lock();
        timers.insert(holder, tokio::spawn(timer).abort_handle());
    }
}

/// The session has been taken over, or its vhost deleted.
fn is_final(error: &Exception) -> bool {
    matches!(error.code, ReplyCode::ResourceLocked | ReplyCode::NotFound)
}

async fn run_timers(owner: &Ownership, state: &mut State, saved: &mut bool) -> Result<(), Exception> {
    if !*saved {
        Box::pin(owner.save(state)).await?;
        *saved = true;
    }
    if let Some(due) = state.will_due_at() {
        sleep_until(owner, due).await?;
        Box::pin(owner.save(&State { will: None, ..state.clone() })).await?;
        if let Some(will) = state.will.take() {
            Box::pin(owner.publish_will(*will)).await;
        }
    }
    if let Some(end) = state.ends_at() {
        sleep_until(owner, end).await?;
        Box::pin(owner.end(state)).await?;
    }
    Ok(())
}

/// Fails if it finds that the client has come back through another node.
async fn sleep_until(owner: &Ownership, due: Millis) -> Result<(), Exception> {
    while let Some(left) = due.0.checked_sub(Millis::now().0).filter(|&left| left > 0) {
        tokio::time::sleep(Duration::from_millis(left.min(LONGEST_SLEEP))).await;
        if owner.record().is_none_or(|record| record.holder != Some(owner.holder)) {
            return Err(ReplyCode::ResourceLocked.because("the client is back"));
        }
    }
    Ok(())
}
