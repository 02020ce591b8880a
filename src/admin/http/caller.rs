//! Who is asking, and what their tags let them do.

use std::collections::BTreeSet;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::SystemTime;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

use crate::admin::Error;
use crate::auth::{Attempt, BackendKind, Credentials, Entrance, Password, Principal, Proof, Refusal, UserSpec};
use crate::broker::{Broker, Vhost};
use crate::client::{Connection, Connections, Session};

/// How many vhosts a back end is asked about at once, for one request.
const VHOSTS_AT_ONCE: usize = 8;

/// Who may call a route. An administrator may call any. Anyone else needs permissions in the `{vhost}` of its path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Who {
    /// Without a login, so the handler gets no [`Caller`].
    Anyone,
    /// Any of the four tags.
    Management,
    /// As `Management`, but `monitoring` needs no permissions in the vhost.
    Observer,
    Policymaker,
    Monitoring,
    Administrator,
}

#[derive(Clone)]
pub enum Caller {
    /// Whoever can open the node's socket.
    Owner,
    User(Arc<Principal>, Arc<Evidence>),
}

/// What lets a login be checked again: for a later request, or on another node.
pub enum Evidence {
    /// One of the node's own users, whose login ends when this password changes.
    Local(Password),
    Offered(Offered),
}

/// What the client has sent.
#[derive(Clone, Serialize, Deserialize)]
pub struct Offered {
    /// `None` with a Bearer token.
    pub user: Option<String>,
    pub secret: Vec<u8>,
}

impl Offered {
    pub fn bearer(token: &str) -> Self {
        Self { user: None, secret: token.into() }
    }

    pub fn credentials(&self) -> Credentials<'_> {
        Credentials::new(self.user.as_deref().unwrap_or_default(), Proof::Password(&self.secret))
    }

    pub fn entrance(&self) -> Entrance {
        if self.user.is_some() { Entrance::Basic } else { Entrance::Bearer }
    }

    /// Logs in again, from the cache if it can. This is neither throttled nor counted.
    /// It fails if a back end gives no answer, since the login may well hold.
    pub async fn repeat(&self, broker: &Broker, address: Option<IpAddr>) -> Result<Option<Caller>, Error> {
        let attempt = Attempt { credentials: self.credentials(), entrance: self.entrance(), address, is_repeat: true };
        match broker.try_backends(attempt).await {
            (None, refusals) if refusals.any_unavailable() => {
                Err(Error::unavailable("a login back end gives no answer"))
            }
            (principal, _) => Ok(principal.map(|principal| Caller::new(broker, principal, self.clone()))),
        }
    }
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        parts.extensions.get().cloned().ok_or_else(|| Error::unauthorized("nobody has logged in"))
    }
}

impl Caller {
    pub fn new(broker: &Broker, principal: Principal, offered: Offered) -> Self {
        let evidence = match principal.is_local() {
            true => Evidence::Local(broker.user(principal.name()).unwrap_or_default().password.clone()),
            false => Evidence::Offered(offered),
        };
        Self::User(principal.into(), evidence.into())
    }

    pub fn local(user: &UserSpec) -> Self {
        Self::User(Principal::local(user).into(), Evidence::Local(user.password.clone()).into())
    }

    /// The caller with the tags and rights of now, if the login still holds.
    pub async fn again(&self, broker: &Broker) -> Result<Option<Self>, Error> {
        let Self::User(principal, evidence) = self else { return Ok(Some(Self::Owner)) };
        match &**evidence {
            Evidence::Local(then) => {
                Ok(broker.user(principal.name()).filter(|now| now.password == *then).map(|now| Self::local(&now)))
            }
            Evidence::Offered(offered) => offered.repeat(broker, principal.address).await,
        }
    }

    /// The name, if the node's own permissions for that name are the caller's.
    pub fn stored_name(&self) -> Option<&str> {
        match self {
            Self::User(user, _) if user.has_stored_rights() => Some(user.name()),
            _ => None,
        }
    }

