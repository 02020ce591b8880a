//! What a session has beside its queues and bindings. It is a key-value entry that the client's connection holds, so claiming
//! it takes the session over, on whichever node that is.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::at_most_once::AtMostOnce;
use super::completed::Completed;
use super::fault::Fault;
use super::identity::Identity;
use super::message;
use super::retained::{self, Search, Unacknowledged};
use super::subscriptions::{self, Options};
use super::unfinished::UnfinishedPublishes;
use crate::auth::Principal;
use crate::broker::{Amendment, Applied, Batch, Change, Content, KeyValue, Position, SESSION_PREFIX, SessionId};
use crate::client::{Connections, Session};
use crate::exception::{Exception, ReplyCode};
use crate::message::{Millis, StoredTime};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// Where the client is or last was. That node keeps the session's time.
    pub node: String,
    /// The holder that has written this.
    pub saved_by: Option<SessionId>,
    /// Who the client has last logged in as.
    pub user: Box<str>,
    /// For how many seconds the session outlasts its connection.
    pub expiry: u32,
    /// Whether its queues are durable, which they stay if a later connection asks for no expiry.
    pub lasting: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub left_at: Option<StoredTime>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub will: Option<Box<Will>>,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub shares: BTreeMap<String, Options>,
    /// The client's publishes at QoS 2 that await its PUBREL.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    pub received: BTreeSet<u16>,
    /// These two make the id of its next publish at QoS 2: the session's first connection, and how many came before.
    /// They are saved with `received`, and a client repeats its publishes in order, so a repeat gets the same id.
    pub publisher: Option<SessionId>,
    pub published: u32,
    #[serde(skip_serializing_if = "UnfinishedPublishes::is_empty")]
    pub unfinished: UnfinishedPublishes,
    /// The deliveries that await its PUBREC, each with its message if that is in the session's own queue.
    /// The client may hold such a packet id, and would then take another message with it for a repeat.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub unanswered: BTreeMap<u16, Option<Identity>>,
    /// Likewise, those that await its PUBCOMP.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub released: BTreeMap<u16, Option<Identity>>,
    #[serde(skip_serializing_if = "Completed::is_empty")]
    pub completed: Completed,
    /// In the order in which they were sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub retained: Vec<Unacknowledged>,
    /// While the client is away, the retained messages that its subscriptions at QoS 1 and 2 have yet to be sent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub searches: Vec<Search>,
    #[serde(skip_serializing_if = "AtMostOnce::is_empty")]
    pub at_most_once: AtMostOnce,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Will {
    pub user: String,
    /// A user of another back end cannot log in again without the client, so their will is checked at the client's
    /// coming and leaving, and not when it is published.
    #[serde(default)]
    pub is_checked: bool,
    pub topic: String,
    pub content: Content,
    /// If it is to be retained, the limit on retained messages.
    pub retain_within: Option<usize>,
    /// In seconds.
    pub delay: u32,
}

impl State {
    /// `None` for a record that has only been claimed.
    pub fn of(record: &KeyValue) -> Option<Self> {
        serde_json::from_str(&record.value).ok()
    }

    fn after_leaving(&self, seconds: u32) -> Option<Millis> {
        self.left_at.map(|StoredTime(left)| left.plus(u64::from(seconds) * 1000))
    }

    pub fn ends_at(&self) -> Option<Millis> {
        self.after_leaving(self.expiry).filter(|_| self.expiry < u32::MAX)
    }

    pub fn will_due_at(&self) -> Option<Millis> {
        self.after_leaving(self.will.as_ref()?.delay.min(self.expiry))
    }
}

/// One connection's ownership of a session, which the next connection of that client ends.
#[derive(Clone)]
pub struct Ownership {
    pub holder: SessionId,
    pub client_id: String,
    /// Cleaning up needs no permissions: the user may have lost them, or be gone.
    pub operator: Arc<Session>,
}

impl Ownership {
    pub fn new(
        connections: &Arc<Connections>,
        vhost: &str,
        client_id: &str,
        holder: SessionId,
    ) -> Result<Self, Exception> {
        Ok(Self { holder, client_id: client_id.into(), operator: Arc::new(Session::of_operator(connections, vhost)?) })
    }

    pub fn of(session: &Session) -> Result<Self, Exception> {
        Self::new(&session.connections, &session.vhost.name, session.client_id(), session.id)
    }

    fn name(&self) -> String {
        format!("{SESSION_PREFIX}{}", self.client_id)
    }

    /// Whoever holds it.
    pub fn record(&self) -> Option<KeyValue> {
        self.operator.vhost.sessions.get(&self.name())
    }

