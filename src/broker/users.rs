//! The node's own users, and logins by any back end.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Broker, vhost};
use crate::auth::ldap::fold_user_name;
use crate::auth::{Attempt, BackendKind, Chain, LoginThrottle, Principal, Refusal, Refusals, UserSpec};
use crate::flavor::Flavor;

impl Broker {
    /// Comes before any login. Without it, only the node's own users can log in.
    pub fn set_up_logins(&self, chain: Chain, throttle: LoginThrottle) {
        self.logins.get_or_init(|| (chain, throttle));
    }

    pub fn chain(&self) -> &Chain {
        &self.logins.get_or_init(Default::default).0
    }

    pub fn login_throttle(&self) -> &LoginThrottle {
        &self.logins.get_or_init(Default::default).1
    }

    /// `origin` is what `loopback_users` goes by, and `None` counts as local. The error is for the log, not the client.
    pub async fn log_in(&self, attempt: Attempt<'_>, origin: Option<IpAddr>) -> Result<Principal, Refusals> {
        match self.try_backends(attempt).await {
            (Some(principal), _) if self.keeps_out(&principal, origin) => {
                let refusal = Refusal::Denied("this user can only connect from loopback".into());
                Err(Refusals(vec![(principal.authenticated_by, refusal)]))
            }
            (principal, refusals) => principal.ok_or(refusals),
        }
    }

    pub async fn try_backends(&self, attempt: Attempt<'_>) -> (Option<Principal>, Refusals) {
        Box::pin(self.chain().log_in(&|name| self.user(name), attempt)).await
    }

    pub async fn renew_login(&self, old: &Principal, secret: &[u8]) -> Result<Principal, Refusal> {
        self.chain().renew(&|name| self.user(name), old, secret).await
    }

    /// Before a login, by the name as it was typed. [`Self::keeps_out`] has the last word.
    pub fn is_kept_out(&self, user: &str, peer: Option<IpAddr>) -> bool {
        is_remote(peer) && self.loopback_users.read().iter().any(|name| name == user)
    }

    pub fn keeps_out(&self, user: &Principal, peer: Option<IpAddr>) -> bool {
        is_remote(peer) && self.is_loopback_user(user)
    }

    pub fn is_loopback_user(&self, user: &Principal) -> bool {
        self.loopback_users.read().iter().any(|name| user.answers_to(name))
    }

    /// The name under which limits count a user who has several spellings. A namesake with limits comes first.
    pub fn name_for_limits(&self, user: &Principal) -> Option<String> {
        let folded = user.folded_name()?;
        let limited = vhost::all(&self.users).into_iter().filter(|own| {
            (own.max_connections.is_some() || own.max_channels.is_some()) && fold_user_name(&own.name) == folded
        });
        let namesake = limited.min_by(|a, b| a.name.cmp(&b.name)).or_else(|| self.user(user.name()));
        Some(namesake.map_or(folded, |own| own.name.clone()))
    }

    /// For `guest` from outside, whom RabbitMQ's image admits. It holds for any password, so a client
    /// may see it.
    pub fn login_remedy(&self, user: &str, peer: Option<IpAddr>) -> Option<&'static str> {
        let applies = user == "guest" && self.is_kept_out(user, peer) && Flavor::current() == Flavor::RabbitMq;
        applies
            .then_some("To admit guest from outside, set RABBITMQ_DEFAULT_USER=guest, or loopback_users.guest = false")
    }

    /// The administrators who have the default password, and are not kept to loopback.
    pub fn exposed_users(&self) -> Vec<String> {
        if !self.chain().authenticates_by(BackendKind::Internal) {
            return Vec::new();
        }
        let local = self.loopback_users.read().clone();
        let users = vhost::all(&self.users).into_iter().filter(|user| user.has_tag("administrator"));
        let exposed = users.filter(|user| !local.contains(&user.name) && user.password.admits(b"guest"));
        exposed.map(|user| user.name.clone()).collect()
    }

    pub fn user(&self, name: &str) -> Option<Arc<UserSpec>> {
        vhost::find(&self.users, name)
    }
}

fn is_remote(peer: Option<IpAddr>) -> bool {
    peer.is_some_and(|peer| !peer.to_canonical().is_loopback())
}
