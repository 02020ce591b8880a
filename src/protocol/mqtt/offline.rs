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

/// A timer for each, under the connection that last held it.
pub struct OfflineSessions {
    timers: Arc<Mutex<BTreeMap<SessionId, AbortHandle>>>,
    stop: CancellationToken,
}

impl OfflineSessions {
    /// A client that was connected when this node died has left just now.
    pub fn recover(connections: &Arc<Connections>, stop: CancellationToken) -> Self {
        let broker = &connections.broker;
        let offline = Self { timers: Arc::default(), stop };
        for record in broker.vhosts().iter().flat_map(|vhost| vhost.sessions.all()) {
            if let Some(holder) = record.holder.filter(|&holder| connections.get(holder).is_none())
                && let Some(mut state) = State::of(&record).filter(|one| broker.is_this_node(&one.node))
                && let Ok(owner) =
                    Ownership::new(connections, &record.vhost, &record.name[SESSION_PREFIX.len()..], holder)
            {
                let saved = state.left_at.is_some();
                state.left_at.get_or_insert(StoredTime(Millis::now()));
                offline.watch(owner, state, saved);
            }
        }
        offline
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
