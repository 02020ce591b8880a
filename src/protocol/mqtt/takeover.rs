//! How a new connection comes by its client's session.

use std::time::Duration;

use super::offline::OfflineSessions;
use super::state::{Ownership, State};
use super::subscriptions::{self, own_queue};
use crate::auth::Access;
use crate::broker::{SessionId, TAKEN_OVER};
use crate::client::Connections;
use crate::client::Session;
use crate::exception::{Exception, ReplyCode};
use crate::message::Millis;
use crate::routing::Destination;

/// How long a connection that has been taken over gets to give its messages back, and how often that is looked at.
const HANDOVER: Duration = Duration::from_secs(3);
const POLL_EVERY: Duration = Duration::from_millis(2);

/// Knowing a client id is not enough to read its session, or to end it.
pub async fn check(session: &Session, earlier: Option<&State>, clean_start: bool) -> Result<(), Exception> {
    let (client_id, anothers) = (session.client_id(), earlier.filter(|state| *state.user != session.qualified_user()));
    let own = [0, 1].map(|qos| own_queue(client_id, qos));
    let shared = earlier.iter().flat_map(|state| state.shares.keys()).map(|filter| subscriptions::queue("", filter, 0));
    // A client that only publishes has no queue, and needs no access to one to come back to its own session.
    let is_needed = |name: &String| anothers.is_some() || session.vhost.queue(name).is_ok();
    let needed = Vec::from_iter(own.iter().cloned().chain(shared).filter(is_needed));
    for name in needed {
        session.ask_queue(Access::Configure, &name).await?;
        session.ask_queue(Access::Read, &name).await?;
    }
    // Topic permissions are checked when a subscription is made, so these have been for somebody else.
    let Some(inherited) = anothers.filter(|state| !clean_start && state.expiry > 0) else { return Ok(()) };
    let bound = own.map(|name| session.broker.bindings_to(&session.vhost, &Destination::Queue(name)));
    let joined = inherited
        .shares
        .iter()
        .map(|(filter, &options)| subscriptions::binding(super::topic::exchange(session), client_id, filter, options));
    let bindings = Vec::from_iter(bound.into_iter().flatten().flatten().chain(joined));
    for binding in bindings {
        session.check_binding(&binding).await?;
    }
    Ok(())
}

/// Returns the session to go on with, if there is one. Any other is gone by then.
pub async fn run(owner: &Ownership, offline: &OfflineSessions, clean_start: bool) -> Result<Option<State>, Exception> {
    let broker = &owner.operator.broker;
    let before = owner.record().and_then(|record| record.holder);
    // The claim would close it too, but this way it can still save what it has done.
    if let Some(before) = before {
        _ = tokio::time::timeout(HANDOVER, dismiss(&owner.operator.connections, before)).await;
    }
    owner.claim().await?;
    before.into_iter().for_each(|before| offline.cancel(before));
    if owner.record().is_none_or(|record| record.holder != Some(owner.holder)) {
        return Err(ReplyCode::ResourceLocked.because("a later connection has the session"));
    }

    let (mut old, now) = (owner.state().unwrap_or_default(), Millis::now());
    let goes_on = !clean_start && old.expiry > 0 && old.ends_at().is_none_or(|end| now < end);
    let overdue = old.will_due_at().is_some_and(|due| due <= now);
    // A connection publishes a will without a delay itself.
    if let Some(will) = old.will.take().filter(|will| overdue || !goes_on && will.delay > 0 && old.expiry > 0) {
        owner.publish_will(*will).await;
    }
    if goes_on {
        _ = tokio::time::timeout(HANDOVER, queue_released(owner)).await;
        return Ok(Some(old));
    }
    let cleared = async { Ok(broker.synced(owner.clear(&old).await?).await?) }.await;
    if cleared.is_err() {
        // Its timer tries again.
        offline.begin(owner.clone(), State { expiry: 0, ..old }).await;
    }
    cleared.map(|()| None)
}

/// If it is on this node.
async fn dismiss(connections: &Connections, connection: SessionId) {
    while let Some(connection) = connections.get(connection) {
        connection.close(TAKEN_OVER);
        tokio::time::sleep(POLL_EVERY).await;
    }
}

/// A connection on another node has given back what it had not seen acknowledged, which therefore comes first.
async fn queue_released(owner: &Ownership) {
    let Ok(queue) = owner.operator.find_queue(&own_queue(&owner.client_id, 1)) else { return };
    while queue.touch().await.is_ok_and(|counts| counts.consumers > 0) {
        tokio::time::sleep(POLL_EVERY).await;
    }
}
