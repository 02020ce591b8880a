//! The node's own users.

use std::net::IpAddr;
use std::sync::Arc;

use super::{Broker, vhost};
use crate::auth::UserSpec;
use crate::flavor::Flavor;

impl Broker {
    /// `peer` is `None` where the login does not come over the network. The error is for the log, not the client.
    pub fn authenticate(
        &self,
        user: &str,
        password: &[u8],
        peer: Option<IpAddr>,
    ) -> Result<Arc<UserSpec>, &'static str> {
        // An unknown user takes as long as a known one.
        if !self.user(user).unwrap_or_default().password.admits(password) {
            return Err("invalid credentials");
        }
        self.admit(user, peer)
    }

    /// The rest of a login, for a user who has proved who they are.
    pub fn admit(&self, user: &str, peer: Option<IpAddr>) -> Result<Arc<UserSpec>, &'static str> {
        if self.is_kept_out(user, peer) {
            return Err("this user can only connect from loopback");
        }
        self.user(user).ok_or("no such user")
    }

    fn is_kept_out(&self, user: &str, peer: Option<IpAddr>) -> bool {
        let remote = peer.is_some_and(|peer| !peer.to_canonical().is_loopback());
        remote && self.loopback_users.read().iter().any(|name| name == user)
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
        let local = self.loopback_users.read().clone();
        let users = vhost::all(&self.users).into_iter().filter(|user| user.has_tag("administrator"));
        let exposed = users.filter(|user| !local.contains(&user.name) && user.password.admits(b"guest"));
        exposed.map(|user| user.name.clone()).collect()
    }

    pub fn user(&self, name: &str) -> Option<Arc<UserSpec>> {
        vhost::find(&self.users, name)
    }
}