    /// Whose rights a shovel has that the caller defines. `None` is the operator, as whom an administrator of another
    /// back end counts, since no back end can be asked without a login.
    pub fn author(&self) -> Option<String> {
        let Self::User(user, _) = self else { return None };
        (user.has_stored_rights() || !self.is(Who::Administrator)).then(|| user.qualified_name())
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Owner => None,
            Self::User(user, _) => Some(user.name()),
        }
    }

    pub fn expires(&self) -> Option<SystemTime> {
        if let Self::User(user, _) = self { user.expires() } else { None }
    }

    pub fn is(&self, who: Who) -> bool {
        let Self::User(user, _) = self else { return true };
        let tags: &[_] = match who {
            Who::Anyone => return true,
            Who::Management | Who::Observer => &["management", "policymaker", "monitoring"],
            Who::Policymaker => &["policymaker"],
            Who::Monitoring => &["monitoring"],
            Who::Administrator => &[],
        };
        user.has_tag("administrator") || tags.iter().any(|tag| user.has_tag(tag))
    }

    pub fn require(&self, who: Who) -> Result<(), Error> {
        let tag = match who {
            _ if self.is(who) => return Ok(()),
            Who::Anyone | Who::Management | Who::Observer => "management",
            Who::Policymaker => "policymaker",
            Who::Monitoring => "monitoring",
            Who::Administrator => "administrator",
        };
        Err(Error::unauthorized(format_args!("user '{}' lacks the tag '{tag}'", self.name().unwrap_or_default())))
    }

    /// For what users may do to their own, and only some to others'.
    pub fn require_unless_named(&self, who: Who, user: &str) -> Result<(), Error> {
        if self.name() == Some(user) { Ok(()) } else { self.require(who) }
    }

    pub fn require_unless_own(&self, who: Who, connection: &Connection) -> Result<(), Error> {
        if self.is_user(&connection.user, connection.backend) { Ok(()) } else { self.require(who) }
    }

    fn is_user(&self, name: &str, backend: BackendKind) -> bool {
        matches!(self, Self::User(user, _) if user.name() == name && user.authorized_by == backend)
    }

    /// Whether the caller may see this user's connections and limits.
    pub fn sees_user(&self, name: &str, backend: BackendKind) -> bool {
        self.is(Who::Monitoring) || self.is_user(name, backend)
    }

    /// Whatever the tags. It fails if the back end gives no answer.
    pub async fn is_admitted_to(&self, vhost: &Vhost) -> Result<bool, Error> {
        match self {
            Self::User(user, _) if user.has_stored_rights() => Ok(Session::admit(user, vhost).await.is_ok()),
            _ => self.ask_about(&vhost.name).await,
        }
    }

    /// The names of those that the caller's back end allows. It fails rather than leave one out for want of an answer.
    pub async fn admitted_among(&self, vhosts: &[Arc<Vhost>]) -> Result<BTreeSet<String>, Error> {
        let mut admitted = BTreeSet::new();
        for some in vhosts.chunks(VHOSTS_AT_ONCE) {
            let asked = Vec::from_iter(some.iter().map(|vhost| self.ask_about(&vhost.name)));
            for (vhost, is_allowed) in some.iter().zip(join_all(asked).await) {
                admitted.extend(is_allowed?.then(|| vhost.name.clone()));
            }
        }
        Ok(admitted)
    }

    async fn ask_about(&self, vhost: &str) -> Result<bool, Error> {
        let Self::User(user, _) = self else { return Ok(true) };
        let question = user.vhost_question(vhost);
        if !user.must_ask(question) {
            return Ok(user.allows(question));
        }
        match user.ask(question).await {
            Err(Refusal::Unavailable(_)) => {
                Err(Error::unavailable(format_args!("the {} back end gives no answer", user.authorized_by)))
            }
            answer => Ok(answer.is_ok()),
        }
    }

    /// For declaring and for touching messages, which take the same permissions as over AMQP, whatever the tags.
    pub async fn session(&self, connections: &Arc<Connections>, vhost: &str) -> Result<Session, Error> {
        // A missing vhost is 404, not a refusal.
        connections.broker.vhost(vhost)?;
        Ok(match self {
            Self::Owner => Session::of_operator(connections, vhost),
            Self::User(user, _) => Session::open(connections, user.clone(), vhost).await,
        }?)
    }
}
