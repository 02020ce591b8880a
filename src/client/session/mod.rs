//! One client's access to one vhost. Every protocol goes through this, so what a client may do is decided here.

mod permissions;
mod publish;
mod topology;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};

use super::Connections;
use crate::auth::{BackendKind, Grant, Principal, Question};
use crate::broker::{Broker, Change, Position, SessionId, TraceFilter, Vhost, Watch};
use crate::events::Actor;
use crate::exception::{Exception, ReplyCode};

pub struct Session {
    pub id: SessionId,
    pub broker: Arc<Broker>,
    pub connections: Arc<Connections>,
    pub vhost: Arc<Vhost>,
    /// `None` for the node's operator, who needs no permissions and may act on any queue.
    user: Option<String>,
    /// `None` for the node's own users too, who are looked up by name. A renewal replaces it.
    principal: Option<RwLock<Arc<Principal>>>,
    asks: bool,
    /// Whatever its user's tags.
    pub may_impersonate: bool,
    closed: AtomicBool,
    client: Option<Box<NamedClient>>,
}

/// A client with an id, which topic permissions can refer to.
struct NamedClient {
    id: String,
    /// The last grant that did so, and what it means for this client.
    topics: Mutex<Option<(Arc<Grant>, Arc<Grant>)>>,
}

impl Session {
    pub async fn open(
        connections: &Arc<Connections>,
        principal: Arc<Principal>,
        vhost: &str,
    ) -> Result<Self, Exception> {
        let vhost = connections.broker.vhost(vhost).map_err(|missing| ReplyCode::NotAllowed.because(missing.text))?;
        Self::admit(&principal, &vhost).await?;
        let (session, asks) =
            (Self::new(connections, vhost, Some(principal.name().into())), principal.authorized_by.is_asked());
        Ok(Self { principal: (!principal.is_local()).then(|| principal.into()), asks, ..session })
    }

    /// Fails unless the user may enter the vhost.
    pub async fn admit(principal: &Principal, vhost: &Vhost) -> Result<(), Exception> {
        let question = principal.vhost_question(&vhost.name);
        if !principal.has_stored_rights() {
            return principal.fetch(question).await.and_then(|()| principal.check(question));
        }
        if vhost.admits(principal.name()) { principal.check_expiry() } else { Err(question.refused(principal.name())) }
    }

    /// For whoever has shown that they run the node.
    pub fn of_operator(connections: &Arc<Connections>, vhost: &str) -> Result<Self, Exception> {
        Ok(Self::new(connections, connections.broker.vhost(vhost)?, None))
    }

    fn new(connections: &Arc<Connections>, vhost: Arc<Vhost>, user: Option<String>) -> Self {
        Self {
            id: SessionId::unique(),
            broker: connections.broker.clone(),
            connections: connections.clone(),
            vhost,
            user,
            principal: None,
            asks: false,
            may_impersonate: false,
            closed: false.into(),
            client: None,
        }
    }

    pub fn with_client_id(self, id: String) -> Self {
        Self { client: Some(Box::new(NamedClient { id, topics: Mutex::default() })), ..self }
    }

    /// Empty unless it has been given one.
    pub fn client_id(&self) -> &str {
        self.client.as_ref().map_or("", |client| &client.id)
    }

    pub fn user(&self) -> &str {
        self.user.as_deref().unwrap_or_default()
    }

    /// Tells users of different back ends apart.
    pub fn qualified_user(&self) -> String {
        self.backend().qualify(self.user())
    }

    /// Whether the login cannot be made again from the user's name alone.
    pub fn is_external(&self) -> bool {
        self.principal.is_some()
    }

    /// Where the user's rights come from.
    pub fn backend(&self) -> BackendKind {
        self.external().map_or(BackendKind::Internal, |principal| principal.authorized_by)
    }

    /// The login, if another back end than the internal one has had a part in it.
    #[inline]
    pub(super) fn external(&self) -> Option<Arc<Principal>> {
        self.principal.as_ref().map(|principal| principal.read().clone())
    }

    pub(super) fn replace_principal(&self, renewed: Principal) {
        self.principal.iter().for_each(|principal| *principal.write() = Arc::new(renewed.clone()));
    }

    /// Whether [`Self::fetch_rights`] can ever have to wait.
    #[inline]
    pub fn asks(&self) -> bool {
        self.asks
    }

    pub fn is_renewable(&self) -> bool {
        self.external().is_some_and(|principal| principal.is_renewable())
    }

    #[inline]
    pub fn check_expiry(&self) -> Result<(), Exception> {
        self.principal.as_ref().map_or(Ok(()), |principal| principal.read().check_expiry())
    }

    /// Stored permissions may have been cleared since the session was opened.
    pub(super) fn check_admitted(&self) -> Result<(), Exception> {
        match &self.user {
            Some(user) if self.backend() == BackendKind::Internal && !self.vhost.admits(user) => {
                Err(Question::Vhost { vhost: &self.vhost.name, address: None }.refused(user))
            }
            _ => Ok(()),
        }
    }

    /// Whom the event log puts its doings down to.
    pub fn actor(&self) -> Option<Arc<Actor>> {
        Actor::current().or_else(|| Some(self.connections.get(self.id)?.actor()))
    }

    /// Deletes the session's exclusive queues.
    pub fn close(&self) {
        self.closed.store(true, Relaxed);
        let disown = Change::Disown { vhost: self.vhost.name.clone(), owner: self.id };
        Actor::sync_scope(self.actor(), || self.broker.apply_soon(disown));
    }

    pub async fn watch(&self, filter: TraceFilter) -> Result<Watch, Exception> {
        self.check_watch().await?;
        self.vhost.watch(filter)
    }

    /// Resolves once the position is on disk, and the event log has what the session has declared.
    pub async fn synced(&self, position: Position) -> Result<(), Exception> {
        self.broker.synced(position).await?;
        self.broker.events.written().await;
        Ok(())
    }
}