    /// The session that there is. Durable queues that have come without a record, as from a migration, are one too.
    pub fn state(&self) -> Option<State> {
        self.record().as_ref().and_then(State::of).or_else(|| {
            let queue = |qos| self.operator.vhost.queue(&subscriptions::own_queue(&self.client_id, qos)).ok();
            let found = [0, 1].into_iter().filter_map(queue).any(|one| one.spec.durable && one.spec.owner.is_none());
            found.then(|| State { expiry: u32::MAX, lasting: true, ..State::default() })
        })
    }

    async fn amend(&self, amendment: Amendment) -> Result<Position, Exception> {
        let change = Change::Amend { vhost: self.operator.vhost.name.clone(), name: self.name(), amendment };
        Ok(self.operator.broker.apply(change).await?.position)
    }

    pub async fn claim(&self) -> Result<Position, Exception> {
        self.amend(Amendment::Claim(self.holder)).await
    }

    /// Takes the session under a new holder, unless its client or another node has done so.
    pub async fn adopt(self, state: &State) -> Result<Self, Exception> {
        let (from, new) = (self.holder, Self { holder: SessionId::unique(), ..self });
        new.amend(Amendment::Adopt { from, to: new.holder, value: new.encode(state)? }).await?;
        Ok(new)
    }

    fn encode(&self, state: &State) -> Result<Arc<str>, Exception> {
        let state = State { saved_by: Some(self.holder), ..state.clone() };
        Ok(serde_json::to_string(&state).map_err(|error| ReplyCode::InternalError.because(error))?.into())
    }

    pub async fn save(&self, state: &State) -> Result<Position, Exception> {
        let value = self.encode(state)?;
        // A shared queue is durable, so someone has to remember its members, even those with clean sessions.
        let durable = state.lasting || !state.shares.is_empty();
        self.amend(Amendment::Put { holder: Some(self.holder), durable, value }).await
    }

    pub async fn end(&self, state: &State) -> Result<Position, Exception> {
        if state.lasting || !state.shares.is_empty() {
            // This fails if the client is back, whose queues these then are.
            self.save(state).await?;
            self.clear(state).await?;
        }
        self.amend(Amendment::Remove { holder: Some(self.holder) }).await
    }

    /// Removes the queues and bindings of the session that `state` is of.
    pub async fn clear(&self, state: &State) -> Result<Position, Exception> {
        let (Self { client_id, operator, .. }, mut position) = (self, Position::default());
        for name in [0, 1].map(|qos| subscriptions::own_queue(client_id, qos)) {
            operator.broker.catch_up().await;
            if operator.find_queue(&name).is_ok() {
                let Applied { position: deleted, messages, .. } = operator.delete_queue(&name, false, false).await?;
                position = position.max(deleted);
                if messages > 0 {
                    tracing::warn!(client_id, messages, "an MQTT session has ended, and its messages with it");
                }
            }
        }
        for filter in state.shares.keys() {
            position = position.max(leave_share(operator, client_id, filter).await?);
        }
        Ok(position)
    }

    /// With the permissions that its user has by now.
    pub async fn publish_will(&self, will: Will) {
        let Will { user, is_checked, topic, content, retain_within, .. } = will;
        let publishing = async {
            let (connections, vhost) = (&self.operator.connections, &self.operator.vhost.name);
            let session = match is_checked {
                true => Session::of_operator(connections, vhost)?,
                false => Session::open(connections, Principal::named(&user).into(), vhost).await?,
            };
            let (session, mut batch) = (Arc::new(session.with_client_id(self.client_id.clone())), Batch::default());
            let retaining = match retain_within {
                Some(limit) => retained::store(&session, &topic, content.clone(), limit).await,
                None => Ok(Position::default()),
            };
            message::route(
                super::topic::exchange(&session),
                &topic,
                &content.properties,
                &content.payload,
                |message| session.publish(&mut batch, message),
            )?;
            let mut outcome = batch.flush();
            outcome.position = outcome.position.max(retaining?);
            Ok::<_, Fault>(session.stored(outcome).await?)
        };
        if let Err(fault) = publishing.await {
            tracing::warn!(client_id = self.client_id, reason = fault.text, "cannot publish or retain an MQTT will");
        }
    }
}

/// The queue goes with its last member.
pub async fn leave_share(operator: &Session, client_id: &str, filter: &str) -> Result<Position, Exception> {
    let name = subscriptions::queue(client_id, filter, 0);
    let unbound = operator
        .unbind(subscriptions::binding(super::topic::exchange(operator), client_id, filter, Options::default()))
        .await?;
    // The condition is decided with the change, since another client may be joining.
    let deleted =
        operator.broker.apply(Change::DeleteUnboundQueue { vhost: operator.vhost.name.clone(), name }).await?;
    Ok(unbound.position.max(deleted.position))
}
