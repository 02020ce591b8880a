//! Who is asking, and what their tags let them do.

use std::sync::Arc;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Serialize;

use crate::admin::Error;
use crate::auth::UserSpec;
use crate::broker::Vhost;
use crate::client::Connections;
use crate::client::Session;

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
    User(Arc<UserSpec>),
}

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Error;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Error> {
        parts.extensions.get().cloned().ok_or_else(|| Error::unauthorized("nobody has logged in"))
    }
}

impl Caller {
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Owner => None,
            Self::User(user) => Some(&user.name),
        }
    }

    pub fn is(&self, who: Who) -> bool {
        let Self::User(user) = self else { return true };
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

    /// Whether the caller may see the queues, exchanges and policies of this vhost.
    pub fn sees(&self, vhost: &Vhost) -> bool {
        self.is(Who::Administrator) || self.name().is_some_and(|name| vhost.admits(name))
    }

    /// Whether the caller may see this vhost from outside: its name, limits, totals and consumers.
    pub fn observes(&self, vhost: &Vhost) -> bool {
        self.is(Who::Monitoring) || self.sees(vhost)
    }

    /// Whether the caller may see this user's connections and limits.
    pub fn sees_user(&self, name: &str) -> bool {
        self.is(Who::Monitoring) || self.name() == Some(name)
    }

    /// For declaring and for touching messages, which take the same permissions as over AMQP, whatever the tags.
    pub fn session(&self, connections: &Arc<Connections>, vhost: &str) -> Result<Session, Error> {
        // A missing vhost is 404, not a refusal.
        connections.broker.vhost(vhost)?;
        Ok(match self {
            Self::Owner => Session::of_operator(connections, vhost),
            Self::User(user) => Session::open(connections, user.name.clone(), vhost),
        }?)
    }
}
