//! A client's login.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use crate::auth::oauth2::is_token;
use crate::auth::{Attempt, Credentials, Entrance, Principal};
use crate::broker::Broker;
use crate::events::{Actor, Class, Event};

pub struct Login<'a> {
    pub credentials: Credentials<'a>,
    /// As the metrics name it, such as `amqp091`.
    pub protocol: &'static str,
    pub peer: SocketAddr,
    /// Whether the peer acts for somebody else, as a proxy, a web page or a shovel does. It never counts as local then.
    pub is_relayed: bool,
}

pub struct FailedLogin {
    /// For the log, not the client.
    pub cause: String,
    /// The client is answered only after this.
    pub delay: Duration,
}

/// Who a client is taken for if it gives no name.
#[derive(Clone)]
pub struct Anonymous {
    pub user: String,
    pub password: String,
}

impl fmt::Debug for Anonymous {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Anonymous").field("user", &self.user).finish_non_exhaustive()
    }
}

impl Login<'_> {
    /// What `loopback_users` goes by.
    pub fn origin(&self) -> Option<IpAddr> {
        Some(if self.is_relayed { Ipv4Addr::UNSPECIFIED.into() } else { self.peer.ip() })
    }

    /// The name, as the log may have it. No user has a longer one, and a stranger must not fill the log.
    pub fn shown_user(&self) -> String {
        let user = self.credentials.user;
        if is_token(user) { "(a token)".into() } else { format!("{user:.255}") }
    }

    /// What to add to a sentence that refuses this login: nothing, or a full stop and another sentence.
    pub fn remedy(&self, broker: &Broker) -> String {
        let remedy = broker.login_remedy(self.credentials.user, self.origin());
        remedy.map(|remedy| format!(". {remedy}")).unwrap_or_default()
    }

    /// Returns who the client is. If it is refused, the log says why.
    pub async fn check(&self, broker: &Broker) -> Option<Arc<Principal>> {
        let FailedLogin { cause, delay } = match self.attempt(broker, Entrance::Messaging).await {
            Ok(principal) => return Some(principal.into()),
            Err(failed) => failed,
        };
        let reason = format!("login of user '{}' failed: {cause}{}", self.shown_user(), self.remedy(broker));
        tracing::warn!(peer = %self.peer, %reason, "refused a connection");
        tokio::time::sleep(delay).await;
        None
    }

    /// Throttles, checks and counts it.
    pub async fn attempt(&self, broker: &Broker, entrance: Entrance) -> Result<Principal, FailedLogin> {
        let (&Self { credentials, protocol, peer, .. }, throttle) = (self, broker.login_throttle());
        let has_waited = throttle.take_turn(peer.ip(), credentials).await;
        let attempt = Attempt { credentials, entrance, address: Some(peer.ip()), is_repeat: false };
        let outcome = broker.log_in(attempt, self.origin()).await;
        broker.login_attempts.count(protocol, |counts| {
            *if outcome.is_ok() { &mut counts.succeeded } else { &mut counts.failed } += 1;
            counts.throttled += u64::from(has_waited);
        });
        let event = |kind| {
            let (user, address) = (Some(self.shown_user()), Some(peer.to_string()));
            let actor = Actor { user, address, protocol: protocol.into(), ..Actor::default() };
            Event::new(kind)
                .named(self.shown_user())
                .by(Some(&actor))
                .with(json!({"connection_type": "network", "peer_host": peer.ip(), "peer_port": peer.port()}))
        };
        let outcome = outcome.inspect(|_| throttle.succeeded(peer.ip(), credentials)).map_err(|refusals| FailedLogin {
            // A back end's reason may quote the name.
            cause: match is_token(credentials.user) {
                true => "a token goes in the password, and not in the user's name".into(),
                false => refusals.to_string(),
            },
            delay: throttle.failed(peer.ip(), credentials, refusals.any_denied()),
        });
        match &outcome {
            Err(failed) => {
                broker.events.record(Class::Logins, event("user.authentication.failure").because(&failed.cause))
            }
            // Each request to the HTTP API is a login.
            Ok(_) if entrance != Entrance::Messaging => {}
            Ok(user) => broker.events.announce(|| event("user.authentication.success").named(user.name())),
        }
        outcome
    }
}
