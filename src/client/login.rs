//! A client's login.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use crate::broker::Broker;

/// A failed login is answered only after this, which slows guessing and keeps a flood of it from other clients.
const PENALTY: Duration = Duration::from_millis(250);

pub struct Login<'a> {
    pub user: &'a str,
    pub proof: Proof<'a>,
    pub peer: SocketAddr,
    /// Whether the peer acts for somebody else, as a proxy, a web page or a shovel does. It never counts as local then.
    pub is_relayed: bool,
}

#[derive(Clone, Copy)]
pub enum Proof<'a> {
    Password(&'a [u8]),
    /// TLS has verified a client certificate with the user's name.
    Certificate,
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
    fn address(&self) -> Option<IpAddr> {
        Some(if self.is_relayed { Ipv4Addr::UNSPECIFIED.into() } else { self.peer.ip() })
    }

    /// What to add to a sentence that refuses this login: nothing, or a full stop and another sentence.
    pub fn remedy(&self, broker: &Broker) -> String {
        broker.login_remedy(self.user, self.address()).map(|remedy| format!(". {remedy}")).unwrap_or_default()
    }

    /// Returns whether the client is that user. If not, the log says why.
    pub async fn check(&self, broker: &Broker) -> bool {
        let (&Self { user, proof, peer, .. }, address) = (self, self.address());
        let checked = match proof {
            Proof::Password(password) => broker.authenticate(user, password, address),
            Proof::Certificate => broker.admit(user, address),
        };
        let Err(cause) = checked else { return true };
        // No user has a longer name, and a stranger must not fill the log.
        let reason = format!("login of user '{user:.255}' failed: {cause}{}", self.remedy(broker));
        tracing::warn!(%peer, %reason, "refused a connection");
        tokio::time::sleep(PENALTY).await;
        false
    }
}
